// The floor that always works: generated loops for any region, and a choice of schedules for them.
#include <algorithm>

#include "backend/pieces.h"
#include "cuda/codegen/printer.h"
#include "cuda/codegen/schedules.h"
#include "cuda/composites/composites.h"
#include "cuda/tactics/tactics.h"

namespace burnish::cuda {
namespace {

constexpr std::array kLoopEntries{"run", "run1", "run2", "run3", "run4", "run5", "run6", "run7"};
constexpr const char* kByPieces = "by_pieces";
/// Pieces are a launch each, which less work cannot repay.
constexpr int64_t kLeastPieceElements = int64_t{1} << 20;
constexpr int64_t kLongRow = int64_t{1} << 17;

bool is_loop_nest(const Region& region) {
  return !region.anchor || is_sum_of_products(region.anchor->op);
}

Region loop_nest(const Region& region) {
  const Region marked = with_fault_sites(region);
  return coalesce_loops(region.anchor ? expand_anchor(marked) : marked);
}

/// The parts of a large concatenation, as rivals of the one kernel in which every thread goes
/// through all of them. Nothing if there are none, or too many.
std::vector<Region> pieces_of(const Region& nest) {
  const int64_t elements = element_count(nest.outer).opt();
  if (!nest.reduced.empty() || elements < 2 * kLeastPieceElements) return {};
  const std::vector<Region> pieces = cut_at_guards(nest);
  const auto most = std::min(std::ssize(kLoopEntries), elements / kLeastPieceElements);
  if (pieces.size() < 2 || std::ssize(pieces) > most) return {};
  return map_items(pieces, coalesce_loops);
}

KernelPlan plan_of(std::vector<LoopLaunch> launches, const Syntax& syntax) {
  KernelPlan plan{.entries = {}};
  std::string code;
  for (LoopLaunch& each : launches) {
    const char* name = plan.entries.emplace_back(kLoopEntries.at(plan.entries.size()));
    code += entry_point(name, each.threads, 0, std::exchange(each.body, {}));
    plan.scratch_bytes = maximum(plan.scratch_bytes, each.scratch_bytes);
  }
  plan.source = syntax.source("prelude.cuh", code);
  plan.launch = [launches](const GeneratedKernel& kernel, const Launch& launch) {
    for (size_t i = 0; i < launches.size(); ++i) {
      kernel.start(launch, {launches[i].blocks.evaluate(launch.symbols), launches[i].threads}, {},
                   i);
    }
  };
  return plan;
}

/// A run's rows may be far longer than any that a kernel was timed at.
class SplitIfStarved : public Kernel {
 public:
  SplitIfStarved(Size starved, std::unique_ptr<Kernel> usual, std::unique_ptr<Kernel> split)
      : starved_(std::move(starved)), usual_(std::move(usual)), split_(std::move(split)) {}

  void load() override {
    usual_->load();
    split_->load();
  }
  Size scratch_bytes() const override { return split_->scratch_bytes(); }
  void launch(const Launch& launch) const override {
    (starved_.evaluate(launch.symbols) != 0 ? split_ : usual_)->launch(launch);
  }

 private:
  Size starved_;
  std::unique_ptr<Kernel> usual_;
  std::unique_ptr<Kernel> split_;
};

class GenericTactic : public Tactic {
 public:
  explicit GenericTactic(Target& target) : target_(target) {}

  std::string_view name() const override { return "generic"; }

  Offer offer(const Region& region) override {
    if (!is_loop_nest(region)) return {{Config{}}};
    const Region nest = loop_nest(region);
    Offer offer = schedules_for(nest, target_.info()).offer(target_.shortlist(5));
    if (!pieces_of(nest).empty()) offer.configs.push_back({kByPieces});
    return offer;
  }

  std::unique_ptr<Kernel> make(const Region& region, const Config& config) override {
    if (region.anchored_by<Attention>() != nullptr) return make_row_attention(target_, region);
    if (auto kernel = make_composite_kernel(target_, region)) return kernel;
    if (region.anchored_by<PluginCall>() != nullptr) return make_plugin_kernel(region, true);
    // Printing a tiled region takes milliseconds, and models repeat their layers.
    Written& written = written_[{region.str(), config.name}];
    if (written.usual.source.text.empty()) written = write(region, config);
    auto usual = std::make_unique<GeneratedKernel>(target_, region, written.usual);
    if (!written.split) return usual;
    return std::make_unique<SplitIfStarved>(
        written.starved, std::move(usual),
        std::make_unique<GeneratedKernel>(target_, region, *written.split));
  }

 private:
  struct Written {
    KernelPlan usual;
    /// For the runs in which `starved` is not 0.
    std::optional<KernelPlan> split;
    Size starved;
  };

  Written write(const Region& region, const Config& config) const {
    const DeviceInfo& device = target_.info();
    const Region nest = loop_nest(region);
    const Syntax syntax(region);
    if (config.name == kByPieces) {
      std::vector<LoopLaunch> launches;
      for (const Region& piece : pieces_of(nest))
        launches.push_back(write_loops(piece, schedules_for(piece, device).all[0], syntax)[0]);
      if (!launches.empty()) return {plan_of(launches, syntax)};
    }
    const Schedule schedule = schedules_for(nest, device).find(config);
    Written written{plan_of(write_loops(nest, schedule, syntax), syntax)};
    const Size length = element_count(nest.reduced);
    if (schedule.split_blocks > 0 || length.is_constant() || length.range().max < kLongRow)
      return written;
    if (const auto split = split_schedule_for(nest, device)) {
      written.starved = starves_gpu(nest, schedule, device);
      written.split = plan_of(write_loops(nest, *split, syntax), syntax);
    }
    return written;
  }

  Target& target_;
  std::map<std::pair<std::string, std::string>, Written> written_;
};

}  // namespace

std::unique_ptr<Tactic> make_generic_tactic(Target& target) {
  return std::make_unique<GenericTactic>(target);
}

}  // namespace burnish::cuda
