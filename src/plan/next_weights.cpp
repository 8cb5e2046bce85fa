#include "plan/next_weights.h"

#include <ranges>

#include "backend/experiment.h"
#include "support/debug.h"

namespace burnish {
namespace {

/// What reliably stays in a GPU's L2 cache. Each half of it keeps its own copy of a line.
size_t lasting_bytes(const Backend& backend) { return backend.cache_bytes() / 4; }

size_t constant_bytes(const Plan& plan) {
  size_t total = 0;
  for (size_t buffer = 0; buffer < plan.constants.size(); ++buffer) {
    if (plan.constants[buffer]) total += plan.program.buffers[buffer].bytes().constant_term();
  }
  return total;
}

}  // namespace

std::optional<int> weights_to_prefetch(const Region& region, const Backend& backend) {
  if (!region.anchor || !is_sum_of_products(region.anchor->op)) return std::nullopt;
  const int position = region.anchor->inputs[1].operand;
  const Operand& weights = region.operands[position];
  const bool fits = weights.elements.opt() * size_of(weights.type) <= lasting_bytes(backend) / 2;
  return weights.constant && fits ? std::optional(position) : std::nullopt;
}

bool may_prefetch(const Region& region, const Backend& backend) {
  if (backend.uses_host_memory() || debug::skips_pass("next_weights")) return false;
  double bytes = 0;
  for (const Operand& operand : region.operands)
    bytes +=
        static_cast<double>(operand.elements.opt()) * static_cast<double>(size_of(operand.type));
  return bytes <= static_cast<double>(lasting_bytes(backend));
}

std::vector<std::span<const std::byte>> find_next_weights(const Plan& plan) {
  std::vector<std::span<const std::byte>> found(plan.tuning.steps.size());
  const Backend& backend = *plan.backend;
  // So few stay there from one run to the next.
  if (constant_bytes(plan) <= lasting_bytes(backend) / 2) return found;
  std::vector<const ComputeStep*> steps = plan.program.layers();
  std::erase_if(steps, [](const ComputeStep* step) { return step->on_host; });
  std::span<const std::byte> next;
  std::span<const std::byte> after_next;
  for (const ComputeStep* step : std::views::reverse(steps)) {
    if (!may_prefetch(step->region, backend)) next = after_next = {};
    found[step->id] = debug::experiment(0) > 0 ? after_next : next;
    const auto operand = weights_to_prefetch(step->region, backend);
    if (!operand) continue;
    const int buffer = step->buffers[*operand];
    // A kernel that packs its weights has let these go.
    const auto* start = static_cast<const std::byte*>(plan.constants[buffer].get());
    after_next = next;
    next = {start, start != nullptr
                       ? static_cast<size_t>(plan.program.buffers[buffer].bytes().constant_term())
                       : 0};
  }
  return found;
}

}  // namespace burnish
