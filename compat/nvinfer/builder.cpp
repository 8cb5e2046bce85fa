// From a network and a config to an engine.
#include <algorithm>

#include "build_progress.h"
#include "calibrator.h"
#include "engine.h"
#include "lowering.h"

namespace burnish::compat {
namespace {

void check_strong_typing(const nv::INetworkDefinition& network, const BuildOptions& options) {
  if (!network.getFlag(nv::NetworkDefinitionCreationFlag::kSTRONGLY_TYPED)) return;
  if (!options.fp16 && !options.bf16 && !options.int8) return;
  throw Error("a strongly typed network keeps its types, which FP16, BF16 and INT8 would change",
              "leave out either STRONGLY_TYPED or those flags");
}

/// Kernels are tuned for the largest batch, as TensorRT's are.
void add_implicit_batch(const OnnxModel& model, int32_t largest, BuildOptions& options) {
  if (largest < 1)
    throw Error("the max batch size is " + std::to_string(largest), "give 1 or more");
  options.more_profiles.clear();
  for (const TensorInfo& input : model.inputs()) {
    ShapeRange range{input.shape, input.shape, input.shape};
    range.min.at(0) = 1;
    range.opt[0] = range.max[0] = largest;
    options.shapes[input.name] = range;
  }
  options.labels.emplace_back(kImplicitBatchLabel);
}

Engine build_with_cache(const OnnxModel& model, BuildOptions options, const BuilderConfig& config) {
  const TimingCache* const cache = config.getTimingCache();
  if (cache == nullptr || config.getFlag(nv::BuilderFlag::kDISABLE_TIMING_CACHE))
    return model.build(options);
  std::optional<Engine> engine;
  const bool missed = cache->lend([&](const std::string& path) {
    options.timing_cache = path;
    engine = model.build(options);
  });
  if (missed && config.getFlag(nv::BuilderFlag::kERROR_ON_TIMING_CACHE_MISS))
    throw Error("the timing cache lacked some of this network's layers",
                "build once without ERROR_ON_TIMING_CACHE_MISS");
  return *engine;
}

class Builder : public Reporting<nv::IBuilder> {
 public:
  explicit Builder(const Reporter& reporter) : Reporting(reporter), loan_(reporter.logger()) {}

  nv::ILogger* getLogger() const noexcept override { return &reporter().logger(); }
  void setGpuAllocator(nv::IGpuAllocator* allocator) noexcept override { allocator_ = allocator; }

  nv::INetworkDefinition* createNetworkV2(
      nv::NetworkDefinitionCreationFlags flags) noexcept override {
    return reporter().attempt<nv::INetworkDefinition*>(
        nullptr, [&] { return make_network(*this, reporter(), flags); });
  }
  nv::IBuilderConfig* createBuilderConfig() noexcept override {
    return new (std::nothrow) BuilderConfig(reporter());
  }
  nv::IOptimizationProfile* createOptimizationProfile() noexcept override {
    return profiles_.emplace_back(std::make_shared<OptimizationProfile>(reporter())).get();
  }

  bool isNetworkSupported(const nv::INetworkDefinition& network,
                          const nv::IBuilderConfig& config) const noexcept override {
    return reporter().succeeds([&] { prepare(network, static_cast<const BuilderConfig&>(config)); },
                               nv::ErrorCode::kINVALID_CONFIG);
  }

  nv::ICudaEngine* buildEngineWithConfig(nv::INetworkDefinition& network,
                                         nv::IBuilderConfig& config) noexcept override {
    const auto make = [&] {
      return new CudaEngine(build(network, static_cast<BuilderConfig&>(config)), reporter(),
                            allocator_);
    };
    return reporter().attempt<nv::ICudaEngine*>(nullptr, make, nv::ErrorCode::kINVALID_CONFIG);
  }

  nv::IHostMemory* buildSerializedNetwork(nv::INetworkDefinition& network,
                                          nv::IBuilderConfig& config) noexcept override {
    const std::unique_ptr<nv::ICudaEngine> engine(buildEngineWithConfig(network, config));
    if (!engine) return nullptr;
    return config.getFlag(nv::BuilderFlag::kSTRIP_PLAN)
               ? static_cast<const CudaEngine&>(*engine).serialize_stripped()
               : engine->serialize();
  }

  nv::IHostMemory* buildSerializedNetwork(nv::INetworkDefinition& /*network*/,
                                          nv::IBuilderConfig& /*config*/,
                                          nv::IHostMemory*& kernel_text) noexcept override {
    reporter().refuse("the text of kernels", "only an engine for safety has one");
    return kernel_text = nullptr;
  }

  bool buildSerializedNetworkToStream(nv::INetworkDefinition& network, nv::IBuilderConfig& config,
                                      nv::IStreamWriter& writer) noexcept override {
    const std::unique_ptr<nv::IHostMemory> plan(buildSerializedNetwork(network, config));
    return plan && reporter().succeeds([&] {
      for (std::span rest(static_cast<const char*>(plan->data()), plan->size()); !rest.empty();) {
        const int64_t written = writer.write(rest.data(), std::ssize(rest));
        if (written <= 0 || written > std::ssize(rest)) throw Error("the stream writer failed");
        rest = rest.subspan(written);
      }
    });
  }

 private:
  std::pair<OnnxModel, BuildOptions> prepare(const nv::INetworkDefinition& network,
                                             const BuilderConfig& config) const {
    BuildOptions options = config.options();
    check_strong_typing(network, options);
    OnnxModel model = lower_network(network, config, options);
    if (network.hasImplicitBatchDimension()) add_implicit_batch(model, getMaxBatchSize(), options);
    if (const std::string name = network.getName(); name != kDefaultEngineName)
      options.labels.push_back(std::string(kNameLabel) + name);
    return {std::move(model), std::move(options)};
  }

  Engine build(const nv::INetworkDefinition& network, const BuilderConfig& config) const {
    BuildProgress progress(config.getProgressMonitor());
    auto [model, options] = prepare(network, config);
    config.mention_hints();
    options.device = reporter().current_device();
    options.log = reporter().log();
    options.progress = std::bind_front(&BuildProgress::report, &progress);
    if (options.int8) {
      options.scales = find_scales(model, options, config, network.hasImplicitBatchDimension());
    } else {
      options.scales.clear();
    }
    Engine engine = build_with_cache(model, options, config);
    progress.complete();
    return engine;
  }

  LoggerLoan loan_;
  nv::IGpuAllocator* allocator_ = nullptr;
  std::vector<std::shared_ptr<OptimizationProfile>> profiles_;
};

}  // namespace
}  // namespace burnish::compat

void* createInferBuilder_INTERNAL(void* logger, int32_t version) noexcept {
  using namespace burnish::compat;
  if (logger == nullptr) return nullptr;
  nv::IBuilder* const builder =
      new (std::nothrow) Builder(Reporter(*static_cast<nv::ILogger*>(logger), version));
  return builder;
}
