#include "passes/rewrite.h"

#include "reference/evaluate.h"
#include "support/error.h"

namespace burnish {

Rewriter::Rewriter(Module& target, State& state)
    : Builder(target, reference::evaluate), state_(state) {}

Rewriter::Rewriter(Rewriter& parent, Block& body) : Builder(parent, body), state_(parent.state_) {}

int Rewriter::uses(Value value) const {
  const auto found = state_.new_uses.find(value);
  return found == state_.new_uses.end() ? 1 : found->second;
}

std::vector<Value> Rewriter::copies_of(std::span<const Value> old) {
  return map_items(old, [&](Value value) { return copy_of(value); });
}

Value Rewriter::copy_of(Value old) {
  if (const auto found = state_.copies.find(old); found != state_.copies.end()) {
    return found->second;
  }
  ensure(!is_control_flow(old.op()), "a rule needs the result of control flow that is to come");
  return emit_results(old.op(), copies_of(old.instruction().operands))[old.index()];
}

void Rewriter::define(Value old, Value copy) {
  state_.copies[old] = copy;
  state_.new_uses[copy] += state_.old_uses[old];
}

void Rewriter::copy_control_flow(const Instruction& instruction) {
  std::vector<std::unique_ptr<Block>> bodies;
  for (const auto& source : instruction.blocks) {
    Rewriter(*this, *bodies.emplace_back(std::make_unique<Block>())).copy_block(*source);
  }
  std::vector<Type> types = instruction.types;
  for (Type& type : types) type.shape = canonical(std::move(type.shape));
  Instruction& copy = append(instruction.op, copies_of(instruction.operands), std::move(types));
  copy.blocks = std::move(bodies);
  for (const Value old : results_of(instruction)) define(old, Value(&copy, old.index()));
}

void Rewriter::apply_rule(Value old) {
  original_ = old;
  const Value copy = copy_of(old);
  const Value replacement = state_.rule(copy, *this).value_or(copy);
  ensure(replacement.element() == copy.element() && replacement.rank() == copy.rank(),
         "a rewrite changed a value's type");
  state_.changed = state_.changed || replacement != copy;
  define(old, replacement);
}

void Rewriter::copy_block(const Block& source) {
  block().facts = source.facts;
  block().sizes = source.sizes;
  for (const Value old : source.parameters) define(old, parameter(old.type()));
  for (const auto& instruction : source.instructions) {
    if (is_any<Parameter>(instruction->op)) continue;
    set_origin(instruction->origin);
    if (is_any<Check, ReadSize>(instruction->op)) {
      // Copied untouched: a check that was simplified by its own fact would always pass.
      append(instruction->op, copies_of(instruction->operands), {});
    } else if (is_control_flow(instruction->op)) {
      copy_control_flow(*instruction);
    } else {
      for (const Value old : results_of(*instruction)) apply_rule(old);
    }
  }
  block().results = copies_of(source.results);
  state_.changed = state_.changed || block().facts.size() > source.facts.size();
}

Module without_body(const Module& module) {
  return {.inputs = module.inputs,
          .output_names = module.output_names,
          .run_number = module.run_number,
          .is_random = module.is_random,
          .presumed_equal = module.presumed_equal,
          .abbreviations = module.abbreviations,
          .symbol_count = module.symbol_count};
}

bool rewrite(Module& module, const Rule& rule) {
  Rewriter::State state{rule};
  const auto count = [&](std::span<const Value> used) {
    for (const Value value : used) ++state.old_uses[value];
  };
  for_each_instruction(module.body, [&](const Instruction& instruction) {
    count(instruction.operands);
    for (const auto& body : instruction.blocks) count(body->results);
  });
  count(module.body.results);

  Module target = without_body(module);
  Rewriter(target, state).copy_block(module.body);
  tidy(target);
  module = std::move(target);
  return state.changed;
}

void rewrite_if_any(Module& module, const std::function<bool(const Instruction&)>& is_needed,
                    const Rule& rule) {
  bool found = false;
  for_each_instruction(module.body,
                       [&](const Instruction& each) { found = found || is_needed(each); });
  if (found) rewrite(module, rule);
}

}  // namespace burnish
