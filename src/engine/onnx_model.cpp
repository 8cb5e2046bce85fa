#include "engine/onnx_model.h"

#include <ranges>
#include <unordered_set>

#include "engine/engine_impl.h"
#include "engine/foreign_files.h"
#include "engine/source.h"
#include "ir/scalar.h"
#include "onnx/inputs.h"
#include "onnx/operators.h"
#include "onnx/scope.h"
#include "onnx/tensor_header.h"
#include "support/file.h"

namespace burnish {

namespace {

TensorInfo as_declared(const onnx::ValueInfo& declared) {
  TensorInfo info{std::string(declared.name),
                  data_type_numbered(declared.element_type).value_or(DataType::f32)};
  if (!declared.shape) return info;
  for (const onnx::Dimension& dimension : *declared.shape) {
    info.shape.push_back(dimension.value.value_or(-1));
    info.range.min.push_back(dimension.value.value_or(0));
    info.range.opt.push_back(dimension.value.value_or(1));
  }
  info.range.max = info.shape;
  return info;
}

Declaration declaration_of(const onnx::ValueInfo& declared) {
  const TensorInfo info = as_declared(declared);
  if (!declared.shape) return {info.name, info.type};
  return {info.name, info.type, info.shape,
          map_items(*declared.shape, [](const auto& axis) { return std::string(axis.name); })};
}

using Names = std::set<std::string_view>;

void add_captured(const onnx::NodeProto& node, Names& captured) {
  for (const onnx::Attribute& attribute : node.attributes) {
    const auto* body = std::get_if<std::shared_ptr<const onnx::Graph>>(&attribute.value);
    if (body == nullptr) continue;
    const onnx::Graph& graph = **body;
    Names defined{""};
    for (const onnx::ValueInfo& input : graph.inputs) defined.insert(input.name);
    for (const onnx::TensorProto& tensor : graph.initializers) defined.insert(tensor.name);
    Names read;
    for (const onnx::ValueInfo& output : graph.outputs) read.insert(output.name);
    for (const onnx::NodeProto& inner : graph.nodes) {
      read.insert(inner.inputs.begin(), inner.inputs.end());
      add_captured(inner, read);
      defined.insert(inner.outputs.begin(), inner.outputs.end());
    }
    std::ranges::set_difference(read, defined, std::inserter(captured, captured.end()));
  }
}

OnnxNode outline_of(const onnx::NodeProto& node) {
  Names captured;
  add_captured(node, captured);
  return {std::string(onnx::display_name(node)),
          std::string(node.op_type),
          {node.inputs.begin(), node.inputs.end()},
          {node.outputs.begin(), node.outputs.end()},
          {captured.begin(), captured.end()}};
}

// With no range for its values, a size may be computed from an input as data. It is still one whose
// values a profile should give.
void mark_inputs_that_reach_sizes(Module& module) {
  std::vector<const Instruction*> all;
  for_each_instruction(module.body, [&](const Instruction& each) { all.push_back(&each); });
  std::unordered_set<Value> reaching;
  const auto reaches = [&](Value value) { return reaching.contains(value); };
  for (const Instruction* instruction : std::views::reverse(all)) {
    if (!is_any<ReadSize>(instruction->op) &&
        std::ranges::none_of(results_of(*instruction), reaches))
      continue;
    for (const Value operand : instruction->operands) {
      if (!is_float(operand.element())) reaching.insert(operand);
    }
  }
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    Input& input = module.inputs[i];
    input.steers |= !input.values.empty() && reaching.contains(module.body.parameters[i]);
  }
}

Interface infer_tensors(EngineSource& source, const std::string& path) {
  complete_source(source, path);
  onnx::ModelSource model = model_of(source);
  model.trusts_names = true;
  return reporting_exhaustion([&] {
    try {
      Module module = onnx::import_model(model, source.options);
      mark_inputs_that_reach_sizes(module);
      return describe_tensors(module, source);
    } catch (const onnx::Question&) {
      return describe_tensors(onnx::import_interface(model, source.options), source);
    }
  });
}

std::shared_ptr<OnnxModel::Impl> read_model(Bytes bytes, const std::string& path) {
  std::shared_ptr<OnnxModel::Impl> read;
  try {
    refuse_foreign_model(bytes.view());
    read = read_declarations({std::move(bytes)});
    read->path = path;
  } catch (const Error& error) {
    throw in_model(error, path, "the model cannot be read");
  }
  try {
    const Interface inferred = infer_tensors(read->source, path);
    read->inputs = inferred.inputs();
    read->outputs = inferred.outputs;
  } catch (const Error&) {
    // It may yet import with the shapes of a build, which reports the fault if it does not.
  }
  return read;
}

}  // namespace

