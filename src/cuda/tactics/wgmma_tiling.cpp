#include "cuda/tactics/wgmma_tiling.h"

#include <algorithm>

#include "cuda/kernels/shared_memory.cuh"
#include "cuda/tactics/ranking.h"

namespace burnish::cuda {
namespace {

using GemmLayout = WgmmaGemmLayout<int64_t>;

/// What a thread needs for addresses and counters. An estimate.
constexpr int64_t kBookkeepingRegisters = 36;

// The cost model, in cycles of one SM. The first two constants are Hopper's published figures.
/// One wgmma multiplies 64 rows by 32 bytes of depth, at this many columns a cycle.
constexpr double kColumnsPerCycle = 2;
/// An SM issues for four warps at once.
constexpr double kLanesPerCycle = 128;
// The rest are fitted: together they rank tilings well on an H100, but none was measured alone.
/// Operand rows of 32 bytes that wgmma reads from shared memory. The peak is 4.
constexpr double kSharedRowsPerCycle = 3.5;
/// One SM's share of the L2 cache's bandwidth.
constexpr double kLoadBytesPerCycle = 52;
/// The latency of a TMA load, which the stages in flight divide among them.
constexpr double kLoadCycles = 900;
/// A K iteration's barriers, however little it does.
constexpr double kLeastIterationCycles = 100;
/// Loads and products contend for shared memory, so this much of the shorter is not hidden.
constexpr double kUnhiddenShare = 0.15;
/// Waiting for a partial sum, before it can be added.
constexpr double kDrainCycles = 60;
/// An epilogue's start, and what an element costs beyond the region's own nodes.
constexpr double kEpilogueCycles = 300;
constexpr int64_t kStoreInstructions = 4;
/// A warpgroup that is alone in an epilogue cannot hide its own latencies.
constexpr double kLoneLanesPerCycle = 96;
/// The share of an epilogue that counts when it runs beside another tile's products.
constexpr double kOverlappedEpilogue = 0.8;
/// Split K's cluster barrier, and the sums that it then exchanges in a cycle.
constexpr double kExchangeCycles = 500;
constexpr double kExchangedSumsPerCycle = 8;
/// From launch to the first product. A block that leaves room lets the next kernel's start early.
constexpr double kStartCycles = 2200;
constexpr double kEarlyStartCycles = 1500;
/// An epilogue with no registers to fetch ahead waits for memory after each run of columns.
constexpr double kStallCyclesPerColumn = 8;
/// Clusters cannot straddle the groups that SMs come in, so large ones leave one in so many idle.
constexpr int kSmsPerIdleSm = 11;
constexpr double kKinHandicap = 0.06;

int64_t sum_registers(const WgmmaTiling& tiling, const GemmWork& work) {
  const PartialSums parts = tiling.parts(work);
  return ((tiling.row_blocks * tiling.columns) + (parts.columns * parts.buffers)) / 2;
}

int64_t thread_runs(const WgmmaTiling& tiling) { return tiling.row_blocks * tiling.columns / 16; }

int64_t fetch_registers(const WgmmaTiling& tiling, const GemmWork& work) {
  return thread_runs(tiling) * work.row_registers;
}

// Each quarter of an SM has 512 registers a lane, for a quarter of its warps.
int64_t register_limit(const WgmmaTiling& tiling, bool wide) {
  if (wide) return tiling.wide_register_count();
  const int64_t warps = ceil_div(((4 * tiling.warpgroups) + 1) * tiling.blocks_per_sm, 4);
  return std::min<int64_t>(512 / warps / 8 * 8, 248);
}

int64_t tile_count(const WgmmaTiling& tiling, const GemmWork& work) {
  return work.batches * ceil_div(tiling.taps(work).rows, tiling.rows() * tiling.tiles_down()) *
         tiling.tiles_down() * ceil_div(work.columns, tiling.columns);
}

double real(int64_t value) { return static_cast<double>(value); }

double load_cycles(int64_t rows, const GemmWork& work) {
  return real(rows * work.row_bytes) / kLoadBytesPerCycle;
}

// For one K iteration. An instruction is bound by the tensor cores, or by reading its operands.
double multiply_cycles(const WgmmaTiling& tiling, const GemmWork& work) {
  const PartialSums parts = tiling.parts(work);
  const double width = real(work.sums_in_parts ? parts.columns : tiling.columns);
  const double instruction = std::max(width / kColumnsPerCycle, (64 + width) / kSharedRowsPerCycle);
  // They stand idle while partial sums are added, unless there is other work for them.
  const bool is_alone = tiling.ping_pong || tiling.warpgroups * tiling.blocks_per_sm == 1;
  const double idle = parts.buffers == 1 && is_alone ? kDrainCycles + (width / 2) : 0;
  return real(tiling.taps(work).count * tiling.rows()) / 64 * real(tiling.columns) / width *
         ((real(work.row_bytes) / 32 * instruction) + idle);
}

// It only has to rank: what it puts first is then timed.
double estimate(const WgmmaTiling& tiling, const GemmWork& work, const DeviceInfo& device) {
  const int sms = device.multiprocessors;
  const int64_t usable = tiling.split_k > 2 ? sms - ceil_div(sms, kSmsPerIdleSm) : sms;
  const double waves = real(ceil_div(tile_count(tiling, work) * tiling.split_k, usable));
  const double sums = real(tiling.rows() * tiling.columns);

  const double multiply = multiply_cycles(tiling, work);
  const int64_t loaded_columns = tiling.keeps_weights ? 0 : tiling.columns / tiling.tiles_down();
  const int64_t loaded_rows = (tiling.rows() / tiling.tiles_across()) + tiling.taps(work).reach;
  const double load = load_cycles(loaded_rows + loaded_columns, work);
  const double in_flight = real(tiling.stages) * std::min(waves, real(tiling.blocks_per_sm));
  const double iteration =
      std::max({multiply, load, kLoadCycles / in_flight, kLeastIterationCycles}) +
      (kUnhiddenShare * std::min(multiply, load));
  const double main_loop = real(tiling.k_iterations(work)) * iteration;

  const double lanes =
      tiling.rows() > 64 && !tiling.ping_pong ? kLanesPerCycle : kLoneLanesPerCycle;
  const double epilogue =
      kEpilogueCycles + (sums * real(work.epilogue_cost + kStoreInstructions) / lanes);
  const bool overlaps = tiling.ping_pong || tiling.blocks_per_sm > 1;
  const double tile =
      overlaps ? std::max(main_loop, epilogue * kOverlappedEpilogue) : main_loop + epilogue;
  const double exchange =
      tiling.split_k > 1 ? kExchangeCycles + (sums / kExchangedSumsPerCycle) : 0;
  const double stalls =
      tiling.early_runs(work) > 0 ? 0 : real(tiling.columns) * kStallCyclesPerColumn;

  const double start = tiling.blocks_per_sm > 1 && waves <= 1 ? kEarlyStartCycles : kStartCycles;
  const double keeping = load_cycles(tiling.kept_tiles(work) * tiling.columns, work);
  return start + keeping + (waves * (tile + exchange + stalls)) + (overlaps ? epilogue : 0);
}

// Gives the tiling as many stages as are of use, or returns false if it is not worth having.
bool complete(WgmmaTiling& tiling, const GemmWork& work, const DeviceInfo& device) {
  const int64_t tiles = tile_count(tiling, work);
  const int64_t slots = device.multiprocessors * tiling.blocks_per_sm;
  const bool persistent = tiles > slots;
  const int64_t cluster_rows = tiling.rows() * tiling.tiles_down();
  if (work.column_group % tiling.columns != 0 || tiling.columns >= work.columns + 32) return false;
  if (cluster_rows >= 2 * work.rows && cluster_rows > 64) return false;
  if (tiling.split_k > 1 && (2 * tiling.split_k * tiling.taps(work).count > work.k_iterations ||
                             tiles * tiling.split_k > 2 * int64_t{device.multiprocessors}))
    return false;
  if (tiling.multicast > 1 && (tiling.columns % 64 != 0 || tiling.rows() < 128 ||
                               tiles < device.multiprocessors / 2 || work.k_iterations < 6))
    return false;
  if (tiling.multicasts_left && (!work.has_plain_left || !work.has_weights ||
                                 work.columns % (tiling.columns * tiling.multicast) != 0))
    return false;
  if (tiling.row_blocks == 3 && (!work.has_plain_left || work.k_iterations < 6)) return false;
  if (tiling.ping_pong && !persistent) return false;
  if (tiling.shares_taps && work.taps.count == 1) return false;
  // Keeping the weights gains nothing for a single tile, unless taps are shared.
  if (tiling.keeps_weights && (!work.has_weights || !(persistent || tiling.shares_taps) ||
                               tiling.most_clusters(work, device) == 0))
    return false;
  if (sum_registers(tiling, work) + kBookkeepingRegisters >
      register_limit(tiling, tiling.wide_registers(work)))
    return false;

  const int64_t room = device.shared_bytes_each(tiling.blocks_per_sm);
  const int64_t k_iterations = tiling.k_iterations(work);
  constexpr int64_t kMostStages = GemmLayout::kMostStages;
  tiling.stages = persistent ? kMostStages : std::clamp<int64_t>(k_iterations, 2, kMostStages);
  while (tiling.stages > 0 && tiling.shared_bytes(work) > room) --tiling.stages;
  // Weights that leave A so little room make a long product wait for memory.
  constexpr int64_t kLeastRingRows = 320;
  if (tiling.keeps_weights && !tiling.shares_taps && tiling.blocks_per_sm == 1 &&
      k_iterations > 8 && tiling.stages * tiling.rows() < kLeastRingRows)
    return false;
  return tiling.stages >= std::clamp<int64_t>(k_iterations, 2, 3);
}

std::vector<WgmmaTiling> all_tilings() {
  std::vector<WgmmaTiling> tilings;
  for (const int64_t columns : {32, 64, 96, 128, 160, 192, 256}) {
    for (const int64_t row_blocks : {1, 2}) {
      for (const int64_t multicast : {1, 2}) {
        for (const int64_t blocks_per_sm : {2, 1})
          tilings.push_back({row_blocks, columns, 2, false, 1, multicast, 0, blocks_per_sm});
        tilings.push_back({row_blocks, columns, 2, true, 1, multicast, 0, 1});
      }
      tilings.push_back({row_blocks, columns, 1, false, 1, 1, 0, 2});
    }
    tilings.push_back({1, columns, 1, false, 1, 1, 0, 1});
    tilings.push_back({1, columns, 1, false, 1, 1, 0, 3});
    // Tiles of 192 rows can fill the last wave where those of 128 and 256 leave it half empty.
    if (columns >= 128) tilings.push_back({1, columns, 3, false, 1, 1, 0, 1});
    if (columns == 128) {
      WgmmaTiling tall{3, columns, 2, true, 1, 1, 0, 1};
      tilings.push_back(tall);
      // A pair of them lies side by side, to keep that height.
      tall.multicast = 2;
      tall.multicasts_left = true;
      tilings.push_back(tall);
    }
    for (const int64_t split_k : {2, 4, 8}) {
      tilings.push_back({1, columns, 1, false, split_k, 1, 0, 2});
      if (split_k < 8) tilings.push_back({1, columns, 2, false, split_k, 1, 0, 1});
    }
  }
  for (WgmmaTiling tiling : std::vector(tilings)) {
    tiling.keeps_weights = true;
    for (const bool shares_taps : {false, true}) {
      tiling.shares_taps = shares_taps;
      if (tiling.multicast == 1) tilings.push_back(tiling);
    }
  }
  return tilings;
}

}  // namespace

PartialSums WgmmaTiling::parts(const GemmWork& work) const {
  if (!work.sums_in_parts) return {};
  const int64_t widest = columns > 128 ? columns / 2 : columns;
  // Two warpgroups that share a tile keep the tensor cores busy while one of them adds.
  if (warpgroups == 1 || ping_pong) {
    const int64_t room = register_limit(*this, ping_pong) - (row_blocks * columns / 2) -
                         fetch_registers(*this, work) - kBookkeepingRegisters;
    if (widest <= room) return {widest, 2};
    if (widest == 128 && 64 <= room) return {64, 2};
  }
  return {widest, 1};
}

int64_t WgmmaTiling::k_iterations(const GemmWork& work) const {
  return ceil_div(work.k_iterations / taps(work).count, split_k);
}

bool WgmmaTiling::suits_unrolling(const GemmWork& work) const {
  constexpr int64_t kMostColumns = 128;
  constexpr int64_t kMostInstructions = 144;
  const int64_t instructions =
      k_iterations(work) * taps(work).count * row_blocks * work.row_bytes / 32;
  return !work.sums_in_parts && !ping_pong && row_blocks * columns <= kMostColumns &&
         instructions <= kMostInstructions;
}

int64_t WgmmaTiling::kept_tiles(const GemmWork& work) const {
  return keeps_weights ? k_iterations(work) * taps(work).count : 0;
}

int64_t WgmmaTiling::band_tiles(const GemmWork& work) const {
  // Each half of the cache keeps its own copy of what its SMs read.
  constexpr int64_t kMostCachedBytes = 16 << 20;
  constexpr int64_t kBandRows = 2048;
  const bool is_cached = work.columns * work.k_iterations * work.row_bytes <= kMostCachedBytes;
  return is_cached || keeps_weights || split_k > 1 ? 1 : kBandRows / (rows() * tiles_down());
}

int64_t WgmmaTiling::shared_bytes(const GemmWork& work) const {
  return GemmLayout{rows(), rows() + taps(work).reach, columns, work.row_bytes,
                    stages, kept_tiles(work),          split_k, work.handed_bytes}
      .total;
}

int64_t WgmmaTiling::most_clusters(const GemmWork& work, const DeviceInfo& device) const {
  if (split_k > 1) return INT32_MAX;
  const int64_t clusters = device.multiprocessors * blocks_per_sm / multicast;
  // A block that keeps its weights must meet the same columns in each of its tiles.
  return keeps_weights ? clusters - (clusters % ceil_div(work.columns, columns)) : clusters;
}

bool WgmmaTiling::wide_registers(const GemmWork& work) const {
  return warpgroups > 1 && blocks_per_sm == 1 &&
         sum_registers(*this, work) + fetch_registers(*this, work) + kBookkeepingRegisters + 16 >
             register_limit(*this, false);
}

int WgmmaTiling::threads(const GemmWork& work) const {
  return static_cast<int>((128 * warpgroups) + (wide_registers(work) ? 128 : 32));
}

int64_t WgmmaTiling::early_runs(const GemmWork& work) const {
  // The bookkeeping has room for a bias, as it is fetched and as it is used.
  constexpr int64_t kBiasRegisters = 8;
  constexpr int64_t kRunsTogether = 4;
  const int64_t room = register_limit(*this, wide_registers(work)) - sum_registers(*this, work) -
                       kBookkeepingRegisters;
  const int64_t for_columns = 2 * std::max<int64_t>(work.column_registers - kBiasRegisters, 0);
  if (work.row_registers == 0 || fetch_registers(*this, work) + for_columns <= room)
    return thread_runs(*this);
  return std::max<int64_t>(room - for_columns, 0) / work.row_registers / kRunsTogether *
         kRunsTogether;
}

std::vector<WgmmaTiling> shortlist_tilings(const GemmWork& work, const DeviceInfo& device) {
  std::vector<std::pair<double, WgmmaTiling>> ranked;
  for (WgmmaTiling tiling : all_tilings()) {
    if (complete(tiling, work, device)) ranked.emplace_back(estimate(tiling, work, device), tiling);
  }
  const auto kind = [](const WgmmaTiling& tiling) {
    return std::tuple(tiling.warpgroups, tiling.ping_pong, tiling.split_k > 1, tiling.multicast,
                      tiling.blocks_per_sm, tiling.keeps_weights);
  };
  return rank_with_variety(std::move(ranked), kind, kKinHandicap);
}

}  // namespace burnish::cuda
