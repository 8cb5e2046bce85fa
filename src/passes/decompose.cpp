#include "ir/composites/composites.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace burnish {
namespace {

Value spell_out_softmax(Value value, int64_t axis, Builder& b) {
  const Value x = b.cast(value.operand(0), compute_type(value.element()));
  const Value weights = b.map(Fn::exp, {b.sub(x, b.reduce(Fn::max, x, {axis}))});
  const Value share = b.div(b.scalar_like(x, 1), b.reduce(Fn::add, weights, {axis}));
  return b.cast(b.mul(weights, share), value.element());
}

// A formula may join several results along their first axis. Each reader then takes its own part.
std::optional<Value> slice_of_part(Value value, Rewriter& b) {
  const Value whole = value.operand(0);
  if (whole.as<Concat>() == nullptr || whole.as<Concat>()->axis != 0) return std::nullopt;
  Slice slice = *value.as<Slice>();
  for (const Value part : whole.instruction().operands) {
    if (b.same(slice.starts[0], 0) && b.same(slice.shape[0], part.dim(0)) && slice.steps[0] == 1)
      return b.emit(slice, {part});
    slice.starts[0] = b.canonical(slice.starts[0] - part.dim(0));
  }
  return std::nullopt;
}

}  // namespace

void decompose(Module& module, const PassOptions& options) {
  rewrite(module, [&](Value value, Rewriter& b) -> std::optional<Value> {
    if (const auto* softmax = value.as<Softmax>())
      return spell_out_softmax(value, softmax->axis, b);
    if (value.as<Slice>() != nullptr && b.original().as<Slice>() != nullptr &&
        is_composite(b.original().operand(0).op()))
      return slice_of_part(value, b);
    if (!is_composite(value.op()) || options.device.runs(name_of(value.op()))) return std::nullopt;
    try {
      return spell_out(b, value.op(), value.instruction().operands);
    } catch (const Error& error) {
      throw Error(error.cause(), error.remedy(), describe(b.origin()) + " cannot be built");
    }
  });
}

}  // namespace burnish
