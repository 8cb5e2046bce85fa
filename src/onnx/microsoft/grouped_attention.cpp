// Decoders' attention, where heads share keys and each sequence of the batch has its own length.
// Those lengths stay on the device: only the longest, which sizes the cache, is a size.
#include "onnx/microsoft/decoder.h"

namespace burnish::onnx {
namespace {

// As [batch, 1, 1, 1].
Expr count_per_sequence(Node& node, Builder& b, size_t position, const Size& batch) {
  const Expr given = input(node, b, position);
  b.require_equal(element_count(given.shape()), batch, "the numbers of lengths and of sequences");
  return given.to(DataType::i64).along(0, 4);
}

Projections batched_heads(Node& node, Builder& b) {
  const auto batched = [&](size_t position) { return input(node, b, position, 3); };
  return grouped_heads(node, batched(0), batched);
}

Expr past_rows(Node& node, size_t position, const Expr& rows) {
  if (!node.optional_input(3) && !node.optional_input(4)) return rows.sliced(2, 0, 0);
  const Expr past = input(node, rows.builder(), position, 4);
  Shape shape = rows.shape();
  shape[2] = input(node, rows.builder(), 3, 4).dim(2);
  require_same_sizes(past, shape, "the sizes of its cache and of its heads");
  return past;
}

// For each sequence, the rows that `chosen` names along axis 2. One that is not `valid` is zeros.
Expr rows_or_zeros(const Expr& x, const Expr& chosen, const Expr& valid) {
  return gather(x.padded(2, 0, 1, 0), {0, 1, kIndexed, 3}, {where(valid, chosen, x.dim(2))},
                {x.dim(0), x.dim(1), chosen.dim(2), x.dim(3)});
}

/// Where the tokens of a step go in a cache, and which tokens the queries then look at.
class CacheLayout {
 public:
  /// Row i holds token i, and the rows after the step's are zeros. Queries look only at the
  /// `longest` rows, so a roomy buffer costs them nothing, and all layers share one mask.
  static CacheLayout whole(const Expr& before, const Size& past, const Size& longest) {
    return {before, maximum(past, longest), longest, std::nullopt};
  }

  /// The rows hold the latest tokens, and at least `window` of them.
  static CacheLayout sliding(const Expr& before, const Size& capacity, int64_t window) {
    if (window < 1) throw Error("it has a sliding cache, but no local_window_size");
    before.builder().require(capacity - window, "its cache of {} is shorter than its window of {}",
                             {capacity, window});
    return {before, capacity, capacity, capacity - window + 1};
  }

  /// The rows to attend to, and the cache to hand on, which takes `count` of the new `rows`.
  std::pair<Expr, Expr> extended(const Expr& past, const Expr& rows, const Expr& count) const {
    Builder& b = rows.builder();
    const Expr row = positions(b, capacity_, 2, 4);
    if (!evicted_at_once_) {
      const Expr present =
          where(row < before_, past.padded(2, 0, capacity_ - past.dim(2), 0),
                rows_or_zeros(rows, row - before_, (row >= before_) & (row < before_ + count)));
      return {present.sliced(2, 0, looked_at_), present};
    }
    const Expr resident = where(row + oldest(before_) < before_, past, 0);
    const Expr both(b, b.concat({resident, rows}, 2));
    const Expr token = row + oldest(before_ + count);
    const Expr source =
        where(token < before_, token - oldest(before_), token - before_ + capacity_);
    return {both, rows_or_zeros(both, source, token < before_ + count)};
  }

  /// The same for a whole cache and all of the new `rows`. If it has room, a run can do that in
  /// place.
  std::pair<Expr, Expr> extended(const Expr& past, const Expr& rows) const {
    Builder& b = rows.builder();
    // Stored, so that each cache's copy can work its own mask out, and be left out with it.
    const Expr before(b, b.emit(Stored{}, {before_}));
    const Expr kept = where(positions(b, capacity_, 2, 4) < before,
                            past.padded(2, 0, capacity_ - past.dim(2), 0), 0);
    const Expr at = (positions(b, rows.dim(2), 2, 4) + before).spread(rows.shape());
    const Expr present(
        b, b.emit(Scatter{.from = {0, 1, kIndexed, 3}, .clears = true}, {kept, rows, at}));
    return {present.sliced(2, 0, looked_at_), present};
  }

