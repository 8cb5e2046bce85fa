// Matrix products.
#include <array>

#include "onnx/operators.h"

namespace burnish::onnx {
namespace {

Outputs matmul(Node& node, Builder& b) {
  return b.cast(b.matmul(node.input(0), node.input(1)), node.input(0).element());
}

Outputs gemm(Node& node, Builder& b) {
  Value lhs = node.input(0);
  Value rhs = node.input(1);
  if (lhs.rank() != 2 || rhs.rank() != 2) throw Error("its first two inputs must be matrices");
  if (node.take("transA", false)) lhs = b.transpose_matrix(lhs);
  if (node.take("transB", false)) rhs = b.transpose_matrix(rhs);
  const float beta = node.take("beta", 1.0F);

  Value y = b.scale(b.matmul(lhs, rhs), node.take("alpha", 1.0F));
  if (const auto bias = node.optional_input(2); bias && beta != 0) {
    y = b.add(y, b.broadcast_to(b.scale(b.cast(*bias, y.element()), beta), y.shape()));
  }
  return b.cast(y, lhs.element());
}

constexpr auto kOperators = std::to_array<Operator>({{"Gemm", 7, gemm}, {"MatMul", 1, matmul}});

}  // namespace

std::span<const Operator> linear_operators() { return kOperators; }

}  // namespace burnish::onnx
