// An engine's weights as TensorRT's interface names them.
#pragma once

#include <NvInfer.h>

#include "burnish/refit.h"
#include "nvinfer/common.h"

namespace burnish::compat {

class Definition;
struct LoweredNetwork;

/// Whether the config lets the engine be refitted.
bool allows_refit(const nv::IBuilderConfig& config);

/// Notes, among the engine's labels, what only the network and the config know of its weights.
void label_weights(const Definition& network, const LoweredNetwork& lowered,
                   const nv::IBuilderConfig& config, BuildOptions& options);

/// Weights of a layer.
struct LayerWeights {
  std::string layer;
  nv::WeightsRole role = nv::WeightsRole::kANY;
  std::string initializer;
};

class WeightCatalog {
 public:
  struct Entry {
    WeightInfo info;
    /// Without values.
    nv::Weights prototype;
    /// Copies and lists of sizes can be set, but TensorRT has no such weights to list.
    bool is_listed = false;
    /// Otherwise it came from an ONNX model.
    bool is_hand_made = false;
  };

  /// With `api8`, int64 weights are given as int32.
  WeightCatalog(const Engine& engine, bool api8);

  bool is_refittable() const { return is_refittable_; }
  /// Whether the engine has all the weights of the model that was parsed, and only those.
  bool is_whole_model() const { return is_whole_model_; }
  const std::vector<Entry>& entries() const { return entries_; }
  /// The listed ones again.
  const std::vector<LayerWeights>& by_layer() const { return by_layer_; }
  /// Null if there is none.
  const Entry* find(const std::string& name) const;
  /// Throws an Error instead.
  const Entry& at(const std::string& name) const;
  /// Those that a stripped plan leaves out.
  std::vector<std::string> strippable() const;

 private:
  void add_parsed_layers(const WeightInfo& info);

  bool is_refittable_ = true;
  bool is_whole_model_ = true;
  std::vector<Entry> entries_;
  std::map<std::string, size_t> positions_;
  std::vector<LayerWeights> by_layer_;
};

/// How many bytes TensorRT's weights take, which pack types under 8 bits.
int64_t packed_bytes(nv::DataType type, int64_t count);

}  // namespace burnish::compat
