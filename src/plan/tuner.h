#pragma once

#include <set>

#include "plan/size_ranges.h"
#include "plan/timing_cache.h"

namespace burnish {

struct TunedStep {
  /// At the opt sizes.
  Choice choice;
  /// Loaded, but not packed.
  std::unique_ptr<Kernel> kernel;
};

struct TuningRequest {
  TacticOptions options;
  /// Choices to reuse.
  TimingCache known;
  /// If false, a problem that `known` lacks, or code that must be compiled, is an Error.
  bool may_compile = true;
  Progress progress;
  /// At least one. Each has choices of its own.
  std::vector<SizeProfile> profiles = std::vector<SizeProfile>(1);
  /// Whether a known choice also serves a region that differs only in its float constants.
  bool reuses_similar = false;
  /// Steps that a chain is all but sure to take. They serve only as its rivals.
  std::set<const ComputeStep*> outdone;
};

struct Tuning {
  /// By the step's id.
  std::vector<TunedStep> steps;
  /// The choices that these steps use.
  TimingCache choices;
  /// Whether any choice had to be made, or any code compiled.
  bool planned_anew = false;
};

/// Whether the kernel keeps its own copy of any operand.
bool packs_any(const Kernel& kernel, const Region& region);

/// Picks a kernel for each step. A candidate that declines, fails to compile or computes a wrong
/// answer is passed over; the generic tactic remains. One that ruins the device is an Error.
Tuning tune(std::span<const ComputeStep* const> steps, size_t timed_from, Backend& backend,
            const TuningRequest& request);

}  // namespace burnish
