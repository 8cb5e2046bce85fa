#pragma once

#include "generate/sampler.h"

namespace burnish::generate {

/// One prompt's beam search, with the scoring and stopping of Hugging Face's.
class Beams {
 public:
  /// At most `allowed` tokens are added, and a text of that many ends for the reason `at_limit`.
  Beams(const Search& search, int64_t allowed, Completion::End at_limit);

  bool is_done() const { return is_done_; }
  /// The new tokens of the beam in a row.
  const Tokens& tokens(size_t row) const { return running_[row].tokens; }

  /// Takes each row's best tokens. Returns, for each row, the row whose text it now extends. A row
  /// that is copied from keeps its own, so the copies can be made in any order.
  std::vector<int64_t> extend(std::span<const std::vector<Pick>> picks);
  /// Once it is done.
  const Completion& best() const { return finished_.front().completion; }

 private:
  struct Beam {
    Tokens tokens;
    float score = 0;
    int64_t parent = 0;
  };
  struct Finished {
    Completion completion;
    float score;
  };

  std::vector<Beam> candidates(std::span<const std::vector<Pick>> picks) const;
  Completion::End end_of(const Tokens& tokens) const;
  float normalized(float score, int64_t length) const;
  bool can_improve(const Beam& best) const;
  std::vector<int64_t> seat(std::vector<Beam> chosen);

  const Search& search_;
  int64_t allowed_;
  Completion::End at_limit_;
  /// By row. One that holds no beam has a score of minus infinity.
  std::vector<Beam> running_;
  /// The best first.
  std::vector<Finished> finished_;
  bool is_done_ = false;
};

}  // namespace burnish::generate
