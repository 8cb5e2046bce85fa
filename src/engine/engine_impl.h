#pragma once

#include "engine/engine_file.h"
#include "engine/front_end.h"
#include "engine/variants.h"
#include "plan/plan.h"

namespace burnish {

struct Engine::Impl {
  static const Impl& of(const Engine& engine) { return *engine.impl_; }

  EngineFile file;
  Device device;
  std::shared_ptr<Backend> backend;
  Module module;
  /// None on the reference device, which interprets the module.
  std::optional<Plan> plan;
  /// If the inputs decide the structure of the model, these run it, and `module` only describes it.
  std::unique_ptr<Variants> variants;
  /// For runs that break what `module.presumed_equal` says. Null if it says nothing.
  std::unique_ptr<Variants> fallback;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
};

/// Calls `work`, so that running out of host memory is an Error like any other failure.
template <class Work>
void reporting_exhaustion(Work work) {
  constexpr const char* kRemedy = "use smaller shapes, or free some memory";
  try {
    work();
  } catch (const std::bad_alloc&) {
    throw Error("out of host memory", kRemedy);
  } catch (const std::length_error&) {
    throw Error("a size is beyond any memory", kRemedy);
  }
}

/// Fills in `inputs` and `outputs` from the module.
void describe_tensors(Engine::Impl& engine);

}  // namespace burnish
