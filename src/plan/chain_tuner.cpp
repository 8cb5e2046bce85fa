// Each chain is a problem at each size that it is tuned for, as a step is. Its verdict is a choice
// with the time that it saves, so a load comes to the same chains with nothing timed.
#include <algorithm>
#include <cmath>

#include "backend/chain_tactic.h"
#include "ir/control_steps.h"
#include "plan/candidates.h"
#include "plan/chains.h"
#include "plan/problems.h"
#include "plan/trial.h"
#include "support/debug.h"
#include "support/log.h"

namespace burnish {
namespace {

/// A chain is one step, so its links can join no waves of their own. It must win by this much.
constexpr double kClearChainWin = 1.02;
constexpr const char* kSeparate = "separate";

struct ChainProblem {
  Chain chain;
  /// Those of the first steps that pose it.
  std::vector<int> positions;
  std::string name;
  std::string likeness;
  bool at_opt_sizes = false;
  std::vector<Choice> offered;
  bool is_favourite = false;
  /// The last of its `opaque` numbers is the nanoseconds that it saves.
  Choice verdict{kSeparate};
  /// Keeps the winner's code alive.
  std::shared_ptr<Kernel> winner;

  bool is_won() const { return verdict.tactic != kSeparate && !verdict.config.opaque.empty(); }
  Choice choice() const {
    Choice result = verdict;
    if (is_won()) result.config.opaque.pop_back();
    return result;
  }
};

struct ChainUse {
  ChainProblem* problem = nullptr;
  const SizeProfile* profile = nullptr;
  int64_t work = 0;
  /// Null where the separate steps win.
  std::shared_ptr<Kernel> kernel;
};

/// Each with a kernel for each of its offers.
using OpenProblems = std::vector<std::pair<ChainProblem*, std::vector<std::shared_ptr<Kernel>>>>;

Chain sized_at(Chain chain, const Probe& probe) {
  for (Link& link : chain.links) link.region = with_opt(std::move(link.region), probe);
  return chain;
}

/// What a trial must know: which operands to make up, how far they are read, and which to compare.
Region bench_for(const Chain& chain) {
  const Region outline = chain.outline();
  Region bench{.operands = chain.outward_operands(),
               .anchor = chain.renumbered(chain.links.size() - 1).region.anchor};
  for (const Size& symbol : outline.symbols())
    bench.nodes.push_back({.kind = Node::Kind::index, .expression = symbol});
  int handed = -1;
  for (size_t i = 0; i < chain.links.size(); ++i) {
    const Link link = chain.renumbered(i);
    const std::vector<Range> reached = offsets_reached(link.region);
    for (int operand = 0; operand < std::ssize(reached); ++operand) {
      const int memory = operand == link.input ? handed : operand;
      const auto [least, most] = reached[operand];
      if (least >= 0 && most < outline.operands[operand].elements.opt()) continue;
      for (const int64_t offset : {least, most})
        bench.nodes.push_back({.kind = Node::Kind::load, .operand = memory, .expression = offset});
    }
    if (link.input >= 0) bench.operands[link.input].elements = 1;
    handed = link.output;
  }
  return bench;
}

class ChainTuner {
 public:
  ChainTuner(Plan& plan, const TuningRequest& request)
      : plan_(plan), backend_(*plan.backend), request_(request) {
    for (ChainOfSteps& found : find_chains(plan.program)) {
      const auto takes = [&](const auto& tactic) { return tactic->takes(found.chain); };
      if (std::ranges::none_of(backend_.chain_tactics(), takes)) continue;
      uses_.push_back(pose(found));
      chains_.push_back(std::move(found));
    }
  }

  void run(const StepTuner& tune_steps) {
    TuningRequest settled = request_;
    const bool has_open = recall_or_gather();
    if (has_open) {
      require_leave_to_compile(request_);
      // These take the longest to compile, so they go before the steps' kernels.
      const std::shared_ptr<void> compiling = backend_.compile_ahead();
      OpenProblems open = make_offers();
      settled.outdone = links_of_favourites();
      tune_steps(settled, {});
      try_offers(std::move(open));
      settled.known.merge(plan_.tuning.choices);
      settled.progress = nullptr;
    }
    // From here on a build does as a load will, and so keeps just the code that a load asks for.
    std::vector<size_t> chosen;
    bool planned_anew = has_open;
    for (bool is_loaded = false; !is_loaded;) {
      chosen = most_gainful(chains_, map_items(uses_, gain_of));
      if (make_kernels(chosen)) {
        tune_steps(settled, absorbed_steps(chosen));
        is_loaded = load_kernels(chosen);
      }
      if (!is_loaded) require_leave_to_compile(request_), planned_anew = true;
    }
    plan_.tuning.planned_anew |= planned_anew;
    for (const auto& [key, problem] : problems_) {
      plan_.tuning.choices.set(problem.likeness, problem.verdict);
      plan_.tuning.choices.set(key, problem.verdict);
    }
    if (!chosen.empty()) merge_steps(chosen);
  }

