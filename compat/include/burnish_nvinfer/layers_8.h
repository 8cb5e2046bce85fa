// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// The layers that TensorRT 10 dropped.
#pragma once

#include "layer.h"

#if BURNISH_NVINFER_8
namespace nvinfer1 {

class IFullyConnectedLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(int32_t, NbOutputChannels, 0)
  BURNISH_SETTING(Weights, KernelWeights, Weights{})
  BURNISH_SETTING(Weights, BiasWeights, Weights{})
};

enum class RNNOperation : int32_t { kRELU, kTANH, kLSTM, kGRU };
BURNISH_ENUM_MAX(RNNOperation, kGRU)

enum class RNNDirection : int32_t { kUNIDIRECTION, kBIDIRECTION };
BURNISH_ENUM_MAX(RNNDirection, kBIDIRECTION)

enum class RNNInputMode : int32_t { kLINEAR, kSKIP };
BURNISH_ENUM_MAX(RNNInputMode, kSKIP)

enum class RNNGateType : int32_t { kINPUT, kOUTPUT, kFORGET, kUPDATE, kRESET, kCELL, kHIDDEN };
BURNISH_ENUM_MAX(RNNGateType, kHIDDEN)

/// It gives all steps, the last hidden state and, if it was added as an LSTM, the last cell state.
/// With two directions, each of its layers takes two numbers, the forward one first.
class BURNISH_NVINFER_API IRNNv2Layer : public ILayer {
 public:
  using ILayer::ILayer;
  int32_t getLayerCount() const noexcept { return get("LayerCount", 0); }
  int32_t getHiddenSize() const noexcept { return get("HiddenSize", 0); }
  int32_t getMaxSeqLength() const noexcept { return get("MaxSeqLength", 0); }
  int32_t getDataLength() const noexcept;
  BURNISH_SETTING(RNNOperation, Operation, RNNOperation::kRELU)
  BURNISH_SETTING(RNNInputMode, InputMode, RNNInputMode::kLINEAR)
  BURNISH_SETTING(RNNDirection, Direction, RNNDirection::kUNIDIRECTION)
  BURNISH_NAMED_INPUT(HiddenState, 1)
  BURNISH_NAMED_INPUT(CellState, 2)
  BURNISH_NAMED_INPUT(SequenceLengths, 3)

  /// `onInput` chooses between what acts on the input and what acts on the hidden state.
  void setWeightsForGate(int32_t layer, RNNGateType gate, bool onInput, Weights weights) noexcept;
  Weights getWeightsForGate(int32_t layer, RNNGateType gate, bool onInput) const noexcept;
  void setBiasForGate(int32_t layer, RNNGateType gate, bool onInput, Weights bias) noexcept;
  Weights getBiasForGate(int32_t layer, RNNGateType gate, bool onInput) const noexcept;
};

}  // namespace nvinfer1
#endif
