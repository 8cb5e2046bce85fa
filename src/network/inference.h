// Types and shapes, from an import that goes on as nodes are added.
#pragma once

#include <deque>

#include "network/writer.h"
#include "onnx/scope.h"

namespace burnish::network {

class Inference {
 public:
  explicit Inference(const Contents& contents);

  std::optional<TensorInfo> describe(TensorId tensor);
  std::optional<Dims> known_integers(TensorId tensor);
  size_t assumption_count();

 private:
  /// With neither, only a run can tell.
  struct Outcome {
    Value value;
    std::shared_ptr<const Error> error;
  };

  /// A subgraph is converted once by itself, so that its tensors can be described. What it requires
  /// of sizes holds only within it.
  struct Body {
    explicit Body(Builder& parent) : builder(parent, block) {}
    Block block;
    Builder builder;
  };

  void catch_up();
  /// Throws the Error that kept the tensor from having one.
  Value value_of(TensorId tensor);
  const Outcome& outcome_of(TensorId tensor);
  Value convert_source(TensorId tensor);
  void convert(const NodeEntry& node);
  std::vector<Value> import_fragment(std::string fragment, Builder& b);
  void record(std::span<const TensorId> tensors, const std::function<std::vector<Value>()>& work);
  Builder& builder_of(GraphId graph);

  const Contents& contents_;
  /// No file can have its name, so it is told from the data of the base's functions.
  WeightStore store_{"", false};
  /// The scope refers into these.
  std::deque<std::string> strings_;
  onnx::Model model_;
  onnx::ModelSource source_;
  onnx::Repairs repairs_;
  onnx::Scope scope_{model_, source_, repairs_};
  Module module_;
  Builder main_;
  std::map<GraphId, Body> bodies_;
  std::unordered_map<TensorId, Outcome> outcomes_;
  size_t converted_ = 0;
};

}  // namespace burnish::network
