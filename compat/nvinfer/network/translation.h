// From layers to the nodes of a Network, on demand.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "burnish/network.h"
#include "definition.h"

namespace burnish::compat {

class Translation {
 public:
  using Id = Network::Tensor;
  using Ids = std::vector<Id>;
  /// One for `shapes` lasts while the network is edited, and takes loops that are not finished.
  /// One for a `file` must mean the same to another process.
  enum class Purpose : uint8_t { shapes, model, refittable_model, file };

  /// While it lasts, the layers within `construct` are lowered into `graph`, afresh.
  class Frame {
   public:
    Frame(Translation& translation, const Construct* construct, Network::Graph graph);
    Frame(const Frame&) = delete;
    Frame& operator=(const Frame&) = delete;
    ~Frame() { translation_.frames_.pop_back(); }

    void bind(const Layer& boundary, Id value) { results_[&boundary] = {value}; }

   private:
    friend Translation;
    Translation& translation_;
    const Construct* construct_;
    Network::Graph graph_;
    std::unordered_map<const Layer*, Ids> results_;
  };

  /// Weights of a hand-made layer.
  struct Use {
    const Layer* layer;
    nv::WeightsRole role;
    std::string name;
    Id value;
  };

  Translation(const Definition& definition, Purpose purpose);

  Network& network() { return network_; }
  Purpose purpose() const { return purpose_; }

  /// Lowers whatever it needs. Throws an Error that names the layer at fault.
  Id value_of(const Tensor& tensor);
  /// Lowers what the outputs and the assertions need, in the network's order.
  void lower_all();
  /// For the other outputs of a loop or a conditional, which is lowered whole.
  void bind_output(const Layer& output, Id value);

  /// Drops what follows from it. False if that cannot be done, and all must be lowered anew.
  bool forget(const Layer& layer);
  bool forget(const Tensor& input);

  Ids add_node(const Layer& layer, Network::Node node, Network::Graph graph);
  /// Weights with one name are one constant, so the result may have another shape.
  Id add_weights(const Layer& layer, nv::WeightsRole role, const nv::Weights& weights,
                 const Dims& shape);

  /// As Network::known_integers. The nodes that follow may then have these values built in.
  std::optional<Dims> built_in(Id value);
  /// Whether it led to such values, so that giving it others by a refit would change nothing.
  bool is_built_in(Id value) const { return built_in_.contains(value); }
  bool is_computed(Id value) const { return operands_.contains(value); }
  const std::vector<Use>& weights() const { return weights_; }
  /// Tensors and nodes of the main graph, in the order that they were made.
  const std::vector<std::pair<const Tensor*, Id>>& tensors() const { return tensors_; }
  const std::vector<std::pair<const Layer*, std::string>>& nodes() const { return nodes_; }

 private:
  using Constructs = std::set<const Construct*>;

  Id source_of(const Tensor& tensor);
  Id input_for(const Tensor& input);
  void lower(const Layer& root);
  Ids results_of(const Layer& layer, Network::Graph graph);
  std::string node_name(const Layer& layer, const std::string& wanted, Network::Graph graph);
  Ids computed_from(const Ids& operands, const Layer& layer, Ids results);
  void note_assumptions(const Layer& layer);
  /// The loops and conditionals that it lies in.
  const Constructs& enclosing(const Layer& root);
  Frame& frame_of(const Layer& layer);

  const Definition& definition_;
  Purpose purpose_;
  Network network_;
  std::vector<Frame*> frames_;
  Frame main_{*this, nullptr, Network::Graph::main};
  std::unordered_map<const Tensor*, Id> sources_;
  std::unordered_map<const Layer*, Constructs> enclosing_;
  /// The layers whose nodes have narrowed a size, which cannot be undone.
  std::unordered_set<const Layer*> assuming_;
  size_t assumptions_ = 0;
  int64_t stand_ins_ = 0;

  /// For each result of a node, the tensors whose values it depends on.
  std::unordered_map<Id, Ids> operands_;
  std::unordered_set<Id> built_in_;
  std::map<std::pair<std::string, const void*>, Id> constants_;
  std::vector<Use> weights_;
  std::vector<std::pair<const Tensor*, Id>> tensors_;
  std::vector<std::pair<const Layer*, std::string>> nodes_;
};

}  // namespace burnish::compat
