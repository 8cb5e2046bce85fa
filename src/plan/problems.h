// What the tuner has to decide: each distinct region, at each of the sizes that it is tuned for.
#pragma once

#include "plan/tuner.h"

namespace burnish {

constexpr int kUsualLevel = TacticOptions{}.optimization_level;

/// `region` at each of the sizes that this optimization level tunes in a profile, its opt sizes
/// first. Level 0 has only those of the first profile.
std::vector<Region> sizes_to_tune(const Region& region, const SizeProfile& profile, int level);

/// What is done with a problem's candidates, from least to most.
enum class Scrutiny : uint8_t {
  trusted,      // level 0 takes the first
  uncheckable,  // no kernel can be tried at its sizes, so only the generic tactic will do
  checked,      // the first must be right
  timed,        // the fastest of those that are right
};

/// A step, within one profile.
struct StepUse {
  const ComputeStep* step = nullptr;
  const SizeProfile* profile = nullptr;
  bool at_opt_sizes = false;
};

/// Steps whose regions are equal, at one set of sizes.
struct PosedProblem {
  std::string key;
  Region region;
  std::vector<StepUse> steps;
  Scrutiny scrutiny = Scrutiny::trusted;
  /// The key without the region's float constants, which a refit may change.
  std::string likeness;
  /// Whether it is among the least of a GPU's work, in every profile whose opt sizes it has.
  /// Together those take a fifth of a run.
  bool is_minor = false;
  /// Whether it is timed at opt sizes, at which it takes a GPU no longer than a dozen launches do.
  /// A decoder's step has no such products: those are bound by memory, wherever their blocks land.
  bool is_brief = false;
  /// How many of each fast tactic's first configs a usual build compiles for it. Later ones are
  /// tried only if its step has compiled them for other sizes.
  size_t most_compiled = SIZE_MAX;

  bool at_opt_sizes() const;
};

/// The steps before `timed_from` run only once, and are not timed.
std::vector<PosedProblem> pose_problems(std::span<const ComputeStep* const> steps,
                                        size_t timed_from, const Backend& backend,
                                        const TuningRequest& request);

}  // namespace burnish
