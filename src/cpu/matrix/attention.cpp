// Attention, a block of queries at a time, so that their scores never leave the cache.
#include "cpu/simd/attention.h"

#include <algorithm>
#include <cmath>

#include "cpu/kernels.h"
#include "cpu/simd/moves.h"
#include "cpu/simd/products.h"
#include "cpu/strided.h"
#include "cpu/threads.h"
#include "cpu/tile/kernel.h"

namespace burnish::cpu {
namespace {

constexpr int64_t kMostBlockRows = 8 * kProductRows;

/// One launch. A head is the queries that share their keys and values, and they are its rows.
struct AttentionJob {
  const Launch& launch;
  const Attention& op;
  const ProductRoutines& products;
  const AttentionRoutines& routines;
  const Epilogue& epilogue;
  /// Sums the bias's terms, unless there are none or `bias` can be read where it lies.
  const std::optional<Epilogue>& bias_writer;
  size_t operands;
  Strided queries;
  Strided keys;
  Strided values;
  std::optional<Strided> bias;
  std::optional<Strided> spans;
  /// How many matrices of queries make a head.
  int64_t group;

  int64_t depth = queries.dims.back();
  int64_t width = values.dims.back();
  int64_t key_count = keys.dims.end()[-2];
  int64_t rows = group * queries.dims.end()[-2];
};

/// One thread's share of a job.
class Attender {
 public:
  Attender(const AttentionJob& job, int64_t block_rows)
      : job_(job),
        panel_(job.products.panel),
        panels_(ceil_div(job.key_count, panel_)),
        // An odd line keeps the rows out of each other's cache sets.
        score_pitch_((panels_ * panel_) + job.products.lanes),
        padded_width_(ceil_div(job.width, job.products.lanes) * job.products.lanes),
        // Transposing the keys costs more than a few queries save by it.
        packs_keys_(job.rows > Attention::kFewQueries),
        packs_values_(job.rows > 4 * kProductRows || padded_width_ != job.width) {
    thread_local Workspace workspace;
    const int64_t keys = packs_keys_ ? panels_ * panel_ * job.depth : 0;
    const int64_t values = packs_values_ ? job.key_count * padded_width_ : 0;
    const int64_t bias = job.bias_writer ? block_rows * job.key_count : 0;
    scores_ = workspace.reserve<float>((block_rows * (score_pitch_ + padded_width_)) + keys +
                                       values + bias + panels_);
    sums_ = scores_ + (block_rows * score_pitch_);
    packed_keys_ = sums_ + (block_rows * padded_width_);
    packed_values_ = packed_keys_ + keys;
    bias_ = packed_values_ + values;
    is_packed_ = reinterpret_cast<bool*>(bias_ + bias);
  }

  void run(int64_t head, int64_t row, int64_t rows) {
    if (head != head_) {
      head_ = head;
      keys_ = reinterpret_cast<const float*>(job_.keys.row(head * job_.group * job_.key_count));
      values_ = reinterpret_cast<const float*>(job_.values.row(head * job_.group * job_.key_count));
      std::fill_n(is_packed_, panels_, false);
    }
    first_row_ = (head * job_.rows) + row;
    rows_ = rows;
    find_visible_keys();
    for (int64_t panel = first_key_ / panel_; panel * panel_ < last_key_; ++panel) {
      if (!std::exchange(is_packed_[panel], true)) pack(panel);
    }
    score();
    weigh();
    sum_values();
    job_.epilogue.run(job_.launch, first_row_, rows, 0, job_.width,
                      {reinterpret_cast<char*>(sums_), padded_width_ * int64_t{sizeof(float)}});
  }

 private:
  int64_t key_pitch() const { return job_.keys.strides.end()[-2]; }
  int64_t value_pitch() const { return job_.values.strides.end()[-2]; }
  float* scores_of(int64_t row) const { return scores_ + (row * score_pitch_) + first_key_; }

  void find_visible_keys() {
    int64_t before = job_.spans ? job_.key_count : 0;
    int64_t after = before;
    for (int64_t row = 0; job_.spans && row < rows_; ++row) {
      const auto* const span = reinterpret_cast<const int32_t*>(job_.spans->row(first_row_ + row));
      before = std::clamp<int64_t>(span[0], 0, before);
      after = std::clamp<int64_t>(span[job_.spans->strides.back()], 0, after);
    }
    first_key_ = before;
    last_key_ = std::max(job_.key_count - after, before);
  }

  void pack(int64_t panel) {
    const int64_t first = panel * panel_;
    const int64_t count = std::min(panel_, job_.key_count - first);
    if (packs_keys_) {
      float* const out = packed_keys_ + (first * job_.depth);
      if (count < panel_) std::fill_n(out, panel_ * job_.depth, 0.0F);
      moves_of<float>().transpose(keys_ + (first * key_pitch()), key_pitch(), count, job_.depth,
                                  out, panel_);
    }
    for (int64_t key = first; packs_values_ && key < first + count; ++key) {
      float* const out = packed_values_ + (key * padded_width_);
      std::copy_n(values_ + (key * value_pitch()), job_.width, out);
      std::fill(out + job_.width, out + padded_width_, 0.0F);
    }
  }

