// Products by packed weights. Few rows take them straight from their codes, as do any number that
// may be rounded to 8 bits. For many exact rows, one panel at a time is unpacked into the cache.
#include "cpu/simd/packed.h"

#include <algorithm>
#include <cstring>

#include "cpu/kernels.h"
#include "cpu/matrix/job.h"
#include "cpu/sharing.h"

namespace burnish::cpu {
namespace {

/// A row-major matrix with a row for each column of the weights, laid out as PackedPanel wants.
class Interleaved {
 public:
  /// `unit` is the number of bytes of one column that stay together.
  Interleaved(const View& view, int64_t unit, int64_t width)
      : operand_(view.operand),
        start_(view.start().constant_term() * static_cast<int64_t>(size_of(view.type))),
        columns_(view.dim(0).constant_term()),
        column_bytes_(view.dim(1).constant_term() * static_cast<int64_t>(size_of(view.type))),
        unit_(unit),
        width_(width) {}

  int operand() const { return operand_; }
  const void* panel(int64_t number) const {
    return static_cast<const char*>(memory_.get()) + (number * width_ * column_bytes_);
  }

  void fill(std::span<void* const> operands) {
    const std::string_view source(static_cast<const char*>(operands[operand_]) + start_,
                                  columns_ * column_bytes_);
    memory_ = share_packed(source, text("{} by {} in {}", columns_, width_, unit_), [&] {
      const int64_t panels = ceil_div(columns_, width_);
      std::shared_ptr<void> memory = allocate_pages(panels * width_ * column_bytes_);
      const auto fill_some = [&](int64_t first, int64_t last) {
        for (int64_t panel = first; panel < last; ++panel) {
          (this->*(unit_ == 4   ? &Interleaved::fill_panel<4>
                   : unit_ == 2 ? &Interleaved::fill_panel<2>
                                : &Interleaved::fill_panel<1>))(source.data(), panel,
                                                                static_cast<char*>(memory.get()));
        }
      };
      parallel_for(panels, threads_for(static_cast<double>(source.size())), fill_some);
      return memory;
    });
  }

 private:
  template <int64_t kUnit>
  void fill_panel(const char* source, int64_t panel, char* out) const {
    const int64_t offset = panel * width_ * column_bytes_;
    const int64_t columns = std::min(width_, columns_ - (panel * width_));
    if (columns < width_) std::memset(out + offset, 0, width_ * column_bytes_);
    for (int64_t column = 0; column < columns; ++column) {
      const char* from = source + offset + (column * column_bytes_);
      char* to = out + offset + (column * kUnit);
      for (int64_t at = 0; at < column_bytes_; at += kUnit)
        std::memcpy(to + (at * width_), from + at, kUnit);
    }
  }

  int operand_;
  int64_t start_;
  int64_t columns_;
  int64_t column_bytes_;
  int64_t unit_;
  int64_t width_;
  std::shared_ptr<void> memory_;
};

class PackedKernel : public Kernel {
 public:
  PackedKernel(const Region& region, const PackedMatMul& op, InstructionSet set)
      : form_(ProductForm::of(region, set)),
        routines_(packed_routines(set, op.bits)),
        plain_routines_(product_routines(set, DataType::f32)),
        left_(anchor_of(region).inputs[0]),
        width_(PackedRoutines::kVectors * routines_.lanes) {
    const std::span weights = std::span(anchor_of(region).inputs).subspan(1);
    for (const View& view : weights) {
      const size_t unit = arrays_.empty() ? sizeof(uint32_t) : size_of(view.type);
      arrays_.emplace_back(view, unit, width_);
      const bool is_read_otherwise =
          view.operand == left_.operand ||
          std::ranges::count(region.nodes, view.operand, &Node::operand) > 0;
      if (!is_read_otherwise) owned_.push_back(view.operand);
    }
    blank_ = {.scale_type = weights[1].type,
              .zero_type = weights.back().type,
              .blocks = weights[1].dim(1).constant_term()};
    blank_.block = form_->problem.depth.constant_term() / blank_.blocks;
    is_coarse_ = op.coarse && routines_.coarse_rows > 0 && blank_.block % op.kGroup == 0;
  }

  bool packs(int operand) const override { return std::ranges::count(owned_, operand) > 0; }

  void pack(std::span<void* const> operands, Stream& /*stream*/) override {
    for (Interleaved& array : arrays_) array.fill(operands);
  }

  void launch(const Launch& launch) const override {
    thread_local Problem problem;
    evaluate(form_->problem, launch.symbols, problem);
    if (is_coarse_) return multiply_coarsely(launch, problem);
    if (problem.rows() <= PackedRoutines::kExactRows) return multiply_few(launch, problem);
    const auto unpack = [this](int64_t column, int64_t pitch, float* out) {
      for (int64_t i = 0; i < pitch; i += routines_.lanes) {
        routines_.unpack(panel((column + i) / width_), (column + i) % width_ / routines_.lanes,
                         out + i, pitch);
      }
    };
    multiply_directly({.launch = launch,
                       .problem = problem,
                       .routines = plain_routines_,
                       .epilogue = form_->epilogue,
                       .finish = form_->finish,
                       .left = {launch.operands[left_.operand], left_.type},
                       .make_panel = unpack});
  }

