#include "ir/composites/composites.h"

#include <algorithm>

#include "ir/composites/formulas.h"
#include "support/error.h"

namespace burnish {

Value spell_out(Builder& b, const Op& op, std::span<const Value> operands) {
  const std::vector<Expr> in = map_items(operands, [&](Value value) { return Expr(b, value); });
  return std::visit(
      [&](const auto& each) -> Value {
        if constexpr (requires { composites::formula(each, in); }) {
          return composites::formula(each, in);
        } else {
          internal_error(text("{} is no composite", each.kName));
        }
      },
      op);
}

std::vector<Value> composites::repeat(Builder& b, const Size& trips,
                                      const std::vector<Value>& initial, const TurnTaker& step,
                                      const Axes& growing) {
  const int64_t most = std::max<int64_t>(trips.range().max, 1);
  const int64_t opt = std::clamp<int64_t>(trips.opt() / 2, 0, most - 1);
  const Size turn = b.module().new_symbol({0, most == kUnbounded ? most : most - 1}, opt);
  const auto types_after = [&](const Size& turns) {
    auto types = map_items(initial, [](Value value) { return value.type(); });
    for (const int64_t position : growing) types[position].shape[0] = turns;
    return types;
  };
  auto body = std::make_unique<Block>();
  Builder inner(b, *body);
  for (const Type& type : types_after(turn)) inner.parameter(type);
  const NextTurn next = step(inner, turn, std::vector(body->parameters));
  body->results = next.state;
  body->sizes = {turn + 1, next.continues * less(turn + 1, trips)};
  const Loop loop{less(0, trips), {turn}, {0}, {b.module().new_symbol({0, most}, opt)}};
  Instruction& flow = b.append(loop, initial, types_after(trips));
  flow.blocks.push_back(std::move(body));
  return results_of(flow);
}

}  // namespace burnish
