// Products of few rows by packed weights, through kernels/packed_rows.cuh.
#include <algorithm>
#include <bit>
#include <cmath>

#include "cuda/codegen/epilogue.h"
#include "cuda/tactics/packed_weights.h"
#include "cuda/tactics/tactics.h"

namespace burnish::cuda {
namespace {

struct PackedTiling {
  int64_t rows = 0;
  /// Of 16 columns.
  int64_t tiles = 1;
  int64_t warps = 0;
  /// How many rounds of weights wait in registers.
  int64_t held = 0;

  Fields fields() {
    return {{"rows", &rows}, {"tiles", &tiles}, {"warps", &warps}, {"held", &held}};
  }
};

bool multiplies_packed_on_tensor_cores(const Target& target, const Region& region) {
  const std::vector<View>& inputs = anchor_of(region).inputs;
  return size_of(inputs[0].type) == 2 &&
         has_mma(target.info().family(), inputs[0].type, target.options) &&
         inputs[2].type == inputs[0].type;
}

Candidates<PackedTiling> packed_tilings(const Target& target, const Region& region) {
  constexpr int64_t kMostRows = 256;
  constexpr int64_t kRoundBytes = 64;
  constexpr int64_t kMostWarps = 16;
  constexpr int64_t kWarpsToFill = 16;
  constexpr int64_t kMostParts = 8192;
  if (region.anchored_by<PackedMatMul>() == nullptr) return {};
  const bool tensor_cores = multiplies_packed_on_tensor_cores(target, region);
  const Size& all_rows = region.outer[0];
  if (all_rows.opt() > (tensor_cores ? kMostRows : kMostRows / 8)) return {};
  // On tensor cores a second row is free.
  const int64_t wanted = std::max<int64_t>(all_rows.opt(), tensor_cores && all_rows != 1 ? 2 : 1);
  const int64_t rows = std::min<int64_t>(std::bit_ceil<uint64_t>(wanted), tensor_cores ? 32 : 4);
  const int64_t rounds = ceil_div(anchor_of(region).inputs[1].dim(1).constant_term(), kRoundBytes);

  std::vector<std::pair<double, PackedTiling>> ranked;
  for (const int64_t tiles : {1, 2, 4}) {
    // Wider blocks read the data less often, which matters only if it has many rows.
    if (tiles > (rows > 8 ? 4 : 2) || (tiles == 1 && rows > 16)) continue;
    const int64_t blocks = ceil_div(region.outer[1].opt(), 16 * tiles) * ceil_div(wanted, rows);
    for (int64_t warps = 1; warps <= kMostWarps; warps *= 2) {
      const bool can_finish =
          rows * 2 * tiles <= 32 * warps && warps * rows * 16 * tiles <= kMostParts;
      if (!can_finish || (warps >= 2 * rounds && !ranked.empty())) continue;
      const double filled = static_cast<double>(blocks * warps) /
                            static_cast<double>(kWarpsToFill * target.info().multiprocessors);
      const double cost =
          std::abs(std::log2(filled)) + (rows > 8 ? 0 : 0.3 * static_cast<double>(tiles));
      const int64_t held = std::max<int64_t>((rows > 8 ? 2 : 4) / tiles, 1);
      ranked.emplace_back(cost, PackedTiling{rows, tiles, warps, held});
      if (held > 1 && rounds > warps * held / 2)
        ranked.emplace_back(cost + 0.5, PackedTiling{rows, tiles, warps, held / 2});
    }
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& each) { return each.first; });
  return {map_items(ranked, [](const auto& each) { return each.second; })};
}

Offer offer_packed_rows(const Target& target, const Region& region) {
  return packed_tilings(target, region).offer(target.shortlist(6));
}

std::unique_ptr<Kernel> make_packed_rows(Target& target, const Region& region,
                                         const Config& config) {
  const PackedTiling tiling = packed_tilings(target, region).find(config);
  const MatrixShape shape(region);
  ProblemWriter problem(region);
  describe_packed_weights(region, problem);
  problem.flag("kTensorCores", multiplies_packed_on_tensor_cores(target, region));
  problem.constant("kRows", tiling.rows);
  problem.constant("kTiles", tiling.tiles);
  problem.constant("kWarps", tiling.warps);
  problem.constant("kHeld", tiling.held);
  const Index row{Size::variable(AtomKind::index, 0, shape.rows), 0};
  problem.function("left", 1, problem.syntax().address(anchor_of(region).inputs[0], row));
  problem.add(write_epilogue(region, problem.syntax()).members);
  const auto threads = static_cast<int>(32 * tiling.warps);
  const std::string entry =
      entry_point("run", threads, 0, "PackedRows<Problem, Arguments>(a).run();");
  const Size blocks =
      ceil_div(shape.rows, tiling.rows) * ceil_div(shape.columns, 16 * tiling.tiles);
  const auto run = [=](const GeneratedKernel& kernel, const Launch& launch) {
    kernel.start(
        launch,
        {.blocks = blocks.evaluate(launch.symbols), .threads = threads, .yields_early = true});
  };
  return std::make_unique<GeneratedKernel>(
      target, region, KernelPlan{problem.source("packed_rows.cuh", entry), run});
}

}  // namespace

void describe_packed_weights(const Region& region, ProblemWriter& problem) {
  const std::vector<View>& inputs = anchor_of(region).inputs;
  const bool has_zeros = inputs.size() > 3;
  const int64_t depth = inputs[0].dim(1).constant_term();
  problem.type("Operand", stored_type(inputs[0].type));
  problem.type("Scale", stored_type(inputs[2].type));
  problem.type("Zero", stored_type(has_zeros ? inputs[3].type : DataType::u8));
  problem.constant("kBits", region.anchored_by<PackedMatMul>()->bits);
  problem.constant("kDepth", depth);
  problem.constant("kBlock", depth / inputs[2].dim(1).constant_term());
  problem.flag("kHasZeros", has_zeros);
  problem.flag("kConstantB", std::all_of(inputs.begin() + 1, inputs.end(), [&](const View& view) {
                 return region.operands[view.operand].constant;
               }));
  constexpr std::array kNames{"codes", "scales", "zeros"};
  for (size_t i = 1; i < inputs.size(); ++i)
    problem.function(kNames.at(i - 1), 0, problem.syntax().address(inputs[i], {0, 0}));
}

std::unique_ptr<Tactic> make_packed_rows_tactic(Target& target) {
  return std::make_unique<PlainTactic<Target&, offer_packed_rows, make_packed_rows>>("packed_rows",
                                                                                     target);
}

}  // namespace burnish::cuda
