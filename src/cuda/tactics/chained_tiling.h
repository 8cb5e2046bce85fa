// The shapes that kernels/chained_products.cuh can take, and a model of which are worth timing.
#pragma once

#include "cuda/tactics/product_chain.h"
#include "cuda/tactics/wgmma_tiling.h"

namespace burnish::cuda {

struct ChainedTiling {
  /// Of the body's tiles.
  int64_t columns = 0;
  int64_t warpgroups = 1;
  int64_t blocks_per_sm = 1;
  bool shares_taps = false;
  int64_t stages = 0;
  /// None if the weights stay in shared memory.
  int64_t weight_stages = 0;
  /// Whether what the epilogues read of a tile's rows is asked into the L2 cache ahead of them.
  bool prefetches = false;
  /// The blocks that each piece of the weights is sent to.
  int64_t multicast = 1;

  Fields fields() {
    return {{"columns", &columns},
            {"warpgroups", &warpgroups},
            {"blocks_per_sm", &blocks_per_sm},
            {"shares_taps", &shares_taps},
            {"stages", &stages},
            {"weight_stages", &weight_stages},
            {"prefetches", &prefetches},
            {"multicast", &multicast}};
  }

  /// One that reads the first product's rows alike.
  WgmmaTiling of_first() const { return {.warpgroups = warpgroups, .shares_taps = shares_taps}; }
  /// Whether the producers hand their registers over, which needs a whole warpgroup of them.
  bool moves_registers() const { return warpgroups > 1; }
  int64_t producer_registers() const { return warpgroups == 2 ? 24 : 32; }
  int64_t registers() const;
  int threads() const {
    return static_cast<int>((128 * warpgroups) + (moves_registers() ? 128 : 64));
  }
};

struct ChainedWork : ProductChain {
  ChainedWork(const Chain& chain, const Syntax& syntax);

  ChainCut cut(const ChainedTiling& tiling) const {
    return {*this, tiling.columns, first.row_bytes, first.k_iterations};
  }

  GemmWork first;
};

/// Shared memory, in bytes.
struct ChainedLayout {
  ChainedLayout(const ChainedWork& work, const ChainedTiling& tiling);

  int64_t loaded_bytes = 0;
  int64_t stage_bytes = 0;
  int64_t weights_at = 0;
  int64_t weight_bytes = 0;
  int64_t weight_stage_bytes = 0;
  int64_t tables_at = 0;
  int64_t barriers_at = 0;
  int64_t total = 0;
};

/// Those that fit, most promising first.
std::vector<ChainedTiling> chained_tilings(const ChainedWork& work, const DeviceInfo& device);

/// Its estimated time, over that of the separate steps.
double relative_cost(const ChainedWork& work, const ChainedTiling& tiling,
                     const DeviceInfo& device);

}  // namespace burnish::cuda
