#pragma once

#include "generate/encoder.h"
#include "generate/form.h"

namespace burnish::generate {

/// Runs a decoder over some rows of text, and holds their caches.
class Decoder {
 public:
  Decoder(const Engine& engine, const std::optional<Engine>& encoder,
          std::optional<int64_t> context, const Queue& queue);

  const DecoderForm& form() const { return form_; }
  /// Throws an Error unless it can read the prompt, and add a token.
  void check(const Prompt& prompt) const;
  bool can_share_steps(const Prompt& one, const Prompt& other) const;

  /// Gives each prompt `copies` rows, and computes their logits. At most `more` tokens follow.
  /// Returns how many tokens of a lone prompt were in the cache already.
  int64_t read(std::span<const Prompt> prompts, int64_t copies, int64_t more);
  /// Adds the token in `next_tokens` to each row. Unless it `waits`, an error is left for `failed`.
  void step(bool waits);
  /// Whether a finished step has met an error since the last call. Nothing is then valid.
  bool failed() { return context_.take_error().has_value(); }
  /// Notes what the last step added to a lone row, for the next prompt to find.
  void remember(int64_t token);
  void forget();

  /// [rows, vocabulary], and [rows, 1].
  const Rows& logits() const { return logits_; }
  const Rows& next_tokens() const { return next_tokens_; }
  void set_next_tokens(const Tokens& tokens);
  /// For beams of one prompt.
  void copy_row(int64_t from, int64_t to);

  void set_interrupt_check(const std::function<void()>& check);

 private:
  /// An input that an earlier run computes.
  struct Held {
    const DecoderForm::Input* input;
    std::string output;
    Rows rows;
    /// Where a growing cache is written.
    Rows spare;
  };

  /// The slots that a row's text has in the caches.
  struct Span {
    int64_t start = 0;
    int64_t end = 0;
  };

  /// One run's rows. Without `tokens`, they take one each from `next_tokens`.
  struct Run {
    int64_t first;
    int64_t count;
    std::span<const int64_t> tokens;

    int64_t length() const { return std::max<int64_t>(std::ssize(tokens), 1); }
  };

  bool grows() const { return form_.caching == DecoderForm::Caching::growing; }
  int64_t row_count() const { return std::ssize(spans_); }

  int64_t reusable_tokens(std::span<const Prompt> prompts) const;
  void resize_caches(int64_t rows, int64_t slots, int64_t kept_rows, int64_t kept);
  void make_room_for_step();
  void encode(std::span<const Prompt> prompts, int64_t copies);
  void hold(Held& held, const TensorView& value, int64_t row, int64_t copies);
  void read_row(int64_t row, std::span<const int64_t> tokens, int64_t copies);
  void add_host_input(const DecoderForm::Input& input, const Run& run);
  void bind(const Run& run);
  void move_on(const Run& run);

  const Queue& queue_;
  DecoderForm form_;
  Context context_;
  std::optional<Encoder> encoder_;
  HostInputs host_inputs_;
  std::vector<Held> caches_;
  /// What the encoder gives, and what a merged decoder's first run does.
  std::vector<Held> encoded_;
  std::vector<Held> derived_;
  Rows logits_;
  Rows next_tokens_;

  std::vector<Span> spans_;
  int64_t capacity_ = 0;
  /// The start of row 0's text, if that has no padding.
  Tokens remembered_;
  /// By row, the prompt that `encoded_` is for, without its tokens.
  std::vector<Prompt> sources_;
  int64_t source_length_ = 0;
};

}  // namespace burnish::generate
