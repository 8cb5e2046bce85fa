#include "passes/passes.h"
#include "passes/rewrite.h"

namespace burnish {

void decompose(Module& module) {
  rewrite(module, [](Value value, Rewriter& b) -> std::optional<Value> {
    const auto* softmax = value.as<Softmax>();
    if (softmax == nullptr) return std::nullopt;
    const Value x = b.cast(value.operand(0), compute_type(value.element()));
    const Value weights = b.map(Fn::exp, {b.sub(x, b.reduce(Fn::max, x, {softmax->axis}))});
    const Value share = b.div(b.scalar_like(x, 1), b.reduce(Fn::add, weights, {softmax->axis}));
    return b.cast(b.mul(weights, share), value.element());
  });
}

}  // namespace burnish