 private:
  const ComputeStep& step_at(int position) const {
    return std::get<ComputeStep>(plan_.program.steps[position]);
  }

  std::vector<ChainUse> pose(const ChainOfSteps& found) {
    const Region outline = found.chain.outline();
    const int level = request_.options.optimization_level;
    const std::string context = problem_context(backend_, request_.options);
    std::vector<ChainUse> uses;
    for (const SizeProfile& profile : request_.profiles) {
      const std::vector<Region> sizes = sizes_to_tune(outline, profile, level);
      for (const Region& sized : sizes) {
        Chain chain = sized_at(found.chain, sized.opt_symbols());
        const auto [entry, fresh] = problems_.try_emplace(digest(context + chain.str()));
        ChainProblem& problem = entry->second;
        if (fresh) {
          problem = {chain, found.positions, join(found.positions, " | ", [&](int position) {
                       return step_at(position).name();
                     })};
          for (Link& link : chain.links) link.region = without_float_constants(link.region);
          problem.likeness = digest("like " + context + chain.str());
        }
        problem.at_opt_sizes |= &sized == sizes.data();
        uses.push_back({&problem, &profile, work_of(sized).opt()});
      }
    }
    return uses;
  }

  /// Returns whether anything is to be tried.
  bool recall_or_gather() {
    for (auto& [key, problem] : problems_) {
      const Choice* known = request_.known.find(key);
      if (known == nullptr && request_.reuses_similar)
        known = request_.known.find(problem.likeness);
      if (known != nullptr) {
        problem.verdict = *known;
      } else if (std::ranges::all_of(problem.chain.links, suits_trial, &Link::region)) {
        gather(problem);
      }
    }
    // If a chain can be longer, that all but always pays, and its parts would be half of the
    // compiling. Its end is the better fallback, since the first link is the likeliest to lose.
    if (request_.options.optimization_level <= kUsualLevel) {
      shorten_parts([](const ChainOfSteps& found) { return found.positions.front(); }, 0);
      if (!debug::strict())
        shorten_parts([](const ChainOfSteps& found) { return found.positions.back(); }, 1);
    }
    return std::ranges::any_of(problems_,
                               [](const auto& entry) { return !entry.second.offered.empty(); });
  }

  /// Leaves `most` offers to a chain that has the same `end` as a longer one.
  void shorten_parts(int (*end)(const ChainOfSteps&), size_t most) {
    std::map<int, size_t> longest;
    for (size_t chain = 0; chain < chains_.size(); ++chain) {
      const ChainProblem& problem = *uses_[chain][0].problem;
      if (!problem.is_won() && problem.offered.empty()) continue;
      size_t& so_far = longest.try_emplace(end(chains_[chain]), chain).first->second;
      if (chains_[chain].positions.size() > chains_[so_far].positions.size()) so_far = chain;
    }
    std::set<const ChainProblem*> wanted;
    for (const auto& [position, chain] : longest) {
      for (const ChainUse& use : uses_[chain]) wanted.insert(use.problem);
    }
    for (size_t chain = 0; chain < chains_.size(); ++chain) {
      if (!longest.contains(end(chains_[chain]))) continue;
      for (const ChainUse& use : uses_[chain]) {
        std::vector<Choice>& offered = use.problem->offered;
        if (!wanted.contains(use.problem)) offered.resize(std::min(offered.size(), most));
      }
    }
  }

  void gather(ChainProblem& problem) const {
    for (const auto& tactic : backend_.chain_tactics()) {
      if (!debug::allows_tactic(tactic->name()) || !tactic->takes(problem.chain)) continue;
      Offer offer = tactic->offer(problem.chain);
      if (!problem.at_opt_sizes) offer.configs.resize((offer.configs.size() + 1) / 2);
      problem.is_favourite |= offer.is_favourite;
      if (!offer.declined.empty())
        log_at(Severity::verbose, "{} declines {}: {}", tactic->name(), problem.name,
               offer.declined);
      for (Config& config : offer.configs)
        problem.offered.push_back({std::string(tactic->name()), std::move(config)});
    }
  }

