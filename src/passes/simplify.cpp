#include "passes/passes.h"
#include "passes/rewrite.h"

namespace burnish {

void simplify(Module& module) {
  // A round also applies the facts that the one before it learnt.
  constexpr int kMostRounds = 8;
  const Rule rule = [](Value /*value*/, Rewriter& /*b*/) { return std::nullopt; };
  for (int round = 0; round < kMostRounds && rewrite(module, rule); ++round) {
  }
}

}  // namespace burnish
