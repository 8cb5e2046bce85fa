#include "cuda/tactics/chained_tiling.h"

#include <algorithm>

#include "cuda/tactics/ranking.h"
#include "cuda/tactics/wgmma_operands.h"

namespace burnish::cuda {
namespace {

constexpr int64_t kSwizzlePeriod = 1024;
constexpr int64_t kMostRingStages = 12;
/// For addresses, counters and the values in an epilogue. An estimate.
constexpr int64_t kOtherRegisters = 40;

/// The cost model, in cycles of one SM. It only has to rank, and to tell what is hopeless.
namespace chained_cost {
constexpr double kMemoryBytesPerCycle = 13;
constexpr double kCacheBytesPerCycle = 40;
/// An epilogue takes about this long for each node of its region, and each column of 64 rows.
constexpr double kNodeCycles = 0.3;
/// The share of the epilogues that other warpgroups' products do not hide.
constexpr double kUnhidden = 0.5;
/// From the last of some products to the first instruction that uses them, and back.
constexpr double kDrain = 150;
constexpr double kLoadLatency = 900;
constexpr double kLaunch = 3000;
constexpr double kEarlyLaunch = 2300;
/// Results larger than this have left the L2 cache when the next kernel wants them.
constexpr double kCachedBytes = 12 << 20;
constexpr double kKinHandicap = 0.1;
}  // namespace chained_cost

double as_real(int64_t value) { return static_cast<double>(value); }

int64_t chained_tiles(const ChainedWork& work, const ChainedTiling& tiling) {
  return ceil_div(tiling.of_first().taps(work.first).rows, 64 * tiling.warpgroups);
}

/// The loads that bring a tile's rows once.
int64_t loads_of_rows(const ChainedWork& work, const ChainedTiling& tiling) {
  return tiling.of_first().k_iterations(work.first);
}

double moving_cycles(double bytes, const DeviceInfo& device) {
  using namespace chained_cost;
  const double from_memory = std::max(bytes - (2 * kCachedBytes), 0.0);
  return std::max(bytes / kCacheBytesPerCycle, from_memory / kMemoryBytesPerCycle) /
         device.multiprocessors;
}

double chained_cycles(const ChainedWork& work, const ChainedTiling& tiling,
                      const DeviceInfo& device) {
  using namespace chained_cost;
  const ChainedLayout layout(work, tiling);
  const ChainCut cut = work.cut(tiling);
  double products = 0;
  double epilogues = 0;
  for (size_t i = 0; i < work.links.size(); ++i) {
    const ProductLink& link = work.links[i];
    const int64_t columns = cut.tile_columns(i);
    // An instruction is bound by the tensor cores, or by reading its operands.
    const double instruction =
        std::max(as_real(columns) / 2, i == 0 ? as_real(64 + columns) / 3.5 : 20);
    products += as_real(cut.pieces(i) * cut.piece_depth(i)) / 32 * instruction;
    epilogues +=
        as_real(link.padded_columns(columns) * work.writers[i].epilogue().cost) * kNodeCycles;
  }
  const bool reloads = !work.has_head() && tiling.stages < loads_of_rows(work, tiling);
  const double loads = as_real(loads_of_rows(work, tiling) * (reloads ? cut.turns() : 1));
  const double loaded =
      (loads * as_real(layout.loaded_bytes * 128 / work.first.row_bytes)) +
      (tiling.weight_stages > 0 ? as_real(layout.weight_bytes / tiling.multicast) : 0);
  const double streamed = as_real(layout.weight_bytes) / as_real(layout.weight_stage_bytes);
  const double latencies =
      kLoadLatency *
      std::max(loads / as_real(std::max<int64_t>(tiling.stages - 1, 1)),
               tiling.weight_stages > 0 ? streamed / as_real(tiling.weight_stages - 1) : 0);

  const double on_each_sm = as_real(ceil_div(chained_tiles(work, tiling), device.multiprocessors));
  const double side_by_side = std::min(on_each_sm, as_real(tiling.blocks_per_sm));
  const double alone = products + (2 * epilogues) + (kDrain * as_real(2 + cut.turns()));
  const double tile =
      std::max({as_real(tiling.warpgroups) * (products + (kUnhidden * epilogues)),
                std::max(alone, latencies) / side_by_side, loaded / kCacheBytesPerCycle});
  const double busy = on_each_sm * tile;
  const double moving = moving_cycles(work.moved_bytes(), device);
  return (tiling.blocks_per_sm > 1 ? kEarlyLaunch : kLaunch) + std::max(busy, moving) +
         (0.2 * std::min(busy, moving));
}

double separate_cycles(const ChainedWork& work, const DeviceInfo& device) {
  using namespace chained_cost;
  double cycles = 0;
  for (const ProductLink& link : work.links) {
    const double products = as_real(link.rows.opt()) / 64 * as_real(link.columns) / 2 *
                            as_real(link.depth_bytes) / 32 / device.multiprocessors;
    const double bytes = moved_alone(link);
    cycles += kLaunch + kLoadLatency + std::max(1.3 * products, 1.1 * moving_cycles(bytes, device));
  }
  return cycles;
}

// Gives the tiling as many stages as are of use, or returns false if it does not fit.
bool add_stages(ChainedTiling& tiling, bool keeps_weights, const ChainedWork& work,
                const DeviceInfo& device) {
  const int64_t loads = loads_of_rows(work, tiling);
  const bool is_persistent =
      chained_tiles(work, tiling) > device.multiprocessors * tiling.blocks_per_sm;
  const int64_t most = std::min(is_persistent ? 2 * loads : loads, kMostRingStages);
  const auto fits = [&] {
    return ChainedLayout(work, tiling).total <= device.shared_bytes_each(tiling.blocks_per_sm);
  };
  const auto grow = [&](int64_t& stages, int64_t limit) {
    if (stages >= limit) return false;
    ++stages;
    if (fits()) return true;
    --stages;
    return false;
  };
  tiling.stages = std::min<int64_t>(most, 2);
  tiling.weight_stages = keeps_weights ? 0 : 3;
  if (!fits()) return false;
  // With no head, the rows are wanted in every turn.
  while (!work.has_head() && loads <= 4 && grow(tiling.stages, loads)) {
  }
  for (bool grew = true; grew;) {
    grew = !keeps_weights && grow(tiling.weight_stages, kMostRingStages);
    if (!grew || 2 * tiling.stages <= tiling.weight_stages + 1) grew |= grow(tiling.stages, most);
  }
  return true;
}

}  // namespace

// Each quarter of an SM has 512 registers a lane. A block can only share out what it began with.
int64_t ChainedTiling::registers() const {
  if (!moves_registers()) return blocks_per_sm == 1 ? 248 : 168;
  const int64_t all = 512 / (warpgroups + 1) / 8 * 8 * (warpgroups + 1);
  return (all - producer_registers()) / warpgroups / 8 * 8;
}

ChainedWork::ChainedWork(const Chain& chain, const Syntax& syntax)
    : ProductChain(chain, syntax),
      first(WgmmaOperands(links[0].region).work(writers[0].epilogue())) {}

ChainedLayout::ChainedLayout(const ChainedWork& work, const ChainedTiling& tiling)
    : loaded_bytes(((64 * tiling.warpgroups) + tiling.of_first().taps(work.first).reach) *
                   work.first.row_bytes),
      stage_bytes(ceil_div(loaded_bytes, kSwizzlePeriod) * kSwizzlePeriod),
      weights_at(tiling.stages * stage_bytes),
      weight_bytes(work.cut(tiling).weight_bytes()),
      weight_stage_bytes(work.cut(tiling).largest_piece()) {
  tables_at = weights_at +
              (tiling.weight_stages > 0 ? tiling.weight_stages * weight_stage_bytes : weight_bytes);
  barriers_at = tables_at + work.cut(tiling).table_bytes();
  total = kSwizzlePeriod + barriers_at + (16 * (tiling.stages + tiling.weight_stages + 1));
}

std::vector<ChainedTiling> chained_tilings(const ChainedWork& work, const DeviceInfo& device) {
  std::vector<std::pair<double, ChainedTiling>> estimates;
  for (const int64_t columns : {32, 64, 128, 256}) {
    if (!work.suits_turns_of(columns)) continue;
    for (const auto& [warpgroups, blocks] : {std::pair(1, 2), {1, 1}, {2, 1}, {3, 1}, {4, 1}}) {
      for (const bool shares_taps : {false, true}) {
        ChainedTiling tiling{columns, warpgroups, blocks, shares_taps};
        tiling.prefetches = work.epilogue_reads() > chained_cost::kCachedBytes;
        if ((shares_taps && work.first.taps.count == 1) ||
            kOtherRegisters + work.cut(tiling).registers() > tiling.registers())
          continue;
        for (const bool keeps_weights : {true, false}) {
          if (!add_stages(tiling, keeps_weights, work, device)) continue;
          estimates.emplace_back(chained_cycles(work, tiling, device), tiling);
          if (!keeps_weights && warpgroups > 1 &&
              2 * chained_tiles(work, tiling) >= device.multiprocessors) {
            ChainedTiling paired = tiling;
            paired.multicast = 2;
            estimates.emplace_back(chained_cycles(work, paired, device), paired);
          }
          // Weights that can stay had better.
          if (tiling.stages >= std::min<int64_t>(loads_of_rows(work, tiling), 3)) break;
        }
      }
    }
  }
  const auto kind = [](const ChainedTiling& tiling) {
    return std::tuple(tiling.warpgroups, tiling.blocks_per_sm, tiling.shares_taps,
                      tiling.multicast);
  };
  return rank_with_variety(std::move(estimates), kind, chained_cost::kKinHandicap);
}

double relative_cost(const ChainedWork& work, const ChainedTiling& tiling,
                     const DeviceInfo& device) {
  return chained_cycles(work, tiling, device) / separate_cycles(work, device);
}

}  // namespace burnish::cuda
