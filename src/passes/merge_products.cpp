// Products of one input by several weights, such as Q, K and V, become one wider product.
#include <algorithm>

#include "passes/block_weights.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/siblings.h"

namespace burnish {
namespace {

/// A product by constant weights, and the reshapes, casts and bias that follow it alone.
struct Linear {
  Value product;
  Value end;
  std::optional<Value> bias;
  /// The bits of its weights. A missing bias counts as zeros, so that makes no difference.
  std::string kind;
};

std::optional<Linear> match_linear(Value product, Users& users) {
  if (product.as<MatMul>() == nullptr || product.rank() != 2 || !is_constant(product.operand(1)))
    return std::nullopt;
  if (product.element() != DataType::f32 || !product.dim(1).divisible_by(8)) return std::nullopt;
  if (is_pinned_wide(product)) return std::nullopt;
  Linear linear{product, product, {}, std::to_string(packed_bits(product.operand(1)))};
  while (!linear.bias && users[linear.end].size() == 1) {
    const Value next = users[linear.end][0];
    for (const auto& [x, other] : operand_orders(next, Fn::add)) {
      if (x == linear.end && is_constant_by_column(other)) linear.bias = other;
    }
    const bool passes =
        (next.as<Cast>() != nullptr && next.element() == product.operand(0).element()) ||
        (next.as<Reshape>() != nullptr && next.rank() > 0 && next.dim(-1) == product.dim(1));
    if (!linear.bias && !passes) break;
    linear.end = next;
  }
  return only_views_follow(users[linear.end]) ? std::optional(linear) : std::nullopt;
}

Value merged_product(const std::vector<Linear>& siblings, Rewriter& b) {
  std::vector<Value> weights;
  std::vector<Value> biases;
  for (const Linear& linear : siblings) {
    weights.push_back(b.copy_of(linear.product.operand(1)));
    Value bias = b.scalar(DataType::f32, 0);
    if (linear.bias) {
      const Value source = before_broadcast(*linear.bias);
      bias = b.cast(b.reshape(b.copy_of(source), {source.dim(-1)}), DataType::f32);
    }
    biases.push_back(b.broadcast_to(bias, {linear.product.dim(1)}));
  }
  Value merged = b.matmul(b.copy_of(siblings[0].product.operand(0)), b.concat(weights, 1));
  if (std::ranges::any_of(siblings, [](const Linear& linear) { return linear.bias.has_value(); })) {
    merged = b.add(merged, b.concat(biases, 0));
  }
  return merged;
}

}  // namespace

void merge_products(Module& module) { merge_siblings(module, match_linear, merged_product); }

}  // namespace burnish
