// A chain of products, as chained_products and chained_mma both take it.
#pragma once

#include <functional>
#include <utility>

#include "cuda/tactics/chain_kernel.h"
#include "support/debug.h"

namespace burnish::cuda {

/// Two or three products by weights, each of which multiplies the rows of the one before. One, the
/// body, may have any width, and is taken in turns of some columns. A head before it and a tail
/// after it are narrow enough to be taken whole.
struct ProductChain {
  static bool suits(const Chain& chain);
  ProductChain(const Chain& chain, const Syntax& syntax);

  bool has_head() const { return body > 0; }
  bool has_tail() const { return body + 1 < links.size(); }
  bool suits_turns_of(int64_t columns) const;

  /// The bytes that one kernel moves, less the weights; and those that its epilogues read by row.
  double moved_bytes() const;
  double epilogue_reads() const;

  /// A member `prefetch_rows(a, first, count)`. It calls `function(start, bytes)` with those rows
  /// of each dense matrix that an epilogue reads.
  std::string prefetcher(std::string_view function, const Syntax& syntax) const;

  std::vector<ProductLink> links;
  std::vector<LinkWriter> writers;
  size_t body = 0;
};

/// The bytes that a link moves as a step of its own, less the weights.
double moved_alone(const ProductLink& link);

/// How a kernel cuts a chain's weights into pieces.
struct ChainCut {
  int64_t turns() const { return ceil_div(chain.links[chain.body].columns, columns); }
  int64_t tile_columns(size_t link) const;
  /// The depth of one piece of a link's weights, and of one row of that.
  int64_t piece_depth(size_t link) const;
  int64_t row_bytes(size_t link) const;
  int64_t piece_bytes(size_t link) const { return tile_columns(link) * piece_depth(link); }
  /// How many of a link's pieces one tile takes.
  int64_t pieces(size_t link) const;
  int64_t weight_bytes() const;
  int64_t largest_piece() const;

  /// The ColumnTables of the links before this one, and of all.
  int64_t table_at(size_t link) const;
  int64_t table_bytes() const { return table_at(chain.links.size()); }
  /// The most that a thread holds of sums and operands, for 16 rows of its warp.
  int64_t registers() const;

  /// In the order in which a tile uses them. `depth_at` gives the byte at which an iteration
  /// starts.
  std::vector<WeightPiece> weights(const std::function<int64_t(int64_t)>& depth_at) const;
  /// As Head, Body and Tail.
  void add_links(ProblemWriter& problem, bool has_wgmma) const;

  const ProductChain& chain;
  /// Of each turn.
  int64_t columns = 0;
  /// The first link's depth comes in so many iterations of so many bytes.
  int64_t first_row_bytes = 0;
  int64_t first_iterations = 0;
};

/// Each tiling, and if it prefetches, the same code without: either can win by a fifth.
template <class Tiling>
Candidates<Tiling> with_and_without_prefetches(const std::vector<Tiling>& tilings) {
  Candidates<Tiling> candidates;
  for (Tiling tiling : tilings) {
    candidates.all.push_back(tiling);
    if (std::exchange(tiling.prefetches, false)) candidates.all.push_back(tiling);
  }
  return candidates;
}

/// The first few of `tilings` that `may_win`.
template <class Tiling, class MayWin>
Offer offer_for_chain(const Target& target, std::vector<Tiling> tilings, MayWin may_win) {
  if (tilings.empty()) return Offer::decline("it needs too many registers");
  if (target.options.optimization_level < 4 && !debug::untimed()) {
    std::erase_if(tilings, std::not_fn(may_win));
    if (tilings.empty()) return Offer::decline("the separate steps will be faster");
  }
  tilings.resize(std::min(tilings.size(), target.shortlist(4)));
  return with_and_without_prefetches(tilings).offer();
}

}  // namespace burnish::cuda
