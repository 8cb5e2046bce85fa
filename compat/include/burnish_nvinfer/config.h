// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// What a build is asked for.
#pragma once

#include "algorithms.h"
#include "calibration.h"
#include "callbacks.h"

namespace nvinfer1 {

class ILayer;

/// It belongs to its builder. A config sees changes that are made after it is added.
class IOptimizationProfile : public INoCopy {
 public:
  virtual bool setDimensions(const char* name, OptProfileSelector selector,
                             const Dims64& dims) noexcept = 0;
  Dims getDimensions(const char* name, OptProfileSelector selector) const noexcept {
    return impl::toDims(dimensions(name, selector));
  }
  virtual bool setShapeValues(const char* name, OptProfileSelector selector, const int32_t* values,
                              int32_t count) noexcept = 0;
  virtual bool setShapeValuesV2(const char* name, OptProfileSelector selector,
                                const int64_t* values, int32_t count) noexcept = 0;
  virtual int32_t getNbShapeValues(const char* name) const noexcept = 0;
  virtual const int32_t* getShapeValues(const char* name,
                                        OptProfileSelector selector) const noexcept = 0;
  virtual const int64_t* getShapeValuesV2(const char* name,
                                          OptProfileSelector selector) const noexcept = 0;
  /// Whether each input has min <= opt <= max.
  virtual bool isValid() const noexcept = 0;

  /// It is kept, but changes nothing.
  bool setExtraMemoryTarget(float target) noexcept {
    const bool in_range = target >= 0 && target <= 1;
    if (in_range) extra_memory_ = target;
    return in_range;
  }
  float getExtraMemoryTarget() const noexcept { return extra_memory_; }

 protected:
  ~IOptimizationProfile() override = default;
  virtual Dims64 dimensions(const char* name, OptProfileSelector selector) const noexcept = 0;

 private:
  float extra_memory_ = 1;
};

struct TimingCacheKey {
  uint8_t data[16];
};

struct TimingCacheValue {
  static constexpr uint64_t kINVALID_TACTIC_HASH = UINT64_MAX;
  uint64_t tacticHash;
  float timingMSec;
};

namespace v_1_0 {
using nvinfer1::TimingCacheKey;
using nvinfer1::TimingCacheValue;
}  // namespace v_1_0

/// Tactic choices, in burnish's own format. They hold on any device, each for its own.
class ITimingCache : public INoCopy {
 public:
  ~ITimingCache() override = default;
  virtual IHostMemory* serialize() const noexcept = 0;
  virtual bool combine(const ITimingCache& other, bool ignore_mismatch) noexcept = 0;
  virtual bool reset() noexcept = 0;
  /// A cache cannot be edited, so these fail.
  virtual int64_t queryKeys(TimingCacheKey* keys, int64_t capacity) const noexcept = 0;
  virtual TimingCacheValue query(const TimingCacheKey& key) const noexcept = 0;
  virtual bool update(const TimingCacheKey& key, const TimingCacheValue& value) noexcept = 0;
};

class IBuilderConfig : public INoCopy {
 public:
  ~IBuilderConfig() override = default;
  virtual void reset() noexcept = 0;

  void setFlags(BuilderFlags flags) noexcept { settings_.flags = flags; }
  BuilderFlags getFlags() const noexcept { return settings_.flags; }
  void setFlag(BuilderFlag flag) noexcept { settings_.flags |= impl::bitOf(flag); }
  void clearFlag(BuilderFlag flag) noexcept { settings_.flags &= ~impl::bitOf(flag); }
  bool getFlag(BuilderFlag flag) const noexcept { return (getFlags() & impl::bitOf(flag)) != 0; }

  /// Only the workspace has an effect.
  virtual void setMemoryPoolLimit(MemoryPoolType pool, std::size_t bytes) noexcept = 0;
  virtual std::size_t getMemoryPoolLimit(MemoryPoolType pool) const noexcept = 0;
  void setBuilderOptimizationLevel(int32_t level) noexcept { settings_.level = level; }
  int32_t getBuilderOptimizationLevel() const noexcept { return settings_.level; }
  void setProgressMonitor(IProgressMonitor* monitor) noexcept { settings_.monitor = monitor; }
  IProgressMonitor* getProgressMonitor() const noexcept { return settings_.monitor; }

