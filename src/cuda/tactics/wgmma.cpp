// Matrix products and convolutions through kernels/wgmma_gemm.cuh.
#include <algorithm>

#include "cuda/tactics/tactics.h"
#include "cuda/tactics/wgmma_operands.h"
#include "support/error.h"

namespace burnish::cuda {
namespace {

/// The ranking needs the epilogue, which is too slow to write twice.
Candidates<WgmmaTiling> wgmma_tilings(const Target& target, const Region& region,
                                      const Syntax& syntax, Epilogue& epilogue) {
  if (!target.info().family().wgmma || !region.anchor || !is_any<MatMul, Conv>(region.anchor->op))
    return {};
  if (!suits_tensor_cores(region.anchor->inputs[0].type, target.options))
    return {.declined = "tensor cores may not multiply its type"};
  const WgmmaOperands operands(region);
  if (std::string obstacle = operands.obstacle(); !obstacle.empty())
    return {.declined = std::move(obstacle)};
  epilogue = write_epilogue(region, syntax);
  GemmWork work = operands.work(epilogue);
  work.columns = std::max<int64_t>(work.columns, 1);
  return {shortlist_tilings(work, target.info())};
}

Offer offer_wgmma(const Target& target, const Region& region) {
  Epilogue epilogue;
  return wgmma_tilings(target, region, Syntax(region), epilogue).offer(target.shortlist(8));
}

std::unique_ptr<Kernel> make_wgmma(Target& target, const Region& region, const Config& config) {
  ProblemWriter problem(region);
  Epilogue epilogue;
  const WgmmaTiling tiling = wgmma_tilings(target, region, problem.syntax(), epilogue).find(config);
  const Anchor& anchor = anchor_of(region);
  const MatrixShape shape(region);
  const WgmmaOperands operands(region);
  const GemmWork work = operands.work(epilogue);
  const SharedTaps taps = tiling.taps(work);
  const PartialSums parts = tiling.parts(work);
  const Feed left = operands.left_feed(tiling);
  const Feed right = operands.right_feed(tiling);

  problem.type("Sum", held_type(anchor.result_type));
  problem.constant("kRowBlocks", tiling.row_blocks);
  problem.constant("kTileColumns", tiling.columns);
  problem.constant("kPartColumns", parts.columns);
  problem.constant("kPartBuffers", parts.buffers);
  problem.constant("kRowBytes", work.row_bytes);
  problem.constant("kWarpgroups", tiling.warpgroups);
  problem.constant("kSplitK", tiling.split_k);
  problem.constant("kMulticast", tiling.multicast);
  problem.constant("kStages", tiling.stages);
  problem.constant("kKeptTiles", tiling.kept_tiles(work));
  problem.constant("kBandTiles", tiling.band_tiles(work));
  problem.constant("kSharedTaps", taps.count);
  problem.constant("kTapRows", taps.reach / std::max<int64_t>(taps.count - 1, 1));
  problem.constant("kRankA", std::ssize(left.at));
  problem.constant("kRankB", std::ssize(right.at));
  problem.flag("kPingPong", tiling.ping_pong);
  problem.flag("kIm2col", left.map.pixels > 0);
  problem.flag("kPermutedB", operands.permutes());
  problem.flag("kConstantB", operands.has_constant_right());
  problem.constant("kWideRegisters",
                   tiling.wide_registers(work) ? tiling.wide_register_count() : 0);
  problem.flag("kFetchEarly", tiling.fetches_early(work));
  problem.flag("kWholeColumns", shape.columns.divisible_by(tiling.columns));
  problem.function("k_iterations", 0, std::to_string(work.k_iterations / taps.count));
  problem.size("tiled_rows", operands.tiled_rows(tiling));
  problem.function("result_row", 1, operands.result_row(tiling, problem.syntax()));
  problem.add(left.locator(problem.syntax(), "locate_a", "Index i0, Index i1, Index i2, Index i3"));
  problem.add(right.locator(problem.syntax(), "locate_b", "Index i0, Index i2, Index i3"));
  problem.add(wgmma_function("wgmma", anchor.inputs[0].type,
                             parts.columns > 0 ? parts.columns : tiling.columns));
  problem.add(epilogue.members);
  const int threads = tiling.threads(work);
  const std::string entry = entry_point(
      "run", threads, static_cast<int>(tiling.blocks_per_sm),
      "WgmmaGemm<Problem, Arguments>(a, shared).run(left, right);",
      ", const __grid_constant__ TensorMap left, const __grid_constant__ TensorMap right");

  const int64_t cluster_rows = tiling.rows() * tiling.multicast;
  const Size row_tiles = ceil_div(operands.tiled_rows(tiling), cluster_rows);
  const Size tiles = shape.batches * row_tiles * ceil_div(shape.columns, tiling.columns);
  const Size padded_rows = row_tiles * cluster_rows;
  const int64_t most_clusters = tiling.most_clusters(work, target.info());
  const auto cluster = static_cast<int>(tiling.split_k * tiling.multicast);
  const auto run = [=, maps = std::array{left.map, right.map}](const GeneratedKernel& kernel,
                                                               const Launch& launch) {
    if (padded_rows.evaluate(launch.symbols) > INT32_MAX)
      throw Error("a tensor is too large for one kernel", "use smaller shapes");
    const auto scope = kernel.gpu().enter();
    const std::array encoded{maps[0].encode(launch), maps[1].encode(launch)};
    const int64_t clusters = std::min(tiles.evaluate(launch.symbols), most_clusters);
    kernel.start(launch, {clusters * cluster, threads, cluster}, {encoded.data(), &encoded[1]});
  };
  return std::make_unique<GeneratedKernel>(target, region,
                                           KernelPlan{problem.source("wgmma_gemm.cuh", entry), run,
                                                      static_cast<int>(tiling.shared_bytes(work))});
}

}  // namespace

std::unique_ptr<Tactic> make_wgmma_tactic(Target& target) {
  return std::make_unique<PlainTactic<Target&, offer_wgmma, make_wgmma>>("wgmma", target);
}

}  // namespace burnish::cuda
