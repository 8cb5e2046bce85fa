#pragma once

#include <list>
#include <mutex>

#include "graph.h"
#include "settings.h"

namespace burnish::provider {

/// The kernel of the node that onnxruntime puts in a group's place. Any thread may run it.
class FusedNode : public ort::Kernel {
 public:
  /// It builds now if it can tell the shapes, and otherwise in the first run.
  FusedNode(const Graph& graph, const ort::Node* fused, const Settings& settings);

 private:
  /// An engine, and its contexts that no run is using.
  struct Built {
    std::vector<Declaration> inputs;
    Engine engine;
    std::vector<Context> idle;
  };

  void run(ort::KernelContext* call);
  void run_with(Context& context, const Engine& engine, ort::KernelContext* call,
                std::span<const TensorView> tensors) const;
  Built& built_for(std::span<const TensorView> tensors);
  /// `tensors` are the first run's, if there is one yet.
  Built& build(std::vector<Declaration> inputs, std::span<const TensorView> tensors);
  bool has_profile(const Declaration& input) const;

  const Settings& settings_;
  std::vector<Declaration> inputs_;
  std::vector<Declaration> outputs_;
  Fragment fragment_;
  std::optional<GpuMemory> gpu_;
  std::mutex mutex_;
  /// More than one only if inputs change their rank, or defy their declarations.
  std::list<Built> engines_;
};

}  // namespace burnish::provider
