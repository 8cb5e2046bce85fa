// A network as its program sees it. Layers only hold settings, and become nodes in a Translation.
#pragma once

#include <NvInfer.h>

#include <cstring>
#include <deque>
#include <set>

#include "burnish/model.h"
#include "nvinfer/common.h"

namespace burnish::compat {

class Definition;
class Emitter;
class Term;
class Translation;
using Terms = std::vector<Term>;

struct Tensor : nv::ITensor {
  Tensor(Definition& owner, std::string given) : network(owner), name(std::move(given)) {}
  ~Tensor() override = default;

  /// The type in which layers read it, if it is an input.
  DataType input_type() const;
  /// For int8, from its dynamic range.
  std::optional<float> scale() const;

  Definition& network;
  std::string name;
  /// Null for an input, and for an initializer of the parsed model.
  Layer* producer = nullptr;
  size_t position = 0;
  std::vector<Layer*> readers;
  bool is_input = false;
  bool is_output = false;

  /// Of an input. Nothing if the parsed model leaves its rank open.
  std::optional<Dims> shape;
  std::vector<std::string> axis_names;
  /// What the parsed model says of an input, an output or an initializer.
  std::optional<TensorInfo> parsed;
  bool is_initializer = false;
  /// Elements that replace an initializer's.
  std::optional<std::string> loaded;

  // As the program has set them.
  std::optional<nv::DataType> type;
  std::optional<std::pair<float, float>> range;
  nv::TensorFormats formats = bit_of(nv::TensorFormat::kLINEAR);
  nv::TensorLocation location = nv::TensorLocation::kDEVICE;
};

/// A loop or a conditional.
struct Construct {
  virtual ~Construct() = default;
  std::vector<const Layer*> boundaries_of(nv::LayerType type) const;

  Definition* network = nullptr;
  std::string name;
  std::vector<Layer*> boundaries;
};

struct LayerKind {
  nv::LayerType type;
  /// Within the names that a layer and its outputs start with.
  const char* label = "";
  /// How many inputs setInput may give it, if that is more than it starts with.
  size_t most_inputs = 0;
  /// A bit for each input whose values decide sizes.
  uint32_t shape_inputs = 0;
  size_t outputs = 1;
  bool needs_explicit_batch = false;
};

constexpr LayerKind with_explicit_batch(LayerKind kind) {
  kind.needs_explicit_batch = true;
  return kind;
}

struct Layer {
  /// Nothing if it has not been set.
  template <class Value>
  std::optional<Value> find(const std::string& key) const {
    const auto found = settings.find(key);
    if (found == settings.end() || found->second.size() != sizeof(Value)) return std::nullopt;
    Value value;
    std::memcpy(&value, found->second.data(), sizeof value);
    return value;
  }
  template <class Value>
  void store(const std::string& key, const Value& value) {
    store_bytes(key, {reinterpret_cast<const char*>(&value), sizeof value});
  }
  /// Throws an Error if the layer was parsed.
  void store_bytes(const std::string& key, std::string_view bytes);
  /// Throws an Error if the layer has no such input. Null leaves it out.
  void connect(int32_t index, nv::ITensor* tensor);
  /// `error`, naming this layer unless it names something else.
  Error blamed(const Error& error) const;
  /// For a setting of a parsed layer, which cannot be "read" or "set".
  Error parsed_setting(std::string_view key, const std::string& verb) const;

  Definition& network;
  LayerKind kind;
  std::string name;
  /// One that is left out is null.
  std::vector<Tensor*> inputs;
  std::vector<Tensor*> outputs;
  Terms (*lower)(Emitter& c, const nv::ILayer& layer) = nullptr;
  std::unique_ptr<nv::ILayer> facade;

  std::map<std::string, std::string, std::less<>> settings;
  std::string metadata;
  std::optional<nv::DataType> precision;
  std::map<int32_t, nv::DataType> output_types;
  /// The one whose boundary it is.
  Construct* construct = nullptr;
  /// Whatever else its kind needs, such as a plugin.
  std::shared_ptr<void> attachment;

  /// For a parsed layer: its node's position, and what the node's subgraphs read.
  std::optional<size_t> node;
  std::vector<Tensor*> captured;
};

class Definition : public Reporting<nv::INetworkDefinition> {
 public:
  Definition(nv::IBuilder& maker, Reporter reporter, nv::NetworkDefinitionCreationFlags given);
  ~Definition() override;

  /// Throws an Error if it is null, or of another network.
  Tensor& own(nv::ITensor* tensor) const;
  /// It has neither a facade nor a way to be lowered yet. Null after a failure, which is reported.
  Layer* try_add(const LayerKind& kind, const std::vector<nv::ITensor*>& operands) noexcept;

  /// Nothing if only a run can tell. Throws an Error if a layer before it is at fault.
  std::optional<TensorInfo> describe(const Tensor& tensor);
  /// These have `describe` look again at what follows the layer or the input.
  void changed(const Layer& layer);
  void changed(const Tensor& input);
  void forget_shapes();

  /// For a change that TensorRT would make. Most setters return nothing, so unless `error` is
  /// raised in Python, it also fails each build.
  [[noreturn]] void refuse_change(const Error& error);

  bool has_hand_made_layers() const;
  /// As set by setWeightsName, or else the layer's name and the role.
  std::string name_of_weights(const nv::Weights& weights, const Layer& layer,
                              nv::WeightsRole role) const;

  nv::IBuilder& builder;
  const nv::NetworkDefinitionCreationFlags flags;
  std::string name = "Unnamed Network 0";
  std::deque<Tensor> tensors;
  std::deque<Layer> layers;
  std::vector<std::unique_ptr<Construct>> constructs;
  std::vector<Tensor*> inputs;
  std::vector<Tensor*> outputs;
  std::map<std::tuple<const void*, nv::DataType, int64_t>, std::string> weights_names;
  std::set<std::string> refittable_weights;

  std::optional<OnnxModel> parsed;
  /// Whether it is no longer just the parsed model.
  bool edited = false;
  /// Whether what that model says of its outputs may be out of date.
  bool rewired = false;
  std::optional<Error> refused_change;

 private:
  std::unique_ptr<Translation> shapes_;
};

inline Definition& definition_of(const nv::INetworkDefinition& network) {
  return const_cast<Definition&>(static_cast<const Definition&>(network));
}

/// The class of layers that a function lowers.
template <class Interface>
Interface interface_of(Terms (*lower)(Emitter&, const Interface&));

/// Null if there is no such item.
template <class Item>
Item* item_at(const std::vector<Item*>& items, int64_t index) {
  return index >= 0 && index < std::ssize(items) ? items[index] : nullptr;
}

/// A null list has one null tensor, which `add_layer` refuses.
std::vector<nv::ITensor*> tensors_in(nv::ITensor* const* list, int32_t count);

/// The nearest of TensorRT's types. One that it lacks is converted at an engine's boundary.
nv::DataType nearest_type(DataType type, const Reporter& reporter);
/// Also for the types of 4 bits. Throws an Error if `type` is no enumerator.
DataType element_of(nv::DataType type);

}  // namespace burnish::compat
