// Matrix work in tasks of one block of rows by one panel. A slice of the panel stays in the
// second-level cache while the rows stream past it, and meanwhile the next slice is fetched.
#include <algorithm>

#include "cpu/matrix/job.h"

namespace burnish::cpu {
namespace {

constexpr int64_t kSliceTerms = 1024;
/// In words. The processor fetches longer rows ahead by itself.
constexpr int64_t kShortRow = 128;

/// One thread's share of a job.
class Worker {
 public:
  Worker(const MatrixJob& job, int64_t block_rows)
      : job_(job), block_rows_(block_rows), memory_(thread_memory()) {
    memory_.left.begin(job.problem, job.left);
    sums_ = memory_.sums.reserve<float>(block_rows * job.panels.width);
    if (job.requantization != nullptr) requantized_ = job.requantization->arrays_in(job.launch);
    if (!job.finish) return;
    const auto place = [&](const Finish::Matrix& matrix) {
      return Place{static_cast<float*>(job.launch.operands[matrix.operand]) +
                       matrix.start.evaluate(job.launch.symbols),
                   matrix.pitch.evaluate(job.launch.symbols)};
    };
    out_ = place(job.finish->out);
    std::ranges::transform(job.finish->addends, addends_.end() - job.finish->addends.size(), place);
  }

  void run(Tasks::Range tasks) {
    const int64_t panels = job_.panels.count();
    const int64_t rows = job_.problem.rows();
    const int64_t blocks = ceil_div(rows, block_rows_);
    for (int64_t task = tasks.first; task < tasks.last; ++task) {
      const int64_t batch = task / panels / blocks;
      const int64_t row = task / panels % blocks * block_rows_;
      if (first_row_ != (batch * rows) + row) {
        first_row_ = (batch * rows) + row;
        rows_ = std::min(block_rows_, rows - row);
        run_rows_ = rows_in_run();
        memory_.left.gather(batch, row, rows_);
      }
      run_panel(batch, task % panels);
    }
  }

 private:
  struct Memory {
    LeftRows left;
    Workspace sums;
    Workspace panel;
  };
  struct Place {
    float* data = nullptr;
    int64_t pitch = 0;
  };

  static Memory& thread_memory() {
    thread_local Memory memory;
    return memory;
  }

  /// The epilogue takes a block's rows in runs of about equal length.
  int64_t rows_in_run() const {
    const int64_t tiles = job_.epilogue.tile_elements() / (job_.panels.width * kProductRows);
    return ceil_div(rows_, ceil_div(rows_, tiles * kProductRows) * kProductRows) * kProductRows;
  }

  ProductTile::Addend right_panel(int64_t batch, int64_t panel) {
    const Panels& panels = job_.panels;
    const Problem& problem = job_.problem;
    const int64_t pitch = panels.padded(columns_);
    if (job_.packed != nullptr) {
      return {job_.packed + (batch * panels.offset(panels.count())) + panels.offset(panel), pitch};
    }
    if (job_.make_panel) {
      auto* const made = memory_.panel.reserve<float>(pitch * panels.terms);
      job_.make_panel(first_column_, pitch, made);
      return {made, pitch};
    }
    const int64_t start = right_start(problem, batch);
    const bool readable = job_.right.words() != nullptr && problem.column_stride == 1 &&
                          problem.taps() == 1 && pitch == columns_;
    if (readable && rows_ <= 2 * kProductRows) {
      return {job_.right.words() + start + first_column_, problem.right_depth_stride};
    }
    auto* const copy = memory_.panel.reserve<float>(pitch * panels.terms);
    pack_panel(problem, panels, job_.right, start, panel, copy);
    return {copy, pitch};
  }

  void run_panel(int64_t batch, int64_t panel) {
    columns_ = job_.panels.columns_of(panel);
    first_column_ = job_.panels.first_column(panel);
    const auto [right, pitch] = right_panel(batch, panel);
    ProductTile tile{.right = right, .right_pitch = pitch};
    const int64_t segments = memory_.left.segments();
    const int64_t depth = memory_.left.depth();
    if (job_.problem.depthwise || job_.panels.terms == 0) {
      tile.segments = segments;
      tile.first = first_column_;
      tile.depth = job_.problem.depthwise ? columns_ : 0;
      return run_slice(tile, 0, true, true);
    }
    // A slice is a part of one segment, or several whole ones.
    const int64_t part = ceil_div(depth, ceil_div(depth, kSliceTerms));
    const int64_t joined =
        part < depth ? 1 : ceil_div(segments, ceil_div(segments * depth, kSliceTerms));
    const int64_t group_start = panel / job_.panels.per_group * depth;
    for (int64_t segment = 0; segment < segments; segment += joined) {
      for (int64_t term = 0; term < depth; term += part) {
        tile.segments = std::min(joined, segments - segment);
        tile.first = group_start + term;
        tile.depth = std::min(part, depth - term);
        run_slice(tile, segment, segment == 0 && term == 0,
                  segment + joined >= segments && term + part >= depth);
        tile.right += tile.segments * tile.depth * pitch;
      }
    }
  }

