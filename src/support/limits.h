// What a model may ask for. docs/limits.md states these, and real models stay far below them.
#pragma once

#include <cstdint>

#include "support/error.h"

namespace burnish {

struct Limit {
  int64_t most;
  /// What is counted, in the plural.
  const char* what;
  const char* remedy = "check that the model is not damaged, or divide it into smaller ones";

  template <class Count>
  void check(Count count) const {
    if (static_cast<int64_t>(count) > most) refuse();
  }
  [[noreturn]] void refuse() const {
    throw Error(text("it is past the limit of {} {}", most, what), remedy);
  }
};

namespace limits {

constexpr Limit kNesting{64, "levels of nesting",
                         "export the model with its functions inlined, and fewer subgraphs within "
                         "subgraphs"};
/// A loop's body is converted several times, so the work multiplies with each level.
constexpr Limit kLoopNesting{10, "loops within loops", "export the model with fewer levels"};
constexpr Limit kNodes{1 << 19, "nodes, with functions inlined"};
constexpr Limit kEntries{1 << 21, "inputs, outputs, attributes, initializers and sizes"};
constexpr Limit kRank{64, "axes in a tensor", "export the model with axes merged"};
constexpr Limit kElements{int64_t{1} << 40, "elements in a tensor",
                          "check the sizes that the model and its inputs give"};
constexpr Limit kSparseElements{1 << 28, "elements in a sparse tensor", "store it as a dense one"};
constexpr Limit kSkippedItems{1 << 10, "items skipped within an n-gram", "lower max_skip_count"};

// What a small file can make of itself, though it keeps to all of the above.
constexpr Limit kOperations{1 << 22, "operations, with loops unrolled"};
constexpr Limit kFactors{1 << 14, "factors in the formula for one size",
                         "fix more of its inputs' sizes, with --shapes"};

}  // namespace limits
}  // namespace burnish