  /// Returns its number, or -1 if it is not valid.
  virtual int32_t addOptimizationProfile(const IOptimizationProfile* profile) noexcept = 0;
  virtual int32_t getNbOptimizationProfiles() const noexcept = 0;

  void setInt8Calibrator(IInt8Calibrator* calibrator) noexcept {
    settings_.calibrator = calibrator;
  }
  IInt8Calibrator* getInt8Calibrator() const noexcept { return settings_.calibrator; }
  virtual bool setCalibrationProfile(const IOptimizationProfile* profile) noexcept = 0;
  virtual const IOptimizationProfile* getCalibrationProfile() noexcept = 0;

  /// A cache of TensorRT's, or a damaged one, gives an empty cache and a warning.
  virtual ITimingCache* createTimingCache(const void* data, std::size_t size) const noexcept = 0;
  virtual bool setTimingCache(const ITimingCache& cache, bool ignore_mismatch) noexcept = 0;
  virtual const ITimingCache* getTimingCache() const noexcept = 0;

  /// An engine holds no library, so a build with these warns that they must be loaded first.
  virtual void setPluginsToSerialize(const char* const* paths, int32_t count) noexcept = 0;
  virtual const char* getPluginToSerialize(int32_t index) const noexcept = 0;
  virtual int32_t getNbPluginsToSerialize() const noexcept = 0;

  /// A build fails unless these keep their defaults.
  void setEngineCapability(EngineCapability capability) noexcept {
    settings_.capability = capability;
  }
  EngineCapability getEngineCapability() const noexcept { return settings_.capability; }
  void setRuntimePlatform(RuntimePlatform platform) noexcept { settings_.platform = platform; }
  RuntimePlatform getRuntimePlatform() const noexcept { return settings_.platform; }
  void setAlgorithmSelector(IAlgorithmSelector* selector) noexcept {
    settings_.selector = selector;
  }
  IAlgorithmSelector* getAlgorithmSelector() const noexcept { return settings_.selector; }
  void setDefaultDeviceType(DeviceType type) noexcept { settings_.device = type; }
  DeviceType getDefaultDeviceType() const noexcept { return settings_.device; }
  virtual void setDeviceType(const ILayer* layer, DeviceType type) noexcept = 0;
  virtual DeviceType getDeviceType(const ILayer* layer) const noexcept = 0;
  virtual bool isDeviceTypeSet(const ILayer* layer) const noexcept = 0;
  virtual void resetDeviceType(const ILayer* layer) noexcept = 0;
  bool canRunOnDLA(const ILayer* /*layer*/) const noexcept { return false; }
  /// Any text but an empty one fails at once.
  virtual bool setRemoteAutoTuningConfig(const char* config) noexcept = 0;
  const char* getRemoteAutoTuningConfig() const noexcept { return ""; }

