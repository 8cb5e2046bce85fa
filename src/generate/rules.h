// The settings that depend on the text so far. The host applies them while the device computes the
// logits, so they cost a step nothing but a copy.
#pragma once

#include "burnish/generator.h"

namespace burnish::generate {

/// Throws an Error that names a setting which is out of range.
void check_search(const Search& search, int64_t vocabulary);

/// How many tokens the settings allow after a prompt. Throws an Error if it is too long for any.
int64_t allowed_tokens(const Search& search, const Prompt& prompt);

/// How many extensions of a prompt's beams are ranked, so that enough go on whichever end.
int64_t candidate_count(const Search& search);

/// By row and token. A score gets its bias; then it is divided by its penalty if it is positive,
/// and else multiplied.
class Adjustments {
 public:
  /// Whether `search` has any rule.
  static bool are_needed(const Search& search);

  Adjustments(const Search& search, int64_t vocabulary)
      : search_(search), vocabulary_(vocabulary) {}

  void clear();
  /// Adds the row for the token after `added`. At most `allowed` tokens may follow the prompt.
  void add_row(const Prompt& prompt, const Tokens& added, int64_t allowed);

  std::vector<float> biases;
  std::vector<float> penalties;

 private:
  const Search& search_;
  int64_t vocabulary_;
};

}  // namespace burnish::generate
