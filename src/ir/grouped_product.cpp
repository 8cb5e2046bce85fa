#include "ir/grouped_product.h"

namespace burnish {

// The rows of each group are gathered into tiles, which each meet one matrix. With tiles as high as
// the average group, at most half of the work is wasted, however uneven the groups are.
Expr grouped_product(const Expr& x, const Expr& sources, const Expr& matrices, const Expr& groups) {
  Builder& b = x.builder();
  const Size rows = groups.dim(0);
  const Size count = matrices.dim(0);
  const Size height = b.abbreviated(maximum(ceil_div(rows, maximum(count, 1)), 1), 0);
  const Size tiles = minimum(rows, count * kTilesPerGroup);

  const Expr members = positions(b, count, 0, 2).equals(groups).to(DataType::i64);
  const Expr used = (members.sum({1}) + (height - 1)) / height;
  const Expr places = (used.running(Fn::add, 0) - used) * height + members.running(Fn::add, 1) - 1;
  const Expr place =
      gather(places, {kIndexed, 1}, {groups.unsqueezed(0)}, {1, rows}).flattened().at_least(0);
  const Expr zero = literal(b, DataType::i64, 0);
  const Expr tile_rows = scatter(zero.spread({tiles * height}), {kIndexed}, {place}, sources);
  const Expr tile_groups = scatter(zero.spread({tiles}), {kIndexed}, {place / height}, groups);
  const Expr products(
      b, b.matmul(x.taken(0, tile_rows.reshaped({tiles, height})), matrices.taken(0, tile_groups)));
  return products.reshaped({tiles * height, matrices.dim(2)}).taken(0, place);
}

}  // namespace burnish
