// What attention needs beside matrix products.
#pragma once

#include "cpu/simd/instruction_set.h"

namespace burnish::cpu {

struct ScoreRow {
  float* scores = nullptr;
  int64_t count = 0;
  float scale = 1;
  /// May be null.
  const float* bias = nullptr;
  /// A bias of this or less replaces its score. NaN, if none does.
  float hiding = 0;
};

struct AttentionRoutines {
  /// The products of a query with `count` keys that lie `pitch` apart.
  void (*score)(const float* query, const float* keys, int64_t pitch, int64_t depth, int64_t count,
                float* scores);
  /// Turns scores into weights, the largest of which is 1, and returns their sum.
  float (*weigh)(const ScoreRow& row);
  /// `count` is whole vectors.
  void (*scale)(float* values, int64_t count, float factor);
};

const AttentionRoutines& attention_routines(InstructionSet set);

}  // namespace burnish::cpu
