// Products, reductions and norms.
#include <cmath>

#include "nvinfer/network/emitter.h"

namespace burnish::compat {
namespace {

Terms lower_matrix_multiply(Emitter& c, const nv::IMatrixMultiplyLayer& layer) {
  using enum nv::MatrixOperation;
  Terms both = promoted(c.inputs());
  Dims added;
  for (const int side : {0, 1}) {
    Term& x = both[side];
    const nv::MatrixOperation operation = layer.getOperation(side);
    require_up_to(operation, kVECTOR);
    if (x.rank() - c.batch_axes() < (operation == kVECTOR ? 1 : 2))
      throw Error("its input " + std::to_string(side) + " has too few axes for its operation");
    if (operation == kTRANSPOSE) x = x.moved(x.rank() - 1, x.rank() - 2);
    if (operation == kVECTOR) x = x.unsqueezed({added.emplace_back(x.rank() - 1 + side)});
  }
  if (both[0].rank() != both[1].rank()) {
    throw Error("its inputs differ in their number of axes before the matrices",
                "add axes of size 1 with a shuffle layer");
  }
  // Weights that all matrices share are a plain matrix, as passes expect of a dense layer.
  const Dims shared = both[1].dims();
  if (both[1].rank() > 2 && Dims(shared.begin(), shared.end() - 2) == Dims(shared.size() - 2, 1))
    both[1] = both[1].squeezed(axes_up_to(both[1].rank() - 2));
  return {c.emit("MatMul", both).squeezed(added)};
}

Terms lower_fully_connected(Emitter& c, const nv::IFullyConnectedLayer& layer) {
  const Term x = c.input(0);
  const int64_t leading = x.rank() - 3;
  if (leading < c.batch_axes()) throw Error("its input needs channels, a height and a width");
  const int64_t depth =
      x.fixed_size(leading) * x.fixed_size(leading + 1) * x.fixed_size(leading + 2);
  const int64_t outputs = layer.getNbOutputChannels();
  const nv::Weights bias = layer.getBiasWeights();
  const Terms operands = promoted({
      x.reshaped(Dims{-1, depth}),
      c.optional_input(1)
          ? c.input(1).reshaped(Dims{outputs, depth})
          : c.weights(layer.getKernelWeights(), nv::WeightsRole::kKERNEL, {outputs, depth}),
      bias.count == 0 ? Term() : c.weights(bias, nv::WeightsRole::kBIAS, {outputs}),
  });
  Terms sizes;
  for (int64_t axis = 0; axis < leading; ++axis) sizes.push_back(x.size(axis));
  sizes.insert(sizes.end(), {c.integer(outputs), c.integer(1), c.integer(1)});
  return {c.emit("Gemm", operands, {{"transB", int64_t{1}}}).reshaped(c.list(sizes))};
}

Terms lower_einsum(Emitter& c, const nv::IEinsumLayer& layer) {
  return {c.emit("Einsum", promoted(c.inputs()), {{"equation", layer.getEquation()}})};
}

Terms lower_reduce(Emitter& c, const nv::IReduceLayer& layer) {
  const Term x = c.input(0);
  const char* const op_type = chosen(
      layer.getOperation(), {"ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean"});
  return {x.reduced(op_type, c.axes(layer.getReduceAxes(), x.rank()), layer.getKeepDimensions())};
}

Terms lower_cumulative(Emitter& c, const nv::ICumulativeLayer& layer) {
  return {c.input(0).with(
      "CumSum", c.index_input(1),
      {{"exclusive", int64_t{layer.getExclusive()}}, {"reverse", int64_t{layer.getReverse()}}})};
}

Terms lower_softmax(Emitter& c, const nv::ISoftMaxLayer& /*layer*/) {
  const Term x = c.input(0);
  const auto mask = c.layer().find<uint32_t>("Axes");
  return {x.apply("Softmax",
                  {{"axis", mask ? c.only_axis(*mask, x.rank()) : c.channel_axis(x.rank())}})};
}

Terms lower_ragged_softmax(Emitter& c, const nv::IRaggedSoftMaxLayer& /*layer*/) {
  const Term x = c.inputs_of_one_rank()[0];
  const int64_t last = c.axis(-1, x.rank());
  const Term counts = c.positions(x.size(last)).with("Less", c.index_input(1));
  const Term shares = c.where(counts, x, x.like(-INFINITY)).apply("Softmax", {{"axis", last}});
  return {c.where(counts, shares, x.like(0))};
}

Terms lower_lrn(Emitter& c, const nv::ILRNLayer& layer) {
  const Term x = c.input(0);
  const int64_t axis = c.axis(-3, x.rank());
  if (axis == 0) throw Error("its input needs a batch, channels, a height and a width");
  const Attributes attributes{{"size", layer.getWindowSize()},
                              {"alpha", layer.getAlpha()},
                              {"beta", layer.getBeta()},
                              {"bias", layer.getK()}};
  return {x.moved(axis, 1).apply("LRN", attributes).moved(1, axis)};
}

Term standardized(const Term& x, const Dims& axes, float epsilon) {
  const Term centred = x - x.reduced("ReduceMean", axes, true);
  const Term variance = (centred * centred).reduced("ReduceMean", axes, true);
  return centred / (variance + epsilon).apply("Sqrt");
}

Terms lower_normalization(Emitter& c, const nv::INormalizationLayer& layer) {
  const Terms all = c.inputs_of_one_rank();
  const Term x = all[0].to(DataType::f32);
  const Dims axes = c.axes(layer.getAxes(), x.rank());
  if (axes.empty()) throw Error("its mask of axes is empty", "give 1 << axis for each");
  const Term scale = all[1].to(DataType::f32);
  const Term bias = all[2].to(DataType::f32);
  const int64_t groups = layer.getNbGroups();
  if (groups == 1)
    return {(standardized(x, axes, layer.getEpsilon()) * scale + bias).to(all[0].type())};

  if (axes.front() != 2 || std::ssize(axes) != x.rank() - 2)
    throw Error("with groups, its axes must be all that follow the channels");
  if (groups < 1 || x.fixed_size(1) % groups != 0)
    throw Error(std::to_string(groups) + " groups do not divide its channels");
  Terms sizes{x.size(0), c.integer(groups), c.integer(x.fixed_size(1) / groups)};
  Dims within{2};
  for (const int64_t axis : axes) {
    sizes.push_back(x.size(axis));
    within.push_back(axis + 1);
  }
  const Term y = standardized(x.reshaped(c.list(sizes)), within, layer.getEpsilon());
  if (layer.isV2()) return {(y.reshaped(x.shape()) * scale + bias).to(all[0].type())};
  return {(y * scale.unsqueezed({2}) + bias.unsqueezed({2})).reshaped(x.shape()).to(all[0].type())};
}

}  // namespace
}  // namespace burnish::compat

