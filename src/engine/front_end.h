// What the tool needs of an engine beyond the public API.
#pragma once

#include "backend/backend.h"
#include "ir/program.h"

namespace burnish {

/// Opens a device, settling `automatic`. The reference device takes its memory from the CPU's.
std::shared_ptr<Backend> open_device(Device& device, const TacticOptions& options);

struct LayerTensor {
  std::string name;
  DataType type = DataType::f32;
  /// At the engine's opt sizes.
  Dims shape;
};

struct LayerDetails {
  LayerInfo info;
  /// Its main work: "matmul", "reduce", "elementwise".
  std::string kind;
  /// Without the weights.
  std::vector<LayerTensor> inputs;
  std::vector<LayerTensor> outputs;
  /// In the engine's plan. Null if it has none.
  std::shared_ptr<const ComputeStep> step;
  int64_t scratch_bytes = 0;
  /// All the intermediate values that are held while it runs, at the opt sizes.
  int64_t live_bytes = 0;
};

/// In the order of Engine::layers.
std::vector<LayerDetails> layer_details(const Engine& engine);

}  // namespace burnish
