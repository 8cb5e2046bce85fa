#include "cuda/tactics/mma_tiling.h"

#include <algorithm>
#include <numeric>

#include "cuda/kernels/shared_memory.cuh"
#include "cuda/tactics/ranking.h"

namespace burnish::cuda {
namespace {

int64_t blocks_for_each_sm(const MmaTiling& tiling, const MmaWork& work, const DeviceInfo& device) {
  return ceil_div(
      work.batches * ceil_div(work.rows, tiling.rows) * ceil_div(work.columns, tiling.columns),
      device.multiprocessors);
}

class MmaCostModel {
 public:
  MmaCostModel(const MmaWork& work, const DeviceInfo& device) : work_(work), device_(device) {}

  double cycles(const MmaTiling& tiling) const {
    using namespace mma_cost;
    const int64_t each_sm = blocks_for_each_sm(tiling, work_, device_);
    const auto iterations = static_cast<double>(ceil_div(work_.depth_bytes, tiling.row_bytes));
    const auto sums = static_cast<double>(tiling.rows * tiling.columns);
    const int64_t exchange = tiling.warps_deep > 1 ? kExchangeInstructions * tiling.warps_deep : 0;
    const double epilogue =
        sums * static_cast<double>(work_.epilogue_cost + kStoreInstructions + exchange) / kLanes;

    const double busy = busy_cycles(tiling);
    const double refill = kLoadCycles + (kRefillShare * busy);
    const double iteration =
        std::max(busy + kBarrierCycles, refill / static_cast<double>(tiling.stages - 1));
    const double one_block = kStartCycles + (iterations * iteration) + epilogue;
    const double by_latency =
        one_block *
        std::max(static_cast<double>(each_sm) / static_cast<double>(tiling.blocks_per_sm), 1.0);
    const double by_throughput = static_cast<double>(each_sm) * ((iterations * busy) + epilogue);
    return overlapped({by_latency, by_throughput});
  }

 private:
  /// How much of an iteration passes before a free stage's copies have all been started.
  static constexpr double kRefillShare = 0.6;
  /// For each element and each warp that has a part of it.
  static constexpr int64_t kExchangeInstructions = 8;

  /// For one K iteration of one block.
  double busy_cycles(const MmaTiling& tiling) const {
    using namespace mma_cost;
    const auto bytes = static_cast<double>(tiling.row_bytes);
    const auto sums = static_cast<double>(tiling.rows * tiling.columns);
    // A lane multiplies one element in a cycle, or four of i8.
    const double lane_bytes =
        work_.type == DataType::i8 ? 4 : static_cast<double>(size_of(work_.type));
    const double multiply =
        sums * bytes / (work_.tensor_cores ? tensor_bytes(device_) : lane_bytes * kLanes);
    const double copied = static_cast<double>(tiling.rows + tiling.columns) * bytes;
    const double read = static_cast<double>((tiling.rows * tiling.warps_across) +
                                            (tiling.columns * tiling.warps_down)) *
                        bytes * (work_.tensor_cores ? 1 : 4);
    // About half of a filter's taps hit. The cache shares its bandwidth with shared memory.
    const double hits = tiling.caches_image ? static_cast<double>(tiling.rows) * bytes / 2 : 0;
    return overlapped(
        {multiply, (copied + read + (2 * hits)) / kSharedBytes, (copied - hits) / kLoadBytes});
  }

