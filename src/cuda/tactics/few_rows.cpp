// Products with very few rows, such as a decoder's step or a classifier's head.
#include <bit>

#include "cuda/codegen/epilogue.h"
#include "cuda/tactics/row_product.h"
#include "cuda/tactics/tactics.h"

namespace burnish::cuda {
namespace {

struct FewRowsTiling {
  int64_t rows = 0;
  /// The warps that share each column.
  int64_t split_k = 1;
  /// On tensor cores: the 16-byte runs of weights that a lane has in flight. Otherwise 0.
  int64_t held = 0;

  Fields fields() { return {{"rows", &rows}, {"split_k", &split_k}, {"held", &held}}; }
};

std::vector<FewRowsTiling> tensor_core_tilings(const MatrixShape& shape, int64_t depth, int level) {
  constexpr int64_t kWarpDepth = 256;
  const auto rows = static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(shape.rows.opt(), 1))));
  const int64_t warps = std::clamp<int64_t>(ceil_div(depth, kWarpDepth), 1, 8);
  std::vector<FewRowsTiling> tilings{{rows, warps, rows > 4 ? 4 : 8}};
  // With few columns there are few blocks, so each must keep more weights in flight.
  if (depth >= 16 * kWarpDepth && shape.columns.opt() < 8192) {
    tilings.insert(tilings.begin(), {rows, 16, 4});
    if (rows <= 2) tilings.back().held = 16;
  }
  // Where only the opt sizes are tuned, the first must also serve runs with more rows. Elsewhere it
  // would win ties, though its registers crowd out the kernels that overlap it.
  if (level < 2 && rows < 4 && shape.rows.range().max > rows)
    tilings.insert(tilings.begin(), {4, tilings[0].split_k, tilings[0].held});
  return tilings;
}

Candidates<FewRowsTiling> few_rows_tilings(const Target& target, const Region& region) {
  constexpr int64_t kMostRows = 16;
  if (region.anchored_by<MatMul>() == nullptr || sums_runs(region)) return {};
  const MatrixShape shape(region);
  if (shape.batches != 1 || shape.rows.opt() > kMostRows) return {};
  const View& left = anchor_of(region).inputs[0];
  const View& right = anchor_of(region).inputs[1];
  const auto lanes = static_cast<int64_t>(16 / size_of(left.type));
  const int64_t depth = left.dim(-1).constant().value_or(0);
  if (compute_type(left.type) != DataType::f32) return {.declined = "it sums in f32"};
  if (depth == 0 || depth % lanes != 0 || !has_aligned_rows(left, -1) ||
      !has_aligned_rows(right, -2))
    return {.declined = "its rows are not a fixed number of 16-byte runs"};
  const int64_t rows = std::min<int64_t>(shape.rows.range().max, shape.rows.opt() > 4 ? 8 : 4);
  Candidates<FewRowsTiling> tilings;
  if (target.info().family().mma && size_of(left.type) == 2 &&
      region.operands[right.operand].constant) {
    tilings.all = tensor_core_tilings(shape, depth, target.options.optimization_level);
    if (rows > 1) return tilings;
  }
  for (const int64_t split : {1, 2, 4}) {
    const bool wanted = split == 1 || (depth >= 64 * split * lanes && shape.columns.opt() < 8192);
    if (wanted) tilings.all.push_back({rows, split});
  }
  return tilings;
}

Offer offer_few_rows(const Target& target, const Region& region) {
  return few_rows_tilings(target, region).offer();
}

std::unique_ptr<Kernel> make_few_rows(Target& target, const RowProduct& work,
                                      const Config& config) {
  const Region& region = work.product();
  const auto [rows, split_k, held] = few_rows_tilings(target, region).find(config);
  const auto threads = static_cast<int>((held > 0 ? 32 : 256) * split_k);
  const MatrixShape shape(region);
  const std::vector<View>& inputs = anchor_of(region).inputs;
  ProblemWriter problem = work.describe(rows, threads);
  problem.type("Operand", stored_type(inputs[0].type));
  problem.constant("kDepth", inputs[0].dim(-1).constant_term());
  problem.flag("kConstantB", region.operands[inputs[1].operand].constant);
  Index index(inputs[1].rank());
  index.back() = Size::variable(AtomKind::index, 0, shape.columns);
  problem.function("right", 1, problem.syntax().address(inputs[1], index));
  problem.constant("kSplit", split_k);
  problem.constant("kHeld", held);
  const char* body =
      held > 0 ? "multiply_few_rows_by_mma<Problem>(a);" : "multiply_few_rows<Problem>(a);";
  const Size blocks = ceil_div(shape.rows, rows) * ceil_div(shape.columns, 8);
  return work.make(target, problem.source("few_rows.cuh", entry_point("run", threads, 0, body)),
                   blocks, threads);
}

}  // namespace

std::unique_ptr<Tactic> make_few_rows_tactic(Target& target) {
  return std::make_unique<PlainTactic<Target&, offer_few_rows, make_few_rows>>("few_rows", target);
}

std::unique_ptr<ChainTactic> make_few_rows_chain_tactic(Target& target) {
  return std::make_unique<RowChainTactic<offer_few_rows, make_few_rows>>("few_rows", target);
}

}  // namespace burnish::cuda
