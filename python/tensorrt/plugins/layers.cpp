// Plugin layers.
#include "../network/layers.h"

#include <nanobind/stl/tuple.h>

#include "shared.h"

namespace burnish::python {
namespace {

using Tensors = std::vector<nv::ITensor*>;
using NetworkObject = nb::pointer_and_handle<nv::INetworkDefinition>;

/// A plugin of C++, and so its clones, may point into the fields that its handle holds.
template <class Add>
auto* add_holding(NetworkObject network, nb::handle plugin, Add add) {
  hold(network.h, "plugin " + std::to_string(network.p->getNbLayers()), plugin);
  return or_raise(add);
}

template <class Pointer>
auto& given_plugin(const Pointer& plugin) {
  if (!plugin) throw Error("the plugin gave nothing from clone", "have it give a new plugin");
  return *plugin;
}

nv::IPluginV2Layer* add_v2(NetworkObject network, const Tensors& inputs, nb::handle plugin) {
  const compat::V2Pointer adapted = read_v2(plugin, Ending::spares);
  return add_holding(network, plugin, [&] {
    return network.p->addPluginV2(inputs.data(), static_cast<int32_t>(inputs.size()),
                                  given_plugin(adapted));
  });
}

nv::IPluginV3Layer* add_v3(NetworkObject network, const Tensors& inputs, const Tensors& shapes,
                           nb::handle plugin) {
  const compat::V3Pointer adapted = read_v3(plugin, Ending::spares);
  return add_holding(network, plugin, [&] {
    return network.p->addPluginV3(inputs.data(), static_cast<int32_t>(inputs.size()), shapes.data(),
                                  static_cast<int32_t>(shapes.size()), given_plugin(adapted));
  });
}

nv::IPluginV3Layer* add_described(NetworkObject network,
                                  const std::tuple<Tensors, Tensors, nb::object>& described,
                                  std::optional<bool> ahead_of_time) {
  if (ahead_of_time == true) {
    throw Error("a plugin cannot be compiled ahead of time",
                "leave out aot, and give it a function marked with impl");
  }
  const auto& [inputs, shapes, plugin] = described;
  return add_v3(network, inputs, shapes, plugin);
}

template <class Layer>
void bind_plugin_layer(nb::module_& module, const char* name) {
  define_class<Layer, nv::ILayer>(module, name).def_prop_ro("plugin", [](Layer& self) {
    return write_plugin(self.getPlugin());
  });
}

void bind_plugin_layers(nb::module_& module) {
  bind_plugin_layer<nv::IPluginV2Layer>(module, "IPluginV2Layer");
  bind_plugin_layer<nv::IPluginV3Layer>(module, "IPluginV3Layer");
  nb::borrow<nb::class_<nv::INetworkDefinition>>(module.attr("INetworkDefinition"))
      .def("add_plugin_v2", add_v2, "inputs"_a, "plugin"_a, kPartOfSelf)
      .def("add_plugin_v3", add_v3, "inputs"_a, "shape_inputs"_a, "plugin"_a, kPartOfSelf)
      .def("add_plugin", add_described, "tuple"_a, "aot"_a = nb::none(), kPartOfSelf);
}

const Part kPluginLayers(Stage::extras, bind_plugin_layers);

}  // namespace
}  // namespace burnish::python
