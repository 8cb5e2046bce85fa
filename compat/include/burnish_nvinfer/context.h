// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// Running an engine.
#pragma once

#include "callbacks.h"
#include "engine.h"

namespace nvinfer1 {

/// For one thread at a time. Inputs for which `isShapeInferenceIO` holds are in host memory.
class IExecutionContext : public INoCopy {
 public:
  ~IExecutionContext() override = default;
  virtual const ICudaEngine& getEngine() const noexcept = 0;
  virtual IRuntimeConfig* getRuntimeConfig() const noexcept = 0;
  virtual void setName(const char* name) noexcept = 0;
  virtual const char* getName() const noexcept = 0;
  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;

  virtual bool setOptimizationProfileAsync(int32_t profile, cudaStream_t stream) noexcept = 0;
  virtual int32_t getOptimizationProfile() const noexcept = 0;
  virtual void setDeviceMemoryV2(void* memory, int64_t size) noexcept = 0;
  void setDeviceMemory(void* memory) noexcept {
    setDeviceMemoryV2(memory, getEngine().getDeviceMemorySizeV2());
  }
  std::size_t updateDeviceMemorySizeForShapes() noexcept {
    return getEngine().getDeviceMemorySize();
  }

  virtual bool setInputShape(const char* name, const Dims64& dims) noexcept = 0;
  virtual bool allInputDimensionsSpecified() const noexcept = 0;
  /// Whether each input that decides sizes has an address.
  virtual bool allInputShapesSpecified() const noexcept = 0;
  /// Returns how many inputs still lack a shape, or an address if they decide sizes. It is -1 if
  /// the shapes do not fit one another.
  virtual int32_t inferShapes(int32_t most_names, const char** names) noexcept = 0;
  /// A size that depends on data is -1 until a run has found it.
  Dims getTensorShape(const char* name) const noexcept { return impl::toDims(tensorShape(name)); }
  Dims getTensorStrides(const char* name) const noexcept {
    return impl::toDims(tensorStrides(name));
  }
  /// In bytes; -1 if there is no bound, or an input has no shape yet.
  virtual int64_t getMaxOutputSize(const char* name) const noexcept = 0;

  virtual bool setTensorAddress(const char* name, void* data) noexcept = 0;
  virtual bool setInputTensorAddress(const char* name, const void* data) noexcept = 0;
  virtual bool setOutputTensorAddress(const char* name, void* data) noexcept = 0;
  virtual const void* getTensorAddress(const char* name) const noexcept = 0;
  virtual void* getOutputTensorAddress(const char* name) const noexcept = 0;
  virtual bool setOutputAllocator(const char* name, IOutputAllocator* allocator) noexcept = 0;
  virtual IOutputAllocator* getOutputAllocator(const char* name) const noexcept = 0;

  virtual bool enqueueV3(cudaStream_t stream) noexcept = 0;
  /// Takes an address for each tensor, runs on the default stream, and waits.
  bool executeV2(void* const* bindings) noexcept {
    return runBindings(nullptr, bindings, nullptr, nullptr, true);
  }

  /// It is recorded on the stream at the end of each run.
  bool setInputConsumedEvent(cudaEvent_t event) noexcept {
    return impl::keep(input_consumed_, event);
  }
  cudaEvent_t getInputConsumedEvent() const noexcept { return input_consumed_; }
  /// Has each run wait for its work.
  void setDebugSync(bool waits) noexcept { debug_sync_ = waits; }
  bool getDebugSync() const noexcept { return debug_sync_; }

  /// With a profiler, a run waits for its work, unless it is told not to emit a profile.
  void setProfiler(IProfiler* profiler) noexcept { profiler_ = profiler; }
  IProfiler* getProfiler() const noexcept { return profiler_; }
  void setEnqueueEmitsProfile(bool emits) noexcept { emits_profile_ = emits; }
  bool getEnqueueEmitsProfile() const noexcept { return emits_profile_; }
  /// Times another run of the same inputs, which leaves the caller's outputs as they are.
  virtual bool reportToProfiler() const noexcept = 0;

