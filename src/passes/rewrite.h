// The driver of graph rewrites: it copies a module through a Builder, offering each value to a
// rule.
#pragma once

#include <functional>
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
  Rewriter(Module& target, const Block& source, const Rule& rule);
  bool copy_block();
  void define(Value old, Value copy);
  std::vector<Value> copies_of(std::span<const Value> old);

  const Block& source_;
  const Rule& rule_;
  Value original_;
  std::unordered_map<Value, Value> copies_;
  std::unordered_map<Value, int> old_uses_;
  std::unordered_map<Value, int> new_uses_;
};

/// Applies `rule` throughout, once. Returns whether another round might find more.
bool rewrite(Module& module, const Rule& rule);

}  // namespace burnish
