// The shapes that the wgmma kernel can take, and a model of which are worth timing.
#pragma once

#include "backend/config.h"
#include "cuda/device.h"

namespace burnish::cuda {

/// The taps of a filter that could share each tile of the image.
struct SharedTaps {
  int64_t count = 1;
  /// How far the last lies beyond the first. Each line of results then gains as many unused rows.
  int64_t reach = 0;
  /// With those.
  int64_t rows = 0;
};

/// A problem as the model sees it, at its opt sizes.
struct GemmWork {
  int64_t batches = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  /// The depth is `k_iterations` runs of `row_bytes`.
  int64_t k_iterations = 0;
  int64_t row_bytes = 0;
  /// A tile's columns must divide this, unless it is 0: they cannot straddle a convolution's
  /// groups.
  int64_t column_group = 0;
  int64_t row_registers = 0;
  int64_t epilogue_cost = 0;
  /// Whether B is one constant matrix of a fixed width.
  bool has_weights = false;
  SharedTaps taps;
  /// Whether the tensor cores' sums are too coarse to run over the whole depth.
  bool sums_in_parts = false;
  /// Whether A is a plain matrix, of which every tile in a row of the result reads the same.
  bool has_plain_left = false;
  int64_t column_registers = 0;
  /// For each row of a tile: the shared memory in which its results are handed to a sequel.
  int64_t handed_bytes = 0;
};

/// The registers in which a warpgroup makes partial sums, of 64 rows each. None, unless it must.
struct PartialSums {
  int64_t columns = 0;
  int64_t buffers = 0;
};

struct WgmmaTiling {
  /// Blocks of 64 rows for each warpgroup.
  int64_t row_blocks = 1;
  int64_t columns = 0;
  int64_t warpgroups = 1;
  /// Whether the two warpgroups take tiles in turns, or share each.
  bool ping_pong = false;
  int64_t split_k = 1;
  /// The blocks that each tile of B is sent to, or of A if it `multicasts_left`.
  int64_t multicast = 1;
  int64_t stages = 0;
  int64_t blocks_per_sm = 1;
  bool keeps_weights = false;
  /// Only if it keeps its weights.
  bool shares_taps = false;
  bool multicasts_left = false;

  Fields fields() {
    return {{"row_blocks", &row_blocks},
            {"columns", &columns},
            {"warpgroups", &warpgroups},
            {"ping_pong", &ping_pong},
            {"split_k", &split_k},
            {"multicast", &multicast},
            {"stages", &stages},
            {"blocks_per_sm", &blocks_per_sm},
            {"keeps_weights", &keeps_weights},
            {"shares_taps", &shares_taps},
            {"multicasts_left", &multicasts_left}};
  }

  int64_t rows() const { return 64 * row_blocks * (ping_pong ? 1 : warpgroups); }
  /// How a cluster's tiles lie in the result.
  int64_t tiles_down() const { return multicasts_left ? 1 : multicast; }
  int64_t tiles_across() const { return multicasts_left ? multicast : 1; }
  SharedTaps taps(const GemmWork& work) const {
    return shares_taps ? work.taps : SharedTaps{1, 0, work.rows};
  }
  PartialSums parts(const GemmWork& work) const;
  /// The tiles of A that one block loads for one tile of the result.
  int64_t k_iterations(const GemmWork& work) const;
  /// Whether those are so few and so quick that unrolling them pays.
  bool suits_unrolling(const GemmWork& work) const;
  int64_t kept_tiles(const GemmWork& work) const;
  /// How many tiles down a column are taken before the next column's. Where B is too large to stay
  /// in the L2 cache, it is read from memory once for each such band.
  int64_t band_tiles(const GemmWork& work) const;
  int64_t shared_bytes(const GemmWork& work) const;
  /// The most clusters to launch. Each then takes several tiles.
  int64_t most_clusters(const GemmWork& work, const DeviceInfo& device) const;
  /// Whether the producer hands its registers to the consumers, which needs a whole warpgroup of
  /// it.
  bool wide_registers(const GemmWork& work) const;
  /// What each consumer then has, of the 512 of a lane. The producer keeps 40.
  int64_t wide_register_count() const { return (512 - 40) / warpgroups / 8 * 8; }
  int threads(const GemmWork& work) const;
  /// For how many runs of 8 columns a thread can hold the epilogue's loads during the products.
  int64_t early_runs(const GemmWork& work) const;
};

/// Those that fit the work and the device, most promising first.
std::vector<WgmmaTiling> shortlist_tilings(const GemmWork& work, const DeviceInfo& device);

}  // namespace burnish::cuda
