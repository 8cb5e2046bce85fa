// A bench on which the candidates for one region are checked and timed, on made-up data.
//
// A kernel can be checked only at sizes that give it work. A step's opt sizes may give it none,
// or be sizes that no run could have, at which its offsets stray from its operands: each symbol's
// opt value is chosen alone, even if a run would compute it from the others.
#pragma once

#include <map>

#include "plan/plan.h"
#include "plan/pool.h"
#include "plan/wave_order.h"

namespace burnish {

/// For each operand, bounds on the offsets that are used at the opt sizes. They need not be
/// tight.
std::vector<Range> offsets_reached(const Region& region);

/// Whether it can be tried at its opt sizes, however unlike a real run's they are, on operands
/// that cover `offsets_reached`.
bool suits_trial(const Region& region);

/// `region` with opt sizes that suit a trial, and with few of them changed, if any are found.
std::optional<Region> sized_for_trial(const Region& region);

/// What one trial leaves to the next, since a GPU's driver takes longer to allocate than a kernel
/// takes to be timed.
struct TrialEquipment {
  explicit TrialEquipment(Backend& device)
      : backend(device), stream(device.make_stream()), status(device) {}

  Backend& backend;
  std::unique_ptr<Stream> stream;
  StatusWords status;
  WaveOrder waves;
  /// By seat.
  std::map<size_t, GrowingBuffer> operands;
  GrowingBuffer scratch;
};

class Trial {
 public:
  /// Symbols take their opt values, at which the region must suit a trial. Trials that exist
  /// at once are for `milliseconds_in_turn`, and each needs a `seat` of its own.
  Trial(TrialEquipment& equipment, const Region& region, std::optional<size_t> seat = {});

  /// `region`, or as much of it as the back end can afford to compute by its generic tactic.
  static Region baseline_of(const Region& region, const Backend& backend);

  /// Takes the results of `kernel`, which may leave some elements unwritten, as right.
  void learn(Kernel& kernel);
  /// Throws an Error if `kernel` gives other results.
  void check(Kernel& kernel);
  /// For one launch of a kernel that has been checked.
  double milliseconds(const Kernel& kernel);

  struct Turn {
    Trial* trial;
    const Kernel* kernel;
  };
  /// For one launch of each, one after another. They must pack nothing.
  static double milliseconds_in_turn(std::span<const Turn> turns);

 private:
  /// One result of the baseline.
  struct Expected {
    /// NaN where anything will do.
    std::vector<double> numbers;
    int64_t checked = 0;
    /// Their root mean square.
    double typical = 0;
    /// The last result that passed. Most kernels give the same bits as others.
    Tensor accepted;

    /// Throws an Error if `result` is too far from these.
    void compare(const Tensor& result);
  };

  void make_up_operands();
  void make_up_mask();
  bool shares_memory() const;
  /// A block of each size, none of them initialised.
  std::vector<char*> allocate(std::span<const size_t> sizes);
  std::vector<Tensor> results_of(Kernel& kernel);
  void launch(const Kernel& kernel, size_t round);
  double time_chain(const Kernel& kernel, size_t launches);

  TrialEquipment& equipment_;
  Backend& backend_;
  Stream& stream_;
  const Region& region_;
  size_t seat_;
  std::vector<int64_t> symbols_;
  std::vector<std::shared_ptr<void>> own_memory_;
  /// The sets of operands that timed launches take in turn. They differ in their copies of the
  /// weights.
  std::vector<std::vector<void*>> rounds_;
  /// How many launches are timed together. The first kernel settles it for all.
  size_t chain_ = 0;
  std::vector<Expected> expected_;
};

}  // namespace burnish
