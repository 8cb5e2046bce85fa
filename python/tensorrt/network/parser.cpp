#include <NvOnnxParser.h>

#include "../onnx_reading.h"
#include "layers.h"

namespace burnish::python {
namespace {

namespace onnx = nvonnxparser;

void bind_parser_error(nb::module_& module) {
  using E = onnx::IParserError;
  const auto description = [](const E& self) { return lenient_str(self.desc()); };
  define_enum<onnx::ErrorCode>(module, "ErrorCode");
  nb::class_<E>(module, "ParserError")
      .def("code", &E::code)
      .def("desc", description)
      .def("file", &E::file)
      .def("line", &E::line)
      .def("func", &E::func)
      .def("node", &E::node)
      .def("node_name", [](const E& self) { return lenient_str(self.nodeName()); })
      .def("node_operator", [](const E& self) { return lenient_str(self.nodeOperator()); })
      .def("local_function_stack", [](const E&) { return std::vector<std::string>(); })
      .def("local_function_stack_size", &E::localFunctionStackSize)
      .def("__repr__",
           [](const E& self) { return lenient_str(std::string("[burnish] ") + self.desc()); });
}

void bind_parser(nb::module_& module) {
  using P = onnx::IParser;
  bind_parser_error(module);
  define_enum<onnx::OnnxParserFlag>(module, "OnnxParserFlag");
  module.attr("NodeIndices") = module.attr("SubGraphCollection") = nb::handle(&PyList_Type);
  module.def("get_nv_onnx_parser_version", getNvOnnxParserVersion);
  auto type = define_class<P>(module, "OnnxParser");
  def_loading_and_errors(type);
  type.def(nb::new_([](nb::pointer_and_handle<nv::INetworkDefinition> network,
                       const Callback<nv::ILogger>& logger) {
             Owned<P> parser = owned(onnx::createParser(*network.p, *logger.adapter), network.h);
             hold(parser, "logger", logger.object);
             return parser;
           }),
           "network"_a, "logger"_a)
      .def("parse", read_model<P, &P::parse>, "model"_a, "path"_a = nb::none())
      .def(
          "parse_with_weight_descriptors",
          [](P& self, Bytes model) { return read_model<P, &P::parse>(self, model, {}); }, "model"_a)
      .def(
          "parse_from_file",
          [](P& self, const std::filesystem::path& path) {
            return unlocking<&P::parseFromFile>(self, path.c_str(), 0);
          },
          "model"_a)
      .def("parse_model_proto", unlocking<&P::parseModelProto>)
      .def("supports_operator", &P::supportsOperator, "op_name"_a)
      .def("supports_model_v2", read_model<P, &P::supportsModelV2>, "model"_a,
           "path"_a = nb::none())
      .def(
          "supports_model",
          [](P& self, Bytes model, const ModelPath& path) {
            SubGraphCollection_t subgraphs;
            const bool is_whole = unlocking<&P::supportsModel>(self, model.data, model.size,
                                                               subgraphs, text_of(path));
            return std::pair(is_whole, subgraphs);
          },
          "model"_a, "path"_a = nb::none())
      .def_prop_ro("num_subgraphs", &P::getNbSubgraphs)
      .def("is_subgraph_supported", raising<&P::isSubgraphSupported>, "index"_a)
      .def(
          "get_subgraph_nodes",
          [](P& self, int64_t index) {
            int64_t count = 0;
            const int64_t* const nodes = raising<&P::getSubgraphNodes>(self, index, count);
            return std::vector(nodes, nodes + count);
          },
          "index"_a)
      .def("get_layer_output_tensor", &P::getLayerOutputTensor, "name"_a, "i"_a, kPartOfSelf)
      .def_prop_rw("flags", &P::getFlags, &P::setFlags)
      .def("set_flag", &P::setFlag, "flag"_a)
      .def("clear_flag", &P::clearFlag, "flag"_a)
      .def("get_flag", &P::getFlag, "flag"_a)
      .def("get_used_vc_plugin_libraries", [](const P&) { return std::vector<std::string>(); })
      .def("set_builder_config", &P::setBuilderConfig, "builder_config"_a);
}

// After the network's class, and the builder's config.
const Part kParser(Stage::extras, bind_parser);

}  // namespace
}  // namespace burnish::python
