#include "generate/encoder.h"

#include <algorithm>

#include "ir/tensor.h"
#include "support/error.h"

namespace burnish::generate {

Encoder::Encoder(const Engine& engine, const Queue& queue)
    : engine_(engine), queue_(queue), context_(queue.create_context(engine)) {
  for (const TensorInfo& input : engine.inputs()) role_in_encoder(input.name);
}

void Encoder::check(const Prompt& prompt) const {
  for (const TensorInfo& input : engine_.inputs()) {
    const Role role = role_in_encoder(input.name);
    if (role == Role::features) {
      if (prompt.features.empty()) throw Error("the model transcribes speech", "give it audio");
      if (count_of(prompt.feature_shape) == std::ssize(prompt.features)) continue;
      throw Error(text("the prompt has {} features, but their shape is {}", prompt.features.size(),
                       format_dims(prompt.feature_shape)));
    }
    if (role != Role::tokens) continue;
    if (prompt.source.empty()) throw Error("the encoder has no tokens to read", "give a prompt");
    check_tokens(prompt.source, input.index_limit.value_or(INT64_MAX), "the prompt");
    const int64_t most = input.range.max.back();
    if (most < 0 || std::ssize(prompt.source) <= most) continue;
    throw Error(text("the prompt has {} tokens, but the encoder takes at most {}",
                     prompt.source.size(), most),
                "shorten it");
  }
}

bool Encoder::has_output(std::string_view name) const {
  return std::ranges::count(engine_.outputs(), name, &TensorInfo::name) > 0;
}

bool Encoder::takes_padding() const {
  return std::ranges::any_of(engine_.inputs(), [](const TensorInfo& input) {
    return role_in_encoder(input.name) == Role::mask;
  });
}

void Encoder::run(const Prompt& prompt, int64_t length) {
  for (const TensorInfo& input : engine_.inputs()) {
    const Role role = role_in_encoder(input.name);
    if (role == Role::features) {
      Dims shape = prompt.feature_shape;
      shape.insert(shape.begin(), 1);
      inputs_.add(input.name, shape, prompt.features);
      continue;
    }
    Tokens values =
        role == Role::mask ? leading_ones(std::ssize(prompt.source), length) : prompt.source;
    values.resize(length);
    inputs_.add(input.name, input.type, {1, length}, values);
  }
  inputs_.bind(context_, queue_);
  context_.run();
}

void check_tokens(const Tokens& tokens, int64_t size, std::string_view what) {
  for (const int64_t token : tokens) {
    if (token >= 0 && token < size) continue;
    throw Error(text("{} has the token {}, which is not in the model's vocabulary", what, token),
                "use the model's own tokenizer and settings");
  }
}

Tokens leading_ones(int64_t count, int64_t length) {
  Tokens mask(count, 1);
  mask.resize(length);
  return mask;
}

}  // namespace burnish::generate
