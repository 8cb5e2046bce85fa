// 8-bit products of one input, such as Q, K and V, become one wider product if the same steps
// follow each. The scales and biases of those steps are joined too.
#include <algorithm>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/quantized_forms.h"
#include "passes/rewrite.h"

namespace burnish {
namespace {

using Users = std::unordered_map<Value, std::vector<Value>>;

/// A product by constant weights, and the elementwise steps that follow it alone.
struct Chain {
  Value product;
  std::vector<Value> steps;
  Value end;
  /// Which operand of each step is the one before it.
  std::vector<size_t> positions;
};

bool is_constant_by_column(Value value) {
  const Value source = before_broadcast(value);
  return element_count(source.shape()) == source.dim(-1) && is_constant(source);
}

// If anything but views comes next, it would have been fused into the product's own kernel.
std::optional<Chain> match_chain(Value product, Users& users) {
  if (!is_eight_bit_product(product) || product.rank() != 2 || !is_constant(product.operand(1)) ||
      !product.dim(1).divisible_by(16))
    return std::nullopt;
  Chain chain{product, {}, product};
  while (users[chain.end].size() == 1) {
    const Value next = users[chain.end][0];
    const std::vector<Value>& operands = next.instruction().operands;
    if (is_elementwise(next.op()) && std::ranges::all_of(operands, [&](Value operand) {
          return operand == chain.end || is_constant_by_column(operand);
        })) {
      chain.steps.push_back(next);
      chain.positions.push_back(std::ranges::find(operands, chain.end) - operands.begin());
    } else if (next.as<Reshape>() == nullptr || next.rank() == 0 ||
               next.dim(-1) != product.dim(1)) {
      break;
    }
    chain.end = next;
  }
  const std::vector<Value>& next = users[chain.end];
  const bool only_viewed = !next.empty() && std::ranges::all_of(next, [](Value user) {
    return is_view(user.op()) || user.as<Attention>() != nullptr;
  });
  return only_viewed ? std::optional(chain) : std::nullopt;
}

void find_siblings(const Block& block, std::unordered_map<Value, std::vector<Chain>>& siblings_of) {
  Users users;
  for (const auto& instruction : block.instructions) {
    for (const Value operand : instruction->operands)
      users[operand].emplace_back(instruction.get());
    for (const auto& body : instruction->blocks) find_siblings(*body, siblings_of);
  }
  std::unordered_map<std::string, std::vector<Chain>> families;
  for (const auto& instruction : block.instructions) {
    const auto chain = match_chain(Value(instruction.get()), users);
    if (!chain) continue;
    std::string key = std::to_string(std::hash<Value>()(chain->product.operand(0)));
    for (size_t i = 0; i < chain->steps.size(); ++i)
      key += " " + format_op(chain->steps[i].op()) + std::to_string(chain->positions[i]);
    families[key].push_back(*chain);
  }
  for (const auto& [key, siblings] : families) {
    for (const Chain& chain : siblings) {
      if (siblings.size() > 1) siblings_of[chain.end] = siblings;
    }
  }
}

Value joined_constants(const std::vector<Chain>& siblings, size_t step, size_t position,
                       Rewriter& b) {
  const Value first = siblings[0].steps[step].operand(position);
  std::vector<Value> parts;
  bool uniform = splat_of(first).has_value();
  for (const Chain& chain : siblings) {
    const Value source = before_broadcast(chain.steps[step].operand(position));
    uniform = uniform && splat_of(source) == splat_of(first);
    parts.push_back(
        b.broadcast_to(b.reshape(b.copy_of(source), {source.dim(-1)}), {chain.product.dim(1)}));
  }
  return uniform ? b.reshape(b.copy_of(without_views(first)), {}) : b.concat(parts, 0);
}

// Each sibling builds the whole merged product, and the builder shares it between them.
Value slice_of_merged(Value value, const std::vector<Chain>& siblings, Rewriter& b) {
  std::vector<Value> weights;
  Size start = 0;
  Size total = 0;
  for (const Chain& chain : siblings) {
    if (chain.end == b.original()) start = total;
    total = total + chain.product.dim(1);
    weights.push_back(b.copy_of(chain.product.operand(1)));
  }
  b.set_origin(siblings[0].product.instruction().origin);
  Value merged = b.matmul(b.copy_of(siblings[0].product.operand(0)), b.concat(weights, 1));
  for (size_t step = 0; step < siblings[0].steps.size(); ++step) {
    const Instruction& model = siblings[0].steps[step].instruction();
    b.set_origin(model.origin);
    std::vector<Value> operands(model.operands.size(), merged);
    for (size_t position = 0; position < operands.size(); ++position) {
      if (position == siblings[0].positions[step]) continue;
      operands[position] =
          b.broadcast_to(joined_constants(siblings, step, position, b), merged.shape());
    }
    merged = b.emit(model.op, std::move(operands));
  }
  return b.reshape(b.slice(merged, 1, start, value.dim(-1)), value.shape());
}

}  // namespace

void merge_quantized_products(Module& module) {
  std::unordered_map<Value, std::vector<Chain>> siblings_of;
  find_siblings(module.body, siblings_of);
  if (siblings_of.empty()) return;
  rewrite(module, [&](Value value, Rewriter& b) -> std::optional<Value> {
    const auto found = siblings_of.find(b.original());
    return found == siblings_of.end() ? std::nullopt
                                      : std::optional(slice_of_merged(value, found->second, b));
  });
}

}  // namespace burnish
