// Creators, in both directions.
#include <map>

#include "nvinfer/plugins/registry.h"
#include "shared.h"

namespace burnish::python {
namespace {

using AnyCreator = nv::IPluginCreatorInterface;

template <class Interface>
class PythonCreator : public Interface {
 public:
  explicit PythonCreator(nb::handle object)
      : python(object),
        name_space_(python.read<std::string>("plugin_namespace")),
        name_(python.read<std::string>("name")),
        version_(python.read<std::string>("plugin_version")),
        fields_(read_fields(object.attr("field_names"))) {}

  nv::APILanguage getAPILanguage() const noexcept override { return nv::APILanguage::kPYTHON; }
  const char* getPluginName() const noexcept override { return name_.c_str(); }
  const char* getPluginVersion() const noexcept override { return version_.c_str(); }
  const char* getPluginNamespace() const noexcept override { return name_space_.c_str(); }
  const nv::PluginFieldCollection* getFieldNames() noexcept override { return fields_.get(); }

  Kept python;

 protected:
  std::string name_space_;

 private:
  std::string name_;
  std::string version_;
  compat::FieldList fields_;
};

class PythonV2Creator final : public PythonCreator<nv::IPluginCreator> {
 public:
  using PythonCreator::PythonCreator;

  void setPluginNamespace(const char* name_space) noexcept override {
    name_space_ = name_space;
    status_of([&] { python.get().attr("plugin_namespace") = name_space_; });
  }

  nv::IPluginV2* createPlugin(const char* layer,
                              const nv::PluginFieldCollection* fields) noexcept override {
    return in_python<nv::IPluginV2*>(nullptr, [&] {
      return read_v2(python.call("create_plugin", lenient_str(layer), write_fields(fields)))
          .release();
    });
  }

  nv::IPluginV2* deserializePlugin(const char* layer, const void* data,
                                   size_t bytes) noexcept override {
    return in_python<nv::IPluginV2*>(nullptr, [&] {
      return read_v2(python.call("deserialize_plugin", lenient_str(layer), nb::bytes(data, bytes)))
          .release();
    });
  }
};

class PythonV3Creator final : public PythonCreator<nv::IPluginCreatorV3One> {
 public:
  using PythonCreator::PythonCreator;