  std::set<const ComputeStep*> links_of_favourites() const {
    const auto is_favoured = [](const ChainUse& use) {
      return use.problem->is_favourite && !use.problem->offered.empty();
    };
    std::set<const ComputeStep*> steps;
    for (size_t chain = 0; chain < chains_.size(); ++chain) {
      if (!std::ranges::all_of(uses_[chain], is_favoured)) continue;
      for (const int position : chains_[chain].positions) steps.insert(&step_at(position));
    }
    return steps;
  }

  /// Null if it cannot be made.
  std::shared_ptr<Kernel> make(const ChainProblem& problem, const Choice& choice) const {
    try {
      const auto tactics = backend_.chain_tactics();
      const auto tactic = std::ranges::find(tactics, choice.tactic, &ChainTactic::name);
      if (tactic == tactics.end() || !(*tactic)->takes(problem.chain))
        throw Error("this release has no such tactic");
      std::shared_ptr<Kernel> kernel = (*tactic)->make(problem.chain, choice.config);
      const auto scratch = static_cast<size_t>(kernel->scratch_bytes().range().max);
      return scratch <= request_.options.workspace ? kernel : nullptr;
    } catch (const Error& error) {
      pass_over(choice, problem.name, problem.chain.str(), error);
      return nullptr;
    }
  }

  /// The plan keeps them.
  std::unique_ptr<Kernel> separate_steps_of(const ChainProblem& problem) const {
    return make_separate_steps(problem.chain, map_items(problem.positions, [&](int position) {
                                 Kernel* const kernel =
                                     plan_.tuning.steps[step_at(position).id].kernel.get();
                                 return std::shared_ptr<Kernel>(kernel, [](Kernel*) {});
                               }));
  }

  OpenProblems make_offers() {
    OpenProblems open;
    for (auto& entry : problems_) {
      ChainProblem& problem = entry.second;
      const auto made = [&](const Choice& choice) { return make(problem, choice); };
      if (!problem.offered.empty()) open.emplace_back(&problem, map_items(problem.offered, made));
    }
    return open;
  }

  void try_offers(OpenProblems open) {
    TrialEquipment equipment(backend_);
    size_t done = 0;
    for (auto& [problem, kernels] : open) {
      if (request_.progress) request_.progress("Timing chains", done++, open.size());
      keep_fastest(*problem, std::move(kernels), equipment);
    }
    if (request_.progress) request_.progress("Timing chains", done, open.size());
  }

  void keep_fastest(ChainProblem& problem, std::vector<std::shared_ptr<Kernel>> kernels,
                    TrialEquipment& equipment) const {
    const Region bench = bench_for(problem.chain);
    const std::unique_ptr<Kernel> separate = separate_steps_of(problem);
    std::unique_ptr<Trial> trial;
    auto rival = static_cast<double>(problem.chain.links.size());
    try {
      trial = std::make_unique<Trial>(equipment, bench);
      trial->learn(*separate);
      if (!debug::untimed()) rival = trial->milliseconds(*separate);
    } catch (const Error& error) {
      return give_up_trial(*equipment.stream, "a chain as separate steps", problem.name, error);
    }
    double least = rival / kClearChainWin;
    std::string times = text("\n  {:9.2f} us  {}", rival * 1000, kSeparate);
    for (size_t i = 0; i < kernels.size(); ++i) {
      const Choice& choice = problem.offered[i];
      if (!kernels[i]) continue;
      try {
        kernels[i]->load();
        trial->check(*kernels[i]);
        const double time = trial->milliseconds(*kernels[i]);
        times += text("\n  {:9.2f} us  {}", time * 1000, choice.str());
        if (time >= least) continue;
        least = time;
        problem.winner = kernels[i];
        problem.verdict = choice;
        problem.verdict.config.opaque.push_back(std::llround((rival - time) * 1e6));
      } catch (const Error& error) {
        require_working_device(*equipment.stream, choice.str(), problem.name);
        pass_over(choice, problem.name, problem.chain.str(), error);
      }
    }
    log_at(Severity::verbose, "timed the chain {} {}:{}", problem.name,
           format_shape(to_shape(opt_dims(problem.chain.outline().outer))), times);
  }

  // Runs that are larger than the opt one count as much as it does.
  static int64_t gain_of(const std::vector<ChainUse>& uses) {
    double gain = 0;
    for (const ChainUse& use : uses) {
      if (!use.problem->is_won()) continue;
      gain += static_cast<double>(use.problem->verdict.config.opaque.back()) *
              std::min(1.0, static_cast<double>(uses[0].work) / static_cast<double>(use.work));
    }
    return static_cast<int64_t>(std::clamp(std::ceil(gain), 0.0, 1e12));
  }

