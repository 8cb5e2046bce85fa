#include "generate/rules.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "generate/encoder.h"
#include "support/error.h"

namespace burnish::generate {
namespace {

constexpr float kBanned = -std::numeric_limits<float>::infinity();

using TokenSpan = std::span<const int64_t>;

bool ends_with(TokenSpan whole, TokenSpan end) {
  return end.size() <= whole.size() && std::ranges::equal(whole.last(end.size()), end);
}

// An encoder's vocabulary may be larger than the decoder's, as may a decoder's table of inputs.
void set_each(std::span<float> row, TokenSpan tokens, float value) {
  for (const int64_t token : tokens) {
    if (token < std::ssize(row)) row[token] = value;
  }
}

/// Bans what would end `whole` with `size` tokens that `earlier` has in a row.
void ban_repeats(std::span<float> biases, TokenSpan whole, TokenSpan earlier, size_t size) {
  if (size == 0) return;
  for (size_t at = 0; at + size <= earlier.size(); ++at) {
    if (ends_with(whole, earlier.subspan(at, size - 1)))
      set_each(biases, earlier.subspan(at + size - 1, 1), kBanned);
  }
}

void penalize(std::span<float> penalties, Tokens tokens, float factor) {
  if (factor == 1) return;
  std::ranges::sort(tokens);
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  for (const int64_t token : tokens) {
    if (token < std::ssize(penalties)) penalties[token] *= factor;
  }
}

}  // namespace

void check_search(const Search& search, int64_t vocabulary) {
  const auto require = [](bool holds, std::string_view name, auto value, std::string_view range) {
    if (!holds) throw Error(text("{} is {}", name, value), text("give {}", range));
  };
  const auto at_least = [&](std::string_view name, int64_t value, int64_t least) {
    require(value >= least, name, value, text("{} or more", least));
  };
  const auto positive = [&](std::string_view name, float value) {
    require(value > 0 && std::isfinite(value), name, value, "a number over 0");
  };
  at_least("max_tokens", search.max_tokens, 0);
  at_least("min_tokens", search.min_tokens, 0);
  at_least("top_k", search.top_k, 0);
  at_least("beams", search.beams, 1);
  at_least("no_repeat_ngram", search.no_repeat_ngram, 0);
  at_least("source_no_repeat_ngram", search.source_no_repeat_ngram, 0);
  require(search.temperature >= 0 && std::isfinite(search.temperature), "temperature",
          search.temperature, "0 or more");
  require(search.top_p >= 0 && search.top_p <= 1, "top_p", search.top_p, "from 0 to 1");
  require(search.min_p >= 0 && search.min_p <= 1, "min_p", search.min_p, "from 0 to 1");
  require(std::isfinite(search.length_penalty), "length_penalty", search.length_penalty,
          "a finite number");
  positive("repetition_penalty", search.repetition_penalty);
  positive("source_repetition_penalty", search.source_repetition_penalty);
  if (search.beams > 1 && search.temperature > 0) {
    throw Error(
        text("{} beams cannot be sampled at a temperature of {}", search.beams, search.temperature),
        "give a temperature of 0, or one beam");
  }
  for (const auto& [tokens, bias] : search.biases) {
    require(!tokens.empty() && bias < -kBanned, "a bias", bias, "a number, and its tokens");
    check_tokens(tokens, INT64_MAX, "a bias");
  }
  // Tiny models often keep a full model's end token, which then just never comes.
  check_tokens(search.end_tokens, INT64_MAX, "end_tokens");
  check_tokens(search.banned_at_start, INT64_MAX, "banned_at_start");
  check_tokens(search.forced_last, vocabulary, "forced_last");
  if (search.forced_first) check_tokens({*search.forced_first}, vocabulary, "forced_first");
}

int64_t allowed_tokens(const Search& search, const Prompt& prompt) {
  if (!search.max_length) return search.max_tokens;
  const int64_t length = std::ssize(prompt.tokens);
  if (*search.max_length > length) return std::min(search.max_tokens, *search.max_length - length);
  throw Error(text("the prompt has {} tokens, but max_length is {}", length, *search.max_length),
              "give a number of new tokens instead");
}

int64_t candidate_count(const Search& search) {
  return std::max<int64_t>(2, 1 + std::ssize(search.end_tokens)) * search.beams;
}

bool Adjustments::are_needed(const Search& search) {
  return search.min_tokens > 0 || search.min_length > 0 || search.repetition_penalty != 1 ||
         search.source_repetition_penalty != 1 || search.no_repeat_ngram > 0 ||
         search.source_no_repeat_ngram > 0 || !search.biases.empty() ||
         !search.banned_at_start.empty() || search.forced_first || !search.forced_last.empty();
}

void Adjustments::clear() {
  biases.clear();
  penalties.clear();
}

void Adjustments::add_row(const Prompt& prompt, const Tokens& added, int64_t allowed) {
  biases.resize(biases.size() + vocabulary_, 0);
  penalties.resize(penalties.size() + vocabulary_, 1);
  const std::span<float> bias = std::span(biases).last(vocabulary_);
  const std::span<float> penalty = std::span(penalties).last(vocabulary_);
  Tokens whole = prompt.tokens;
  whole.insert(whole.end(), added.begin(), added.end());
  const int64_t count = std::ssize(added);

  const bool forces_first = search_.forced_first && prompt.tokens.size() == 1;
  Tokens forced;
  if (forces_first && count == 0) forced = {*search_.forced_first};
  if (count + 1 == allowed && !search_.forced_last.empty()) forced = search_.forced_last;
  if (!forced.empty()) {
    std::ranges::fill(bias, kBanned);
    set_each(bias, forced, 0);
    // A forced token costs a beam nothing.
    if (search_.beams > 1) set_each(penalty, forced, 0);
    return;
  }

  for (const auto& [tokens, amount] : search_.biases) {
    if (tokens.size() <= whole.size() && tokens.back() < vocabulary_ &&
        ends_with(whole, TokenSpan(tokens).first(tokens.size() - 1))) {
      bias[tokens.back()] += amount;
    }
  }
  const bool has_encoder = !prompt.source.empty() || !prompt.features.empty();
  const Tokens& source = has_encoder ? prompt.source : prompt.tokens;
  penalize(penalty, whole, search_.repetition_penalty);
  penalize(penalty, source, 1 / search_.source_repetition_penalty);
  ban_repeats(bias, whole, whole, search_.no_repeat_ngram);
  ban_repeats(bias, whole, source, search_.source_no_repeat_ngram);
  if (count < search_.min_tokens || std::ssize(whole) < search_.min_length)
    set_each(bias, search_.end_tokens, kBanned);
  if (count == (forces_first ? 1 : 0)) set_each(bias, search_.banned_at_start, kBanned);
}

}  // namespace burnish::generate