  nv::IPluginV3* createPlugin(const char* layer, const nv::PluginFieldCollection* fields,
                              nv::TensorRTPhase phase) noexcept override {
    return in_python<nv::IPluginV3*>(nullptr, [&] {
      return read_v3(python.call("create_plugin", lenient_str(layer), write_fields(fields), phase))
          .release();
    });
  }
};

/// The newest adapter of each object. Python's lock guards it.
auto& creator_adapters = *new std::map<PyObject*, AnyCreator*>();

template <class Interface>
struct NativeCreator {
  Interface* creator;
};
using NativeV2Creator = NativeCreator<nv::IPluginCreator>;
using NativeV3Creator = NativeCreator<nv::IPluginCreatorV3One>;

AnyCreator* native_creator(nb::handle creator) {
  if (nb::isinstance<NativeV2Creator>(creator)) return nb::cast<NativeV2Creator>(creator).creator;
  if (nb::isinstance<NativeV3Creator>(creator)) return nb::cast<NativeV3Creator>(creator).creator;
  return nullptr;
}

nb::str text_or_empty(const char* words) { return lenient_str(words != nullptr ? words : ""); }

template <class Native>
nb::class_<Native> bind_creator(nb::module_& module, const char* name) {
  using Self = const Native&;
  return nb::class_<Native>(module, name)
      .def_prop_ro("name", [](Self self) { return text_or_empty(self.creator->getPluginName()); })
      .def_prop_ro("plugin_version",
                   [](Self self) { return text_or_empty(self.creator->getPluginVersion()); })
      .def_prop_ro(
          "field_names",
          [](Self self) {
            const auto* declared = self.creator->getFieldNames();
            return write_fields(compat::FieldList::declared_by(*self.creator, declared).get());
          })
      .def_prop_ro("api_language", [](Self self) { return self.creator->getAPILanguage(); })
      .def("__hash__", [](Self self) { return std::hash<const void*>()(self.creator); })
      .def(
          "__eq__",
          [](Self self, nb::handle other) { return native_creator(other) == self.creator; },
          "other"_a.none());
}

/// None if the creator refuses.
template <class Pointer, class Make>
auto create_native(const AnyCreator& creator, nb::handle fields, Make make) {
  using Native = NativePlugin<typename Pointer::element_type>;
  auto kept = std::make_shared<compat::FieldList>(read_fields(fields));
  kept->lay_out_for(creator);
  Pointer made(or_raise([&] { return make(kept->get()); }));
  return made ? std::optional(Native{kept, std::move(made)}) : std::nullopt;
}

}  // namespace

AnyCreator* known_creator(nb::handle creator) {
  const auto found = creator_adapters.find(creator.ptr());
  return found != creator_adapters.end() ? found->second : native_creator(creator);
}

AnyCreator* adapt_creator(nb::handle creator) {
  if (AnyCreator* known = known_creator(creator)) return known;
  AnyCreator* adapter = nullptr;
  if (nb::isinstance(creator, plugin_class("IPluginCreator"))) {
    adapter = new PythonV2Creator(creator);
  } else {
    require_plugin_class(creator, "IPluginCreatorV3One");
    adapter = new PythonV3Creator(creator);
  }
  return creator_adapters[creator.ptr()] = adapter;
}

nb::object write_creator(AnyCreator* creator) {
  if (creator == nullptr) return nb::none();
  nv::IPluginCreator* older = compat::as_v2_creator(creator);
  nv::IPluginCreatorV3One* newer = compat::as_v3_creator(creator);
  if (creator->getAPILanguage() != nv::APILanguage::kPYTHON)
    return older != nullptr ? nb::cast(NativeV2Creator{older}) : nb::cast(NativeV3Creator{newer});
  return nb::borrow(older != nullptr ? static_cast<PythonV2Creator*>(older)->python.get()
                                     : static_cast<PythonV3Creator*>(newer)->python.get());
}

void bind_native_creators(nb::module_& module) {
  const auto name_space = [](const auto& self) {
    return text_or_empty(self.creator->getPluginNamespace());
  };
  bind_creator<NativeV2Creator>(module, "_NativeCreator")
      .def_prop_ro("tensorrt_version", [](const NativeV2Creator&) { return api_version(); })
      .def_prop_rw(
          "plugin_namespace", [=](const NativeV2Creator& self) { return name_space(self); },
          [](const NativeV2Creator& self, const char* given) {
            self.creator->setPluginNamespace(compat::lasting_text(given));
          })
      .def(
          "create_plugin",
          [](const NativeV2Creator& self, const char* name, nb::handle fields) {
            return create_native<compat::V2Pointer>(
                *self.creator, fields, [&](const auto* collection) {
                  return self.creator->createPlugin(compat::lasting_text(name), collection);
                });
          },
          "name"_a, "field_collection"_a)
      .def(
          "deserialize_plugin",
          [](const NativeV2Creator& self, const char* name, Bytes saved) {
            return create_native<compat::V2Pointer>(
                *self.creator, nb::tuple(), [&](const auto* /*none*/) {
                  return self.creator->deserializePlugin(compat::lasting_text(name), saved.data,
                                                         saved.size);
                });
          },
          "name"_a, "serialized_plugin"_a);
  bind_creator<NativeV3Creator>(module, "_NativeCreatorV3")
      .def_prop_ro("plugin_namespace",
                   [=](const NativeV3Creator& self) { return name_space(self); })
      .def(
          "create_plugin",
          [](const NativeV3Creator& self, const char* name, nb::handle fields,
             nv::TensorRTPhase phase) {
            return create_native<compat::V3Pointer>(
                *self.creator, fields, [&](const auto* collection) {
                  return self.creator->createPlugin(compat::lasting_text(name), collection, phase);
                });
          },
          "name"_a, "field_collection"_a, "phase"_a);
}

void bind_native_plugins(nb::module_& module) {
  using V2 = const NativeV2&;
  nb::class_<NativeV2>(module, "_NativePluginV2")
      .def_prop_ro("plugin_type",
                   [](V2 self) { return text_or_empty(self.plugin->getPluginType()); })
      .def_prop_ro("plugin_version",
                   [](V2 self) { return text_or_empty(self.plugin->getPluginVersion()); })
      .def_prop_rw(
          "plugin_namespace",
          [](V2 self) { return text_or_empty(self.plugin->getPluginNamespace()); },
          [](V2 self, const char* given) {
            self.plugin->setPluginNamespace(compat::lasting_text(given));
          })
      .def_prop_ro("num_outputs", [](V2 self) { return self.plugin->getNbOutputs(); })
      .def_prop_ro("tensorrt_version", [](V2 self) { return self.plugin->getTensorRTVersion(); })
      .def_prop_ro("serialization_size",
                   [](V2 self) { return self.plugin->getSerializationSize(); })
      .def("serialize",
           [](V2 self) {
             const std::string state = compat::state_of(*self.plugin);
             return nb::bytes(&state[1], state.size() - 1);
           })
      .def("initialize", [](V2 self) { return self.plugin->initialize(); })
      .def("terminate", [](V2 self) { self.plugin->terminate(); })
      .def(
          "clone", [](V2 self) { return write_plugin(*self.plugin); }, nb::keep_alive<0, 1>())
      .def("destroy", [](V2) {}, "It is freed with this object.");

  using V3 = const NativeV3&;
  const auto core = [](V3 self) -> auto& {
    return compat::capability_of<nv::IPluginV3OneCore>(*self.plugin,
                                                       nv::PluginCapabilityType::kCORE);
  };
  nb::class_<NativeV3>(module, "_NativePluginV3")
      .def_prop_ro("plugin_name",
                   [=](V3 self) { return text_or_empty(core(self).getPluginName()); })
      .def_prop_ro("plugin_version",
                   [=](V3 self) { return text_or_empty(core(self).getPluginVersion()); })
      .def_prop_ro("plugin_namespace",
                   [=](V3 self) { return text_or_empty(core(self).getPluginNamespace()); })
      .def(
          "get_capability_interface",
          [](nb::pointer_and_handle<NativeV3> self, nv::PluginCapabilityType type) {
            return self.p->plugin->getCapabilityInterface(type) != nullptr ? nb::borrow(self.h)
                                                                           : nb::none();
          },
          "type"_a)
      .def(
          "clone", [](V3 self) { return write_plugin(*self.plugin); }, nb::keep_alive<0, 1>())
      .def("destroy", [](V3) {}, "It is freed with this object.");
}

}  // namespace burnish::python
