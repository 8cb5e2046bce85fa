// What imports, builds: a fast tactic that goes wrong in any way costs speed and nothing else.
#include "plan/tuner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <numeric>
#include <set>

#include "backend/chain_tactic.h"
#include "cpu/backend.h"
#include "cpu_regions.h"
#include "plan/problems.h"
#include "plan/trial.h"

namespace burnish {
namespace {

constexpr int64_t kRows = 40;
constexpr int64_t kColumns = 48;
constexpr int64_t kDepth = 24;

enum class Flaw : uint8_t {
  none,
  declines,
  cannot_be_made,
  cannot_load,
  cannot_pack,
  cannot_launch,
  wrong_numbers,
  wrong_last_row,
  writes_nothing,
  needs_much_scratch,
  ruins_the_device,
  delays_the_next,
};

/// The time that the kernels being measured claim to have taken.
double claimed_milliseconds = 0;
/// The kernel launched last, if any other that follows it is slower.
const Kernel* in_the_way = nullptr;
bool device_is_ruined = false;
/// The opt number of rows of each region that a kernel was made for.
std::set<int64_t> rows_made_for;
/// By the product's depth.
std::map<int64_t, std::set<std::string>> fast_configs_made;

class FlawedKernel : public Kernel {
 public:
  FlawedKernel(std::unique_ptr<Kernel> right, Flaw flaw, double time)
      : right_(std::move(right)), flaw_(flaw), time_(time) {
    fail_if(Flaw::cannot_be_made);
  }

  void load() override { fail_if(Flaw::cannot_load); }
  Size scratch_bytes() const override { return flaw_ == Flaw::needs_much_scratch ? 1 << 20 : 0; }
  bool can_overlap() const override { return true; }

  void pack(std::span<void* const> operands, Stream& stream) override {
    fail_if(Flaw::cannot_pack);
    right_->pack(operands, stream);
  }

  void launch(const Launch& launch) const override {
    fail_if(Flaw::cannot_launch);
    claimed_milliseconds += time_ + (in_the_way != nullptr && in_the_way != this ? 3 : 0);
    in_the_way = flaw_ == Flaw::delays_the_next ? this : nullptr;
    device_is_ruined |= flaw_ == Flaw::ruins_the_device;
    if (flaw_ != Flaw::writes_nothing) right_->launch(launch);
    const std::span result(static_cast<float*>(launch.operands.back()), kRows * kColumns);
    if (flaw_ == Flaw::wrong_numbers) std::ranges::reverse(result);
    if (flaw_ == Flaw::wrong_last_row) std::ranges::fill(result.last(kColumns), 0);
  }

 private:
  void fail_if(Flaw flaw) const {
    if (flaw_ == flaw) throw Error("it was made to fail");
  }

  std::unique_ptr<Kernel> right_;
  Flaw flaw_;
  double time_;
};

/// Each of its configs is slower than the one before, and all are faster than the generic tactic.
class FlawedTactic : public Tactic {
 public:
  FlawedTactic(std::string name, Tactic& right, std::vector<Flaw> flaws, double time)
      : name_(std::move(name)), right_(right), flaws_(std::move(flaws)), time_(time) {}

  std::string_view name() const override { return name_; }

  Offer offer(const Region& /*region*/) override {
    if (flaws_[0] == Flaw::declines) return Offer::decline("it was made to");
    Offer offer;
    offer.is_long_shot = name_ == "long_shot";
    for (int64_t i = 0; i < std::ssize(flaws_); ++i) offer.configs.push_back({std::to_string(i)});
    return offer;
  }

  std::unique_ptr<Kernel> make(const Region& region, const Config& config) override {
    rows_made_for.insert(region.outer[0].opt());
    if (name_ == "fast")
      fast_configs_made[region.anchor->inputs[0].dim(-1).opt()].insert(config.name);
    const int number = std::stoi(config.name);
    return std::make_unique<FlawedKernel>(right_.make(region, right_.offer(region).configs[0]),
                                          flaws_[number], time_ + (0.1 * number));
  }

