// Matrix work in tasks of one block of rows by one panel. A slice of the panel stays in the
// second-level cache while the rows stream past it, and meanwhile the next slice is fetched.
#include "cpu/matrix/kernel.h"

#include <algorithm>

#include "cpu/matrix/finish.h"
#include "cpu/matrix/operands.h"
#include "cpu/tile/kernel.h"
#include "support/error.h"

namespace burnish::cpu {
namespace {

constexpr int64_t kSliceTerms = 1024;
constexpr int64_t kEpilogueRows = 5 * kProductRows;

/// What the tasks of one launch share.
struct Job {
  const Launch& launch;
  const Problem& problem;
  const ProductRoutines& routines;
  const Epilogue& epilogue;
  const std::optional<Finish>& finish;
  FloatArray left;
  FloatArray right;
  /// All panels of all batches, if the right operand was packed.
  const float* packed = nullptr;
  Panels panels{problem, routines};
  int64_t rows = problem.rows();
  int64_t block_rows = 0;
  int64_t blocks = 0;
};

int64_t right_start(const Problem& problem, int64_t batch) {
  int64_t start = problem.right_start;
  for (auto outer = problem.batches.rbegin(); batch > 0; ++outer) {
    start += batch % outer->extent * outer->right_stride;
    batch /= outer->extent;
  }
  return start;
}

/// One thread's share of a job.
class Worker {
 public:
  explicit Worker(const Job& job) : job_(job), memory_(thread_memory()) {
    memory_.left.begin(job.problem, job.left);
    sums_ = memory_.sums.reserve<float>(job.block_rows * job.panels.width);
    if (!job.finish) return;
    const auto place = [&](const Finish::Matrix& matrix) {
      return Place{static_cast<float*>(job.launch.operands[matrix.operand]) +
                       matrix.start.evaluate(job.launch.symbols),
                   matrix.pitch.evaluate(job.launch.symbols)};
    };
    out_ = place(job.finish->out);
    std::ranges::transform(job.finish->addends, addends_.end() - job.finish->addends.size(), place);
  }

