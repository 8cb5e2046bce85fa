#pragma once

#include <random>

#include "generate/beams.h"

namespace burnish::generate {

/// A prompt, and what is being made of it.
struct Request {
  Prompt prompt;
  Completion* completion;
  /// How many tokens may be added, and why no more.
  int64_t allowed;
  Completion::End at_limit;
  /// Its own, so that what it draws does not depend on the other prompts.
  std::mt19937_64 random;

  bool is_open() const { return completion->end == Completion::End::not_yet; }
};

/// Requests that share their steps. Making it reads their prompts.
class Group {
 public:
  /// If the device `runs_ahead`, each step is queued before the host waits for its token.
  Group(std::span<Request> requests, const Search& search, Decoder& decoder, Sampler& sampler,
        bool runs_ahead);

  bool is_open() const;
  void advance() { beams_.empty() ? add_tokens() : extend_beams(); }

 private:
  int64_t read_texts();
  void start_choice(std::span<const float> draws);
  void add_tokens();
  void extend_beams();

  std::span<Request> requests_;
  const Search& search_;
  Decoder& decoder_;
  Sampler& sampler_;
  bool runs_ahead_;
  Adjustments adjustments_;
  /// By request. A row goes on after its text has ended, for as long as another does.
  std::vector<Tokens> added_;
  std::vector<Beams> beams_;
  /// Whether the decoder has yet to take the tokens that were chosen last.
  bool owes_step_ = false;
};

}  // namespace burnish::generate
