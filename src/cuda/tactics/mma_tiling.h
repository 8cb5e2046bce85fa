// The shapes that the mma kernel can take, and a model of which are worth timing.
#pragma once

#include "backend/config.h"
#include "cuda/device.h"

namespace burnish::cuda {

/// A problem as the model sees it, at its opt sizes. Each group of a convolution is a batch.
struct MmaWork {
  int64_t batches = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth_bytes = 0;
  /// At any sizes.
  int64_t most_depth_bytes = 0;
  DataType type = DataType::f16;
  bool tensor_cores = true;
  /// Of a filter. With more than one, each row of A has an address and edges of its own.
  int64_t taps = 1;
  /// Whether B is a constant, and whether it is small enough to stay in the L2 cache.
  bool has_weights = false;
  bool right_stays_cached = false;
  int64_t row_registers = 0;
  int64_t epilogue_cost = 0;
};

struct MmaTiling {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t warps_down = 0;
  int64_t warps_across = 0;
  /// The warps that share each part of the tile, and split its depth.
  int64_t warps_deep = 1;
  int64_t row_bytes = 0;
  int64_t stages = 0;
  int64_t blocks_per_sm = 1;
  /// Whether A passes through the L1 cache, where a filter's next taps may find it.
  bool caches_image = false;
  /// Whether the weights are all asked into the L2 cache at the start.
  bool prefetches = false;

  Fields fields() {
    return {{"rows", &rows},
            {"columns", &columns},
            {"warps_down", &warps_down},
            {"warps_across", &warps_across},
            {"warps_deep", &warps_deep},
            {"row_bytes", &row_bytes},
            {"stages", &stages},
            {"blocks_per_sm", &blocks_per_sm},
            {"caches_image", &caches_image},
            {"prefetches", &prefetches}};
  }

  int64_t warps() const { return warps_down * warps_across * warps_deep; }
  int64_t shared_bytes() const;
  /// What a thread has left during the products. Negative if they would spill.
  int64_t spare_registers(const MmaWork& work, const Family& family) const;
};

/// Those that fit the work and the device, most promising first.
std::vector<MmaTiling> rank_mma_tilings(const MmaWork& work, const DeviceInfo& device);

}  // namespace burnish::cuda
