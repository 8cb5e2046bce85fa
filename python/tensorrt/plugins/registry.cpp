// The registry, and what plugins share through it.
#include <NvInferPlugin.h>

#include "shared.h"

namespace burnish::python {
namespace {

/// The registry's own class cannot be destroyed, which a bound class must allow.
struct RegistryHandle {};
struct LibraryHandle {
  void* library;
};

nv::IPluginRegistry& the_registry() { return *getPluginRegistry(); }

class PythonResource final : public nv::IPluginResource {
 public:
  explicit PythonResource(nb::handle object) : python(object) {}

  nv::APILanguage getAPILanguage() const noexcept override { return nv::APILanguage::kPYTHON; }
  int32_t release() noexcept override {
    return status_of([&] { python.call("release"); });
  }
  nv::IPluginResource* clone() noexcept override {
    return in_python<nv::IPluginResource*>(
        nullptr, [&] { return new PythonResource(python.call("clone")); });
  }

  Kept python;
};

nb::object acquire_resource(RegistryHandle /*self*/, const char* key, nb::handle resource) {
  PythonResource offered(resource);
  nv::IPluginResource* shared =
      or_raise([&] { return the_registry().acquirePluginResource(key, &offered); });
  if (shared->getAPILanguage() == nv::APILanguage::kPYTHON)
    return nb::borrow(static_cast<PythonResource*>(shared)->python.get());
  the_registry().releasePluginResource(key);
  throw Error(std::string("the resource '") + key + "' is one of C++", "use another key");
}

template <class Creator>
nb::list write_creators(Creator* const* (nv::IPluginRegistry::*list)(int32_t*) const noexcept) {
  int32_t count = 0;
  Creator* const* creators = (the_registry().*list)(&count);
  nb::list all;
  for (Creator* creator : listed(creators, count)) all.append(write_creator(creator));
  return all;
}

void bind_lookups(nb::class_<RegistryHandle>& type) {
  using Self = RegistryHandle;
  const auto all = [](Self) { return write_creators(&nv::IPluginRegistry::getAllCreators); };
  type.def_prop_ro("all_creators", all)
      .def_prop_ro("all_creators_recursive", all)
      .def_prop_ro("plugin_creator_list",
                   [](Self) { return write_creators(&nv::IPluginRegistry::getPluginCreatorList); })
      .def(
          "get_creator",
          [](Self, const char* name, const char* version, const char* name_space) {
            return write_creator(the_registry().getCreator(name, version, name_space));
          },
          "name"_a, "version"_a, "namespace"_a = "")
      .def(
          "get_plugin_creator",
          [](Self, const char* name, const char* version, const char* name_space) {
            return write_creator(the_registry().getPluginCreator(name, version, name_space));
          },
          "type"_a, "version"_a, "plugin_namespace"_a = "");
}

void bind_registry(nb::module_& module) {
  using Self = RegistryHandle;
  const nb::class_<LibraryHandle> opaque(module, "_PluginLibrary");
  auto type = define_class<Self>(module, "IPluginRegistry");
  bind_lookups(type);
  type.def(
          "register_creator",
          [](Self, nb::handle creator, const char* name_space) {
            nv::IPluginCreatorInterface& adapter = *adapt_creator(creator);
            return or_raise([&] { return the_registry().registerCreator(adapter, name_space); });
          },
          "creator"_a, "plugin_namespace"_a = "")
      .def(
          "deregister_creator",
          [](Self, nb::handle creator) {
            const nv::IPluginCreatorInterface* known = known_creator(creator);
            return known != nullptr && the_registry().deregisterCreator(*known);
          },
          "creator"_a)
      .def(
          "load_library",
          [](Self, nb::handle path) {
            const nb::bytes name(nb::module_::import_("os").attr("fsencode")(path));
            return LibraryHandle{
                or_raise([&] { return the_registry().loadLibrary(name.c_str()); })};
          },
          "plugin_path"_a)
      .def(
          "deregister_library",
          [](Self, LibraryHandle handle) { the_registry().deregisterLibrary(handle.library); },
          "handle"_a)
      .def("acquire_plugin_resource", acquire_resource, "key"_a, "resource"_a)
      .def(
          "release_plugin_resource",
          [](Self, const char* key) {
            return or_raise([&] { return the_registry().releasePluginResource(key); });
          },
          "key"_a)
      .def_prop_rw(
          "parent_search_enabled", [](Self) { return the_registry().isParentSearchEnabled(); },
          [](Self, bool enabled) { the_registry().setParentSearchEnabled(enabled); })
      .def_prop_rw(
          "error_recorder", [](nb::handle_t<Self> self) { return held(self, "error_recorder"); },
          [](nb::handle_t<Self> self, const Callback<nv::IErrorRecorder>& recorder) {
            the_registry().setErrorRecorder(recorder.adapter);
            hold(self, "error_recorder", recorder.object);
          },
          nb::for_setter(nb::arg("value").none()));
}

/// There is one, so that what it holds stays.
nb::typed<nb::object, RegistryHandle> registry_object() {
  static const nb::handle kOnly = nb::cast(RegistryHandle{}).release();
  return nb::borrow<nb::typed<nb::object, RegistryHandle>>(kOnly);
}

void bind_resource_context(nb::module_& module) {
  using Resources = compat::PluginResources;
  struct Allocator {};
  const auto allocator = [] { return Resources().getGpuAllocator(); };
  const auto allocate = [=](Allocator, uint64_t size, uint64_t alignment, const nb::args&) {
    return Address{allocator()->allocate(size, alignment, 0)};
  };
  const auto deallocate = [=](Allocator, Address memory, const nb::args&) {
    return allocator()->deallocate(memory.pointer);
  };
  nb::class_<Allocator>(module, "_PluginAllocator")
      .def("allocate", allocate)
      .def("allocate_async", allocate)
      .def("deallocate", deallocate)
      .def("deallocate_async", deallocate);
  nb::class_<Resources>(module, "IPluginResourceContext")
      .def_prop_ro("gpu_allocator", [](const Resources&) { return Allocator{}; })
      .def_prop_ro("error_recorder",
                   [](const Resources&) { return held(registry_object(), "error_recorder"); });
}

void bind_plugins(nb::module_& module) {
  bind_plugin_values(module);
  bind_native_plugins(module);
  bind_native_creators(module);
  bind_registry(module);
  bind_resource_context(module);
  module.def("get_plugin_registry", registry_object);
  module.def(
      "get_builder_plugin_registry",
      [](nv::EngineCapability capability) {
        return nv::getBuilderPluginRegistry(capability) != nullptr
                   ? std::optional(registry_object())
                   : std::nullopt;
      },
      "capability"_a);
  module.def(
      "init_libnvinfer_plugins",
      [](nb::handle /*logger*/, const char* name_space) {
        return initLibNvInferPlugins(nullptr, name_space);
      },
      "logger"_a.none(), "namespace"_a);
}

const Part kPlugins(Stage::plugins, bind_plugins);

}  // namespace
}  // namespace burnish::python
