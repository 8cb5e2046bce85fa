#pragma once

#include "generate/roles.h"

namespace burnish::generate {

/// What a decoder's engine asks of the loop, read from its inputs and outputs.
struct DecoderForm {
  enum class Caching : uint8_t {
    /// Each run gives longer caches than it took.
    growing,
    /// They have a fixed capacity, and a run writes at `cache_length`. Rows are padded on the left.
    at_length,
    /// The same, but each row is written at the sum of its mask, and needs no padding.
    by_mask,
  };

  struct Input : TensorInfo {
    Role role;
  };

  /// Throws an Error if it is no decoder.
  DecoderForm(const Engine& engine, std::optional<int64_t> most_tokens);

  const Input* find(Role role) const;
  /// The first profile that takes so many rows of so many tokens, or else profile 0.
  size_t profile_for(int64_t rows, int64_t tokens) const;
  /// A capacity that the engine takes, with room for `slots`.
  int64_t capacity_for(int64_t slots) const;
  /// Whether prompts of unequal lengths can be extended together.
  bool takes_unequal_rows() const;

  std::vector<Input> inputs;
  Caching caching = Caching::growing;
  DataType logits_type = DataType::f32;
  int64_t vocabulary = 0;
  /// The most tokens of one text.
  int64_t context = INT64_MAX;
  int64_t most_rows = 1;
  /// The most tokens of one run.
  int64_t chunk = 1;

 private:
  void read_limits(const Engine& engine);

  std::vector<ShapeRange> token_ranges_;
  int64_t least_capacity_ = 0;
};

}  // namespace burnish::generate
