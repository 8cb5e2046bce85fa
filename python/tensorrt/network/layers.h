// What the bindings of networks and layers share.
#pragma once

#include "../bindings.h"

namespace burnish::python {

/// `Weights`, an array or None, not yet read.
struct GivenWeights {
  nb::handle source;
};

/// The weights, which stay alive as long as the network does.
nv::Weights kept_by(nv::INetworkDefinition& network, GivenWeights given);

void bind_layer_enums(nb::module_& module);
/// Layers, and the classes that make them. ITensor and ILayer come first.
void bind_layers(nb::module_& module);
void bind_layer_makers(nb::class_<nv::INetworkDefinition>& network);

/// What a network or a layer hands out keeps it alive.
constexpr auto kPartOfSelf = nb::rv_policy::reference_internal;

/// A property for text, which need not be UTF-8.
template <auto Get, auto Set, class Class>
void def_text(Class& type, const char* name) {
  using T = typename Class::Type;
  type.def_prop_rw(
      name, [](const T& self) { return lenient_str(or_raise([&] { return (self.*Get)(); })); },
      [](T& self, const std::string& text) { or_raise([&] { (self.*Set)(text.c_str()); }); });
}

}  // namespace burnish::python

namespace nanobind::detail {

template <>
struct type_caster<burnish::python::GivenWeights> {
  NB_TYPE_CASTER(burnish::python::GivenWeights,
                 const_name("Weights | numpy.typing.NDArray[typing.Any]"))
  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    value = {source};
    return true;
  }
};

}  // namespace nanobind::detail
