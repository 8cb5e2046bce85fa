// Tensor cores want long runs of channels that start on 16-byte boundaries. These rewrites give
// them that where a convolution has too few, as the first one of an image model does.
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"

namespace burnish {
namespace {

int64_t lanes_of(Value value) { return static_cast<int64_t>(16 / size_of(value.element())); }

Value zero_padded(Value x, const Shape& before, const Shape& after, Builder& b) {
  return b.emit(Pad{before, after}, {x, b.scalar_like(x, 0)});
}

/// Pads the last axis to whole 16-byte runs.
Value aligned(Value x, Builder& b) {
  Shape after(x.rank(), 0);
  after.back() = floor_mod(-x.dim(-1), lanes_of(x));
  return zero_padded(x, Shape(x.rank(), 0), after, b);
}

// Windows that do not overlap make a plain product, after one copy.
Value as_product_of_patches(Value result, const Conv& conv, Builder& b) {
  const Value filter = result.operand(1);
  const Value padded =
      zero_padded(result.operand(0), {0, conv.pad_before[0], conv.pad_before[1], 0},
                  {0, conv.pad_after[0], conv.pad_after[1], 0}, b);
  const Value patches = b.emit(
      Window{{1, 2}, {filter.dim(1), filter.dim(2)}, conv.strides, conv.dilations}, {padded});
  const Size depth = filter.dim(1) * filter.dim(2) * filter.dim(3);
  const Value rows =
      aligned(b.reshape(patches, {result.dim(0) * result.dim(1) * result.dim(2), depth}), b);
  const Value weights = aligned(b.reshape(b.move_axis(filter, 3, 1), {filter.dim(0), depth}), b);
  return b.reshape(b.matmul(b.emit(Stored{}, {rows}), b.transpose_matrix(weights)), result.shape());
}

// [n, rows * stride, width, channels] -> [n, rows, width, stride * channels, aligned]
Value fold_rows(Value x, const Size& rows, int64_t stride, Builder& b) {
  const Value split = b.reshape(x, {x.dim(0), rows, stride, x.dim(2), x.dim(3)});
  return aligned(b.reshape(b.move_axis(split, 2, 3), {x.dim(0), rows, x.dim(2), x.dim(3) * stride}),
                 b);
}

// The rows of one stride join the channels. A whole row of the window then lies in one run of
// memory, which serves as the channels of a convolution down the image. Neighbouring runs overlap,
// so the image is hardly enlarged.
Value as_convolution_of_rows(Value result, const Conv& conv, Builder& b) {
  const Value x = result.operand(0);
  const Value filter = result.operand(1);
  const int64_t stride = conv.strides[0];
  const Size taps = ceil_div(filter.dim(1), stride);
  const Size rows = result.dim(1) - 1 + taps;
  const Value padded =
      zero_padded(x, {0, conv.pad_before[0], conv.pad_before[1], 0},
                  {0, rows * stride - conv.pad_before[0] - x.dim(1), conv.pad_after[1], 0}, b);
  const Value image = b.emit(Stored{}, {fold_rows(padded, rows, stride, b)});
  const Value windows =
      b.transpose_matrix(b.emit(Window{{2}, {filter.dim(2)}, {conv.strides[1]}, {1}}, {image}));
  const Size depth = filter.dim(2) * image.dim(3);
  const Value tall = zero_padded(filter, Shape(4, 0), {0, taps * stride - filter.dim(1), 0, 0}, b);
  return b.emit(Conv{{1, 1}, {1, 1}, {0, 0}, {0, 0}},
                {b.reshape(windows, {x.dim(0), rows, result.dim(2), depth}),
                 b.reshape(fold_rows(tall, taps, stride, b), {filter.dim(0), taps, 1, depth})});
}

std::optional<Value> reshape_convolution(Value value, Builder& b, bool tf32) {
  constexpr int64_t kFewChannels = 8;
  const auto* conv = value.as<Conv>();
  if (conv == nullptr || !is_constant(value.operand(1))) return std::nullopt;
  const Value x = value.operand(0);
  const Value filter = value.operand(1);
  const int64_t channels = filter.dim(-1).constant_term();
  if (conv->groups > 1 && channels == 1) {
    const int64_t last = filter.rank() - 1;
    return b.emit(*conv,
                  {x, b.move_axis(b.emit(Stored{}, {b.move_axis(filter, 0, last)}), last, 0)});
  }
  const bool is_wide = x.element() == DataType::f32;
  if ((size_of(x.element()) > 2 && !is_wide) || conv->groups > 1 || channels % lanes_of(x) == 0)
    return std::nullopt;
  if (x.rank() == 4 && conv->dilations == Axes{1, 1}) {
    if (filter.dim(1) == conv->strides[0] && filter.dim(2) == conv->strides[1])
      return as_product_of_patches(value, *conv, b);
    // Without tensor cores, the zeros that this form adds would cost more than it saves.
    if (channels < kFewChannels && (tf32 || !is_wide))
      return as_convolution_of_rows(value, *conv, b);
  }
  return b.emit(*conv, {aligned(x, b), aligned(filter, b)});
}

}  // namespace

void shape_convolutions(Module& module, bool tf32) {
  rewrite(module, [&](Value value, Rewriter& b) { return reshape_convolution(value, b, tf32); });
}

}  // namespace burnish
