// Compiling candidates is most of a GPU's build, so they go to the problems that take most of a
// run.
#pragma once

#include "plan/problems.h"

namespace burnish {

/// Of each tactic, for minor matrix work. Over 15 builds, further ones saved 0.2% of a run.
constexpr size_t kMinorCandidates = 4;

/// Sets each timed problem's `is_minor`, `is_brief` and `most_compiled`.
void share_out_candidates(std::span<PosedProblem> problems,
                          const std::set<const ComputeStep*>& outdone);

}  // namespace burnish
