// Where a kernel starts while the one before it still runs, a brief one's time depends on the room
// that its neighbours leave, and theirs on the room that it leaves. Timed alone it meets only
// itself. So the best few candidates are timed again, between the steps that a run has round them.
#pragma once

#include "plan/problems.h"
#include "plan/trial.h"

namespace burnish {

/// A brief problem's best candidates. They are loaded and checked, and pack nothing.
struct Finalists {
  const PosedProblem* problem = nullptr;
  /// The fastest when alone comes first, and took `milliseconds`.
  std::vector<std::pair<Choice, const Kernel*>> kernels;
  double milliseconds = 0;
  size_t winner = 0;
};

/// Sets each `winner`. A step whose problem is not among them is nobody's neighbour.
void choose_among_neighbours(std::span<Finalists> all, TrialEquipment& equipment);

}  // namespace burnish
