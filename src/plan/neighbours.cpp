#include "plan/neighbours.h"

#include <algorithm>
#include <map>
#include <utility>

#include "plan/candidates.h"
#include "support/log.h"

namespace burnish {
namespace {

/// How many steps on each side are timed too.
constexpr int kNeighbours = 2;
/// What a finalist must save, as a share of the step's time alone. Less may be noise.
constexpr double kClearSaving = 0.015;
/// A choice changes what is best for the steps before it too.
constexpr int kSweeps = 2;

class Neighbourhoods {
 public:
  Neighbourhoods(std::span<Finalists> all, TrialEquipment& equipment) : equipment_(equipment) {
    for (Finalists& each : all) {
      for (const StepUse& use : each.problem->steps) {
        if (use.at_opt_sizes) at_[{use.profile, use.step->id}] = &each;
      }
    }
  }

  void choose(Finalists& own) {
    const std::vector<const Finalists*> stretch = stretch_round(*own.problem);
    const auto others =
        map_items(stretch, [&](const Finalists* each) { return each == &own ? 0 : each->winner; });
    if (stretch.size() < 2 || std::exchange(timed_with_[&own], others) == others) return;
    std::map<const Finalists*, Trial> trials;
    for (const Finalists* each : stretch)
      trials.try_emplace(each, equipment_, each->problem->region, trials.size());

    std::vector<double> times;
    std::string listed;
    for (const auto& [choice, kernel] : own.kernels) {
      times.push_back(Trial::milliseconds_in_turn(map_items(stretch, [&](const Finalists* each) {
        return Trial::Turn{&trials.at(each),
                           each == &own ? kernel : each->kernels[each->winner].second};
      })));
      listed += text("\n  {:9.2f} us  {}", times.back() * 1000, choice.str());
    }
    log_at(Severity::verbose, "timed {} in a stretch of {} steps:{}", own.problem->region.name,
           stretch.size(), listed);
    const auto best = std::ranges::min_element(times);
    if (times[own.winner] - *best > kClearSaving * own.milliseconds)
      own.winner = best - times.begin();
  }

 private:
  /// The steps round its middle use, which in a stack of equal blocks is like most others.
  std::vector<const Finalists*> stretch_round(const PosedProblem& problem) const {
    std::vector<StepUse> uses = problem.steps;
    std::erase_if(uses, [](const StepUse& use) { return !use.at_opt_sizes; });
    const StepUse& use = uses[uses.size() / 2];
    const int middle = use.step->id;
    int first = middle;
    while (first > middle - kNeighbours && at_.contains({use.profile, first - 1})) --first;
    std::vector<const Finalists*> stretch;
    for (int id = first; id <= middle + kNeighbours && at_.contains({use.profile, id}); ++id)
      stretch.push_back(at_.at({use.profile, id}));
    return stretch;
  }

  TrialEquipment& equipment_;
  /// By profile and step id.
  std::map<std::pair<const SizeProfile*, int>, const Finalists*> at_;
  /// The winners of the other steps in its stretch, when it was last timed.
  std::map<const Finalists*, std::vector<size_t>> timed_with_;
};

}  // namespace

void choose_among_neighbours(std::span<Finalists> all, TrialEquipment& equipment) {
  Neighbourhoods neighbourhoods(all, equipment);
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (Finalists& each : all) {
      try {
        if (each.kernels.size() > 1) neighbourhoods.choose(each);
      } catch (const Error& error) {
        give_up_trial(*equipment.stream, "a stretch of steps", each.problem->region.name, error);
      }
    }
  }
}

}  // namespace burnish
