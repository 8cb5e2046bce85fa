// The order in which a tactic's tilings are worth timing.
#pragma once

#include <algorithm>
#include <map>
#include <vector>

namespace burnish::cuda {

/// Sorts by estimated cost. A model errs alike on tilings of one `kind`, so each one taken makes
/// its kin look worse by the share `handicap`.
template <class Tiling, class Kind>
std::vector<Tiling> rank_with_variety(std::vector<std::pair<double, Tiling>> estimates, Kind kind,
                                      double handicap) {
  const auto sort = [&] {
    std::ranges::stable_sort(estimates, {}, [](const auto& entry) { return entry.first; });
  };
  sort();
  std::map<std::invoke_result_t<Kind, const Tiling&>, double> handicaps;
  for (auto& [cost, tiling] : estimates) {
    double& own = handicaps[kind(tiling)];
    cost *= 1 + own;
    own += handicap;
  }
  sort();
  std::vector<Tiling> ranked;
  for (const auto& [cost, tiling] : estimates) ranked.push_back(tiling);
  return ranked;
}

}  // namespace burnish::cuda
