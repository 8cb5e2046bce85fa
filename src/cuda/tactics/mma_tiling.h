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
  int64_t line_registers = 0;
  int64_t epilogue_cost = 0;
};

/// What each of so many blocks on one SM may have.
struct Residents {
  int64_t warps = 0;
  int64_t blocks = 1;

  bool fit(const Family& family) const;
  int64_t registers() const;
  int64_t shared_bytes(const DeviceInfo& device) const;
};

/// For cost models, in cycles of one SM. The constants are fitted: together they rank tilings well
/// on an H200 that acts as sm_86, but none was measured alone.
namespace mma_cost {
constexpr double kLanes = 128;
constexpr double kSharedBytes = 128;
/// One SM's share of the L2 cache's bandwidth, and a load's latency.
constexpr double kLoadBytes = 64;
constexpr double kLoadCycles = 900;
constexpr double kBarrierCycles = 30;
/// From a block's start to its first product, and from its last store to its end.
constexpr double kStartCycles = 1300;
constexpr int64_t kStoreInstructions = 4;

/// The bytes of depth that tensor cores add to one sum in a cycle.
double tensor_bytes(const DeviceInfo& device);
/// The greatest of some demands on different units, and what of the others it does not hide.
double overlapped(std::initializer_list<double> demands);
}  // namespace mma_cost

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
  Residents residents() const { return {warps(), blocks_per_sm}; }
  int64_t shared_bytes() const;
  /// What a thread has left during the products. Negative if they would spill.
  int64_t spare_registers(const MmaWork& work, const Family& family) const;
};

/// Those that fit the work and the device, most promising first.
std::vector<MmaTiling> rank_mma_tilings(const MmaWork& work, const DeviceInfo& device);

}  // namespace burnish::cuda
