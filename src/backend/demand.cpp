#include "backend/demand.h"

#include "backend/regions.h"

namespace burnish {
namespace {

double count_at(std::span<const Size> shape, std::span<const int64_t> symbols) {
  double count = 1;
  for (const Size& extent : shape) count *= static_cast<double>(extent.evaluate(symbols));
  return count;
}

double operations_of(const Region& region, std::span<const int64_t> symbols) {
  if (!region.anchor || !is_matrix_work(region.anchor->op)) return 0;
  const std::vector<View>& inputs = region.anchor->inputs;
  const auto count = [&](const Shape& shape) { return count_at(shape, symbols); };
  if (is_any<MatMul, PackedMatMul>(region.anchor->op))
    return 2 * count(region.outer) * count({inputs[0].dim(-1)});
  if (region.anchored_by<Conv>() != nullptr)
    return 2 * count(region.outer) * count_at(std::span(inputs[1].shape).subspan(1), symbols);
  return 2 * (count(inputs[0].shape) + count(region.outer)) * count({inputs[1].dim(-2)});
}

}  // namespace

std::vector<std::vector<bool>> loops_used(const Region& region) {
  const auto loops = static_cast<int>(region.outer.size() + region.reduced.size());
  std::vector<std::vector<bool>> used;
  for (const Node& node : region.nodes) {
    std::vector<bool> own(loops);
    for (int loop = 0; loop < loops; ++loop) {
      const auto uses = [&](const Size& size) { return size.uses(AtomKind::index, loop); };
      bool changes = uses(node.expression) || node.kind == Node::Kind::anchor ||
                     (node.kind == Node::Kind::within && std::ranges::any_of(node.guards, uses));
      for_each_needed(node, [&](int id) { changes = changes || used[id][loop]; });
      own[loop] = changes && (node.per_element || loop < std::ssize(region.outer));
    }
    used.push_back(std::move(own));
  }
  return used;
}

Demand demand_of(const Region& region, std::span<const int64_t> symbols) {
  const Shape extents = loop_extents(region);
  const auto used = loops_used(region);
  std::vector<double> accesses(region.operands.size());
  for (size_t id = 0; id < used.size(); ++id) {
    if (region.nodes[id].kind != Node::Kind::load) continue;
    Shape moving;
    for (size_t loop = 0; loop < extents.size(); ++loop) {
      if (used[id][loop]) moving.push_back(extents[loop]);
    }
    accesses[region.nodes[id].operand] += count_at(moving, symbols);
  }
  for (const Store& store : region.stores)
    accesses[store.operand] += count_at(store.per_element ? extents : region.outer, symbols);
  if (region.anchor) {
    for (const View& view : joined(region.anchor->inputs, region.anchor->outputs))
      accesses[view.operand] += count_at(view.shape, symbols);
  }
  Demand demand{.operations = operations_of(region, symbols)};
  for (size_t i = 0; i < accesses.size(); ++i) {
    const Operand& operand = region.operands[i];
    const auto elements = static_cast<double>(operand.elements.evaluate(symbols));
    demand.bytes += std::min(accesses[i], elements) * static_cast<double>(size_of(operand.type));
  }
  return demand;
}

}  // namespace burnish
