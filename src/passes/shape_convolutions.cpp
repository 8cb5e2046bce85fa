// Tensor cores want long runs of channels that start on 16-byte boundaries. These rewrites give
// them that where a convolution has too few, as the first one of an image model does.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "ir/formula.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"

namespace burnish {
namespace {

Value zero_padded(Value x, const Shape& before, const Shape& after, Builder& b) {
  return b.emit(Pad{before, after}, {x, b.scalar_like(x, 0)});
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

/// A filter's rows, as `taps` runs of `joined` rows that start `stride` apart.
struct RowRuns {
  int64_t taps = 0;
  int64_t joined = 0;
  int64_t stride = 0;

  int64_t height() const { return ((taps - 1) * stride) + joined; }
};

// [n, height, width, channels] -> [n, run, width, joined * channels]
Value join_rows(Value x, const RowRuns& runs, Builder& b) {
  const Size count = floor_div(x.dim(1) - runs.joined, runs.stride) + 1;
  // Fusion takes any window to repeat the work that comes before it.
  const Value rows =
      runs.joined == runs.stride
          ? b.move_axis(b.reshape(x, {x.dim(0), count, runs.joined, x.dim(2), x.dim(3)}), 2, 3)
          : b.transpose_matrix(b.emit(Window{{1}, {runs.joined}, {runs.stride}, {1}}, {x}));
  return b.reshape(rows, {x.dim(0), count, x.dim(2), x.dim(3) * runs.joined});
}

Value is_before(Value x, int64_t axis, const Size& end, Builder& b) {
  return b.less(positions(b, x.dim(axis), axis, x.rank()), b.size(end));
}

/// The parts side by side as channels, aligned. Unlike a concatenation, this is always one kernel.
Value side_by_side(const std::vector<Value>& parts, Builder& b) {
  Size total = 0;
  for (const Value part : parts) total = total + part.dim(3);
  Size start = 0;
  std::optional<Value> sum;
  for (const Value part : parts) {
    const Value placed =
        zero_padded(part, {0, 0, 0, start}, {0, 0, 0, total - start - part.dim(3)}, b);
    sum = sum ? b.add(*sum, placed) : placed;
    start = start + part.dim(3);
  }
  return aligned(sum.value(), b);
}

/// A number whose square is over twice any true sum of this filter, if its type has one.
std::optional<double> mark_for(Value filter, Builder& b) {
  if (size_of(filter.element()) == 1) return std::nullopt;
  if (filter.element() != DataType::f16) return 0x1p63;
  const Value sizes = b.map(Fn::abs, {b.cast(filter, DataType::f32)});
  const auto gain = b.known(b.reduce(Fn::max, b.reduce(Fn::add, sizes, {1, 2, 3}), {0}));
  return gain && gain->number(0) < 0x1p13 ? std::optional(0x1p15) : std::nullopt;
}

// Replaces the infinities and NaNs from channel `first` on by zeros, and marks their pixels.
Value with_finite_channels(Value image, int64_t first, double mark, Builder& b) {
  const Value zero = b.scalar_like(image, 0);
  const auto is_finite = [&](Value x) {
    return b.less(b.map(Fn::abs, {x}), b.scalar_like(x, kInfinity));
  };
  const int64_t count = image.dim(3).constant_term() - first;
  const Value rest = b.slice(image, 3, first, count);
  Value clean = b.scalar(DataType::boolean, 1);
  for (int64_t i = 0; i < count; ++i)
    clean = b.map(Fn::bit_and, {clean, is_finite(b.slice(image, 3, first + i, 1))});
  return side_by_side({b.slice(image, 3, 0, first), b.select(is_finite(rest), rest, zero),
                       b.select(clean, zero, b.scalar_like(image, mark))},
                      b);
}

// A whole row of the window lies in one run of memory, which serves as the channels of a
// convolution down the image. Neighbouring runs overlap, so the image is not enlarged.
Value convolve_down(Value image, Value filter, const Conv& conv, Builder& b) {
  const Value windows = b.transpose_matrix(
      b.emit(Window{{2}, {filter.dim(2)}, {conv.strides[1]}, {1}}, {b.emit(Stored{}, {image})}));
  const Size depth = filter.dim(2) * image.dim(3);
  return b.emit(Conv{{1, 1}, {1, 1}, {0, 0}, {0, 0}},
                {b.reshape(windows, {image.dim(0), image.dim(1), windows.dim(2), depth}),
                 b.reshape(filter, {filter.dim(0), filter.dim(1), 1, depth})});
}

// Only windows need start on 16-byte boundaries, so a pixel may be less. Windows are then widened
// to whole runs by zeros in the filter, which must meet no NaN.
Value convolve_integers_down(Value image, Value filter, const Conv& conv, Builder& b) {
  const int64_t lanes = lanes_of(image);
  const int64_t stride = conv.strides[1];
  const int64_t channels = image.dim(3).constant_term();
  const int64_t least_pixel = lanes / std::gcd(lanes, stride);
  const int64_t pixel = ceil_div(channels, least_pixel) * least_pixel;
  const Size more_taps = floor_mod(-filter.dim(2), lanes / std::gcd(lanes, pixel));
  const Size used = floor_div(image.dim(2) - filter.dim(2), stride) * stride + filter.dim(2);
  const auto widened = [&](Value x, const Size& columns) {
    return zero_padded(x, Shape(4, 0), {0, 0, columns, pixel - channels}, b);
  };
  return convolve_down(widened(image, used + more_taps - image.dim(2)), widened(filter, more_taps),
                       conv, b);
}

// The rows of one stride join the channels, and the filter is padded with zeros to whole strides.
// Those must not meet a NaN, so the image carries a mark in its place, which the taps that do reach
// it turn into a sum too large to be true. Where there is no such sum, longer runs of rows overlap
// instead, which takes wider pixels.
Value as_convolution_of_rows(Value result, const Conv& conv, Builder& b) {
  const Value x = result.operand(0);
  const Value filter = result.operand(1);
  const int64_t stride = conv.strides[0];
  const int64_t height = filter.dim(1).constant_term();
  const int64_t channels = filter.dim(3).constant_term();
  const auto image_for = [&](const RowRuns& runs) {
    const Size below = (result.dim(1) - 1) * stride + runs.height() - conv.pad_before[0] - x.dim(1);
    return join_rows(zero_padded(x, {0, conv.pad_before[0], conv.pad_before[1], 0},
                                 {0, below, conv.pad_after[1], 0}, b),
                     runs, b);
  };
  const int64_t whole = std::max<int64_t>(height / stride, 1);
  const RowRuns padded{ceil_div(height, stride), stride, stride};
  const Value weights = join_rows(
      zero_padded(filter, Shape(4, 0), {0, padded.height() - height, 0, 0}, b), padded, b);
  if (!is_float(x.element())) return convolve_integers_down(image_for(padded), weights, conv, b);
  if (padded.height() == height)
    return convolve_down(aligned(image_for(padded), b), aligned(weights, b), conv, b);

  const auto mark = height > stride ? mark_for(filter, b) : std::nullopt;
  const Value zero = b.scalar_like(filter, 0);
  if (!mark) {
    // A row that is in two runs counts in the later.
    const RowRuns overlapping{whole, height - ((whole - 1) * stride), stride};
    const Value rows = join_rows(filter, overlapping, b);
    const Value counts =
        b.select(is_before(rows, 1, whole - 1, b), is_before(rows, 3, stride * channels, b),
                 b.scalar(DataType::boolean, 1));
    return convolve_down(aligned(image_for(overlapping), b),
                         aligned(b.select(counts, rows, zero), b), conv, b);
  }
  const Value marks = b.select(is_before(weights, 1, whole, b), b.scalar_like(filter, *mark), zero);
  const Value sums = convolve_down(
      with_finite_channels(image_for(padded), height % stride * channels, *mark, b),
      side_by_side(
          {weights, b.broadcast_to(marks, {weights.dim(0), padded.taps, weights.dim(2), 1})}, b),
      conv, b);
  return b.select(b.less(b.map(Fn::abs, {sums}), b.scalar_like(sums, *mark * *mark / 2)), sums,
                  b.scalar_like(sums, std::nan("")));
}

/// How many of the filter's last axes fit in one short run of channels.
int64_t axes_to_join(Value filter) {
  constexpr int64_t kMostJoinedChannels = 32;
  int64_t channels = filter.dim(-1).constant_term();
  int64_t count = 0;
  while (count < filter.rank() - 2) {
    channels *= filter.dim(-2 - count).constant_term();
    if (channels > kMostJoinedChannels) break;
    ++count;
  }
  return count;
}

// For sounds and volumes. The taps along the last axes join the channels, in a copy of the input.
Value with_taps_as_channels(Value result, Conv conv, Builder& b) {
  const Value x = result.operand(0);
  const Value filter = result.operand(1);
  const int64_t first = x.rank() - 1 - axes_to_join(filter);
  Window window;
  Pad pad{Shape(x.rank(), 0), Shape(x.rank(), 0)};
  Shape image = x.shape();
  Shape taps = filter.shape();
  for (int64_t axis = first; axis < x.rank() - 1; ++axis) {
    window.axes.push_back(axis);
    window.sizes.push_back(std::exchange(taps[axis], 1));
    window.strides.push_back(std::exchange(conv.strides[axis - 1], 1));
    window.dilations.push_back(std::exchange(conv.dilations[axis - 1], 1));
    pad.before[axis] = std::exchange(conv.pad_before[axis - 1], 0);
    pad.after[axis] = std::exchange(conv.pad_after[axis - 1], 0);
    image[axis] = result.dim(axis);
  }
  image.back() = taps.back() = taps.back() * element_count(window.sizes);
  const Value joined = b.reshape(b.emit(window, {zero_padded(x, pad.before, pad.after, b)}), image);
  const Value weights = b.reshape(b.move_axis(filter, x.rank() - 1, first), taps);
  return b.emit(std::move(conv), {b.emit(Stored{}, {aligned(joined, b)}), aligned(weights, b)});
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
  if (channels < kFewChannels && axes_to_join(filter) > 0 && (tf32 || !is_wide))
    return with_taps_as_channels(value, *conv, b);
  return b.emit(*conv, {aligned(x, b), aligned(filter, b)});
}

}  // namespace

void shape_convolutions(Module& module, const PassOptions& options) {
  rewrite(module,
          [&](Value value, Rewriter& b) { return reshape_convolution(value, b, options.tf32); });
}

}  // namespace burnish
