// Products and convolutions by 2:4 weights, through kernels/sparse_wgmma.cuh.
#include <algorithm>

#include "cuda/kernels/shared_memory.cuh"
#include "cuda/tactics/ranking.h"
#include "cuda/tactics/sparse_panels.h"
#include "cuda/tactics/tactics.h"
#include "cuda/tactics/wgmma_operands.h"

namespace burnish::cuda {
namespace {

constexpr int64_t kPanelColumns = SparseWgmmaLayout<int64_t>::kPanelColumns;

struct SparseTiling {
  int64_t rows = 0;
  /// Whether the two warpgroups take tiles in turns, or lie side by side in each.
  bool ping_pong = false;
  /// The blocks that each tile of the data is sent to.
  int64_t multicast = 1;
  int64_t stages = 0;

  Fields fields() {
    return {
        {"rows", &rows}, {"ping_pong", &ping_pong}, {"multicast", &multicast}, {"stages", &stages}};
  }
  int64_t panels() const { return ping_pong ? 1 : 2; }
  int64_t clusters_across(int64_t columns) const {
    return ceil_div(columns, kPanelColumns * panels() * multicast);
  }
  SparseWgmmaLayout<int64_t> layout(const SparseWeights& weights) const {
    return {rows, panels(), weights.element_bytes, stages};
  }
  /// Those that a thread has left for the epilogue's loads by row.
  int64_t spare_registers(const GemmWork& work) const {
    constexpr int64_t kRegisters = 232;
    constexpr int64_t kBookkeeping = 16;
    return kRegisters - kBookkeeping - rows - work.column_registers;
  }
  /// The bands of 8 rows for which those loads are made before the products, in fours.
  int64_t early_bands(const GemmWork& work) const {
    constexpr int64_t kWorkingRegisters = 40;
    const int64_t room = std::max<int64_t>(spare_registers(work) - kWorkingRegisters, 0);
    return std::min(room / std::max<int64_t>(work.row_registers, 1) / 4 * 4, rows / 8);
  }
};

SparseWeights sparse_weights_of(const Region& region) {
  const std::vector<View>& inputs = anchor_of(region).inputs;
  const auto element = static_cast<int64_t>(size_of(inputs[1].type));
  const int64_t columns = region.outer.back().constant_term();
  const int64_t depth = inputs[0].dim(-1).constant_term();
  const Size pitch = stride_of(inputs[1], region.anchored_by<Conv>() != nullptr ? 0 : -1);
  return {element, columns, pitch.constant_term() * element,
          element_count(inputs[1].shape).constant_term() / columns / depth, depth * element};
}

std::string sparse_obstacle(const Region& region) {
  const std::vector<View>& inputs = anchor_of(region).inputs;
  const View& weights = inputs[1];
  if (size_of(weights.type) != 2 && weights.type != DataType::i8)
    return "its operands are neither 16-bit nor INT8";
  if (std::string obstacle = WgmmaOperands(region).obstacle(); !obstacle.empty()) return obstacle;
  if (inputs[0].dim(-1).constant_term() * size_of(weights.type) <= 64) return "its rows are short";
  const auto strides = weights.strides();
  if (!strides || !static_dims(*strides) || !weights.start().is_constant())
    return "the layout of its weights is not fixed";
  if (inputs[0].operand == weights.operand ||
      std::ranges::count(region.nodes, weights.operand, &Node::operand) > 0)
    return "it reads its weights for something else too";
  return "";
}

/// In clocks of one multiprocessor. It only has to rank.
double sparse_clocks(const SparseTiling& tiling, const GemmWork& work, const SparseWeights& weights,
                     const DeviceInfo& device) {
  constexpr int64_t kCacheBytesPerClock = 48;
  constexpr int64_t kInstructionsPerElement = 7;
  const auto layout = tiling.layout(weights);
  const int64_t blocks =
      ceil_div(work.rows, tiling.rows) * tiling.clusters_across(work.columns) * tiling.multicast;
  // Each of a panel's four products takes as long as it does to read from shared memory.
  const int64_t products = tiling.panels() * 2 * (tiling.rows + 32);
  const int64_t loaded =
      (layout.data_bytes / tiling.multicast) + (tiling.panels() * layout.panel_bytes);
  const int64_t sums = weights.slabs() * std::max(products, loaded / kCacheBytesPerClock);
  const int64_t epilogue =
      tiling.panels() * tiling.rows * (work.epilogue_cost + kInstructionsPerElement);
  const int64_t waves = ceil_div(blocks, device.multiprocessors);
  return static_cast<double>(tiling.ping_pong ? (waves * std::max(sums, epilogue)) + epilogue
                                              : waves * (sums + epilogue));
}

/// The ranking needs the epilogue, which is too slow to write twice.
Candidates<SparseTiling> sparse_tilings(const Target& target, const Region& region,
                                        const Syntax& syntax, Epilogue& epilogue) {
  constexpr int64_t kMostStages = 8;
  constexpr double kKinHandicap = 0.06;
  if (!target.info().family().wgmma || !region.anchor || !is_any<MatMul, Conv>(region.anchor->op) ||
      !region.operands[region.anchor->inputs[1].operand].sparse)
    return {};
  if (std::string obstacle = sparse_obstacle(region); !obstacle.empty())
    return {.declined = std::move(obstacle)};
  epilogue = write_epilogue(region, syntax);
  const GemmWork work = WgmmaOperands(region).work(epilogue);
  const SparseWeights weights = sparse_weights_of(region);
  std::vector<std::pair<double, SparseTiling>> ranked;
  for (const int64_t rows : {64, 128, 192}) {
    for (SparseTiling tiling :
         {SparseTiling{rows, true}, {rows, true, 2}, {rows, false}, {rows, false, 2}}) {
      const int64_t cluster_columns = kPanelColumns * tiling.panels() * tiling.multicast;
      if (cluster_columns >= std::max(2 * work.columns, kPanelColumns + 1) ||
          (tiling.multicast > 1 && !work.has_plain_left) ||
          tiling.spare_registers(work) < 4 * work.row_registers)
        continue;
      tiling.stages = kMostStages;
      while (tiling.layout(weights).total > target.info().shared_bytes) --tiling.stages;
      ranked.emplace_back(sparse_clocks(tiling, work, weights, target.info()), tiling);
    }
  }
  const auto kind = [](const SparseTiling& tiling) { return tiling.ping_pong; };
  return {rank_with_variety(std::move(ranked), kind, kKinHandicap)};
}

/// It keeps its weights packed, at a little over half of their size.
class SparseKernel : public GeneratedKernel {
 public:
  SparseKernel(Target& target, const Region& region, KernelPlan plan, int64_t panels)
      : GeneratedKernel(target, region, std::move(plan)),
        view_(anchor_of(region).inputs[1]),
        weights_(sparse_weights_of(region)),
        panels_(panels) {}