  /// The position in its sequence of each row to attend to. An empty row lies past every query.
  Expr key_positions(const Size& new_rows) const {
    Builder& b = before_.builder();
    if (!evicted_at_once_) return positions(b, looked_at_, 3, 4);
    const Expr row = positions(b, capacity_ + new_rows, 3, 4);
    const Expr token = row + oldest(before_);
    return where(row >= capacity_, row - capacity_ + before_,
                 where(token < before_, token, before_ + new_rows));
  }

 private:
  CacheLayout(const Expr& before, Size capacity, Size looked_at,
              std::optional<Size> evicted_at_once)
      : before_(before),
        capacity_(std::move(capacity)),
        looked_at_(std::move(looked_at)),
        evicted_at_once_(std::move(evicted_at_once)) {}

  // The token in row 0 of a sliding cache that has seen `count`.
  Expr oldest(const Expr& count) const {
    const Size step = evicted_at_once_.value_or(1);
    return ((count - capacity_).at_least(0) + (step - 1)) / step * step;
  }

  Expr before_;
  Size capacity_;
  Size looked_at_;
  std::optional<Size> evicted_at_once_;
};

// Of a prompt's positions only the first is read, and the others count on from it.
Expr rotary_places(Node& node, const Expr& usual, const Size& longest) {
  Builder& b = usual.builder();
  if (!node.optional_input(9)) return usual;
  const Expr given =
      shaped_input(node, b, 9, usual.shape(), "the sizes of its tokens and positions")
          .to(DataType::i64);
  if (node.optional_input(16)) return given;
  const Expr first = gather(given, {kIndexed, kIndexed}, {b.size(0), b.size(0)}, usual.shape());
  return where(literal(b, DataType::i64, longest).equals(usual.dim(1)),
               first + positions(b, usual.dim(1)), given);
}

Outputs group_query_attention(Node& node, Builder& b) {
  Projections heads = batched_heads(node, b);
  const Size batch = heads.q.dim(0);
  const Size length = heads.q.dim(2);
  const Size longest = size_input(node, b, 6, kNatural);
  const bool causal = node.take("causal", true);
  const int64_t window = take_window_size(node);
  if (window > 0 && !causal) throw Error("it has a local window, but is not causal");
  const bool slides = node.take("sliding_window_cache", false);

  // A prompt is padded on the right, and so is a later chunk that says how many tokens it has.
  const Expr after = checked_lengths(count_per_sequence(node, b, 5, batch) + 1, longest);
  const bool is_chunk = node.optional_input(16).has_value();
  const Expr fresh = is_chunk ? checked_lengths(count_per_sequence(node, b, 16, batch), length)
                              : after.at_most(length);
  const Expr step = positions(b, length, 2, 4);
  const Expr query = after - fresh + step;
  normalize_heads(node, heads, 14);
  const Expr places = is_chunk ? where(step < fresh, query, 0) : query;
  rotate_heads(node, heads, 7, rotary_places(node, places.reshaped({batch, length}), longest));

  const CacheFormat key_format(node, heads.k, "k_quant_type", 3, 12);
  const CacheFormat value_format(node, heads.v, "v_quant_type", 4, 13);
  const Expr new_keys = key_format.encoded(heads.k);
  const Expr new_values = value_format.encoded(heads.v);
  const Expr past_keys = past_rows(node, 3, new_keys);
  const Expr added = fresh.at_most(new_keys.dim(2));
  const Size room = past_keys.dim(2);
  Expr before = after - added;
  if (!slides && is_chunk) {
    before = checked_lengths(before, room);
  } else if (!slides) {
    b.require(room + new_keys.dim(2) - longest, "its cache holds {} positions, but needs {}",
              {room, longest - new_keys.dim(2)});
  }
  const CacheLayout layout = slides ? CacheLayout::sliding(before, room, window)
                                    : CacheLayout::whole(before, room, longest);
  // onnxruntime leaves the padding of a prompt in a whole cache.
  const auto extended = [&](const Expr& past, const Expr& rows) {
    if (is_chunk || slides) return layout.extended(past, rows, added);
    return layout.extended(past, rows);
  };
  const auto [k, keys] = extended(past_keys, new_keys);
  const auto [v, values] = extended(past_rows(node, 4, new_values), new_values);

  const Expr key = layout.key_positions(new_keys.dim(2));
  Mask mask{.visible = key < after, .hidden = lowest_of(DataType::f32)};
  if (causal) mask.hide_unless(key <= query);
  if (window > 0) mask.hide_unless(query - key < window);
  if (node.optional_input(10)) {
    const Expr bias = input(node, b, 10, 4).widened();
    b.require(bias.dim(3) - longest, "its bias covers {} keys of {}", {bias.dim(3), longest});
    const Shape rows{batch, bias.dim(1), length};
    mask.add(gather(bias.spread(joined(rows, {bias.dim(3)})), {0, 1, 2, kIndexed},
                    {where(key < after, key, 0)}, joined(rows, {key.dim(3)})));
  }
  const Expr scores = mask.applied_to(
      soft_capped(attention_scores(heads.q, key_format.decoded(k), take_score_scale(node)),
                  node.take("softcap", 0.0F)));
  const bool smooths = node.take("smooth_softmax", int64_t{0}) == 1;
  const Expr weights = weights_beside_sinks(
      node, scores, 11, smooths ? std::optional(literal(b, scores.element(), 0)) : std::nullopt);
  const DataType type = heads.q.element();
  Outputs outputs{merge_heads(mix_values(weights, value_format.decoded(v)).to(type)), keys, values};

  const int64_t stage = node.take("qk_output", int64_t{0});
  if (stage < 0 || stage > 2 || (stage != 0 && slides)) {
    throw Error(text("its attribute 'qk_output' is {}, but must be 0{}", stage,
                     slides ? " with a sliding cache" : " to 2"));
  }
  if (stage != 0) {
    const Expr shown = stage == 1 ? where(mask.visible.value(), scores, 0) : weights;
    outputs.push_back(shown.to(type));
  }
  return outputs;
}

// From rows in CSR form: whether each block of queries sees each block of keys, for each layout.
Expr seen_blocks(const Expr& starts, const Expr& columns) {
  Builder& b = starts.builder();
  const Size blocks = starts.dim(1) - 1;
  b.require(blocks, "its row indices are empty", {});
  b.require_equal(columns.dim(0), starts.dim(0), "the numbers of layouts");
  const Expr entry = positions(b, columns.dim(1), 1, 3);
  const Expr ends = starts.sliced(1, 1, blocks).unsqueezed(1);
  const Expr row = (ends <= entry).to(DataType::i64).sum({2}).squeezed({2});
  // Entries that only pad a layout land in a spare row.
  const Expr none = literal(b, DataType::i32, 0).spread({starts.dim(0), blocks + 1, blocks});
  const Expr ones = literal(b, DataType::i32, 1).spread(columns.shape());
  return scatter(none, {0, kIndexed, kIndexed}, {row, where(row < blocks, columns, 0)}, ones)
      .sliced(1, 0, blocks);
}

Outputs block_sparse_attention(Node& node, Builder& b) {
  Projections heads = batched_heads(node, b);
  const Size batch = heads.q.dim(0);
  const Size length = heads.q.dim(2);
  b.require_equal(heads.k.dim(2), length, "the numbers of keys and of queries");
  const Size longest = size_input(node, b, 7, kNatural);
  const Expr after = checked_lengths(count_per_sequence(node, b, 8, batch), longest);
  const Expr before = (after - length).at_least(0);
  const Expr query = before + positions(b, length, 2, 4);
  rotate_heads(node, heads, 9, query.reshaped({batch, length}));

  const Size capacity = input(node, b, 3, 4).dim(2);
  b.require(capacity - longest, "its cache has room for {} positions, but needs {}",
            {capacity, longest});
  const CacheLayout layout = CacheLayout::whole(before, capacity, longest);
  const auto [k, keys] = layout.extended(past_rows(node, 3, heads.k), heads.k);
  const auto [v, values] = layout.extended(past_rows(node, 4, heads.v), heads.v);

  const Expr seen =
      seen_blocks(input(node, b, 5, 2).to(DataType::i64), input(node, b, 6, 2).to(DataType::i64));
  const int64_t block = take_positive(node, "sparse_block_size");
  const Expr scores = attention_scores(heads.q, k, take_score_scale(node));
  const Expr key = positions(b, longest);
  const Expr pattern = positions(b, scores.dim(1), 1, 4) % seen.dim(0);
  const Expr in_block = gather(seen, {kIndexed, kIndexed, kIndexed},
                               {pattern, query / block, key / block}, scores.shape());
  const Mask mask{.visible = (in_block > 0) & (key <= query) & (key < after),
                  .hidden = lowest_of(DataType::f32)};
  return {attended(mask.applied_to(scores), v), keys, values};
}

}  // namespace

const OperatorTable kMicrosoftGroupedAttentionOperators = {
    {"GroupQueryAttention", 1, group_query_attention},
    {"SparseAttention", 1, block_sparse_attention},
};

}  // namespace burnish::onnx
