// The graph that turns logits into tokens. It is ONNX, so every back end compiles it.
#pragma once

#include "burnish/model.h"

namespace burnish::generate {

/// What decides the graph. Numbers such as the temperature are inputs.
struct SamplerKind {
  enum class Method : uint8_t { greedy, sampling, beams };

  Method method = Method::greedy;
  int64_t rows = 1;
  int64_t vocabulary = 0;
  DataType logits_type = DataType::f32;
  DataType token_type = DataType::i64;
  /// How many of the best tokens it sorts out. With 0, it samples from all as they lie.
  int64_t ranked = 0;
  bool is_adjusted = false;
  bool renormalizes = false;

  /// How many tokens it gives for each row.
  int64_t picks() const { return method == Method::beams ? ranked : 1; }
  auto operator<=>(const SamplerKind&) const = default;
};

/// The columns of the input "controls", which only sampling has. A draw lies in [0, 1).
enum Control : uint8_t { kDraw, kTemperature, kTopP, kMinP, kControlCount };

/// Inputs: "logits", "controls", and "biases" and "penalties" if it is adjusted.
/// Outputs: "picks", with each row's tokens and then their scores, in f32; and but for beams
/// "next", with the tokens alone. Beams' scores are log-probabilities, and the others the row's
/// best logit.
OnnxModel sampler_model(const SamplerKind& kind);

}  // namespace burnish::generate
