#include "plan/tuner.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "plan/budget.h"
#include "plan/candidates.h"
#include "plan/neighbours.h"
#include "plan/problems.h"
#include "plan/time_sheet.h"
#include "plan/trial.h"
#include "support/debug.h"
#include "support/error.h"
#include "support/log.h"

namespace burnish {
namespace {

/// A later tactic replaces the first that works only if it is this much faster at a step, and saves
/// this share of the whole plan's time.
constexpr double kClearWin = 1.03;
constexpr double kWorthwhileSaving = 0.01;
/// Those that are timed again between their neighbours: at most so many, and so much slower alone.
constexpr size_t kMostRunnersUp = 5;
constexpr double kRunnerUpLag = 1.35;

struct Candidate {
  Choice choice;
  std::unique_ptr<Kernel> kernel;
  double milliseconds = 0;
};

struct Problem : PosedProblem {
  /// Once picked: the best of the first tactic that works, then any clearly faster of another.
  std::vector<Candidate> candidates;
  /// The next best of the first tactic, if the problem is brief.
  std::vector<Candidate> runners_up;
  std::unique_ptr<Kernel> baseline;

  bool has_neighbours(const Candidate& candidate) const {
    return is_brief && candidate.kernel->can_overlap() && !packs_any(*candidate.kernel, region);
  }

  void add_runner_up(Candidate candidate) {
    if (!has_neighbours(candidate)) return;
    const auto place =
        std::ranges::upper_bound(runners_up, candidate.milliseconds, {}, &Candidate::milliseconds);
    runners_up.insert(place, std::move(candidate));
    if (runners_up.size() > kMostRunnersUp) runners_up.pop_back();
  }
};

/// A kernel of one step, and the amounts of work and the profiles in which it won.
struct Winner {
  Choice choice;
  std::vector<std::pair<int64_t, const SizeProfile*>> works;
  std::unique_ptr<Kernel> kernel;
};

TunedStep assemble(const ComputeStep& step, std::vector<Winner> winners) {
  if (winners.size() == 1) return {winners[0].choice, std::move(winners[0].kernel)};
  const Size work = work_of(step.region);
  TunedStep tuned{winners[0].choice};
  std::vector<SizedKernel> kernels;
  for (Winner& winner : winners) {
    const std::shared_ptr<Kernel> kernel = std::move(winner.kernel);
    for (const auto& [amount, profile] : winner.works) {
      kernels.push_back(sized_kernel(kernel, amount, step.region, *profile));
      if (amount == work.opt() && profile->opt.empty()) tuned.choice = winner.choice;
    }
  }
  tuned.kernel = choose_by_size(work, std::move(kernels));
  return tuned;
}

// Each further tactic in a plan may be a library to load, which takes a good part of a second.
void drop_marginal_rivals(std::vector<Problem>& problems) {
  double total = 0;
  std::map<std::string, double> savings;
  for (const Problem& problem : problems) {
    const auto uses = static_cast<double>(problem.steps.size());
    const Candidate& best = problem.candidates.back();
    total += uses * best.milliseconds;
    savings[best.choice.tactic] += uses * (problem.candidates[0].milliseconds - best.milliseconds);
  }
  for (Problem& problem : problems) {
    if (savings[problem.candidates.back().choice.tactic] < kWorthwhileSaving * total)
      problem.candidates.resize(1);
  }
}

class Tuner {
 public:
  Tuner(Backend& backend, const TuningRequest& request) : backend_(backend), request_(request) {}

  Tuning run(std::span<const ComputeStep* const> steps, size_t timed_from) {
    std::vector<Problem> problems =
        map_items(pose_problems(steps, timed_from, backend_, request_),
                  [](PosedProblem& posed) { return Problem{std::move(posed)}; });
    for (Problem& problem : problems) recall(problem);
    // If all are open, timing need not wait for kernels that the caller has made.
    if (problems.empty() || !first_to_recall_.empty()) compile();
    std::vector<Problem*> open;
    for (Problem& problem : problems) {
      load(problem);
      if (problem.candidates.empty()) open.push_back(&problem);
    }
    if (!open.empty()) solve(open, problems.size());
    Tuning tuning = winners_of(problems, steps);
    if (!open.empty()) log_at(Severity::verbose, "tuning took {}", times_.str());
    report("Timing tactics", problems.size(), problems.size());
    return tuning;
  }

