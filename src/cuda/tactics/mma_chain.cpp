// Two or three products in one kernel, through kernels/mma_chain.cuh.
#include <algorithm>

#include "cuda/tactics/mma_chain_tiling.h"
#include "cuda/tactics/mma_operands.h"
#include "cuda/tactics/tactics.h"

namespace burnish::cuda {
namespace {

bool takes_mma_chain(const Target& target, const Chain& chain) {
  const Family family = target.info().family();
  const auto multiplies = [&](const Link& link) {
    return has_mma(family, anchor_of(link.region).inputs[0].type, target.options);
  };
  return !family.wgmma && ProductChain::suits(chain) &&
         std::ranges::all_of(chain.links, multiplies) &&
         MmaOperands(chain.links[0].region).obstacle().empty();
}

Offer offer_mma_chain(const Target& target, const Chain& chain) {
  const Syntax syntax(chain.outline());
  const MmaChainWork work(target, chain, syntax);
  return offer_for_chain(
      target, mma_chain_tilings(work, target.info()),
      [&](const MmaChainTiling& each) { return may_win(work, each, target.info()); });
}

std::unique_ptr<Kernel> make_mma_chain(Target& target, const Chain& chain, const Config& config) {
  const Region outline = chain.outline();
  ProblemWriter problem(outline);
  const MmaChainWork work(target, chain, problem.syntax());
  const MmaChainTiling tiling =
      with_and_without_prefetches(mma_chain_tilings(work, target.info())).find(config);
  const ChainCut cut = tiling.cut(work);

  cut.add_links(problem, false);
  problem.type("First", work.has_head() ? "Head" : "Body");
  problem.constant("kWarps", tiling.warps);
  problem.constant("kIterations", cut.first_iterations);
  problem.constant("kStages", tiling.stages);
  problem.constant("kStageBytes", tiling.stage_bytes(work));
  problem.constant("kLargestPiece", cut.largest_piece());
  problem.constant("kWeightBytes", cut.weight_bytes());
  problem.flag("kCachesImage", tiling.rereads_rows(work));
  problem.size("rows", work.links[0].rows);
  MmaOperands(work.links[0].region).add_left(problem, tiling.rows, tiling.row_bytes);
  problem.add(work.prefetcher("prefetch_lines", problem.syntax()));
  const auto threads = static_cast<int>(32 * tiling.warps);
  const std::string entry = entry_point("run", threads, static_cast<int>(tiling.blocks_per_sm),
                                        "MmaChain<Problem, Arguments>(a, options).run();",
                                        ", const ChainedOptions options");

  const Size tiles = ceil_div(work.links[0].rows, tiling.rows);
  const auto run = [=](const GeneratedKernel& kernel, const Launch& launch) {
    const ChainedOptions options{ChainKernel::weights_of(kernel), tiling.prefetches ? 1U : 0};
    kernel.start(launch, {tiles.evaluate(launch.symbols), threads}, {&options});
  };
  return std::make_unique<ChainKernel>(
      target, outline,
      KernelPlan{problem.source("mma_chain.cuh", entry), run,
                 static_cast<int>(tiling.shared_bytes(work))},
      work.links, cut.weights([&](int64_t iteration) { return iteration * tiling.row_bytes; }));
}

}  // namespace

std::unique_ptr<ChainTactic> make_mma_chain_tactic(Target& target) {
  return std::make_unique<
      PlainChainTactic<Target&, takes_mma_chain, offer_mma_chain, make_mma_chain>>("chained_mma",
                                                                                   target);
}

}  // namespace burnish::cuda
