#include "cpu/matrix/operands.h"

#include <algorithm>

#include "cpu/half.h"
#include "cpu/simd/moves.h"

namespace burnish::cpu {
namespace {

int64_t tap_offset(const Problem& problem, int64_t tap) {
  int64_t offset = 0;
  for (auto axis = problem.axes.rbegin(); tap > 0; ++axis) {
    offset += tap % axis->window * axis->window_stride;
    tap /= axis->window;
  }
  return offset;
}

/// One tap of a panel.
void pack_quads(const Problem& problem, const uint8_t* from, int64_t columns, int64_t pitch,
                float* out) {
  const int64_t down = problem.right_depth_stride;
  const int64_t across = problem.column_stride;
  for (int64_t term = 0; term < problem.depth; term += 4, from += 4 * down, out += pitch) {
    // Past the last term, the left operand has zeros, so any will do.
    const auto place = [&](int64_t i) {
      return term + i < problem.depth ? from + (i * down) : from;
    };
    const std::array rows{place(0), place(1), place(2), place(3)};
    for (int64_t column = 0; column < columns; ++column) {
      uint32_t word = 0;
      for (int i = 0; i < 4; ++i) word |= uint32_t{rows[i][column * across]} << (8 * i);
      out[column] = std::bit_cast<float>(word);
    }
  }
}

}  // namespace

void Elements::read(int64_t offset, int64_t stride, int64_t count, float* out) const {
  const auto each = [&](const auto* elements, const auto& word_of) {
    for (int64_t i = 0; i < count; ++i) out[i] = word_of(elements[offset + (i * stride)]);
  };
  const auto integer = [](int32_t value) { return std::bit_cast<float>(value); };
  if (quads) {
    if (count % 4 != 0) out[count / 4] = 0;
    auto* const bytes = reinterpret_cast<char*>(out);
    for (int64_t i = 0; i < count; ++i)
      bytes[i] = static_cast<const char*>(data)[offset + (i * stride)];
    return;
  }
  if (words() != nullptr) return each(words(), std::identity());
  if (type == DataType::f16) return each(static_cast<const uint16_t*>(data), decode_f16);
  if (type == DataType::bf16) return each(static_cast<const uint16_t*>(data), decode_bf16);
  if (type == DataType::i8) return each(static_cast<const int8_t*>(data), integer);
  if (type == DataType::u8) return each(static_cast<const uint8_t*>(data), integer);
  for (int64_t i = 0; i < count; ++i) {
    const Scalar value = load_scalar(type, data, offset + (i * stride));
    out[i] = is_float(type) ? static_cast<float>(value.f) : integer(static_cast<int32_t>(value.i));
  }
}

void LeftRows::begin(const Problem& problem, Elements array) {
  constexpr int64_t kShortSegment = 16;
  problem_ = &problem;
  array_ = array;
  in_place_ = problem.left_depth_stride == 1 &&
              (array.quads ? problem.depth % 4 == 0 : array.words() != nullptr);
  const Problem::Axis& last = problem.axes.back();
  const bool joins = problem.channels() == problem.depth && problem.depth < kShortSegment &&
                     last.dilation == 1 && last.stride == problem.depth;
  span_ = joins ? std::max<int64_t>(last.window, 1) : 1;
  length_ = span_ * array.words_for(problem.channels());
  const size_t rank = problem.axes.size();
  offsets_.assign(problem.taps() / span_, 0);
  reaches_.resize(offsets_.size() * rank);
  for (int64_t segment = 0; segment < segments(); ++segment) {
    int64_t tap = segment * span_;
    for (size_t i = rank; i-- > 0;) {
      const Problem::Axis& axis = problem.axes[i];
      const int64_t reach = tap == 0 ? 0 : tap % axis.window * axis.dilation;
      reaches_[(segment * rank) + i] = reach;
      offsets_[segment] += reach * axis.stride;
      tap /= axis.window;
    }
  }
  index_.resize(rank);
  corner_.resize(rank);
}

// For a segment that is partly padding, or that needs converting. `position` is its first tap's.
const float* LeftRows::copy_of(int64_t offset, int64_t position) {
  const Problem::Axis& axis = problem_->axes.back();
  const int64_t first = std::max<int64_t>(-position, 0);
  const int64_t last = std::min(span_, axis.input_extent - position);
  float* const copy = copies_;
  copies_ += length_;
  const int64_t channels = problem_->channels();
  if (last - first < span_) std::fill_n(copy, length_, 0.0F);
  for (int64_t tap = first; tap < last; ++tap) {
    array_.read(offset + (tap * axis.stride), problem_->left_depth_stride, channels,
                copy + (tap * array_.words_for(channels)));
  }
  return copy;
}

// These rows differ only along the last axis, and the first of them is at `index_`.
void LeftRows::gather_line(int64_t start, int64_t first_row, int64_t rows) {
  const std::vector<Problem::Axis>& axes = problem_->axes;
  for (size_t i = 0; i < axes.size(); ++i) {
    corner_[i] = (index_[i] * axes[i].step) - axes[i].pad;
    start += corner_[i] * axes[i].stride;
  }
  const Problem::Axis axis = axes.back();
  const int64_t count = segments();
  // The segments that start below this lie wholly inside, unless they start below 0.
  const auto plain_starts =
      static_cast<uint64_t>(in_place_ ? std::max<int64_t>(axis.input_extent - span_ + 1, 0) : 0);
  const Elements array = array_;
  for (int64_t segment = 0; segment < count; ++segment) {
    const int64_t* const reaches = &reaches_[segment * axes.size()];
    int64_t position = corner_.back() + reaches[axes.size() - 1];
    for (size_t i = 0; i + 1 < axes.size(); ++i) {
      const int64_t at = corner_[i] + reaches[i];
      if (at < 0 || at >= axes[i].input_extent) position = axis.input_extent;
    }
    int64_t offset = start + offsets_[segment];
    int64_t place = first_row % kProductRows;
    const float** tile = table_ + ((first_row - place) * count) + (segment * kProductRows);
    for (int64_t row = 0; row < rows; ++row) {
      if (static_cast<uint64_t>(position) < plain_starts) {
        tile[place] = array.at(offset);
      } else {
        const bool outside = position <= -span_ || position >= axis.input_extent;
        tile[place] = outside ? zeros_.data() : copy_of(offset, position);
      }
      position += axis.step;
      offset += axis.step * axis.stride;
      if (++place < kProductRows) continue;
      place = 0;
      tile += kProductRows * count;
    }
  }
}

void LeftRows::gather(int64_t batch, int64_t first_row, int64_t rows) {
  const std::vector<Problem::Axis>& axes = problem_->axes;
  const int64_t count = segments();
  table_ = table_memory_.reserve<const float*>((rows + kProductRows) * count);
  if (!in_place_ || span_ > 1) copies_ = copy_memory_.reserve<float>(rows * count * length_);
  if (axes.size() > 1 && std::ssize(zeros_) < length_) zeros_.resize(length_);
  const int64_t batch_start = left_start(*problem_, batch);
  for (size_t i = axes.size(); i-- > 0;) {
    index_[i] = first_row % axes[i].extent;
    first_row /= axes[i].extent;
  }
  for (int64_t row = 0, line = 0; row < rows; row += line) {
    line = std::min(rows - row, axes.back().extent - index_.back());
    gather_line(batch_start, row, line);
    index_.back() = 0;
    for (size_t i = axes.size() - 1; i-- > 0 && ++index_[i] == axes[i].extent;) index_[i] = 0;
  }
}

Panels::Panels(const Problem& problem, const ProductRoutines& routines)
    : lanes(routines.lanes),
      width(routines.panel),
      columns(problem.columns),
      groups(problem.groups),
      per_group(std::max<int64_t>(ceil_div(columns, width), 1)),
      terms(problem.taps() * ceil_div(problem.depth, routines.quads ? 4 : 1)) {}

void pack_panel(const Problem& problem, const Panels& panels, Elements array, int64_t start,
                int64_t panel, float* out) {
  const int64_t columns = panels.columns_of(panel);
  const int64_t pitch = panels.padded(columns);
  if (pitch > columns) std::fill_n(out, pitch * panels.terms, 0.0F);
  start += panels.first_column(panel) * problem.column_stride;
  const int64_t tap_words = array.words_for(problem.depth) * pitch;
  for (int64_t tap = 0; tap < problem.taps(); ++tap, out += tap_words) {
    const int64_t offset = start + tap_offset(problem, tap);
    if (array.quads) {
      pack_quads(problem, static_cast<const uint8_t*>(array.data) + offset, columns, pitch, out);
      continue;
    }
    if (array.words() != nullptr && problem.right_depth_stride == 1) {
      moves_of<float>().transpose(array.words() + offset, problem.column_stride, columns,
                                  problem.depth, out, pitch);
      continue;
    }
    for (int64_t term = 0; term < problem.depth; ++term) {
      array.read(offset + (term * problem.right_depth_stride), problem.column_stride, columns,
                 out + (term * pitch));
    }
  }
}

}  // namespace burnish::cpu
