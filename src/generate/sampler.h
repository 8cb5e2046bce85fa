#pragma once

#include "generate/decoder.h"
#include "generate/rules.h"
#include "generate/sampler_model.h"

namespace burnish::generate {

struct Pick {
  int64_t token;
  float score;
};

/// Chooses tokens on the device, and leaves them there for the decoder's next step.
class Sampler {
 public:
  static SamplerKind kind_for(const Search& search, const DecoderForm& form, int64_t rows);

  /// It is built for the device of `decoder`.
  Sampler(const SamplerKind& kind, const Engine& decoder, const Queue& queue);

  bool is_adjusted() const { return kind_.is_adjusted; }
  /// Queues the choice. `draws` has one for each row, if it samples.
  void start(const Decoder& decoder, const Search& search, const Adjustments& adjustments,
             std::span<const float> draws);
  /// Waits for that, but not for later work. Returns each row's picks, the best first.
  std::vector<std::vector<Pick>> finish();

 private:
  SamplerKind kind_;
  const Queue& queue_;
  Context context_;
  HostInputs inputs_;
  /// Host memory that the device writes to.
  std::shared_ptr<void> picks_;
  std::unique_ptr<Event> picked_;
};

/// Throws an Error if the row had no token to choose, or its logits were not numbers.
void check_pick(const Pick& best);

}  // namespace burnish::generate
