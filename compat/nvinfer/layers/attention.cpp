// The layers of language models. What ONNX's own operators cannot say takes those of TensorRT's
// parser.
#include <cmath>

#include "nvinfer/network/emitter.h"

namespace burnish::compat {
namespace {

const nv::IAttention& attention_of(const Layer& layer) {
  return *static_cast<const nv::IAttention*>(layer.attachment.get());
}

const char* form_name(nv::AttentionIOForm form) {
  return chosen(form, {"padded_bhnd", "packed_nhd"});
}

Terms lower_attention(Emitter& c, const nv::IAttentionInputLayer& /*layer*/) {
  using enum nv::CausalMaskKind;
  constexpr int64_t kLastThatBroadcastsMasks = 23;
  const nv::IAttention& attention = attention_of(c.layer());
  const nv::CausalMaskKind causal = attention.getCausalKind();
  require_up_to(causal, kLOWER_RIGHT);
  Terms operands = promoted({c.input(0), c.input(1), c.input(2)});
  const Term mask = c.optional_input(3);
  if (mask && causal != kNONE) throw Error("it has a mask, and is causal too", "choose one");
  operands.push_back(mask && mask.is_float() ? mask.to(operands[0].type()) : mask);
  const Term scale = c.optional_input(4);
  const bool has_packed_queries = attention.getQueryForm() != nv::AttentionIOForm::kPADDED_BHND;
  const bool has_lengths = has_packed_queries || c.optional_input(6) ||
                           attention.getKeyValueForm() != nv::AttentionIOForm::kPADDED_BHND;
  const bool has_softmax =
      attention.getNormalizationOperation() == nv::AttentionNormalizationOp::kSOFTMAX;
  if (has_softmax && !scale && !has_lengths && causal != kLOWER_RIGHT && operands[0].rank() == 4 &&
      c.translation().network().opset() <= kLastThatBroadcastsMasks)
    return {
        c.emit("Attention", operands, {{"scale", 1.0F}, {"is_causal", int64_t{causal != kNONE}}})};

  Attributes attributes{
      {"TRT_normalization_op", chosen(attention.getNormalizationOperation(), {"none", "softmax"})},
      {"query_form", form_name(attention.getQueryForm())},
      {"kv_form", form_name(attention.getKeyValueForm())}};
  if (scale) {
    if (causal == kLOWER_RIGHT)
      throw Error("quantized, it cannot be causal from the lower right", "give it a mask");
    const DataType type = element_of(attention.getNormalizationQuantizeToType());
    operands.push_back(scale);
    attributes.insert({{"scale", 1.0F},
                       {"is_causal", int64_t{causal != kNONE}},
                       {"normalization_quantize_to_type", static_cast<int64_t>(type)}});
  } else {
    attributes["causal_kind"] = chosen(causal, {"none", "upper_left", "lower_right"});
  }
  operands.insert(operands.end(), {has_packed_queries ? c.input(5) : Term(), c.optional_input(6)});
  return c.emit_all(scale ? "TRT_QuantizedAttention" : "TRT_Attention", operands, attributes, 1,
                    "trt");
}

Terms lower_attention_output(Emitter& c, const nv::IAttentionOutputLayer& /*layer*/) {
  return c.inputs();
}

Terms lower_rotary_embedding(Emitter& c, const nv::IRotaryEmbeddingLayer& layer) {
  const Term x = c.input(0);
  return {c.emit("RotaryEmbedding",
                 {x, c.input(1).to(x.type()), c.input(2).to(x.type()),
                  c.optional_input(3) ? c.index_input(3) : Term()},
                 {{"interleaved", int64_t{layer.getInterleaved()}},
                  {"rotary_embedding_dim", int64_t{layer.getRotaryEmbeddingDim()}}})};
}

Terms lower_cache_update(Emitter& c, const nv::IKVCacheUpdateLayer& layer) {
  return c.emit_all("TRT_KVCacheUpdate", c.inputs(),
                    {{"update_form", form_name(layer.getUpdateForm())}}, 1, "trt");
}

Terms lower_experts(Emitter& c, const nv::IMoELayer& layer) {
  require_up_to(layer.getActivationType(), nv::MoEActType::kSILU);
  Attributes attributes{{"activation_type", static_cast<int64_t>(layer.getActivationType())}};
  if (layer.getActivationType() == nv::MoEActType::kSILU) {
    attributes.insert({{"swiglu_alpha", layer.getSwigluParamAlpha()},
                       {"swiglu_beta", layer.getSwigluParamBeta()}});
    if (std::isfinite(layer.getSwigluParamLimit()))
      attributes["swiglu_limit"] = layer.getSwigluParamLimit();
  }
  Terms operands = c.inputs();
  if (layer.getQuantizationToType() == nv::DataType::kFLOAT) {
    constexpr size_t kBeforeScale = 9;
    operands.resize(kBeforeScale);
  } else {
    const Dims block = from_dims(layer.getQuantizationBlockShape());
    attributes.insert(
        {{"quantization_mode", int64_t{block.empty() ? 1 : 2}},
         {"quantization_dtype", static_cast<int64_t>(layer.getQuantizationToType())},
         {"dyn_q_output_scale_dtype", static_cast<int64_t>(layer.getDynQOutputScaleType())}});
    if (!block.empty()) attributes["quantization_block_shape"] = block;
  }
  return c.emit_all("TRT_MoE", operands, attributes, 1, "trt");
}

}  // namespace
}  // namespace burnish::compat

