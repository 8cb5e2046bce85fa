// An image's copy, its first convolution and their pooling in one kernel, kernels/stem.cuh.
#include <algorithm>

#include "cuda/tactics/ranking.h"
#include "cuda/tactics/stem_form.h"
#include "cuda/tactics/tactics.h"

namespace burnish::cuda {
namespace {

struct StemTiling {
  /// The rows of the result that a warpgroup takes at once.
  int64_t band = 0;
  int64_t warpgroups = 1;
  int64_t blocks_per_sm = 1;

  Fields fields() {
    return {{"band", &band}, {"warpgroups", &warpgroups}, {"blocks_per_sm", &blocks_per_sm}};
  }
};

class StemWork {
 public:
  StemWork(const Chain& chain, const Syntax& syntax)
      : form(StemForm::of(chain).value()),
        conv(chain.renumbered(1)),
        conv_writer(conv, conv.run, syntax),
        pools(chain.links.size() == 3),
        columns(conv.padded_columns(conv.group())),
        weight_bytes(columns * conv.depth_bytes) {
    const int widest = ((64 - form.across.window) / form.across.stride) + 1;
    strips = ceil_div(form.across.outputs, widest);
    strip_columns = ceil_div(form.across.outputs, strips);
    windows = form.across.span(static_cast<int>(strip_columns));
    plane_units = windows + ((form.tap_units - 1) / form.planes);
  }

  int64_t patch_rows(int64_t band) const {
    return form.down.span(static_cast<int>(band)) + form.taps - 1;
  }
  int64_t patch_bytes(int64_t band) const {
    return patch_rows(band) * form.planes * plane_units * 16;
  }
  /// The windows of a strip's unused columns reach beyond its patch. Then comes a row to pool.
  int64_t line_at(int64_t band) const { return patch_bytes(band) + (int64_t{64} * 16); }
  int64_t group_bytes(int64_t band) const {
    return line_at(band) + (pools ? columns / conv.run * 64 * 16 : 0);
  }
  int64_t barrier_at() const { return weight_bytes + conv_writer.table_bytes(columns); }
  int64_t patches_at() const { return barrier_at() + 16; }
  int64_t shared_bytes(const StemTiling& tiling) const {
    return 1024 + patches_at() + (tiling.warpgroups * group_bytes(tiling.band));
  }
  Size pieces(int64_t band) const {
    return conv.region.outer[0] * strips * ceil_div(form.down.outputs, band);
  }

  /// The units of a window, in the order in which they lie in a patch: where, and which.
  std::vector<std::pair<int64_t, int64_t>> window_units() const {
    std::vector<std::pair<int64_t, int64_t>> units;
    for (int64_t unit = 0; unit < form.taps * form.tap_units; ++unit) {
      const int64_t within = unit % form.tap_units;
      const int64_t plane = (unit / form.tap_units * form.planes) + (within % form.planes);
      units.emplace_back((plane * plane_units) + (within / form.planes), unit);
    }
    std::ranges::sort(units);
    return units;
  }

