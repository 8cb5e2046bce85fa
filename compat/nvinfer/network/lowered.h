// A whole network as a model, with what the model cannot say.
#pragma once

#include "definition.h"
#include "nvinfer/refit/catalog.h"

namespace burnish::compat {

/// An input or an output.
struct Boundary {
  const Tensor* tensor = nullptr;
  /// The model's type for it, and the program's.
  DataType own = DataType::f32;
  nv::DataType wanted = nv::DataType::kFLOAT;
};

struct LoweredNetwork {
  OnnxModel model;
  std::vector<Boundary> inputs;
  std::vector<Boundary> outputs;
  /// Of the hand-made layers.
  std::vector<LayerWeights> weights;
  /// By the model's names, for the tensors that have dynamic ranges.
  std::map<std::string, float> scales;
  /// The names of the main graph's nodes, with the layer that each came from.
  std::vector<std::pair<const Layer*, std::string>> nodes;
};

/// If it is `refittable`, weights are kept even where their values make them needless.
LoweredNetwork lower(const Definition& network, bool refittable);

}  // namespace burnish::compat
