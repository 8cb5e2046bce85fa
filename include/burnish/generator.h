// Generating tokens from a decoder, or from an encoder and a decoder. docs/generate.md lists the
// inputs and outputs that their models must have.
#pragma once

#include "burnish/model.h"

namespace burnish {

using Tokens = std::vector<int64_t>;

/// The sizes that a decoder and its encoder are built for.
struct GeneratorSizes {
  /// The most tokens of one text, with its prompt.
  int64_t context = 4096;
  /// The most tokens, or frames, that the encoder reads.
  int64_t source = 1024;
  /// How many texts a step extends: prompts times beams.
  int64_t rows = 1;
  /// The last axis of the caches, for a model that leaves it open.
  std::optional<int64_t> head_size;
};

/// These set the shapes in `options`. Where a GPU is to multiply in 16 bits, they also set the
/// types, so that caches are held in 16 bits.
BURNISH_API Engine build_decoder(const OnnxModel& model, const GeneratorSizes& sizes,
                                 BuildOptions options = {});
BURNISH_API Engine build_encoder(const OnnxModel& model, const GeneratorSizes& sizes,
                                 BuildOptions options = {});

struct Prompt {
  /// What the decoder continues. Beside an encoder, that is usually its start token alone.
  Tokens tokens;
  /// What an encoder of text reads.
  Tokens source;
  /// What an encoder of speech reads, without an axis for the batch.
  std::vector<float> features;
  Dims feature_shape;

  bool operator==(const Prompt&) const = default;
};

/// How tokens are chosen. Each setting means what its like does in Hugging Face's `generate`.
struct Search {
  /// Of new tokens.
  int64_t max_tokens = 256;
  int64_t min_tokens = 0;
  /// The same, but counting the prompt. Both kinds of limit apply.
  std::optional<int64_t> max_length;
  int64_t min_length = 0;
  Tokens end_tokens;

  /// With 0 the likeliest token is taken, and the four settings below have no effect.
  float temperature = 0;
  /// 0 keeps all.
  int64_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  /// By default each call draws another.
  std::optional<uint64_t> seed;

  /// More than one needs a temperature of 0.
  int64_t beams = 1;
  float length_penalty = 1;
  /// Beams stop once as many have ended; once none is likely to do better; or once none can.
  enum class Patience : uint8_t { none, likely, certain };
  Patience patience = Patience::likely;
  /// Whether beams' scores are normalized again after the rules below.
  bool renormalizes = false;

  /// The source is the encoder's tokens, or without an encoder the prompt.
  float repetition_penalty = 1;
  float source_repetition_penalty = 1;
  int64_t no_repeat_ngram = 0;
  int64_t source_no_repeat_ngram = 0;
  /// Each is added to the score of its sequence's last token, if the text ends with the others.
  /// Minus infinity bans it.
  std::vector<std::pair<Tokens, float>> biases;
  Tokens banned_at_start;
  /// What must follow a prompt of one token.
  std::optional<int64_t> forced_first;
  /// One of these must be the last token that the limits allow.
  Tokens forced_last;

  /// Asked about the new tokens of each beam that might go on. True ends that beam.
  std::function<bool(const Tokens&)> ends_beam;
};

struct Completion {
  enum class End : uint8_t { not_yet, end_token, limit, context_full, stopped };

  /// The new ones, with the end token if one came.
  Tokens tokens;
  End end = End::not_yet;
  /// How many of the prompt's tokens were still in the cache.
  int64_t reused = 0;
};

/// For one thread at a time. It keeps the cache of the last text, and reads only those tokens of
/// the next prompt that differ. So a conversation costs what each turn adds.
class BURNISH_API Generator {
 public:
  /// `context` bounds a text's length, where the decoder's profiles do not.
  explicit Generator(const Engine& decoder, const std::optional<Engine>& encoder = {},
                     std::optional<int64_t> context = {});
  Generator(Generator&&) noexcept;
  Generator& operator=(Generator&&) noexcept;
  ~Generator();

  /// As many prompts as the engine has rows for are extended together, and the rest afterwards.
  std::vector<Completion> generate(std::vector<Prompt> prompts, Search search = {});

  /// The same in steps. `start` gives up any work that is unfinished.
  void start(std::vector<Prompt> prompts, Search search = {});
  /// Adds a token to each text under way; beams add all of theirs at the end. A GPU works on the
  /// next step while the caller uses this one. Returns whether any text is unfinished.
  bool advance();
  const std::vector<Completion>& completions() const;
  /// Ends one text where it is.
  void stop(size_t prompt);

  /// Frees the caches, so that the next prompt is read whole.
  void forget();
  /// As for a Context. It is also called before each step.
  void set_interrupt_check(std::function<void()> check);

  struct Impl;

 private:
  std::unique_ptr<Impl> impl_;
};

}  // namespace burnish