 private:
  Tactic& generic() const { return *backend_.tactics().back(); }

  void report(std::string_view phase, size_t done, size_t total) const {
    if (request_.progress) request_.progress(phase, done, total);
  }

  // Kernels compile in the order in which they are made, so the first problems are timed while the
  // later ones' code is still compiling.
  void solve(std::span<Problem* const> open, size_t total) {
    plan_anew();
    const std::shared_ptr<void> compiling = backend_.compile_ahead();
    size_t listed = 0;
    for (Problem* problem : open) {
      report("Listing tactics", listed++, open.size());
      gather(*problem);
    }
    report("Listing tactics", listed, open.size());
    size_t done = total - open.size();
    for (Problem* problem : open) {
      report("Timing tactics", done++, total);
      pick(*problem);
    }
    compile();
    if (equipment_ && !debug::untimed() && !debug::skips_pass("neighbours"))
      consider_neighbours(open);
  }

  void consider_neighbours(std::span<Problem* const> open) {
    const auto charged = times_.charge("timing steps between their neighbours");
    std::vector<Problem*> brief;
    std::vector<Finalists> finalists;
    for (Problem* problem : open) {
      const Candidate& best = problem->candidates[0];
      if (problem->candidates.size() > 1 || !problem->has_neighbours(best)) continue;
      brief.push_back(problem);
      finalists.push_back({problem, {{best.choice, best.kernel.get()}}, best.milliseconds});
      for (const Candidate& other : problem->runners_up) {
        if (other.milliseconds <= kRunnerUpLag * best.milliseconds)
          finalists.back().kernels.emplace_back(other.choice, other.kernel.get());
      }
    }
    choose_among_neighbours(finalists, *equipment_);
    for (size_t i = 0; i < brief.size(); ++i) {
      if (const size_t winner = finalists[i].winner; winner > 0)
        std::swap(brief[i]->candidates[0], brief[i]->runners_up[winner - 1]);
    }
  }

  Tuning winners_of(std::vector<Problem>& problems, std::span<const ComputeStep* const> steps) {
    const auto charged = times_.charge("making the winners");
    drop_marginal_rivals(problems);
    Tuning tuning{.planned_anew = planned_anew_};
    tuning.steps.resize(steps.size());
    std::vector<std::vector<Winner>> winners(steps.size());
    for (Problem& problem : problems) {
      tuning.choices.set(problem.likeness, problem.candidates.back().choice);
      tuning.choices.set(problem.key, problem.candidates.back().choice);
      for (const StepUse& use : problem.steps) add_winner(winners[use.step->id], problem, use);
      problem = {};
    }
    for (const ComputeStep* step : steps)
      tuning.steps[step->id] = assemble(*step, std::move(winners[step->id]));
    return tuning;
  }

  std::unique_ptr<Kernel> make(const Problem& problem, const Choice& choice) const {
    const auto tactics = backend_.tactics();
    const auto tactic = std::ranges::find(tactics, choice.tactic, &Tactic::name);
    if (tactic == tactics.end()) throw Error("this release has no such tactic");
    return (*tactic)->make(problem.region, choice.config);
  }

  void add_winner(std::vector<Winner>& winners, Problem& problem, const StepUse& use) const {
    const Choice& choice = problem.candidates.back().choice;
    auto found = std::ranges::find(winners, choice, &Winner::choice);
    if (found == winners.end()) {
      problem.region.name = use.step->name();
      found = winners.insert(found, {choice, {}, make(problem, choice)});
      found->kernel->load();
    }
    found->works.emplace_back(work_of(problem.region).opt(), use.profile);
  }

  void plan_anew() {
    require_leave_to_compile(request_);
    planned_anew_ = true;
  }

  void compile() {
    if (backend_.needs_compiling()) plan_anew();
    backend_.compile(request_.progress);
  }

  static void reject(const Problem& problem, const Choice& choice, const Error& error) {
    pass_over(choice, problem.region.name, problem.region.str(), error);
  }

