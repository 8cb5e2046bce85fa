#pragma once

#include "engine/engine_file.h"
#include "engine/front_end.h"
#include "plan/plan.h"

namespace burnish {

struct Engine::Impl {
  EngineFile file;
  Device device;
  std::shared_ptr<Backend> backend;
  Module module;
  /// None on the reference device, which interprets the module.
  std::optional<Plan> plan;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
};

/// Fills in `inputs` and `outputs` from the module.
void describe_tensors(Engine::Impl& engine);

}  // namespace burnish
