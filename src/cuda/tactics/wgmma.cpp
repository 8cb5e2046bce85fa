// Matrix products and convolutions through kernels/wgmma_gemm.cuh.
#include <algorithm>

#include "cuda/tactics/tactics.h"
#include "cuda/tactics/wgmma_product.h"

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
  epilogue = write_epilogue(region, syntax, {.joins_ragged_stores = true});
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
  const WgmmaProduct product(region, tiling, WgmmaOperands(region).work(epilogue),
                             problem.syntax());
  problem.add(epilogue.members);
  return std::make_unique<GeneratedKernel>(
      target, region, product.plan(problem, "wgmma_gemm.cuh", "NoSequel", target.info()));
}

}  // namespace

std::unique_ptr<Tactic> make_wgmma_tactic(Target& target) {
  return std::make_unique<PlainTactic<Target&, offer_wgmma, make_wgmma>>("wgmma", target);
}

}  // namespace burnish::cuda