  /// The kernel is made at the sizes of `source`, which poses the same step as `problem`.
  void add_candidate(Problem& problem, Choice choice, const Problem& source) const {
    try {
      std::unique_ptr<Kernel> kernel = make(source, choice);
      const auto scratch = static_cast<size_t>(kernel->scratch_bytes().range().max);
      if (scratch > request_.options.workspace && choice.tactic != generic().name()) return;
      problem.candidates.push_back({std::move(choice), std::move(kernel)});
    } catch (const Error& error) {
      reject(problem, choice, error);
    }
  }

  // A step keeps one kernel for each choice, made at the first sizes that chose it. Its code may
  // differ at later sizes, and an engine does not save that.
  void recall(Problem& problem) {
    const Choice* choice = request_.known.find(problem.key);
    if (choice == nullptr && request_.reuses_similar)
      choice = request_.known.find(problem.likeness);
    if (choice != nullptr) {
      const auto first =
          first_to_recall_.try_emplace({problem.steps.back().step, choice->str()}, &problem);
      add_candidate(problem, *choice, *first.first->second);
    }
  }

  /// Leaves out the configs that are not worth their time to compile.
  void shorten(Offer& offer, const Tactic& tactic, const Problem& problem) {
    size_t most = offer.configs.size();
    if (!problem.at_opt_sizes()) most = (most * 2 + 1) / 3;
    // The tests must see every kernel.
    if (request_.options.optimization_level > kUsualLevel || debug::strict())
      return offer.configs.resize(most);
    if (problem.is_minor && problem.region.anchor) most = std::min(most, kMinorCandidates);
    if (offer.is_long_shot && !problem.candidates.empty()) most = 0;
    offer.configs.resize(most);
    // Its kernels compile quickly, and it does not rank them.
    if (&tactic == &generic()) return;
    std::vector<Config> kept;
    for (Config& config : offer.configs) {
      const std::tuple code(problem.steps[0].step, &tactic, config.name);
      if (kept.size() < problem.most_compiled) compiled_.insert(code);
      if (compiled_.contains(code)) kept.push_back(std::move(config));
    }
    offer.configs = std::move(kept);
  }

  void gather(Problem& problem) {
    const Region& region = problem.region;
    for (const auto& tactic : backend_.tactics()) {
      const bool is_generic = tactic.get() == &generic();
      if (!is_generic && !debug::allows_tactic(tactic->name())) continue;
      // The generic tactic has no chance against a real kernel for matrix work.
      const size_t enough = std::min<size_t>(2, problem.most_compiled);
      if (is_generic && region.anchor && problem.candidates.size() >= enough) break;
      const auto charged = times_.charge(text("listing {}", tactic->name()));
      Offer offer = tactic->offer(region);
      shorten(offer, *tactic, problem);
      if (problem.scrutiny == Scrutiny::uncheckable && !is_generic && !offer.configs.empty())
        offer = Offer::decline("no sizes were found at which to check it");
      if (!offer.declined.empty()) {
        log_at(Severity::verbose, "{} declines {}: {}", tactic->name(), problem.region.name,
               offer.declined);
      }
      const auto is_settled = [&] {
        return problem.scrutiny != Scrutiny::timed && !problem.candidates.empty();
      };
      for (const Config& config : offer.configs) {
        if (!is_settled()) add_candidate(problem, {std::string(tactic->name()), config}, problem);
      }
      if (is_settled()) break;
    }
    const bool has_choice =
        problem.candidates.size() > 1 ||
        (!problem.candidates.empty() && problem.candidates[0].choice.tactic != generic().name());
    if (problem.scrutiny >= Scrutiny::checked && has_choice) {
      // Unless it is a sample, one kernel checks the step at all of its sizes.
      const Region* first =
          first_to_check_.try_emplace(problem.steps[0].step, &region).first->second;
      const Region sample =
          backend_.checking_budget() == kUnbounded ? *first : Trial::baseline_of(region, backend_);
      problem.baseline = generic().make(sample, generic().offer(sample).configs.at(0));
    }
  }

