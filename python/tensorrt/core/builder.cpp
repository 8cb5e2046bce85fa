// Builders, configs, profiles and timing caches.
#include "nvinfer/profile.h"
#include "shared.h"

namespace burnish::python {
namespace {

using Config = nv::IBuilderConfig;
using ConfigSelf = nb::pointer_and_handle<Config>;
using BuilderSelf = nb::pointer_and_handle<nv::IBuilder>;
using ShapeProfile = nv::IOptimizationProfile;

void set_shapes(ShapeProfile& profile, const char* input, const nv::Dims& min, const nv::Dims& opt,
                const nv::Dims& max) {
  const ShapeRange range{compat::from_dims(min), compat::from_dims(opt), compat::from_dims(max)};
  compat::check_range(input, range);
  each_selector([&](auto selector) {
    return profile.setDimensions(input, selector,
                                 compat::to_dims(compat::selected(range, selector)));
  });
}

void set_values(ShapeProfile& profile, const char* input, const Dims& min, const Dims& opt,
                const Dims& max) {
  const ShapeRange range{min, opt, max};
  compat::check_range(input, range);
  each_selector([&](auto selector) {
    const Dims& values = compat::selected(range, selector);
    return profile.setShapeValuesV2(input, selector, values.data(),
                                    static_cast<int32_t>(values.size()));
  });
}

std::vector<nv::Dims> shapes_in(const ShapeProfile& profile, const char* input) {
  if (profile.getDimensions(input, nv::OptProfileSelector::kMIN).nbDims < 0) return {};
  return each_selector([&](auto selector) { return profile.getDimensions(input, selector); });
}

std::vector<Dims> values_given(const ShapeProfile& profile, const char* input) {
  const int32_t count = profile.getNbShapeValues(input);
  if (count < 0) return {};
  return each_selector([&](auto selector) {
    const int64_t* const values = profile.getShapeValuesV2(input, selector);
    return Dims(values, values + count);
  });
}

void define_profile(nb::module_& module) {
  define_class<ShapeProfile>(module, "IOptimizationProfile")
      .def("set_shape", set_shapes, "input"_a, "min"_a, "opt"_a, "max"_a)
      .def("get_shape", shapes_in, "input"_a)
      .def("set_shape_input", set_values, "input"_a, "min"_a, "opt"_a, "max"_a)
      .def("get_shape_input", values_given, "input"_a)
      .def_prop_rw("extra_memory_target", &ShapeProfile::getExtraMemoryTarget,
                   [](ShapeProfile& profile, float target) {
                     if (!profile.setExtraMemoryTarget(target))
                       throw Error("the extra memory target is not from 0 to 1");
                   })
      .def("__bool__", &ShapeProfile::isValid);
}

void define_timing_cache(nb::module_& module) {
  define_class<nv::ITimingCache>(module, "ITimingCache")
      .def("serialize", raising<&nv::ITimingCache::serialize>)
      .def(
          "combine",
          [](nv::ITimingCache& cache, const nv::ITimingCache& other, Truth ignore_mismatch) {
            return cache.combine(other, ignore_mismatch);
          },
          "input_cache"_a, "ignore_mismatch"_a = false)
      .def("reset", &nv::ITimingCache::reset);
}

void define_hints(nb::class_<Config>& type) {
  type.def_prop_rw("avg_timing_iterations", &Config::getAvgTimingIterations,
                   &Config::setAvgTimingIterations)
      .def_prop_rw("profiling_verbosity", &Config::getProfilingVerbosity,
                   &Config::setProfilingVerbosity)
      .def_prop_rw("max_aux_streams", &Config::getMaxAuxStreams, &Config::setMaxAuxStreams)
      .def_prop_rw("max_num_tactics", &Config::getMaxNbTactics, &Config::setMaxNbTactics)
      .def_prop_rw("hardware_compatibility_level", &Config::getHardwareCompatibilityLevel,
                   &Config::setHardwareCompatibilityLevel)
      .def_prop_rw("tiling_optimization_level", &Config::getTilingOptimizationLevel,
                   &Config::setTilingOptimizationLevel)
      .def_prop_rw("l2_limit_for_tiling", &Config::getL2LimitForTiling,
                   &Config::setL2LimitForTiling)
      .def_prop_rw("build_route", &Config::getBuildRoute, &Config::setBuildRoute)
      .def_prop_ro("all_build_routes", &Config::getAllBuildRoutes)
      .def_prop_rw(
          "profile_stream", [](const Config& config) { return Address{config.getProfileStream()}; },
          [](Config& config, Address stream) {
            config.setProfileStream(stream.as<cudaStream_t>());
          })
      .def("set_tactic_sources", &Config::setTacticSources, "tactic_sources"_a)
      .def("get_tactic_sources", &Config::getTacticSources)
      .def(
          "set_preview_feature",
          [](Config& config, nv::PreviewFeature feature, Truth on) {
            config.setPreviewFeature(feature, on);
          },
          "feature"_a, "enable"_a)
      .def("get_preview_feature", &Config::getPreviewFeature, "feature"_a)
      .def_prop_rw("quantization_flags", &Config::getQuantizationFlags,
                   &Config::setQuantizationFlags)
      .def("set_quantization_flag", &Config::setQuantizationFlag, "flag"_a)
      .def("clear_quantization_flag", &Config::clearQuantizationFlag, "flag"_a)
      .def("get_quantization_flag", &Config::getQuantizationFlag, "flag"_a);
  if (api8())
    type.def_prop_rw("min_timing_iterations", &Config::getMinTimingIterations,
                     &Config::setMinTimingIterations);
}

void define_targets(nb::class_<Config>& type) {
  type.def_prop_rw("engine_capability", &Config::getEngineCapability, &Config::setEngineCapability)
      .def_prop_rw("runtime_platform", &Config::getRuntimePlatform, &Config::setRuntimePlatform)
      .def_prop_rw("default_device_type", &Config::getDefaultDeviceType,
                   &Config::setDefaultDeviceType)
      .def_prop_rw("DLA_core", &Config::getDLACore, &Config::setDLACore)
      .def("set_device_type", &Config::setDeviceType, "layer"_a, "device_type"_a)
      .def("get_device_type", &Config::getDeviceType, "layer"_a)
      .def("is_device_type_set", &Config::isDeviceTypeSet, "layer"_a)
      .def("reset_device_type", &Config::resetDeviceType, "layer"_a)
      .def("can_run_on_DLA", &Config::canRunOnDLA, "layer"_a);
}

std::vector<std::string> plugin_paths(const Config& config) {
  std::vector<std::string> paths;
  for (int32_t i = 0; i < config.getNbPluginsToSerialize(); ++i)
    paths.emplace_back(config.getPluginToSerialize(i));
  return paths;
}

void set_plugin_paths(Config& config, const std::vector<std::string>& paths) {
  std::vector<const char*> pointers;
  for (const std::string& path : paths) pointers.push_back(path.c_str());
  config.setPluginsToSerialize(pointers.data(), static_cast<int32_t>(pointers.size()));
}

// Programs compute it, as in 0.5 * 2**30.
void set_pool_limit(Config& config, nv::MemoryPoolType pool, double bytes) {
  if (!(bytes >= 0)) throw Error("a memory pool's limit is negative", "give a size of 0 or more");
  config.setMemoryPoolLimit(pool, bytes < 0x1p63 ? static_cast<size_t>(bytes) : INT64_MAX);
}

void define_config(nb::module_& module) {
  auto type = define_class<Config>(module, "IBuilderConfig");
  def_flags(type);
  def_callback<nv::IInt8Calibrator>(type, "int8_calibrator", &Config::setInt8Calibrator);
  def_callback<nv::IProgressMonitor>(type, "progress_monitor", &Config::setProgressMonitor);
  define_hints(type);
  define_targets(type);
  type.def("reset",
           [](ConfigSelf self) {
             self.p->reset();
             for (const char* key : {"int8_calibrator", "progress_monitor", "timing_cache"})
               hold(self.h, key, nb::none());
           })
      .def("set_memory_pool_limit", set_pool_limit, "pool"_a, "pool_size"_a)
      .def("get_memory_pool_limit", &Config::getMemoryPoolLimit, "pool"_a)
      // It is TensorRT 8's, but Polygraphy 0.47 sets it whatever the version.
      .def_prop_rw("max_workspace_size", &Config::getMaxWorkspaceSize,
                   [](Config& config, double bytes) {
                     set_pool_limit(config, nv::MemoryPoolType::kWORKSPACE, bytes);
                   })
      .def_prop_rw("builder_optimization_level", &Config::getBuilderOptimizationLevel,
                   &Config::setBuilderOptimizationLevel)
      .def_prop_rw("plugins_to_serialize", plugin_paths, set_plugin_paths)
      .def("add_optimization_profile", &Config::addOptimizationProfile, "profile"_a)
      .def_prop_ro("num_optimization_profiles", &Config::getNbOptimizationProfiles)
      .def("set_calibration_profile", &Config::setCalibrationProfile, "profile"_a.none())
      .def("get_calibration_profile",
           [](ConfigSelf self) {
             return Owned<ShapeProfile>(nb::cast(self.p->getCalibrationProfile(),
                                                 nb::rv_policy::reference_internal, self.h));
           })
      .def(
          "create_timing_cache",
          [](ConfigSelf self, Bytes contents) {
            return owned(self.p->createTimingCache(contents.data, contents.size),
                         held(self.h, "parent"));
          },
          "serialized_timing_cache"_a)
      .def(
          "set_timing_cache",
          [](ConfigSelf self, nb::pointer_and_handle<nv::ITimingCache> cache,
             Truth ignore_mismatch) {
            hold(self.h, "timing_cache", cache.h);
            return self.p->setTimingCache(*cache.p, ignore_mismatch);
          },
          "cache"_a, "ignore_mismatch"_a = false)
      .def("get_timing_cache", [](nb::handle_t<Config> self) {
        return Owned<nv::ITimingCache>(held(self, "timing_cache"));
      });
}

Owned<nv::ICudaEngine> build_engine(BuilderSelf self, nv::INetworkDefinition& network,
                                    Config& config) {
  return owned(unlocking<&nv::IBuilder::buildEngineWithConfig>(*self.p, network, config), self.h);
}

void define_builder(nb::module_& module) {
  using B = nv::IBuilder;
  auto type = define_class<B>(module, "Builder");
  def_root(type, createInferBuilder_INTERNAL);
  if (api8()) type.def_prop_rw("max_batch_size", &B::getMaxBatchSize, &B::setMaxBatchSize);
  type.def(
          "create_network",
          [](BuilderSelf self, uint32_t flags) {
            return owned(self.p->createNetworkV2(flags), self.h);
          },
          "flags"_a = 0)
      .def("create_builder_config",
           [](BuilderSelf self) { return owned(self.p->createBuilderConfig(), self.h); })
      .def("create_optimization_profile", &B::createOptimizationProfile,
           nb::rv_policy::reference_internal)
      .def("build_engine_with_config", build_engine, "network"_a, "config"_a)
      .def("build_engine", build_engine, "network"_a, "config"_a)
      .def(
          "build_serialized_network",
          [](B& builder, nv::INetworkDefinition& network, Config& config) {
            return owned(unlocked([&] { return builder.buildSerializedNetwork(network, config); }));
          },
          "network"_a, "config"_a)
      .def(
          "build_serialized_network_to_stream",
          [](B& builder, nv::INetworkDefinition& network, Config& config,
             const Callback<nv::IStreamWriter>& writer) {
            return unlocking<&B::buildSerializedNetworkToStream>(builder, network, config,
                                                                 *writer.adapter);
          },
          "network"_a, "config"_a, "writer"_a)
      .def("is_network_supported", unlocking<&B::isNetworkSupported>, "network"_a, "config"_a)
      .def("reset",
           [](BuilderSelf self) {
             self.p->reset();
             hold(self.h, "gpu_allocator", nb::none());
           })
      .def_prop_ro("platform_has_fast_fp16", &B::platformHasFastFp16)
      .def_prop_ro("platform_has_fast_int8", &B::platformHasFastInt8)
      .def_prop_ro("platform_has_tf32", &B::platformHasTf32)
      .def_prop_ro("max_DLA_batch_size", &B::getMaxDLABatchSize);
}

void define_building(nb::module_& module) {
  const size_t flags = api8() ? compat::kEnumLimit : nv::EnumMax<nv::BuilderFlag>();
  define_enum<nv::BuilderFlag>(module, "BuilderFlag", flags)
      .value("WEIGHTLESS", nv::BuilderFlag::kWEIGHTLESS);
  define_enum<nv::CalibrationAlgoType>(module, "CalibrationAlgoType");
  define_enum<nv::DeviceType>(module, "DeviceType");
  define_enum<nv::MemoryPoolType>(module, "MemoryPoolType");
  define_enum<nv::PreviewFeature>(module, "PreviewFeature");
  define_enum<nv::QuantizationFlag>(module, "QuantizationFlag");
  define_enum<nv::RuntimePlatform>(module, "RuntimePlatform");
  define_enum<nv::TacticSource>(module, "TacticSource");
  define_enum<nv::TilingOptimizationLevel>(module, "TilingOptimizationLevel");
  define_profile(module);
  define_timing_cache(module);
  define_config(module);
  define_builder(module);
  module.attr("_version") = api8() ? "8.6.1" : "10.16.0";
}

const Part kBuilding(Stage::builder, define_building);

}  // namespace
}  // namespace burnish::python
