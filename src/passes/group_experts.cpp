// A mixture of experts is exported as a gather of a whole matrix for each token, and a batch of
// products of one row. That needs memory for tokens times weights, which no real model would fit.
#include "ir/grouped_product.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace burnish {
namespace {

struct ChosenMatrices {
  Expr matrices;
  /// One for each matrix of the batch.
  Expr choices;
};

bool gathers_matrices(const Instruction& instruction) {
  const auto* gather = std::get_if<Gather>(&instruction.op);
  if (gather == nullptr) return false;
  const int64_t rank = std::ssize(instruction.types[0].shape);
  return gather->from == Axes{kIndexed, rank - 2, rank - 1};
}

std::optional<ChosenMatrices> as_chosen_matrices(Value batch, Rewriter& b) {
  const int64_t rows_axis = batch.rank() - 2;
  const auto* transpose = batch.as<Transpose>();
  const bool swapped =
      transpose != nullptr &&
      transpose->perm == joined(identity_axes(rows_axis), {rows_axis + 1, rows_axis});
  const Value gathered = swapped ? batch.operand(0) : batch;
  if (!gathers_matrices(gathered.instruction())) return std::nullopt;
  const Expr matrices(b, gathered.operand(0));
  const Expr index(b, before_broadcast(gathered.operand(1)));
  const Shape choices = dims_between(batch, 0, rows_axis);
  if (index.dim(-2) != 1 || index.dim(-1) != 1 ||
      dims_between(matrices, 1, 3) != dims_between(gathered, rows_axis, batch.rank()) ||
      provably_at_most(element_count(choices), matrices.dim(0) * kTilesPerGroup))
    return std::nullopt;
  return ChosenMatrices{swapped ? matrices.moved(2, 1) : matrices,
                        index.spread(joined(choices, {1, 1})).flattened()};
}

std::optional<Value> by_groups(Value value, Rewriter& b) {
  if (value.as<MatMul>() == nullptr) return std::nullopt;
  for (const int side : {0, 1}) {
    if (value.dim(side == 0 ? -1 : -2) != 1) continue;
    const auto chosen = as_chosen_matrices(value.operand(side), b);
    if (!chosen) continue;
    const Expr matrices = side == 0 ? chosen->matrices.moved(2, 1) : chosen->matrices;
    const Size rows = chosen->choices.dim(0);
    const Expr x = Expr(b, value.operand(1 - side)).reshaped({rows, matrices.dim(1)});
    return grouped_product(x, positions(b, rows), matrices, chosen->choices)
        .reshaped(value.shape());
  }
  return std::nullopt;
}

}  // namespace

void group_experts(Module& module) { rewrite_if_any(module, gathers_matrices, by_groups); }

}  // namespace burnish
