#include "cuda/tactics/mma_chain_tiling.h"

#include <algorithm>

#include "cuda/tactics/mma_operands.h"
#include "cuda/tactics/ranking.h"

namespace burnish::cuda {
namespace {

int64_t tiles_for_each_sm(const MmaChainTiling& tiling, const MmaChainWork& work,
                          const DeviceInfo& device) {
  return ceil_div(ceil_div(work.first.rows, tiling.rows), device.multiprocessors);
}

int64_t pieces_of_tile(const ChainCut& cut) {
  int64_t pieces = 0;
  for (size_t i = 0; i < cut.chain.links.size(); ++i) pieces += cut.pieces(i);
  return pieces;
}

int64_t chain_registers(const MmaChainTiling& tiling, const MmaChainWork& work,
                        const Family& family) {
  /// Addresses, counters, fragments of the weights and the values in an epilogue. An estimate.
  constexpr int64_t kBookkeeping = 48;
  const ChainCut cut = tiling.cut(work);
  const int64_t round_bytes = tiling.warps * 32 * 16;
  const int64_t left_rounds = ceil_div(tiling.rows * tiling.row_bytes, round_bytes);
  const int64_t rounds = left_rounds + ceil_div(cut.largest_piece(), round_bytes);
  const int64_t addresses = left_rounds * (work.first.taps > 1 ? 3 : 1);
  return kBookkeeping + addresses + (family.mma ? 0 : 5 * rounds) +
         (tiling.rows / tiling.warps / 16 * (cut.registers() + 8));
}

// Gives the tiling as many stages as are of use, or returns false if it does not fit.
bool add_stages(MmaChainTiling& tiling, const MmaChainWork& work, const DeviceInfo& device) {
  constexpr int64_t kMostStages = 8;
  const Family family = device.family();
  const Residents residents{tiling.warps, tiling.blocks_per_sm};
  if (!residents.fit(family) || chain_registers(tiling, work, family) > residents.registers() ||
      tiling.blocks_per_sm > tiles_for_each_sm(tiling, work, device))
    return false;
  const int64_t room = residents.shared_bytes(device);
  tiling.stages = family.mma ? std::min(pieces_of_tile(tiling.cut(work)) + 1, kMostStages) : 2;
  while (tiling.stages > 2 && tiling.shared_bytes(work) > room) --tiling.stages;
  return tiling.shared_bytes(work) <= room;
}

/// Without the time that memory takes, which is the same for all tilings.
double busy_cycles(const MmaChainTiling& tiling, const MmaChainWork& work,
                   const DeviceInfo& device) {
  using namespace mma_cost;
  /// From a barrier to the first product after it. No fragments are loaded across one.
  constexpr double kRestartCycles = 80;
  /// An SM has four, each with a quarter of its lanes and tensor cores.
  constexpr double kSchedulers = 4;
  const ChainCut cut = tiling.cut(work);
  const auto rows = static_cast<double>(tiling.rows);
  const auto warps = static_cast<double>(tiling.warps);
  const auto weights = static_cast<double>(cut.weight_bytes());
  const auto pieces = static_cast<double>(pieces_of_tile(cut));
  const double left = rows * static_cast<double>(cut.pieces(0) * tiling.row_bytes);
  double epilogues = 0;
  for (size_t i = 0; i < work.links.size(); ++i) {
    const int64_t each = work.writers[i].epilogue().cost + kStoreInstructions;
    epilogues += rows * static_cast<double>(work.links[i].columns * each) / kLanes;
  }
  const double multiply = rows * weights / tensor_bytes(device);
  const double shared = ((2 * left) + ((warps + 1) * weights)) / kSharedBytes;
  const double loads = (weights + (tiling.rereads_rows(work) ? left / 2 : left)) / kLoadBytes;

  const double spread = std::max(kSchedulers / warps, 1.0);
  const double products = overlapped({spread * multiply, shared, loads});
  const double alone = kStartCycles + (spread * epilogues) +
                       std::max(products + (pieces * (kBarrierCycles + kRestartCycles)),
                                pieces * kLoadCycles / static_cast<double>(tiling.stages - 1));
  const auto each_sm = static_cast<double>(tiles_for_each_sm(tiling, work, device));
  return overlapped({alone * std::max(each_sm / static_cast<double>(tiling.blocks_per_sm), 1.0),
                     each_sm * (overlapped({multiply, shared, loads}) + epilogues)});
}

/// With no stages yet.
std::vector<MmaChainTiling> all_chain_tilings(const MmaChainWork& work) {
  std::vector<MmaChainTiling> tilings;
  for (const int64_t columns : {128, 64, 32}) {
    if (!work.suits_turns_of(columns)) continue;
    for (const int64_t warps : {4, 8, 2}) {
      for (const int64_t own_rows : {32, 16}) {
        tilings.push_back({own_rows * warps, columns, warps, 64});
        if (work.first.depth_bytes > 64) tilings.push_back({own_rows * warps, columns, warps, 128});
      }
    }
  }
  return tilings;
}

}  // namespace

MmaChainWork::MmaChainWork(const Target& target, const Chain& chain, const Syntax& syntax)
    : ProductChain(chain, syntax),
      first(MmaOperands(links[0].region).work(target, writers[0].epilogue())) {}

bool MmaChainTiling::rereads_rows(const MmaChainWork& work) const {
  return work.first.taps > 1 || (!work.has_head() && cut(work).turns() > 1);
}

int64_t MmaChainTiling::stage_bytes(const MmaChainWork& work) const {
  return std::max((rows * row_bytes) + cut(work).piece_bytes(0), cut(work).largest_piece());
}

int64_t MmaChainTiling::shared_bytes(const MmaChainWork& work) const {
  return (stages * stage_bytes(work)) + cut(work).table_bytes();
}

std::vector<MmaChainTiling> mma_chain_tilings(const MmaChainWork& work, const DeviceInfo& device) {
  constexpr double kHandicap = 0.12;
  std::vector<std::pair<double, MmaChainTiling>> estimates;
  for (MmaChainTiling tiling : all_chain_tilings(work)) {
    tiling.prefetches = work.epilogue_reads() > 0;
    // Fewer neighbours gain it nothing, unless that gives it a further stage.
    int64_t most_stages = 0;
    for (tiling.blocks_per_sm = 4; tiling.blocks_per_sm > 0; --tiling.blocks_per_sm) {
      if (!add_stages(tiling, work, device) || tiling.stages <= most_stages) continue;
      most_stages = tiling.stages;
      estimates.emplace_back(busy_cycles(tiling, work, device), tiling);
    }
  }
  const auto kind = [](const MmaChainTiling& each) { return std::pair(each.rows, each.warps); };
  return rank_with_variety(std::move(estimates), kind, kHandicap);
}

bool may_win(const MmaChainWork& work, const MmaChainTiling& tiling, const DeviceInfo& device) {
  constexpr double kLaunchCycles = 3000;
  /// A separate product's time, over what its tensor cores alone would take.
  constexpr double kSlack = 1.6;
  constexpr double kHopeless = 1.3;
  const double memory_bytes = device.bytes_per_second / std::max(device.clock_hz, 1.0);
  double separate = 0;
  for (const ProductLink& link : work.links) {
    const double multiply = static_cast<double>(link.rows.opt() * link.columns * link.depth_bytes) /
                            mma_cost::tensor_bytes(device) / device.multiprocessors;
    separate += kLaunchCycles + mma_cost::kStartCycles +
                std::max(kSlack * multiply, moved_alone(link) / std::max(memory_bytes, 1.0));
  }
  return kLaunchCycles + busy_cycles(tiling, work, device) < kHopeless * separate;
}

}  // namespace burnish::cuda
