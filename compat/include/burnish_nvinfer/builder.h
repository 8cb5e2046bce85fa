// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// Building engines.
#pragma once

#include "config.h"
#include "runtime.h"

extern "C" BURNISH_NVINFER_API void* createInferBuilder_INTERNAL(void* logger,
                                                                 int32_t version) noexcept;

namespace nvinfer1 {

class INetworkDefinition;

/// It builds for the calling thread's current GPU, or for the CPU where there is none.
class IBuilder : public INoCopy {
 public:
  ~IBuilder() override = default;
  virtual INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept = 0;
  virtual IBuilderConfig* createBuilderConfig() noexcept = 0;
  virtual IOptimizationProfile* createOptimizationProfile() noexcept = 0;

  virtual ICudaEngine* buildEngineWithConfig(INetworkDefinition& network,
                                             IBuilderConfig& config) noexcept = 0;
  virtual IHostMemory* buildSerializedNetwork(INetworkDefinition& network,
                                              IBuilderConfig& config) noexcept = 0;
  virtual bool buildSerializedNetworkToStream(INetworkDefinition& network, IBuilderConfig& config,
                                              IStreamWriter& writer) noexcept = 0;
  /// It fails, since only an engine for safety has a text of its kernels.
  virtual IHostMemory* buildSerializedNetwork(INetworkDefinition& network, IBuilderConfig& config,
                                              IHostMemory*& kernel_text) noexcept = 0;
  /// It checks the config and the layers, and compiles nothing.
  virtual bool isNetworkSupported(const INetworkDefinition& network,
                                  const IBuilderConfig& config) const noexcept = 0;

  virtual ILogger* getLogger() const noexcept = 0;
  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;
  /// As for a runtime.
  virtual void setGpuAllocator(IGpuAllocator* allocator) noexcept = 0;
  IPluginRegistry& getPluginRegistry() noexcept { return *::getPluginRegistry(); }
  void reset() noexcept {
    setGpuAllocator(nullptr);
    threads_ = max_batch_ = 1;
  }

  /// A flag only permits a type, so a program may set it on any device.
  bool platformHasFastFp16() const noexcept { return true; }
  bool platformHasFastInt8() const noexcept { return true; }
  bool platformHasTf32() const noexcept { return true; }
  int32_t getNbDLACores() const noexcept { return 0; }
  int32_t getMaxDLABatchSize() const noexcept { return 0; }

  /// It is kept, but changes nothing.
  bool setMaxThreads(int32_t count) noexcept {
    if (count > 0) threads_ = count;
    return count > 0;
  }
  int32_t getMaxThreads() const noexcept { return threads_; }

#if BURNISH_NVINFER_8
  void setMaxBatchSize(int32_t size) noexcept { max_batch_ = size; }
  int32_t getMaxBatchSize() const noexcept { return max_batch_; }
  void destroy() noexcept { delete this; }
#endif

 private:
  int32_t threads_ = 1;
  int32_t max_batch_ = 1;
};

/// It is static, since it passes on the version that this file was compiled for.
static inline IBuilder* createInferBuilder(ILogger& logger) noexcept {
  return static_cast<IBuilder*>(createInferBuilder_INTERNAL(&logger, NV_TENSORRT_VERSION));
}

/// There are no further libraries to find.
inline bool setInternalLibraryPath(const char* /*path*/) noexcept { return true; }

}  // namespace nvinfer1
