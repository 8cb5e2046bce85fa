// RNN, GRU and LSTM, as a loop.
#include "ir/composites/recurrence.h"

#include <cmath>

#include "ir/composites/formulas.h"
#include "support/error.h"

namespace burnish {

RecurrenceForm::RecurrenceForm(const Recurrence& op)
    : gates(op.gates),
      functions(std::ssize(default_activations(op.gates))),
      directions(std::ssize(op.activations) / functions),
      states(op.gates == 4 ? 2 : 1) {
  if (states == 2) memory = operands++;
  if (op.has_lengths) lengths = operands++;
  if (op.has_peepholes) peepholes = operands++;
}

std::vector<Shape> RecurrenceForm::operand_shapes(const Shape& result) const {
  const Size& batch = result[1];
  const Size& hidden = result[3];
  std::vector<Shape> shapes{{batch, directions, hidden},
                            {directions, hidden * gates, hidden},
                            {result[0] - states, batch, directions, hidden * gates},
                            {directions, hidden * gates}};
  if (memory) shapes.push_back(shapes[0]);
  if (lengths) shapes.push_back({batch});
  if (peepholes) shapes.push_back({directions, hidden * 3});
  return shapes;
}

Axes default_activations(int64_t gates) {
  constexpr int64_t kSigmoid = 0;
  constexpr int64_t kTanh = 1;
  if (gates == 1) return {kTanh};
  if (gates == 3) return {kSigmoid, kTanh};
  if (gates == 4) return {kSigmoid, kTanh, kTanh};
  throw Error(text("no cell has {} gates", gates));
}

bool has_bounded_outputs(const Recurrence& op) {
  const Axes usual = default_activations(op.gates);
  return op.activations == usual || op.activations == joined(usual, usual);
}

namespace composites {
namespace {

Expr activated(std::string_view name, const Expr& x, double alpha, double beta) {
  if (name == "sigmoid") return x.apply(Fn::sigmoid);
  if (name == "tanh") return x.apply(Fn::tanh);
  if (name == "relu") return x.at_least(0);
  if (name == "softsign") return x / (x.apply(Fn::abs) + 1);
  if (name == "softplus")
    return x.at_least(0) + (-x.apply(Fn::abs)).apply(Fn::exp).apply(Fn::log1p);
  if (name == "leakyrelu") return where(x < 0, x * alpha, x);
  if (name == "thresholdedrelu") return where(x > alpha, x, 0);
  if (name == "elu") return where(x < 0, x.apply(Fn::expm1) * alpha, x);
  if (name == "hardsigmoid") return (x * alpha + beta).clamped(0, 1);
  if (name == "affine") return x * alpha + beta;
  ensure(name == "scaledtanh", "an activation has no formula");
  return (x * beta).apply(Fn::tanh) * alpha;
}

/// Each is [batch, hidden]: the output, and an LSTM's memory.
using CellState = std::vector<Expr>;

/// One time step of one direction.
class Cell {
 public:
  Cell(Builder& b, const Recurrence& op, Operands in, int64_t direction, const Size& time)
      : b_(b),
        op_(op),
        form_(op),
        in_(in),
        direction_(direction),
        projected_(Expr(b, in[2]).at(2, direction).at(0, time)) {}

  CellState step(const CellState& state) const {
    if (op_.gates == 4) return lstm(state[0], state[1]);
    if (op_.gates == 3) return {gru(state[0])};
    return {activate(0, projected_ + product(state[0], 0, 1))};
  }

 private:
  Expr own(size_t operand) const { return Expr(b_, in_[operand]).at(0, direction_); }

  Expr gates(const Expr& x, int64_t first, int64_t count = 1) const {
    return x.sliced(x.rank() - 1, in_[0].dim(2) * first, in_[0].dim(2) * count);
  }

  Expr product(const Expr& h, int64_t first, int64_t count) const {
    const Expr weights = gates(own(1).transposed({1, 0}), first, count);
    return Expr(b_, b_.matmul(h.to(weights.element()), weights)) + gates(own(3), first, count);
  }

  Expr apply(int64_t function, const Expr& x) const {
    const int64_t i = (direction_ * form_.functions) + function;
    return activated(kActivationKinds.at(op_.activations[i]).name, x, op_.parameters.number(2 * i),
                     op_.parameters.number((2 * i) + 1));
  }

