// The slice layer, which also pads, tiles and broadcasts.
#include <algorithm>

#include "nvinfer/network/emitter.h"

namespace burnish::compat {
namespace {

/// What is taken along one axis. All are i64 scalars.
struct Stretch {
  int64_t axis;
  Term start;
  Term size;
  Term stride;
};

std::optional<int64_t> fixed(const Term& scalar) {
  const auto known = scalar.known();
  return known ? std::optional(known->at(0)) : std::nullopt;
}

Term read_at(const Term& x, const Stretch& s, nv::SampleMode mode, const Term& fill) {
  Emitter& c = x.emitter();
  const Term at = c.positions(s.size) * s.stride + s.start;
  const Term length = x.size(s.axis);
  if (mode == nv::SampleMode::kWRAP) return x.taken(s.axis, at.with("Mod", length));
  if (mode == nv::SampleMode::kREFLECT) {
    const Term period = (length * 2 - 2).with("Max", c.integer(1));
    const Term phase = at.with("Mod", period);
    return x.taken(s.axis, phase.with("Min", period - phase));
  }
  const Term inside = at.clamped(c.integer(0), length - 1);
  if (mode == nv::SampleMode::kCLAMP) return x.taken(s.axis, inside);
  const Term exists = inside.with("Equal", at);
  if (mode == nv::SampleMode::kFILL)
    return c.where(exists.along(s.axis, x.rank()), x.taken(s.axis, inside), fill);
  return x.taken(s.axis, c.where(exists, at, length));
}

// With a fixed stride it is a view. The reshape fails if the slice fell short.
Term read_within(const Term& x, const Stretch& s, int64_t stride) {
  Emitter& c = x.emitter();
  const Term count = stride == 0 ? s.size.with("Min", c.integer(1)) : s.size;
  const Term length = x.size(s.axis);
  // ONNX would count a negative start from the end, and move a late one back.
  if (!fixed(s.start) || (stride < 0 && !fixed(length))) {
    const Term outside = (s.start * -1).with("Max", s.start - length + 1);
    c.require_none(outside.clamped(c.integer(0), s.size), "its start lies within its input");
  }
  const int64_t step = stride == 0 ? 1 : stride;
  const Term span = count * c.integer(std::abs(step));
  const bool may_be_empty = step < 0 && fixed(s.size).value_or(0) == 0;
  const Term start = may_be_empty ? s.start * s.size.with("Min", c.integer(1)) : s.start;
  // Going backwards, the end counts from the far side, so that it may lie before the first element.
  Term y = x.sliced(s.axis, start, step > 0 ? start + span : start - span - length, step);
  Terms sizes;
  for (const int64_t axis : axes_up_to(x.rank()))
    sizes.push_back(axis == s.axis ? count : x.size(axis));
  if (const auto wanted = fixed(count); !wanted || y.dims()[s.axis] != *wanted)
    y = y.reshaped(c.list(sizes));
  sizes[s.axis] = s.size;
  return stride == 0 ? y.with("Expand", c.list(sizes)) : y;
}

Term slice_axis(const Term& x, const Stretch& s, nv::SampleMode mode, const Term& fill) {
  const auto start = fixed(s.start);
  const auto size = fixed(s.size);
  const auto stride = fixed(s.stride);
  const int64_t length = x.dims()[s.axis];
  constexpr int64_t kMost = INT32_MAX;
  if (size.value_or(0) < 0) throw Error("it has the size " + std::to_string(*size));
  if (stride && (*stride > kMost || *stride < -kMost)) throw Error("its stride is too great");
  if (start == 0 && stride == 1 && size == length) return x;
  const bool is_strict = mode == nv::SampleMode::kSTRICT_BOUNDS;
  bool is_within = is_strict && start.value_or(0) >= 0;
  if (start && size && stride && length >= 0) {
    const __int128 last = *start + (static_cast<__int128>(*size - 1) * *stride);
    is_within = *size == 0 || (*start >= 0 && *start < length && last >= 0 && last < length);
  }
  if (is_strict && !is_within) {
    throw Error("it reaches outside its input along axis " +
                    std::to_string(s.axis - x.emitter().batch_axes()),
                "correct its start, size and stride, or choose another SampleMode");
  }
  if (is_within && stride) return read_within(x, s, *stride);
  if (mode == nv::SampleMode::kFILL && stride == 1 && start && *start <= 0)
    return x.padded(s.axis, s.start * -1, s.start + s.size - x.size(s.axis), fill);
  return read_at(x, s, mode, fill);
}

Terms lower_slice(Emitter& c, const nv::ISliceLayer& layer) {
  const nv::SampleMode mode = layer.getMode();
  require_up_to(mode, nv::SampleMode::kREFLECT);
  Term x = c.input(0);
  if (c.optional_input(4) && mode != nv::SampleMode::kFILL)
    throw Error("it has a value to fill with, but its mode is not kFILL");
  const Term fill = c.optional_input(4) ? c.input(4).to(x.type()).reshaped(Dims()) : x.like(0);
  std::optional<Dims> axes = axes_up_to(x.rank() - c.batch_axes());
  if (layer.getAxes().nbDims >= 0) axes = from_dims(layer.getAxes());
  if (c.optional_input(5)) axes = c.index_input(5).known();
  if (!axes) throw Error("its axes must be constants");
  const auto list = [&](size_t index, const nv::Dims& given, const std::string& what) {
    const Term values =
        c.optional_input(index) ? c.index_input(index) : c.integers(from_dims(given));
    if (values.dims() == Dims{std::ssize(*axes)}) return values;
    throw Error("its " + what + " needs one entry for each of " + std::to_string(axes->size()) +
                " axes");
  };
  const Term starts = list(1, layer.getStart(), "start");
  const Term sizes = list(2, layer.getSize(), "size");
  const Term strides = list(3, layer.getStride(), "stride");
  std::set<int64_t> seen;
  for (int64_t i = 0; i < std::ssize(*axes); ++i) {
    const int64_t axis = c.axis((*axes)[i], x.rank());
    if (!seen.insert(axis).second) throw Error("it names an axis twice");
    x = slice_axis(x, {axis, starts.at(0, i), sizes.at(0, i), strides.at(0, i)}, mode, fill);
  }
  return {x};
}

}  // namespace
}  // namespace burnish::compat

nvinfer1::ISliceLayer* nvinfer1::INetworkDefinition::addSlice(ITensor& input, const Dims& start,
                                                              const Dims& size,
                                                              const Dims& stride) noexcept {
  using namespace burnish::compat;  // NOLINT(google-build-using-namespace)
  constexpr LayerKind kKind{
      .type = LayerType::kSLICE, .label = "Slice", .most_inputs = 6, .shape_inputs = 0b101110};
  return add_layer<lower_slice>(*this, kKind, {&input}, [&](auto& layer) {
    layer.setStart(start);
    layer.setSize(size);
    layer.setStride(stride);
  });
}
