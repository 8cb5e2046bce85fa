#include "passes/usual_sizes.h"

#include "support/error.h"
#include "support/log.h"

namespace burnish {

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