  /// The block's rows, which start at `left`, times so many columns of `tile.right`.
  void multiply(ProductTile tile, const float* const* left, int64_t columns) const {
    tile.segments = 1;
    tile.upcoming = reinterpret_cast<const char*>(tile.right);
    const int64_t vectors = ceil_div(columns, job_.products.lanes);
    for (int64_t row = 0; row < rows_; row += kProductRows) {
      tile.left = left + row;
      job_.products.dense[std::min(kProductRows, rows_ - row) - 1][vectors - 1](tile);
      tile.out += kProductRows * tile.out_pitch;
    }
  }

  void score() const {
    std::array<const float*, kMostBlockRows> queries{};
    for (int64_t row = 0; row < rows_; ++row) {
      queries[row] = reinterpret_cast<const float*>(job_.queries.row(first_row_ + row));
      if (packs_keys_) continue;
      job_.routines.score(queries[row], keys_ + (first_key_ * key_pitch()), key_pitch(), job_.depth,
                          last_key_ - first_key_, scores_of(row));
    }
    for (int64_t key = first_key_ / panel_ * panel_; packs_keys_ && key < last_key_;
         key += panel_) {
      multiply({.depth = job_.depth,
                .right = packed_keys_ + (key * job_.depth),
                .right_pitch = panel_,
                .out = scores_ + key,
                .out_pitch = score_pitch_},
               queries.data(), std::min(panel_, last_key_ - key));
    }
  }

  // The writer addresses the whole bias, of which only this block is ever touched.
  void write_bias() const {
    if (first_key_ == last_key_) return;
    thread_local std::vector<void*> operands;
    operands.assign(job_.launch.operands.begin(), job_.launch.operands.begin() + job_.operands);
    operands.push_back(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(bias_) -
                                               (first_row_ * job_.key_count * sizeof(float))));
    Launch launch = job_.launch;
    launch.operands = operands;
    job_.bias_writer->run(launch, first_row_, rows_, first_key_, last_key_ - first_key_,
                          {reinterpret_cast<char*>(scores_)});
  }

  void weigh() {
    if (job_.bias_writer) write_bias();
    ScoreRow scores{.count = last_key_ - first_key_,
                    .scale = static_cast<float>(job_.op.scale),
                    .hiding = job_.op.hides ? static_cast<float>(Attention::kHiding) : NAN};
    for (int64_t row = 0; row < rows_; ++row) {
      scores.scores = scores_of(row);
      if (job_.bias_writer) scores.bias = bias_ + (row * job_.key_count) + first_key_;
      if (job_.bias)
        scores.bias = reinterpret_cast<const float*>(job_.bias->row(first_row_ + row)) + first_key_;
      const float total = job_.routines.weigh(scores);
      const bool is_void = scores.count == 0 || (job_.op.nan_to_zero && std::isnan(total));
      if (is_void) std::fill_n(scores.scores, scores.count, 0.0F);
      shares_[row] = is_void ? 1 : 1 / total;
    }
  }

  void sum_values() const {
    std::array<const float*, kMostBlockRows> weights{};
    for (int64_t row = 0; row < rows_; ++row) weights[row] = scores_of(row);
    const int64_t pitch = packs_values_ ? padded_width_ : value_pitch();
    const float* const values = (packs_values_ ? packed_values_ : values_) + (first_key_ * pitch);
    for (int64_t column = 0; column < job_.width; column += panel_) {
      multiply({.depth = last_key_ - first_key_,
                .right = values + column,
                .right_pitch = pitch,
                .out = sums_ + column,
                .out_pitch = padded_width_},
               weights.data(), std::min(panel_, job_.width - column));
    }
    for (int64_t row = 0; row < rows_; ++row)
      job_.routines.scale(sums_ + (row * padded_width_), padded_width_, shares_[row]);
  }

