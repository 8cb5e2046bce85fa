// Tensor cores read whole 16-byte runs. A layer whose depth is not made of those, as with SwinIR's
// 180 channels, gets zeros in both operands.
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"

namespace burnish {
namespace {

// Below this, a product is bound by memory whatever computes it.
constexpr int64_t kLeastSize = 32;

bool has_ragged_depth(const Instruction& product, const PassOptions& options) {
  if (!is_any<MatMul>(product.op)) return false;
  const Value weights = product.operands[1];
  const auto dims = static_dims(weights.shape());
  const size_t element = size_of(weights.element());
  return weights.rank() == 2 && dims && std::ranges::min(*dims) >= kLeastSize &&
         is_float(weights.element()) && (element == 2 || (element == 4 && options.tf32)) &&
         dims->front() % lanes_of(weights) != 0 && is_constant(weights);
}

}  // namespace

void align_products(Module& module, const PassOptions& options) {
  const auto is_ragged = [&](const Instruction& each) { return has_ragged_depth(each, options); };
  rewrite_if_any(module, is_ragged, [&](Value value, Rewriter& b) -> std::optional<Value> {
    if (!is_ragged(value.instruction())) return std::nullopt;
    const Value weights = aligned(value.operand(1), b, 0);
    return b.matmul(aligned(value.operand(0), b), weights);
  });
}

}  // namespace burnish
