// From a config to burnish's build options.
#include "config.h"

#include <algorithm>

#include "enum_names.h"

namespace burnish::compat {
namespace {

constexpr size_t kNoLimit = INT64_MAX;
constexpr int kHighestLevel = 5;

/// With what each asks for.
constexpr std::pair<nv::BuilderFlag, const char*> kRefusedFlags[] = {
    {nv::BuilderFlag::kWEIGHT_STREAMING, "weight streaming"},
    {nv::BuilderFlag::kSAFETY_SCOPE, "safety certification"},
    {nv::BuilderFlag::kDISTRIBUTIVE_INDEPENDENCE, "the same rounding in every row"},
};

constexpr nv::BuilderFlag kHintFlags[] = {
    nv::BuilderFlag::kDEBUG,
    nv::BuilderFlag::kGPU_FALLBACK,
    nv::BuilderFlag::kDIRECT_IO,
    nv::BuilderFlag::kREJECT_EMPTY_ALGORITHMS,
    nv::BuilderFlag::kVERSION_COMPATIBLE,
    nv::BuilderFlag::kEXCLUDE_LEAN_RUNTIME,
    nv::BuilderFlag::kDISABLE_COMPILATION_CACHE,
    nv::BuilderFlag::kFP8,
    nv::BuilderFlag::kINT4,
    nv::BuilderFlag::kFP4,
    nv::BuilderFlag::kSTRICT_NANS,
    nv::BuilderFlag::kMONITOR_MEMORY,
    nv::BuilderFlag::kEDITABLE_TIMING_CACHE,
    nv::BuilderFlag::kENABLE_TACTIC_HEURISTIC,
};

std::shared_ptr<const OptimizationProfile> share_valid(const nv::IOptimizationProfile* given) {
  if (given == nullptr) throw Error("the profile is null", "give one that the builder has made");
  const auto& profile = static_cast<const OptimizationProfile&>(*given);
  profile.ranges();
  return profile.shared_from_this();
}

}  // namespace

void BuilderConfig::reset() noexcept {
  resetSettings();
  state_ = {};
}

void BuilderConfig::setMemoryPoolLimit(nv::MemoryPoolType pool, size_t bytes) noexcept {
  state_.pools[pool] = bytes;
}

size_t BuilderConfig::getMemoryPoolLimit(nv::MemoryPoolType pool) const noexcept {
  if (const auto found = state_.pools.find(pool); found != state_.pools.end()) return found->second;
  return enum_name(pool).starts_with("DLA") ? 0 : kNoLimit;
}

int32_t BuilderConfig::addOptimizationProfile(const nv::IOptimizationProfile* profile) noexcept {
  return reporter_.attempt(-1, [&] {
    state_.profiles.push_back(share_valid(profile));
    return getNbOptimizationProfiles() - 1;
  });
}

bool BuilderConfig::setCalibrationProfile(const nv::IOptimizationProfile* profile) noexcept {
  return reporter_.succeeds(
      [&] { state_.calibration_profile = profile != nullptr ? share_valid(profile) : nullptr; });
}

nv::ITimingCache* BuilderConfig::createTimingCache(const void* data, size_t size) const noexcept {
  return reporter_.attempt<nv::ITimingCache*>(nullptr, [&] {
    return new TimingCache({static_cast<const char*>(data), data != nullptr ? size : 0}, reporter_);
  });
}

bool BuilderConfig::setTimingCache(const nv::ITimingCache& cache,
                                   bool /*ignore_mismatch*/) noexcept {
  if (&cache != getTimingCache())
    state_.timing_cache = std::make_unique<TimingCache>(static_cast<const TimingCache*>(&cache));
  return true;
}

void BuilderConfig::setPluginsToSerialize(const char* const* paths, int32_t count) noexcept {
  reporter_.succeeds([&] {
    std::vector<std::string> plugins;
    for (int32_t i = 0; paths != nullptr && i < count; ++i)
      plugins.push_back(checked_name(paths[i]));
    state_.plugins = std::move(plugins);
  });
}

const char* BuilderConfig::getPluginToSerialize(int32_t index) const noexcept {
  return index >= 0 && index < getNbPluginsToSerialize() ? state_.plugins[index].c_str() : nullptr;
}

nv::DeviceType BuilderConfig::getDeviceType(const nv::ILayer* layer) const noexcept {
  return isDeviceTypeSet(layer) ? state_.devices.at(layer) : getDefaultDeviceType();
}

bool BuilderConfig::setRemoteAutoTuningConfig(const char* config) noexcept {
  return config == nullptr || *config == '\0' ||
         reporter_.refuse("remote tuning", "kernels are timed on the GPU that builds",
                          "load the engine on the other machine, and save it there");
}

bool BuilderConfig::setBuildRoute(const char* route) noexcept {
  state_.route = route != nullptr ? route : "";
  return true;
}

void BuilderConfig::refuse_what_is_lacking() const {
  for (const auto& [flag, feature] : kRefusedFlags) {
    if (!getFlag(flag)) continue;
    throw Error("the flag " + enum_name(flag) + " asks for " + feature + ", which burnish lacks",
                "leave the flag out");
  }
  const auto is_on_dla = [](const auto& entry) { return entry.second == nv::DeviceType::kDLA; };
  if (getDefaultDeviceType() == nv::DeviceType::kDLA ||
      std::ranges::any_of(state_.devices, is_on_dla))
    throw Error("burnish does not run on a DLA", "build for the GPU");
  if (getEngineCapability() != nv::EngineCapability::kSTANDARD)
    throw Error("burnish lacks the engine capability " + enum_name(getEngineCapability()),
                "use STANDARD");
  if (getRuntimePlatform() != nv::RuntimePlatform::kSAME_AS_BUILD)
    throw Error("burnish does not run on " + enum_name(getRuntimePlatform()), "use SAME_AS_BUILD");
  if (getAlgorithmSelector() != nullptr)
    throw Error("burnish has no algorithm selectors",
                "to repeat a build's choices, use a timing cache");
}

BuildOptions BuilderConfig::options() const {
  using enum nv::BuilderFlag;
  refuse_what_is_lacking();
  BuildOptions options{.fp16 = getFlag(kFP16),
                       .bf16 = getFlag(kBF16),
                       .tf32 = getFlag(kTF32),
                       .int8 = getFlag(kINT8),
                       .optimization_level = std::min(getBuilderOptimizationLevel(), kHighestLevel),
                       .sparse_weights = getFlag(kSPARSE_WEIGHTS)};
  if (const size_t workspace = getMemoryPoolLimit(nv::MemoryPoolType::kWORKSPACE);
      workspace < kNoLimit)
    options.workspace = workspace;
  for (size_t i = 0; i < state_.profiles.size(); ++i)
    (i == 0 ? options.shapes : options.more_profiles.emplace_back()) = state_.profiles[i]->ranges();
  return options;
}

Profile BuilderConfig::calibration_ranges() const {
  return state_.calibration_profile ? state_.calibration_profile->ranges() : Profile();
}

void BuilderConfig::mention_hints() const {
  for (const nv::BuilderFlag flag : kHintFlags) {
    if (getFlag(flag))
      reporter_.say(Level::kINFO, "the flag " + enum_name(flag) + " has no effect");
  }
  for (const std::string& path : state_.plugins)
    reporter_.say(Level::kWARNING,
                  "the engine will not hold " + path + ", so load that before the engine");
}

}  // namespace burnish::compat
