// Products of many rows by packed weights, through kernels/packed_wgmma.cuh.
#include <algorithm>

#include "cuda/kernels/shared_memory.cuh"
#include "cuda/tactics/hopper.h"
#include "cuda/tactics/packed_weights.h"
#include "cuda/tactics/tactics.h"

namespace burnish::cuda {
namespace {

struct PackedWgmmaTiling {
  int64_t rows = 0;
  int64_t columns = 0;
  /// How many teams of warpgroups share out the depth.
  int64_t parts = 1;
  int64_t stages = 0;

  Fields fields() {
    return {{"rows", &rows}, {"columns", &columns}, {"parts", &parts}, {"stages", &stages}};
  }
  int threads() const { return static_cast<int>(2 * columns * parts); }
  /// As many as a multiprocessor's registers hold.
  int blocks_per_sm() const { return rows > 128 ? 1 : 512 / threads(); }
  PackedWgmmaLayout<int64_t> layout(int64_t bits) const {
    return {rows, columns, bits, parts, stages};
  }
};

/// In clocks of one multiprocessor.
int64_t packed_wgmma_time(const PackedWgmmaTiling& tiling, const Region& region, int64_t bits,
                          const DeviceInfo& device) {
  constexpr int64_t kDecodingClocks = 200;
  constexpr int64_t kCacheBytesPerClock = 32;
  constexpr int64_t kElementsFinishedPerClock = 10;
  const int64_t tiles = ceil_div(region.outer[0].opt(), tiling.rows) *
                        ceil_div(region.outer[1].opt(), tiling.columns);
  const int64_t slabs = ceil_div(anchor_of(region).inputs[0].dim(1).opt(), 64);
  const int64_t slab = std::max(tiling.columns / 64 * ((2 * tiling.rows) + kDecodingClocks),
                                tiling.layout(bits).stage_bytes / kCacheBytesPerClock);
  return ceil_div(tiles, device.multiprocessors) *
         ((slabs * slab) + (tiling.rows * tiling.columns / kElementsFinishedPerClock));
}

Candidates<PackedWgmmaTiling> packed_wgmma_tilings(const Target& target, const Region& region) {
  constexpr int64_t kLeastRows = 33;
  constexpr int64_t kLeastDepth = 256;
  constexpr int64_t kMostStages = 6;
  constexpr int kReservedBytes = 1024;
  const auto* op = region.anchored_by<PackedMatMul>();
  if (op == nullptr || !target.info().family().wgmma || region.outer[0].opt() < kLeastRows)
    return {};
  const std::vector<View>& inputs = anchor_of(region).inputs;
  if (size_of(inputs[0].type) != 2 || inputs[2].type != inputs[0].type)
    return {.declined = "its data and scales do not have one type of 16 bits"};
  if (inputs[0].dim(1) == inputs[2].dim(1) * 16) return {.declined = "its blocks are of 16"};
  if (inputs[0].dim(1).opt() < kLeastDepth) return {.declined = "its sums are short"};
  if (!suits_tma(inputs[0], 0)) return {.declined = "TMA cannot read its data"};
  std::vector<PackedWgmmaTiling> tilings{{128, 256},    {128, 128},   {256, 128},  {64, 256},
                                         {128, 128, 2}, {64, 128, 2}, {64, 64, 4}, {32, 256},
                                         {32, 128, 2},  {32, 64, 4}};
  for (PackedWgmmaTiling& tiling : tilings) {
    const int room = (target.info().shared_bytes / tiling.blocks_per_sm()) - kReservedBytes;
    tiling.stages = kMostStages;
    while (tiling.layout(op->bits).total > room && tiling.stages > 2) --tiling.stages;
  }
  std::ranges::stable_sort(tilings, {}, [&](const PackedWgmmaTiling& tiling) {
    return packed_wgmma_time(tiling, region, op->bits, target.info());
  });
  return {tilings};
}

Offer offer_packed_wgmma(const Target& target, const Region& region) {
  return packed_wgmma_tilings(target, region).offer(target.shortlist(4));
}

std::unique_ptr<Kernel> make_packed_wgmma(Target& target, const Region& region,
                                          const Config& config) {
  const PackedWgmmaTiling tiling = packed_wgmma_tilings(target, region).find(config);
  const std::vector<View>& inputs = anchor_of(region).inputs;
  const auto layout = tiling.layout(region.anchored_by<PackedMatMul>()->bits);
  ProblemWriter problem(region);
  describe_packed_weights(region, problem);
  problem.constant("kRows", tiling.rows);
  problem.constant("kAcross", tiling.columns / 64);
  problem.constant("kParts", tiling.parts);
  problem.constant("kStages", tiling.stages);
  problem.add(wgmma_function("wgmma", inputs[0].type, tiling.rows, true, false));
  problem.add(write_epilogue(region, problem.syntax()).members);
  const std::string entry = entry_point(
      "run", tiling.threads(), tiling.blocks_per_sm(),
      "PackedWgmma<Problem, Arguments>(a, shared).run(data, codes);",
      ", const __grid_constant__ TensorMap data, const __grid_constant__ TensorMap codes");

  const auto map_of = [](const View& view, int64_t rows, int64_t length) {
    return TensorMap{view.operand,
                     view.type,
                     view.start(),
                     {{view.dim(1), 1, length}, {view.dim(0), stride_of(view, 0), rows}}};
  };
  const std::array maps{map_of(inputs[0], tiling.rows, 64),
                        map_of(inputs[1], tiling.columns, layout.code_bytes)};
  const Size padded_rows = ceil_div(region.outer[0], tiling.rows) * tiling.rows;
  const Size tiles =
      ceil_div(region.outer[0], tiling.rows) * ceil_div(region.outer[1], tiling.columns);
  const auto run = [=](const GeneratedKernel& kernel, const Launch& launch) {
    if (padded_rows.evaluate(launch.symbols) > INT32_MAX)
      throw Error("a tensor is too large for one kernel", "use smaller shapes");
    const auto scope = kernel.gpu().enter();
    const std::array encoded{maps[0].encode(launch), maps[1].encode(launch)};
    kernel.start(launch, {tiles.evaluate(launch.symbols), tiling.threads()},
                 {encoded.data(), &encoded[1]});
  };
  return std::make_unique<GeneratedKernel>(
      target, region,
      KernelPlan{problem.source("packed_wgmma.cuh", entry), run, static_cast<int>(layout.total)});
}

}  // namespace

std::unique_ptr<Tactic> make_packed_wgmma_tactic(Target& target) {
  return std::make_unique<PlainTactic<Target&, offer_packed_wgmma, make_packed_wgmma>>(
      "packed_wgmma", target);
}

}  // namespace burnish::cuda