  bool packs(int operand) const override { return operand == view_.operand; }

  void pack(std::span<void* const> operands, Stream& stream) override {
    std::vector<uint8_t> dense(weights_.span_bytes());
    const int64_t start = view_.start().constant_term() * weights_.element_bytes;
    stream.copy(dense.data(), static_cast<char*>(operands[view_.operand]) + start, dense.size());
    stream.synchronize();
    const std::vector<uint8_t> packed = weights_.packed(dense, panels_);
    if (!packed_) packed_ = gpu().allocate(packed.size());
    stream.copy(packed_.get(), packed.data(), packed.size());
    // A kernel reads its weights without waiting for the work before it.
    stream.synchronize();
  }

  const void* packed() const { return packed_.get(); }

 private:
  View view_;
  SparseWeights weights_;
  int64_t panels_;
  std::shared_ptr<void> packed_;
};

Offer offer_sparse_wgmma(const Target& target, const Region& region) {
  Epilogue epilogue;
  return sparse_tilings(target, region, Syntax(region), epilogue).offer(target.shortlist(5));
}

std::unique_ptr<Kernel> make_sparse_wgmma(Target& target, const Region& region,
                                          const Config& config) {
  constexpr int kThreads = 384;
  ProblemWriter problem(region);
  Epilogue epilogue;
  const SparseTiling tiling =
      sparse_tilings(target, region, problem.syntax(), epilogue).find(config);
  const WgmmaOperands operands(region);
  const GemmWork work = operands.work(epilogue);
  const SparseWeights weights = sparse_weights_of(region);
  const int64_t across = tiling.clusters_across(weights.columns);
  const Feed data = operands.left_feed(
      {.row_blocks = tiling.rows / 64, .multicast = tiling.multicast, .multicasts_left = true});
  problem.type("Sum", held_type(anchor_of(region).result_type));
  problem.constant("kRows", tiling.rows);
  problem.constant("kMulticast", tiling.multicast);
  problem.constant("kStages", tiling.stages);
  problem.constant("kElementBytes", weights.element_bytes);
  problem.constant("kSlabs", weights.slabs());
  problem.constant("kClustersAcross", across);
  problem.constant("kEarlyBands", tiling.early_bands(work));
  problem.constant("kFetchPace", work.row_registers <= 4 ? 2 : 1);
  problem.constant("kRank", std::ssize(data.at));
  problem.flag("kPingPong", tiling.ping_pong);
  problem.flag("kIm2col", data.map.pixels > 0);
  problem.add(
      data.locator(problem.syntax(), "locate_data", "Index i0, Index i1, Index i2, Index i3"));
  problem.add(sparse_wgmma_function("wgmma", anchor_of(region).inputs[0].type, tiling.rows));
  problem.add(epilogue.members);
  const std::string entry = entry_point(
      "run", kThreads, 1, "SparseWgmma<Problem, Arguments>(a, shared).run(data, weights);",
      ", const __grid_constant__ TensorMap data, const u8* weights");

  const Size down = ceil_div(MatrixShape(region).rows, tiling.rows);
  const int64_t most_clusters = target.info().multiprocessors / tiling.multicast;
  const auto run = [=, map = data.map](const GeneratedKernel& kernel, const Launch& launch) {
    const int64_t tiles_down = down.evaluate(launch.symbols);
    if (tiles_down * tiling.rows > INT32_MAX)
      throw Error("a tensor is too large for one kernel", "use smaller shapes");
    const auto scope = kernel.gpu().enter();
    const EncodedMap encoded = map.encode(launch);
    const void* const packed = static_cast<const SparseKernel&>(kernel).packed();
    const int64_t blocks = std::min(tiles_down * across, most_clusters) * tiling.multicast;
    kernel.start(launch, {blocks, kThreads, static_cast<int>(tiling.multicast)},
                 {&encoded, &packed});
  };
  const auto shared_bytes = static_cast<int>(tiling.layout(weights).total);
  return std::make_unique<SparseKernel>(
      target, region, KernelPlan{problem.source("sparse_wgmma.cuh", entry), run, shared_bytes},
      across * tiling.multicast * tiling.panels());
}

}  // namespace

std::unique_ptr<Tactic> make_sparse_wgmma_tactic(Target& target) {
  return std::make_unique<PlainTactic<Target&, offer_sparse_wgmma, make_sparse_wgmma>>(
      "sparse_wgmma", target);
}

}  // namespace burnish::cuda
