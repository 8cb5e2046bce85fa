// What the builder simplifies as it goes. Every rule here is exact, and looks only at operands.
#include <algorithm>

#include "ir/builder.h"
#include "support/error.h"

namespace burnish {
namespace {

// Larger constants stay lazy expressions over the weights, and are computed on the device at load.
constexpr int64_t kMostFolded = 256;
constexpr int64_t kMostKnown = 1 << 16;
constexpr int64_t kMostSizes = 64;

bool at_most_elements(const Shape& shape, int64_t limit) {
  const auto dims = static_dims(shape);
  return dims && count_of(*dims) <= limit;
}

bool holds_sizes(DataType type) {
  return type == DataType::i64 || type == DataType::i32 || type == DataType::boolean;
}

std::optional<Size> truncated_quotient(const Size& a, const Size& b) {
  if (provably_nonnegative(b) && provably_nonnegative(a)) return floor_div(a, b);
  if (b.range().min > 0) return floor_div(maximum(a, 0), b) - floor_div(maximum(-a, 0), b);
  return std::nullopt;
}

std::optional<Size> apply_to_sizes(Fn fn, const Shape& x, bool boolean) {
  const Size& a = x.front();
  const Size& b = x.back();
  switch (fn) {
    case Fn::neg: return -a;
    case Fn::abs: return maximum(a, -a);
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return a * b;
    case Fn::div: return truncated_quotient(a, b);
    case Fn::rem: {
      const auto quotient = b.range().min > 0 ? truncated_quotient(a, b) : std::nullopt;
      return quotient ? std::optional(a - *quotient * b) : std::nullopt;
    }
    case Fn::min: return minimum(a, b);
    case Fn::max: return maximum(a, b);
    case Fn::equal: return equal(a, b);
    case Fn::less: return less(a, b);
    case Fn::less_equal: return Size(1) - less(b, a);
    case Fn::select: return select(a, x[1], b);
    case Fn::bit_not: return boolean ? std::optional(Size(1) - a) : std::nullopt;
    case Fn::bit_and: return boolean ? std::optional(minimum(a, b)) : std::nullopt;
    case Fn::bit_or: return boolean ? std::optional(maximum(a, b)) : std::nullopt;
    case Fn::bit_xor: return boolean ? std::optional(select(a, Size(1) - b, b)) : std::nullopt;
    default: return std::nullopt;
  }
}

// A sum or a product names each operand once, and stays whole so that its terms can cancel.
bool is_polynomial(Fn fn) {
  return fn == Fn::neg || fn == Fn::add || fn == Fn::sub || fn == Fn::mul;
}

std::optional<Shape> map_sizes(Builder& b, const Op& op, const std::vector<Shape>& operands,
                               DataType type) {
  Shape result;
  for (size_t i = 0; i < operands[0].size(); ++i) {
    const Shape x = map_items(operands, [&](const Shape& operand) { return operand[i]; });
    std::optional<Size> value = type == DataType::boolean ? Size(1) - equal(x[0], 0) : x[0];
    if (const auto* map = std::get_if<Map>(&op)) {
      value = apply_to_sizes(map->fn, x, type == DataType::boolean);
      if (value && !is_polynomial(map->fn)) value = b.abbreviated(*value);
    }
    if (!value) return std::nullopt;
    result.push_back(*value);
  }
  return result;
}

bool is_unit_reshape(const Shape& from, const Shape& to) {
  const auto real_axes = [](Shape shape) {
    std::erase(shape, Size(1));
    return shape;
  };
  return real_axes(from) == real_axes(to);
}

// Views of a broadcast become a broadcast of the views, so that work on it can stay small.
std::optional<Value> fold_view_of_broadcast(Builder& b, const Op& op, Value x, const Type& type) {
  const Value source = x.operand(0);
  const auto spread = [&](Value small) { return b.emit(Broadcast{type.shape}, {small}); };
  if (is_any<Broadcast>(op)) return spread(source);
  if (element_count(source.shape()) == 1) {
    return spread(b.reshape(source, Shape(type.shape.size(), 1)));
  }
  if (const auto* transpose = std::get_if<Transpose>(&op)) {
    return spread(b.transpose(source, transpose->perm));
  }
  if (is_any<Reshape>(op) && is_unit_reshape(x.shape(), type.shape)) {
    Shape small = type.shape;
    int64_t axis = 0;
    for (Size& size : small) {
      if (size == 1) continue;
      while (x.dim(axis) == 1) ++axis;
      size = source.dim(axis++);
    }
    return spread(b.reshape(source, small));
  }
  return std::nullopt;
}

std::optional<Value> fold_view(Builder& b, const Op& op, Value x, const Type& type) {
  const bool keeps_shape = b.canonical(x.shape()) == type.shape;
  if (keeps_shape && is_any<Reshape, Broadcast>(op)) return x;
  if (const auto* slice = std::get_if<Slice>(&op)) {
    const bool whole = slice->starts == Shape(x.rank(), 0) && slice->steps == Shape(x.rank(), 1);
    if (keeps_shape && whole) return x;
  }
  if (is_any<Reshape>(op) && x.as<Reshape>() != nullptr) return b.reshape(x.operand(0), type.shape);
  if (const auto* outer = std::get_if<Transpose>(&op)) {
    if (std::ranges::is_sorted(outer->perm)) return x;
    if (const auto* inner = x.as<Transpose>()) {
      return b.transpose(x.operand(0), permuted(inner->perm, outer->perm));
    }
  }
  if (x.as<Broadcast>() != nullptr) return fold_view_of_broadcast(b, op, x, type);
  return std::nullopt;
}

// Elementwise work on broadcasts is done before the broadcast.
std::optional<Value> shrink(Builder& b, const Op& op, std::vector<Value> operands,
                            const Type& type) {
  if (!std::ranges::all_of(operands, [](Value v) { return v.as<Broadcast>() != nullptr; })) {
    return std::nullopt;
  }
  Shape small(type.shape.size(), 1);
  for (const Value operand : operands) {
    for (int64_t axis = 0; axis < operand.rank(); ++axis) {
      const Size size = b.canonical(operand.operand(0).dim(axis));
      if (size != 1)
        small[axis] = small[axis] == 1 || small[axis] == size ? size : type.shape[axis];
    }
  }
  if (small == type.shape) return std::nullopt;
  for (Value& operand : operands) operand = b.emit(Broadcast{small}, {operand.operand(0)});
  return b.emit(Broadcast{type.shape}, {b.emit(op, std::move(operands))});
}

std::optional<Value> fold_map(Fn fn, std::span<const Value> x) {
  if (fn == Fn::select) {
    if (const auto condition = splat_of(x[0])) return *condition != 0 ? x[1] : x[2];
    return x[1] == x[2] ? std::optional(x[1]) : std::nullopt;
  }
  if ((fn == Fn::mul || fn == Fn::div || fn == Fn::pow) && splat_of(x[1]) == 1) return x[0];
  if (fn == Fn::mul && splat_of(x[0]) == 1) return x[1];
  const bool integers = !is_float(x[0].element());
  if (integers && (fn == Fn::add || fn == Fn::sub) && splat_of(x[1]) == 0) return x[0];
  if (x[0].element() == DataType::boolean && (fn == Fn::bit_and || fn == Fn::bit_or)) {
    for (const int side : {0, 1}) {
      if (const auto known = splat_of(x[side])) {
        return (*known != 0) == (fn == Fn::bit_and) ? x[1 - side] : x[side];
      }
    }
  }
  return std::nullopt;
}

std::optional<Value> fold_structure(Builder& b, const Op& op, const std::vector<Value>& operands,
                                    const Type& type) {
  const Value x = operands[0];
  if (is_view(op)) return fold_view(b, op, x, type);
  if (const auto* cast = std::get_if<Cast>(&op)) {
    if (cast->to == x.element()) return x;
    const bool widened = x.as<Cast>() != nullptr && x.element() == compute_type(cast->to);
    if (widened && x.operand(0).element() == cast->to) return x.operand(0);
  }
  if (const auto* map = std::get_if<Map>(&op)) {
    if (const auto same = fold_map(map->fn, operands)) return same;
  }
  if (is_elementwise(op)) return shrink(b, op, operands, type);
  if (const auto* concat = std::get_if<Concat>(&op)) {
    std::vector<Value> parts = operands;
    std::erase_if(parts, [&](Value part) { return part.dim(concat->axis) == 0; });
    if (parts.size() <= 1) return parts.empty() ? x : parts[0];
    if (parts.size() < operands.size()) return b.concat(parts, concat->axis);
  }
  if (const auto* pad = std::get_if<Pad>(&op)) {
    if (pad->before == Shape(x.rank(), 0) && pad->after == pad->before) return x;
  }
  if (is_any<Reduce>(op) && b.canonical(x.shape()) == type.shape) return x;
  return std::nullopt;
}

}  // namespace

std::optional<Value> Builder::fold(const Op& op, const std::vector<Value>& operands,
                                   const Type& type) {
  if (const auto* sizes = std::get_if<Sizes>(&op)) {
    const auto values = static_dims(sizes->values);
    if (!values) return std::nullopt;
    Tensor tensor(sizes->type, sizes->dims);
    for (int64_t i = 0; i < tensor.count(); ++i) tensor.set(i, {.i = (*values)[i]});
    return constant(tensor);
  }
  if (operands.empty()) return std::nullopt;
  if (const auto simpler = fold_structure(*this, op, operands, type)) return simpler;
  if (is_any<Broadcast, Narrow, Stored>(op)) return std::nullopt;
  if (const auto folded = fold_constants(op, operands, type)) return folded;
  return fold_sizes(op, operands, type);
}

std::optional<Value> Builder::fold_constants(const Op& op, std::span<const Value> operands,
                                             const Type& type) {
  if (!at_most_elements(type.shape, kMostFolded) || uses_symbols(op)) return std::nullopt;
  std::vector<Tensor> tensors;
  for (const Value operand : operands) {
    const Value source = before_broadcast(operand);
    const auto tensor = is_any<Constant, Iota>(source.op()) ? known(operand) : std::nullopt;
    if (!tensor) return std::nullopt;
    tensors.push_back(*tensor);
  }
  try {
    return constant(evaluator_(op, tensors, {&type, 1})[0]);
  } catch (const Error&) {
    // A bad index in a branch that is never taken is harmless. The run reports it otherwise.
    if (parent_ == nullptr) throw;
    return std::nullopt;
  }
}

std::optional<Value> Builder::fold_sizes(const Op& op, std::span<const Value> operands,
                                         const Type& type) {
  if (!holds_sizes(type.element) || !at_most_elements(type.shape, kMostSizes) || uses_symbols(op)) {
    return std::nullopt;
  }
  if (is_any<Cast>(op) && is_float(operands[0].element()) && is_integer(type.element)) {
    const auto truncated = truncated_sizes(*this, operands[0]);
    if (!truncated) return std::nullopt;
    return sizes(*truncated, type);
  }
  std::vector<Shape> elements;
  for (const Value operand : operands) {
    auto sizes = known_sizes(operand);
    if (!sizes) return std::nullopt;
    elements.push_back(std::move(*sizes));
  }
  std::optional<Shape> result;
  try {
    if (is_any<Map, Cast>(op)) {
      result = map_sizes(*this, op, elements, type.element);
    } else if (const auto* reduce = std::get_if<Reduce>(&op);
               reduce != nullptr && element_count(type.shape) == 1 && !elements[0].empty()) {
      Size total = elements[0][0];
      for (const Size& size : std::span(elements[0]).subspan(1)) {
        total = apply_to_sizes(reduce->fn, {total, size}, false).value_or(0);
      }
      result = Shape{total};
    } else if (is_view(op) || is_any<Concat, Pad, Gather>(op)) {
      // These only move elements, so running them on the elements' positions shows where each goes.
      Shape pool;
      std::vector<Tensor> positions;
      for (size_t i = 0; i < operands.size(); ++i) {
        auto numbers = static_dims(elements[i]);
        if (i == 0 || !is_any<Gather>(op)) {
          numbers = axes_between(std::ssize(pool), std::ssize(pool) + std::ssize(elements[i]));
          pool.insert(pool.end(), elements[i].begin(), elements[i].end());
        }
        if (!numbers) return std::nullopt;
        positions.push_back(Tensor::vector(*numbers).reshaped(evaluate(operands[i].shape(), {})));
      }
      const Type moved{DataType::i64, type.shape};
      result = permuted(pool, evaluator_(op, positions, {&moved, 1})[0].integers());
    }
  } catch (const Error&) {
    return std::nullopt;  // It overflows or is out of range: that is for the run to compute or
                          // report.
  }
  if (!result) return std::nullopt;
  return sizes(*result, type);
}

std::optional<Tensor> Builder::known(Value value) {
  if (const auto* constant = value.as<Constant>()) return constant->value;
  const Instruction& instruction = value.instruction();
  const auto is_few = [](const Type& type) { return at_most_elements(type.shape, kMostKnown); };
  if (is_any<Parameter, Sizes>(value.op()) || !instruction.blocks.empty() ||
      !std::ranges::all_of(instruction.types, is_few) || uses_symbols(value.op())) {
    return std::nullopt;
  }
  if (const auto* call = value.as<PluginCall>(); call != nullptr && !call->can_fold)
    return std::nullopt;
  // Deep chains are all but certain to end at an input.
  constexpr int kDeepest = 64;
  thread_local int depth = 0;
  if (const auto found = known_.find(value); found != known_.end()) return found->second;
  if (depth >= kDeepest) return std::nullopt;
  std::vector<Tensor> tensors;
  for (const Value operand : instruction.operands) {
    ++depth;
    const std::shared_ptr<int> restore(&depth, [](int* level) { --*level; });
    const auto tensor = known(operand);
    if (!tensor) return known_[value] = std::nullopt;
    tensors.push_back(*tensor);
  }
  return known_[value] = evaluator_(value.op(), tensors, instruction.types)[value.index()];
}

std::optional<Shape> Builder::known_sizes(Value value) {
  if (is_float(value.element()) || !at_most_elements(value.shape(), kMostFolded)) {
    return std::nullopt;
  }
  if (const auto* sizes = value.as<Sizes>()) return canonical(sizes->values);
  const Value source = before_broadcast(value);
  if (is_any<Constant, Iota>(source.op())) {
    const auto tensor = known(value);
    return tensor ? std::optional(to_shape(tensor->integers())) : std::nullopt;
  }
  const auto* sizes = source.as<Sizes>();
  if (sizes == nullptr) return std::nullopt;
  const Tensor positions =
      Tensor::vector(identity_axes(std::ssize(sizes->values))).reshaped(sizes->dims);
  const Type type{DataType::i64, value.shape()};
  const Tensor spread = evaluator_(value.op(), {&positions, 1}, {&type, 1})[0];
  return canonical(permuted(sizes->values, spread.integers()));
}

}  // namespace burnish
