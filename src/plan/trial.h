// A bench on which the candidates for one region are checked and timed, on made-up data.
//
// A kernel can be checked only at sizes that give it work. A step's opt sizes may give it none,
// or be sizes that no run could have, at which its offsets stray from its operands: each symbol's
// opt value is chosen alone, even if a run would compute it from the others.
#pragma once

#include "plan/plan.h"

namespace burnish {

/// For each operand, bounds on the offsets that are used at the opt sizes. They need not be
/// tight.
std::vector<Range> offsets_reached(const Region& region);

/// Whether it can be tried at its opt sizes, however unlike a real run's they are, on operands
/// that cover `offsets_reached`.
bool suits_trial(const Region& region);

/// `region` with opt sizes that suit a trial, and with few of them changed, if any are found.
std::optional<Region> sized_for_trial(const Region& region);

class Trial {
 public:
  /// Symbols take their opt values, at which the region must suit a trial.
  Trial(Backend& backend, Stream& stream, const Region& region);

  /// `region`, or as much of it as the back end can afford to compute by its generic tactic.
  static Region baseline_of(const Region& region, const Backend& backend);

  /// Takes the results of `kernel`, which may leave some elements unwritten, as right.
  void learn(Kernel& kernel);
  /// Throws an Error if `kernel` gives other results.
  void check(Kernel& kernel);
  /// For one launch of a kernel that has been checked.
  double milliseconds(const Kernel& kernel);

 private:
  void* made_up(const Operand& operand, const Range& offsets, const Tensor& seed);
  std::vector<Tensor> results_of(Kernel& kernel);
  void launch(const Kernel& kernel, size_t round);

  Backend& backend_;
  Stream& stream_;
  const Region& region_;
  std::vector<int64_t> symbols_;
  std::vector<std::shared_ptr<void>> memory_;
  /// A set of operands for each timed launch. They differ in their copies of the weights.
  std::vector<std::vector<void*>> rounds_;
  std::shared_ptr<void> scratch_;
  StatusWords status_;
  std::vector<Tensor> expected_;
};

}  // namespace burnish
