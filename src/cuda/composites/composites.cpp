#include "cuda/composites/composites.h"

#include "cuda/composites/kernels.h"

namespace burnish::cuda {

std::unique_ptr<Kernel> make_composite_kernel(Target& target, const Region& region) {
  if (!region.anchor) return nullptr;
  return std::visit(
      [&](const auto& op) -> std::unique_ptr<Kernel> {
        if constexpr (requires { kernel_for(op, target, region); }) {
          return kernel_for(op, target, region);
        } else {
          return nullptr;
        }
      },
      region.anchor->op);
}

}  // namespace burnish::cuda
