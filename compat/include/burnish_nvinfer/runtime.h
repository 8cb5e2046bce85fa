// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// Loading engines.
#pragma once

#include "../NvInferRuntimeCommon.h"
#include "context.h"

namespace nvinfer1 {
class IPluginFactory;
}  // namespace nvinfer1

extern "C" {
BURNISH_NVINFER_API void* createInferRuntime_INTERNAL(void* logger, int32_t version) noexcept;
/// It passes each message to the logger of the newest builder or runtime that is still alive.
BURNISH_NVINFER_API nvinfer1::ILogger* getLogger() noexcept;
}

namespace nvinfer1 {

enum class TempfileControlFlag : int32_t { kALLOW_IN_MEMORY_FILES, kALLOW_TEMPORARY_FILES };
BURNISH_ENUM_MAX(TempfileControlFlag, kALLOW_TEMPORARY_FILES)
using TempfileControlFlags = uint32_t;

/// It loads onto the calling thread's current GPU, or the CPU where there is none.
class IRuntime : public INoCopy {
 public:
  ~IRuntime() override = default;
  virtual ICudaEngine* deserializeCudaEngine(const void* data, std::size_t size) noexcept = 0;
  virtual ICudaEngine* deserializeCudaEngine(IStreamReader& reader) noexcept = 0;
  virtual ICudaEngine* deserializeCudaEngine(IStreamReaderV2& reader) noexcept = 0;

  virtual ILogger* getLogger() const noexcept = 0;
  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;
  /// It gives each context of later engines its device memory. Weights are allocated without it.
  virtual void setGpuAllocator(IGpuAllocator* allocator) noexcept = 0;
  IPluginRegistry& getPluginRegistry() noexcept { return *::getPluginRegistry(); }

  /// There is no DLA and no other runtime, so asking for either fails.
  virtual void setDLACore(int32_t core) noexcept = 0;
  int32_t getDLACore() const noexcept { return -1; }
  int32_t getNbDLACores() const noexcept { return 0; }
  virtual IRuntime* loadRuntime(const char* path) noexcept = 0;

  /// These are kept, but change nothing.
  bool setMaxThreads(int32_t count) noexcept {
    if (count > 0) threads_ = count;
    return count > 0;
  }
  int32_t getMaxThreads() const noexcept { return threads_; }
  virtual void setTemporaryDirectory(const char* path) noexcept = 0;
  virtual const char* getTemporaryDirectory() const noexcept = 0;
  void setTempfileControlFlags(TempfileControlFlags flags) noexcept { tempfile_flags_ = flags; }
  TempfileControlFlags getTempfileControlFlags() const noexcept { return tempfile_flags_; }
  void setEngineHostCodeAllowed(bool allowed) noexcept { host_code_ = allowed; }
  bool getEngineHostCodeAllowed() const noexcept { return host_code_; }

#if BURNISH_NVINFER_8
  ICudaEngine* deserializeCudaEngine(const void* data, std::size_t size,
                                     IPluginFactory* /*null*/) noexcept {
    return deserializeCudaEngine(data, size);
  }
  void destroy() noexcept { delete this; }
#endif

 private:
  int32_t threads_ = 1;
  TempfileControlFlags tempfile_flags_ = (1U << EnumMax<TempfileControlFlag>()) - 1;
  bool host_code_ = false;
};

/// It is static, since it passes on the version that this file was compiled for.
static inline IRuntime* createInferRuntime(ILogger& logger) noexcept {
  return static_cast<IRuntime*>(createInferRuntime_INTERNAL(&logger, NV_TENSORRT_VERSION));
}

}  // namespace nvinfer1
