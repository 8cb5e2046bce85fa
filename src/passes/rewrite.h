// The driver of graph rewrites: it copies a module through a Builder, offering each value to a
// rule.
#pragma once

#include <functional>
#include <memory_resource>
#include <unordered_map>

#include "ir/builder.h"

namespace burnish {

class Rewriter;

/// Sees a value just copied into the new graph, and may return its replacement, of the same type.
using Rule = std::function<std::optional<Value>(Value value, Rewriter& b)>;

class Rewriter : public Builder {
 public:
  /// How many uses a value of the new graph had in the old one; 1 if a rule made it.
  int uses(Value value) const;
  /// The old graph's value that the rule is being offered the copy of.
  Value original() const { return original_; }
  /// The copy of an old value. One that is still to come is copied now, without the rule.
  Value copy_of(Value old);

 private:
  friend bool rewrite(Module& module, const Rule& rule);
  /// What the rewriters of all blocks share.
  struct State {
    const Rule& rule;
    /// On the heap, these tables' nodes would scatter the instructions that are made among them.
    std::pmr::monotonic_buffer_resource memory{};
    std::pmr::unordered_map<Value, Value> copies{&memory};
    std::pmr::unordered_map<Value, int> old_uses{&memory};
    std::pmr::unordered_map<Value, int> new_uses{&memory};
    bool changed = false;
  };

  Rewriter(Module& target, State& state);
  Rewriter(Rewriter& parent, Block& body);
  void copy_block(const Block& source);
  void copy_control_flow(const Instruction& instruction);
  void apply_rule(Value old);
  void define(Value old, Value copy);
  std::vector<Value> copies_of(std::span<const Value> old);

  State& state_;
  Value original_;
};

/// What a pass builds its new graph in.
Module without_body(const Module& module);

/// Applies `rule` throughout, bodies included, once. Returns whether another round might find more.
bool rewrite(Module& module, const Rule& rule);

/// For a rule that needs a certain instruction. A module that has none is not copied.
void rewrite_if_any(Module& module, const std::function<bool(const Instruction&)>& is_needed,
                    const Rule& rule);

template <class Needed>
void rewrite_if_any(Module& module, const Rule& rule) {
  rewrite_if_any(module, [](const Instruction& each) { return is_any<Needed>(each.op); }, rule);
}

}  // namespace burnish
