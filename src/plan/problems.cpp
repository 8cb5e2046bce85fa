#include "plan/problems.h"

#include <algorithm>

#include "plan/budget.h"
#include "plan/candidates.h"
#include "plan/trial.h"

namespace burnish {

std::vector<Region> sizes_to_tune(const Region& region, const SizeProfile& profile, int level) {
  const bool is_first = profile.opt.empty();
  if (!is_first && (level == 0 || !is_worth_tuning_at(region, profile.opt))) return {};
  return regions_to_tune(is_first ? region : with_opt(region, profile.opt),
                         std::span(profile.probes).first(level > 1 ? profile.probes.size() : 0),
                         level > kUsualLevel ? 2 : 4);
}

bool PosedProblem::at_opt_sizes() const {
  return std::ranges::any_of(steps, &StepUse::at_opt_sizes);
}

std::vector<PosedProblem> pose_problems(std::span<const ComputeStep* const> steps,
                                        size_t timed_from, const Backend& backend,
                                        const TuningRequest& request) {
  const std::string context = problem_context(backend, request.options);
  std::vector<PosedProblem> problems;
  std::map<std::string, size_t> positions;
  const int level = request.options.optimization_level;
  for (size_t i = 0; i < steps.size(); ++i) {
    const bool timed = i >= timed_from && level > 0;
    const Region& own = steps[i]->region;
    const Region first = sized_for_trial(own).value_or(own);
    for (const SizeProfile& profile : request.profiles) {
      std::vector<Region> regions = sizes_to_tune(first, profile, timed ? level : 0);
      for (Region& region : regions) {
        const bool at_opt = &region == regions.data();
        const bool can_try = suits_trial(region);
        if (!can_try && !(at_opt && profile.opt.empty())) continue;
        const std::string key = digest(context + region.str());
        const auto [entry, fresh] = positions.try_emplace(key, problems.size());
        region.name = steps[i]->name();
        if (fresh) {
          PosedProblem& added = problems.emplace_back(PosedProblem{key, std::move(region)});
          added.likeness = digest("like " + context + without_float_constants(added.region).str());
        }
        PosedProblem& problem = problems[entry->second];
        problem.steps.push_back({steps[i], &profile, at_opt});
        const Scrutiny tried = timed ? Scrutiny::timed : Scrutiny::checked;
        if (level > 0)
          problem.scrutiny = std::max(problem.scrutiny, can_try ? tried : Scrutiny::uncheckable);
      }
    }
  }
  if (!backend.uses_host_memory()) share_out_candidates(problems, request.outdone);
  return problems;
}

}  // namespace burnish
