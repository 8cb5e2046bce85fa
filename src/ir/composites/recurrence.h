// The functions that the cells of a Recurrence apply, and the places of its operands.
#pragma once

#include <array>
#include <optional>

#include "ir/ops.h"

namespace burnish {

struct ActivationKind {
  /// ONNX's, in lower case.
  std::string_view name;
  /// The defaults of the parameters that it has.
  std::optional<double> alpha;
  std::optional<double> beta;
};

/// Recurrence::activations holds positions in this.
inline constexpr auto kActivationKinds = std::to_array<ActivationKind>({
    {"sigmoid"},
    {"tanh"},
    {"relu"},
    {"softsign"},
    {"softplus"},
    {"leakyrelu", 0.01},
    {"thresholdedrelu", 1},
    {"elu", 1},
    {"hardsigmoid", 0.2, 0.5},
    {"affine", 1, 0},
    {"scaledtanh", 1, 1},
});

/// What a Recurrence's attributes imply.
struct RecurrenceForm {
  /// Throws an Error unless `op.gates` names a kind of cell.
  explicit RecurrenceForm(const Recurrence& op);

  /// Those that give a result of the shape `result`.
  std::vector<Shape> operand_shapes(const Shape& result) const;

  int64_t gates;
  /// For each direction.
  int64_t functions;
  int64_t directions;
  int64_t states;
  /// Positions among the operands.
  std::optional<size_t> memory;
  std::optional<size_t> lengths;
  std::optional<size_t> peepholes;
  size_t operands = 4;
};

/// The activations of one direction, unless a model chooses others.
Axes default_activations(int64_t gates);

/// Whether no output can be larger than both 1 and the first state.
bool has_bounded_outputs(const Recurrence& op);

}  // namespace burnish
