// Execution contexts. A call that fails gives False, with the reason in the log, unless it raises
// in TensorRT too.
#include "shared.h"

namespace burnish::python {
namespace {

using Execution = nv::IExecutionContext;
using ContextSelf = nb::pointer_and_handle<Execution>;
using Addresses = std::vector<Address>;

/// The library reads one for each binding. Spare ones are ignored, and a null one is reported.
template <class Run>
bool run_with(Execution& context, const Addresses& given, Run run) {
  std::vector<void*> bindings(std::max<size_t>(given.size(), context.getEngine().getNbBindings()));
  for (size_t i = 0; i < given.size(); ++i) bindings[i] = given[i].pointer;
  return unlocked([&] { return run(bindings.data()); });
}

std::vector<std::string> infer_shapes(Execution& context) {
  std::vector<const char*> names(context.getEngine().getNbIOTensors());
  names.resize(
      raising<&Execution::inferShapes>(context, static_cast<int32_t>(names.size()), names.data()));
  return {names.begin(), names.end()};
}

void set_device_memory(ContextSelf self, Address memory, int64_t size) {
  const bool taken = unlocked([&] {
    self.p->setDeviceMemoryV2(memory.pointer, size);
    return !compat::take_failure();
  });
  if (taken) hold(self.h, "device_memory", nb::cast(memory));
}

int64_t values_in(Execution& context, int32_t binding) {
  return count_in(raising<&Execution::getBindingDimensions>(context, binding));
}

void define_runs_by_index(nb::class_<Execution>& type) {
  type.def(
          "execute",
          [](Execution& context, int32_t batch, const Addresses& addresses) {
            return run_with(context, addresses,
                            [&](void** bindings) { return context.execute(batch, bindings); });
          },
          "batch_size"_a = 1, "bindings"_a = Addresses())
      .def(
          "execute_async",
          [](Execution& context, int32_t batch, const Addresses& addresses, Address stream,
             Address consumed) {
            auto* event = consumed.as<cudaEvent_t>();
            return run_with(context, addresses, [&](void** bindings) {
              return context.enqueue(batch, bindings, stream.as<cudaStream_t>(),
                                     event != nullptr ? &event : nullptr);
            });
          },
          "batch_size"_a = 1, "bindings"_a = Addresses(), "stream_handle"_a.none() = 0,
          "input_consumed"_a = nb::none())
      .def(
          "execute_async_v2",
          [](Execution& context, const Addresses& addresses, Address stream, Address consumed) {
            auto* event = consumed.as<cudaEvent_t>();
            return run_with(context, addresses, [&](void** bindings) {
              return context.enqueueV2(bindings, stream.as<cudaStream_t>(),
                                       event != nullptr ? &event : nullptr);
            });
          },
          "bindings"_a, "stream_handle"_a.none(), "input_consumed"_a = nb::none())
      .def_prop_rw("active_optimization_profile", &Execution::getOptimizationProfile,
                   raising<&Execution::setOptimizationProfile>)
      .def("set_binding_shape", &Execution::setBindingDimensions, "binding"_a, "shape"_a)
      .def("get_binding_shape", raising<&Execution::getBindingDimensions>, "binding"_a)
      .def("get_strides", raising<&Execution::getStrides>, "binding"_a)
      .def(
          "set_shape_input",
          [](Execution& context, int32_t binding, const std::vector<int32_t>& values) {
            if (std::ssize(values) != values_in(context, binding))
              throw nb::value_error("the binding holds another number of values");
            return context.setInputShapeBinding(binding, values.data());
          },
          "binding"_a, "shape"_a)
      .def(
          "get_shape",
          [](Execution& context, int32_t binding) {
            std::vector<int32_t> values(values_in(context, binding));
            raising<&Execution::getShapeBinding>(context, binding, values.data());
            return values;
          },
          "binding"_a);
}

void define_shapes_and_addresses(nb::class_<Execution>& type) {
  type.def(
          "set_optimization_profile_async",
          [](Execution& context, int32_t profile, Address stream) {
            return raising<&Execution::setOptimizationProfileAsync>(context, profile,
                                                                    stream.as<cudaStream_t>());
          },
          "profile_index"_a, "stream_handle"_a.none())
      .def("set_input_shape", &Execution::setInputShape, "name"_a, "shape"_a)
      .def_prop_ro("all_binding_shapes_specified", &Execution::allInputDimensionsSpecified)
      .def_prop_ro("all_shape_inputs_specified", &Execution::allInputShapesSpecified)
      .def("infer_shapes", infer_shapes)
      .def("get_tensor_shape", raising<&Execution::getTensorShape>, "name"_a)
      .def("get_tensor_strides", raising<&Execution::getTensorStrides>, "name"_a)
      .def("get_max_output_size", raising<&Execution::getMaxOutputSize>, "name"_a)
      .def(
          "set_tensor_address",
          [](Execution& context, const char* name, Address memory) {
            return context.setTensorAddress(name, memory.pointer);
          },
          "name"_a, "memory"_a.none())
      .def(
          "get_tensor_address",
          [](const Execution& context, const char* name) {
            return Address{const_cast<void*>(context.getTensorAddress(name))};
          },
          "name"_a)
      .def(
          "set_output_allocator",
          [](ContextSelf self, const std::string& name,
             const Callback<nv::IOutputAllocator>& allocator) {
            if (!self.p->setOutputAllocator(name.c_str(), allocator.adapter)) return false;
            hold(self.h, "allocator of " + name, allocator.object);
            return true;
          },
          "name"_a, "output_allocator"_a.none())
      .def(
          "get_output_allocator",
          [](nb::handle_t<Execution> self, const std::string& name) {
            return std::optional(
                Callback<nv::IOutputAllocator>{held(self, "allocator of " + name)});
          },
          "name"_a)
      .def("set_device_memory", set_device_memory, "memory"_a.none(), "size"_a)
      .def_prop_rw(
          "device_memory",
          [](nb::handle_t<Execution> self) {
            return nb::cast<Address>(held(self, "device_memory"));
          },
          [](ContextSelf self, Address memory) {
            set_device_memory(self, memory, self.p->getEngine().getDeviceMemorySizeV2());
          },
          nb::for_setter(nb::arg("memory").none()))
      .def("update_device_memory_size_for_shapes", &Execution::updateDeviceMemorySizeForShapes);
}

}  // namespace

void define_context(nb::module_& module) {
  auto type = define_class<Execution>(module, "IExecutionContext");
  def_error_recorder(type);
  def_callback<nv::IProfiler>(type, "profiler", &Execution::setProfiler);
  def_callback<nv::IGpuAllocator>(type, "temporary_allocator",
                                  &Execution::setTemporaryStorageAllocator);
  define_shapes_and_addresses(type);
  if (api8()) {
    define_runs_by_index(type);
  } else {
    type.def_prop_ro("active_optimization_profile", &Execution::getOptimizationProfile);
  }
  type.def_prop_ro("engine", &Execution::getEngine, nb::rv_policy::reference)
      .def_prop_rw("name", &Execution::getName, &Execution::setName)
      .def("get_runtime_config", &Execution::getRuntimeConfig, nb::rv_policy::reference_internal)
      .def(
          "execute_async_v3",
          [](Execution& context, Address stream) {
            return unlocking<&Execution::enqueueV3>(context, stream.as<cudaStream_t>());
          },
          "stream_handle"_a.none())
      .def(
          "execute_v2",
          [](Execution& context, const Addresses& addresses) {
            return run_with(context, addresses,
                            [&](void** bindings) { return context.executeV2(bindings); });
          },
          "bindings"_a)
      .def(
          "set_input_consumed_event",
          [](Execution& context, Address event) {
            return context.setInputConsumedEvent(event.as<cudaEvent_t>());
          },
          "event"_a.none())
      .def("get_input_consumed_event",
           [](const Execution& context) { return Address{context.getInputConsumedEvent()}; })
      .def_prop_rw("debug_sync", &Execution::getDebugSync,
                   set_switch<Execution, &Execution::setDebugSync>)
      .def_prop_rw("enqueue_emits_profile", &Execution::getEnqueueEmitsProfile,
                   set_switch<Execution, &Execution::setEnqueueEmitsProfile>)
      .def("report_to_profiler", unlocking<&Execution::reportToProfiler>)
      .def_prop_rw("persistent_cache_limit", &Execution::getPersistentCacheLimit,
                   &Execution::setPersistentCacheLimit)
      .def_prop_rw("nvtx_verbosity", &Execution::getNvtxVerbosity, &Execution::setNvtxVerbosity)
      .def(
          "set_aux_streams",
          [](Execution& context, const Addresses&) { context.setAuxStreams(nullptr, 0); },
          "aux_streams"_a);
}

}  // namespace burnish::python
