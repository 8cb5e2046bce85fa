// Layers that make a tensor from nothing.
#include <algorithm>
#include <cmath>

#include "nvinfer/network/emitter.h"

namespace burnish::compat {
namespace {

/// A fill layer's alpha or beta, in both forms.
struct FillParameter {
  double real = 0;
  int64_t integer = 0;
  bool is_integer = false;
};

constexpr size_t kAlpha = 1;
constexpr size_t kBeta = 2;

const char* key_of(size_t input) { return input == kAlpha ? "Alpha" : "Beta"; }

FillParameter parameter_of(const Layer& layer, size_t input) {
  if (layer.node) layer.network.reporter().fail(layer.parsed_setting(key_of(input), "read"));
  if (item_at(layer.inputs, static_cast<int64_t>(input)) != nullptr) return {-1, -1};
  return layer.find<FillParameter>(key_of(input))
      .value_or(input == kAlpha ? FillParameter{0, 0} : FillParameter{1, 1});
}

void set_parameter(Layer& layer, size_t input, const FillParameter& value) {
  layer.network.reporter().succeeds([&] {
    layer.store(key_of(input), value);
    layer.connect(static_cast<int32_t>(input), nullptr);
  });
}

FillParameter from_real(double real) {
  constexpr double kLargest = 9e18;
  return {real, std::abs(real) < kLargest ? static_cast<int64_t>(real) : 0};
}

Terms lower_constant(Emitter& c, const nv::IConstantLayer& layer) {
  Dims shape = from_dims(layer.getDimensions());
  shape.insert(shape.begin(), c.batch_axes(), 1);
  return {c.weights(layer.getWeights(), nv::WeightsRole::kCONSTANT, shape)};
}

Terms lower_fill(Emitter& c, const nv::IFillLayer& layer) {
  require_up_to(layer.getOperation(), nv::FillOperation::kRANDOM_NORMAL);
  const Term shape =
      c.optional_input(0) ? c.index_input(0) : c.integers(from_dims(layer.getDimensions()));
  if (shape.rank() != 1) throw Error("its shape must be a vector");
  const bool is_random = layer.getOperation() != nv::FillOperation::kLINSPACE;
  const Term given = c.optional_input(kAlpha);
  const DataType type = c.asked_type().value_or(given && !is_random ? given.type() : DataType::f32);
  const bool is_real = is_random || c.number(type, 0).is_float() || (given && given.is_float());
  const DataType wide = is_real ? DataType::f32 : DataType::i64;
  const auto parameter = [&](size_t input) {
    if (c.optional_input(input)) return c.input(input).to(wide);
    const FillParameter fixed = parameter_of(c.layer(), input);
    return is_real ? c.number(wide, fixed.real) : c.integer(fixed.integer);
  };
  const Term alpha = parameter(kAlpha).reshaped(Dims());
  const Term beta = parameter(kBeta);
  if (is_random) {
    const bool is_uniform = layer.getOperation() == nv::FillOperation::kRANDOM_UNIFORM;
    const Term drawn = alpha.like(0)
                           .with("Expand", shape)
                           .apply(is_uniform ? "RandomUniformLike" : "RandomNormalLike");
    return {(drawn * (is_uniform ? beta - alpha : beta).reshaped(Dims()) + alpha).to(type)};
  }
  const int64_t rank = shape.fixed_size(0);
  const Term steps = beta.reshaped(Dims{-1});
  if (rank > 0 && steps.fixed_size(0) != rank)
    throw Error("it needs a step for each of its " + std::to_string(rank) + " axes",
                "give them as input 2");
  Term sum = alpha;
  for (const int64_t axis : axes_up_to(rank))
    sum = sum + c.positions(shape.at(0, axis)).to(wide).along(axis, rank) * steps.at(0, axis);
  return {sum.to(type)};
}

}  // namespace
}  // namespace burnish::compat

namespace nvinfer1 {

using namespace burnish::compat;  // NOLINT(google-build-using-namespace)

void IFillLayer::setAlpha(double alpha) noexcept {
  set_parameter(implementation(), kAlpha, from_real(alpha));
}
void IFillLayer::setBeta(double beta) noexcept {
  set_parameter(implementation(), kBeta, from_real(beta));
}

void IFillLayer::setAlphaInt64(int64_t alpha) noexcept {
  set_parameter(implementation(), kAlpha, {static_cast<double>(alpha), alpha, true});
}

void IFillLayer::setBetaInt64(int64_t beta) noexcept {
  set_parameter(implementation(), kBeta, {static_cast<double>(beta), beta, true});
}

double IFillLayer::getAlpha() const noexcept { return parameter_of(implementation(), kAlpha).real; }
double IFillLayer::getBeta() const noexcept { return parameter_of(implementation(), kBeta).real; }
int64_t IFillLayer::getAlphaInt64() const noexcept {
  return parameter_of(implementation(), kAlpha).integer;
}
int64_t IFillLayer::getBetaInt64() const noexcept {
  return parameter_of(implementation(), kBeta).integer;
}

bool IFillLayer::isAlphaBetaInt64() const noexcept {
  const auto is_real = [&](size_t input) {
    return isSet(key_of(input)) && !parameter_of(implementation(), input).is_integer;
  };
  return (isSet("Alpha") || isSet("Beta")) && !is_real(kAlpha) && !is_real(kBeta);
}

IConstantLayer* INetworkDefinition::addConstant(const Dims& dims, Weights weights) noexcept {
  return add_layer<lower_constant>(*this, {LayerType::kCONSTANT, "Constant"}, {}, [&](auto& layer) {
    layer.setDimensions(dims);
    layer.setWeights(weights);
  });
}

IFillLayer* INetworkDefinition::addFill(const Dims& dims, FillOperation operation) noexcept {
  constexpr LayerKind kKind{
      .type = LayerType::kFILL, .label = "Fill", .most_inputs = 3, .shape_inputs = 0b1};
  return add_layer<lower_fill>(*this, with_explicit_batch(kKind), {}, [&](auto& layer) {
    layer.setDimensions(dims);
    layer.setOperation(operation);
  });
}

IFillLayer* INetworkDefinition::addFill(const Dims& dims, FillOperation operation,
                                        DataType type) noexcept {
  return with_type(addFill(dims, operation), type);
}

}  // namespace nvinfer1
