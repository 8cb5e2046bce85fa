// The steps that all attention operators share. The passes recognise them as they do an exporter's.
// Queries, keys and values are [batch, heads, length, depth].
#pragma once

#include "onnx/arguments.h"

namespace burnish::onnx {

/// From [batch, length, heads * depth], and back.
Expr split_heads(const Expr& x, const Size& heads);
Expr merge_heads(const Expr& x);

/// Both parts broadcast to the scores.
struct Mask {
  std::optional<Expr> added;
  std::optional<Expr> visible;
  /// The score of a key that is not visible.
  double hidden = -kInfinity;
  /// Whether a query may be left with no key.
  bool may_blind = false;
  /// Whether each does see one, where that is known without going through all the keys.
  std::optional<Expr> sees_any;

  void add(const Expr& term) { added = added ? *added + term : term; }
  void hide_unless(const Expr& seen) { visible = visible ? *visible & seen : seen; }
  Expr applied_to(const Expr& scores) const;
};

/// Neighbouring heads of `q` may share one of `k`. The usual scale is 1 / sqrt(depth).
Expr attention_scores(const Expr& q, const Expr& k, std::optional<float> scale);
/// A `cap` of 0 is none.
Expr soft_capped(const Expr& scores, float cap);
/// The sum of the values by their weights, of `accumulator_type`.
Expr mix_values(const Expr& weights, const Expr& v);

/// Turns pairs of the first elements of each head: neighbours, or else one from each half. The
/// tables are [batch, length, pairs].
Expr rotate_pairs(const Expr& heads, const Expr& cosines, const Expr& sines, bool interleaved);

}  // namespace burnish::onnx
