#include "cuda/tactics/wgmma_product.h"

#include <algorithm>

#include "support/error.h"

namespace burnish::cuda {

WgmmaProduct::WgmmaProduct(const Region& region, const WgmmaTiling& tiling, const GemmWork& work,
                           const Syntax& syntax)
    : anchor_(anchor_of(region)),
      operands_(region),
      tiling_(tiling),
      work_(work),
      batches_(MatrixShape(region).batches),
      left(operands_.left_feed(tiling)),
      right(operands_.right_feed(tiling)),
      tiled_rows(operands_.tiled_rows(tiling)),
      tiled_columns(region.outer.back()),
      result_row(operands_.result_row(tiling, syntax)) {}

KernelPlan WgmmaProduct::plan(ProblemWriter& problem, std::string_view header,
                              std::string_view sequel, const DeviceInfo& device) const {
  const SharedTaps taps = tiling_.taps(work_);
  const PartialSums parts = tiling_.parts(work_);
  const int64_t cluster_rows = tiling_.rows() * tiling_.tiles_down();
  const Size row_tiles = ceil_div(tiled_rows, cluster_rows);
  const Size tiles =
      batches_ * row_tiles * ceil_div(tiled_columns, tiling_.columns * tiling_.tiles_across());
  const int64_t most_clusters = tiling_.most_clusters(work_, device);
  // Only a block's first tile is unrolled, which is no gain if it always has more.
  const bool unrolls = tiling_.suits_unrolling(work_) && tiles.range().min <= most_clusters;
  problem.type("Sum", held_type(anchor_.result_type));
  problem.constant("kRowBlocks", tiling_.row_blocks);
  problem.constant("kTileColumns", tiling_.columns);
  problem.constant("kPartColumns", parts.columns);
  problem.constant("kPartBuffers", parts.buffers);
  problem.constant("kRowBytes", work_.row_bytes);
  problem.constant("kWarpgroups", tiling_.warpgroups);
  problem.constant("kSplitK", tiling_.split_k);
  problem.constant("kTilesDown", tiling_.tiles_down());
  problem.constant("kTilesAcross", tiling_.tiles_across());
  problem.constant("kStages", tiling_.stages);
  problem.constant("kUnrolledIterations", unrolls ? tiling_.k_iterations(work_) : 0);
  problem.constant("kKeptTiles", tiling_.kept_tiles(work_));
  problem.constant("kBandTiles", tiling_.band_tiles(work_));
  problem.constant("kSharedTaps", taps.count);
  problem.constant("kTapRows", taps.reach / std::max<int64_t>(taps.count - 1, 1));
  problem.constant("kPieces", pieces);
  problem.constant("kHandedBytes", work_.handed_bytes);
  problem.constant("kRankA", std::ssize(left.at));
  problem.constant("kRankB", std::ssize(right.at));
  problem.flag("kPingPong", tiling_.ping_pong);
  problem.flag("kIm2col", left.map.pixels > 0);
  problem.flag("kPermutedB", operands_.permutes());
  problem.flag("kConstantB", operands_.has_constant_right());
  problem.constant("kWideRegisters",
                   tiling_.wide_registers(work_) ? tiling_.wide_register_count() : 0);
  problem.constant("kEarlyRuns", tiling_.early_runs(work_));
  problem.flag("kWholeColumns", tiled_columns.divisible_by(tiling_.columns));
  problem.function("k_iterations", 0, std::to_string(work_.k_iterations / taps.count));
  problem.size("tiled_rows", tiled_rows);
  problem.size("tiled_columns", tiled_columns);
  problem.function("result_column", 2, result_column);
  problem.function("result_row", 1, result_row);
  problem.add(left.locator(problem.syntax(), "locate_a", "Index i0, Index i1, Index i2, Index i3"));
  problem.add(right.locator(problem.syntax(), "locate_b", "Index i0, Index i2, Index i3"));
  problem.add(wgmma_function("wgmma", anchor_.inputs[0].type,
                             parts.columns > 0 ? parts.columns : tiling_.columns));
  const int threads = tiling_.threads(work_);
  const std::string entry = entry_point(
      "run", threads, static_cast<int>(tiling_.blocks_per_sm),
      text("WgmmaGemm<Problem, Arguments, {}>(a, shared).run(left, right);", sequel),
      ", const __grid_constant__ TensorMap left, const __grid_constant__ TensorMap right");

  const Size padded_rows = row_tiles * cluster_rows;
  const auto cluster = static_cast<int>(tiling_.split_k * tiling_.multicast);
  const auto run = [padded_rows, tiles, most_clusters, cluster, threads,
                    maps = std::array{left.map, right.map}](const GeneratedKernel& kernel,
                                                            const Launch& launch) {
    if (padded_rows.evaluate(launch.symbols) > INT32_MAX)
      throw Error("a tensor is too large for one kernel", "use smaller shapes");
    const auto scope = kernel.gpu().enter();
    const std::array encoded{maps[0].encode(launch), maps[1].encode(launch)};
    const int64_t clusters = std::min(tiles.evaluate(launch.symbols), most_clusters);
    kernel.start(launch, {clusters * cluster, threads, cluster}, {encoded.data(), &encoded[1]});
  };
  return {problem.source(header, entry), run, static_cast<int>(tiling_.shared_bytes(work_))};
}

}  // namespace burnish::cuda
