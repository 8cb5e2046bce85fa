#include "cuda/tactics/mma_operands.h"

#include <algorithm>

namespace burnish::cuda {

MmaOperands::MmaOperands(const Region& region)
    : conv_(region.anchored_by<Conv>()),
      shape_(region),
      left_(anchor_of(region).inputs[0]),
      right_(anchor_of(region).inputs[1]),
      lanes_(static_cast<int64_t>(16 / size_of(left_.type))),
      constant_right_(region.operands[right_.operand].constant) {}

std::string MmaOperands::obstacle() const {
  constexpr std::array kTypes{DataType::f32, DataType::f16, DataType::bf16, DataType::i8,
                              DataType::f8e4m3};
  if (std::ranges::count(kTypes, left_.type) == 0) return "it does not multiply this type";
  if (!left_.strides() || !right_.strides()) return "its operands' strides are uneven";
  if (!has_aligned_rows(left_, -1) || !has_aligned_rows(right_, conv_ != nullptr ? -1 : -2) ||
      !depth_dims().back().divisible_by(lanes_))
    return "its rows are not whole 16-byte runs";
  if (groups() > 1 && !shape_.columns.divisible_by(8 * groups()))
    return "its groups are too narrow";
  return "";
}

MmaWork MmaOperands::work(const Target& target, const Epilogue& epilogue) const {
  return {
      .batches = std::max<int64_t>(shape_.batches.opt(), 1) * groups(),
      .rows = std::max<int64_t>(shape_.rows.opt(), 1),
      .columns = std::max<int64_t>(group_columns().opt(), 1),
      .depth_bytes = 16 * std::max<int64_t>(runs().opt(), 1),
      .most_depth_bytes = 16 * std::min<int64_t>(runs().range().max, INT32_MAX),
      .type = left_.type,
      .tensor_cores = has_mma(target.info().family(), left_.type, target.options),
      .taps = element_count(depth_dims()).opt() / std::max<int64_t>(depth_dims().back().opt(), 1),
      .has_weights = constant_right_ && shape_.batches == 1,
      .right_stays_cached =
          16 * runs().opt() * shape_.columns.opt() <= target.info().cache_bytes / 4,
      .row_registers = epilogue.row_registers,
      .line_registers = epilogue.line_registers,
      .epilogue_cost = epilogue.cost};
}

void MmaOperands::add_left(ProblemWriter& problem, int64_t tile_rows, int64_t row_bytes) const {
  const Shape strides = left_.strides().value();
  const Index depth = depth_index(0);
  Size along_run = left_.start() + depth.back();
  Size along_row = variable(2, groups()) * (conv_ != nullptr ? right_.dim(-1) : 0);
  const Index row = joined(shape_.batch_index(), first_positions(1));
  for (size_t axis = 0; axis < row.size(); ++axis)
    along_row = along_row + row[axis] * strides[axis];
  for (size_t axis = 0; axis + 1 < depth.size(); ++axis)
    along_run = along_run + depth[axis] * conv_->dilations[axis] * strides[axis + 1];
  const Syntax& syntax = problem.syntax();
  problem.function("left", 1,
                   text("{} + ({})", syntax.operand(left_.operand), syntax.size(along_run)));
  problem.function("left_row", 3, text("Index({})", syntax.size(along_row)));
  problem.size("runs", runs());
  problem.flag("kWholeStages", runs().divisible_by(row_bytes / 16));
  problem.constant("kTileRows", tile_rows);
  problem.flag("kWholeRows", shape_.rows.divisible_by(tile_rows));
  add_padding(problem);
}

void MmaOperands::add_padding(ProblemWriter& problem) const {
  const Syntax& syntax = problem.syntax();
  std::string outside = "0u";
  std::string taps = "0u";
  std::string inside = "true";
  int64_t used_bits = 0;
  for (size_t axis = 0; conv_ != nullptr && axis < conv_->strides.size(); ++axis) {
    if (conv_->pad_before[axis] == 0 && conv_->pad_after[axis] == 0) continue;
    const Size first = first_positions(0)[axis + 1];
    const std::string size = syntax.size(left_.shape[axis + 1]);
    const int64_t count = right_.shape[axis + 1].constant().value_or(INT32_MAX);
    if (used_bits + count > 32) {
      inside += text(" & (Unsigned({}) < Unsigned({}))",
                     syntax.size(first + depth_index(1)[axis] * conv_->dilations[axis]), size);
      continue;
    }
    outside += text(" | taps_outside<{}, Index>({}, {}, {}) << {}", count, syntax.size(first),
                    conv_->dilations[axis], size, used_bits);
    taps += text(" | 1u << (({}) & 31)", syntax.size(depth_index(0)[axis] + used_bits));
    used_bits += count;
  }
  problem.function("outside", 1, outside);
  problem.function("taps", 1, taps);
  problem.function("has_left", 2, inside);
}

void MmaOperands::add_right(ProblemWriter& problem) const {
  const Size column = variable(1, shape_.columns);
  const Index index = conv_ != nullptr
                          ? joined(Index{column}, depth_index(2))
                          : joined(shape_.batch_index(), {depth_index(2).back(), column});
  problem.function("right", 3, problem.syntax().address(right_, index));
  problem.size("right_pitch", right_.stride(conv_ != nullptr ? 0 : -1).value());
}

Shape MmaOperands::depth_dims() const {
  if (conv_ == nullptr) return {right_.dim(-2)};
  return {right_.shape.begin() + 1, right_.shape.end()};
}

Shape MmaOperands::run_dims() const {
  Shape dims = depth_dims();
  dims.back() = floor_div(dims.back(), lanes_);
  return dims;
}

Index MmaOperands::depth_index(int id) const {
  Index index = delinearize(variable(id, runs()), run_dims());
  index.back() = index.back() * lanes_;
  return index;
}

Index MmaOperands::first_positions(int id) const {
  Index index = delinearize(variable(id, shape_.rows), shape_.row_dims);
  for (size_t axis = 0; conv_ != nullptr && axis < conv_->strides.size(); ++axis)
    index[axis + 1] = index[axis + 1] * conv_->strides[axis] - conv_->pad_before[axis];
  return index;
}

}  // namespace burnish::cuda
