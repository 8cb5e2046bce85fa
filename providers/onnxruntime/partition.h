#pragma once

#include "graph.h"

namespace burnish::provider {

struct Partition {
  /// Each becomes one engine. No path leaves a group and comes back to it.
  std::vector<Group> groups;
  /// Why each other node is left, by its position. Those that were taken already are not here.
  std::map<size_t, std::string> left;
};

/// Takes every node that burnish can import, except for the operators in `excluded`.
Partition partition(const Graph& graph, const std::set<std::string>& excluded);

}  // namespace burnish::provider