  /// These are kept, but change nothing.
  bool setTemporaryStorageAllocator(IGpuAllocator* allocator) noexcept {
    return impl::keep(temporary_allocator_, allocator);
  }
  IGpuAllocator* getTemporaryStorageAllocator() const noexcept { return temporary_allocator_; }
  void setPersistentCacheLimit(std::size_t bytes) noexcept { persistent_cache_ = bytes; }
  std::size_t getPersistentCacheLimit() const noexcept { return persistent_cache_; }
  bool setNvtxVerbosity(ProfilingVerbosity verbosity) noexcept {
    return impl::keep(nvtx_, verbosity);
  }
  ProfilingVerbosity getNvtxVerbosity() const noexcept { return nvtx_; }
  void setAuxStreams(cudaStream_t* /*streams*/, int32_t /*count*/) noexcept {}

  /// Engines have no debug tensors, and run on one GPU, so asking for either fails.
  bool setDebugListener(IDebugListener* listener) noexcept {
    return setAllTensorsDebugState(listener != nullptr);
  }
  IDebugListener* getDebugListener() noexcept { return nullptr; }
  virtual bool setAllTensorsDebugState(bool on) noexcept = 0;
  bool setTensorDebugState(const char* /*name*/, bool on) noexcept {
    return setAllTensorsDebugState(on);
  }
  bool setUnfusedTensorsDebugState(bool on) noexcept { return setAllTensorsDebugState(on); }
  bool getDebugState(const char* /*name*/) const noexcept { return false; }
  bool getUnfusedTensorsDebugState() const noexcept { return false; }
  virtual bool setCommunicator(void* communicator) noexcept = 0;

#if BURNISH_NVINFER_8
  bool execute(int32_t batch, void* const* bindings) noexcept {
    return runBindings(&batch, bindings, nullptr, nullptr, true);
  }
  bool enqueue(int32_t batch, void* const* bindings, cudaStream_t stream,
               cudaEvent_t* input_consumed) noexcept {
    return runBindings(&batch, bindings, stream, input_consumed, false);
  }
  bool enqueueV2(void* const* bindings, cudaStream_t stream, cudaEvent_t* input_consumed) noexcept {
    return runBindings(nullptr, bindings, stream, input_consumed, false);
  }
  bool setOptimizationProfile(int32_t profile) noexcept {
    return setOptimizationProfileAsync(profile, nullptr);
  }
  bool setBindingDimensions(int32_t binding, const Dims& dims) noexcept {
    return setInputShape(getEngine().tensorOf(binding), dims);
  }
  Dims getBindingDimensions(int32_t binding) const noexcept {
    return getTensorShape(getEngine().tensorOf(binding));
  }
  Dims getStrides(int32_t binding) const noexcept {
    return getTensorStrides(getEngine().tensorOf(binding));
  }
  bool setInputShapeBinding(int32_t binding, const int32_t* values) noexcept {
    return setShapeValues(getEngine().tensorOf(binding), values);
  }
  bool getShapeBinding(int32_t binding, int32_t* values) const noexcept {
    return getShapeValues(getEngine().tensorOf(binding), values);
  }
  void destroy() noexcept { delete this; }
#endif

 protected:
  virtual Dims64 tensorShape(const char* name) const noexcept = 0;
  virtual Dims64 tensorStrides(const char* name) const noexcept = 0;
  /// `batch` is null unless the caller takes it to be implicit.
  virtual bool runBindings(const int32_t* batch, void* const* bindings, cudaStream_t stream,
                           cudaEvent_t* input_consumed, bool waits) noexcept = 0;
  virtual bool setShapeValues(const char* name, const int32_t* values) noexcept = 0;
  virtual bool getShapeValues(const char* name, int32_t* values) const noexcept = 0;

 private:
  cudaEvent_t input_consumed_ = nullptr;
  IProfiler* profiler_ = nullptr;
  IGpuAllocator* temporary_allocator_ = nullptr;
  std::size_t persistent_cache_ = 0;
  ProfilingVerbosity nvtx_ = ProfilingVerbosity::kLAYER_NAMES_ONLY;
  bool debug_sync_ = false;
  bool emits_profile_ = true;
};

}  // namespace nvinfer1
