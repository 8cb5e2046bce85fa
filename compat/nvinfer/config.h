#pragma once

#include "profile.h"
#include "timing_cache.h"

namespace burnish::compat {

class BuilderConfig : public nv::IBuilderConfig {
 public:
  explicit BuilderConfig(Reporter reporter) : reporter_(std::move(reporter)) {}

  void reset() noexcept override;
  void setMemoryPoolLimit(nv::MemoryPoolType pool, size_t bytes) noexcept override;
  size_t getMemoryPoolLimit(nv::MemoryPoolType pool) const noexcept override;

  int32_t addOptimizationProfile(const nv::IOptimizationProfile* profile) noexcept override;
  int32_t getNbOptimizationProfiles() const noexcept override {
    return static_cast<int32_t>(state_.profiles.size());
  }
  bool setCalibrationProfile(const nv::IOptimizationProfile* profile) noexcept override;
  const nv::IOptimizationProfile* getCalibrationProfile() noexcept override {
    return state_.calibration_profile.get();
  }

  nv::ITimingCache* createTimingCache(const void* data, size_t size) const noexcept override;
  bool setTimingCache(const nv::ITimingCache& cache, bool ignore_mismatch) noexcept override;
  const TimingCache* getTimingCache() const noexcept override { return state_.timing_cache.get(); }

  void setPluginsToSerialize(const char* const* paths, int32_t count) noexcept override;
  const char* getPluginToSerialize(int32_t index) const noexcept override;
  int32_t getNbPluginsToSerialize() const noexcept override {
    return static_cast<int32_t>(state_.plugins.size());
  }

  void setDeviceType(const nv::ILayer* layer, nv::DeviceType type) noexcept override {
    state_.devices[layer] = type;
  }
  nv::DeviceType getDeviceType(const nv::ILayer* layer) const noexcept override;
  bool isDeviceTypeSet(const nv::ILayer* layer) const noexcept override {
    return state_.devices.contains(layer);
  }
  void resetDeviceType(const nv::ILayer* layer) noexcept override { state_.devices.erase(layer); }

  bool setRemoteAutoTuningConfig(const char* config) noexcept override;
  bool setBuildRoute(const char* route) noexcept override;
  const char* getBuildRoute() const noexcept override { return state_.route.c_str(); }

  /// Throws an Error if the config asks for what cannot be honoured.
  BuildOptions options() const;
  /// Empty if there is none.
  Profile calibration_ranges() const;
  /// Tells the logger of what is accepted, but has no effect.
  void mention_hints() const;

 private:
  using SharedProfile = std::shared_ptr<const OptimizationProfile>;

  void refuse_what_is_lacking() const;

  Reporter reporter_;
  struct State {
    std::map<nv::MemoryPoolType, size_t> pools;
    std::vector<SharedProfile> profiles;
    SharedProfile calibration_profile;
    std::unique_ptr<TimingCache> timing_cache;
    std::vector<std::string> plugins;
    std::map<const nv::ILayer*, nv::DeviceType> devices;
    std::string route;
  } state_;
};

}  // namespace burnish::compat
