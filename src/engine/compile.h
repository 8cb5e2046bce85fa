// The way from a model to a plan: import, passes, fusion and tuning.
#pragma once

#include "engine/tensor_info.h"
#include "engine/variants.h"
#include "plan/plan.h"

namespace burnish {

/// Each costs a new plan, so after this many nodes the whole model is widened.
constexpr size_t kMostWidenedNodes = 4;

struct CompileJob {
  EngineSource source;
  std::shared_ptr<Backend> backend;
  /// Whether to stop after the passes, for the reference device.
  bool interpreted = false;
  /// The nodes to keep in fp32, since fp16 has overflowed there.
  std::vector<std::string> overflowed;
  std::shared_ptr<onnx::LoggedRepairs> logged_repairs = std::make_shared<onnx::LoggedRepairs>();
};

struct Compiled {
  Module module;
  Interface tensors;
  /// None if the module is interpreted.
  std::optional<Plan> plan;
  /// If the inputs decide the structure of the model, these run it, and `module` only describes it.
  std::unique_ptr<Variants> variants;
  /// For runs that break what `module.presumed_equal` says. Null if it says nothing.
  std::unique_ptr<Variants> fallback;
  /// The job's, and any whose weights overflowed.
  std::vector<std::string> overflowed;
  /// Those that the source did not have yet.
  std::map<std::string, std::string> plugin_states;
};

std::shared_ptr<const Compiled> compile(CompileJob job, const TuningRequest& request);

TacticOptions tactic_options(const BuildOptions& options);

/// Calls `work`, so that running out of host memory is an Error like any other failure.
template <class Work>
auto reporting_exhaustion(Work work) {
  constexpr const char* kRemedy = "use smaller shapes, or free some memory";
  try {
    return work();
  } catch (const std::bad_alloc&) {
    throw Error("out of host memory", kRemedy);
  } catch (const std::length_error&) {
    throw Error("a size is beyond any memory", kRemedy);
  }
}

}  // namespace burnish
