// A brief step cannot hide the time that its weights take to come from memory. So the step before
// it asks them into the device's cache.
#pragma once

#include "plan/plan.h"

namespace burnish {

/// The operand that a product reads as its weights, if they are few enough to wait in the cache.
std::optional<int> weights_to_prefetch(const Region& region, const Backend& backend);

/// Whether what it asks for will still be in the cache when it has ended, at its opt sizes.
bool may_prefetch(const Region& region, const Backend& backend);

/// By step id: what each asks for. The plan must have its constants.
std::vector<std::span<const std::byte>> find_next_weights(const Plan& plan);

}  // namespace burnish
