// Layers that work on each element by itself.
#include <algorithm>
#include <cmath>

#include "nvinfer/network/emitter.h"

namespace burnish::compat {
namespace {

Terms lower_activation(Emitter& c, const nv::IActivationLayer& layer) {
  using enum nv::ActivationType;
  const Term x = c.input(0);
  const float alpha = layer.getAlpha();
  const float beta = layer.getBeta();
  require_up_to(layer.getActivationType(), kGELU_TANH);
  switch (layer.getActivationType()) {
    case kRELU: return {x.apply("Relu")};
    case kSIGMOID: return {x.apply("Sigmoid")};
    case kTANH: return {x.apply("Tanh")};
    case kLEAKY_RELU: return {x.apply("LeakyRelu", {{"alpha", alpha}})};
    case kELU: return {x.apply("Elu", {{"alpha", alpha}})};
    case kSELU: return {x.apply("Selu", {{"alpha", alpha}, {"gamma", beta}})};
    case kSOFTSIGN: return {x.apply("Softsign")};
    case kSOFTPLUS: return {(x * beta).apply("Softplus") * alpha};
    case kCLIP: return {x.clamped(x.like(alpha), x.like(beta))};
    case kHARD_SIGMOID: return {x.apply("HardSigmoid", {{"alpha", alpha}, {"beta", beta}})};
    case kSCALED_TANH: return {(x * beta).apply("Tanh") * alpha};
    case kTHRESHOLDED_RELU: return {x.apply("ThresholdedRelu", {{"alpha", alpha}})};
    case kGELU_ERF: return {x.apply("Gelu")};
    default: return {x.apply("Gelu", {{"approximate", "tanh"}})};
  }
}

Terms lower_elementwise(Emitter& c, const nv::IElementWiseLayer& layer) {
  const Terms both = promoted(c.inputs_of_one_rank());
  const Term& a = both[0];
  const Term& b = both[1];
  if (layer.getOperation() == nv::ElementWiseOperation::kFLOOR_DIV)
    return {a.is_float() ? (a / b).apply("Floor") : (a - a.with("Mod", b)) / b};
  return {
      c.emit(chosen(layer.getOperation(), {"Add", "Mul", "Max", "Min", "Sub", "Div", "Pow", nullptr,
                                           "And", "Or", "Xor", "Equal", "Greater", "Less"}),
             both)};
}

Terms lower_unary(Emitter& c, const nv::IUnaryLayer& layer) {
  return {c.input(0).apply(
      chosen(layer.getOperation(),
             {"Exp",   "Log",  "Sqrt", "Reciprocal", "Abs",   "Neg",   "Sin",   "Cos",   "Tan",
              "Sinh",  "Cosh", "Asin", "Acos",       "Atan",  "Asinh", "Acosh", "Atanh", "Ceil",
              "Floor", "Erf",  "Not",  "Sign",       "Round", "IsInf", "IsNaN"}))};
}

bool are_all_ones(const nv::Weights& weights) {
  constexpr uint16_t kHalfOne = 0x3C00;
  const auto all = [&]<class Element>(Element one) {
    const auto* const first = static_cast<const Element*>(weights.values);
    return std::all_of(first, first + weights.count, [&](Element each) { return each == one; });
  };
  if (weights.values == nullptr || weights.count <= 0) return false;
  return weights.type == nv::DataType::kFLOAT
             ? all(1.0F)
             : weights.type == nv::DataType::kHALF && all(kHalfOne);
}

Dims coefficients_shape(Emitter& c, const nv::IScaleLayer& layer, const Term& x) {
  require_up_to(layer.getMode(), nv::ScaleMode::kELEMENTWISE);
  if (layer.getMode() == nv::ScaleMode::kUNIFORM) return {};
  const auto given = c.layer().find<int32_t>("ChannelAxis");
  const int64_t first = c.axis(given.value_or(c.channel_axis(x.rank()) - c.batch_axes()), x.rank());
  Dims shape;
  for (int64_t axis = first; axis < x.rank(); ++axis) {
    const bool varies = axis == first || layer.getMode() == nv::ScaleMode::kELEMENTWISE;
    shape.push_back(varies ? x.fixed_size(axis) : 1);
  }
  return shape;
}

Terms lower_scale(Emitter& c, const nv::IScaleLayer& layer) {
  Term x = c.input(0);
  const Dims shape = coefficients_shape(c, layer, x);
  const auto apply = [&](const char* op_type, const nv::Weights& weights, nv::WeightsRole role) {
    if (weights.count != 0) x = c.emit(op_type, promoted({x, c.weights(weights, role, shape)}));
  };
  apply("Mul", layer.getScale(), nv::WeightsRole::kSCALE);
  apply("Add", layer.getShift(), nv::WeightsRole::kSHIFT);
  // Programs write a batch norm with powers of 1, which would keep it from being folded.
  const bool is_refittable = c.translation().purpose() == Translation::Purpose::refittable_model;
  if (is_refittable || !are_all_ones(layer.getPower()))
    apply("Pow", layer.getPower(), nv::WeightsRole::kANY);
  return {x};
}

template <class Interface>
Terms lower_conversion(Emitter& c, const Interface& /*layer*/) {
  const Term x = c.input(0);
  const DataType type = c.asked_type().value_or(x.type());
  // Without strong types, int8 is only a precision that a float may be held in.
  const bool is_precision =
      std::is_same_v<Interface, nv::IIdentityLayer> && x.is_float() && type == DataType::i8;
  return {is_precision ? x : x.to(type)};
}

Terms lower_parametric_relu(Emitter& c, const nv::IParametricReLULayer& /*layer*/) {
  return {c.emit("PRelu", promoted(c.inputs()))};
}

Terms lower_select(Emitter& c, const nv::ISelectLayer& /*layer*/) {
  const Terms all = c.inputs_of_one_rank();
  const Terms choices = promoted({all[1], all[2]});
  return {c.where(all[0], choices[0], choices[1])};
}

}  // namespace
}  // namespace burnish::compat

