// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
#pragma once

#include "callbacks.h"

namespace nvinfer1 {

enum class OptProfileSelector : int32_t { kMIN, kOPT, kMAX };
enum class ExecutionContextAllocationStrategy : int32_t {
  kSTATIC,
  kON_PROFILE_CHANGE,
  kUSER_MANAGED
};

class ICudaEngine;

/// For one thread at a time. Inputs for which `isShapeInferenceIO` holds are in host memory.
class IExecutionContext {
 public:
  virtual ~IExecutionContext() = default;
  virtual const ICudaEngine& getEngine() const noexcept = 0;

  virtual bool setOptimizationProfileAsync(int32_t profile, cudaStream_t stream) noexcept = 0;
  virtual int32_t getOptimizationProfile() const noexcept = 0;
  virtual void setDeviceMemory(void* memory) noexcept = 0;
  virtual void setDeviceMemoryV2(void* memory, int64_t size) noexcept = 0;

  virtual bool setInputShape(const char* name, const Dims& dims) noexcept = 0;
  virtual bool allInputDimensionsSpecified() const noexcept = 0;
  /// Returns how many inputs still lack a shape, or an address if they decide sizes.
  virtual int32_t inferShapes(int32_t most_names, const char** names) noexcept = 0;
  /// A size that depends on data is -1 until a run has found it.
  virtual Dims getTensorShape(const char* name) const noexcept = 0;
  /// In bytes; -1 if there is no bound.
  virtual int64_t getMaxOutputSize(const char* name) const noexcept = 0;

  virtual bool setTensorAddress(const char* name, void* data) noexcept = 0;
  virtual bool setInputTensorAddress(const char* name, const void* data) noexcept = 0;
  virtual bool setOutputTensorAddress(const char* name, void* data) noexcept = 0;
  virtual const void* getTensorAddress(const char* name) const noexcept = 0;
  virtual bool setOutputAllocator(const char* name, IOutputAllocator* allocator) noexcept = 0;
  virtual IOutputAllocator* getOutputAllocator(const char* name) const noexcept = 0;

  virtual bool enqueueV3(cudaStream_t stream) noexcept = 0;
  /// Takes an address for each tensor, runs on the default stream, and waits.
  virtual bool executeV2(void* const* bindings) noexcept = 0;
};

/// Its tensors are the inputs and then the outputs. It must outlive its contexts.
class ICudaEngine {
 public:
  virtual ~ICudaEngine() = default;
  virtual const char* getName() const noexcept = 0;
  virtual int32_t getNbLayers() const noexcept = 0;

  virtual int32_t getNbIOTensors() const noexcept = 0;
  virtual const char* getIOTensorName(int32_t index) const noexcept = 0;
  virtual TensorIOMode getTensorIOMode(const char* name) const noexcept = 0;
  virtual Dims getTensorShape(const char* name) const noexcept = 0;
  virtual DataType getTensorDataType(const char* name) const noexcept = 0;
  virtual bool isShapeInferenceIO(const char* name) const noexcept = 0;
  TensorLocation getTensorLocation(const char* name) const noexcept {
    return isShapeInferenceIO(name) ? TensorLocation::kHOST : TensorLocation::kDEVICE;
  }
  TensorFormat getTensorFormat(const char* /*name*/, int32_t /*profile*/ = 0) const noexcept {
    return TensorFormat::kLINEAR;
  }
  int32_t getTensorVectorizedDim(const char* /*name*/, int32_t /*profile*/ = 0) const noexcept {
    return -1;
  }

  virtual int32_t getNbOptimizationProfiles() const noexcept = 0;
  virtual Dims getProfileShape(const char* name, int32_t profile,
                               OptProfileSelector selector) const noexcept = 0;

  virtual int64_t getDeviceMemorySizeV2() const noexcept = 0;
  std::size_t getDeviceMemorySize() const noexcept {
    return static_cast<std::size_t>(getDeviceMemorySizeV2());
  }
  virtual IExecutionContext* createExecutionContext(
      ExecutionContextAllocationStrategy strategy =
          ExecutionContextAllocationStrategy::kSTATIC) noexcept = 0;
  IExecutionContext* createExecutionContextWithoutDeviceMemory() noexcept {
    return createExecutionContext(ExecutionContextAllocationStrategy::kUSER_MANAGED);
  }

  virtual IHostMemory* serialize() const noexcept = 0;
};

class IRuntime {
 public:
  virtual ~IRuntime() = default;
  /// Loads onto the calling thread's current GPU, or the CPU where there is none.
  virtual ICudaEngine* deserializeCudaEngine(const void* data, std::size_t size) noexcept = 0;
  int32_t getNbDLACores() const noexcept { return 0; }
};

BURNISH_NVINFER_API IRuntime* createInferRuntime(ILogger& logger) noexcept;

}  // namespace nvinfer1
