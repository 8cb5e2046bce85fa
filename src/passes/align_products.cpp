// Tensor cores read whole 16-byte runs. A layer whose depth is not made of those, as with SwinIR's
// 180 channels, gets zeros on both sides.
#include "ir/formula.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"

namespace burnish {
namespace {

// Below this, a product is bound by memory whatever computes it.
constexpr int64_t kLeastSize = 32;

bool has_ragged_depth(Value value, const PassOptions& options) {
  if (value.as<MatMul>() == nullptr || value.rank() != 2) return false;
  const Value weights = value.operand(1);
  const auto dims = static_dims(weights.shape());
  const auto element = static_cast<int64_t>(size_of(weights.element()));
  return dims && std::ranges::min(*dims) >= kLeastSize && dims->front() * element % 16 != 0 &&
         is_float(weights.element()) && (element == 2 || (element == 4 && options.tf32)) &&
         is_constant(weights);
}

}  // namespace

void align_products(Module& module, const PassOptions& options) {
  const auto is_ragged = [&](Value value) { return has_ragged_depth(value, options); };
  if (std::ranges::none_of(all_values(module), is_ragged)) return;
  rewrite(module, [&](Value value, Rewriter& b) -> std::optional<Value> {
    if (!is_ragged(value)) return std::nullopt;
    const Expr x(b, value.operand(0));
    const Expr weights(b, value.operand(1));
    const Size missing = floor_mod(-x.dim(1), static_cast<int64_t>(16 / size_of(x.element())));
    return b.matmul(x.padded(1, 0, missing, 0), weights.padded(0, 0, missing, 0));
  });
}

}  // namespace burnish
