// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// Loops and conditionals. A layer lies within one if it depends on a tensor that the boundary lets
// in.
#pragma once

#include "layer.h"

namespace nvinfer1 {

class ILoop;
class IIfConditional;

class BURNISH_NVINFER_API ILoopBoundaryLayer : public ILayer {
 public:
  using ILayer::ILayer;
  ILoop* getLoop() const noexcept;
};

/// Input 0 is its first value, and input 1 that for the next turn.
BURNISH_LAYER(IRecurrenceLayer, ILoopBoundaryLayer);

class ITripLimitLayer : public ILoopBoundaryLayer {
 public:
  using ILoopBoundaryLayer::ILoopBoundaryLayer;
  TripLimit getTripLimit() const noexcept { return get("TripLimit", TripLimit::kCOUNT); }
};

class IIteratorLayer : public ILoopBoundaryLayer {
 public:
  using ILoopBoundaryLayer::ILoopBoundaryLayer;
  BURNISH_SETTING(int32_t, Axis, 0)
  BURNISH_SETTING(bool, Reverse, false)
};

/// Unless it gives the last value, input 1 is the length of the new axis.
class ILoopOutputLayer : public ILoopBoundaryLayer {
 public:
  using ILoopBoundaryLayer::ILoopBoundaryLayer;
  LoopOutput getLoopOutput() const noexcept { return get("LoopOutput", LoopOutput::kLAST_VALUE); }
  BURNISH_SETTING(int32_t, Axis, 0)
};

class BURNISH_NVINFER_API ILoop : public INoCopy {
 public:
  IRecurrenceLayer* addRecurrence(ITensor& initial) noexcept;
  ITripLimitLayer* addTripLimit(ITensor& tensor, TripLimit kind) noexcept;
  IIteratorLayer* addIterator(ITensor& tensor, int32_t axis = 0, bool reverse = false) noexcept;
  ILoopOutputLayer* addLoopOutput(ITensor& tensor, LoopOutput kind, int32_t axis = 0) noexcept;
  void setName(const char* name) noexcept;
  const char* getName() const noexcept;

 protected:
  ILoop() = default;
  ~ILoop() override = default;
};

class BURNISH_NVINFER_API IIfConditionalBoundaryLayer : public ILayer {
 public:
  using ILayer::ILayer;
  IIfConditional* getConditional() const noexcept;
};

BURNISH_LAYER(IConditionLayer, IIfConditionalBoundaryLayer);
BURNISH_LAYER(IIfConditionalInputLayer, IIfConditionalBoundaryLayer);
BURNISH_LAYER(IIfConditionalOutputLayer, IIfConditionalBoundaryLayer);

class BURNISH_NVINFER_API IIfConditional : public INoCopy {
 public:
  IConditionLayer* setCondition(ITensor& condition) noexcept;
  IIfConditionalInputLayer* addInput(ITensor& input) noexcept;
  IIfConditionalOutputLayer* addOutput(ITensor& ifTrue, ITensor& ifFalse) noexcept;
  void setName(const char* name) noexcept;
  const char* getName() const noexcept;

 protected:
  IIfConditional() = default;
  ~IIfConditional() override = default;
};

}  // namespace nvinfer1
