#pragma once

#include <unordered_map>

#include "onnx/import.h"
#include "onnx/node.h"

namespace burnish::onnx {

/// The names visible in one ONNX graph, and the conversion of its nodes.
class Scope {
 public:
  Scope(const Model& model, const ModelSource& source) : model_(model), source_(source) {}
  /// A subgraph's scope, which also sees the names of this one.
  Scope nested() const;

  void bind(std::string_view name, Value value) { values_[name] = value; }
  /// Converts a graph whose inputs are bound, and returns its outputs. An input that is not bound
  /// takes its initializer.
  std::vector<Value> import_graph(const Graph& graph, Builder& b);

  Tensor decode(const TensorProto& tensor) const;

 private:
  std::optional<Value> find(std::string_view name) const;
  Value lookup(std::string_view name) const;
  void import_node(const NodeProto& proto, Builder& b);

  const Model& model_;
  const ModelSource& source_;
  const Scope* parent_ = nullptr;
  std::unordered_map<std::string_view, Value> values_;
};

/// A node's name, or that of its first output if it has none.
std::string_view display_name(const NodeProto& node);

}  // namespace burnish::onnx
