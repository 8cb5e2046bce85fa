// RNN, GRU and LSTM. The inputs of all steps are multiplied at once, and a Recurrence does the
// rest.
#include <algorithm>
#include <cctype>

#include "ir/composites/recurrence.h"
#include "onnx/arguments.h"

namespace burnish::onnx {
namespace {

int64_t activation_named(std::string_view given) {
  std::string name(given);
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  const auto* const kind = std::ranges::find(kActivationKinds, name, &ActivationKind::name);
  if (kind == kActivationKinds.end()) throw Error(text("it has an unknown activation, '{}'", name));
  return kind - kActivationKinds.begin();
}

void take_activations(Node& node, int64_t directions, Recurrence& op) {
  const Axes usual = default_activations(op.gates);
  auto names = map_items(directions == 2 ? joined(usual, usual) : usual,
                         [](int64_t kind) { return kActivationKinds.at(kind).name; });
  const auto needed = std::ssize(names);
  names = node.take("activations", names);
  // The default of RNN lists two, whatever its direction.
  if (usual.size() == 1 && names.size() == 2) names.resize(needed);
  require_count(names.size(), needed, "activations");
  op.activations = map_items(names, activation_named);

  op.parameters = Tensor(DataType::f64, {needed, 2});
  for (const int which : {0, 1}) {
    const auto given =
        node.take(which == 0 ? "activation_alpha" : "activation_beta", std::vector<float>());
    size_t next = 0;
    for (int64_t i = 0; i < needed; ++i) {
      const ActivationKind& kind = kActivationKinds.at(op.activations[i]);
      std::optional<double> value = which == 0 ? kind.alpha : kind.beta;
      // Only the functions that have a parameter use one up.
      if (value && next < given.size()) value = given[next++];
      op.parameters.set((2 * i) + which, {.f = value.value_or(0)});
    }
  }
}

Expr shaped_input(Node& node, Builder& b, size_t position, const Shape& shape) {
  if (!node.optional_input(position)) return literal(b, node.input(0).element(), 0).spread(shape);
  const Expr x = input(node, b, position, std::ssize(shape));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    b.require_equal(x.dim(axis), shape[axis],
                    text("axis {} of its input {} and the size that it needs", axis, position));
  }
  return x.reshaped(shape);
}

Outputs recur(Node& node, Builder& b, Recurrence op) {
  const bool batch_first = node.take("layout", false);
  const std::string_view way =
      node.take_choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = way == "bidirectional" ? 2 : 1;
  op.reverses = way != "forward";
  take_activations(node, directions, op);
  const auto clip = node.take_optional<float>("clip");
  op.clips = clip.has_value();
  op.clip = clip.value_or(0);
  op.has_lengths = static_cast<bool>(node.optional_input(4));
  const RecurrenceForm form(op);

  const Expr x = input(node, b, 0, 3).moved(batch_first ? 1 : 0, 0);
  require_float(x);
  const Size steps = x.dim(0);
  const Size batch = x.dim(1);
  const Size hidden = input(node, b, 2, 3).dim(2);
  if (const auto stated = node.take_optional<int64_t>("hidden_size")) {
    b.require_equal(hidden, *stated, "its weights' size and its 'hidden_size'");
  }
  const Size width = hidden * op.gates;
  input(node, b, 1, 3);
  const Expr w = shaped_input(node, b, 1, {directions, width, x.dim(2)});
  const Expr r = shaped_input(node, b, 2, {directions, width, hidden});
  const Expr bias = shaped_input(node, b, 3, {directions, width * 2}).widened();
  // Joined rather than reshaped, they are gathered once, at load.
  const auto input_bias = [&](int64_t d) { return Value(bias.at(0, d).sliced(0, 0, width)); };
  const Expr projected =
      Expr(b, b.matmul(x, w.reshaped({width * directions, x.dim(2)}).transposed({1, 0}))) +
      b.concat(map_items(identity_axes(directions), input_bias), 0);
  const auto state = [&](size_t position) {
    return batch_first ? shaped_input(node, b, position, {batch, directions, hidden})
                       : shaped_input(node, b, position, {directions, batch, hidden}).moved(0, 1);
  };

  std::vector<Value> operands{state(5), r, projected.reshaped({steps, batch, directions, width}),
                              bias.sliced(1, width, width)};
  if (form.memory) operands.push_back(state(6).widened());
  if (form.lengths) operands.push_back(checked_lengths(shaped_input(node, b, 4, {batch}), steps));
  if (form.peepholes)
    operands.push_back(shaped_input(node, b, 7, {directions, hidden * 3}).widened());
  const Expr all(b, b.emit(op, operands));

  Outputs outputs = all.sliced(0, 0, steps).moved(1, batch_first ? 0 : 2).to(x.element());
  for (int64_t k = 0; k < form.states; ++k)
    outputs.push_back(all.at(0, steps + k).moved(0, batch_first ? 0 : 1).to(x.element()));
  return outputs;
}

Outputs rnn(Node& node, Builder& b) { return recur(node, b, {.gates = 1}); }

Outputs gru(Node& node, Builder& b) {
  return recur(node, b,
               {.gates = 3, .resets_last = node.take("linear_before_reset", int64_t{0}) != 0});
}

Outputs lstm(Node& node, Builder& b) {
  return recur(node, b,
               {.gates = 4,
                .couples_gates = node.take("input_forget", false),
                .has_peepholes = static_cast<bool>(node.optional_input(7))});
}

}  // namespace

const OperatorTable kRecurrentOperators = {{"GRU", 7, gru}, {"LSTM", 7, lstm}, {"RNN", 7, rnn}};

}  // namespace burnish::onnx
