// What `make_composite_kernel` chooses from.
#pragma once

#include "cuda/kernel.h"

namespace burnish::cuda {

std::unique_ptr<Kernel> kernel_for(const Scatter& op, Target& target, const Region& region);
std::unique_ptr<Kernel> kernel_for(const Scan& op, Target& target, const Region& region);
std::unique_ptr<Kernel> kernel_for(const ArgSort& op, Target& target, const Region& region);
std::unique_ptr<Kernel> kernel_for(const Compact& op, Target& target, const Region& region);
std::unique_ptr<Kernel> kernel_for(const Suppress& op, Target& target, const Region& region);
std::unique_ptr<Kernel> kernel_for(const Fourier& op, Target& target, const Region& region);
std::unique_ptr<Kernel> kernel_for(const RoiAlign& op, Target& target, const Region& region);
std::unique_ptr<Kernel> kernel_for(const Recurrence& op, Target& target, const Region& region);

}  // namespace burnish::cuda
