#include "cli/refit.h"

#include "burnish/interop.h"
#include "burnish/refit.h"
#include "cli/console.h"

namespace burnish::cli {
namespace {

std::vector<std::string> weights_where(const Engine& engine, const auto& holds) {
  std::vector<std::string> names;
  for (const WeightInfo& info : list_weights(engine)) {
    if (std::invoke(holds, info)) names.push_back(info.name);
  }
  return names;
}

void time_refit(const Engine& engine) {
  const auto has_values = [](const WeightInfo& info) {
    return info.kind != WeightInfo::Kind::copy;
  };
  const NamedWeights own = read_weights(engine, weights_where(engine, has_values));
  const Clock::time_point start = Clock::now();
  refit(engine, own, {.scales = build_options(engine).scales});
  say("Engine refitted with its own {} weights in {:g} sec.", own.size(), seconds_since(start));
}

}  // namespace

void apply_refit_flags(const Engine& engine, const Options& options) {
  if (!options.refit_file.empty()) {
    RefitOptions how{.progress = progress_bar()};
    if (!options.calibration_cache.empty())
      how.scales = read_calibration_cache(options.calibration_cache);
    const Clock::time_point start = Clock::now();
    refit_from_file(engine, options.refit_file, how);
    say("Engine refitted from {} in {:g} sec.", options.refit_file, seconds_since(start));
  }
  if (options.time_refit) time_refit(engine);
  if (!options.dump_refit) return;
  for (const WeightInfo& info : list_weights(engine)) {
    say("Weight {}: {} {}{}", info.name, name_of(info.type), format_dims(info.shape),
        info.missing ? " (missing)" : "");
  }
}

void save_as_asked(const Engine& engine, const Options& options) {
  if (!options.strip_weights) return engine.save(options.save_engine);
  save_stripped(engine, options.save_engine, weights_where(engine, &WeightInfo::strippable));
}

}  // namespace burnish::cli