  // These two give a problem whose kernel fails back to the separate steps, and return false.

  bool make_kernels(std::span<const size_t> chosen) {
    for (std::vector<ChainUse>& uses : uses_) {
      for (ChainUse& use : uses) use.kernel.reset();
    }
    for (const size_t chain : chosen) {
      std::map<std::string, std::shared_ptr<Kernel>> by_choice;
      for (ChainUse& use : uses_[chain]) {
        if (!use.problem->is_won()) continue;
        std::shared_ptr<Kernel>& kernel = by_choice[use.problem->choice().str()];
        if (!kernel) kernel = make(*use.problem, use.problem->choice());
        use.kernel = kernel;
        if (kernel) continue;
        use.problem->verdict = {kSeparate};
        return false;
      }
    }
    return true;
  }

  bool load_kernels(std::span<const size_t> chosen) {
    for (const size_t chain : chosen) {
      std::set<const Kernel*> loaded;
      for (const ChainUse& use : uses_[chain]) {
        try {
          if (use.kernel && loaded.insert(use.kernel.get()).second) use.kernel->load();
        } catch (const Error& error) {
          pass_over(use.problem->choice(), use.problem->name, use.problem->chain.str(), error);
          use.problem->verdict = {kSeparate};
          return false;
        }
      }
    }
    return true;
  }

  bool always_wins(size_t chain) const {
    return std::ranges::all_of(uses_[chain],
                               [](const ChainUse& use) { return use.problem->is_won(); });
  }

  std::set<const Step*> absorbed_steps(std::span<const size_t> chosen) const {
    std::set<const Step*> absorbed;
    for (const size_t chain : chosen) {
      if (!always_wins(chain)) continue;
      for (const int position : chains_[chain].positions)
        absorbed.insert(&plan_.program.steps[position]);
    }
    return absorbed;
  }

  TunedStep assemble(size_t chain, const ComputeStep& whole) {
    const ChainOfSteps& found = chains_[chain];
    std::shared_ptr<Kernel> separate;
    if (!always_wins(chain)) {
      separate = make_separate_steps(found.chain, map_items(found.positions, [&](int position) {
                                       return std::shared_ptr<Kernel>(std::move(
                                           plan_.tuning.steps[step_at(position).id].kernel));
                                     }));
    }
    const auto kernels = map_items(uses_[chain], [&](const ChainUse& use) {
      return sized_kernel(use.kernel ? use.kernel : separate, use.work, whole.region, *use.profile);
    });
    return {uses_[chain][0].problem->choice(), choose_by_size(work_of(whole.region), kernels)};
  }

  void merge_steps(std::span<const size_t> chosen) {
    Program& program = plan_.program;
    std::set<int> dropped;
    for (const size_t chain : chosen) {
      const ChainOfSteps& found = chains_[chain];
      ComputeStep whole = step_for(found, program);
      whole.id = static_cast<int>(plan_.tuning.steps.size());
      plan_.tuning.steps.push_back(assemble(chain, whole));
      for (size_t i = 0; i + 1 < found.positions.size(); ++i) {
        const Link& link = found.chain.links[i];
        if (link.is_private && always_wins(chain))
          program.buffers[step_at(found.positions[i]).buffers[link.output]].elements = 0;
        dropped.insert(found.positions[i]);
      }
      program.steps[found.positions.back()] = std::move(whole);
    }
    std::vector<Step> kept;
    std::vector<int> new_position{0};
    for (int position = 0; position < std::ssize(program.steps); ++position) {
      if (!dropped.contains(position)) kept.push_back(std::move(program.steps[position]));
      new_position.push_back(static_cast<int>(kept.size()));
    }
    replace_steps(program, std::move(kept), new_position);
  }

  Plan& plan_;
  Backend& backend_;
  const TuningRequest& request_;
  /// Those that some tactic takes, and for each its problems, the one at its opt sizes first.
  std::vector<ChainOfSteps> chains_;
  std::vector<std::vector<ChainUse>> uses_;
  std::map<std::string, ChainProblem> problems_;
};

}  // namespace

void tune_with_chains(Plan& plan, const TuningRequest& request, const StepTuner& tune_steps) {
  if (plan.backend->chain_tactics().empty() || request.options.optimization_level == 0 ||
      debug::skips_pass("chains"))
    return tune_steps(request, {});
  ChainTuner(plan, request).run(tune_steps);
}

}  // namespace burnish
