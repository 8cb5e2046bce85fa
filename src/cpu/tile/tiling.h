// How a region's loops are cut into tiles.
#pragma once

#include "cpu/tile/program.h"

namespace burnish::cpu {

/// The elements of an ordinary tile, and of one that is stretched to span a whole reduction.
constexpr int64_t kTileElements = 2048;
constexpr int64_t kResidentElements = 16384;

struct Tiling {
  TileAxes axes;
  int64_t most_columns = kTileElements;
  /// A rough guess.
  double cycles_per_element = 0;
};

/// How each load and store of a region moves with each loop, and what that makes a tiling cost.
class TilingCosts {
 public:
  /// The region has no anchor.
  explicit TilingCosts(const Region& region);

  /// The most promising tiling for loops of these extents. `choice` counts down the ranking.
  Tiling choose(std::span<const int64_t> extents, size_t choice = 0) const;

  enum class Stride : uint8_t { zero, unit, alternate, far, irregular };

 private:
  Tiling judge(TileAxes axes, std::span<const int64_t> extents) const;

  /// By access, then by loop.
  std::vector<std::vector<Stride>> strides_;
  int outer_ = 0;
  double steps_ = 0;
  double reductions_ = 0;
  double passes_ = 1;
};

/// The same work in loops that suit tiles: merged where possible, and split where an offset divides
/// a loop's variable.
Region prepare_loops(const Region& region);

/// Whether the tiles' axes include every reduced loop, which are those from `outer` on.
bool covers_reduction(TileAxes axes, int64_t outer, int64_t loops);

}  // namespace burnish::cpu