  const MmaWork& work_;
  const DeviceInfo& device_;
};

/// With no stages yet.
std::vector<MmaTiling> all_mma_tilings() {
  // Each warp's rows and columns; the warps down, across and deep.
  constexpr auto kWarpTiles = std::to_array<std::array<int64_t, 2>>(
      {{64, 64}, {64, 32}, {32, 96}, {32, 64}, {48, 64}, {32, 32}, {16, 64}, {16, 32}});
  constexpr auto kGrids = std::to_array<std::array<int64_t, 3>>({{2, 2, 1},
                                                                 {2, 4, 1},
                                                                 {4, 2, 1},
                                                                 {4, 1, 1},
                                                                 {8, 1, 1},
                                                                 {1, 4, 1},
                                                                 {2, 2, 2},
                                                                 {4, 1, 2},
                                                                 {2, 1, 2},
                                                                 {2, 1, 4},
                                                                 {1, 2, 4},
                                                                 {1, 1, 4},
                                                                 {1, 1, 8}});
  std::vector<MmaTiling> tilings;
  for (const auto& [rows, columns] : kWarpTiles) {
    for (const auto& [down, across, deep] : kGrids) {
      for (const int64_t warp_bytes : {64, 128}) {
        // A round of copies must cover whole periods of the swizzle.
        if (warp_bytes > 64 * down * across) continue;
        for (const int64_t blocks_per_sm : {4, 3, 2, 1}) {
          tilings.push_back({rows * down, columns * across, down, across, deep, warp_bytes * deep,
                             0, blocks_per_sm});
        }
      }
    }
  }
  return tilings;
}

// Gives the tiling as many stages as are of use, or returns false if it is not worth having.
bool add_stages(MmaTiling& tiling, const MmaWork& work, const DeviceInfo& device) {
  constexpr int64_t kMostStages = 8;
  const Family family = device.family();
  if (tiling.spare_registers(work, family) < 0 || !tiling.residents().fit(family)) return false;
  if (tiling.blocks_per_sm > blocks_for_each_sm(tiling, work, device)) return false;
  if (tiling.row_bytes > 64 && tiling.row_bytes >= 2 * work.depth_bytes) return false;
  const int64_t room = tiling.residents().shared_bytes(device);
  const int64_t of_use = ceil_div(work.most_depth_bytes, tiling.row_bytes) + 1;
  tiling.stages = family.mma ? std::clamp<int64_t>(of_use, 2, kMostStages) : 2;
  while (tiling.stages > 2 && tiling.shared_bytes() > room) --tiling.stages;
  return tiling.shared_bytes() <= room;
}

}  // namespace

bool Residents::fit(const Family& family) const {
  return 32 * warps * blocks <= (family.sm == 75 ? 1024 : 1536);
}

int64_t Residents::registers() const {
  return std::min<int64_t>(2048 / (warps * blocks) / 8 * 8, 255);
}

int64_t Residents::shared_bytes(const DeviceInfo& device) const {
  // Before sm_80, the driver keeps none for itself.
  return device.family().mma ? device.shared_bytes_each(blocks) : device.shared_bytes / blocks;
}

double mma_cost::tensor_bytes(const DeviceInfo& device) {
  /// mma.sync reaches no more on the GPUs that have a later instruction.
  constexpr int kMostOperations = 2300;
  return std::min(family_of(device.hardware_sm()).f16_operations, kMostOperations);
}

double mma_cost::overlapped(std::initializer_list<double> demands) {
  constexpr double kUnhidden = 0.15;
  const double greatest = std::max(demands);
  return greatest + (kUnhidden * (std::accumulate(demands.begin(), demands.end(), 0.0) - greatest));
}

int64_t MmaTiling::shared_bytes() const {
  return MmaGemmLayout<int64_t>{rows, columns, row_bytes, stages, warps_deep}.total;
}

int64_t MmaTiling::spare_registers(const MmaWork& work, const Family& family) const {
  /// Addresses and counters. An estimate.
  constexpr int64_t kBookkeeping = 30;
  const int64_t own_rows = rows / warps_down;
  const int64_t own_columns = columns / warps_across;
  const int64_t round_rows = 32 * warps() / (row_bytes / 16);
  const int64_t left_rounds = ceil_div(rows, round_rows);
  const int64_t rounds = left_rounds + ceil_div(columns, round_rows);
  const int64_t sums = own_rows * own_columns / 32;
  // Two sets of fragments, or a chunk of each of a lane's rows and those widened.
  int64_t operands = work.tensor_cores ? (own_rows + own_columns) / 2 : (own_rows / 2) + 16;
  if (!work.tensor_cores && size_of(work.type) < 4) operands += own_rows;
  if (work.type == DataType::f8e4m3) operands += 24;
  const int64_t passing = family.mma ? 0 : 4 * rounds;
  // With many rounds of copies, the compiler keeps a whole pointer for each.
  const int64_t addresses = (work.taps > 1 ? (3 * left_rounds) + 6 : left_rounds) +
                            (2 * std::max<int64_t>(rounds - 8, 0));
  // The epilogue has the sums, and some rows that were fetched ahead.
  const int64_t finishing =
      24 + (2 * work.row_registers) + std::min<int64_t>(work.epilogue_cost, 24);
  const int64_t lines = ceil_div(warps_deep > 1 ? ceil_div(sums / 8, warps_deep) : own_rows / 8, 4);
  const int64_t left =
      residents().registers() - kBookkeeping - sums - (lines * work.line_registers);
  return left < finishing ? -1 : left - operands - passing - addresses;
}

std::vector<MmaTiling> rank_mma_tilings(const MmaWork& work, const DeviceInfo& device) {
  constexpr double kHandicap = 0.12;
  const MmaCostModel model(work, device);
  std::vector<std::pair<double, MmaTiling>> ranked;
  for (MmaTiling tiling : all_mma_tilings()) {
    if (!add_stages(tiling, work, device)) continue;
    // It gains nothing from having fewer neighbours, unless that gives it a further stage.
    MmaTiling crowded = tiling;
    ++crowded.blocks_per_sm;
    if (crowded.blocks_per_sm <= 4 && add_stages(crowded, work, device) &&
        crowded.stages == tiling.stages)
      continue;
    tiling.prefetches = work.has_weights && work.right_stays_cached &&
                        work.depth_bytes > (tiling.stages - 1) * tiling.row_bytes;
    // Loads into registers always pass through the cache.
    if (work.taps <= 1 || device.family().mma) ranked.emplace_back(model.cycles(tiling), tiling);
    tiling.caches_image = true;
    if (work.taps > 1) ranked.emplace_back(model.cycles(tiling), tiling);
  }
  const auto size = [](const MmaTiling& tiling) { return std::pair(tiling.rows, tiling.columns); };
  std::vector<MmaTiling> best = rank_with_variety(std::move(ranked), size, kHandicap);
  // The model cannot tell whether prefetching pays, so the first is also timed without.
  if (!best.empty() && best[0].prefetches)
    best.insert(best.begin() + 1, best[0])->prefetches = false;
  return best;
}

}  // namespace burnish::cuda
