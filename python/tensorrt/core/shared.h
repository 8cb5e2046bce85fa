// What the bindings of builders, runtimes, engines and contexts share.
#pragma once

#include <numeric>

#include "../bindings.h"

namespace burnish::python {

inline int64_t count_in(const nv::Dims& shape) {
  const int64_t count =
      std::reduce(shape.d, shape.d + std::max(shape.nbDims, 0), int64_t{1}, std::multiplies());
  return std::max<int64_t>(count, 0);
}

/// The min, the opt and the max. A failure is raised.
template <class Get>
auto each_selector(Get get) {
  using enum nv::OptProfileSelector;
  return std::vector{or_raise([&] { return get(kMIN); }), or_raise([&] { return get(kOPT); }),
                     or_raise([&] { return get(kMAX); })};
}

template <class Class>
void def_flags(Class& type) {
  using T = typename Class::Type;
  type.def_prop_rw("flags", &T::getFlags, &T::setFlags)
      .def("set_flag", &T::setFlag, "flag"_a)
      .def("clear_flag", &T::clearFlag, "flag"_a)
      .def("get_flag", &T::getFlag, "flag"_a);
}

template <class T, void (T::*Set)(bool) noexcept>
void set_switch(T& self, Truth on) {
  (self.*Set)(on);
}

/// For a builder or a runtime, which is made from a logger.
template <class Class>
void def_root(Class& type, void* (*create)(void* logger, int32_t version) noexcept) {
  using T = typename Class::Type;
  const auto make = [create](const Callback<nv::ILogger>& logger) {
    const nb::object made = nb::cast(static_cast<T*>(create(logger.adapter, api_version())),
                                     nb::rv_policy::take_ownership);
    hold(made, "logger", logger.object);
    return nb::typed<nb::object, T>(made);
  };
  type.def(nb::new_(make), "logger"_a)
      .def_prop_ro("logger",
                   [](nb::handle_t<T> self) { return Callback<nv::ILogger>{held(self, "logger")}; })
      .def_prop_ro("num_DLA_cores", &T::getNbDLACores)
      .def_prop_rw("max_threads", &T::getMaxThreads, &T::setMaxThreads)
      .def(
          "get_plugin_registry",
          [](const T&) {
            return nb::module_::import_("burnish.tensorrt").attr("get_plugin_registry")();
          },
          nb::sig("def get_plugin_registry(self) -> IPluginRegistry"));
  def_error_recorder(type);
  def_callback<nv::IGpuAllocator>(type, "gpu_allocator", &T::setGpuAllocator);
}

void define_context(nb::module_& module);

}  // namespace burnish::python