 private:
  std::string name_;
  Tactic& right_;
  std::vector<Flaw> flaws_;
  double time_;
};

class ClaimingStream : public Stream {
 public:
  void copy(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void fill(void* to, uint8_t byte, size_t bytes) override { std::memset(to, byte, bytes); }
  void synchronize() override {
    if (device_is_ruined) throw Error("an illegal access");
  }
  double measure(const std::function<void()>& launches) override {
    claimed_milliseconds = 0;
    in_the_way = nullptr;
    launches();
    return claimed_milliseconds;
  }
};

class FlawedBackend : public Backend {
 public:
  explicit FlawedBackend(std::vector<Flaw> flaws) {
    device_is_ruined = false;
    Tactic& right = *cpu_->tactics().back();
    tactics_.push_back(std::make_unique<FlawedTactic>("fast", right, std::move(flaws), 1));
    tactics_.push_back(
        std::make_unique<FlawedTactic>("generic", right, std::vector{Flaw::none}, 100));
  }

  /// It is the fastest of all.
  void add_long_shot() {
    tactics_.insert(tactics_.end() - 1,
                    std::make_unique<FlawedTactic>("long_shot", *cpu_->tactics().back(),
                                                   std::vector{Flaw::none}, 0.5));
  }

  std::string description() const override { return "a flawed device"; }
  std::string target() const override { return "flawed"; }
  const Capabilities& capabilities() const override {
    static const Capabilities kOwn{};
    return kOwn;
  }
  std::shared_ptr<void> allocate(size_t bytes) override { return allocate_host(bytes); }
  std::shared_ptr<void> allocate_pinned(size_t bytes) override { return allocate_host(bytes); }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<ClaimingStream>(); }
  std::unique_ptr<Event> make_event() override { return cpu_->make_event(); }
  bool accepts(const Op& op, size_t position, const View& view, bool constant) const override {
    return cpu_->accepts(op, position, view, constant);
  }
  std::span<const std::unique_ptr<Tactic>> tactics() override { return tactics_; }
  // Too little for the whole product, so that the check samples it.
  int64_t checking_budget() const override { return 200 * kDepth; }

 private:
  std::shared_ptr<Backend> cpu_ = cpu::make_backend({});
  std::vector<std::unique_ptr<Tactic>> tactics_;
};

struct FlawedGpu : FlawedBackend {
  using FlawedBackend::FlawedBackend;
  const Capabilities& capabilities() const override { return own; }
  Capabilities own{.device_memory = true};
};

class RuinousChainTactic : public ChainTactic {
 public:
  std::string_view name() const override { return "chained"; }
  bool takes(const Chain& /*chain*/) const override { return true; }
  Offer offer(const Chain& /*chain*/) override { return {{Config{"0"}}}; }
  std::unique_ptr<Kernel> make(const Chain& chain, const Config& /*config*/) override {
    const auto kernels = map_items(chain.links, [&](const Link& link) {
      Tactic& right = *cpu_->tactics().back();
      return std::shared_ptr(right.make(link.region, right.offer(link.region).configs[0]));
    });
    return std::make_unique<FlawedKernel>(make_separate_steps(chain, kernels),
                                          Flaw::ruins_the_device, 1);
  }

 private:
  std::shared_ptr<Backend> cpu_ = cpu::make_backend({});
};

struct RuinousChains : FlawedBackend {
  RuinousChains() : FlawedBackend({Flaw::none}) {}
  std::span<const std::unique_ptr<ChainTactic>> chain_tactics() override { return {&own, 1}; }
  std::unique_ptr<ChainTactic> own = std::make_unique<RuinousChainTactic>();
};

ComputeStep product(const Size& rows, const Size& depth = kDepth) {
  ComputeStep step;
  Region& region = step.region;
  region.outer = {rows, kColumns};
  Anchor anchor{MatMul{}};
  for (const Shape& shape : {Shape{rows, depth}, Shape{depth, kColumns}}) {
    const int operand = cpu::add_operand(region, DataType::f32, element_count(shape));
    anchor.inputs.push_back({operand, DataType::f32, shape, row_major_offset(shape)});
  }
  region.anchor = anchor;
  cpu::add_result(region, RegionBuilder(region).add({.kind = Node::Kind::anchor}), DataType::f32);
  return step;
}

/// Of a fast tactic whose first config writes nothing, and whose second is right.
std::string choice_for(const ComputeStep& step) {
  FlawedBackend backend({Flaw::writes_nothing, Flaw::none});
  const ComputeStep* const steps = &step;
  return tune({&steps, 1}, 0, backend, {}).steps[0].choice.str();
}

Size size_with_opt(int64_t opt, int id = 0) { return Size::symbol(id, {0, kUnbounded}, opt); }

class Tuner : public testing::Test {
 protected:
  // That switch turns what is tested here into errors.
  Tuner() { unsetenv("BURNISH_STRICT"); }
  ~Tuner() override { setenv("BURNISH_STRICT", "1", 1); }

