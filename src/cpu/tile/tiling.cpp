#include "cpu/tile/tiling.h"

#include <algorithm>

namespace burnish::cpu {
namespace {

struct Split {
  int loop = 0;
  int64_t inner = 1;
};

std::vector<Size> offsets_of(const Region& region) {
  std::vector<Size> offsets;
  for (const Node& node : region.nodes) {
    if (node.kind == Node::Kind::load) offsets.push_back(node.expression);
  }
  for (const Store& store : region.stores) offsets.push_back(store.offset);
  return offsets;
}

template <class Wanted>
std::optional<Split> find_split(const Size& size, const Wanted& is_wanted) {
  for (const Term& term : size.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->is_leaf()) continue;
      const Atom* variable = atom->lhs.as_atom();
      const int64_t divisor = atom->rhs.constant().value_or(0);
      if (atom->kind == AtomKind::div && divisor > 1 && variable != nullptr &&
          variable->kind == AtomKind::index && variable->lhs.divisible_by(divisor) &&
          is_wanted(Split{variable->id, divisor})) {
        return Split{variable->id, divisor};
      }
      if (const auto inner = find_split(atom->lhs, is_wanted)) return inner;
    }
  }
  return std::nullopt;
}

/// Whether the loop only repeats each of a row's elements, as a nearest-neighbour resize does. A
/// shuffle does that faster than the stores of a split loop would.
bool only_repeats(const Region& region, Split split) {
  constexpr int64_t kMostRepeats = 8;
  if (split.inner > kMostRepeats || !region.reduced.empty()) return false;
  const Size variable = region.index_variables()[split.loop];
  const auto is_free = [&](const Size& size) { return !size.uses(AtomKind::index, split.loop); };
  return std::ranges::all_of(offsets_of(region), [&](const Size& offset) {
    return is_free(offset) || is_free(offset - variable) ||
           is_free(offset - floor_div(variable, split.inner));
  });
}

Region split_loop(const Region& region, Split split) {
  Region result{.operands = region.operands, .outer = region.outer, .reduced = region.reduced};
  const int64_t outer = std::ssize(region.outer);
  Shape& loops = split.loop < outer ? result.outer : result.reduced;
  const auto place = loops.begin() + (split.loop < outer ? split.loop : split.loop - outer);
  *place = floor_div(*place, split.inner);
  loops.insert(place + 1, split.inner);
  Index index = result.index_variables();
  index[split.loop] = index[split.loop] * split.inner + index[split.loop + 1];
  index.erase(index.begin() + split.loop + 1);
  RegionBuilder(result).inline_program(region, index);
  return result;
}

using Stride = TilingCosts::Stride;

class StrideFinder {
 public:
  explicit StrideFinder(const Region& region) : region_(region) {}

  std::vector<Stride> strides_of(const Size& offset) const {
    std::vector<Stride> strides(loops());
    for (int loop = 0; loop < loops(); ++loop) strides[loop] = stride_of(offset, loop);
    return strides;
  }

 private:
  int loops() const { return static_cast<int>(region_.outer.size() + region_.reduced.size()); }

  bool depends(const Size& size, int loop) const {
    bool found = false;
    size.for_each_leaf([&](const AtomPtr& atom) {
      found = found || atom->is(AtomKind::index, loop) ||
              (atom->kind == AtomKind::subscript && node_depends(atom->id)[loop]);
    });
    return found;
  }

  const std::vector<bool>& node_depends(int id) const {
    while (std::ssize(dependence_) <= id) {
      const Node& node = region_.nodes[dependence_.size()];
      std::vector<bool> row(loops());
      for (int loop = 0; loop < loops(); ++loop) {
        row[loop] = depends(node.expression, loop) ||
                    std::ranges::any_of(node.args, [&](int arg) { return dependence_[arg][loop]; });
      }
      dependence_.push_back(std::move(row));
    }
    return dependence_[id];
  }

  Stride stride_of(const Size& offset, int loop) const {
    const auto step = offset.stride_of(AtomKind::index, loop);
    if (!step) return Stride::irregular;
    if (*step == 0) return depends(offset, loop) ? Stride::irregular : Stride::zero;
    if (*step == 2) return Stride::alternate;
    return *step == 1 ? Stride::unit : Stride::far;
  }

  const Region& region_;
  /// Whether each node changes with each loop, as far as that has been asked.
  mutable std::vector<std::vector<bool>> dependence_;
};

}  // namespace