  /// Drops the candidates that do not load.
  void load(Problem& problem) {
    const auto charged = times_.charge("waiting for code and loading it");
    std::erase_if(problem.candidates, [&](Candidate& candidate) {
      try {
        candidate.kernel->load();
        return false;
      } catch (const Error& error) {
        reject(problem, candidate.choice, error);
        return true;
      }
    });
    if (problem.baseline) problem.baseline->load();
  }

  void pick(Problem& problem) {
    load(problem);
    if (problem.baseline) keep_fastest(problem);
    if (!problem.baseline && !problem.candidates.empty()) problem.candidates.resize(1);
    problem.baseline.reset();
    if (!problem.candidates.empty()) return;

    const Choice fallback{std::string(generic().name()),
                          generic().offer(problem.region).configs.at(0)};
    problem.candidates.push_back({fallback, make(problem, fallback)});
    compile();
    // It has not been loaded.
    problem.is_brief = false;
  }

  Trial start_trial(const Problem& problem) {
    const auto charged = times_.charge("making up data and expected results");
    if (!equipment_) equipment_ = std::make_unique<TrialEquipment>(backend_);
    Trial trial(*equipment_, problem.region);
    try {
      trial.learn(*problem.baseline);
    } catch (const Error&) {
      require_working_device(*equipment_->stream, std::string(generic().name()),
                             problem.region.name);
      throw;
    }
    return trial;
  }

  void keep_fastest(Problem& problem) {
    Trial trial = start_trial(problem);
    std::vector<Candidate> fastest;
    std::string times;
    for (Candidate& candidate : problem.candidates) {
      const auto charged = times_.charge("trying " + candidate.choice.tactic);
      try {
        trial.check(*candidate.kernel);
        const double time =
            problem.scrutiny == Scrutiny::timed ? trial.milliseconds(*candidate.kernel) : 0;
        times += text("\n  {:9.2f} us  {}", time * 1000, candidate.choice.str());
        const bool rival = !fastest.empty() && fastest[0].choice.tactic != candidate.choice.tactic;
        const bool wins =
            fastest.empty() || (time < fastest.back().milliseconds &&
                                (!rival || time * kClearWin < fastest[0].milliseconds));
        if (wins) {
          // A fresh kernel keeps the code alive, without the trial's packed weights.
          if (packs_any(*candidate.kernel, problem.region))
            candidate.kernel = make(problem, candidate.choice);
          if (!rival && !fastest.empty()) problem.add_runner_up(std::move(fastest[0]));
          fastest.resize(rival ? 1 : 0);
          fastest.push_back({candidate.choice, std::move(candidate.kernel), time});
        } else if (!rival) {
          problem.add_runner_up({candidate.choice, std::move(candidate.kernel), time});
        }
      } catch (const Error& error) {
        require_working_device(*equipment_->stream, candidate.choice.str(), problem.region.name);
        reject(problem, candidate.choice, error);
      }
      candidate.kernel.reset();
    }
    log_at(Severity::verbose, "timed {} x {} {}:{}", problem.steps.size(), problem.region.name,
           format_shape(to_shape(opt_dims(problem.region.outer))), times);
    problem.candidates = std::move(fastest);
  }

  Backend& backend_;
  const TuningRequest& request_;
  std::unique_ptr<TrialEquipment> equipment_;
  TimeSheet times_;
  bool planned_anew_ = false;
  std::map<const ComputeStep*, const Region*> first_to_check_;
  /// The configs that a step has tried at any of its sizes, which are arguments of the same code.
  std::set<std::tuple<const ComputeStep*, const Tactic*, std::string>> compiled_;
  /// By step and choice.
  std::map<std::pair<const ComputeStep*, std::string>, const Problem*> first_to_recall_;
};

}  // namespace

bool packs_any(const Kernel& kernel, const Region& region) {
  return std::ranges::any_of(std::views::iota(0, static_cast<int>(region.operands.size())),
                             [&](int operand) { return kernel.packs(operand); });
}

Tuning tune(std::span<const ComputeStep* const> steps, size_t timed_from, Backend& backend,
            const TuningRequest& request) {
  return Tuner(backend, request).run(steps, timed_from);
}

}  // namespace burnish
