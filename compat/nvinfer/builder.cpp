// From a network and a config to burnish's build options.
#include <algorithm>

#include "burnish/calibration.h"
#include "lowering.h"
#include "network.h"

namespace burnish::compat {
namespace {

class OptimizationProfile : public nv::IOptimizationProfile {
 public:
  explicit OptimizationProfile(Reporter reporter) : reporter_(reporter) {}
  ~OptimizationProfile() override = default;

  bool setDimensions(const char* name, nv::OptProfileSelector selector,
                     const nv::Dims& dims) noexcept override {
    return reporter_.succeeds([&] {
      Dims sizes = from_dims(dims);
      selected(ranges[checked_name(name)], selector) = std::move(sizes);
    });
  }

  nv::Dims getDimensions(const char* name,
                         nv::OptProfileSelector selector) const noexcept override {
    const auto found = ranges.find(name != nullptr ? name : "");
    return found == ranges.end() ? kInvalidDims : to_dims(selected(found->second, selector));
  }

  bool setShapeValues(const char* name, nv::OptProfileSelector selector, const int32_t* values,
                      int32_t count) noexcept override {
    return set_values(name, selector, values, count);
  }

  bool setShapeValuesV2(const char* name, nv::OptProfileSelector selector, const int64_t* values,
                        int32_t count) noexcept override {
    return set_values(name, selector, values, count);
  }

  bool isValid() const noexcept override {
    return std::ranges::all_of(ranges, [](const auto& entry) {
      const ShapeRange& range = entry.second;
      return std::ranges::equal(range.min, range.opt, std::less_equal()) &&
             std::ranges::equal(range.opt, range.max, std::less_equal());
    });
  }

  Profile ranges;

 private:
  template <class Integer>
  bool set_values(const char* name, nv::OptProfileSelector selector, const Integer* values,
                  int32_t count) {
    nv::Dims dims{values != nullptr ? count : -1, {}};
    std::copy_n(values, std::clamp<int32_t>(dims.nbDims, 0, nv::Dims::MAX_DIMS), dims.d);
    return setDimensions(name, selector, dims);
  }

  Reporter reporter_;
};

class BuilderConfig : public nv::IBuilderConfig {
 public:
  explicit BuilderConfig(Reporter reporter) : reporter_(reporter) {}

  void setFlags(nv::BuilderFlags flags) noexcept override { flags_ = flags; }
  nv::BuilderFlags getFlags() const noexcept override { return flags_; }
  void setMemoryPoolLimit(nv::MemoryPoolType /*pool*/, size_t bytes) noexcept override {
    workspace = bytes;
  }
  size_t getMemoryPoolLimit(nv::MemoryPoolType /*pool*/) const noexcept override {
    return workspace.value_or(SIZE_MAX);
  }
  void setBuilderOptimizationLevel(int32_t level) noexcept override { optimization_level = level; }
  void setInt8Calibrator(nv::IInt8Calibrator* given) noexcept override { calibrator = given; }

  int32_t addOptimizationProfile(const nv::IOptimizationProfile* profile) noexcept override {
    return reporter_.attempt(-1, [&] {
      profiles.push_back(ranges_of(profile));
      return getNbOptimizationProfiles() - 1;
    });
  }

  int32_t getNbOptimizationProfiles() const noexcept override {
    return static_cast<int32_t>(profiles.size());
  }

  bool setCalibrationProfile(const nv::IOptimizationProfile* profile) noexcept override {
    return reporter_.succeeds([&] { calibration_profile = ranges_of(profile); });
  }

  std::optional<size_t> workspace;
  int optimization_level = BuildOptions().optimization_level;
  std::vector<Profile> profiles;
  std::optional<Profile> calibration_profile;
  nv::IInt8Calibrator* calibrator = nullptr;

 private:
  static const Profile& ranges_of(const nv::IOptimizationProfile* profile) {
    if (profile == nullptr || !profile->isValid())
      throw Error("the profile is not valid", "set min <= opt <= max, all of one rank");
    return static_cast<const OptimizationProfile*>(profile)->ranges;
  }