std::shared_ptr<OnnxModel::Impl> read_declarations(EngineSource source) {
  auto read = std::make_shared<OnnxModel::Impl>(OnnxModel::Impl{{}, std::move(source)});
  const onnx::Model model = onnx::parse_model(read->source.model.view());
  onnx::require_supported(model);
  for (const onnx::ValueInfo* input : onnx::fed_inputs(model.graph)) {
    read->inputs.push_back(as_declared(*input));
    read->declared_inputs.push_back(declaration_of(*input));
  }
  read->outputs = map_items(model.graph.outputs, as_declared);
  read->nodes = map_items(model.graph.nodes, outline_of);
  for (const onnx::TensorProto& tensor : model.graph.initializers) {
    const auto [type, dims, raw] = onnx::tensor_header(tensor);
    read->initializers.push_back(
        {std::string(tensor.name), data_type_numbered(type).value_or(DataType::f32), dims});
  }
  return read;
}

std::map<size_t, OnnxNode> unsupported_nodes(std::span<const std::byte> onnx_model, size_t& count) {
  onnx::Model model =
      onnx::parse_model({reinterpret_cast<const char*>(onnx_model.data()), onnx_model.size()});
  const std::vector<onnx::NodeProto> nodes = std::move(model.graph.nodes);
  std::map<size_t, OnnxNode> unsupported;
  count = nodes.size();
  for (size_t i = 0; i < count; ++i) {
    model.graph.nodes = {nodes[i]};
    try {
      onnx::require_supported(model);
    } catch (const Error&) {
      unsupported[i] = outline_of(nodes[i]);
    }
  }
  return unsupported;
}

bool supports_operator(std::string_view op_type) {
  const auto has_it = [&](std::span<const onnx::Operator> table) {
    return std::ranges::binary_search(table, op_type, {}, &onnx::Operator::name);
  };
  return has_it(onnx::built_in_plugins()) ||
         std::ranges::any_of(onnx::all_domains(), has_it, &onnx::Domain::operators);
}

int64_t newest_opset(std::string_view domain) {
  const auto found = std::ranges::find(onnx::all_domains(), domain, &onnx::Domain::name);
  return found == onnx::all_domains().end() ? 0 : found->newest_opset;
}

OnnxModel::OnnxModel(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

OnnxModel OnnxModel::read(const std::string& onnx_path) {
  return OnnxModel(read_model(map_file(onnx_path, "model"), onnx_path));
}

OnnxModel OnnxModel::read(std::span<const std::byte> onnx_model, const std::string& onnx_path) {
  return OnnxModel(read_model(copy_bytes(onnx_model), onnx_path));
}

const std::vector<TensorInfo>& OnnxModel::inputs() const { return impl_->inputs; }
const std::vector<TensorInfo>& OnnxModel::outputs() const { return impl_->outputs; }
const std::vector<OnnxNode>& OnnxModel::nodes() const { return impl_->nodes; }
const std::vector<Declaration>& OnnxModel::declared_inputs() const {
  return impl_->declared_inputs;
}
const std::vector<Declaration>& OnnxModel::initializers() const { return impl_->initializers; }

std::vector<TensorInfo> OnnxModel::describe(const std::vector<std::string>& tensors) const {
  if (tensors.empty()) return {};
  EngineSource source = impl_->source;
  source.options.outputs = tensors;
  return infer_tensors(source, impl_->path).outputs;
}

Engine OnnxModel::build(const BuildOptions& options) const {
  return build_engine(impl_->source, impl_->path, options);
}

}  // namespace burnish
