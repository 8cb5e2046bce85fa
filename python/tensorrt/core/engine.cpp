// Runtimes, engines and inspectors.
#include <nanobind/stl/variant.h>

#include "shared.h"

namespace burnish::python {
namespace {

using EngineSelf = nb::pointer_and_handle<nv::ICudaEngine>;
using RuntimeSelf = nb::pointer_and_handle<nv::IRuntime>;
using Strategy = nv::ExecutionContextAllocationStrategy;
using EngineClass = nb::class_<nv::ICudaEngine>;

std::vector<nv::Dims> profile_shapes(nv::ICudaEngine& engine, const char* name, int32_t profile) {
  return each_selector(
      [&](auto selector) { return engine.getProfileShape(name, profile, selector); });
}

std::vector<Dims> profile_values(nv::ICudaEngine& engine, int32_t profile, const char* name) {
  const nv::Dims shape = raising<&nv::ICudaEngine::getTensorShape>(engine, name);
  if (!engine.isShapeInferenceIO(name)) return {};
  return each_selector([&](auto selector) {
    const int64_t* const values = engine.getProfileTensorValuesV2(name, profile, selector);
    return Dims(values, values + (values != nullptr ? count_in(shape) : 0));
  });
}

/// TensorRT 8 takes a binding by its number or by its name.
using BindingKey = std::variant<int32_t, const char*>;

int32_t binding_index(nv::ICudaEngine& engine, const BindingKey& key) {
  if (const auto* index = std::get_if<int32_t>(&key)) return *index;
  return raising<&nv::ICudaEngine::getBindingIndex>(engine, std::get<const char*>(key));
}

const char* tensor_behind(nv::ICudaEngine& engine, const BindingKey& key) {
  return raising<&nv::ICudaEngine::tensorOf>(engine, binding_index(engine, key));
}

template <auto Method>
void def_by_binding(EngineClass& type, const char* name) {
  const auto get = [](nv::ICudaEngine& engine, const BindingKey& key) {
    return raising<Method>(engine, binding_index(engine, key));
  };
  type.def(name, get, "index"_a).def(name, get, "name"_a).def(name, get, "binding"_a);
}

void define_bindings_by_index(EngineClass& type) {
  using E = nv::ICudaEngine;
  type.def_prop_ro("num_bindings", &E::getNbBindings)
      .def_prop_ro("max_batch_size", &E::getMaxBatchSize)
      .def("__getitem__", &E::getBindingIndex)
      .def("get_binding_index", &E::getBindingIndex, "name"_a)
      .def("get_binding_name", &E::getBindingName, "index"_a)
      .def(
          "get_profile_shape_input",
          [](E& engine, int32_t profile, const BindingKey& key) {
            return profile_values(engine, profile, tensor_behind(engine, key));
          },
          "profile_index"_a, "binding"_a);
  def_by_binding<&E::bindingIsInput>(type, "binding_is_input");
  def_by_binding<&E::getBindingDimensions>(type, "get_binding_shape");
  def_by_binding<&E::getBindingDataType>(type, "get_binding_dtype");
  def_by_binding<&E::getLocation>(type, "get_location");
  def_by_binding<&E::isShapeBinding>(type, "is_shape_binding");
  def_by_binding<&E::isExecutionBinding>(type, "is_execution_binding");
  def_by_binding<&E::getBindingFormat>(type, "get_binding_format");
  def_by_binding<&E::getBindingFormatDesc>(type, "get_binding_format_desc");
  def_by_binding<&E::getBindingVectorizedDim>(type, "get_binding_vectorized_dim");
  def_by_binding<&E::getBindingBytesPerComponent>(type, "get_binding_bytes_per_component");
  def_by_binding<&E::getBindingComponentsPerElement>(type, "get_binding_components_per_element");
}

int32_t name_count(const nv::ICudaEngine& engine) {
  return api8() ? engine.getNbBindings() : engine.getNbIOTensors();
}

nb::typed<nb::list, nb::str> names_of(const nv::ICudaEngine& engine) {
  nb::list names;
  for (int32_t i = 0; i < name_count(engine); ++i)
    names.append(lenient_str(engine.getBindingName(i)));
  return names;
}

void define_tensors(EngineClass& type) {
  using E = nv::ICudaEngine;
  type.def_prop_ro("num_io_tensors", &E::getNbIOTensors)
      .def("__len__", name_count)
      .def("__iter__",
           [](const E& engine) {
             return nb::typed<nb::iterator, nb::str>(nb::iter(names_of(engine)));
           })
      .def("__getitem__",
           [](const E& engine, int32_t index) {
             if (index < 0) index += name_count(engine);
             if (index < 0 || index >= name_count(engine))
               throw nb::index_error("the engine has no such tensor");
             return lenient_str(engine.getBindingName(index));
           })
      .def(
          "get_tensor_name",
          [](const E& engine, int32_t index) -> std::optional<nb::str> {
            const char* const name = engine.getIOTensorName(index);
            return name != nullptr ? std::optional(lenient_str(name)) : std::nullopt;
          },
          "index"_a)
      .def("get_tensor_mode", &E::getTensorIOMode, "name"_a)
      .def("get_tensor_shape", raising<&E::getTensorShape>, "name"_a)
      .def("get_tensor_dtype", raising<&E::getTensorDataType>, "name"_a)
      .def("get_tensor_location", raising<&E::getTensorLocation>, "name"_a)
      .def("is_shape_inference_io", raising<&E::isShapeInferenceIO>, "name"_a)
      .def("is_debug_tensor", &E::isDebugTensor, "name"_a)
      .def("get_aliased_input_tensor", &E::getAliasedInputTensor, "name"_a,
           nb::sig("def get_aliased_input_tensor(self, name: str) -> str | None"))
      .def("get_tensor_format", raising<&E::getTensorFormat>, "name"_a, "profile_index"_a = 0)
      .def("get_tensor_format_desc", raising<&E::getTensorFormatDesc>, "name"_a,
           "profile_index"_a = 0)
      .def("get_tensor_vectorized_dim", raising<&E::getTensorVectorizedDim>, "name"_a,
           "profile_index"_a = 0)
      .def("get_tensor_bytes_per_component", raising<&E::getTensorBytesPerComponent>, "name"_a,
           "profile_index"_a = 0)
      .def("get_tensor_components_per_element", raising<&E::getTensorComponentsPerElement>,
           "name"_a, "profile_index"_a = 0)
      .def_prop_ro("num_optimization_profiles", &E::getNbOptimizationProfiles)
      .def("get_tensor_profile_shape", profile_shapes, "name"_a, "profile_index"_a)
      .def("get_tensor_profile_values", profile_values, "profile_index"_a, "name"_a)
      .def(
          "get_tensor_profile_values",
          [](E& engine, const char* name, int32_t profile) {
            return profile_values(engine, profile, name);
          },
          "name"_a, "profile_index"_a)
      // It is TensorRT 8's, but programs call it with no test of the version.
      .def(
          "get_profile_shape",
          [](E& engine, int32_t profile, const BindingKey& key) {
            return profile_shapes(engine, tensor_behind(engine, key), profile);
          },
          "profile_index"_a, "binding"_a);
}

Owned<nv::IExecutionContext> create_context(EngineSelf self, Strategy strategy) {
  return owned(unlocked([&] { return self.p->createExecutionContext(strategy); }), self.h);
}

void define_engine(nb::module_& module) {
  using E = nv::ICudaEngine;
  auto type = define_class<E>(module, "ICudaEngine");
  def_error_recorder(type);
  define_tensors(type);
  if (api8()) define_bindings_by_index(type);
  type.def_prop_ro("name", [](const E& engine) { return lenient_str(engine.getName()); })
      .def_prop_ro("num_layers", &E::getNbLayers)
      .def_prop_ro("refittable", &E::isRefittable)
      .def_prop_ro("has_implicit_batch_dimension", &E::hasImplicitBatchDimension)
      .def_prop_ro("engine_capability", &E::getEngineCapability)
      .def_prop_ro("tactic_sources", &E::getTacticSources)
      .def_prop_ro("profiling_verbosity", &E::getProfilingVerbosity)
      .def_prop_ro("hardware_compatibility_level", &E::getHardwareCompatibilityLevel)
      .def_prop_ro("num_aux_streams", &E::getNbAuxStreams)
      .def_prop_ro("streamable_weights_size", &E::getStreamableWeightsSize)
      .def("get_engine_stat", &E::getEngineStat, "stat"_a)
      .def_prop_ro("device_memory_size", &E::getDeviceMemorySize)
      .def_prop_ro("device_memory_size_v2", &E::getDeviceMemorySizeV2)
      .def("get_device_memory_size_for_profile", &E::getDeviceMemorySizeForProfile,
           "profile_index"_a)
      .def("get_device_memory_size_for_profile_v2", &E::getDeviceMemorySizeForProfileV2,
           "profile_index"_a)
      .def("create_execution_context", create_context, "strategy"_a = Strategy::kSTATIC)
      .def(
          "create_execution_context",
          [](EngineSelf self, const nv::IRuntimeConfig* config) {
            return create_context(self, config != nullptr
                                            ? config->getExecutionContextAllocationStrategy()
                                            : Strategy::kSTATIC);
          },
          "runtime_config"_a.none())
      .def("create_execution_context_without_device_memory",
           [](EngineSelf self) { return create_context(self, Strategy::kUSER_MANAGED); })
      .def("create_runtime_config", &E::createRuntimeConfig)
      .def("create_engine_inspector",
           [](EngineSelf self) { return owned(self.p->createEngineInspector(), self.h); })
      .def("serialize",
           [](const E& engine) {
             return unlocked([&] { return engine.serialize(); }, Failure::raised);
           })
      .def("create_serialization_config", &E::createSerializationConfig)
      .def(
          "serialize_with_config",
          [](const E& engine, nv::ISerializationConfig& config) {
            return owned(unlocked([&] { return engine.serializeWithConfig(config); }));
          },
          "config"_a);
}

void define_inspector(nb::module_& module) {
  using I = nv::IEngineInspector;
  auto type = define_class<I>(module, "EngineInspector");
  def_error_recorder(type);
  type.def("get_layer_information", &I::getLayerInformation, "layer_index"_a, "format"_a)
      .def(
          "get_engine_information",
          [](const I& inspector, nv::LayerInformationFormat format) {
            return lenient_str(inspector.getEngineInformation(format));
          },
          "format"_a)
      .def_prop_rw(
          "execution_context", &I::getExecutionContext,
          [](nb::pointer_and_handle<I> self, const nv::IExecutionContext* context) {
            raising<&I::setExecutionContext>(*self.p, context);
            hold(self.h, "context", nb::cast(context, nb::rv_policy::reference));
          },
          nb::for_getter(nb::rv_policy::reference), nb::for_setter(nb::arg("context").none()));
}

template <class Reader>
Owned<nv::ICudaEngine> load_from(RuntimeSelf self, const Callback<Reader>& reader) {
  return owned(unlocked([&] { return self.p->deserializeCudaEngine(*reader.adapter); }), self.h);
}

void define_runtime(nb::module_& module) {
  using R = nv::IRuntime;
  auto type = define_class<R>(module, "Runtime");
  def_root(type, createInferRuntime_INTERNAL);
  type.def("deserialize_cuda_engine", load_from<nv::IStreamReader>, "stream_reader"_a)
      .def("deserialize_cuda_engine", load_from<nv::IStreamReaderV2>, "stream_reader_v2"_a)
      .def(
          "deserialize_cuda_engine",
          [](RuntimeSelf self, Bytes plan) {
            return owned(
                unlocked([&] { return self.p->deserializeCudaEngine(plan.data, plan.size); }),
                self.h);
          },
          "serialized_engine"_a)
      .def_prop_rw("DLA_core", &R::getDLACore, raising<&R::setDLACore>)
      .def_prop_rw("temporary_directory", &R::getTemporaryDirectory, &R::setTemporaryDirectory,
                   nb::for_setter(nb::arg("path").none()))
      .def_prop_rw("tempfile_control_flags", &R::getTempfileControlFlags,
                   &R::setTempfileControlFlags)
      .def_prop_rw("engine_host_code_allowed", &R::getEngineHostCodeAllowed,
                   set_switch<R, &R::setEngineHostCodeAllowed>);
}

void define_loading(nb::module_& module) {
  define_enum<Strategy>(module, "ExecutionContextAllocationStrategy");
  define_enum<nv::EngineStat>(module, "EngineStat");
  define_enum<nv::HardwareCompatibilityLevel>(module, "HardwareCompatibilityLevel");
  define_enum<nv::LayerInformationFormat>(module, "LayerInformationFormat");
  define_enum<nv::SerializationFlag>(module, "SerializationFlag");
  define_enum<nv::TempfileControlFlag>(module, "TempfileControlFlag");
  auto verbosity = define_enum<nv::ProfilingVerbosity>(module, "ProfilingVerbosity");
  if (api8()) {
    verbosity.value("DEFAULT", nv::ProfilingVerbosity::kDEFAULT)
        .value("VERBOSE", nv::ProfilingVerbosity::kVERBOSE);
  }

  auto serialization = define_class<nv::ISerializationConfig>(module, "ISerializationConfig");
  def_flags(serialization);
  define_class<nv::IRuntimeConfig>(module, "IRuntimeConfig")
      .def("set_execution_context_allocation_strategy",
           &nv::IRuntimeConfig::setExecutionContextAllocationStrategy,
           "strategy"_a = Strategy::kSTATIC)
      .def("get_execution_context_allocation_strategy",
           &nv::IRuntimeConfig::getExecutionContextAllocationStrategy);
  define_context(module);
  define_inspector(module);
  define_engine(module);
  define_runtime(module);
}

const Part kLoading(Stage::runtime, define_loading);

}  // namespace
}  // namespace burnish::python
