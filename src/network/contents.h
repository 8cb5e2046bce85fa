// What a Network holds.
#pragma once

#include <unordered_map>

#include "burnish/network.h"
#include "engine/onnx_model.h"
#include "onnx/proto.h"

namespace burnish::network {

using TensorId = Network::Tensor;
using GraphId = Network::Graph;

/// Tensors up to this size are copied at once, and written into the model's own bytes.
constexpr size_t kSmallBytes = 1024;

struct Weights {
  DataType type = DataType::f32;
  Dims dims;
  Bytes bytes;
  /// Whether the bytes are still the caller's.
  bool borrowed = false;
};

struct Parameter {
  GraphId graph = GraphId::main;
  TensorId like = TensorId::none;
};

struct TensorEntry {
  /// A node's output has no value here.
  std::variant<std::monostate, Declaration, Weights, onnx::TensorProto, Parameter> source;
  std::string name;
};

struct NodeEntry {
  /// For a copy, only the name and the inputs are set.
  Network::Node node;
  std::vector<TensorId> outputs;
  GraphId graph = GraphId::main;
  /// For a copy: its position in the base, and what its subgraphs read, by the base's names.
  std::optional<size_t> original;
  std::map<std::string_view, TensorId> captured;
};

struct GraphEntry {
  GraphId parent = GraphId::main;
  std::vector<TensorId> parameters;
  std::vector<size_t> nodes;
  std::vector<TensorId> results;
};

/// The model that nodes and initializers are copied from.
struct Base {
  explicit Base(std::shared_ptr<const OnnxModel::Impl> model);

  std::shared_ptr<const OnnxModel::Impl> read;
  onnx::Model parsed;
  std::vector<std::string_view> node_messages;
  std::unordered_map<std::string_view, onnx::TensorProto> initializers;
};

class UniqueNames {
 public:
  bool has(const std::string& name) const { return uses_.contains(name); }
  /// `wanted`, with a suffix if it has been taken.
  std::string take(const std::string& wanted);

 private:
  std::unordered_map<std::string, int64_t> uses_;
};

struct Contents {
  std::optional<Base> base;
  std::vector<TensorEntry> tensors;
  std::vector<NodeEntry> nodes;
  std::vector<GraphEntry> graphs{1};
  std::vector<std::pair<TensorId, Declaration>> outputs;
  UniqueNames tensor_names;
  UniqueNames node_names;

  /// As Network::opset.
  int64_t opset() const;
  const TensorEntry& at(TensorId id) const { return tensors.at(static_cast<size_t>(id)); }
  TensorEntry& at(TensorId id) { return tensors.at(static_cast<size_t>(id)); }
  const GraphEntry& at(GraphId id) const { return graphs.at(static_cast<size_t>(id)); }
  GraphEntry& at(GraphId id) { return graphs.at(static_cast<size_t>(id)); }
};

}  // namespace burnish::network