  void run_slice(ProductTile tile, int64_t segment, bool first, bool last) {
    constexpr int64_t kCacheLine = 64;
    const int64_t width = job_.panels.width;
    const int64_t vectors = ceil_div(columns_, job_.panels.lanes);
    const auto& table = job_.problem.depthwise ? job_.routines.depthwise : job_.routines.dense;
    const int64_t terms = tile.segments * tile.depth;
    tile.upcoming = reinterpret_cast<const char*>(tile.right);
    if (job_.packed != nullptr && !job_.problem.depthwise) {
      const auto term_bytes = static_cast<int64_t>(tile.right_pitch * sizeof(float));
      tile.upcoming += terms * term_bytes;
      tile.upcoming_step =
          std::min(ceil_div(term_bytes, ceil_div(rows_, kProductRows)), kCacheLine);
    }
    const bool is_whole = job_.panels.padded(columns_) == columns_;
    const bool finishes = last && job_.finish && is_whole;
    const bool requantizes = last && job_.requantization != nullptr && is_whole;
    // A tile that is requantized at once needs no place of its own, and so stays in the cache.
    tile.out_is_near = requantizes && first;
    const bool fetches_rows = first_column_ == 0 && tile.segments == 1 && tile.depth <= kShortRow;
    if (finishes) {
      tile.bounded = job_.finish->low || job_.finish->high;
      tile.low = job_.finish->low.value_or(tile.low);
      tile.high = job_.finish->high.value_or(tile.high);
    }
    for (int64_t run = 0; run < rows_; run += run_rows_) {
      const int64_t end = std::min(run + run_rows_, rows_);
      float* const sums = first && last ? sums_ : sums_ + (run * width);
      for (int64_t row = run; row < end; row += kProductRows) {
        tile.left = memory_.left.tile(row, segment);
        tile.out = tile.out_is_near ? sums : sums + ((row - run) * width);
        tile.out_pitch = width;
        tile.addends[0] = {first ? nullptr : tile.out, width};
        if (finishes) aim_at_result(tile, first_row_ + row);
        if (fetches_rows && row + (2 * kProductRows) <= rows_)
          fetch_rows(tile, row + kProductRows, segment);
        const int64_t rows = std::min(kProductRows, end - row);
        table[rows - 1][vectors - 1](tile);
        if (requantizes) requantize(tile, first_row_ + row, rows);
        tile.upcoming += terms * tile.upcoming_step;
      }
      if (!last || finishes || requantizes) continue;
      job_.epilogue.run(job_.launch, first_row_ + run, end - run, first_column_, columns_,
                        {reinterpret_cast<char*>(sums), width * int64_t{sizeof(float)}});
    }
  }

  void fetch_rows(const ProductTile& tile, int64_t first_row, int64_t segment) const {
    constexpr int64_t kLineWords = 16;
    for (const float* row : std::span(memory_.left.tile(first_row, segment), kProductRows)) {
      for (int64_t word = 0; word < tile.depth; word += kLineWords)
        __builtin_prefetch(row + tile.first + word);
    }
  }

  void requantize(const ProductTile& tile, int64_t row, int64_t rows) const {
    const Rows sums{reinterpret_cast<char*>(tile.out), tile.out_pitch * int64_t{sizeof(float)}};
    job_.requantization->routine(job_.requantization->numbers, requantized_,
                                 {sums, row, first_column_, rows, columns_});
  }

  void aim_at_result(ProductTile& tile, int64_t row) const {
    const auto at = [&](Place place) { return place.data + (row * place.pitch) + first_column_; };
    tile.out = at(out_);
    tile.out_pitch = out_.pitch;
    for (size_t i = 0; i < addends_.size(); ++i) {
      if (addends_[i].data != nullptr) tile.addends[i + 1] = {at(addends_[i]), addends_[i].pitch};
    }
  }

  const MatrixJob& job_;
  int64_t block_rows_;
  Memory& memory_;
  float* sums_ = nullptr;
  RequantizingArrays<Rows> requantized_;
  Place out_;
  std::array<Place, Finish::kMostAddends> addends_;
  /// The task at hand, in the epilogue's matrix.
  int64_t first_row_ = -1;
  int64_t rows_ = 0;
  int64_t run_rows_ = 0;
  int64_t first_column_ = 0;
  int64_t columns_ = 0;
};

}  // namespace

void multiply_directly(const MatrixJob& job) {
  constexpr int64_t kLeastRows = 16 * kProductRows;
  constexpr int64_t kMostRows = 44 * kProductRows;
  constexpr int64_t kCachedElements = int64_t{1} << 17;
  constexpr int64_t kMostElements = int64_t{1} << 20;
  constexpr int64_t kTasksPerThread = 4;
  const Problem& problem = job.problem;
  const int64_t rows = problem.rows();
  const int64_t columns = problem.batch_count() * job.panels.count();
  if (columns == 0 || rows == 0 || problem.columns == 0) return;
  const double vectors = static_cast<double>(columns) *
                         static_cast<double>(std::min(problem.columns, job.panels.width)) /
                         static_cast<double>(job.panels.lanes);
  // However few the rows, the weights take their time to arrive.
  const int threads = threads_for(vectors * static_cast<double>(rows + kProductRows) *
                                  static_cast<double>(job.panels.terms + 8) / 2);

  int64_t most =
      std::clamp(kCachedElements / std::max<int64_t>(problem.channels(), 1), kLeastRows, kMostRows);
  most = std::min(most, std::max(kMostElements / (job.panels.terms + 1), kProductRows));
  int64_t blocks = ceil_div(rows, most);
  if (threads > 1) blocks = std::max(blocks, ceil_div(kTasksPerThread * threads, columns));
  const int64_t block_rows = ceil_div(rows, blocks * kProductRows) * kProductRows;
  share_out(ceil_div(rows, block_rows) * columns, threads, [&](Tasks& tasks) {
    Worker worker(job, block_rows);
    while (const auto range = tasks.take()) worker.run(*range);
  });
}

}  // namespace burnish::cpu
