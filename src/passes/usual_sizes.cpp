#include "passes/usual_sizes.h"

#include <algorithm>
#include <set>

#include "support/error.h"
#include "support/log.h"

namespace burnish {
namespace {

// Steps are written in terms of the facts, so a check that a fact makes true does them no harm.
void find_unusual(const Block& block, std::vector<Fact> facts, std::set<int>& symbols) {
  facts.insert(facts.end(), block.facts.begin(), block.facts.end());
  for (const auto& instruction : block.instructions) {
    for (const auto& body : instruction->blocks) find_unusual(*body, facts, symbols);
    const auto* check = std::get_if<Check>(&instruction->op);
    if (check == nullptr || check->holds.usual() >= 0) continue;
    const Size holds = apply_facts(check->holds, facts);
    if (holds.usual() >= 0) continue;
    holds.for_each_leaf([&](const AtomPtr& atom) { symbols.insert(atom->id); });
  }
}

}  // namespace

void mark_unusual_steps(const Block& graph, Program& program) {
  std::set<int> unusual;
  find_unusual(graph, {}, unusual);
  if (unusual.empty()) return;
  for (Step& step : program.steps) {
    auto* compute = std::get_if<ComputeStep>(&step);
    if (compute == nullptr) continue;
    compute->usual_sizes_hold = std::ranges::none_of(
        compute->region.symbols(),
        [&](const Size& symbol) { return unusual.contains(symbol.as_atom()->id); });
  }
}

void warn_if_usual_shapes_fail(const Module& module) {
  // A size with no bound has no usual value but the one that we made up.
  std::vector<int64_t> usual(module.symbol_count, -1);
  for (const Input& input : module.inputs) {
    for (const Size& size : input.shape) {
      const Atom* symbol = size.as_atom();
      if (symbol != nullptr && symbol->range.max != kUnbounded) usual[symbol->id] = symbol->usual;
    }
  }
  for (const auto& instruction : module.body.instructions) {
    const auto* check = std::get_if<Check>(&instruction->op);
    if (check == nullptr) return;
    bool given = true;
    check->holds.for_each_leaf([&](const AtomPtr& atom) { given = given && usual[atom->id] >= 0; });
    try {
      if (given) run_check(*check, instruction->origin, usual);
    } catch (const Error& error) {
      log_at(Severity::warning, "with the shapes of --optShapes, {}: {}", error.subject(),
             error.cause());
      return;
    }
  }
}

}  // namespace burnish