namespace nvinfer1 {

using namespace burnish::compat;  // NOLINT(google-build-using-namespace)

IMatrixMultiplyLayer* INetworkDefinition::addMatrixMultiply(ITensor& left, MatrixOperation onLeft,
                                                            ITensor& right,
                                                            MatrixOperation onRight) noexcept {
  return add_layer<lower_matrix_multiply>(*this, {LayerType::kMATRIX_MULTIPLY, "Matrix Multiply"},
                                          {&left, &right}, [&](auto& layer) {
                                            layer.setOperation(0, onLeft);
                                            layer.setOperation(1, onRight);
                                          });
}

IFullyConnectedLayer* INetworkDefinition::addFullyConnected(ITensor& input, int32_t outputs,
                                                            Weights kernel, Weights bias) noexcept {
  return add_layer<lower_fully_connected>(
      *this, {LayerType::kFULLY_CONNECTED, "Fully Connected", 2}, {&input}, [&](auto& layer) {
        layer.setNbOutputChannels(outputs);
        layer.setKernelWeights(kernel);
        layer.setBiasWeights(bias);
      });
}

IEinsumLayer* INetworkDefinition::addEinsum(ITensor* const* inputs, int32_t count,
                                            const char* equation) noexcept {
  return add_layer<lower_einsum>(
      *this, {.type = LayerType::kEINSUM, .label = "Einsum", .needs_explicit_batch = true},
      tensors_in(inputs, count), [&](auto& layer) { layer.setEquation(equation); });
}

IReduceLayer* INetworkDefinition::addReduce(ITensor& input, ReduceOperation operation,
                                            uint32_t axes, bool keepsAxes) noexcept {
  return add_layer<lower_reduce>(*this, {LayerType::kREDUCE, "Reduce"}, {&input}, [&](auto& layer) {
    layer.setOperation(operation);
    layer.setReduceAxes(axes);
    layer.setKeepDimensions(keepsAxes);
  });
}

ICumulativeLayer* INetworkDefinition::addCumulative(ITensor& input, ITensor& axis,
                                                    CumulativeOperation operation, bool exclusive,
                                                    bool reverse) noexcept {
  constexpr LayerKind kKind{.type = LayerType::kCUMULATIVE,
                            .label = "Cumulative",
                            .shape_inputs = 0b10,
                            .needs_explicit_batch = true};
  return add_layer<lower_cumulative>(*this, kKind, {&input, &axis}, [&](auto& layer) {
    layer.setOperation(operation);
    layer.setExclusive(exclusive);
    layer.setReverse(reverse);
  });
}

ISoftMaxLayer* INetworkDefinition::addSoftMax(ITensor& input) noexcept {
  return add_layer<lower_softmax>(*this, {LayerType::kSOFTMAX, "Softmax"}, {&input});
}

IRaggedSoftMaxLayer* INetworkDefinition::addRaggedSoftMax(ITensor& input,
                                                          ITensor& lengths) noexcept {
  return add_layer<lower_ragged_softmax>(*this, {LayerType::kRAGGED_SOFTMAX, "Ragged SoftMax"},
                                         {&input, &lengths});
}

ILRNLayer* INetworkDefinition::addLRN(ITensor& input, int64_t window, float alpha, float beta,
                                      float k) noexcept {
  return add_layer<lower_lrn>(*this, {LayerType::kLRN, "LRN"}, {&input}, [&](auto& layer) {
    layer.setWindowSize(window);
    layer.setAlpha(alpha);
    layer.setBeta(beta);
    layer.setK(k);
  });
}

INormalizationLayer* INetworkDefinition::addNormalization(ITensor& input, ITensor& scale,
                                                          ITensor& bias, uint32_t axes) noexcept {
  constexpr LayerKind kKind{
      .type = LayerType::kNORMALIZATION, .label = "Normalization", .needs_explicit_batch = true};
  return add_layer<lower_normalization>(*this, kKind, {&input, &scale, &bias},
                                        [&](auto& layer) { layer.setAxes(axes); });
}

INormalizationLayer* INetworkDefinition::addNormalizationV2(ITensor& input, ITensor& scale,
                                                            ITensor& bias, uint32_t axes) noexcept {
  INormalizationLayer* const layer = addNormalization(input, scale, bias, axes);
  if (layer != nullptr) layer->implementation().store("V2", true);
  return layer;
}

}  // namespace nvinfer1
