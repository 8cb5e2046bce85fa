#include "burnish/batching.h"

#include <algorithm>

#include "engine/engine_impl.h"
#include "rows/independence.h"

namespace burnish {

Batching analyze_batching(const Engine& engine) {
  const std::shared_ptr<const EngineState> state = Engine::Impl::of(engine).state();
  const Compiled& built = *state->compiled;
  const RowProof proof = built.variants ? RowProof{"its inputs decide its structure"}
                                        : prove_rows_independent(built.module);
  const auto covers = [engine, proof,
                       proved = std::weak_ptr(state)](const std::vector<Dims>& shapes) {
    // The proof may rest on weights that a refit has since replaced.
    const std::shared_ptr<const EngineState> held = proved.lock();
    if (!held || !Engine::Impl::of(engine).is_current(*held)) return false;
    const Module& module = held->compiled->module;
    if (!proof.obstacle.empty() || shapes.size() != module.inputs.size()) return false;
    std::vector<int64_t> symbols(module.symbol_count);
    for (size_t i = 0; i < shapes.size(); ++i) {
      const Shape& declared = module.inputs[i].shape;
      if (shapes[i].size() != declared.size()) return false;
      for (size_t axis = 0; axis < declared.size(); ++axis) {
        if (const Atom* symbol = declared[axis].as_atom()) symbols[symbol->id] = shapes[i][axis];
      }
    }
    return std::ranges::all_of(proof.conditions,
                               [&](const Size& holds) { return holds.evaluate(symbols) >= 0; });
  };
  return {proof.obstacle, covers};
}

}  // namespace burnish