namespace nvinfer1 {

using namespace burnish::compat;  // NOLINT(google-build-using-namespace)

// Where nothing is set, each function has the parameters that it is known by.
float IActivationLayer::usualParameter(int32_t index) const noexcept {
  if (implementation().node) return 0;
  const auto pick = [&](float alpha, float beta) { return index == 0 ? alpha : beta; };
  switch (getActivationType()) {
    case ActivationType::kLEAKY_RELU: return pick(0.01F, 0);
    case ActivationType::kELU:
    case ActivationType::kTHRESHOLDED_RELU: return pick(1, 0);
    case ActivationType::kSELU: return pick(1.6732632F, 1.0507010F);
    case ActivationType::kSOFTPLUS:
    case ActivationType::kSCALED_TANH: return 1;
    case ActivationType::kCLIP: return pick(-INFINITY, INFINITY);
    case ActivationType::kHARD_SIGMOID: return pick(0.2F, 0.5F);
    default: return 0;
  }
}

IActivationLayer* INetworkDefinition::addActivation(ITensor& input, ActivationType type) noexcept {
  return add_layer<lower_activation>(*this, {LayerType::kACTIVATION, "Activation"}, {&input},
                                     [&](auto& layer) { layer.setActivationType(type); });
}

IElementWiseLayer* INetworkDefinition::addElementWise(ITensor& left, ITensor& right,
                                                      ElementWiseOperation operation) noexcept {
  return add_layer<lower_elementwise>(*this, {LayerType::kELEMENTWISE, "ElementWise"},
                                      {&left, &right},
                                      [&](auto& layer) { layer.setOperation(operation); });
}

IUnaryLayer* INetworkDefinition::addUnary(ITensor& input, UnaryOperation operation) noexcept {
  return add_layer<lower_unary>(*this, {LayerType::kUNARY, "Unary"}, {&input},
                                [&](auto& layer) { layer.setOperation(operation); });
}

IScaleLayer* INetworkDefinition::addScale(ITensor& input, ScaleMode mode, Weights shift,
                                          Weights scale, Weights power) noexcept {
  return add_layer<lower_scale>(*this, {LayerType::kSCALE, "Scale"}, {&input}, [&](auto& layer) {
    layer.setMode(mode);
    layer.setShift(shift);
    layer.setScale(scale);
    layer.setPower(power);
  });
}

IScaleLayer* INetworkDefinition::addScaleNd(ITensor& input, ScaleMode mode, Weights shift,
                                            Weights scale, Weights power,
                                            int32_t channelAxis) noexcept {
  IScaleLayer* const layer = addScale(input, mode, shift, scale, power);
  if (layer != nullptr) layer->setChannelAxis(channelAxis);
  return layer;
}

ICastLayer* INetworkDefinition::addCast(ITensor& input, DataType type) noexcept {
  return add_layer<lower_conversion<ICastLayer>>(*this, {LayerType::kCAST, "Cast"}, {&input},
                                                 [&](auto& layer) { layer.setToType(type); });
}

IIdentityLayer* INetworkDefinition::addIdentity(ITensor& input) noexcept {
  return add_layer<lower_conversion<IIdentityLayer>>(*this, {LayerType::kIDENTITY, "Identity"},
                                                     {&input});
}

IParametricReLULayer* INetworkDefinition::addParametricReLU(ITensor& input,
                                                            ITensor& slopes) noexcept {
  return add_layer<lower_parametric_relu>(*this, {LayerType::kPARAMETRIC_RELU, "Parametric ReLU"},
                                          {&input, &slopes});
}

ISelectLayer* INetworkDefinition::addSelect(ITensor& condition, ITensor& ifTrue,
                                            ITensor& ifFalse) noexcept {
  return add_layer<lower_select>(*this, {LayerType::kSELECT, "Select"},
                                 {&condition, &ifTrue, &ifFalse});
}

}  // namespace nvinfer1
