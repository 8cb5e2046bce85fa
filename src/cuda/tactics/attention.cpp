// Fused attention: on tensor cores, and with a block for each query.
#include <algorithm>

#include "cuda/kernels/shared_memory.cuh"
#include "cuda/tactics/attention_problem.h"
#include "cuda/tactics/hopper.h"
#include "cuda/tactics/tactics.h"

namespace burnish::cuda {
namespace {

struct Tiling {
  int64_t warps = 0;
  int64_t keys = 0;
  int64_t stages = 0;
  bool persistent = false;
  /// Whether a persistent block's warpgroups multiply strictly in turns.
  bool turns = false;
  /// Whether it keeps its queries in registers.
  bool holds_queries = false;
  /// The blocks that each block of keys and values is sent to.
  int64_t multicast = 1;

  Fields fields() {
    return {{"warps", &warps},           {"keys", &keys},   {"stages", &stages},
            {"persistent", &persistent}, {"turns", &turns}, {"holds_queries", &holds_queries},
            {"multicast", &multicast}};
  }
  /// A persistent block has a warpgroup more, which loads.
  int threads() const { return static_cast<int>(32 * (warps + (persistent ? 4 : 0))); }
  bool operator==(const Tiling&) const = default;
};

ProblemWriter describe_tiled(const Region& region, const Tiling& tiling) {
  ProblemWriter problem(region);
  describe_tiled_attention(problem, region, tiling.warps, tiling.keys, tiling.stages);
  return problem;
}

// A lane holds scores, their packed weights and sums. A small block also fetches its bias ahead.
bool fits_registers(const Region& region, const Tiling& tiling, int64_t for_copies) {
  const bool holds_bias = !tiling.persistent && AttentionExtras(region).has_bias();
  const int64_t held = (tiling.keys * (holds_bias ? 4 : 3) / 4) + (head_size(region, 2) / 2) +
                       (tiling.holds_queries ? depth_bytes(region) / 8 : 0);
  return held + for_copies <= (tiling.warps > 8 ? 128 : 200);
}

Size block_count(const Region& region, const Tiling& tiling) {
  const MatrixShape shape(region);
  return shape.batches * tiling.multicast *
         ceil_div(shape.rows, 16 * tiling.warps * tiling.multicast);
}

bool has_one_block(const Region& region, const Tiling& tiling) {
  return anchor_of(region).inputs[1].dim(-2).range().max <= tiling.keys;
}

bool suits_persistent_kernel(const Region& region, const Tiling& tiling) {
  const AttentionExtras extras(region);
  // It cannot go over a tile's keys again.
  if (has_ceiling(region) && !has_one_block(region, tiling)) return false;
  // Beside the sums of the widest heads, a bias for every key leaves it too few registers.
  if (head_size(region, 2) > 192 && extras.has_bias() && extras.spans == nullptr) return false;
  // The blocks of a pair must skip the same keys.
  return tiling.multicast == 1 || !extras.spans_vary();
}

/// How the two tactics on tensor cores differ.
struct AttentionKind {
  std::string (*obstacle)(const Target&, const Region&);
  /// Most promising first.
  std::vector<Tiling> (*tilings)(const Region&, bool few_blocks);
  int (*shared_bytes)(const Region&, const Tiling&);
  int64_t (*copy_registers)(const Family&, const Region&, const Tiling&);
};

Candidates<Tiling> fitting_tilings(const AttentionKind& kind, const Target& target,
                                   const Region& region) {
  if (region.anchored_by<Attention>() == nullptr) return {};
  const Anchor& anchor = anchor_of(region);
  if (!suits_tensor_cores(anchor.inputs[0].type, target.options))
    return {.declined = "tensor cores may not multiply its type"};
  // They would gain no time, and the rounding of so few weights does not average out.
  if (std::max(anchor.inputs[0].dim(-2).range().max, anchor.inputs[1].dim(-2).range().max) <=
      Attention::kFewQueries) {
    return {.declined = "it has too few queries and keys"};
  }
  for (const View& view : std::span(anchor.inputs).first(3)) {
    if (!has_aligned_rows(view, -1) || !view.dim(-1).divisible_by(8))
      return {.declined = "its heads are not whole 16-byte runs"};
  }
  Candidates<Tiling> fitting{.declined = kind.obstacle(target, region)};
  if (!fitting.declined.empty()) return fitting;
  const int64_t longest = anchor.inputs[1].dim(-2).range().max;
  const bool few_blocks = block_count(region, {4}).opt() < target.info().multiprocessors;
  const Family family = target.info().family();
  for (Tiling tiling : kind.tilings(region, few_blocks)) {
    if (tiling.persistent && !suits_persistent_kernel(region, tiling)) continue;
    if (longest < kUnbounded && !tiling.persistent)
      tiling.stages = std::clamp<int64_t>(ceil_div(longest, tiling.keys), 1, tiling.stages);
    if (!family.mma) tiling.stages = 1;
    const auto fits = [&] {
      return kind.shared_bytes(region, tiling) <= target.info().shared_bytes;
    };
    while (tiling.stages > 2 && !fits()) --tiling.stages;
    if (fits() && fits_registers(region, tiling, kind.copy_registers(family, region, tiling)) &&
        std::ranges::count(fitting.all, tiling) == 0) {
      fitting.all.push_back(tiling);
    }
  }
  return fitting;
}

std::string mma_obstacle(const Target& target, const Region& region) {
  if (size_of(anchor_of(region).inputs[0].type) == 1) return "its queries and keys have 8 bits";
  return has_mma(target.info().family(), anchor_of(region).inputs[0].type, target.options)
             ? ""
             : "this GPU has no mma.sync for its type";
}

/// Even blocks of about `most` keys, so that little of the last one is padding.
int64_t even_block(const Region& region, int64_t most) {
  const int64_t keys = std::max<int64_t>(anchor_of(region).inputs[1].dim(-2).opt(), 1);
  return ceil_div(ceil_div(keys, ceil_div(keys, most)), 16) * 16;
}

// The last two fit the widest heads: of f16 into Turing's registers, and of f32 into 99 KiB.
std::vector<Tiling> mma_attention_tilings(const Region& region, bool few_blocks) {
  const auto even = std::bind_front(even_block, std::cref(region));
  if (few_blocks) {
    return {{2, even(128), 2}, {4, even(128), 2}, {2, even(64), 4}, {4, even(64), 4},
            {1, even(64), 4},  {4, 32, 2},        {4, 16, 2},       {1, 16, 2}};
  }
  return {{4, even(64), 2}, {8, even(64), 2}, {4, even(80), 2}, {4, even(128), 1}, {4, even(48), 3},
          {4, 32, 3},       {8, 32, 4},       {4, 16, 2},       {1, 16, 2}};
}

int mma_shared_bytes(const Region& region, const Tiling& tiling) {
  const auto element = static_cast<int64_t>(size_of(anchor_of(region).inputs[0].type));
  return static_cast<int>(MmaAttentionLayout<int64_t>{
      tiling.warps, tiling.keys, tiling.stages, head_size(region, 0), head_size(region, 2), element}
                              .total);
}

// Addresses, and before sm_80 the next keys and values themselves.
int64_t mma_copy_registers(const Family& family, const Region& region, const Tiling& tiling) {
  const int64_t words = tiling.keys * (head_size(region, 0) + head_size(region, 2)) / 2;
  return 16 + (family.mma ? 0 : words / tiling.threads());
}

constexpr AttentionKind kMma{mma_obstacle, mma_attention_tilings, mma_shared_bytes,
                             mma_copy_registers};

Offer offer_mma_attention(const Target& target, const Region& region) {
  return fitting_tilings(kMma, target, region).offer(target.shortlist(5));
}

std::unique_ptr<Kernel> make_mma_attention(Target& target, const Region& region,
                                           const Config& config) {
  const Tiling tiling = fitting_tilings(kMma, target, region).find(config);
  const std::string entry =
      entry_point("run", tiling.threads(), 0, "MmaAttention<Problem, Arguments>(a, shared).run();");
  return make_plain_kernel(
      target, region, describe_tiled(region, tiling).source("mma_attention.cuh", entry),
      block_count(region, tiling), tiling.threads(), kMma.shared_bytes(region, tiling));
}

std::string wgmma_obstacle(const Target& /*target*/, const Region& region) {
  const std::vector<View>& inputs = anchor_of(region).inputs;
  if (size_of(inputs[2].type) != 2) return "its values are not 16-bit";
  const Size& keys = inputs[1].dim(-2);
  if (keys.range().min < 1 && !provably_at_most(inputs[0].dim(-2), keys))
    return "it may have queries and no keys";
  const bool suits = std::ranges::all_of(std::span(inputs).first(3), [](const View& view) {
    return suits_tma(view, view.rank() - 2);
  });
  return suits ? "" : "TMA cannot follow its strides";
}

std::vector<Tiling> wgmma_attention_tilings(const Region& region, bool few_blocks) {
  constexpr int64_t kLongSequence = 512;
  const int64_t keys = std::max<int64_t>(anchor_of(region).inputs[1].dim(-2).opt(), 1);
  const auto even = std::bind_front(even_block, std::cref(region));
  if (few_blocks) return {{4, even(208), 2}, {4, even(128), 3}, {4, even(64), 4}, {4, 32, 4}};
  std::vector<Tiling> small{{4, even(128), 2}, {4, even(80), 2},  {8, even(80), 3},
                            {8, even(128), 2}, {4, even(208), 1}, {4, even(48), 3},
                            {4, 32, 2}};
  if (keys < kLongSequence) {
    small.insert(small.begin() + 2, {{8, even(208), 3, true, true}, {8, even(128), 4, true}});
    return small;
  }
  // A bias takes registers, and a mask's edges are cheapest on the grid of the tiles.
  const bool has_bias = AttentionExtras(region).has_bias();
  // ptxas has been seen to lose a wgmma's operand that a loop keeps in registers. So queries are
  // held only where the tuner's check covers several blocks, and not in level 0's unchecked choice.
  std::vector<Tiling> large{{8, even(128), 2, true, true},
                            {8, even(128), 3, true, true, true},
                            {8, even(128), 3, true, true, true, 2},
                            {8, even(has_bias ? 64 : 176), 3, true, true},
                            {12, even(has_bias ? 64 : 128), 4, true, true},
                            {12, even(80), 4, true, true},
                            {12, even(96), 4, true}};
  large.insert(large.begin() + 3, small[0]);
  return joined(large, small);
}

WgmmaAttentionLayout<int64_t> wgmma_layout(const Region& region, const Tiling& tiling,
                                           int64_t query_stages) {
  return {tiling.warps, tiling.keys,         tiling.stages,
          query_stages, depth_bytes(region), head_size(region, 2)};
}

int wgmma_shared_bytes(const Region& region, const Tiling& tiling) {
  return static_cast<int>(wgmma_layout(region, tiling, 1).total);
}

constexpr AttentionKind kWgmma{
    wgmma_obstacle, wgmma_attention_tilings, wgmma_shared_bytes,
    [](const Family&, const Region&, const Tiling&) { return int64_t{0}; }};

Offer offer_wgmma_attention(const Target& target, const Region& region) {
  if (!target.info().family().wgmma) return {};
  return fitting_tilings(kWgmma, target, region).offer(target.shortlist(7));
}

std::unique_ptr<Kernel> make_wgmma_attention(Target& target, const Region& region,
                                             const Config& config) {
  constexpr size_t kSlabBytes = 128;
  const Tiling tiling = fitting_tilings(kWgmma, target, region).find(config);
  const std::vector<View>& inputs = anchor_of(region).inputs;
  ProblemWriter problem = describe_tiled(region, tiling);
  std::vector<TensorMap> maps;
  for (const auto& [locator, rank] : {std::pair("locate_queries", "kRankQueries"),
                                      {"locate_keys", "kRankKeys"},
                                      {"locate_values", "kRankValues"}}) {
    const View& view = inputs[maps.size()];
    Feed feed(view);
    const auto slab = static_cast<int64_t>(kSlabBytes / size_of(view.type));
    feed.add_axis(view.dim(-1), 1, slab, tile_variable(2) * slab);
    const int64_t rows = maps.empty() ? 16 * tiling.warps : tiling.keys / tiling.multicast;
    feed.add_axis(view.dim(-2), stride_of(view, -2), rows, tile_variable(1));
    feed.add_batch_axes(view, MatrixShape(region));
    problem.constant(rank, std::ssize(feed.at));
    problem.add(feed.locator(problem.syntax(), locator, "Index i0, Index i1, Index i2"));
    maps.push_back(feed.map);
  }
  problem.add(wgmma_function("score", inputs[0].type, tiling.keys, tiling.holds_queries, false));
  problem.add(wgmma_function("accumulate", inputs[2].type, head_size(region, 2), true));
  // With room for two, the next tile's queries arrive during this one.
  auto layout = wgmma_layout(region, tiling, tiling.persistent ? 2 : 1);
  if (layout.total > target.info().shared_bytes) layout = wgmma_layout(region, tiling, 1);
  problem.constant("kDepthBytes", depth_bytes(region));
  problem.constant("kQueryStages", layout.query_stages);
  problem.constant("kMulticast", tiling.multicast);
  problem.flag("kTurns", tiling.turns);
  problem.flag("kHoldsQueries", tiling.holds_queries);
  problem.flag("kOneBlock", has_one_block(region, tiling));
  const std::string entry = entry_point(
      "run", tiling.threads(), tiling.persistent ? 1 : 0,
      text("{}Attention<Problem, Arguments>(a, shared, queries, keys, values).run();",
           tiling.persistent ? "Persistent" : "Wgmma"),
      ", const __grid_constant__ TensorMap queries, const __grid_constant__ TensorMap keys,"
      " const __grid_constant__ TensorMap values");
  const Size tiles = block_count(region, tiling);
  const auto cluster = static_cast<int>(tiling.multicast);
  const int most_blocks = target.info().multiprocessors / cluster * cluster;
  const Size blocks = tiling.persistent ? minimum(tiles, most_blocks) : tiles;
  const char* header = tiling.persistent ? "persistent_attention.cuh" : "wgmma_attention.cuh";
  const auto run = [maps, blocks, cluster, threads = tiling.threads()](
                       const GeneratedKernel& kernel, const Launch& launch) {
    const auto scope = kernel.gpu().enter();
    const std::array encoded{maps[0].encode(launch), maps[1].encode(launch),
                             maps[2].encode(launch)};
    kernel.start(launch, {blocks.evaluate(launch.symbols), threads, cluster},
                 {encoded.data(), &encoded[1], &encoded[2]});
  };
  return std::make_unique<GeneratedKernel>(
      target, region,
      KernelPlan{problem.source(header, entry), run, static_cast<int>(layout.total)});
}

}  // namespace

std::unique_ptr<Tactic> make_mma_attention_tactic(Target& target) {
  return std::make_unique<PlainTactic<Target&, offer_mma_attention, make_mma_attention>>(
      "mma_attention", target);
}
std::unique_ptr<Tactic> make_wgmma_attention_tactic(Target& target) {
  return std::make_unique<PlainTactic<Target&, offer_wgmma_attention, make_wgmma_attention>>(
      "wgmma_attention", target);
}

std::unique_ptr<Kernel> make_row_attention(Target& target, const Region& region) {
  constexpr int kWarps = 8;
  const MatrixShape shape(region);
  ProblemWriter problem(region);
  describe_attention(problem, region, kWarps, true);
  const KernelSource source = problem.source(
      "attention_rows.cuh", entry_point("run", 32 * kWarps, 0, "attend_one_query<Problem>(a);"));
  return make_plain_kernel(target, region, source, shape.batches * shape.rows, 32 * kWarps);
}

}  // namespace burnish::cuda