  Reporter reporter_;
  nv::BuilderFlags flags_ = 1U << static_cast<uint32_t>(nv::BuilderFlag::kTF32);
};

BuildOptions options_for(const Network& network, const BuilderConfig& config) {
  using enum nv::BuilderFlag;
  if (config.getFlag(kREFIT) || config.getFlag(kSAFETY_SCOPE))
    throw Error("burnish lacks what kREFIT and kSAFETY_SCOPE ask for", "leave those flags out");
  BuildOptions options{.fp16 = config.getFlag(kFP16),
                       .bf16 = config.getFlag(kBF16),
                       .tf32 = config.getFlag(kTF32),
                       .int8 = config.getFlag(kINT8),
                       .workspace = config.workspace,
                       .optimization_level = config.optimization_level};
  constexpr auto kStrong =
      static_cast<uint32_t>(nv::NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
  if ((network.flags >> kStrong & 1U) != 0 && (options.fp16 || options.bf16 || options.int8)) {
    throw Error(
        "a strongly typed network keeps its types, which kFP16, kBF16 and kINT8 would change",
        "leave out either kSTRONGLY_TYPED or those flags");
  }
  if (!config.profiles.empty()) {
    options.shapes = config.profiles[0];
    options.more_profiles.assign(config.profiles.begin() + 1, config.profiles.end());
  }
  return options;
}

std::optional<Batch> next_batch(nv::IInt8Calibrator& calibrator, const Engine& observer) {
  const std::vector<TensorInfo>& inputs = observer.inputs();
  std::vector<void*> addresses(inputs.size());
  std::vector<const char*> names(inputs.size());
  std::ranges::transform(inputs, names.begin(), [](const auto& info) { return info.name.c_str(); });
  if (!calibrator.getBatch(addresses.data(), names.data(), static_cast<int32_t>(names.size())))
    return std::nullopt;
  Batch batch;
  for (size_t i = 0; i < inputs.size(); ++i)
    batch[inputs[i].name] = {inputs[i].type, inputs[i].range.opt, addresses[i]};
  return batch;
}

std::map<std::string, float> find_scales(const OnnxModel& model, const BuilderConfig& config,
                                         BuildOptions options) {
  const auto quantizes = [](const OnnxNode& node) {
    return node.op_type.ends_with("uantizeLinear");
  };
  if (std::ranges::any_of(model.nodes(), quantizes)) return {};
  if (config.calibrator == nullptr) {
    throw Error("kINT8 has no scales: there is no calibrator or Q/DQ node",
                "call setInt8Calibrator, or leave the flag out");
  }
  nv::IInt8Calibrator& calibrator = *config.calibrator;
  size_t length = 0;
  const void* const cached = calibrator.readCalibrationCache(length);
  if (cached != nullptr && length > 0)
    return parse_calibration_cache({static_cast<const char*>(cached), length});

  options.calibrating = true;
  options.fp16 = options.bf16 = false;
  options.optimization_level = 0;
  options.more_profiles.clear();
  for (const auto& [name, range] : config.calibration_profile.value_or(Profile()))
    options.shapes[name] = range;
  const Engine observer = model.build(options);
  using enum nv::CalibrationAlgoType;
  const nv::CalibrationAlgoType algorithm = calibrator.getAlgorithm();
  const auto method = algorithm == kMINMAX_CALIBRATION   ? CalibrationMethod::minmax
                      : algorithm == kLEGACY_CALIBRATION ? CalibrationMethod::percentile
                                                         : CalibrationMethod::entropy;
  auto scales = calibrate(observer, [&] { return next_batch(calibrator, observer); }, method);
  const std::string cache = format_calibration_cache(scales, method);
  calibrator.writeCalibrationCache(cache.data(), cache.size());
  return scales;
}

class Builder : public nv::IBuilder {
 public:
  explicit Builder(nv::ILogger& logger) : reporter_(logger) {}

  nv::INetworkDefinition* createNetworkV2(
      nv::NetworkDefinitionCreationFlags flags) noexcept override {
    return make_network(*this, reporter_, flags);
  }
  nv::IBuilderConfig* createBuilderConfig() noexcept override {
    return new (std::nothrow) BuilderConfig(reporter_);
  }
  nv::IOptimizationProfile* createOptimizationProfile() noexcept override {
    return &profiles_.emplace_back(reporter_);
  }

  nv::IHostMemory* buildSerializedNetwork(nv::INetworkDefinition& network,
                                          nv::IBuilderConfig& config) noexcept override {
    const std::unique_ptr<nv::ICudaEngine> engine(buildEngineWithConfig(network, config));
    return engine ? engine->serialize() : nullptr;
  }

  nv::ICudaEngine* buildEngineWithConfig(nv::INetworkDefinition& network,
                                         nv::IBuilderConfig& config) noexcept override {
    return reporter_.attempt<nv::ICudaEngine*>(nullptr, [&] {
      return make_engine(build(static_cast<Network&>(network), static_cast<BuilderConfig&>(config)),
                         reporter_);
    });
  }

 private:
  Engine build(const Network& network, const BuilderConfig& config) const {
    BuildOptions options = options_for(network, config);
    const OnnxModel model = lower_network(network, config, options);
    options.device = reporter_.current_device();
    options.log = reporter_.log();
    if (options.int8) options.scales = find_scales(model, config, options);
    return model.build(options);
  }

  Reporter reporter_;
  std::deque<OptimizationProfile> profiles_;
};

}  // namespace
}  // namespace burnish::compat

nvinfer1::IBuilder* nvinfer1::createInferBuilder(ILogger& logger) noexcept {
  return new (std::nothrow) burnish::compat::Builder(logger);
}
