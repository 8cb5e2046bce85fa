// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
#pragma once

#include "builder_enums.h"

namespace nvinfer1 {

/// An input or output. It belongs to its network.
class ITensor {
 public:
  virtual const char* getName() const noexcept = 0;
  virtual Dims getDimensions() const noexcept = 0;
  /// Fixes sizes that the model leaves open, in an input.
  virtual void setDimensions(const Dims& dims) noexcept = 0;
  virtual DataType getType() const noexcept = 0;
  virtual void setType(DataType type) noexcept = 0;
  virtual bool isShapeTensor() const noexcept = 0;

 protected:
  virtual ~ITensor() = default;
};

class INetworkDefinition {
 public:
  virtual ~INetworkDefinition() = default;
  virtual bool getFlag(NetworkDefinitionCreationFlag flag) const noexcept = 0;
  const char* getName() const noexcept { return "Unnamed Network 0"; }
  bool hasImplicitBatchDimension() const noexcept { return false; }
  virtual int32_t getNbInputs() const noexcept = 0;
  virtual ITensor* getInput(int32_t index) const noexcept = 0;
  virtual int32_t getNbOutputs() const noexcept = 0;
  virtual ITensor* getOutput(int32_t index) const noexcept = 0;
  /// One for each node of the main graph.
  virtual int32_t getNbLayers() const noexcept = 0;
};

}  // namespace nvinfer1