  /// The rest are hints for TensorRT's tuning. They are kept, but change nothing.
  void setDLACore(int32_t core) noexcept { settings_.dla_core = core; }
  int32_t getDLACore() const noexcept { return settings_.dla_core; }
  void setAvgTimingIterations(int32_t count) noexcept { settings_.iterations = count; }
  int32_t getAvgTimingIterations() const noexcept { return settings_.iterations; }
  void setProfileStream(cudaStream_t stream) noexcept { settings_.stream = stream; }
  cudaStream_t getProfileStream() const noexcept { return settings_.stream; }
  void setProfilingVerbosity(ProfilingVerbosity verbosity) noexcept {
    settings_.verbosity = verbosity;
  }
  ProfilingVerbosity getProfilingVerbosity() const noexcept { return settings_.verbosity; }
  void setMaxAuxStreams(int32_t count) noexcept { settings_.aux_streams = count; }
  int32_t getMaxAuxStreams() const noexcept { return settings_.aux_streams; }
  void setMaxNbTactics(int32_t count) noexcept { settings_.tactics = count; }
  int32_t getMaxNbTactics() const noexcept { return settings_.tactics; }
  void setHardwareCompatibilityLevel(HardwareCompatibilityLevel level) noexcept {
    settings_.hardware = level;
  }
  HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept {
    return settings_.hardware;
  }
  bool setTacticSources(TacticSources sources) noexcept {
    return impl::keep(settings_.sources, sources);
  }
  TacticSources getTacticSources() const noexcept { return settings_.sources; }
  bool setTilingOptimizationLevel(TilingOptimizationLevel level) noexcept {
    return impl::keep(settings_.tiling, level);
  }
  TilingOptimizationLevel getTilingOptimizationLevel() const noexcept { return settings_.tiling; }
  bool setL2LimitForTiling(int64_t bytes) noexcept { return impl::keep(settings_.l2_limit, bytes); }
  int64_t getL2LimitForTiling() const noexcept { return settings_.l2_limit; }
  virtual bool setBuildRoute(const char* route) noexcept = 0;
  virtual const char* getBuildRoute() const noexcept = 0;
  const char* getAllBuildRoutes() const noexcept { return ""; }

  void setPreviewFeature(PreviewFeature feature, bool on) noexcept {
    settings_.previews =
        (settings_.previews & ~impl::bitOf(feature)) | (on ? impl::bitOf(feature) : 0);
  }
  bool getPreviewFeature(PreviewFeature feature) const noexcept {
    return (settings_.previews & impl::bitOf(feature)) != 0;
  }

  void setQuantizationFlags(QuantizationFlags flags) noexcept { settings_.quantization = flags; }
  QuantizationFlags getQuantizationFlags() const noexcept { return settings_.quantization; }
  void setQuantizationFlag(QuantizationFlag flag) noexcept {
    settings_.quantization |= impl::bitOf(flag);
  }
  void clearQuantizationFlag(QuantizationFlag flag) noexcept {
    settings_.quantization &= ~impl::bitOf(flag);
  }
  bool getQuantizationFlag(QuantizationFlag flag) const noexcept {
    return (settings_.quantization & impl::bitOf(flag)) != 0;
  }

#if BURNISH_NVINFER_8
  void setMaxWorkspaceSize(std::size_t bytes) noexcept {
    setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, bytes);
  }
  std::size_t getMaxWorkspaceSize() const noexcept {
    return getMemoryPoolLimit(MemoryPoolType::kWORKSPACE);
  }
  void setMinTimingIterations(int32_t count) noexcept { settings_.least_iterations = count; }
  int32_t getMinTimingIterations() const noexcept { return settings_.least_iterations; }
  void destroy() noexcept { delete this; }
#endif

 protected:
  void resetSettings() noexcept { settings_ = Settings(); }

 private:
  struct Settings {
    BuilderFlags flags = impl::bitOf(BuilderFlag::kTF32);
    int32_t level = 3;
    IProgressMonitor* monitor = nullptr;
    IInt8Calibrator* calibrator = nullptr;
    IAlgorithmSelector* selector = nullptr;
    EngineCapability capability = EngineCapability::kSTANDARD;
    RuntimePlatform platform = RuntimePlatform::kSAME_AS_BUILD;
    DeviceType device = DeviceType::kGPU;
    int32_t dla_core = -1;
    int32_t iterations = 1;
    int32_t least_iterations = 1;
    int32_t aux_streams = -1;
    int32_t tactics = -1;
    int64_t l2_limit = -1;
    cudaStream_t stream = nullptr;
    ProfilingVerbosity verbosity = ProfilingVerbosity::kLAYER_NAMES_ONLY;
    HardwareCompatibilityLevel hardware = HardwareCompatibilityLevel::kNONE;
    TilingOptimizationLevel tiling = TilingOptimizationLevel::kNONE;
    TacticSources sources = (1U << EnumMax<TacticSource>()) - 1;
    QuantizationFlags quantization = 0;
    uint32_t previews = 0;
  } settings_;
};

}  // namespace nvinfer1