  StemForm form;
  ProductLink conv;
  LinkWriter conv_writer;
  bool pools;
  int64_t columns;
  int64_t weight_bytes;
  int64_t strips = 0;
  /// A strip's columns of the result, and of the convolution.
  int64_t strip_columns = 0;
  int64_t windows = 0;
  int64_t plane_units = 0;
};

// In rows of the convolution. A warpgroup alone takes as long over each as this many do together.
double stem_cost(const StemWork& work, const StemTiling& tiling, const DeviceInfo& device) {
  constexpr double kLatency = 2.5;
  constexpr double kPatchRow = 0.4;
  constexpr double kPatch = 1.5;
  const int64_t on_each_sm = ceil_div(work.pieces(tiling.band).opt(), device.multiprocessors);
  const int64_t at_once = tiling.warpgroups * tiling.blocks_per_sm;
  const double piece = work.form.down.span(static_cast<int>(tiling.band)) + kPatch +
                       (kPatchRow * static_cast<double>(work.patch_rows(tiling.band)));
  return piece * (static_cast<double>(on_each_sm) +
                  (kLatency * static_cast<double>(ceil_div(on_each_sm, at_once))));
}

Candidates<StemTiling> stem_tilings(const StemWork& work, const DeviceInfo& device) {
  // Its sums, a row of results, the greatest so far, and the rest.
  const int64_t registers =
      (work.columns / 2) + (4 * work.columns / work.conv.run) + (device.family().wgmma ? 56 : 72);
  // Warpgroups, and blocks on each SM. With little shared memory, few can have long bands.
  std::vector<std::pair<int, int>> shapes{{1, 2}, {2, 2}, {3, 1}, {4, 1}, {5, 1}};
  if (!device.family().wgmma) shapes.insert(shapes.end(), {{2, 1}, {1, 1}});
  std::vector<std::pair<double, StemTiling>> estimates;
  for (const int64_t band : {1, 2, 3, 4, 5, 7, 8, 10, 14, 16}) {
    for (const auto& [warpgroups, blocks] : shapes) {
      const StemTiling tiling{band, warpgroups, blocks};
      if ((band == 1 || band <= work.form.down.outputs) && registers * warpgroups * blocks <= 512 &&
          work.shared_bytes(tiling) <= device.shared_bytes_each(blocks))
        estimates.emplace_back(stem_cost(work, tiling, device), tiling);
    }
  }
  const auto kind = [](const StemTiling& tiling) { return tiling.warpgroups; };
  return {rank_with_variety(std::move(estimates), kind, 0.05)};
}

bool takes_stem(const Target& target, const Chain& chain) {
  return StemForm::of(chain) &&
         has_mma(target.info().family(), anchor_of(chain.links[1].region).inputs[0].type,
                 target.options);
}

Offer offer_stem(const Target& target, const Chain& chain) {
  const Syntax syntax(chain.outline());
  return stem_tilings(StemWork(chain, syntax), target.info()).offer(target.shortlist(4));
}

std::string axis_function(std::string_view name, const PoolingAxis& axis) {
  return text("  static INLINE constexpr PoolingAxis {}() {{ return {{{}, {}, {}, {}, {}}}; }}\n",
              name, axis.inputs, axis.outputs, axis.window, axis.stride, axis.pad);
}

std::unique_ptr<Kernel> make_stem(Target& target, const Chain& chain, const Config& config) {
  const Region outline = chain.outline();
  ProblemWriter problem(outline);
  const StemWork work(chain, problem.syntax());
  const StemTiling tiling = stem_tilings(work, target.info()).find(config);
  const ProductLink& conv = work.conv;

  const LinkWriter copy(copy_as_epilogue(chain.renumbered(0)),
                        static_cast<int>(16 / size_of(conv.left().type)), problem.syntax());
  problem.add(copy.plain("Copy"));
  const bool has_wgmma = target.info().family().wgmma;
  problem.add(work.conv_writer.product("Conv", conv,
                                       {.columns = work.columns, .has_wgmma = has_wgmma},
                                       "  static constexpr int kRowBytes = 32;\n"));
  problem.flag("kWgmma", has_wgmma);
  if (work.pools) {
    const Link pooling = pooling_as_epilogue(chain.renumbered(2), conv.region);
    problem.add(LinkWriter(pooling, conv.run, problem.syntax()).plain("Pool"));
    problem.type("Pooled", stored_type(outline.operands[conv.output].type));
  }
  problem.add(axis_function("down", work.form.down) + axis_function("across", work.form.across));
  problem.size("images", conv.region.outer[0]);

  // Each instruction takes two units. Its descriptor has the first's place, and the way to the
  // other.
  WeightPiece weights{.columns = work.columns, .row_bytes = 32};
  std::string steps;
  const auto units = work.window_units();
  for (size_t i = 0; i < units.size(); ++i) {
    weights.words = joined(weights.words, words_in_order(16 * units[i].second, 16));
    if (i % 2 == 1) continue;
    steps += text("k == {} ? {} : ", i / 2,
                  units[i].first + ((units[i + 1].first - units[i].first) << 16));
  }
  problem.add(text("  static INLINE constexpr u32 step(int k) {{ return {}0; }}\n", steps));
  problem.constant("kSteps", std::ssize(units) / 2);
  problem.constant("kWarpgroups", tiling.warpgroups);
  problem.constant("kBandRows", tiling.band);
  problem.constant("kStripColumns", work.strip_columns);
  problem.constant("kWindows", work.windows);
  problem.constant("kPlanes", work.form.planes);
  problem.constant("kPlaneUnits", work.plane_units);
  problem.constant("kPatchRows", work.patch_rows(tiling.band));
  constexpr int kFetchRegisters = 48;
  problem.constant("kFillBatch",
                   std::min({int64_t{kFetchRegisters / std::max(copy.epilogue().row_registers, 8)},
                             ceil_div(work.patch_bytes(tiling.band), int64_t{128} * 16)}));
  problem.constant("kWeightBytes", work.weight_bytes);
  problem.constant("kTablesAt", work.weight_bytes);
  problem.constant("kBarrierAt", work.barrier_at());
  problem.constant("kPatchesAt", work.patches_at());
  problem.constant("kLineAt", work.line_at(tiling.band));
  problem.constant("kGroupBytes", work.group_bytes(tiling.band));
  const auto threads = static_cast<int>(128 * tiling.warpgroups);
  const std::string entry =
      entry_point("run", threads, static_cast<int>(tiling.blocks_per_sm),
                  "Stem<Problem, Arguments>(a, shared).run(weights);", ", const u8* weights");

  const int64_t most_blocks = target.info().multiprocessors * tiling.blocks_per_sm;
  const auto run = [=, pieces = work.pieces(tiling.band)](const GeneratedKernel& kernel,
                                                          const Launch& launch) {
    const int64_t count = pieces.evaluate(launch.symbols);
    if (count > INT32_MAX)
      throw Error("a tensor is too large for one kernel", "use smaller shapes");
    const unsigned char* packed = ChainKernel::weights_of(kernel);
    kernel.start(launch, {std::min(count, most_blocks), threads}, {&packed});
  };
  return std::make_unique<ChainKernel>(target, outline,
                                       KernelPlan{problem.source("stem.cuh", entry), run,
                                                  static_cast<int>(work.shared_bytes(tiling))},
                                       std::vector{conv}, std::vector{weights});
}

}  // namespace

std::unique_ptr<ChainTactic> make_stem_tactic(Target& target) {
  return std::make_unique<PlainChainTactic<Target&, takes_stem, offer_stem, make_stem>>(
      "chained_stem", target);
}

}  // namespace burnish::cuda
