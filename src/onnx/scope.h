#pragma once

#include <unordered_map>

#include "onnx/cases.h"
#include "onnx/import.h"
#include "onnx/node.h"
#include "onnx/repairs.h"

namespace burnish::onnx {

class LayerPrecision;

/// The names visible in one ONNX graph, and the conversion of its nodes.
class Scope {
 public:
  Scope(const Model& model, const ModelSource& source, Repairs& repairs,
        LayerPrecision* precision = nullptr)
      : model_(model),
        source_(source),
        repairs_(repairs),
        precision_(precision),
        opsets_(&model.opsets) {}
  /// A subgraph's scope, which also sees the names of this one. A loop gives its iteration.
  Scope nested(const Shape& turns = {}) const;
  /// The iteration of each loop that this scope lies in.
  const Shape& turns() const { return turns_; }
  std::span<const Decision> decisions() const { return source_.decisions; }
  /// For the node that is being converted.
  std::span<const Assumption> assumptions() const { return assumptions_; }
  const ModelSource& source() const { return source_; }
  Repairs& repairs() { return repairs_; }
  /// A run may pass this subgraph by, so shapes that it cannot take fail only a run that does not.
  void mark_as_branch() { is_branch_ = true; }

  /// Throws an Error if the tensor's rank or size is past the limits.
  void bind(std::string_view name, Value value);
  /// Converts a graph whose inputs are bound, and returns its outputs. An input that is not bound
  /// takes its initializer.
  std::vector<Value> import_graph(const Graph& graph, Builder& b);

  Tensor decode(const TensorProto& tensor) const;

 private:
  Value lookup(std::string_view name) const;
  void import_node(const NodeProto& proto, Builder& b);
  /// A node of a function's body, with the attributes of the call filled in.
  NodeProto resolved(NodeProto proto) const;
  Outputs convert(const Operator& op, const NodeProto& proto, std::vector<Value> inputs,
                  Builder& b);
  Outputs call(const Function& function, const NodeProto& proto, std::span<const Value> inputs,
               Builder& b) const;

  const Model& model_;
  const ModelSource& source_;
  Repairs& repairs_;
  /// Only in the main graph.
  LayerPrecision* precision_;
  const Opsets* opsets_;
  const Scope* parent_ = nullptr;
  Shape turns_;
  bool is_branch_ = false;
  std::vector<Assumption> assumptions_;
  /// Within a function: the attributes of its call.
  std::optional<std::span<const Attribute>> arguments_;
  /// How many subgraphs and calls lead here.
  int depth_ = 0;
  /// By all the scopes of one import.
  std::shared_ptr<int64_t> nodes_converted_ = std::make_shared<int64_t>();
  std::unordered_map<std::string_view, Value> values_;
};

/// A node's name, or that of its first output if it has none.
std::string_view display_name(const NodeProto& node);

}  // namespace burnish::onnx
