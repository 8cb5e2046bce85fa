#include "backend/pieces.h"

#include <algorithm>

#include "backend/regions.h"

namespace burnish {
namespace {

constexpr size_t kMostPieces = 32;

// A size that varies is cut only for runs in which it is long, whatever its opt value.
int64_t long_extent(const Size& extent) {
  constexpr int64_t kLong = 64;
  return std::min(std::max(extent.opt(), kLong), extent.range().max);
}

Shape distinct_guards(const Region& region) {
  Shape guards;
  for (const Node& node : region.nodes) {
    for (const Size& guard : node.guards) {
      if (std::ranges::find(guards, guard) == guards.end()) guards.push_back(guard);
    }
  }
  return guards;
}

/// The least value of `size` over all loops, if it moves steadily with each.
std::optional<Size> least_value(const Size& size, const Shape& extents) {
  if (size.uses(AtomKind::subscript)) return std::nullopt;
  Index corner(extents.size());
  for (int loop = 0; loop < std::ssize(extents); ++loop) {
    const auto step = size.stride_of(AtomKind::index, loop);
    if (!step || !step->is_constant()) return std::nullopt;
    if (step->constant_term() < 0) corner[loop] = extents[loop] - 1;
  }
  return size.substitute(AtomKind::index, corner);
}

struct Cut {
  int loop = 0;
  Size at;
};

/// Where, along the outer loop that moves it furthest, `guard` starts or stops holding throughout.
std::optional<Cut> cut_for(const Size& guard, const Region& region) {
  int loop = 0;
  int64_t step = 0;
  int64_t furthest = 0;
  for (int i = 0; i < std::ssize(region.outer); ++i) {
    const int64_t stride = guard.stride_of(AtomKind::index, i).value_or(0).constant().value_or(0);
    const int64_t reach = std::abs(stride) * long_extent(region.outer[i]);
    if (reach > furthest) std::tie(loop, step, furthest) = std::tuple(i, stride, reach);
  }
  if (step == 0) return std::nullopt;
  const Shape extents = loop_extents(region);
  const auto rest = least_value(guard - region.index_variables()[loop] * step, extents);
  if (!rest) return std::nullopt;
  const Size at = step > 0 ? ceil_div(-*rest, step) : floor_div(*rest, -step) + 1;
  const bool within = provably_nonnegative(at) && provably_at_most(at, extents[loop]);
  const bool useful = at != 0 && at != extents[loop];
  return within && useful ? std::optional(Cut{loop, at}) : std::nullopt;
}

Region part_of(const Region& region, int loop, const Size& start, const Size& extent) {
  Region part{.operands = region.operands, .outer = region.outer, .reduced = region.reduced};
  part.outer[loop] = extent;
  Index index = part.index_variables();
  index[loop] = index[loop] + start;
  Region source = region;
  for (Node& node : source.nodes) {
    for (Size& guard : node.guards) {
      // The builder sees that a guard always fails only from its range, which symbols widen.
      if (provably_at_most(guard.substitute(AtomKind::index, index), -1)) guard = -1;
    }
  }
  RegionBuilder(part).inline_program(source, index);
  return part;
}

std::optional<std::pair<Region, Region>> cut_once(const Region& region) {
  const Size elements = element_count(region.outer) * element_count(region.reduced);
  if (elements.range().max < kLeastCutElements) return std::nullopt;
  const Shape guards = distinct_guards(region);
  for (const Size& guard : guards) {
    const auto cut = cut_for(guard, region);
    if (!cut) continue;
    std::pair parts(part_of(region, cut->loop, 0, cut->at),
                    part_of(region, cut->loop, cut->at, region.outer[cut->loop] - cut->at));
    const size_t left =
        std::min(distinct_guards(parts.first).size(), distinct_guards(parts.second).size());
    if (left < guards.size()) return parts;
  }
  return std::nullopt;
}

}  // namespace

std::vector<Region> cut_at_guards(const Region& region) {
  std::vector<Region> pieces{region};
  for (size_t i = 0; i < pieces.size() && pieces.size() < kMostPieces;) {
    auto parts = cut_once(pieces[i]);
    if (!parts) {
      ++i;
      continue;
    }
    pieces[i] = std::move(parts->first);
    pieces.push_back(std::move(parts->second));
  }
  return pieces;
}

}  // namespace burnish
