// Builds If and Loop from functions that build their bodies. A function may be called several
// times, with what is known of its arguments widened each time, and must have no other effect.
// Values may be sequences or optionals. Conditions are 0 or 1.
#pragma once

#include <functional>

#include "onnx/ops/sequence_forms.h"

namespace burnish::onnx {

using Values = std::vector<Value>;
using Branch = std::function<Values(Builder& b)>;

Values build_if(Builder& b, const Size& condition, const Branch& then, const Branch& otherwise);

/// What one turn of a loop gives.
struct Turn {
  /// The next state, and then the tensors to collect.
  Values values;
  Size continues = 1;
};

struct LoopHeader {
  /// The most turns to take.
  std::optional<Size> trips;
  Size enters = 1;
  /// How many tensors each turn gives to collect.
  size_t collected = 0;
};

using LoopBody = std::function<Turn(Builder& b, const Size& iteration, const Values& state)>;

/// Returns the last state, and then each collected tensor with a new first axis for the turns.
Values build_loop(Builder& b, const LoopHeader& header, Values state, const LoopBody& body);

/// The elements of a sequence joined along one of their axes, or along a new one.
Value concatenated(Builder& b, const Compound& sequence, int64_t axis, bool new_axis);

/// Has the run fail as a body would have, unless `skipped` is 1.
void require_skipped(Builder& b, const Size& skipped, const Doomed& doomed);

}  // namespace burnish::onnx
