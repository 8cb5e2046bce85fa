#include <numeric>

#include "cuda/codegen/loops.h"
#include "ir/tensor.h"

namespace burnish::cuda {
namespace {

// 8i + k - 16 >= 0 is i - 2 >= 0 for each k below 8. Lanes with one guard can share a vector load.
Size in_lowest_terms(const Size& guard) {
  int64_t divisor = 0;
  for (const Term& term : guard.terms()) divisor = std::gcd(divisor, term.coefficient);
  return divisor > 1 ? floor_div(guard, divisor) : guard;
}

/// One copy of the program.
struct Copy {
  Index index;
  std::vector<int> ids;

  Size translate(const Size& size) const {
    if (size.is_constant()) return size;
    return size.substitute([&](const Atom& atom) -> std::optional<Size> {
      if (atom.kind == AtomKind::index) return index[atom.id];
      if (atom.kind != AtomKind::subscript) return std::nullopt;
      return Size::variable(AtomKind::subscript, ids[atom.id], atom.lhs);
    });
  }

  Node translate(Node node) const {
    for (int& arg : node.args) arg = ids[arg];
    for (Size& guard : node.guards) guard = in_lowest_terms(translate(guard));
    node.expression = translate(node.expression);
    return node;
  }
};

// The copies are those of one row: they differ only in the reduced loops.
void add_row(const Region& source, std::vector<Copy>& copies, Region& tiled,
             RegionBuilder& builder) {
  const bool loops_remain = element_count(tiled.reduced) != 1;
  for (const Node& node : source.nodes) {
    if (node.per_element) {
      for (Copy& copy : copies) copy.ids.push_back(builder.add(copy.translate(node)));
      continue;
    }
    int id = 0;
    if (node.kind == Node::Kind::reduce) {
      id = copies[0].ids[node.args[0]];
      for (const Copy& copy : std::span(copies).subspan(1))
        id = builder.apply(node.fn, {id, copy.ids[node.args[0]]});
      if (loops_remain) id = builder.reduce(node.fn, id);
    } else {
      id = builder.add(copies[0].translate(node));
    }
    for (Copy& copy : copies) copy.ids.push_back(id);
  }
  for (const Store& store : source.stores) {
    for (const Copy& copy : std::span(copies).first(store.per_element ? copies.size() : 1)) {
      tiled.stores.push_back({copy.ids[store.node], store.operand, copy.translate(store.offset),
                              store.per_element && loops_remain, store.overflow});
    }
  }
}

}  // namespace

Region tile_region(const Region& region, std::span<const int64_t> factors) {
  Region tiled{.operands = region.operands};
  const size_t outer = region.outer.size();
  for (size_t i = 0; i < outer; ++i) tiled.outer.push_back(floor_div(region.outer[i], factors[i]));
  for (size_t i = outer; i < factors.size(); ++i)
    tiled.reduced.push_back(floor_div(region.reduced[i - outer], factors[i]));
  const Index variables = tiled.index_variables();
  RegionBuilder builder(tiled);
  Dims point(factors.size());
  do {
    std::vector<Copy> copies;
    do {
      Copy& copy = copies.emplace_back();
      for (size_t i = 0; i < factors.size(); ++i)
        copy.index.push_back(variables[i] * factors[i] + point[i]);
    } while (next_index(std::span(point).subspan(outer), factors.subspan(outer)));
    add_row(region, copies, tiled, builder);
  } while (next_index(std::span(point).first(outer), factors.first(outer)));
  return tiled;
}

}  // namespace burnish::cuda
