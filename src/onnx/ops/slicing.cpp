// Cutting, joining and padding.
#include <algorithm>

#include "onnx/arguments.h"

namespace burnish::onnx {
namespace {

// Exporters write "to the end" as a huge number. Sizes stay simple if we take it at its word.
constexpr int64_t kHuge = 1'000'000'000;

Size slice_bound(Builder& b, const Size& bound, const Size& size, const Size& low,
                 const Size& high) {
  const auto fixed = bound.constant();
  if (fixed && !size.is_constant() && (*fixed >= kHuge || *fixed <= -kHuge)) {
    if (*fixed < kHuge * kHuge && *fixed > -kHuge * kHuge) {
      b.require(Size(std::abs(*fixed)) - size - 1, "it cannot slice an axis of size {}", {size});
    }
    return *fixed > 0 ? high : minimum(low, high);
  }
  if (fixed) return clamp(*fixed < 0 ? size + *fixed : bound, low, high);
  return clamp(bound + less(bound, 0) * size, low, high);
}

Expr slice_axis(const Expr& x, int64_t axis, const Size& start, const Size& end, Size step) {
  Builder& b = x.builder();
  if (const auto fixed = step.constant()) step = std::clamp(*fixed, -kHuge * 4, kHuge * 4);
  const Size stride = maximum(step, -step);
  b.require(stride - 1, "a step is 0", {});
  const Size size = b.canonical(x.dim(axis));
  const Size backwards = less(step, 0);
  const Size first = slice_bound(b, start, size, 0, size - backwards);
  const Size stop = slice_bound(b, end, size, -backwards, size - backwards);
  const Size span = maximum((stop - first) * (Size(1) - backwards * 2), 0);
  // Little can be proved of a slice whose direction is unknown, so its formulas are not worth much.
  const int longest = backwards.is_constant() ? Builder::kLongFormula : 1;
  const Size count = b.abbreviated(ceil_div(span, maximum(stride, 1)), longest);
  return x.sliced(axis, count == 0 ? 0 : b.abbreviated(first, longest), count,
                  count.range().max <= 1 ? 1 : step);
}

// Exporters cut the bounds out of a table, and so only the run may know how many there are. But
// there is at most one for each axis, which leaves few cases.
int64_t count_bounds(Node& node, Builder& b) {
  if (node.opset() < 10) return std::ssize(node.take<Axes>("starts"));
  const Size length = element_count(node.input(1).shape());
  if (bound_by_inputs(b.canonical(length), b.module()))
    return structural_length(node, b, node.input(1), "its starts");
  const auto axes = node.optional_input(3);
  const Size likely = axes && element_count(axes->shape()).is_constant()
                          ? element_count(axes->shape())
                          : clamp(length, 0, node.input(0).rank());
  return structural(node, b, Shape{likely}, "the length of its starts")[0];
}

Outputs slice(Node& node, Builder& b) {
  Expr x = input(node, b, 0);
  const int64_t count = count_bounds(node, b);
  const auto list = [&](std::string_view name, size_t position) {
    if (node.opset() < 10) return to_shape(node.take<Axes>(name));
    Value bounds = node.input(position);
    if (const Size length = element_count(bounds.shape()); !length.is_constant()) {
      b.require_equal(length, count, text("the numbers of its {} and of its sliced axes", name));
      bounds = b.reshape(bounds, {count});
    }
    return read_list(node, b, bounds, {});
  };
  const Shape starts = list("starts", 1);
  const Shape ends = list("ends", 2);
  const Shape steps =
      node.opset() >= 10 && node.optional_input(4) ? list("steps", 4) : Shape(count, 1);
  const Axes axes =
      normalize_axes(take_axes(node, b, 3, 10).value_or(identity_axes(count)), x.rank());
  require_count(ends.size(), count, "ends");
  require_count(steps.size(), count, "steps");
  require_count(axes.size(), count, "axes");
  for (int64_t i = 0; i < count; ++i)
    x = {b, b.with_short_shape(slice_axis(x, axes[i], starts[i], ends[i], steps[i]))};
  return x;
}

Shape split_lengths(Node& node, Builder& b, const Size& total) {
  const auto parts = static_cast<int64_t>(node.output_count());
  if (const auto lengths = node.take_optional<Axes>("split")) return to_shape(*lengths);
  if (const auto lengths = node.optional_input(1)) return read_list(node, b, *lengths, kNatural);
  if (node.take("num_outputs", parts) != parts) {
    throw Error(text("its attribute 'num_outputs' is not the number of its outputs, {}", parts));
  }
  if (node.opset() < 18) return Shape(parts, floor_div(total, parts));
  // Each length names the whole three times, and each start names every length before it.
  constexpr int kLongWhole = 4;
  const Size whole = b.abbreviated(total, kLongWhole);
  const Size most = ceil_div(whole, parts);
  Shape lengths;
  for (int64_t i = 0; i < parts; ++i) lengths.push_back(clamp(whole - most * i, 0, most));
  return lengths;
}

Outputs split(Node& node, Builder& b) {
  const Expr x = input(node, b, 0);
  const int64_t axis = take_axis(node, 0, x.rank());
  const Shape lengths = split_lengths(node, b, b.canonical(x.dim(axis)));
  require_count(lengths.size(), static_cast<int64_t>(node.output_count()), "split");
  Size total = 0;
  for (const Size& length : lengths) total = total + length;
  b.require_equal(total, x.dim(axis), "the sum of its parts and the size that it splits");
  Outputs parts;
  Size start = 0;
  for (const Size& length : lengths) {
    parts.push_back(x.sliced(axis, start, length));
    start = start + length;
  }
  return parts;
}

Outputs concat(Node& node, Builder& b) {
  return b.concat(node.inputs(), normalize_axis(node.take<int64_t>("axis"), node.input(0).rank()));
}

/// Which of `size` elements stands at each position, once they are padded.
Expr repeating_positions(Builder& b, const Size& before, const Size& size, const Size& after,
                         const Size& length, std::string_view mode) {
  const Expr at = positions(b, length) - before;
  if (mode == "edge") return at.clamped(0, size - 1);
  if (mode == "wrap") return (at % size + size) % size;
  Expr distance = at.apply(Fn::abs);
  if (!provably_at_most(maximum(before, after), size - 1)) {
    distance = distance % maximum(size * 2 - 2, 1);
  }
  return distance.at_most((size * 2 - 2) - distance);
}

// One gather serves all axes, since a gather of a gather is written out between them.
Expr repeat_edges(Expr x, const Pad& pad, std::string_view mode) {
  Builder& b = x.builder();
  Shape shape = x.shape();
  Axes from = identity_axes(x.rank());
  std::vector<Value> indices;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Size& before = pad.before[axis];
    const Size& after = pad.after[axis];
    shape[axis] = before + x.dim(axis) + after;
    // Cropping comes first, so what is repeated is the edge that remains.
    const Size size = x.dim(axis) + minimum(before, 0) + minimum(after, 0);
    x = x.sliced(axis, -minimum(before, 0), size);
    if (maximum(before, 0) == 0 && maximum(after, 0) == 0) continue;
    from[axis] = kIndexed;
    indices.push_back(
        repeating_positions(b, maximum(before, 0), size, maximum(after, 0), shape[axis], mode)
            .along(axis, x.rank()));
  }
  return indices.empty() ? x : gather(x, from, indices, shape);
}

Outputs pad(Node& node, Builder& b) {
  Expr x = input(node, b, 0);
  const bool old = node.opset() < 11;
  const auto mode = node.take_choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Shape pads =
      old ? to_shape(node.take<Axes>("pads")) : read_list(node, b, node.input(1), {});
  const auto given = node.optional_input(2);
  Expr fill = literal(b, x.element(), old ? node.take("value", 0.0F) : 0);
  if (given && element_count(given->shape()) != 0) fill = scalar_input(node, b, 2);
  const Axes axes =
      normalize_axes(take_axes(node, b, 3, 0).value_or(identity_axes(x.rank())), x.rank());
  require_count(pads.size(), 2 * std::ssize(axes), "pads");
  Pad op{Shape(x.rank(), 0), Shape(x.rank(), 0)};
  Shape padded = x.shape();
  for (size_t i = 0; i < axes.size(); ++i) {
    op.before[axes[i]] = pads[i];
    op.after[axes[i]] = pads[axes.size() + i];
    padded[axes[i]] = pads[i] + padded[axes[i]] + pads[axes.size() + i];
  }
  if (mode == "constant" && !has_many_sums(padded)) return b.emit(op, {x, fill});
  if (!has_many_sums(padded)) return repeat_edges(x, op, mode);
  for (const int64_t axis : axes) {
    Pad one{Shape(x.rank(), 0), Shape(x.rank(), 0)};
    one.before[axis] = op.before[axis];
    one.after[axis] = op.after[axis];
    x = {b, b.with_short_shape(mode == "constant"
                                   ? x.padded(axis, op.before[axis], op.after[axis], fill)
                                   : repeat_edges(x, one, mode))};
  }
  return x;
}

Outputs center_crop_pad(Node& node, Builder& b) {
  Expr x = input(node, b, 0);
  const Axes axes = normalize_axes(node.take("axes", identity_axes(x.rank())), x.rank());
  const Shape sizes = read_list(node, b, node.input(1), kNatural);
  require_count(sizes.size(), std::ssize(axes), "shape");
  for (size_t i = 0; i < axes.size(); ++i) {
    const Size growth = sizes[i] - x.dim(axes[i]);
    const Size before = floor_div(maximum(growth, 0), 2) - floor_div(maximum(-growth, 0), 2);
    x = x.padded(axes[i], before, growth - before, 0);
  }
  return x;
}

Outputs trilu(Node& node, Builder& b) {
  const Expr x = input_from_rank(node, b, 0, 2);
  const Expr diagonal = positions(b, x.dim(-1), 1, 2) - positions(b, x.dim(-2), 0, 2);
  const Expr k = scalar_input(node, b, 1, DataType::i64, 0);
  return where(node.take("upper", true) ? diagonal >= k : diagonal <= k, x, 0);
}

}  // namespace

const OperatorTable kSlicingOperators = {
    {"CenterCropPad", 18, center_crop_pad},
    {"Concat", 4, concat},
    {"Pad", 2, pad},
    {"Slice", 1, slice},
    {"Split", 2, split},
    {"Trilu", 14, trilu},
};

}  // namespace burnish::onnx