Region prepare_loops(const Region& region) {
  constexpr int kMostSplits = 4;
  Region result = coalesce_loops(region);
  for (int splits = 0; splits < kMostSplits; ++splits) {
    std::optional<Split> split;
    const auto is_wanted = [&](Split each) { return !only_repeats(result, each); };
    for (const Size& offset : offsets_of(result))
      split = split ? split : find_split(offset, is_wanted);
    if (!split) break;
    result = coalesce_loops(split_loop(result, *split));
  }
  return result;
}

TilingCosts::TilingCosts(const Region& region)
    : outer_(static_cast<int>(region.outer.size())),
      steps_(static_cast<double>(region.nodes.size() + region.stores.size())),
      reductions_(
          static_cast<double>(std::ranges::count(region.nodes, Node::Kind::reduce, &Node::kind))) {
  const StrideFinder finder(region);
  for (const Size& offset : offsets_of(region)) strides_.push_back(finder.strides_of(offset));
  const bool last_pass = std::ranges::any_of(region.stores, &Store::per_element);
  passes_ = std::max(reductions_ + (last_pass ? 1 : 0), 1.0);
}

Tiling TilingCosts::judge(TileAxes axes, std::span<const int64_t> extents) const {
  constexpr int64_t kTransposedColumns = 64;
  constexpr int64_t kGatheredColumns = 256;
  constexpr double kPerElement = 0.1;
  constexpr double kPerRow = 2;
  constexpr double kPerRowFold = 12;
  constexpr double kPerTile = 30;
  const auto extent = [&](int loop) {
    return loop == kNone ? 1 : std::max<int64_t>(extents[loop], 1);
  };
  Tiling tiling{axes};
  double cycles = steps_ * kPerElement;
  double per_row = steps_ * kPerRow;
  for (const std::vector<Stride>& strides : strides_) {
    const Stride across = axes.column == kNone ? Stride::zero : strides[axes.column];
    const Stride down = axes.row == kNone ? Stride::zero : strides[axes.row];
    if (across == Stride::unit && down >= Stride::far) per_row += kPerRow;
    if (across == Stride::alternate) cycles += kPerElement * 3;
    if (across <= Stride::alternate) continue;
    const bool transposes = down == Stride::unit && extent(axes.row) >= 4;
    // Offsets that serve many rows are cheap, and neighbouring ones become a shuffle.
    const bool shares_offsets =
        across == Stride::irregular && extent(axes.row) >= 4 && down == Stride::far;
    cycles += shares_offsets ? 1 : (transposes ? 1 : 2) + (across == Stride::irregular ? 1 : 0);
    if (axes.row == kNone || extent(axes.row) < kTileElements / kGatheredColumns) continue;
    const int64_t most = transposes ? kTransposedColumns : kGatheredColumns;
    tiling.most_columns = std::min(tiling.most_columns, most);
  }
  if (axes.column >= outer_) per_row += reductions_ * kPerRowFold;
  const int64_t columns = std::min(extent(axes.column), tiling.most_columns);
  const int64_t rows = std::min(extent(axes.row), kTileElements / columns);
  cycles += per_row / static_cast<double>(columns);
  cycles += steps_ * kPerTile / static_cast<double>(rows * columns);
  tiling.cycles_per_element =
      covers_reduction(axes, outer_, std::ssize(extents)) ? cycles : cycles * passes_;
  return tiling;
}

Tiling TilingCosts::choose(std::span<const int64_t> extents, size_t choice) const {
  const auto loops = static_cast<int>(extents.size());
  if (loops < 2) return judge({kNone, loops - 1}, extents);
  thread_local std::vector<Tiling> tilings;
  tilings.clear();
  for (int column = loops - 1; column >= 0; --column) {
    for (int row = loops - 1; row >= 0; --row) {
      if (row != column) tilings.push_back(judge({row, column}, extents));
    }
  }
  if (choice == 0) return std::ranges::min(tilings, {}, &Tiling::cycles_per_element);
  std::ranges::stable_sort(tilings, {}, &Tiling::cycles_per_element);
  return tilings[choice % tilings.size()];
}

bool covers_reduction(TileAxes axes, int64_t outer, int64_t loops) {
  return (axes.row >= outer ? 1 : 0) + (axes.column >= outer ? 1 : 0) == loops - outer;
}

}  // namespace burnish::cpu
