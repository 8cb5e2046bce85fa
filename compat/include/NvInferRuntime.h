// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// Loading and running engines. It needs C++11. Objects are freed with `delete`, and a logger must
// outlive what it is given to. A failure is null, false or -1, with the reason in the log.
#pragma once

#include <cstddef>
#include <cstdint>

#include "NvInferVersion.h"

// Programs expect CUDA's runtime to come with this header, but it needs only one type of it.
#if __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#else
using cudaStream_t = struct CUstream_st*;
#endif

#define BURNISH_NVINFER_API __attribute__((visibility("default")))

inline int32_t getInferLibVersion() noexcept { return NV_TENSORRT_VERSION; }

namespace nvinfer1 {

using AsciiChar = char;

enum class DataType : int32_t {
  kFLOAT,
  kHALF,
  kINT8,
  kINT32,
  kBOOL,
  kUINT8,
  kFP8,
  kBF16,
  kINT64,
  kINT4,
  kFP4,
};
enum class TensorIOMode : int32_t { kNONE, kINPUT, kOUTPUT };
enum class TensorLocation : int32_t { kDEVICE, kHOST };
/// Tensors are always row-major.
enum class TensorFormat : int32_t { kLINEAR };
enum class OptProfileSelector : int32_t { kMIN, kOPT, kMAX };
enum class ExecutionContextAllocationStrategy : int32_t {
  kSTATIC,
  kON_PROFILE_CHANGE,
  kUSER_MANAGED
};

/// A size that is not known is -1. So is `nbDims`, after a failure.
class Dims64 {
 public:
  enum : int32_t { MAX_DIMS = 8 };
  int32_t nbDims;
  int64_t d[MAX_DIMS];
};
using Dims = Dims64;

class Dims2 : public Dims {
 public:
  Dims2() : Dims2(0, 0) {}
  Dims2(int64_t d0, int64_t d1) : Dims{2, {d0, d1}} {}
};

class Dims3 : public Dims {
 public:
  Dims3() : Dims3(0, 0, 0) {}
  Dims3(int64_t d0, int64_t d1, int64_t d2) : Dims{3, {d0, d1, d2}} {}
};

class Dims4 : public Dims {
 public:
  Dims4() : Dims4(0, 0, 0, 0) {}
  Dims4(int64_t d0, int64_t d1, int64_t d2, int64_t d3) : Dims{4, {d0, d1, d2, d3}} {}
};

class ILogger {
 public:
  enum class Severity : int32_t { kINTERNAL_ERROR, kERROR, kWARNING, kINFO, kVERBOSE };
  virtual ~ILogger() = default;
  /// It may be called from any thread.
  virtual void log(Severity severity, const char* message) noexcept = 0;
};

class IHostMemory {
 public:
  virtual ~IHostMemory() = default;
  virtual void* data() const noexcept = 0;
  virtual std::size_t size() const noexcept = 0;
};

/// Asked for memory once in every run, and then told the shape. Override either way to reallocate.
class IOutputAllocator {
 public:
  virtual ~IOutputAllocator() = default;
  virtual void* reallocateOutput(const char* /*name*/, void* /*current*/, uint64_t /*size*/,
                                 uint64_t /*alignment*/) noexcept {
    return nullptr;
  }
  virtual void* reallocateOutputAsync(const char* name, void* current, uint64_t size,
                                      uint64_t alignment, cudaStream_t /*stream*/) {
    return reallocateOutput(name, current, size, alignment);
  }
  virtual void notifyShape(const char* name, const Dims& dims) noexcept = 0;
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
