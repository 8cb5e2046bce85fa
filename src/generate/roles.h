// What a model's inputs are for. Exporters agree on their names.
#pragma once

#include "burnish/generator.h"

namespace burnish::generate {

enum class Role : uint8_t {
  tokens,
  /// 1 for each slot of the cache, or token of an encoder's source, that counts.
  mask,
  /// By row and token, without the row's padding.
  positions,
  /// By token: its slot in the cache.
  slots,
  cache_length,
  /// Whether a merged decoder has run before.
  has_past,
  cache,
  /// Keys and values of the source, and the encoder's result that they come from.
  source_cache,
  source_states,
  source_mask,
  features,
};

/// These throw an Error for a name that means nothing here.
Role role_in_decoder(const std::string& input);
Role role_in_encoder(const std::string& input);

/// The output that gives a cache's or the encoder's input its value.
std::string output_for(const std::string& input);

inline constexpr std::string_view kLogits = "logits";

/// On an engine whose attention appends to a cache of any capacity, by the sum of a row's mask.
inline constexpr std::string_view kCountsMaskLabel = "burnish: decoder counts its mask";

}  // namespace burnish::generate