  void run(int64_t first_task, int64_t last_task) {
    const int64_t panels = job_.panels.count();
    for (int64_t task = first_task; task < last_task; ++task) {
      const int64_t block = task / panels;
      const int64_t batch = block / job_.blocks;
      if (task == first_task || task % panels == 0) {
        const int64_t row = block % job_.blocks * job_.block_rows;
        rows_ = std::min(job_.block_rows, job_.rows - row);
        first_row_ = (batch * job_.rows) + row;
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

  ProductTile::Addend right_panel(int64_t batch, int64_t panel) {
    const Panels& panels = job_.panels;
    const Problem& problem = job_.problem;
    const int64_t pitch = panels.padded(columns_);
    if (job_.packed != nullptr) {
      return {job_.packed + (batch * panels.offset(panels.count())) + panels.offset(panel), pitch};
    }
    const int64_t start = right_start(problem, batch);
    const bool readable = job_.right.floats() != nullptr && problem.column_stride == 1 &&
                          problem.taps() == 1 && pitch == columns_;
    if (readable && rows_ <= 2 * kProductRows) {
      return {job_.right.floats() + start + first_column_, problem.right_depth_stride};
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
    const bool finishes = last && job_.finish && job_.panels.padded(columns_) == columns_;
    if (finishes) {
      tile.bounded = job_.finish->low || job_.finish->high;
      tile.low = job_.finish->low.value_or(tile.low);
      tile.high = job_.finish->high.value_or(tile.high);
    }
    for (int64_t run = 0; run < rows_; run += kEpilogueRows) {
      const int64_t end = std::min(run + kEpilogueRows, rows_);
      float* const sums = first && last ? sums_ : sums_ + (run * width);
      for (int64_t row = run; row < end; row += kProductRows) {
        tile.left = memory_.left.tile(row, segment);
        tile.out = sums + ((row - run) * width);
        tile.out_pitch = width;
        tile.addends[0] = {first ? nullptr : tile.out, width};
        if (finishes) aim_at_result(tile, first_row_ + row);
        table[std::min(kProductRows, end - row) - 1][vectors - 1](tile);
        tile.upcoming += terms * tile.upcoming_step;
      }
      if (!last || finishes) continue;
      job_.epilogue.run(job_.launch, first_row_ + run, end - run, first_column_, columns_,
                        {reinterpret_cast<char*>(sums), width * int64_t{sizeof(float)}});
    }
  }

  void aim_at_result(ProductTile& tile, int64_t row) const {
    const auto at = [&](Place place) { return place.data + (row * place.pitch) + first_column_; };
    tile.out = at(out_);
    tile.out_pitch = out_.pitch;
    for (size_t i = 0; i < addends_.size(); ++i) {
      if (addends_[i].data != nullptr) tile.addends[i + 1] = {at(addends_[i]), addends_[i].pitch};
    }
  }

  const Job& job_;
  Memory& memory_;
  float* sums_ = nullptr;
  Place out_;
  std::array<Place, Finish::kMostAddends> addends_;
  /// The task at hand, in the epilogue's matrix.
  int64_t first_row_ = 0;
  int64_t rows_ = 0;
  int64_t first_column_ = 0;
  int64_t columns_ = 0;
};

void run_job(Job job) {
  constexpr int64_t kLeastRows = 16 * kProductRows;
  constexpr int64_t kMostRows = 44 * kProductRows;
  constexpr int64_t kCachedElements = int64_t{1} << 17;
  constexpr int64_t kMostElements = int64_t{1} << 20;
  constexpr int64_t kTasksPerThread = 4;
  const Problem& problem = job.problem;
  const int64_t columns = problem.batch_count() * job.panels.count();
  if (columns == 0 || job.rows == 0 || problem.columns == 0) return;
  const double vectors = static_cast<double>(columns) *
                         static_cast<double>(std::min(problem.columns, job.panels.width)) /
                         static_cast<double>(job.panels.lanes);
  // However few the rows, the weights take their time to arrive.
  const int threads = threads_for(vectors * static_cast<double>(job.rows + kProductRows) *
                                  static_cast<double>(job.panels.terms + 8) / 2);

  int64_t most =
      std::clamp(kCachedElements / std::max<int64_t>(problem.channels(), 1), kLeastRows, kMostRows);
  most = std::min(most, std::max(kMostElements / (job.panels.terms + 1), kProductRows));
  int64_t blocks = ceil_div(job.rows, most);
  if (threads > 1) blocks = std::max(blocks, ceil_div(kTasksPerThread * threads, columns));
  job.block_rows = ceil_div(job.rows, blocks * kProductRows) * kProductRows;
  job.blocks = ceil_div(job.rows, job.block_rows);
  parallel_for(job.blocks * columns, threads,
               [&](int64_t first, int64_t last) { Worker(job).run(first, last); });
}

class MatrixKernel : public Kernel {
 public:
  MatrixKernel(const Region& region, const Anchor& anchor, InstructionSet set)
      : problem_(describe_problem(region)),
        routines_(product_routines(set)),
        epilogue_(region, set),
        finish_(match_finish(epilogue_.region())),
        left_(anchor.inputs[0]),
        right_(anchor.inputs[1]),
        right_elements_(region.operands[right_.operand].elements),
        packs_(owns_weights(region) && has_fixed_weights()) {}

  bool packs(int operand) const override { return packs_ && operand == right_.operand; }

  void pack(std::span<void* const> operands, Stream& /*stream*/) override {
    if (!packs_) return;
    const FloatArray weights{operands[right_.operand], right_.type};
    const Problem problem = at_usual_sizes(problem_);
    const Panels panels(problem, routines_);
    const int64_t batch_elements = panels.offset(panels.count());
    const int64_t elements = problem.batch_count() * batch_elements;
    std::string layout = text("{} {} {} {} {} {}", name_of(right_.type), right_.offset.str(),
                              problem.batch_count(), problem.columns, problem.groups, panels.width);
    layout += text(" {} of {}", problem.depth, problem.taps());
    for (const Problem::Axis& axis : problem.axes) {
      if (axis.window != 1) layout += text(" {}", axis.window);
    }
    for (const Problem::Batch& batch : problem.batches) layout += text(" [{}]", batch.extent);
    const std::string_view contents(static_cast<const char*>(weights.data),
                                    right_elements_.usual() * size_of(weights.type));
    packed_ = share_packed(contents, layout, [&] {
      std::shared_ptr<void> memory = allocate_pages(elements * sizeof(float));
      const auto pack_some = [&](int64_t first, int64_t last) {
        for (int64_t task = first; task < last; ++task) {
          const int64_t batch = task / panels.count();
          const int64_t panel = task % panels.count();
          pack_panel(
              problem, panels, weights, right_start(problem, batch), panel,
              static_cast<float*>(memory.get()) + (batch * batch_elements) + panels.offset(panel));
        }
      };
      parallel_for(problem.batch_count() * panels.count(),
                   threads_for(static_cast<double>(elements)), pack_some);
      return memory;
    });
  }

  void launch(const Launch& launch) const override {
    thread_local Problem problem;
    evaluate(problem_, launch.symbols, problem);
    run_job({launch, problem, routines_, epilogue_, finish_,
             FloatArray{launch.operands[left_.operand], left_.type},
             FloatArray{launch.operands[right_.operand], right_.type},
             static_cast<const float*>(packed_.get())});
  }

 private:
  // Batches that repeat the same weights would each be given a copy.
  bool has_fixed_weights() const {
    const auto is_own = [](const SymbolicProblem::Batch& batch) {
      return batch.extent == 1 || (batch.extent.is_constant() && batch.right_stride != 0);
    };
    return !right_.offset.uses(AtomKind::symbol) && problem_.terms().is_constant() &&
           problem_.columns.is_constant() && std::ranges::all_of(problem_.batches, is_own);
  }

  SymbolicProblem problem_;
  const ProductRoutines& routines_;
  Epilogue epilogue_;
  std::optional<Finish> finish_;
  View left_;
  View right_;
  Size right_elements_;
  bool packs_;
  std::shared_ptr<void> packed_;
};

}  // namespace

std::unique_ptr<Kernel> make_matrix_kernel(const Region& region, InstructionSet set) {
  if (!region.anchor) internal_error("the region has no anchor");
  return std::make_unique<MatrixKernel>(region, *region.anchor, set);
}

bool owns_weights(const Region& region) {
  if (!region.anchor) return false;
  const int operand = region.anchor->inputs[1].operand;
  return region.operands[operand].constant && region.anchor->inputs[0].operand != operand &&
         std::ranges::count(region.nodes, operand, &Node::operand) == 0;
}

}  // namespace burnish::cpu
