#include <algorithm>
#include <array>

#include "nvinfer/plugins/tensors.h"

namespace burnish::compat {

const ExprBuilder::Expression* ExprBuilder::wrap(OpSize size, bool written) {
  return &expressions_.emplace_back(size, description_.fixed(size), written);
}

nv::DimsExprs ExprBuilder::wrap(const std::vector<OpSize>& shape) {
  if (std::ssize(shape) > nv::Dims::MAX_DIMS)
    throw Error("a plugin cannot be given more than 8 sizes for one input");
  nv::DimsExprs wrapped{static_cast<int32_t>(shape.size()), {}};
  std::ranges::transform(shape, wrapped.d, [&](OpSize size) { return wrap(size); });
  return wrapped;
}

// A plugin may have left part of a shape uninitialised, so the pointer is not followed.
OpSize ExprBuilder::size_behind(const nv::IDimensionExpr* expression) const {
  const auto found = std::ranges::find_if(
      expressions_, [&](const Expression& ours) { return &ours == expression; });
  return found != expressions_.end() ? found->size : OpSize{};
}

const nv::IDimensionExpr* ExprBuilder::constant(int64_t value) noexcept {
  return wrap(description_.constant(value));
}

const nv::IDimensionExpr* ExprBuilder::operation(nv::DimensionOperation operation,
                                                 const nv::IDimensionExpr& left,
                                                 const nv::IDimensionExpr& right) noexcept {
  using enum OpDescription::Operation;
  static constexpr std::array kInTheirOrder{add,   mul,  max,       min,     sub,
                                            equal, less, floor_div, ceil_div};
  const auto position = static_cast<size_t>(operation);
  if (position >= kInTheirOrder.size()) return nullptr;
  return wrap(
      description_.combine(size_behind(&left), kInTheirOrder.at(position), size_behind(&right)));
}

const nv::IDimensionExpr* ExprBuilder::declareSizeTensor(int32_t output,
                                                         const nv::IDimensionExpr& opt,
                                                         const nv::IDimensionExpr& most) noexcept {
  return wrap(description_.written_size(output, size_behind(&opt), size_behind(&most)), true);
}

std::vector<nv::DimsExprs> ExprBuilder::inputs() {
  std::vector<nv::DimsExprs> all;
  for (const OpTensor& input : description_.inputs) all.push_back(wrap(input.shape));
  return all;
}

std::vector<nv::DimsExprs> ExprBuilder::shape_inputs() {
  std::vector<nv::DimsExprs> all;
  for (const std::vector<OpSize>& values : description_.shape_inputs) all.push_back(wrap(values));
  return all;
}

void ExprBuilder::add_output(const nv::DimsExprs& shape) {
  const std::string which = "output " + std::to_string(description_.outputs.size());
  if (shape.nbDims < 0 || shape.nbDims > nv::Dims::MAX_DIMS)
    throw Error("its plugin gives no shape for " + which, "give it inputs that it takes");
  OpOutput& output = description_.outputs.emplace_back();
  for (const nv::IDimensionExpr* size : std::span(shape.d, shape.nbDims)) {
    if (output.shape.emplace_back(size_behind(size)).handle >= 0) continue;
    throw Error("its plugin leaves a size of " + which + " unset", "correct the plugin");
  }
}

}  // namespace burnish::compat
