// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// Attention, and the other layers of language models, with what TensorRT 11 adds to them.
#pragma once

#include <limits>

#include "layer.h"

namespace nvinfer1 {

class IAttention;

class BURNISH_NVINFER_API IAttentionBoundaryLayer : public ILayer {
 public:
  using ILayer::ILayer;
  IAttention* getAttention() const noexcept;
};

BURNISH_LAYER(IAttentionInputLayer, IAttentionBoundaryLayer);
BURNISH_LAYER(IAttentionOutputLayer, IAttentionBoundaryLayer);

/// A second view of its input layer. Scores are not scaled.
class BURNISH_NVINFER_API IAttention : private ILayer {
 public:
  explicit IAttention(burnish::compat::Layer& layer) noexcept : ILayer(layer) {}
  BURNISH_CHECKED_SETTING(AttentionNormalizationOp, NormalizationOperation,
                          AttentionNormalizationOp::kSOFTMAX, true)
  BURNISH_CHECKED_SETTING(CausalMaskKind, CausalKind, CausalMaskKind::kNONE, true)
  BURNISH_CHECKED_SETTING(AttentionIOForm, QueryForm, AttentionIOForm::kPADDED_BHND, true)
  BURNISH_CHECKED_SETTING(AttentionIOForm, KeyValueForm, AttentionIOForm::kPADDED_BHND, true)
  BURNISH_CHECKED_SETTING(bool, Decomposable, false, true)
  BURNISH_CHECKED_SETTING(DataType, NormalizationQuantizeToType, DataType::kFLOAT,
                          value == DataType::kFP8 || value == DataType::kINT8)
  bool setCausal(bool causal) noexcept {
    return setCausalKind(causal ? CausalMaskKind::kUPPER_LEFT : CausalMaskKind::kNONE);
  }
  bool getCausal() const noexcept { return getCausalKind() != CausalMaskKind::kNONE; }
  BURNISH_NAMED_INPUT(Mask, 3)
  BURNISH_NAMED_INPUT(NormalizationQuantizeScale, 4)
  BURNISH_NAMED_INPUT(QueryLengths, 5)
  BURNISH_NAMED_INPUT(KeyValueLengths, 6)

  bool setInput(int32_t index, ITensor& tensor) noexcept {
    return setOptionalInput(index, &tensor);
  }
  ITensor* getOutput(int32_t index) const noexcept;
  bool setName(const char* name) noexcept;
  bool setMetadata(const char* metadata) noexcept;
  using ILayer::getInput;
  using ILayer::getMetadata;
  using ILayer::getName;
  using ILayer::getNbInputs;
  using ILayer::getNbOutputs;
  using ILayer::getNbRanks;
  using ILayer::setNbRanks;
};

/// Input 3 may give positions in the tables.
class IRotaryEmbeddingLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(bool, Interleaved, false)
  BURNISH_CHECKED_SETTING(int32_t, RotaryEmbeddingDim, 0, value >= 0 && value % 2 == 0)
};

class IKVCacheUpdateLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_CHECKED_SETTING(KVCacheMode, CacheMode, KVCacheMode::kLINEAR,
                          value == KVCacheMode::kLINEAR)
  BURNISH_CHECKED_SETTING(AttentionIOForm, UpdateForm, AttentionIOForm::kPADDED_BHND, true)
  BURNISH_NAMED_INPUT(UpdateLengths, 3)
};

/// Its weights are inputs 3 to 5, its biases 6 to 8, and the scale of its activations 9.
class IMoELayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(MoEActType, ActivationType, MoEActType::kNONE)
  BURNISH_SETTING(DataType, QuantizationToType, DataType::kFLOAT)
  BURNISH_SETTING(Dims, QuantizationBlockShape, Dims{})
  BURNISH_SETTING(DataType, DynQOutputScaleType, DataType::kFLOAT)
  BURNISH_SETTING(float, SwigluParamLimit, std::numeric_limits<float>::infinity())
  BURNISH_SETTING(float, SwigluParamAlpha, 1)
  BURNISH_SETTING(float, SwigluParamBeta, 0)

  void setGatedWeights(ITensor& gate, ITensor& up, ITensor& down, MoEActType activation) noexcept {
    setThree(3, gate, up, down);
    setActivationType(activation);
  }
  void setGatedBiases(ITensor& gate, ITensor& up, ITensor& down) noexcept {
    setThree(6, gate, up, down);
  }
  void setQuantizationStatic(ITensor& scale, DataType type) noexcept {
    setQuantizationDynamicDblQ(scale, type, Dims{}, DataType::kFLOAT);
  }
  void setQuantizationDynamicDblQ(ITensor& scale, DataType type, const Dims& block,
                                  DataType scaleType) noexcept {
    setInput(9, scale);
    setQuantizationToType(type);
    setQuantizationBlockShape(block);
    setDynQOutputScaleType(scaleType);
  }
  void setSwigluParams(float limit, float alpha, float beta) noexcept {
    setSwigluParamLimit(limit);
    setSwigluParamAlpha(alpha);
    setSwigluParamBeta(beta);
  }

 private:
  void setThree(int32_t first, ITensor& gate, ITensor& up, ITensor& down) noexcept {
    setInput(first, gate);
    setInput(first + 1, up);
    setInput(first + 2, down);
  }
};

}  // namespace nvinfer1