  /// Tunes, checks the winner's results, and remembers the choice.
  Choice choose(std::vector<Flaw> flaws, const TuningRequest& request = {}) {
    FlawedBackend backend(std::move(flaws));
    const ComputeStep* const step = &step_;
    const Tuning tuning = tune({&step, 1}, 0, backend, request);
    cpu::Dice dice(1);
    cpu::expect_as_reference(step_.region, *tuning.steps[0].kernel, dice, {});
    choices = tuning.choices;
    return tuning.steps[0].choice;
  }

  TimingCache choices;

 private:
  ComputeStep step_ = product(kRows);
};

const std::vector kFlaws = {Flaw::cannot_be_made, Flaw::cannot_load,   Flaw::cannot_pack,
                            Flaw::cannot_launch,  Flaw::wrong_numbers, Flaw::wrong_last_row,
                            Flaw::writes_nothing};

TEST_F(Tuner, TakesTheFastestCandidate) {
  const Choice choice = choose({Flaw::none, Flaw::none});
  EXPECT_EQ(choice.tactic, "fast");
  EXPECT_EQ(choice.config.name, "0");
}

TEST_F(Tuner, PassesOverAFlawedCandidateForTheNext) {
  for (const Flaw flaw : kFlaws) {
    const Choice choice = choose({flaw, Flaw::none});
    EXPECT_EQ(choice.tactic, "fast") << static_cast<int>(flaw);
    EXPECT_EQ(choice.config.name, "1") << static_cast<int>(flaw);
  }
}

TEST_F(Tuner, FallsBackOnTheGenericTactic) {
  EXPECT_EQ(choose({Flaw::declines}).tactic, "generic");
  for (const Flaw flaw : kFlaws) {
    EXPECT_EQ(choose({flaw}).tactic, "generic") << static_cast<int>(flaw);
    EXPECT_EQ(choose({flaw, flaw}).tactic, "generic") << static_cast<int>(flaw);
  }
}

TEST_F(Tuner, TriesALongShotOnlyAtHighLevelsOrWhereThereIsNothingElse) {
  const auto winner = [](Flaw flaw, int level) {
    FlawedBackend backend({flaw});
    backend.add_long_shot();
    const ComputeStep step = product(kRows);
    const ComputeStep* const steps = &step;
    return tune({&steps, 1}, 0, backend, {{.optimization_level = level}}).steps[0].choice.tactic;
  };
  EXPECT_EQ(winner(Flaw::none, 3), "fast");
  EXPECT_EQ(winner(Flaw::none, 4), "long_shot");
  EXPECT_EQ(winner(Flaw::declines, 3), "long_shot");
}

TEST_F(Tuner, CountsWhatABriefStepCostsItsNeighbours) {
  const auto first_choice = [](Flaw flaw, int64_t second_depth) {
    FlawedGpu backend({flaw, Flaw::none});
    const ComputeStep first = product(kRows);
    ComputeStep second = product(kRows, second_depth);
    second.id = 1;
    const std::array<const ComputeStep*, 2> steps{&first, &second};
    return tune(steps, 0, backend, {}).steps[0].choice.str();
  };
  EXPECT_EQ(first_choice(Flaw::delays_the_next, kDepth + 1), "fast[1]");
  EXPECT_EQ(first_choice(Flaw::none, kDepth + 1), "fast[0]");
  // Equal steps share a kernel, which is not in its own way.
  EXPECT_EQ(first_choice(Flaw::delays_the_next, kDepth), "fast[0]");
}

TEST_F(Tuner, StopsAtACandidateThatRuinsTheDevice) {
  try {
    choose({Flaw::none, Flaw::ruins_the_device, Flaw::none});
    FAIL();
  } catch (const Error& error) {
    EXPECT_TRUE(error.cause().starts_with("the device failed while fast[1] was tried for"));
    EXPECT_TRUE(error.cause().ends_with("an illegal access"));
  }
}

TEST_F(Tuner, NamesAChainThatRuinsTheDevice) {
  Program program;
  for (ComputeStep step : {product(kRows), product(kRows, kColumns)}) {
    // The first one's result is the second one's left operand.
    if (!program.buffers.empty()) program.buffers.pop_back();
    for (const Operand& operand : step.region.operands) {
      step.buffers.push_back(static_cast<int>(program.buffers.size()));
      program.buffers.push_back({Buffer::Kind::output, operand.type, operand.elements});
    }
    program.steps.emplace_back(std::move(step));
  }
  try {
    make_plan(std::move(program), std::make_shared<RuinousChains>(), {}, nullptr);
    FAIL();
  } catch (const Error& error) {
    EXPECT_TRUE(error.cause().starts_with("the device failed while chained[0] was tried for"));
  }
}

TEST_F(Tuner, ChecksAStepThatIsUsuallyEmpty) {
  EXPECT_EQ(choice_for(product(size_with_opt(0))), "fast[1]");
  EXPECT_EQ(choice_for(product(kRows, size_with_opt(0))), "fast[1]");
  EXPECT_EQ(choice_for(product(maximum(size_with_opt(1) - size_with_opt(1, 1) - 100, 0))),
            "fast[1]");
}

TEST_F(Tuner, ChecksAStepThatStraysFromItsOperandAtTheOptSizes) {
  for (const int64_t rows_away : {-100000, 100000}) {
    ComputeStep step = product(kRows);
    View& left = step.region.anchor.value().inputs[0];
    left.offset = left.offset + size_with_opt(1) * rows_away * kDepth;
    EXPECT_EQ(choice_for(step), "fast[1]");
  }
}

TEST_F(Tuner, ChecksAStepWhoseOperandIsSizedByAnotherSymbol) {
  ComputeStep step = product(size_with_opt(100000));
  step.region.operands[0].elements = size_with_opt(1, 1) * kDepth;
  EXPECT_EQ(choice_for(step), "fast[1]");
}

TEST(TrialSizes, ALargeTranspositionKeepsItsOptSizes) {
  const Size rows = size_with_opt(100000);
  Region region{.outer = {rows * 4096}};
  const Size flat = region.index_variables()[0];
  const int source = cpu::add_operand(region, DataType::f32, region.outer[0]);
  const Size offset = floor_mod(flat, rows) * 4096 + floor_div(flat, rows);
  cpu::add_result(region, RegionBuilder(region).load(source, offset), DataType::f32);
  EXPECT_TRUE(suits_trial(region));
  EXPECT_EQ(offsets_reached(region)[source].max, (int64_t{100000} * 4096) - 1);
}

TEST(Problems, AreMinorOnAGpuOnlyIfTheyAreInEveryProfile) {
  constexpr int64_t kMany = 1000000;
  const ComputeStep first = product(size_with_opt(kMany));
  const ComputeStep second = product(size_with_opt(1, 1), kDepth + 1);
  const auto minor_rows = [&](const Backend& backend, std::vector<SizeProfile> profiles) {
    Dims rows;
    for (const PosedProblem& problem :
         pose_problems(std::array{&first, &second}, 0, backend, {.profiles = profiles})) {
      if (problem.is_minor) rows.push_back(problem.region.outer[0].opt());
    }
    return rows;
  };
  EXPECT_EQ(minor_rows(FlawedGpu({Flaw::none}), {{}}), Dims{1});
  EXPECT_EQ(minor_rows(FlawedGpu({Flaw::none}), {{}, {.opt = {2, 1}}}), Dims{});
  EXPECT_EQ(minor_rows(FlawedBackend({Flaw::none}), {{}}), Dims{});
}

TEST_F(Tuner, GivesALargeBuildsCandidatesToWhatTakesMostOfARun) {
  constexpr int64_t kDistinct = 40;
  constexpr size_t kOffered = 8;
  std::vector<ComputeStep> steps;
  for (int64_t depth = 1; depth <= kDistinct; ++depth) steps.push_back(product(kRows, depth));
  steps.insert(steps.end(), 30, product(kRows, 1));
  for (int i = 0; i < std::ssize(steps); ++i) steps[i].id = i;
  const auto made_at = [&](int level, std::set<const ComputeStep*> outdone = {}) {
    fast_configs_made.clear();
    FlawedGpu backend(std::vector(kOffered, Flaw::none));
    tune(map_items(steps, [](const ComputeStep& step) { return &step; }), 0, backend,
         {.options = {.optimization_level = level}, .outdone = std::move(outdone)});
    return map_items(fast_configs_made, [](const auto& entry) { return entry.second.size(); });
  };
  const std::vector<size_t> usual = made_at(3);
  EXPECT_EQ(usual[0], kOffered);
  EXPECT_EQ(std::ranges::min(usual), 2U);
  EXPECT_EQ(std::reduce(usual.begin(), usual.end()), 3U * kDistinct);
  EXPECT_EQ(made_at(4), std::vector(kDistinct, kOffered));
  // The deepest of the others has the next largest share.
  EXPECT_GT(usual.back(), 2U);
  EXPECT_EQ(made_at(3, {&steps[kDistinct - 1]}).back(), 2U);
}

TEST_F(Tuner, TrustsNoFastTacticThatItCannotCheck) {
  EXPECT_EQ(choice_for(product(maximum(size_with_opt(1) - 1000000, 0))), "generic[0]");
}

TEST_F(Tuner, KeepsToTheWorkspaceLimit) {
  EXPECT_EQ(choose({Flaw::needs_much_scratch}).tactic, "fast");
  EXPECT_EQ(choose({Flaw::needs_much_scratch}, {{.workspace = 1000}}).tactic, "generic");
}

TEST_F(Tuner, ReusesAKnownChoiceWithoutTiming) {
  choose({Flaw::wrong_numbers, Flaw::none});
  EXPECT_EQ(choose({Flaw::none, Flaw::none}, {.known = choices}).config.name, "1");
}

TEST_F(Tuner, RecallsOnlyTheKernelsThatAPlanKeeps) {
  FlawedBackend backend({Flaw::none});
  const ComputeStep step = product(size_with_opt(kRows));
  const ComputeStep* const steps = &step;
  TuningRequest request{.profiles = {{.probes = {{1}, {400}}}}};
  rows_made_for.clear();
  request.known = tune({&steps, 1}, 0, backend, request).choices;
  EXPECT_TRUE(rows_made_for.contains(1) && rows_made_for.contains(400));

  rows_made_for.clear();
  request.may_compile = false;
  tune({&steps, 1}, 0, backend, request);
  EXPECT_EQ(rows_made_for, std::set<int64_t>{kRows});
}

TEST_F(Tuner, TunesEachProfileAtItsOwnSizes) {
  FlawedBackend backend({Flaw::none});
  const ComputeStep step = product(size_with_opt(kRows));
  const ComputeStep* const steps = &step;
  rows_made_for.clear();
  tune({&steps, 1}, 0, backend,
       {.profiles = {{.probes = {{1}}}, {.opt = {kRows + 1}, .probes = {{400}}}}});
  for (const int64_t rows : Dims{1, kRows, kRows + 1, 400})
    EXPECT_TRUE(rows_made_for.contains(rows)) << rows;
}

TEST_F(Tuner, ChoosesAgainIfAKnownChoiceNoLongerWorks) {
  for (const Flaw flaw : {Flaw::cannot_be_made, Flaw::cannot_load}) {
    choose({Flaw::none, Flaw::none});
    const TimingCache known = choices;
    EXPECT_EQ(choose({flaw, Flaw::none}, {.known = known}).config.name, "1");
    EXPECT_THROW(choose({flaw, Flaw::none}, {.known = known, .may_compile = false}), Error);
  }
}

}  // namespace
}  // namespace burnish