 private:
  PackedPanel panel(int64_t number) const {
    PackedPanel found = blank_;
    found.words = static_cast<const uint32_t*>(arrays_[0].panel(number));
    found.scales = arrays_[1].panel(number);
    if (arrays_.size() > 2) found.zeros = arrays_[2].panel(number);
    return found;
  }

  void read_row(const Launch& launch, const Problem& problem, int64_t row, float* out) const {
    Elements{launch.operands[left_.operand], left_.type}.read(
        problem.left_start + (row * problem.axes[0].stride), problem.left_depth_stride,
        problem.depth, out);
  }

  void multiply_few(const Launch& launch, const Problem& problem) const {
    thread_local Workspace memory;
    const int64_t rows = problem.rows();
    auto* const left = memory.reserve<float>(rows * problem.depth);
    for (int64_t row = 0; row < rows; ++row)
      read_row(launch, problem, row, left + (row * problem.depth));
    share_tiles(launch, problem, rows,
                [&](const PackedPanel& weights, int64_t /*row*/, int64_t count, float* out,
                    int64_t pitch) { routines_.exact[count - 1](weights, left, out, pitch); });
  }

  void multiply_coarsely(const Launch& launch, const Problem& problem) const {
    thread_local Workspace memory;
    const int64_t rows = problem.rows();
    const int64_t tile_rows = routines_.coarse_rows;
    const int64_t groups = problem.depth / PackedMatMul::kGroup;
    const int64_t tiles = ceil_div(rows, tile_rows);
    auto* const left = memory.reserve<CoarseGroup>(tiles * tile_rows * groups);
    const auto round_some = [&](int64_t first, int64_t last) {
      thread_local Workspace row_memory;
      auto* const floats = row_memory.reserve<float>(problem.depth);
      for (int64_t row = first * tile_rows; row < std::min(last * tile_rows, rows); ++row) {
        read_row(launch, problem, row, floats);
        routines_.round(floats, groups,
                        left + (row / tile_rows * tile_rows * groups) + (row % tile_rows));
      }
    };
    parallel_for(tiles, threads_for(static_cast<double>(rows * problem.depth)), round_some);
    share_tiles(
        launch, problem, tile_rows,
        [&](const PackedPanel& weights, int64_t row, int64_t count, float* out, int64_t pitch) {
          routines_.coarse[count - 1](weights, left + (row * groups), out, pitch);
        });
  }

  /// Has `multiply` fill each tile of `tile_rows` by one panel, and runs the epilogue on as many
  /// of them at once as stay in the cache.
  template <class Multiply>
  void share_tiles(const Launch& launch, const Problem& problem, int64_t tile_rows,
                   const Multiply& multiply) const {
    constexpr int64_t kMostRows = 96;
    constexpr int64_t kMostSums = 128 * kMostRows;
    const int64_t rows = problem.rows();
    const int64_t block_rows = ceil_div(rows, ceil_div(rows, kMostRows) * tile_rows) * tile_rows;
    const int64_t panels = ceil_div(problem.columns, width_);
    const int64_t most_panels = std::max<int64_t>(kMostSums / block_rows / width_, 1);
    // However few the rows, the weights take their time to arrive.
    const double cycles_per_term = 2 + (static_cast<double>(rows) / (is_coarse_ ? 3 : 1));
    const int threads = threads_for(cycles_per_term * static_cast<double>(panels * problem.depth));
    parallel_for(ceil_div(rows, block_rows) * panels, threads, [&](int64_t task, int64_t last) {
      thread_local Workspace memory;
      auto* const sums = memory.reserve<float>(block_rows * most_panels * width_);
      while (task < last) {
        const int64_t first_row = task / panels * block_rows;
        const int64_t height = std::min(block_rows, rows - first_row);
        const int64_t first = task % panels;
        const int64_t count = std::min({most_panels, panels - first, last - task});
        const int64_t pitch = count * width_;
        for (int64_t i = 0; i < count; ++i) {
          const PackedPanel weights = panel(first + i);
          for (int64_t row = 0; row < height; row += tile_rows) {
            multiply(weights, first_row + row, std::min(tile_rows, height - row),
                     sums + (row * pitch) + (i * width_), pitch);
          }
        }
        form_->epilogue.run(launch, first_row, height, first * width_,
                            std::min(pitch, problem.columns - (first * width_)),
                            {reinterpret_cast<char*>(sums), pitch * int64_t{sizeof(float)}});
        task += count;
      }
    });
  }

  std::shared_ptr<const ProductForm> form_;
  const PackedRoutines& routines_;
  const ProductRoutines& plain_routines_;
  View left_;
  /// The columns of a panel.
  int64_t width_;
  /// Codes, scales and any zeros.
  std::vector<Interleaved> arrays_;
  std::vector<int> owned_;
  /// A panel without its addresses.
  PackedPanel blank_;
  bool is_coarse_ = false;
};

}  // namespace

std::unique_ptr<Kernel> make_packed_kernel(const Region& region, InstructionSet set) {
  const Anchor& anchor = anchor_of(region);
  const bool has_fixed_weights =
      std::all_of(anchor.inputs.begin() + 1, anchor.inputs.end(), [&](const View& view) {
        return region.operands[view.operand].constant && view.is_row_major();
      });
  if (!has_fixed_weights) return make_tile_kernel(expand_anchor(region), set);
  return std::make_unique<PackedKernel>(region, std::get<PackedMatMul>(anchor.op), set);
}

}  // namespace burnish::cpu
