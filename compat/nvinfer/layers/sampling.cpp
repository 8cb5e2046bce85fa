// Resizing and sampling.
#include <algorithm>
#include <cmath>

#include "nvinfer/network/emitter.h"

namespace burnish::compat {
namespace {

std::vector<float> scales_of(const nv::IResizeLayer& layer) {
  std::vector<float> scales(std::max(layer.getScales(0, nullptr), 0));
  layer.getScales(static_cast<int32_t>(scales.size()), scales.data());
  return scales;
}

// Positions follow from the ratio of the sizes, where ONNX would use the scales themselves.
Term resized_shape(Emitter& c, const nv::IResizeLayer& layer, const Term& x) {
  if (c.optional_input(1)) {
    if (c.batch_axes() > 0) throw Error("a shape can be its input only with an explicit batch");
    return c.index_input(1);
  }
  Terms sizes;
  if (c.batch_axes() > 0) sizes.push_back(x.size(0));
  const std::vector<float> scales = scales_of(layer);
  const int64_t given = scales.empty() ? layer.getOutputDimensions().nbDims : std::ssize(scales);
  if (given != x.rank() - c.batch_axes())
    throw Error("it needs a size or a scale for each axis of its input");
  for (int64_t i = 0; i < given; ++i) {
    if (scales.empty()) {
      sizes.push_back(c.integer(layer.getOutputDimensions().d[i]));
      continue;
    }
    constexpr float kLargest = 1e9;
    if (!(scales[i] > 0 && scales[i] < kLargest))
      throw Error("it has the scale " + std::to_string(scales[i]));
    const Term size = x.size(i + c.batch_axes());
    sizes.push_back(scales[i] == std::floor(scales[i])
                        ? size * scales[i]
                        : (size.to(DataType::f32) * scales[i]).apply("Floor").to(DataType::i64));
  }
  return c.list(sizes);
}

Terms lower_resize(Emitter& c, const nv::IResizeLayer& layer) {
  const Term x = c.input(0);
  require_up_to(layer.getSelectorForSinglePixel(), nv::ResizeSelector::kUPPER);
  const bool takes_first = layer.getSelectorForSinglePixel() == nv::ResizeSelector::kUPPER;
  Attributes attributes{
      {"mode", chosen(layer.getResizeMode(), {"nearest", "linear", "cubic"})},
      {"coordinate_transformation_mode",
       chosen(layer.getCoordinateTransformation(),
              {"align_corners", "asymmetric", takes_first ? "pytorch_half_pixel" : "half_pixel"})},
      {"nearest_mode", chosen(layer.getNearestRounding(),
                              {"round_prefer_ceil", "round_prefer_floor", "floor", "ceil"})}};
  if (layer.getResizeMode() == nv::InterpolationMode::kCUBIC) {
    attributes.insert({{"cubic_coeff_a", layer.getCubicCoeff()},
                       {"exclude_outside", int64_t{layer.getExcludeOutside()}}});
  }
  // With whole scales both ways agree, and a size that varies stays a plain multiple.
  std::vector<float> scales = scales_of(layer);
  const auto is_whole = [](float scale) { return scale >= 1 && scale == std::floor(scale); };
  if (c.optional_input(1) || scales.empty() || !std::ranges::all_of(scales, is_whole))
    return {c.emit("Resize", {x, {}, {}, resized_shape(c, layer, x)}, attributes)};
  scales.insert(scales.begin(), c.batch_axes(), 1);
  return {c.emit("Resize",
                 {x, {}, c.constant({DataType::f32, {std::ssize(scales)}, scales.data()})},
                 attributes)};
}

Terms lower_grid_sample(Emitter& c, const nv::IGridSampleLayer& layer) {
  return {c.input(0).with(
      "GridSample", c.input(1),
      {{"mode", chosen(layer.getInterpolationMode(), {"nearest", "linear", "cubic"})},
       {"padding_mode",
        chosen(layer.getSampleMode(), {nullptr, nullptr, "border", "zeros", "reflection"})},
       {"align_corners", int64_t{layer.getAlignCorners()}}})};
}

}  // namespace
}  // namespace burnish::compat

namespace nvinfer1 {

using namespace burnish::compat;  // NOLINT(google-build-using-namespace)

namespace {

struct Scales {
  int32_t count = -1;
  std::array<float, Dims::MAX_DIMS> values = {};
};

}  // namespace

void IResizeLayer::setOutputDimensions(const Dims& dims) noexcept {
  if (accepts(getInput(1) == nullptr, "size as well as an input for it") && set("Scales", Scales()))
    set("OutputDimensions", dims);
}

void IResizeLayer::setScales(const float* scales, int32_t count) noexcept {
  if (!accepts(scales != nullptr && count > 0 && count <= Dims::MAX_DIMS, "number of scales") ||
      !accepts(getInput(1) == nullptr, "scale as well as an input for its size"))
    return;
  Scales given{count};
  std::copy_n(scales, count, given.values.begin());
  if (set("Scales", given)) set("OutputDimensions", unknownDims());
}

int32_t IResizeLayer::getScales(int32_t count, float* scales) const noexcept {
  const Scales held = get("Scales", Scales());
  if (getInput(1) != nullptr) return -1;
  if (scales != nullptr && count == held.count) std::copy_n(held.values.begin(), count, scales);
  return held.count;
}

IResizeLayer* INetworkDefinition::addResize(ITensor& input) noexcept {
  constexpr LayerKind kKind{
      .type = LayerType::kRESIZE, .label = "Resize", .most_inputs = 2, .shape_inputs = 0b10};
  return add_layer<lower_resize>(*this, kKind, {&input});
}

IGridSampleLayer* INetworkDefinition::addGridSample(ITensor& input, ITensor& grid) noexcept {
  return add_layer<lower_grid_sample>(
      *this, with_explicit_batch({LayerType::kGRID_SAMPLE, "GridSample"}), {&input, &grid});
}

}  // namespace nvinfer1
