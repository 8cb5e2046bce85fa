// The shapes that kernels/mma_chain.cuh can take, and a model of which are worth timing.
#pragma once

#include "cuda/tactics/mma_tiling.h"
#include "cuda/tactics/product_chain.h"

namespace burnish::cuda {

struct MmaChainWork : ProductChain {
  MmaChainWork(const Target& target, const Chain& chain, const Syntax& syntax);

  MmaWork first;
};

struct MmaChainTiling {
  int64_t rows = 0;
  /// Of each turn of the body.
  int64_t columns = 0;
  int64_t warps = 0;
  /// Of the first link's depth, in each stage.
  int64_t row_bytes = 0;
  int64_t stages = 0;
  int64_t blocks_per_sm = 1;
  /// Whether what the epilogues read of a tile's rows is asked into the L2 cache ahead of them.
  bool prefetches = false;

  Fields fields() {
    return {{"rows", &rows},
            {"columns", &columns},
            {"warps", &warps},
            {"row_bytes", &row_bytes},
            {"stages", &stages},
            {"blocks_per_sm", &blocks_per_sm},
            {"prefetches", &prefetches}};
  }

  ChainCut cut(const MmaChainWork& work) const {
    return {work, columns, row_bytes, ceil_div(work.first.depth_bytes, row_bytes)};
  }
  /// Whether a tile reads its rows more than once, which the L1 cache can then serve.
  bool rereads_rows(const MmaChainWork& work) const;
  int64_t stage_bytes(const MmaChainWork& work) const;
  /// The stages, and then the links' tables.
  int64_t shared_bytes(const MmaChainWork& work) const;
};

/// Those that fit, most promising first.
std::vector<MmaChainTiling> mma_chain_tilings(const MmaChainWork& work, const DeviceInfo& device);

/// Whether it stands a chance against the separate steps.
bool may_win(const MmaChainWork& work, const MmaChainTiling& tiling, const DeviceInfo& device);

}  // namespace burnish::cuda
