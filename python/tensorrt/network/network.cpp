// Networks, their tensors, and what all layers share.
#include <nanobind/stl/filesystem.h>

#include "layers.h"

namespace burnish::python {
namespace {

using Range = std::pair<float, float>;
using AnyLayerObject = nb::typed<nb::object, nv::ILayer>;

void bind_tensor(nb::module_& module) {
  using T = nv::ITensor;
  auto type = define_class<T>(module, "ITensor");
  def_text<&T::getName, &T::setName>(type, "name");
  type.def_prop_rw("shape", raising<&T::getDimensions>, raising<&T::setDimensions>)
      .def_prop_rw("dtype", raising<&T::getType>, raising<&T::setType>)
      .def_prop_rw("location", &T::getLocation, &T::setLocation)
      .def_prop_rw("allowed_formats", &T::getAllowedFormats, &T::setAllowedFormats)
      .def_prop_rw("broadcast_across_batch", &T::getBroadcastAcrossBatch,
                   raising<&T::setBroadcastAcrossBatch>)
      .def_prop_ro("is_network_input", &T::isNetworkInput)
      .def_prop_ro("is_network_output", &T::isNetworkOutput)
      .def_prop_ro("is_shape_tensor", &T::isShapeTensor)
      .def_prop_ro("is_execution_tensor", &T::isExecutionTensor)
      .def_prop_rw(
          "dynamic_range",
          [](const T& self) -> std::optional<Range> {
            if (!self.dynamicRangeIsSet()) return std::nullopt;
            return Range(self.getDynamicRangeMin(), self.getDynamicRangeMax());
          },
          [](T& self, const std::optional<Range>& range) {
            if (!range) return self.resetDynamicRange();
            raising<&T::setDynamicRange>(self, range->first, range->second);
          },
          nb::for_setter(nb::arg("value").none()))
      .def("set_dynamic_range", &T::setDynamicRange, "min"_a, "max"_a)
      .def("reset_dynamic_range", &T::resetDynamicRange)
      .def("set_dimension_name", raising<&T::setDimensionName>, "index"_a, "name"_a.none())
      .def("get_dimension_name", &T::getDimensionName, "index"_a);
}

void bind_layer(nb::module_& module) {
  using L = nv::ILayer;
  auto type = define_class<L>(module, "ILayer");
  def_text<&L::getName, &L::setName>(type, "name");
  def_text<&L::getMetadata, &L::setMetadata>(type, "metadata");
  type.def_prop_ro("type", &L::getType)
      .def_prop_ro("num_inputs", &L::getNbInputs)
      .def_prop_ro("num_outputs", &L::getNbOutputs)
      .def_prop_rw("num_ranks", &L::getNbRanks, raising<&L::setNbRanks>)
      .def("get_input", &L::getInput, "index"_a, kPartOfSelf)
      .def("set_input", raising<&L::setInput>, "index"_a, "tensor"_a)
      .def("get_output", &L::getOutput, "index"_a, kPartOfSelf)
      .def_prop_rw("precision", &L::getPrecision, &L::setPrecision)
      .def_prop_ro("precision_is_set", &L::precisionIsSet)
      .def("reset_precision", &L::resetPrecision)
      .def("set_output_type", raising<&L::setOutputType>, "index"_a, "dtype"_a)
      .def("get_output_type", raising<&L::getOutputType>, "index"_a)
      .def("output_type_is_set", &L::outputTypeIsSet, "index"_a)
      .def("reset_output_type", &L::resetOutputType, "index"_a);
}

// Always a plain ILayer, since `type` means something else in some subclasses. Programs set its
// `__class__` to get at the rest.
std::optional<AnyLayerObject> layer_at(nb::pointer_and_handle<nv::INetworkDefinition> self,
                                       int32_t index) {
  nv::ILayer* const layer = self.p->getLayer(index);
  if (layer == nullptr) return std::nullopt;
  return AnyLayerObject(nb::inst_reference(nb::type<nv::ILayer>(), layer, self.h));
}

void bind_network(nb::module_& module) {
  using N = nv::INetworkDefinition;
  bind_layer_enums(module);
  bind_tensor(module);
  bind_layer(module);
  bind_layers(module);
  auto type = define_class<N>(module, "INetworkDefinition");
  def_text<&N::getName, &N::setName>(type, "name");
  def_error_recorder(type);
  bind_layer_makers(type);
  type.def_prop_ro("flags", &N::getFlags)
      .def("get_flag", &N::getFlag, "flag"_a)
      .def_prop_ro("has_implicit_batch_dimension", &N::hasImplicitBatchDimension)
      .def_prop_ro("builder", &N::getBuilder, nb::rv_policy::reference)
      .def_prop_ro("num_inputs", &N::getNbInputs)
      .def_prop_ro("num_outputs", &N::getNbOutputs)
      .def_prop_ro("num_layers", &N::getNbLayers)
      .def("add_input", raising<&N::addInput>, "name"_a, "dtype"_a, "shape"_a, kPartOfSelf)
      .def("get_input", &N::getInput, "index"_a, kPartOfSelf)
      .def("get_output", &N::getOutput, "index"_a, kPartOfSelf)
      .def("get_layer", layer_at, "index"_a)
      .def("__len__", &N::getNbLayers)
      .def("__bool__", [](const N&) { return true; })
      .def("__getitem__",
           [](nb::pointer_and_handle<N> self, int32_t index) {
             const auto layer = layer_at(self, index < 0 ? index + self.p->getNbLayers() : index);
             if (!layer) throw nb::index_error();
             return *layer;
           })
      .def("mark_output", raising<&N::markOutput>, "tensor"_a)
      .def("unmark_output", raising<&N::unmarkOutput>, "tensor"_a)
      .def("mark_output_for_shapes", &N::markOutputForShapes, "tensor"_a)
      .def("unmark_output_for_shapes", &N::unmarkOutputForShapes, "tensor"_a)
      .def("remove_tensor", raising<&N::removeTensor>, "tensor"_a)
      .def("is_debug_tensor", &N::isDebugTensor, "tensor"_a)
      .def("set_weights_name", &N::setWeightsName, "weights"_a, "name"_a.none())
      .def("mark_weights_refittable", &N::markWeightsRefittable, "name"_a)
      .def("unmark_weights_refittable", &N::unmarkWeightsRefittable, "name"_a)
      .def("are_weights_marked_refittable", &N::areWeightsMarkedRefittable, "name"_a)
      .def(
          "save_as_onnx",
          [](N& self, const std::filesystem::path& path) {
            raising<&N::saveAsOnnx>(self, path.c_str());
          },
          "path"_a, "burnish's own. Writes the model that a build would be given.");
  if (api8()) type.def_prop_ro("has_explicit_precision", &N::hasExplicitPrecision);
}

const Part kNetwork(Stage::network, bind_network);

}  // namespace

nv::Weights kept_by(nv::INetworkDefinition& network, GivenWeights given) {
  nv::Weights weights{};
  if (!read_weights(given.source, weights)) {
    // Its constructor says what is wrong.
    write_weights(weights).type()(given.source);
    throw nb::type_error("weights must be Weights, a NumPy array or None");
  }
  hold(nb::find(network), std::to_string(reinterpret_cast<uintptr_t>(given.source.ptr())),
       given.source);
  return weights;
}

}  // namespace burnish::python
