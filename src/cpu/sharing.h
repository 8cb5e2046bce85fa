// What is made once, and then shared for as long as anything uses it.
#pragma once

#include <functional>

#include "backend/backend.h"
#include "cpu/simd/instruction_set.h"

namespace burnish::cpu {

using Maker = std::function<std::shared_ptr<void>()>;

/// The result of `make`, or an earlier one from equal contents and layout if that is still in use.
/// A weight that several steps read, as in a loop that has been peeled, is then packed only once.
std::shared_ptr<void> share_packed(std::string_view contents, const std::string& layout,
                                   const Maker& make);

/// The same for what is made of a region, under a `name` for its type. Streaming a layer's weights
/// empties the caches, and fetching a small step's own tables again takes longer than running it.
std::shared_ptr<void> share_by_region(const Region& region, InstructionSet set,
                                      std::string_view name, const Maker& make);

using KernelMaker = std::function<std::unique_ptr<Kernel>()>;

/// One kernel for all equal regions. It must have nothing to load or to pack.
std::unique_ptr<Kernel> shared_kernel(const Region& region, InstructionSet set,
                                      const KernelMaker& make);

}  // namespace burnish::cpu
