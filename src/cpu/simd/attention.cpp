// Compiled once for each of Highway's targets.
#include "cpu/simd/attention.h"

#include <array>
#include <limits>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/attention.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

constexpr float kNoScore = -std::numeric_limits<float>::infinity();

template <int kKeys>
HWY_INLINE void score_keys(const float* query, const float* keys, int64_t pitch, int64_t depth,
                           float* scores) {
  std::array<Floats, kKeys> sums;
  sums.fill(splat(0.0F));
  int64_t i = 0;
  for (; i + kLanes <= depth; i += kLanes) {
    BURNISH_UNROLL
    for (int key = 0; key < kKeys; ++key)
      sums[key] = hn::MulAdd(load(query + i), load(keys + (key * pitch) + i), sums[key]);
  }
  BURNISH_UNROLL
  for (int key = 0; key < kKeys; ++key) {
    if (i < depth) {
      sums[key] = hn::MulAdd(load_first(query + i, depth - i, 0.0F),
                             load_first(keys + (key * pitch) + i, depth - i, 0.0F), sums[key]);
    }
    scores[key] = hn::GetLane(hn::SumOfLanes(Tag<float>(), sums[key]));
  }
}

void score(const float* query, const float* keys, int64_t pitch, int64_t depth, int64_t count,
           float* scores) {
  constexpr int kTogether = 4;
  int64_t key = 0;
  for (; key + kTogether <= count; key += kTogether)
    score_keys<kTogether>(query, keys + (key * pitch), pitch, depth, scores + key);
  for (; key < count; ++key) score_keys<1>(query, keys + (key * pitch), pitch, depth, scores + key);
}

/// Scales and biases the scores, and returns the highest. It may overlook a NaN.
template <bool kBiased>
HWY_INLINE Floats adjust_scores(const ScoreRow row) {
  const auto adjusted = [&](Floats scores, Floats bias) HWY_ATTR {
    if (!kBiased) return scores * splat(row.scale);
    return hn::IfThenElse(hn::Le(bias, splat(row.hiding)), bias,
                          hn::MulAdd(scores, splat(row.scale), bias));
  };
  const int64_t rest = row.count % kLanes;
  const int64_t whole = row.count - rest;
  Floats top = splat(kNoScore);
#pragma GCC unroll 2
  for (int64_t i = 0; i < whole; i += kLanes) {
    const Floats x = adjusted(load(row.scores + i), kBiased ? load(row.bias + i) : top);
    store(x, row.scores + i);
    top = hn::Max(top, x);
  }
  if (rest > 0) {
    const Floats x = adjusted(load_first(row.scores + whole, rest, 0.0F),
                              kBiased ? load_first(row.bias + whole, rest, 0.0F) : top);
    store_first(x, row.scores + whole, rest);
    top = hn::IfThenElse(hn::FirstN(Tag<float>(), rest), hn::Max(top, x), top);
  }
  return hn::MaxOfLanes(Tag<float>(), top);
}

float weigh(const ScoreRow& row) {
  const Floats top = row.bias != nullptr ? adjust_scores<true>(row) : adjust_scores<false>(row);
  // Subnormal weights would count for nothing, and are very slow on some processors.
  const auto weight_of = [&](Floats scores) HWY_ATTR {
    const Floats x = scores - top;
    const auto vanishes = hn::Lt(x, splat(-86.0F));
    return hn::IfThenZeroElse(vanishes, moderate_exp(hn::IfThenZeroElse(vanishes, x)));
  };
  float* const scores = row.scores;
  const int64_t rest = row.count % kLanes;
  const int64_t whole = row.count - rest;
  Floats total = splat(0.0F);
#pragma GCC unroll 2
  for (int64_t i = 0; i < whole; i += kLanes) {
    const Floats weights = weight_of(load(scores + i));
    store(weights, scores + i);
    total += weights;
  }
  if (rest > 0) {
    const Floats weights = weight_of(load_first(scores + whole, rest, kNoScore));
    store_first(weights, scores + whole, rest);
    total += weights;
  }
  return hn::GetLane(hn::SumOfLanes(Tag<float>(), total));
}

void scale(float* values, int64_t count, float factor) {
  for (int64_t i = 0; i < count; i += kLanes) store(load(values + i) * splat(factor), values + i);
}

constexpr AttentionRoutines kAttentionRoutines{score, weigh, scale};

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

const AttentionRoutines& attention_routines(InstructionSet set) {
  return *BURNISH_DISPATCH(set, kAttentionRoutines);
}

}  // namespace burnish::cpu
#endif
