#include "onnx/import.h"

#include <set>

#include "onnx/boundary.h"
#include "onnx/inputs.h"
#include "onnx/layer_precision.h"
#include "onnx/operators.h"
#include "onnx/ops/sequence_forms.h"
#include "onnx/scope.h"
#include "reference/evaluate.h"

namespace burnish::onnx {
namespace {

std::vector<Value> declared_outputs(const Model& model, Scope& scope, Builder& b) {
  const auto decode = [&](const TensorProto& tensor) { scope.decode(tensor); };
  for_each_tensor(model.graph, decode);
  for (const auto& entry : model.functions) for_each_tensor(entry.second.body, decode);
  std::vector<Value> outputs;
  for (const ValueInfo& output : model.graph.outputs) {
    if (output.kind != ValueInfo::Kind::tensor || output.element_type == 0) {
      throw Error(text("the model's inputs decide its structure, and output '{}' is not declared "
                       "as a tensor of some type",
                       output.name),
                  "declare its type, as onnx.shape_inference does");
    }
    Shape shape(output.shape ? output.shape->size() : 1);
    for (Size& size : shape) size = b.module().new_symbol({0, kUnbounded}, 1);
    outputs.push_back(b.broadcast_to(b.scalar(element_type(output.element_type), 0), shape));
  }
  return outputs;
}

void output_activations(const std::map<std::string, Value>& activations, Builder& b) {
  if (activations.empty()) {
    throw Error(
        "there is nothing to calibrate: it is already quantized, or has no float Conv, Gemm or "
        "MatMul with constant weights",
        "build it without calibration");
  }
  Module& module = b.module();
  module.body.results.clear();
  module.output_names.clear();
  for (const auto& [name, value] : activations) {
    module.body.results.push_back(b.cast(value, DataType::f32));
    module.output_names.push_back(name);
  }
}

/// The declarations of the tensors named, which may be any of the main graph's.
std::vector<ValueInfo> chosen_outputs(const Graph& graph, const std::vector<std::string>& names) {
  std::map<std::string_view, ValueInfo> tensors;
  for (const auto* declared : {&graph.outputs, &graph.inputs}) {
    for (const ValueInfo& info : *declared) tensors.try_emplace(info.name, info);
  }
  for (const TensorProto& initializer : graph.initializers)
    tensors.try_emplace(initializer.name, ValueInfo{initializer.name});
  for (const NodeProto& node : graph.nodes) {
    for (const std::string_view name : node.outputs) tensors.try_emplace(name, ValueInfo{name});
  }
  std::vector<ValueInfo> outputs;
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    const auto found = tensors.find(name);
    if (found == tensors.end() || name.empty()) {
      throw Error(
          text("'{}' was asked for as an output, but the main graph has no such tensor", name),
          "give the name of a node's output, not of the node");
    }
    if (!seen.insert(name).second)
      throw Error(text("'{}' was asked for twice as an output", name), "name it once");
    outputs.push_back(found->second);
  }
  return outputs;
}

Module import_with(const ModelSource& source, const BuildOptions& options, bool interface_only) {
  Model model = parse_model(source.bytes.view());
  require_supported(model);
  Repairs repairs;
  repair_model(model, repairs);
  if (!options.outputs.empty()) model.graph.outputs = chosen_outputs(model.graph, options.outputs);

  Module module;
  Builder b(module, reference::evaluate);
  LayerPrecision precision(model.graph, options);
  Scope scope(model, source, repairs, &precision);
  const std::vector<const ValueInfo*> inputs = fed_inputs(model.graph);
  const ResolvedProfile profile = unite(resolve_profiles(inputs, options));
  module.inputs = declare_inputs(inputs, profile, module);
  if (source.trusts_names) module.equal_by_name = find_named_equals(inputs, module);
  const bool in_float = options.calibrating || source.scales_are_input;
  Boundary entry(Boundary::Side::inputs, inputs.size(), options, in_float);
  for (size_t i = 0; i < inputs.size(); ++i)
    scope.bind(inputs[i]->name,
               entry.read(module.inputs[i], element_type(inputs[i]->element_type), b));
  declare_values(inputs, profile, b);
  if (source.scales_are_input) {
    module.inputs.push_back({"(int8 scales)", {std::ssize(options.scales)}});
    precision.read_scales_from(b.parameter({DataType::f32, module.inputs.back().shape}));
  }
  // Trials are compared with one another, so they all draw the same random numbers.
  module.run_number = source.scales_are_input ? Size(0) : module.new_symbol({0, kUnbounded}, 0);
  const std::vector<Value> outputs =
      interface_only ? declared_outputs(model, scope, b) : scope.import_graph(model.graph, b);
  module.is_random = module.is_random && !source.scales_are_input;
  Boundary exit(Boundary::Side::outputs, outputs.size(), options, in_float);
  for (size_t i = 0; i < outputs.size(); ++i) {
    require_tensor(outputs[i], text("output '{}'", model.graph.outputs[i].name));
    const Value output = with_declared_type(outputs[i], model.graph.outputs[i], b, repairs);
    const std::string& name = module.output_names.emplace_back(model.graph.outputs[i].name);
    module.body.results.push_back(exit.write(name, {b, output}));
  }
  if (options.calibrating) {
    std::map<std::string, Value> activations = precision.activations();
    for (const Boundary* side : {&entry, &exit})
      activations.insert(side->quantized().begin(), side->quantized().end());
    output_activations(activations, b);
  } else if (source.layouts != nullptr) {
    *source.layouts = {entry.layouts(), exit.layouts()};
  }
  precision.report();
  if (source.logged_repairs) repairs.log(*source.logged_repairs);
  tidy(module);
  return module;
}

}  // namespace

Module import_model(const ModelSource& source, const BuildOptions& options) {
  return import_with(source, options, /*interface_only=*/false);
}

Module import_interface(const ModelSource& source, const BuildOptions& options) {
  return import_with(source, options, /*interface_only=*/true);
}

}  // namespace burnish::onnx
