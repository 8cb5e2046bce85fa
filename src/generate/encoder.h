#pragma once

#include "generate/memory.h"
#include "generate/roles.h"

namespace burnish::generate {

/// Reads one prompt's source at a time.
class Encoder {
 public:
  Encoder(const Engine& engine, const Queue& queue);

  /// Throws an Error unless the prompt has a source that the encoder takes.
  void check(const Prompt& prompt) const;
  bool has_output(std::string_view name) const;
  bool takes_padding() const;

  /// Pads a source of tokens to `length`. The results are the context's outputs.
  void run(const Prompt& prompt, int64_t length);
  Context& context() { return context_; }

 private:
  Engine engine_;
  const Queue& queue_;
  Context context_;
  HostInputs inputs_;
};

/// Throws an Error unless each token lies in a vocabulary of `size`. `what` names their list.
void check_tokens(const Tokens& tokens, int64_t size, std::string_view what);

/// `count` ones, and then zeros.
Tokens leading_ones(int64_t count, int64_t length);

}  // namespace burnish::generate
