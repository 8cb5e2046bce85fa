// A device that computes in f32 gains nothing by rounding each node's result to the 16 bits that a
// model gives it, and the errors add up. So one node reads another's result as it was computed. A
// Cast of the model's still rounds, as does a node within its own formula.
#include <algorithm>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"

namespace burnish {
namespace {

bool is_half(Value value) {
  return value.element() == DataType::f16 || value.element() == DataType::bf16;
}

class Widening {
 public:
  std::optional<Value> operator()(Value /*copy*/, Rewriter& b) {
    const Value old = b.original();
    const Op& op = old.op();
    if (is_any<Cast>(op)) return cast(old, b);
    if (is_any<MatMul, Conv>(op)) {
      const auto is_wide = [&](Value operand) { return readable(operand, b) != nullptr; };
      if (std::ranges::none_of(old.instruction().operands, is_wide)) return std::nullopt;
      return repeated_wide(old, b);
    }
    if (!is_half(old)) return std::nullopt;
    if (is_view(op) || is_any<Gather, Pad>(op)) {
      move(old, b);
    } else if (is_any<Concat>(op)) {
      const auto is_computed = [&](Value part) { return unrounded_.contains(part); };
      if (std::ranges::all_of(old.instruction().operands, is_computed))
        unrounded_[old] = {repeated_wide(old, b), b.origin()};
    } else if (const auto* map = old.as<Map>();
               is_any<Reduce>(op) || (map != nullptr && !has_property(map->fn, kJumps))) {
      const Value wide = repeated_wide(old, b);
      unrounded_[old] = {wide, b.origin()};
      return b.cast(wide, old.element());
    }
    return std::nullopt;
  }

 private:
  struct Unrounded {
    Value value;
    Origin maker;
  };

  /// Null if `old` was never wide, or if the node that is being copied has itself rounded it.
  const Unrounded* readable(Value old, const Rewriter& b) const {
    const auto found = unrounded_.find(old);
    return found == unrounded_.end() || found->second.maker == b.origin() ? nullptr
                                                                          : &found->second;
  }

  Value widened(Value old, Rewriter& b) const {
    if (const Unrounded* wide = readable(old, b)) return wide->value;
    return is_half(old) ? b.cast(b.copy_of(old), DataType::f32) : b.copy_of(old);
  }

  std::vector<Value> wide_operands(Value old, Rewriter& b) const {
    return map_items(old.instruction().operands, [&](Value each) { return widened(each, b); });
  }

  Value repeated_wide(Value old, Rewriter& b) const {
    return b.emit(old.op(), wide_operands(old, b));
  }

  std::optional<Value> cast(Value old, Rewriter& b) {
    const Value from = old.operand(0);
    if (old.element() == DataType::f32 && readable(from, b) != nullptr) return widened(from, b);
    if (is_half(old) && from.element() == DataType::f32 && is_implied_cast(old))
      unrounded_[old] = {b.copy_of(from), b.origin()};
    return std::nullopt;
  }

  void move(Value old, Rewriter& b) {
    const auto found = unrounded_.find(old.operand(0));
    if (found == unrounded_.end()) return;
    const Unrounded source = found->second;
    std::vector<Value> operands = wide_operands(old, b);
    operands[0] = source.value;
    unrounded_[old] = {b.emit(old.op(), std::move(operands)), source.maker};
  }

  /// By the values of the old graph.
  std::unordered_map<Value, Unrounded> unrounded_;
};

}  // namespace

void widen_halves(Module& module) {
  if (std::ranges::any_of(all_values(module), is_half)) rewrite(module, Widening());
}

}  // namespace burnish