  Expr activate(int64_t function, const Expr& x) const {
    return apply(function, op_.clips ? x.clamped(-op_.clip, op_.clip) : x);
  }

  Expr gru(const Expr& h) const {
    const Expr mixed = product(h, 0, op_.resets_last ? 3 : 2);
    const auto gate = [&](int64_t k) {
      return activate(0, gates(projected_, k) + gates(mixed, k));
    };
    const Expr update = gate(0);
    const Expr reset = gate(1);
    const Expr kept = op_.resets_last ? reset * gates(mixed, 2) : product(reset * h, 2, 1);
    const Expr candidate = activate(1, gates(projected_, 2) + kept);
    return (1 - update) * candidate + update * h;
  }

  // The gates lie in the order input, output, forget, cell.
  CellState lstm(const Expr& h, const Expr& old) const {
    const Expr sums = projected_ + product(h, 0, 4);
    const auto gate = [&](int64_t k, const Expr& memory) {
      const Expr sum = gates(sums, k);
      return activate(0, form_.peepholes ? sum + gates(own(*form_.peepholes), k) * memory : sum);
    };
    const Expr admitted = gate(0, old);
    const Expr memory = (op_.couples_gates ? 1 - admitted : gate(2, old)) * old +
                        admitted * activate(1, gates(sums, 3));
    return {gate(1, memory) * apply(2, memory), memory};
  }

  Builder& b_;
  const Recurrence& op_;
  RecurrenceForm form_;
  Operands in_;
  int64_t direction_;
  /// [batch, gates * hidden].
  Expr projected_;
};

/// One direction's outputs so far, in the order of its turns, and then its CellState.
using Carried = std::vector<Value>;

Carried take_turn(Builder& b, const Recurrence& op, Operands in, int64_t direction,
                  const Size& turn, std::span<const Value> before) {
  const RecurrenceForm form(op);
  const bool backwards = op.reverses && direction == form.directions - 1;
  const Size time = backwards ? in[2].dim(0) - 1 - turn : turn;
  const auto lengths = form.lengths;
  const auto unless_ended = [&](const Expr& value, const ExprLike& otherwise) {
    return lengths ? where(Expr(b, in[*lengths]).unsqueezed(1) > time, value, otherwise) : value;
  };
  const CellState old = map_items(before.subspan(1), [&](Value value) { return Expr(b, value); });
  const CellState next = Cell(b, op, in, direction, time).step(old);
  Carried after{b.concat({before[0], unless_ended(next[0], 0).unsqueezed(0)}, 0)};
  for (size_t k = 0; k < next.size(); ++k) after.push_back(unless_ended(next[k], old[k]));
  return after;
}

}  // namespace

Expr formula(const Recurrence& op, Operands in) {
  Builder& b = in[0].builder();
  const RecurrenceForm form(op);
  const int64_t directions = form.directions;
  const int64_t each = 1 + form.states;
  const Size steps = b.canonical(in[2].dim(0));
  Carried initial;
  Axes outputs;
  for (int64_t d = 0; d < directions; ++d) {
    outputs.push_back(d * each);
    const Expr h = in[0].at(1, d).widened();
    initial.push_back(literal(b, h.element(), 0).spread(joined({0}, h.shape())));
    initial.push_back(h);
    if (form.memory) initial.push_back(in[*form.memory].at(1, d));
  }
  const auto step = [&](Builder& inner, const Size& turn, std::span<const Value> before) {
    Carried after;
    for (int64_t d = 0; d < directions; ++d)
      after = joined(after, take_turn(inner, op, in, d, turn, before.subspan(d * each, each)));
    return NextTurn{after};
  };
  Carried last = steps == 0   ? initial
                 : steps == 1 ? step(b, 0, initial).state
                              : repeat(b, steps, initial, step, outputs);

  Value& turned = last[(directions - 1) * each];
  if (op.reverses) turned = Expr(b, turned).reversed(0);
  std::vector<Value> parts;
  for (int64_t k = 0; k < each; ++k) {
    const auto part = [&](int64_t d) {
      const Expr x(b, last[(d * each) + k]);
      return Value((k == 0 ? x : x.unsqueezed(0)).unsqueezed(2));
    };
    parts.push_back(b.concat(map_items(identity_axes(directions), part), 2));
  }
  return {b, b.concat(parts, 0)};
}

}  // namespace composites
}  // namespace burnish
