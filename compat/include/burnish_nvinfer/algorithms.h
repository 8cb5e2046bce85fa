// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// Choosing tactics by hand. A build with a selector fails, so none of these is ever made or called.
#pragma once

#include "engine.h"

namespace nvinfer1 {

class IAlgorithmIOInfo : public INoCopy {
 public:
  virtual DataType getDataType() const noexcept = 0;
  virtual Dims getStrides() const noexcept = 0;
  virtual int64_t getVectorizedDim() const noexcept = 0;
  virtual int64_t getComponentsPerElement() const noexcept = 0;
#if BURNISH_NVINFER_8
  TensorFormat getTensorFormat() const noexcept { return TensorFormat::kLINEAR; }
#endif
};

class IAlgorithmVariant : public INoCopy {
 public:
  virtual int64_t getImplementation() const noexcept = 0;
  virtual int64_t getTactic() const noexcept = 0;
};

class IAlgorithmContext : public INoCopy {
 public:
  virtual const char* getName() const noexcept = 0;
  virtual Dims getDimensions(int32_t index, OptProfileSelector selector) const noexcept = 0;
  virtual int32_t getNbInputs() const noexcept = 0;
  virtual int32_t getNbOutputs() const noexcept = 0;
};

class IAlgorithm : public INoCopy {
 public:
  virtual const IAlgorithmVariant& getAlgorithmVariant() const noexcept = 0;
  virtual float getTimingMSec() const noexcept = 0;
  virtual std::size_t getWorkspaceSize() const noexcept = 0;
  virtual const IAlgorithmIOInfo* getAlgorithmIOInfoByIndex(int32_t index) const noexcept = 0;
#if BURNISH_NVINFER_8
  const IAlgorithmIOInfo& getAlgorithmIOInfo(int32_t index) const noexcept {
    return *getAlgorithmIOInfoByIndex(index);
  }
#endif
};

class IAlgorithmSelector : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IAlgorithmSelector", 1, 0}; }
  virtual int32_t selectAlgorithms(const IAlgorithmContext& context,
                                   const IAlgorithm* const* choices, int32_t count,
                                   int32_t* selection) noexcept = 0;
  virtual void reportAlgorithms(const IAlgorithmContext* const* contexts,
                                const IAlgorithm* const* choices, int32_t count) noexcept = 0;
};

namespace v_1_0 {
using nvinfer1::IAlgorithmSelector;
}

}  // namespace nvinfer1
