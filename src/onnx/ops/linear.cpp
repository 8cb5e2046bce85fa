// Matrix products and determinants.
#include "ir/grouped_product.h"
#include "onnx/arguments.h"
#include "onnx/ops/control_flow.h"

namespace burnish::onnx {
namespace {

Outputs matmul(Node& node, Builder& b) {
  return b.cast(b.matmul(node.input(0), node.input(1)), node.input(0).element());
}

bool take_nonzero(Node& node, std::string_view name) { return node.take(name, int64_t{0}) != 0; }

Outputs gemm(Node& node, Builder& b) {
  Value lhs = node.input(0);
  Value rhs = node.input(1);
  if (node.opset() < 29 && lhs.rank() != 2) throw Error("its first two inputs must be matrices");
  if (rhs.rank() != 2) throw Error("its second input must be a matrix");
  if (take_nonzero(node, "transA") && lhs.rank() > 1) lhs = b.transpose_matrix(lhs);
  if (take_nonzero(node, "transB")) rhs = b.transpose_matrix(rhs);
  const float beta = node.take("beta", 1.0F);
  const float alpha = node.take("alpha", 1.0F);

  Value y = b.matmul(lhs, rhs);
  if (!is_float(y.element()) && (alpha != 1 || beta != 1)) y = b.cast(y, DataType::f64);
  y = b.scale(y, alpha);
  if (const auto bias = node.optional_input(2); bias && beta != 0) {
    y = b.add(y, b.broadcast_to(b.scale(b.cast(*bias, y.element()), beta), y.shape()));
  }
  return b.cast(y, lhs.element());
}

Outputs grouped_matmul(Node& node, Builder& b) {
  const Expr x = input(node, b, 0, 2);
  Expr weights = input(node, b, 1, 3);
  if (take_nonzero(node, "transB")) weights = weights.moved(2, 1);
  const Expr chosen = input(node, b, 2, 2);
  if (!is_integer(chosen.element())) throw Error("its indices are not integers");
  b.require_equal(x.dim(0), chosen.dim(0), "the rows of its input and of its indices");
  const Expr group = chosen.flattened().to(DataType::i64);
  Expr y = grouped_product(x, repeated(positions(b, x.dim(0)), 0, chosen.dim(1)), weights, group);
  if (node.optional_input(3)) {
    const Expr bias = input(node, b, 3, 2);
    require_same_sizes(bias, {weights.dim(0), weights.dim(2)},
                       "the sizes that its bias has and needs");
    y = y + bias.taken(0, group).to(y.element());
  }
  return y.reshaped(joined(chosen.shape(), {weights.dim(2)})).to(x.element());
}

// One column of Gaussian elimination with partial pivoting, on [batch, n, n].
Turn eliminate(Builder& b, const Size& column, const Values& state) {
  const auto [swapped, best] = with_pivot_row({b, state[0]}, column);
  const Expr row = positions(b, swapped.dim(1), 1, 3);
  const Expr top = swapped.sliced(1, column, 1);
  const Expr pivot = top.sliced(2, column, 1);
  const Expr factors =
      where((row > column) & ~pivot.equals(0), swapped.sliced(2, column, 1) / pivot, 0);
  return {{swapped - factors * top, state[1] * where(best.equals(column), pivot, -pivot)}};
}

Outputs determinant(Node& node, Builder& b) {
  const Expr x = input_from_rank(node, b, 0, 2).widened();
  require_float(x);
  b.require_equal(x.dim(-2), x.dim(-1), "the sides of its matrices");
  const Shape leading = dims_between(x, 0, x.rank() - 2);
  const Size batch = element_count(leading);
  const Values start{x.reshaped({batch, x.dim(-1), x.dim(-1)}),
                     literal(b, x.element(), 1).spread({batch, 1, 1})};
  const Expr product(b, build_loop(b, {x.dim(-1)}, start, eliminate)[1]);
  return product.reshaped(leading).to(node.input(0).element());
}

}  // namespace

const OperatorTable kLinearOperators = {
    {"Det", 11, determinant},
    {"Gemm", 7, gemm},
    {"GroupedMatMul", 29, grouped_matmul},
    {"MatMul", 1, matmul},
};

}  // namespace burnish::onnx
