// One of onnxruntime's graphs, from which any of its nodes can be written as an ONNX model.
#pragma once

#include <optional>
#include <set>
#include <span>

#include "burnish/embedding.h"
#include "runtime.h"

namespace burnish::provider {

/// What is known of a value before a run.
struct Declaration {
  std::string name;
  /// As ONNX numbers them; 0 for what is not known to be a tensor.
  int type = 0;
  /// -1 for a size that is not known. Nothing if the rank may not be known either.
  std::optional<Dims> shape;
  std::vector<std::string> size_names;

  bool operator==(const Declaration&) const = default;
};

using Weights = std::map<std::string, std::span<const std::byte>>;

struct Node {
  const ort::Node* handle = nullptr;
  std::string name;
  std::string op_type;
  /// Also those that its subgraphs read. Those that are left out are not listed.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// The NodeProto, and the initializers of its subgraphs, by location.
  std::string message;
  Weights weights;
  /// Why it cannot be written, if so.
  std::string obstacle;
  /// Whether a provider has claimed it already.
  bool is_taken = false;
};

/// Positions in `Graph::nodes`, in order.
using Group = std::vector<size_t>;

/// It refers to onnxruntime's graph and weights.
struct Graph {
  explicit Graph(const ort::Graph* graph);

  /// Each comes after those that it reads.
  std::vector<Node> nodes;
  std::map<std::string, Declaration> values;
  std::map<std::string, const ort::Value*> constants;
  std::set<std::string> outputs;
  /// Whether it is known to be the body of a node.
  bool is_nested = false;
  /// The model's opset_import fields.
  std::string opsets;

  /// What `group` reads from elsewhere, apart from constants.
  std::vector<Declaration> inputs_of(const Group& group) const;
  /// What the rest of the graph needs of `group`.
  std::vector<Declaration> outputs_of(const Group& group) const;
};

/// A model that lacks only the declarations of its inputs.
class Fragment {
 public:
  /// With no `outputs`, it gives a constant.
  Fragment(const Graph& graph, const Group& group, std::span<const Declaration> outputs);

  /// Stops referring to onnxruntime's memory.
  void copy_weights();
  ModelInMemory with_inputs(std::span<const Declaration> inputs) const;

 private:
  std::string opsets_;
  std::string body_;
  Weights weights_;
  std::shared_ptr<const void> owner_;
};

}  // namespace burnish::provider