  const AttentionJob& job_;
  /// Keys and values are packed so many at a time, when a block first needs them.
  int64_t panel_;
  int64_t panels_;
  int64_t score_pitch_;
  int64_t padded_width_;
  bool packs_keys_;
  bool packs_values_;
  float* scores_;
  float* sums_;
  float* packed_keys_;
  float* packed_values_;
  float* bias_;
  bool* is_packed_;
  std::array<float, kMostBlockRows> shares_{};
  /// The task at hand. Its rows are numbered across all heads.
  int64_t head_ = -1;
  const float* keys_ = nullptr;
  const float* values_ = nullptr;
  int64_t first_row_ = 0;
  int64_t rows_ = 0;
  int64_t first_key_ = 0;
  int64_t last_key_ = 0;
};

/// Writes the sum of the terms, row-major, to a new last operand.
Region sum_of_terms(const Region& region, std::span<const View> terms) {
  Region sum{.operands = region.operands, .anchor = region.anchor, .outer = terms[0].shape};
  sum.operands.push_back({.elements = element_count(sum.outer), .written = true});
  const Index index = sum.index_variables();
  RegionBuilder builder(sum);
  int total = builder.load(terms[0].operand, terms[0].at(index));
  for (const View& term : terms.subspan(1))
    total = builder.apply(Fn::add, {total, builder.load(term.operand, term.at(index))});
  sum.stores.push_back(
      {total, static_cast<int>(region.operands.size()), linearize(index, sum.outer)});
  return sum;
}

class AttentionKernel : public Kernel {
 public:
  AttentionKernel(const Region& region, std::span<const View> inputs, InstructionSet set)
      : op_(std::get<Attention>(anchor_of(region).op)),
        products_(product_routines(set, DataType::f32)),
        routines_(attention_routines(set)),
        epilogue_(region, set),
        operands_(region.operands.size()),
        queries_(inputs[0]),
        keys_(inputs[1]),
        values_(inputs[2]) {
    for (int64_t axis = inputs[0].rank() - 3;
         axis >= 0 && inputs[1].stride(axis) == Size(0) && inputs[2].stride(axis) == Size(0);
         --axis) {
      group_ = group_ * inputs[0].dim(axis);
    }
    std::span terms = inputs.subspan(3);
    if (!terms.empty() && is_integer(terms.back().type)) {
      spans_.emplace(terms.back());
      terms = terms.first(terms.size() - 1);
    }
    if (terms.size() == 1 && terms[0].type == DataType::f32 && has_plain_rows(terms[0])) {
      bias_.emplace(terms[0]);
    } else if (!terms.empty()) {
      bias_writer_.emplace(sum_of_terms(region, terms), set);
    }
  }

  void launch(const Launch& launch) const override {
    const auto now = [&](const std::optional<StridedView>& view) {
      return view ? std::optional(view->at(launch)) : std::nullopt;
    };
    const AttentionJob job{launch,
                           op_,
                           products_,
                           routines_,
                           epilogue_,
                           bias_writer_,
                           operands_,
                           queries_.at(launch),
                           keys_.at(launch),
                           values_.at(launch),
                           now(bias_),
                           now(spans_),
                           group_.evaluate(launch.symbols)};
    const int64_t all_rows = count_of(Dims(job.queries.dims.begin(), job.queries.dims.end() - 1));
    if (all_rows == 0 || job.width == 0) return;
    const int64_t heads = all_rows / job.rows;
    const int threads = threads_for(static_cast<double>(all_rows + (heads * kProductRows)) *
                                    static_cast<double>(job.key_count) *
                                    static_cast<double>(job.depth + job.width + 16) / 32);
    // A block's span decides the order of its sums, which must not change with the threads.
    constexpr int kUsualThreads = 16;
    const int64_t block_rows =
        rows_in_block(job, ceil_div(job.spans ? kUsualThreads : threads, heads));
    const int64_t blocks = ceil_div(job.rows, block_rows);
    share_out(heads * blocks, threads, [&](Tasks& tasks) {
      Attender attender(job, block_rows);
      while (const auto range = tasks.take()) {
        for (int64_t task = range->first; task < range->last; ++task) {
          const int64_t row = task % blocks * block_rows;
          attender.run(task / blocks, row, std::min(block_rows, job.rows - row));
        }
      }
    });
  }

 private:
  static int64_t rows_in_block(const AttentionJob& job, int64_t least_blocks) {
    constexpr int64_t kCachedScores = 36 * 1024;
    const int64_t most =
        std::clamp(kCachedScores / (job.key_count + 1), 2 * kProductRows, kMostBlockRows);
    const int64_t blocks = std::max(ceil_div(job.rows, most), least_blocks);
    return std::min(ceil_div(job.rows, blocks * kProductRows) * kProductRows, job.rows);
  }

  Attention op_;
  const ProductRoutines& products_;
  const AttentionRoutines& routines_;
  Epilogue epilogue_;
  size_t operands_;
  StridedView queries_;
  StridedView keys_;
  StridedView values_;
  std::optional<StridedView> bias_;
  std::optional<StridedView> spans_;
  std::optional<Epilogue> bias_writer_;
  Size group_ = 1;
};

}  // namespace

bool has_plain_rows(const View& view) {
  return view.strides() && (view.dim(-1) == 1 || view.stride(-1) == Size(1));
}

std::unique_ptr<Kernel> make_attention_kernel(const Region& region, InstructionSet set) {
  return std::make_unique<AttentionKernel>(region, anchor_of(region).inputs, set);
}

}  // namespace burnish::cpu
