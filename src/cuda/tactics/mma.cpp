// Matrix products and convolutions through kernels/mma_gemm.cuh.
#include "cuda/tactics/mma_operands.h"
#include "cuda/tactics/tactics.h"
#include "cuda/tactics/wgmma_operands.h"

namespace burnish::cuda {
namespace {

/// The ranking needs the epilogue, which is too slow to write twice.
Candidates<MmaTiling> mma_tilings(const Target& target, const Region& region, const Syntax& syntax,
                                  Epilogue& epilogue) {
  if (!region.anchor || !is_any<MatMul, Conv>(region.anchor->op)) return {};
  const MmaOperands operands(region);
  if (std::string obstacle = operands.obstacle(); !obstacle.empty())
    return {.declined = std::move(obstacle)};
  epilogue = write_epilogue(region, syntax, {.joins_ragged_stores = true});
  return {rank_mma_tilings(operands.work(target, epilogue), target.info())};
}

/// Where the work leaves a part of wgmma's least tile empty, this tactic sometimes wins.
bool fills_wgmma_tiles(const Region& region, const Epilogue& epilogue) {
  const WgmmaOperands operands(region);
  if (!operands.obstacle().empty()) return false;
  const GemmWork work = operands.work(epilogue);
  return work.rows >= 64 && work.columns % 32 == 0 && work.row_bytes == 128;
}

Offer offer_mma(const Target& target, const Region& region) {
  if (!region.anchor) return {};
  // Where there is wgmma, this seldom wins.
  const bool has_wgmma = target.info().family().wgmma &&
                         suits_tensor_cores(region.anchor->inputs[0].type, target.options);
  Epilogue epilogue;
  Offer offer = mma_tilings(target, region, Syntax(region), epilogue)
                    .offer(target.shortlist(has_wgmma ? 1 : 8));
  offer.is_long_shot = has_wgmma && !offer.configs.empty() && fills_wgmma_tiles(region, epilogue);
  return offer;
}

std::unique_ptr<Kernel> make_mma(Target& target, const Region& region, const Config& config) {
  ProblemWriter problem(region);
  Epilogue epilogue;
  const MmaTiling tiling = mma_tilings(target, region, problem.syntax(), epilogue).find(config);
  const MatrixShape shape(region);
  const MmaOperands operands(region);
  const MmaWork work = operands.work(target, epilogue);

  problem.type("Operand", stored_type(work.type));
  problem.type("Sum", held_type(anchor_of(region).result_type));
  problem.constant("kTileColumns", tiling.columns);
  problem.constant("kWarpsDown", tiling.warps_down);
  problem.constant("kWarpsAcross", tiling.warps_across);
  problem.constant("kWarpsDeep", tiling.warps_deep);
  problem.constant("kRowBytes", tiling.row_bytes);
  problem.constant("kStages", tiling.stages);
  problem.constant("kSpareRegisters", tiling.spare_registers(work, target.info().family()));
  problem.constant("kRowRegisters", work.row_registers);
  problem.constant("kGroups", operands.groups());
  problem.constant("kBand", work.right_stays_cached ? 1 : 8);
  problem.flag("kTensorCores", work.tensor_cores);
  problem.flag("kCachesImage", tiling.caches_image);
  problem.flag("kPrefetches", tiling.prefetches);
  problem.flag("kBatched", shape.batches != 1);
  problem.flag("kWholeColumns", operands.group_columns().divisible_by(tiling.columns));
  problem.size("group_columns", operands.group_columns());
  operands.add_left(problem, tiling.rows, tiling.row_bytes);
  operands.add_right(problem);
  problem.add(epilogue.members);
  const auto threads = static_cast<int>(32 * tiling.warps());
  const std::string entry = entry_point("run", threads, static_cast<int>(tiling.blocks_per_sm),
                                        "MmaGemm<Problem, Arguments>(a).run();");
  const Size blocks = shape.batches * ceil_div(shape.rows, tiling.rows) *
                      ceil_div(operands.group_columns(), tiling.columns) * operands.groups();
  return make_plain_kernel(target, region, problem.source("mma_gemm.cuh", entry), blocks, threads,
                           static_cast<int>(tiling.shared_bytes()));
}

}  // namespace

std::unique_ptr<Tactic> make_mma_tactic(Target& target) {
  return std::make_unique<PlainTactic<Target&, offer_mma, make_mma>>("mma", target);
}

}  // namespace burnish::cuda
