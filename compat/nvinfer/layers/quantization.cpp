// Explicit quantization. Blocks of any shape take the operators of TensorRT's own parser.
#include <algorithm>

#include "nvinfer/network/emitter.h"

namespace burnish::compat {
namespace {

Network::Attribute onnx_number(DataType type) { return static_cast<int64_t>(type); }

bool is_standard(DataType type) { return type != DataType::f4e2m1 && type != DataType::f8e8m0; }

/// The block that the layer states, or that a scale of the input's rank implies. Empty for a scale
/// of the whole tensor, or of each channel.
Dims block_of(const nv::IScalingLayer& layer, const Term& x, const Term& scale) {
  Dims block = from_dims(layer.getBlockShape());
  const Dims counts = scale.dims();
  if (!block.empty() || scale.rank() < 2 || counts == Dims(counts.size(), 1)) return block;
  if (scale.rank() != x.rank())
    throw Error("its scale must be a scalar, a vector, or of its input's rank");
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t size = x.dims()[axis];
    if (counts[axis] == size) {
      block.push_back(1);
    } else {
      block.push_back(counts[axis] == 1
                          ? -1
                          : x.fixed_size(axis) / std::max<int64_t>(scale.fixed_size(axis), 1));
    }
  }
  return block;
}

Term scaled(Emitter& c, const nv::IScalingLayer& layer, const Term& x, Term scale,
            DataType stored) {
  const bool quantizes = layer.getType() == nv::LayerType::kQUANTIZE;
  const Dims block = block_of(layer, x, scale);
  Term zero = c.optional_input(2);
  Attributes attributes;
  if (quantizes) attributes["output_dtype"] = onnx_number(stored);
  if (block.empty()) {
    const bool is_single = scale.dims() == Dims(scale.rank(), 1);
    if (!is_single && layer.getAxis() == -1)
      throw Error("it has several scales, but no axis", "give one with setAxis");
    if (is_single && scale.rank() > 0) scale = scale.reshaped(Dims());
    if (!is_single) attributes["axis"] = c.axis(layer.getAxis(), x.rank());
    if (!is_standard(stored)) {
      const char* op_type = quantizes ? "TRT_FP8QuantizeLinear" : "DequantizeLinear";
      return c.emit_all(op_type, {x, scale}, attributes, 1, "trt")[0];
    }
    if (zero) zero = zero.to(stored).reshaped(scale.shape());
    return c.emit(quantizes ? "QuantizeLinear" : "DequantizeLinear", {x, scale, zero}, attributes);
  }
  const auto blocked = std::ranges::find_if(block, [](int64_t size) { return size != 1; });
  if (is_standard(stored) && is_standard(scale.type()) && blocked != block.end() && *blocked > 1 &&
      std::ranges::count(block, 1) + 1 == x.rank()) {
    attributes.insert({{"axis", blocked - block.begin()}, {"block_size", *blocked}});
    if (zero) zero = zero.to(stored);
    return c.emit(quantizes ? "QuantizeLinear" : "DequantizeLinear", {x, scale, zero}, attributes);
  }
  if (zero) {
    const auto known = zero.to(DataType::i64).known();
    if (!known || *known != Dims(known->size()))
      throw Error("with these blocks it can have no zero point", "leave its input 2 out");
  }
  attributes["block_shape"] = block;
  return c.emit_all(quantizes ? "TRT_BlockQuantize" : "TRT_BlockDequantize", {x, scale}, attributes,
                    1, "trt")[0];
}

Terms lower_quantize(Emitter& c, const nv::IQuantizeLayer& layer) {
  Terms both{c.input(0), c.input(1)};
  if (is_standard(both[1].type())) both = promoted(both);
  return {scaled(c, layer, both[0], both[1], c.asked_type().value_or(DataType::i8))};
}

Terms lower_dequantize(Emitter& c, const nv::IDequantizeLayer& layer) {
  const Term x = c.input(0);
  const DataType type = c.asked_type().value_or(DataType::f32);
  const Term scale = c.input(1);
  const bool widens = type == DataType::f32 && is_standard(scale.type());
  return {scaled(c, layer, x, widens ? scale.to(type) : scale, x.type()).to(type)};
}

Terms lower_dynamic_quantize(Emitter& c, const nv::IDynamicQuantizeLayer& layer) {
  Dims block = from_dims(layer.getBlockShape());
  if (block.empty()) {
    block.assign(c.input(0).rank(), 1);
    block[c.axis(layer.getAxis(), std::ssize(block))] = layer.getBlockSize();
  }
  return c.emit_all("TRT_DynamicQuantize", c.inputs(),
                    {{"block_shape", block},
                     {"output_type", onnx_number(element_of(layer.getToType()))},
                     {"scale_type", onnx_number(element_of(layer.getScaleType()))}},
                    2, "trt");
}

}  // namespace
}  // namespace burnish::compat

namespace nvinfer1 {

using namespace burnish::compat;  // NOLINT(google-build-using-namespace)

IQuantizeLayer* INetworkDefinition::addQuantize(ITensor& input, ITensor& scale) noexcept {
  return add_layer<lower_quantize>(
      *this, with_explicit_batch({LayerType::kQUANTIZE, "Quantize", 3}), {&input, &scale});
}

IQuantizeLayer* INetworkDefinition::addQuantize(ITensor& input, ITensor& scale,
                                                DataType type) noexcept {
  return with_type(addQuantize(input, scale), type);
}

IDequantizeLayer* INetworkDefinition::addDequantize(ITensor& input, ITensor& scale) noexcept {
  return add_layer<lower_dequantize>(
      *this, with_explicit_batch({LayerType::kDEQUANTIZE, "Dequantize", 3}), {&input, &scale});
}

IDequantizeLayer* INetworkDefinition::addDequantize(ITensor& input, ITensor& scale,
                                                    DataType type) noexcept {
  return with_type(addDequantize(input, scale), type);
}

IDynamicQuantizeLayer* INetworkDefinition::addDynamicQuantize(ITensor& input, int32_t axis,
                                                              int32_t blockSize, DataType type,
                                                              DataType scaleType) noexcept {
  IDynamicQuantizeLayer* const layer = addDynamicQuantizeV2(input, {}, type, scaleType);
  if (layer == nullptr) return nullptr;
  layer->setAxis(axis);
  layer->setBlockSize(blockSize);
  return layer;
}

IDynamicQuantizeLayer* INetworkDefinition::addDynamicQuantizeV2(ITensor& input, const Dims& block,
                                                                DataType type,
                                                                DataType scaleType) noexcept {
  constexpr LayerKind kKind{.type = LayerType::kDYNAMIC_QUANTIZE,
                            .label = "DynamicQuantize",
                            .most_inputs = 2,
                            .outputs = 2};
  return add_layer<lower_dynamic_quantize>(*this, with_explicit_batch(kKind), {&input},
                                           [&](auto& layer) {
                                             layer.setBlockShape(block);
                                             layer.setToType(type);
                                             layer.setScaleType(scaleType);
                                           });
}

}  // namespace nvinfer1
