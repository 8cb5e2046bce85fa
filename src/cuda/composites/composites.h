// The kernels of the anchors that are neither matrix work nor a loop nest. Each picks its method at
// launch, by the sizes of the run.
#pragma once

#include "cuda/kernel.h"

namespace burnish::cuda {

/// For a Scatter, a Scan, an ArgSort or a composite, and null for any other region.
std::unique_ptr<Kernel> make_composite_kernel(Target& target, const Region& region);

/// For an ArgSort that keeps few of each row.
std::unique_ptr<Tactic> make_radix_select_tactic(Target& target);
std::unique_ptr<Tactic> make_mma_recurrence_tactic(Target& target);

}  // namespace burnish::cuda
