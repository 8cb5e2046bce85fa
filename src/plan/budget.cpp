#include "plan/budget.h"

#include <algorithm>

#include "backend/demand.h"

namespace burnish {
namespace {

constexpr double kMinorShare = 0.2;
constexpr double kLaunchBytes = 6e6;
constexpr double kBriefBytes = 12 * kLaunchBytes;

struct Budget {
  /// For all of a build's matrix work, unless that is too few for each problem's `average`.
  size_t total;
  size_t average;
  /// For one problem. A tactic seldom has more than `most`, so there the limit is lifted.
  size_t least;
  size_t most;
};
constexpr Budget kAtOptSizes{.total = 112, .average = 3, .least = 2, .most = 8};
/// About half of these cost nothing, since their step has compiled them already.
constexpr Budget kAtOtherSizes{.total = 340, .average = 1, .least = 1, .most = 6};

using Shares = std::vector<std::pair<PosedProblem*, double>>;

/// As the bytes that a GPU could move meanwhile. It only has to tell large steps from small ones.
double rough_time(const Region& region) {
  constexpr double kOperationsPerByte = 200;
  const Demand demand = demand_of(region, region.opt_symbols());
  return kLaunchBytes + std::max(demand.bytes, demand.operations / kOperationsPerByte);
}

bool is_brief(const Region& region) {
  constexpr int64_t kFewRows = 16;
  if (rough_time(region) > kBriefBytes) return false;
  if (!region.anchor || region.anchored_by<Conv>() != nullptr) return true;
  return is_matrix_work(region.anchor->op) && region.outer.size() > 1 &&
         region.outer.end()[-2].opt() > kFewRows;
}

/// How much of a run at a profile's opt sizes each of its steps takes.
class RunShares {
 public:
  explicit RunShares(std::span<PosedProblem* const> problems) {
    for (const PosedProblem* problem : problems) {
      const double time = problem->at_opt_sizes() ? rough_time(problem->region) : 0;
      for (const StepUse& use : problem->steps) {
        if (!use.at_opt_sizes) continue;
        steps_[{use.profile, use.step}] = time;
        totals_[use.profile] += time;
      }
    }
  }

  /// Of the problem's steps together, by profile.
  std::map<const SizeProfile*, double> of(const PosedProblem& problem) const {
    std::map<const SizeProfile*, double> shares;
    for (const StepUse& use : problem.steps) {
      const auto found = steps_.find({use.profile, use.step});
      if (found != steps_.end() && use.at_opt_sizes == problem.at_opt_sizes())
        shares[use.profile] += found->second / totals_.at(use.profile);
    }
    return shares;
  }

 private:
  std::map<std::pair<const SizeProfile*, const ComputeStep*>, double> steps_;
  std::map<const SizeProfile*, double> totals_;
};

void mark_minor(std::span<PosedProblem* const> problems, const RunShares& run) {
  std::map<const SizeProfile*, Shares> by_profile;
  for (PosedProblem* problem : problems) {
    problem->is_minor = problem->at_opt_sizes();
    if (!problem->is_minor) continue;
    for (const auto& [profile, share] : run.of(*problem))
      by_profile[profile].emplace_back(problem, share);
  }
  for (auto& [profile, shares] : by_profile) {
    std::ranges::stable_sort(shares, {}, &Shares::value_type::second);
    double so_far = 0;
    for (const auto& [problem, share] : shares) {
      so_far += share;
      if (so_far > kMinorShare) problem->is_minor = false;
    }
  }
}

// In the timings of real builds, one more candidate after n gains in proportion to 1 / n². A
// problem with no share gets the least, and the rest of its part of the budget is saved.
void spend(const Budget& budget, const Shares& shares) {
  Shares gains;
  size_t takers = 0;
  for (const auto& [problem, share] : shares) {
    problem->most_compiled = budget.least;
    if (share == 0) continue;
    ++takers;
    for (size_t n = budget.least; n < (problem->is_minor ? kMinorCandidates : budget.most); ++n)
      gains.emplace_back(problem, share / static_cast<double>(n * n));
  }
  if (takers == 0) return;
  std::ranges::stable_sort(gains, std::greater(), &Shares::value_type::second);
  const size_t total = std::max(budget.total * takers / shares.size(), budget.average * takers);
  gains.resize(std::min(gains.size(), total - (budget.least * takers)));
  for (const auto& [problem, gain] : gains) {
    if (++problem->most_compiled == budget.most) problem->most_compiled = SIZE_MAX;
  }
}

}  // namespace

void share_out_candidates(std::span<PosedProblem> problems,
                          const std::set<const ComputeStep*>& outdone) {
  std::vector<PosedProblem*> timed;
  for (PosedProblem& problem : problems) {
    if (problem.scrutiny == Scrutiny::timed) timed.push_back(&problem);
  }
  const RunShares run(timed);
  mark_minor(timed, run);
  Shares at_opt;
  Shares at_others;
  for (PosedProblem* problem : timed) {
    const auto& anchor = problem->region.anchor;
    problem->is_brief = problem->at_opt_sizes() && is_brief(problem->region);
    if (!anchor) continue;
    const auto is_outdone = [&](const StepUse& use) { return outdone.contains(use.step); };
    Shares& group = problem->at_opt_sizes() ? at_opt : at_others;
    double most = 0;
    for (const auto& [profile, share] : run.of(*problem)) most = std::max(most, share);
    group.emplace_back(problem, std::ranges::all_of(problem->steps, is_outdone) ? 0 : most);
  }
  spend(kAtOptSizes, at_opt);
  spend(kAtOtherSizes, at_others);
}

}  // namespace burnish
