// Finds the forms in which exporters update a cache, and makes each a Scatter straight into it. A
// run can do that in place.
#include "passes/caches.h"

#include <algorithm>

#include "ir/formula.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"

namespace burnish {
namespace {

bool is_graph_input(Value value) { return before_cast(value).as<Parameter>() != nullptr; }

/// Whether `part` is all of `whole` but along `axis`, where it begins at `start`.
bool is_stretch_of(Value part, Value whole, int64_t axis, const Size& start) {
  const auto* slice = part.as<Slice>();
  if (slice == nullptr || part.operand(0) != whole) return false;
  Shape starts(whole.rank(), 0);
  Shape shape = whole.shape();
  starts[axis] = start;
  shape[axis] = part.dim(axis);
  return slice->starts == starts && slice->shape == shape && slice->steps == Shape(whole.rank(), 1);
}

/// Whether `value` is concat(concat(cache[:p], rows), cache[p + n:]).
bool refills_cache(Value value) {
  const auto* outer = value.as<Concat>();
  if (outer == nullptr || value.instruction().operands.size() != 2) return false;
  const Value grown = value.operand(0);
  const Value rest = value.operand(1);
  if (grown.as<Concat>() == nullptr || grown.as<Concat>()->axis != outer->axis ||
      rest.as<Slice>() == nullptr)
    return false;
  const Value cache = rest.operand(0);
  return is_graph_input(cache) && cache.shape() == value.shape() &&
         is_stretch_of(grown.operand(0), cache, outer->axis, 0) &&
         is_stretch_of(rest, cache, outer->axis, grown.dim(outer->axis));
}

/// The cache, once it has the rows that the old graph's `grown` appends.
Value with_new_rows(Value grown, Rewriter& b) {
  const int64_t axis = grown.as<Concat>()->axis;
  const Value past = grown.operand(0);
  const auto parts = std::span(grown.instruction().operands).subspan(1);
  const Value rows = b.concat(map_items(parts, [&](Value old) { return b.copy_of(old); }), axis);
  Axes from = identity_axes(grown.rank());
  from[axis] = kIndexed;
  return scatter({b, b.copy_of(past.operand(0))}, from,
                 {positions(b, rows.dim(axis), axis, rows.rank()) + past.dim(axis)}, rows);
}

// Slices clamp their bounds, and a clamped length never again cancels. But a table that covers the
// capacity, such as GPT-2's triangle, cuts no length short.
void learn_that_tables_suffice(Module& module, const Size& length, const Size& capacity) {
  std::vector<Fact>& facts = module.body.facts;
  const auto learn = [&](const Atom& atom) {
    if (atom.kind != AtomKind::min) return false;
    const Size whole = minimum(atom.lhs, atom.rhs);
    for (const auto& [bound, table] : {std::pair(atom.lhs, atom.rhs), {atom.rhs, atom.lhs}}) {
      if (whole.as_atom() != nullptr && std::ranges::count(facts, whole, &Fact::atom) == 0 &&
          provably_at_most(capacity, table) && provably_at_most(bound, length))
        facts.push_back({whole, bound});
    }
    return true;
  };
  for (const Value value : all_values(module)) {
    if (value.as<Slice>() == nullptr) continue;
    for (const Size& size : sizes_in(value.op())) size.count_atoms(learn);
  }
}

void scatter_instead_of_growing(Module& module) {
  std::unordered_set<Value> grown;
  for (const Value result : module.body.results) {
    const Value filled = before_cast(result);
    if (!refills_cache(filled)) continue;
    const int64_t axis = filled.as<Concat>()->axis;
    if (grown.empty())
      learn_that_tables_suffice(module, filled.operand(0).dim(axis), filled.dim(axis));
    grown.insert(filled.operand(0));
  }
  if (grown.empty()) return;
  rewrite(module, [&](Value /*copy*/, Rewriter& b) -> std::optional<Value> {
    const Value old = b.original();
    if (refills_cache(old) && grown.contains(old.operand(0)))
      return with_new_rows(old.operand(0), b);
    if (!grown.contains(old)) return std::nullopt;
    const int64_t axis = old.as<Concat>()->axis;
    return b.slice(with_new_rows(old, b), axis, 0, old.dim(axis));
  });
}

bool scatters_into_transposed_input(Value value) {
  return value.as<Scatter>() != nullptr && value.operand(0).as<Transpose>() != nullptr &&
         is_graph_input(value.operand(0).operand(0));
}

// ScatterND indexes leading axes only, so torch moves the positions to the front, and back again.
Value scatter_before_transpose(Value value, Builder& b) {
  const Axes& perm = value.operand(0).as<Transpose>()->perm;
  Scatter op = *value.as<Scatter>();
  std::vector<Value> index_of;
  size_t next = 2;
  for (const int64_t from : op.from)
    index_of.push_back(from == kIndexed ? value.operand(next++) : Value());
  index_of = permuted(index_of, inverse(perm));
  std::erase(index_of, Value());
  op.from = permuted(op.from, inverse(perm));
  return b.transpose(b.emit(op, joined({value.operand(0).operand(0), value.operand(1)}, index_of)),
                     perm);
}

// Where the caller holds an f32 model's cache in 16 bits, only the new rows need converting.
void scatter_in_16_bits(Module& module, const Narrowing& narrowing) {
  std::unordered_set<Value> widened;
  for (const Value result : module.body.results) {
    const Value wide = before_cast(result);
    const auto* op = wide.as<Scatter>();
    if (op != nullptr && op->combine == Fn::select && wide.element() == DataType::f32 &&
        result.element() == narrowing.type && is_graph_input(wide.operand(0)) &&
        before_cast(wide.operand(0)).element() == narrowing.type &&
        !narrowing.overflowed_in(blamed_for_overflow(wide.operand(1), wide.instruction().origin)))
      widened.insert(wide);
  }
  if (widened.empty()) return;
  rewrite(module, [&](Value value, Rewriter& b) -> std::optional<Value> {
    if (!widened.contains(b.original())) return std::nullopt;
    std::vector<Value> operands = value.instruction().operands;
    operands[0] = before_cast(operands[0]);
    operands[1] = narrowing.type == DataType::f16 ? b.emit(Narrow{}, {operands[1]})
                                                  : b.cast(operands[1], narrowing.type);
    return b.cast(b.emit(value.op(), std::move(operands)), DataType::f32);
  });
}

// What a kernel would skip is then not computed either: the mask, or keys in a wider type.
std::optional<Value> without_unused_keys(Value value, Rewriter& b) {
  std::vector<Value> operands = value.instruction().operands;
  if (value.as<Attention>() == nullptr || !is_integer(operands.back().element()))
    return std::nullopt;
  const Size keys = operands[1].dim(-2);
  const auto cache = cache_behind(operands[1]);
  if (!cache || (std::ranges::count(cache->shape(), keys) == 0 && !cache->as<Scatter>()->clears))
    return std::nullopt;
  const int64_t last = value.rank() - 1;
  const Expr spans(b, before_broadcast(operands.back()));
  const Expr least = spans.at(last, 1).flattened().reduced(Fn::min, {0}).at_most(keys);
  // Stored, or it might be traced to the values of an input, which the run no longer reads.
  const Value count = keys - least;
  const Size used = b.read_sizes(b.known_sizes(count) ? count : b.emit(Stored{}, {count}),
                                 {0, keys.range().max})[0];
  const auto cut = [&](Value& x, int64_t axis) {
    Shape shape = x.shape();
    shape[axis] = used;
    const Value source = before_broadcast(x);
    x = b.broadcast_to(source.dim(axis) == 1 ? source : b.slice(source, axis, 0, used), shape);
  };
  cut(operands[1], last - 1);
  cut(operands[2], last - 1);
  cut(operands[3], last);
  // Or else the whole mask would be stored, as what a broadcast repeats.
  operands[3] =
      b.broadcast_to(b.emit(Stored{}, {before_broadcast(operands[3])}), operands[3].shape());
  const Expr from_end = spans.sliced(last, 1, 2) - least;
  operands[4] = b.broadcast_to(b.concat({spans.sliced(last, 0, 1), from_end.at_least(0)}, last),
                               operands[4].shape());
  return b.emit(value.op(), std::move(operands));
}

}  // namespace

std::optional<Value> cache_behind(Value value) {
  while (is_view(value.op()) || is_any<Cast>(value.op())) value = value.operand(0);
  const auto* scatter = value.as<Scatter>();
  return scatter != nullptr && (scatter->clears || value.operand(0).as<Parameter>() != nullptr)
             ? std::optional(value)
             : std::nullopt;
}

bool has_caches(const Module& module) {
  return std::ranges::any_of(module.body.results,
                             [](Value result) { return cache_behind(result).has_value(); });
}

void scatter_into_caches(Module& module, const PassOptions& options) {
  scatter_instead_of_growing(module);
  if (std::ranges::any_of(all_values(module), scatters_into_transposed_input)) {
    rewrite(module, [](Value value, Rewriter& b) {
      return scatters_into_transposed_input(value)
                 ? std::optional(scatter_before_transpose(value, b))
                 : std::nullopt;
    });
  }
  if (options.narrow) scatter_in_16_bits(module, *options.narrow);
}

void cut_caches_to_length(Module& module) {
  if (has_caches(module)) rewrite(module, without_unused_keys);
}

}  // namespace burnish
