#include "onnx/scope.h"

#include "onnx/operators.h"
#include "onnx/ops/sequence_forms.h"

namespace burnish::onnx {
namespace {

constexpr const char* kInvalidModel = "check the model with onnx.checker, and export it again";

Error blame(const Error& error, std::string subject) {
  // A fault in a subgraph already names its own node.
  if (error.subject().ends_with("imported")) return error;
  return Error(error.cause(), error.remedy().empty() ? kInvalidModel : error.remedy(),
               std::move(subject));
}

bool takes_only_tensors(std::string_view op_type) {
  return !op_type.starts_with("Sequence") && !op_type.starts_with("Optional") &&
         op_type != "ConcatFromSequence" && op_type != "Identity" && op_type != "Loop";
}

}  // namespace

std::string_view display_name(const NodeProto& node) {
  return node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
}

Scope Scope::nested() const {
  Scope inner(model_, source_);
  inner.parent_ = this;
  return inner;
}

Tensor Scope::decode(const TensorProto& tensor) const {
  return decode_tensor(tensor, source_.bytes, source_.external);
}

std::optional<Value> Scope::find(std::string_view name) const {
  if (const auto found = values_.find(name); found != values_.end()) return found->second;
  return parent_ != nullptr ? parent_->find(name) : std::nullopt;
}

Value Scope::lookup(std::string_view name) const {
  if (const auto value = find(name)) return *value;
  throw Error(text("'{}' is used, but nothing before it defines it", name), kInvalidModel);
}

std::vector<Value> Scope::import_graph(const Graph& graph, Builder& b) {
  if (graph.has_sparse_initializers) {
    throw Error("sparse initializers are not supported", "export the model with dense weights");
  }
  const Origin outer = b.origin();
  b.set_origin(nullptr);
  for (const TensorProto& initializer : graph.initializers) {
    try {
      if (!values_.contains(initializer.name))
        bind(initializer.name, b.constant(decode(initializer)));
    } catch (const Error& error) {
      throw blame(error, text("initializer '{}' cannot be imported", initializer.name));
    }
  }
  for (const NodeProto& node : graph.nodes) {
    try {
      import_node(node, b);
    } catch (const Error& error) {
      throw blame(error, text("node '{}' ({}, opset {}) cannot be imported", display_name(node),
                              node.op_type, opset_of(model_, node)));
    }
  }
  b.set_origin(outer);
  std::vector<Value> outputs;
  outputs.reserve(graph.outputs.size());
  for (const ValueInfo& output : graph.outputs) outputs.push_back(lookup(output.name));
  return outputs;
}

void Scope::import_node(const NodeProto& proto, Builder& b) {
  std::vector<Value> inputs;
  inputs.reserve(proto.inputs.size());
  for (const std::string_view name : proto.inputs)
    inputs.push_back(name.empty() ? Value() : lookup(name));
  b.set_origin(std::make_shared<const SourceNode>(
      SourceNode{std::string(display_name(proto)), std::string(proto.op_type)}));
  for (const Value input : inputs) {
    if (input && takes_only_tensors(proto.op_type)) require_tensor(input, "its input");
  }
  Node node(proto, opset_of(model_, proto), std::move(inputs), *this);
  const Outputs outputs = find_operator(model_, proto)->convert(node, b);

  if (const auto left = node.unconsumed_attributes(); !left.empty()) {
    throw Error(text("nothing consumed its attribute '{}', and ignoring it could change the result",
                     join(left, "', '")),
                "remove the attribute if it means nothing, or export for another opset");
  }
  for (size_t i = 0; i < proto.outputs.size(); ++i) {
    if (!node.wants_output(i)) continue;
    if (i >= outputs.size() || !outputs[i]) throw Error(text("it has no output {}", i));
    bind(proto.outputs[i], outputs[i]);
  }
}

}  // namespace burnish::onnx
