#include <algorithm>
#include <cmath>

#include "cpu/matrix/job.h"

namespace burnish::cpu {
namespace {

using Kind = Node::Kind;

/// If `node` is `fn` of a node of this kind and another: the former, and `node` becomes the other.
const Node* peel(const Region& region, const Node*& node, Fn fn, Kind kind) {
  if (node->kind != Kind::apply || node->fn != fn || node->type != DataType::f32) return nullptr;
  for (const size_t side : {1, 0}) {
    const Node& peeled = region.nodes[node->args[side]];
    if (peeled.kind != kind || (kind == Kind::constant && std::isnan(peeled.literal.f))) continue;
    node = &region.nodes[node->args[1 - side]];
    return &peeled;
  }
  return nullptr;
}

}  // namespace

std::optional<Finish::Matrix> as_matrix(const Region& region, int operand, const Size& offset,
                                        DataType type) {
  const auto pitch = offset.stride_of(AtomKind::index, 0);
  const auto step = offset.stride_of(AtomKind::index, 1);
  if (region.operands[operand].type != type || !pitch || !step || *step != 1) return {};
  return Finish::Matrix{operand, offset.substitute(AtomKind::index, Index(2)), *pitch};
}

std::optional<Finish> match_finish(const Region& epilogue) {
  if (epilogue.stores.size() != 1) return {};
  if (std::ranges::count(epilogue.nodes, Kind::subscript, &Node::kind) > 0) return {};
  const Store& store = epilogue.stores[0];
  const auto out = as_matrix(epilogue, store.operand, store.offset, DataType::f32);
  if (!out) return {};
  Finish finish{.out = *out};
  const Node* node = &epilogue.nodes[store.node];
  if (const Node* high = peel(epilogue, node, Fn::min, Kind::constant))
    finish.high = high->literal.f;
  if (const Node* low = peel(epilogue, node, Fn::max, Kind::constant)) finish.low = low->literal.f;
  while (const Node* load = peel(epilogue, node, Fn::add, Kind::load)) {
    const auto addend = as_matrix(epilogue, load->operand, load->expression, DataType::f32);
    if (!addend || !load->guards.empty() || finish.addends.size() == Finish::kMostAddends)
      return {};
    finish.addends.insert(finish.addends.begin(), *addend);
  }
  return node->kind == Kind::anchor && node->type == DataType::f32 ? std::optional(finish)
                                                                   : std::nullopt;
}

}  // namespace burnish::cpu
