// Two or three products in one kernel, through kernels/chained_products.cuh.
#include <algorithm>

#include "cuda/tactics/chained_tiling.h"
#include "cuda/tactics/tactics.h"
#include "cuda/tactics/wgmma_operands.h"

namespace burnish::cuda {
namespace {

// Relative costs. Every chain of ResNet-50's under the first has won on an H200.
constexpr double kFavouriteCost = 0.73;
constexpr double kHopelessCost = 1.15;

bool takes_products(const Target& target, const Chain& chain) {
  return target.info().family().wgmma && ProductChain::suits(chain) &&
         WgmmaOperands(chain.links[0].region).obstacle().empty();
}

Offer offer_products(const Target& target, const Chain& chain) {
  const Syntax syntax(chain.outline());
  const ChainedWork work(chain, syntax);
  const std::vector<ChainedTiling> tilings = chained_tilings(work, target.info());
  const auto cost = [&](const ChainedTiling& each) {
    return relative_cost(work, each, target.info());
  };
  Offer offer = offer_for_chain(
      target, tilings, [&](const ChainedTiling& each) { return cost(each) < kHopelessCost; });
  offer.is_favourite = !tilings.empty() && cost(tilings[0]) < kFavouriteCost;
  return offer;
}

std::vector<WeightPiece> pieces_for(const ChainedWork& work, const ChainedTiling& tiling) {
  WgmmaTiling first = tiling.of_first();
  first.columns = 32;
  const Size depth_at = WgmmaOperands(work.links[0].region).right_feed(first).at[0];
  const auto element = static_cast<int64_t>(size_of(work.links[0].left().type));
  return work.cut(tiling).weights(
      [&](int64_t iteration) { return depth_at.evaluate({}, Dims{0, 0, 0, iteration}) * element; });
}

std::unique_ptr<Kernel> make_products(Target& target, const Chain& chain, const Config& config) {
  const Region outline = chain.outline();
  ProblemWriter problem(outline);
  const ChainedWork work(chain, problem.syntax());
  const ChainedTiling tiling =
      with_and_without_prefetches(chained_tilings(work, target.info())).find(config);
  const ChainedLayout layout(work, tiling);
  const WgmmaOperands operands(work.links[0].region);
  const WgmmaTiling first = tiling.of_first();
  const SharedTaps taps = first.taps(work.first);
  const Feed rows = operands.left_feed(first);

  work.cut(tiling).add_links(problem, true);
  problem.constant("kWarpgroups", tiling.warpgroups);
  problem.constant("kMulticast", tiling.multicast);
  problem.constant("kWideRegisters", tiling.moves_registers() ? tiling.registers() : 0);
  problem.constant("kProducerRegisters", tiling.producer_registers());
  problem.constant("kIterations", first.k_iterations(work.first));
  problem.constant("kSharedTaps", taps.count);
  problem.constant("kTapRows", taps.reach / std::max<int64_t>(taps.count - 1, 1));
  problem.constant("kRank", std::ssize(rows.at));
  problem.flag("kIm2col", rows.map.pixels > 0);
  problem.constant("kStages", tiling.stages);
  problem.constant("kLoadedBytes", layout.loaded_bytes);
  problem.constant("kStageBytes", layout.stage_bytes);
  problem.constant("kWeightStages", tiling.weight_stages);
  problem.constant("kWeightsAt", layout.weights_at);
  problem.constant("kWeightBytes", layout.weight_bytes);
  problem.constant("kWeightStageBytes", layout.weight_stage_bytes);
  problem.constant("kTablesAt", layout.tables_at);
  problem.constant("kBarriersAt", layout.barriers_at);
  problem.size("tiled_rows", operands.tiled_rows(first));
  problem.size("rows", work.links[0].rows);
  problem.function("result_row", 1, operands.result_row(first, problem.syntax()));
  problem.add(
      rows.locator(problem.syntax(), "locate_rows", "Index i0, Index i1, Index i2, Index i3"));
  problem.add(work.prefetcher("prefetch_bytes", problem.syntax()));
  const std::string entry =
      entry_point("run", tiling.threads(), static_cast<int>(tiling.blocks_per_sm),
                  "ChainedProducts<Problem, Arguments>(a, shared).run(rows, options);",
                  ", const __grid_constant__ TensorMap rows, const ChainedOptions options");

  const Size tiles =
      ceil_div(operands.tiled_rows(first), first.rows() * tiling.multicast) * tiling.multicast;
  const int64_t most_blocks =
      target.info().multiprocessors * tiling.blocks_per_sm / tiling.multicast * tiling.multicast;
  const auto run = [=, map = rows.map](const GeneratedKernel& kernel, const Launch& launch) {
    const int64_t count = tiles.evaluate(launch.symbols);
    if (count * first.rows() > INT32_MAX)
      throw Error("a tensor is too large for one kernel", "use smaller shapes");
    const auto scope = kernel.gpu().enter();
    const EncodedMap encoded = map.encode(launch);
    const ChainedOptions options{ChainKernel::weights_of(kernel), tiling.prefetches ? 1U : 0};
    kernel.start(
        launch,
        {std::min(count, most_blocks), tiling.threads(), static_cast<int>(tiling.multicast)},
        {&encoded, &options});
  };
  return std::make_unique<ChainKernel>(target, outline,
                                       KernelPlan{problem.source("chained_products.cuh", entry),
                                                  run, static_cast<int>(layout.total)},
                                       work.links, pieces_for(work, tiling));
}

}  // namespace

std::unique_ptr<ChainTactic> make_chained_products_tactic(Target& target) {
  return std::make_unique<PlainChainTactic<Target&, takes_products, offer_products, make_products>>(
      "chained_products", target);
}

}  // namespace burnish::cuda