namespace nvinfer1 {

using namespace burnish::compat;  // NOLINT(google-build-using-namespace)

IAttention* IAttentionBoundaryLayer::getAttention() const noexcept {
  return static_cast<IAttention*>(implementation().attachment.get());
}

ITensor* IAttention::getOutput(int32_t index) const noexcept {
  for (const Layer* reader : implementation().outputs[0]->readers) {
    if (reader->attachment == implementation().attachment) return item_at(reader->outputs, index);
  }
  return nullptr;
}

bool IAttention::setName(const char* name) noexcept {
  ILayer::setName(name);
  return name != nullptr;
}

bool IAttention::setMetadata(const char* metadata) noexcept {
  ILayer::setMetadata(metadata);
  return metadata != nullptr;
}

IAttention* INetworkDefinition::addAttention(ITensor& query, ITensor& key, ITensor& value,
                                             AttentionNormalizationOp operation,
                                             bool causal) noexcept {
  return addAttentionV2(query, key, value, operation,
                        causal ? CausalMaskKind::kUPPER_LEFT : CausalMaskKind::kNONE);
}

IAttention* INetworkDefinition::addAttentionV2(ITensor& query, ITensor& key, ITensor& value,
                                               AttentionNormalizationOp operation,
                                               CausalMaskKind causal) noexcept {
  const ILayer* const first = add_layer<lower_attention>(
      *this, with_explicit_batch({LayerType::kATTENTION_INPUT, "Attention", 7}),
      {&query, &key, &value});
  if (first == nullptr) return nullptr;
  const auto attention = std::make_shared<IAttention>(first->implementation());
  first->implementation().attachment = attention;
  attention->setNormalizationOperation(operation);
  attention->setCausalKind(causal);
  add_layer<lower_attention_output>(
      *this, {LayerType::kATTENTION_OUTPUT, "AttentionOutput"}, {first->getOutput(0)},
      [&](auto& layer) { layer.implementation().attachment = attention; });
  return attention.get();
}

IRotaryEmbeddingLayer* INetworkDefinition::addRotaryEmbedding(ITensor& input, ITensor& cosines,
                                                              ITensor& sines, bool interleaved,
                                                              int32_t rotated) noexcept {
  constexpr LayerKind kKind{LayerType::kROTARY_EMBEDDING, "RotaryEmbedding", 4};
  bool is_valid = false;
  auto* const added = add_layer<lower_rotary_embedding>(
      *this, with_explicit_batch(kKind), {&input, &cosines, &sines}, [&](auto& layer) {
        layer.setInterleaved(interleaved);
        is_valid = layer.setRotaryEmbeddingDim(rotated);
      });
  return is_valid ? added : nullptr;
}

IKVCacheUpdateLayer* INetworkDefinition::addKVCacheUpdate(ITensor& cache, ITensor& update,
                                                          ITensor& starts,
                                                          KVCacheMode mode) noexcept {
  constexpr LayerKind kKind{LayerType::kKVCACHE_UPDATE, "KVCacheUpdate", 4};
  return add_layer<lower_cache_update>(*this, with_explicit_batch(kKind),
                                       {&cache, &update, &starts},
                                       [&](auto& layer) { layer.setCacheMode(mode); });
}

IMoELayer* INetworkDefinition::addMoE(ITensor& input, ITensor& experts, ITensor& scores) noexcept {
  return add_layer<lower_experts>(*this, with_explicit_batch({LayerType::kMOE, "MoE", 10}),
                                  {&input, &experts, &scores});
}

}  // namespace nvinfer1
