#include "passes/rewrite.h"

#include "reference/evaluate.h"
#include "support/error.h"

namespace burnish {

Rewriter::Rewriter(Module& target, const Block& source, const Rule& rule)
    : Builder(target, reference::evaluate), source_(source), rule_(rule) {
  for (const auto& instruction : source.instructions) {
    for (const Value operand : instruction->operands) ++old_uses_[operand];
  }
  for (const Value result : source.results) ++old_uses_[result];
}

int Rewriter::uses(Value value) const {
  const auto found = new_uses_.find(value);
  return found == new_uses_.end() ? 1 : found->second;
}

std::vector<Value> Rewriter::copies_of(std::span<const Value> old) {
  std::vector<Value> copies;
  for (const Value value : old) copies.push_back(copy_of(value));
  return copies;
}

Value Rewriter::copy_of(Value old) {
  if (const auto found = copies_.find(old); found != copies_.end()) return found->second;
  return emit(old.op(), copies_of(old.instruction().operands));
}

void Rewriter::define(Value old, Value copy) {
  copies_[old] = copy;
  new_uses_[copy] += old_uses_[old];
}

bool Rewriter::copy_block() {
  block().facts = source_.facts;
  bool changed = false;
  for (const Value old : source_.parameters) define(old, parameter(old.type()));
  for (const auto& instruction : source_.instructions) {
    if (is_any<Parameter>(instruction->op)) continue;
    set_origin(instruction->origin);
    if (is_any<Check, ReadSize>(instruction->op)) {
      // Copied untouched: a check that was simplified by its own fact would always pass.
      append(instruction->op, copies_of(instruction->operands), {});
      continue;
    }
    original_ = Value(instruction.get());
    Value copy = copy_of(original_);
    if (const auto replacement = rule_(copy, *this); replacement && *replacement != copy) {
      ensure(replacement->element() == copy.element() && replacement->rank() == copy.rank(),
             "a rewrite changed a value's type");
      copy = *replacement;
      changed = true;
    }
    define(original_, copy);
  }
  block().results = copies_of(source_.results);
  return changed || block().facts.size() > source_.facts.size();
}

bool rewrite(Module& module, const Rule& rule) {
  Module target{.inputs = module.inputs,
                .output_names = module.output_names,
                .symbol_count = module.symbol_count};
  const bool changed = Rewriter(target, module.body, rule).copy_block();
  tidy(target);
  module = std::move(target);
  return changed;
}

}  // namespace burnish
