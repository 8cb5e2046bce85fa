#include "generate/decoder.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/tensor.h"
#include "support/error.h"

namespace burnish::generate {
namespace {

/// A limit on tokens may be far beyond what comes, so caches start with room for no more than this.
constexpr int64_t kUsualAnswer = 512;

Dims cache_shape(const TensorInfo& input, int64_t rows, int64_t slots) {
  Dims shape = input.shape;
  shape[0] = rows;
  shape.end()[-2] = slots;
  return shape;
}

int64_t longest(std::span<const Prompt> prompts, Tokens Prompt::* member) {
  int64_t most = 0;
  for (const Prompt& prompt : prompts) most = std::max(most, std::ssize(prompt.*member));
  return most;
}

void append_range(Tokens& values, int64_t first, int64_t count) {
  values.resize(values.size() + count);
  std::iota(values.end() - count, values.end(), first);
}

}  // namespace

Decoder::Decoder(const Engine& engine, const std::optional<Engine>& encoder,
                 std::optional<int64_t> context, const Queue& queue)
    : queue_(queue), form_(engine, context), context_(queue.create_context(engine)) {
  if (encoder) {
    const Device one = engine.device();
    const Device other = encoder->device();
    if (one.kind != other.kind || one.index != other.index)
      throw Error("the encoder and the decoder are on different devices", "load both on one");
    encoder_.emplace(*encoder, queue);
  }
  for (const DecoderForm::Input& input : form_.inputs) {
    Held held{&input, output_for(input.name)};
    if (input.role == Role::cache) {
      caches_.push_back(std::move(held));
    } else if (input.role == Role::source_cache && form_.find(Role::has_past) != nullptr) {
      derived_.push_back(std::move(held));
    } else if (input.role == Role::source_cache || input.role == Role::source_states) {
      if (!encoder_ || !encoder_->has_output(held.output)) {
        throw Error(text("the decoder's input '{}' needs an encoder with the output '{}'",
                         input.name, held.output),
                    "give the encoder that was exported with it, and Optimum's merged decoder");
      }
      encoded_.push_back(std::move(held));
    }
  }
  if (encoder_ && encoded_.empty())
    throw Error("the decoder reads nothing of the encoder's", "leave the encoder out");
}

void Decoder::check(const Prompt& prompt) const {
  if (encoder_) {
    encoder_->check(prompt);
  } else if (!prompt.source.empty() || !prompt.features.empty()) {
    throw Error("the prompt has a source, but the model has no encoder", "give only its tokens");
  }
  if (prompt.tokens.empty()) throw Error("the prompt has no tokens", "give some text");
  check_tokens(prompt.tokens, form_.find(Role::tokens)->index_limit.value_or(INT64_MAX),
               "the prompt");
  if (std::ssize(prompt.tokens) < form_.context) return;
  throw Error(text("the prompt has {} tokens, but the model takes at most {} with the new ones",
                   prompt.tokens.size(), form_.context),
              "shorten it");
}

bool Decoder::can_share_steps(const Prompt& one, const Prompt& other) const {
  const bool pads_sources = encoder_ && encoder_->takes_padding() && form_.find(Role::source_mask);
  return !grows() && one.feature_shape == other.feature_shape &&
         (pads_sources || one.source.size() == other.source.size()) &&
         (form_.takes_unequal_rows() || one.tokens.size() == other.tokens.size());
}

// The last token is always read, for its logits. A merged decoder takes a prompt only whole.
int64_t Decoder::reusable_tokens(std::span<const Prompt> prompts) const {
  if (prompts.size() > 1 || encoder_ || form_.find(Role::has_past) != nullptr) return 0;
  const Tokens& tokens = prompts[0].tokens;
  const int64_t shared = std::ranges::mismatch(tokens, remembered_).in1 - tokens.begin();
  return std::min(shared, std::ssize(tokens) - 1);
}

int64_t Decoder::read(std::span<const Prompt> prompts, int64_t copies, int64_t more) {
  // The step that was queued last may have failed, unseen.
  queue_.stream->synchronize();
  if (failed()) forget();
  const int64_t kept = reusable_tokens(prompts);
  const int64_t rows = std::ssize(prompts) * copies;
  const int64_t length = longest(prompts, &Prompt::tokens);
  remembered_.clear();
  spans_.assign(rows, {});
  capacity_ = grows() ? 0 : form_.capacity_for(length + std::min(more, kUsualAnswer));
  resize_caches(grows() ? 1 : rows, grows() ? kept : capacity_, 1, kept);
  logits_.reshape(form_.logits_type, {rows, form_.vocabulary}, queue_);
  next_tokens_.reshape(form_.find(Role::tokens)->type, {rows, 1}, queue_);
  if (encoder_) encode(prompts, copies);
  for (int64_t row = 0; row < rows; row += copies) {
    const std::span<const int64_t> tokens = prompts[row / copies].tokens;
    const bool pads = form_.caching == DecoderForm::Caching::at_length;
    const int64_t start = pads ? length - std::ssize(tokens) : 0;
    spans_[row] = {start, start + kept};
    read_row(row, tokens.subspan(kept), copies);
    if (grows()) resize_caches(rows, length, 1, length);
    for (int64_t copy = row + 1; copy < row + copies; ++copy) {
      copy_row(row, copy);
      logits_.copy_row(row, copy, queue_);
    }
  }
  if (prompts.size() == 1) remembered_ = prompts[0].tokens;
  return kept;
}

// Unused slots are hidden by a weight of 0, so they must not hold a NaN.
void Decoder::resize_caches(int64_t rows, int64_t slots, int64_t kept_rows, int64_t kept) {
  for (Held& cache : caches_) {
    const Dims shape = cache_shape(*cache.input, rows, slots);
    if (shape == cache.rows.shape()) continue;
    Rows resized;
    resized.reshape(cache.input->type, shape, queue_);
    resized.clear(queue_);
    resized.take_slots(cache.rows, kept_rows, kept, queue_);
    queue_.stream->synchronize();
    cache.rows = std::move(resized);
  }
}

void Decoder::encode(std::span<const Prompt> prompts, int64_t copies) {
  std::vector<Prompt> sources;
  for (const Prompt& prompt : prompts)
    sources.insert(sources.end(), copies,
                   {{}, prompt.source, prompt.features, prompt.feature_shape});
  if (sources == sources_) return;
  sources_.clear();
  source_length_ = longest(prompts, &Prompt::source);
  for (int64_t row = 0; row < row_count(); row += copies) {
    encoder_->run(sources[row], source_length_);
    for (Held& held : encoded_) hold(held, encoder_->context().output(held.output), row, copies);
  }
  sources_ = std::move(sources);
}

void Decoder::hold(Held& held, const TensorView& value, int64_t row, int64_t copies) {
  Dims shape = value.shape;
  shape.at(0) = row_count();
  held.rows.reshape(value.type, shape, queue_);
  for (int64_t copy = row; copy < row + copies; ++copy)
    queue_.stream->copy(held.rows.row(copy), value.data, held.rows.row_bytes());
}

void Decoder::read_row(int64_t row, std::span<const int64_t> tokens, int64_t copies) {
  for (Held& held : derived_)
    held.rows.reshape(held.input->type, cache_shape(*held.input, 1, 0), queue_);
  context_.set_output(kLogits, nullptr, 0);
  while (!tokens.empty()) {
    const Run run{row, 1, tokens.first(std::min(std::ssize(tokens), form_.chunk))};
    const bool is_first = spans_[row].end == 0;
    bind(run);
    context_.run();
    move_on(run);
    for (Held& held : derived_) {
      if (is_first) hold(held, context_.output(held.output), row, copies);
    }
    tokens = tokens.subspan(run.length());
  }
  const TensorView all = context_.output(kLogits);
  const size_t before_last = count_of(all.shape) * size_of(all.type) - logits_.row_bytes();
  queue_.stream->copy(logits_.row(row), static_cast<const std::byte*>(all.data) + before_last,
                      logits_.row_bytes());
}

void Decoder::make_room_for_step() {
  if (grows() || std::ranges::max(spans_, {}, &Span::end).end < capacity_) return;
  const int64_t filled = std::exchange(capacity_, form_.capacity_for(capacity_ * 3 / 2));
  resize_caches(row_count(), capacity_, row_count(), filled);
}

void Decoder::step(bool waits) {
  make_room_for_step();
  const Run run{0, row_count(), {}};
  bind(run);
  context_.set_output(kLogits, logits_.row(0), run.count * logits_.row_bytes());
  waits ? context_.run() : context_.enqueue();
  move_on(run);
}

void Decoder::add_host_input(const DecoderForm::Input& input, const Run& run) {
  const int64_t filled = spans_[run.first].end;
  Tokens values;
  for (int64_t row = run.first; row < run.first + run.count; ++row) {
    const auto [start, end] = spans_[row];
    Tokens mask;
    switch (input.role) {
      case Role::tokens: values.assign(run.tokens.begin(), run.tokens.end()); break;
      case Role::positions: append_range(values, end - start, run.length()); break;
      case Role::mask:
        mask = leading_ones(end + run.length(), grows() ? end + run.length() : capacity_);
        std::fill_n(mask.begin(), start, 0);
        break;
      case Role::source_mask:
        mask = leading_ones(std::ssize(sources_.at(row).source), source_length_);
        break;
      default: break;
    }
    values.insert(values.end(), mask.begin(), mask.end());
  }
  if (input.role == Role::slots) append_range(values, filled, run.length());
  if (input.role == Role::cache_length) values = {filled};
  if (input.role == Role::has_past) values = {filled > 0 ? 1 : 0};
  const int64_t size = std::ssize(values);
  host_inputs_.add(input.name, input.type,
                   input.shape.size() == 1 ? Dims{size} : Dims{run.count, size / run.count},
                   values);
}

void Decoder::bind(const Run& run) {
  context_.use_profile(form_.profile_for(run.count, run.length()));
  for (const DecoderForm::Input& input : form_.inputs) {
    if (input.role == Role::tokens && run.tokens.empty()) {
      context_.set_input(input.name, next_tokens_.view(0, run.count));
    } else if (input.role != Role::cache && input.role != Role::source_cache &&
               input.role != Role::source_states) {
      add_host_input(input, run);
    }
  }
  host_inputs_.bind(context_, queue_);
  for (const std::vector<Held>* list : {&caches_, &encoded_, &derived_}) {
    for (const Held& held : *list)
      context_.set_input(held.input->name, held.rows.view(run.first, run.count));
  }
  for (Held& cache : caches_) {
    if (grows()) {
      const int64_t slots = spans_[run.first].end + run.length();
      cache.spare.reshape(cache.input->type, cache_shape(*cache.input, run.count, slots), queue_);
    }
    const Rows& written = grows() ? cache.spare : cache.rows;
    context_.set_output(cache.output, written.row(run.first), run.count * written.row_bytes());
  }
}

void Decoder::move_on(const Run& run) {
  for (int64_t row = run.first; row < run.first + run.count; ++row) spans_[row].end += run.length();
  if (!grows()) return;
  for (Held& cache : caches_) {
    if (context_.output(cache.output).shape != cache.spare.shape()) {
      throw Error(text("the model's '{}' does not grow by the tokens of each run", cache.output),
                  "export it with whole caches, not sliding ones");
    }
    std::swap(cache.rows, cache.spare);
  }
}

void Decoder::remember(int64_t token) {
  if (row_count() == 1) remembered_.push_back(token);
}

void Decoder::forget() {
  queue_.stream->synchronize();
  context_.take_error();
  for (Held& cache : caches_) cache = {cache.input, cache.output};
  remembered_.clear();
  sources_.clear();
}

void Decoder::set_next_tokens(const Tokens& tokens) {
  const std::vector<std::byte> bytes = as_integers(form_.find(Role::tokens)->type, tokens);
  queue_.stream->copy(next_tokens_.row(0), bytes.data(), bytes.size());
}

void Decoder::copy_row(int64_t from, int64_t to) {
  for (const Held& cache : caches_) cache.rows.copy_row(from, to, queue_);
  spans_[to] = spans_[from];
}

void Decoder::set_interrupt_check(const std::function<void()>& check) {
  context_.set_interrupt_check(check);
  if (encoder_) encoder_->context().set_interrupt_check(check);
}

}  // namespace burnish::generate
