// Compact and Suppress.
#include "ir/composites/formulas.h"

namespace burnish::composites {
namespace {

// Along the last axis, the `values` that `mask` marks and then the others. `marked` counts the
// first. Every element has a place of its own, so the scatter has no conflicts.
Expr partitioned(const Expr& values, const Expr& mask, const ExprLike& marked) {
  const int64_t last = mask.rank() - 1;
  const Expr position = positions(mask.builder(), mask.dim(last), last, mask.rank());
  const Expr so_far = mask.to(DataType::i64).running(Fn::add, last);
  Axes from = identity_axes(mask.rank());
  from[last] = kIndexed;
  return scatter(values, from, {where(mask, so_far - 1, position - so_far + marked)}, values);
}

/// Low y, low x, high y, high x and perhaps a group, each [batch, class, box].
using Edges = std::vector<Expr>;

Edges edges_of(const Expr& boxes, const Expr& order, bool centred) {
  const auto sorted = [&](const Expr& edge) {
    return gather(edge, {0, kIndexed}, {order}, order.shape());
  };
  Edges edges;
  for (int64_t i = 0; i < 4; ++i) {
    const Expr first = boxes.at(2, i % 2);
    const Expr second = boxes.at(2, 2 + (i % 2));
    edges.push_back(sorted(centred ? first + second * (i < 2 ? -0.5 : 0.5)
                                   : compute(i < 2 ? Fn::min : Fn::max, {first, second})));
  }
  return edges;
}

Expr of_boxes(const Expr& values, const Expr& chosen) {
  return gather(values, {0, 1, kIndexed}, {chosen}, chosen.shape());
}

Expr dropped_by(const Expr& chosen, const Edges& outer, Value overlap) {
  Edges all;
  Edges one;
  for (const Expr& edge : outer) {
    all.emplace_back(chosen.builder(), edge);
    one.push_back(of_boxes(all.back(), chosen));
  }
  const auto area = [](const Edges& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const auto common = [&](int axis) {
    return (all[axis + 2].at_most(one[axis + 2]) - all[axis].at_least(one[axis])).at_least(0);
  };
  const Expr both = common(0) * common(1);
  const Expr overlaps = both / (area(all) + area(one) - both) > overlap;
  return all.size() > 4 ? overlaps & all[4].equals(one[4]) : overlaps;
}

// In both loops, a turn keeps the best box that is left in every class, and drops those that it
// overlaps. This one asks the device after each turn whether any is left, and gives a mask.
Expr survivors(const Expr& eligible, const Edges& edges, Value overlap, const Size& trips) {
  const auto step = [&](Builder& inner, const Size& /*turn*/, std::span<const Value> state) {
    const Expr left(inner, state[0]);
    const Expr position = positions(inner, left.dim(2), 2, 3);
    const Expr best = where(left, position, left.dim(2) - 1).reduced(Fn::min, {2});
    const Expr kept = left & position.equals(best);
    const Expr rest = left & ~kept & ~dropped_by(best, edges, overlap);
    const Expr any_left = rest.flattened().reduced(Fn::max, {0});
    return NextTurn{{rest, state[1] | kept}, inner.read_sizes(any_left, {0, 1})[0]};
  };
  Builder& b = eligible.builder();
  const Value none = literal(b, DataType::boolean, 0).spread(eligible.shape());
  return {b, repeat(b, trips, {eligible, none}, step)[1]};
}

// This one takes a turn for each of `slots`, so the host never waits.
Expr filled(const Expr& slots, const Expr& eligible, const Edges& edges, Value overlap) {
  const auto step = [&](Builder& inner, const Size& turn, std::span<const Value> state) {
    const Expr left(inner, state[0]);
    const Size count = left.dim(2);
    const Expr position = positions(inner, count, 2, 3);
    const Expr best = where(left, position, count).reduced(Fn::min, {2});
    const Expr is_filled = positions(inner, slots.dim(2), 2, 3).equals(turn) & (best < count);
    return NextTurn{
        {left & (position > best) & ~dropped_by(best.at_most(count - 1), edges, overlap),
         where(is_filled, best, state[1])}};
  };
  return {slots.builder(), repeat(slots.builder(), slots.dim(2), {eligible, slots}, step)[1]};
}

}  // namespace

Expr formula(const Compact& op, Operands in) {
  const Expr& mask = in[0];
  return partitioned(positions(mask.builder(), mask.dim(0)), mask, op.count).sliced(0, 0, op.count);
}

Expr formula(const Suppress& op, Operands in) {
  const Expr& scores = in[1];
  Builder& b = scores.builder();
  const Shape shape{scores.dim(0), scores.dim(1), op.count};
  const Expr unused = literal(b, DataType::i64, -1).spread(shape);
  if (element_count(shape) == 0) return unused;
  const auto eligible = [&](const Expr& x) { return in.size() > 3 ? x > in[3] : ~x.is_nan(); };
  if (op.ranked) {
    const auto edge = [&](int64_t i) {
      return in[0].at(2, i).unsqueezed(1).spread(scores.shape());
    };
    const Edges edges = map_items(identity_axes(in[0].dim(2) == 5 ? 5 : 4), edge);
    return filled(unused, eligible(scores), edges, in[2]);
  }
  const Expr order(b, b.emit(ArgSort{scores.dim(2), true}, {scores}));
  const Expr kept = survivors(eligible(of_boxes(scores, order)), edges_of(in[0], order, op.centred),
                              in[2], op.count);
  const Expr found = kept.to(DataType::i64).sum({2});
  return partitioned(where(kept, order, -1), kept, found).sliced(2, 0, op.count);
}

}  // namespace burnish::composites
