#include <NvOnnxParser.h>

#include "../onnx_reading.h"

namespace burnish::python {
namespace {

using Refitter = nv::IRefitter;
using RefitterSelf = nb::pointer_and_handle<Refitter>;
using ParserRefitter = nvonnxparser::IParserRefitter;
using GivenWeights = nb::typed<nb::object, nv::Weights>;

template <auto List>
std::vector<nb::str> names_of(Refitter& refitter) {
  std::vector<const char*> names((refitter.*List)(0, nullptr));
  (refitter.*List)(static_cast<int32_t>(names.size()), names.data());
  std::vector<nb::str> texts;
  texts.reserve(names.size());
  for (const char* name : names) texts.push_back(lenient_str(name));
  return texts;
}

template <auto List>
std::pair<std::vector<const char*>, std::vector<nv::WeightsRole>> layers_of(Refitter& refitter) {
  const int32_t count = (refitter.*List)(0, nullptr, nullptr);
  std::vector<const char*> layers(count);
  std::vector<nv::WeightsRole> roles(count);
  (refitter.*List)(count, layers.data(), roles.data());
  return {layers, roles};
}

/// The refitter only points to the values, so it holds what was given under `key`.
template <class Set>
bool set_and_hold(RefitterSelf self, const std::string& key, const GivenWeights& given, Set set) {
  nv::Weights weights{};
  if (!read_weights(given, weights)) throw nb::type_error("give Weights, or a contiguous array");
  const bool is_set = call_library(Failure::returned, [&] { return set(weights); });
  if (is_set) hold(self.h, key, given);
  return is_set;
}

bool set_named(RefitterSelf self, const std::string& name, const GivenWeights& given,
               nv::TensorLocation location) {
  return set_and_hold(self, "named " + name, given, [&](const nv::Weights& weights) {
    return self.p->setNamedWeights(name.c_str(), weights, location);
  });
}

bool set_by_role(RefitterSelf self, const std::string& layer, nv::WeightsRole role,
                 const GivenWeights& given) {
  return set_and_hold(
      self, compat::enum_name(role) + " " + layer, given,
      [&](const nv::Weights& weights) { return self.p->setWeights(layer.c_str(), role, weights); });
}

/// A copy, since the refitter lets go of what it was given as soon as that is replaced.
GivenWeights named_weights(const Refitter& refitter, const char* name) {
  const nv::Weights weights = refitter.getNamedWeights(name);
  const bool on_host =
      weights.values != nullptr && refitter.getWeightsLocation(name) == nv::TensorLocation::kHOST;
  return GivenWeights(on_host ? copy_weights(weights) : write_weights(weights));
}

Owned<Refitter> new_refitter(nb::pointer_and_handle<nv::ICudaEngine> engine,
                             const Callback<nv::ILogger>& logger) {
  void* const made = or_raise(
      [&] { return createInferRefitter_INTERNAL(engine.p, logger.adapter, api_version()); });
  Owned<Refitter> refitter = owned(static_cast<Refitter*>(made), engine.h);
  hold(refitter, "logger", logger.object);
  return refitter;
}

void define_refitter(nb::module_& module) {
  using R = Refitter;
  auto type = define_class<R>(module, "Refitter");
  def_error_recorder(type);
  type.def(nb::new_(&new_refitter), "engine"_a, "logger"_a)
      .def_prop_ro("logger",
                   [](nb::handle_t<R> self) { return Callback<nv::ILogger>{held(self, "logger")}; })
      .def_prop_rw("max_threads", &R::getMaxThreads, &R::setMaxThreads)
      .def_prop_rw("weights_validation", &R::getWeightsValidation, &R::setWeightsValidation)
      .def("get_all_weights", names_of<&R::getAllWeights>)
      .def("get_missing_weights", names_of<&R::getMissingWeights>)
      .def("get_weights_prototype", &R::getWeightsPrototype, "weights_name"_a)
      .def("set_named_weights", set_named, "name"_a, "weights"_a,
           "location"_a = nv::TensorLocation::kHOST)
      .def("get_named_weights", named_weights, "weights_name"_a)
      .def("get_weights_location", &R::getWeightsLocation, "weights_name"_a)
      .def(
          "unset_named_weights",
          [](RefitterSelf self, const std::string& name) {
            hold(self.h, "named " + name, nb::none());
            return self.p->unsetNamedWeights(name.c_str());
          },
          "weights_name"_a)
      .def("get_all", layers_of<&R::getAll>)
      .def("get_missing", layers_of<&R::getMissing>)
      .def("set_weights", set_by_role, "layer_name"_a, "role"_a, "weights"_a)
      .def("get_tensors_with_dynamic_range", names_of<&R::getTensorsWithDynamicRange>)
      .def(
          "get_dynamic_range",
          [](const R& self, const char* tensor) {
            const float largest = self.getDynamicRangeMax(tensor);
            return std::pair(-largest, largest);
          },
          "tensor_name"_a)
      .def(
          "set_dynamic_range",
          [](R& self, const char* tensor, std::pair<float, float> range) {
            return self.setDynamicRange(tensor, range.first, range.second);
          },
          "tensor_name"_a, "range"_a)
      .def("refit_cuda_engine", unlocking<&R::refitCudaEngine>)
      .def(
          "refit_cuda_engine_async",
          [](R& self, Address stream) {
            return unlocking<&R::refitCudaEngineAsync>(self, stream.as<cudaStream_t>());
          },
          "stream_handle"_a.none());
}

void define_parser_refitter(nb::module_& module) {
  using P = ParserRefitter;
  auto type = define_class<P>(module, "OnnxParserRefitter");
  def_loading_and_errors(type);
  type.def(nb::new_([](RefitterSelf refitter, const Callback<nv::ILogger>& logger) {
             Owned<P> parser = owned(
                 nvonnxparser::createParserRefitter(*refitter.p, *logger.adapter), refitter.h);
             hold(parser, "logger", logger.object);
             return parser;
           }),
           "refitter"_a, "logger"_a)
      .def("refit_from_bytes", read_model<P, &P::refitFromBytes>, "model"_a, "path"_a = nb::none())
      .def(
          "refit_from_file",
          [](P& self, const std::filesystem::path& path) {
            return unlocking<&P::refitFromFile>(self, path.c_str());
          },
          "model"_a)
      .def("refit_model_proto", unlocking<&P::refitModelProto>);
}

const Part kRefitter(Stage::extras, [](nb::module_& module) {
  define_refitter(module);
  define_parser_refitter(module);
});

}  // namespace
}  // namespace burnish::python
