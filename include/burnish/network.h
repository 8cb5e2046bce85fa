// An ONNX graph that a program writes node by node.
#pragma once

#include <variant>

#include "burnish/model.h"

namespace burnish {

/// The bytes that a constant takes, with elements of under 8 bits packed.
BURNISH_API size_t packed_size(DataType type, const Dims& shape);

/// The usual importer reads it, both to infer a tensor's shape and to build. Only one thread may
/// use it at a time.
class BURNISH_API Network {
 public:
  enum class Tensor : int32_t { none = -1 };
  enum class Graph : int32_t { main };
  /// A Tensor must come from `add_constant`.
  using Attribute = std::variant<int64_t, float, std::string, Dims, std::vector<float>,
                                 std::vector<std::string>, Tensor, Graph>;
  using Attributes = std::map<std::string, Attribute>;

  struct Node {
    std::string op_type;
    std::vector<Tensor> inputs;
    Attributes attributes;
    size_t outputs = 1;
    std::string name;
    std::string domain;
    /// The first opset in which the node means what it should. If the base's is older, the node is
    /// written as a function with an opset of its own.
    int64_t since = 1;
  };

  /// It starts empty. `base` lends its opsets and functions, and is what the `copy_` calls read.
  explicit Network(std::optional<OnnxModel> base = {});
  Network(Network&&) noexcept;
  Network& operator=(Network&&) noexcept;
  ~Network();

  /// That of the base, or else the oldest that the model may get.
  int64_t opset() const;

  Tensor add_input(const Declaration& declared);
  /// Elements of 4 bits lie two to a byte. Unless `copies` is set, more than 1 KiB of them are read
  /// in place until the network is destroyed.
  Tensor add_constant(const TensorView& value, bool copies = false);
  std::vector<Tensor> add_node(Node node, Graph graph = Graph::main);
  /// Throws an Error if an input or another output has its name.
  void add_output(Tensor tensor, const Declaration& declared);

  /// A body for control flow. It is whole once a node has it as an attribute.
  Graph add_graph(Graph parent);
  /// An input of `graph` with the type and shape of `like`. One of the main graph is only for
  /// inference, which takes its values to be unknown.
  Tensor add_parameter(Graph graph, Tensor like);
  void set_results(Graph graph, std::vector<Tensor> results);

  Tensor copy_initializer(const std::string& name);
  /// `operands` stand for the node's inputs, and then for what it captures.
  std::vector<Tensor> copy_node(size_t position, std::string name, std::vector<Tensor> operands,
                                Graph graph = Graph::main);

  /// Names a tensor that has no name yet, with a suffix if `wanted` is taken. Returns its name.
  const std::string& name(Tensor tensor, const std::string& wanted);
  /// `wanted`, with a suffix if it has been returned before.
  std::string new_node_name(const std::string& wanted);

  /// Each node is converted once, however often this is called. Throws the Error of a node that
  /// the tensor needs. Nothing if it is no plain tensor, or if only a run can tell its rank.
  std::optional<TensorInfo> describe(Tensor tensor);
  /// The elements of a short list of integers, if they are the same in every run.
  std::optional<Dims> known_integers(Tensor tensor);
  /// How often the nodes so far have narrowed a size, or made two equal.
  size_t assumption_count();

  /// It holds its own copy of the weights.
  OnnxModel model();
  /// Weights of 2 GB or more go in a second file, `path` + ".data".
  void save(const std::string& path);

  struct Impl;

 private:
  std::unique_ptr<Impl> impl_;
};

}  // namespace burnish
