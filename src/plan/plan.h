// A program made ready to run on one back end: kernels chosen, weights in place, memory laid out.
#pragma once

#include <algorithm>

#include "plan/arena.h"
#include "plan/tuner.h"

namespace burnish {

/// An input that an output updates, so that the two may lie at one address.
struct Alias {
  size_t input = 0;
  /// Whether a run that did so, and met an Overflow, can be made again from what it has left.
  bool is_repeatable = false;
};

struct Plan {
  std::shared_ptr<Backend> backend;
  /// What runs the steps that are `on_host`. Null if the back end is itself the host.
  std::shared_ptr<Backend> host;
  Program program;
  Tuning tuning;
  /// By buffer: the constants that a run reads. Others are null.
  std::vector<std::shared_ptr<const void>> constants;
  /// By step id: the temporary buffer that is its kernel's scratch memory, if it has any.
  std::vector<std::optional<int>> scratch;
  /// By step id: whether it may run beside the steps before it, back to the last that may not.
  std::vector<bool> joins_wave;
  /// By step id: whether the next step joins its wave.
  std::vector<bool> is_followed;
  /// By buffer: the positions of the steps that a temporary must outlast.
  std::vector<std::optional<Lifetime>> lifetimes;
  /// By buffer, then by profile. A temporary has none, and comes from a pool, if its size has no
  /// bound, if it is on the host, or if its memory passes to or from another buffer.
  std::vector<std::vector<size_t>> arena_offsets;
  /// For the profile that needs the most.
  size_t arena_bytes = 0;
  /// By output.
  std::vector<std::optional<Alias>> aliases;

  bool in_arena(size_t buffer) const { return !arena_offsets[buffer].empty(); }
  /// See Kernel::overwritable_operand and ComputeStep::copied.
  std::optional<int> overwritable_buffer(const ComputeStep& step) const {
    if (step.copied) return step.copied;
    const auto operand = tuning.steps[step.id].kernel->overwritable_operand();
    return operand ? std::optional(step.buffers[*operand]) : std::nullopt;
  }
};

Plan make_plan(Program program, std::shared_ptr<Backend> backend, const TuningRequest& request,
               std::shared_ptr<Backend> host = nullptr);

/// Where a step may overwrite a temporary that no later one reads, makes that and its result one.
void update_temporaries_in_place(Plan& plan);

/// Fills in `aliases`, once the steps are in their final order.
void find_aliases(Plan& plan);

/// Moves small steps up beside others that they do not depend on, and marks the waves.
void form_waves(Plan& plan);

/// Fills in `lifetimes`, `arena_offsets` and `arena_bytes`.
void lay_out_memory(Plan& plan, std::span<const SizeProfile> profiles);

/// Fills `plan.constants`, and lets kernels pack theirs. Weights go through one at a time, so that
/// little more than the finished ones is ever in memory.
void prepare_weights(Plan& plan);

/// Whether the two differ only in the weights that they hold on a GPU.
bool can_take_weights(const Plan& plan, const Plan& other);
/// Writes those over the weights of `plan`, at the same addresses. Nothing may be running it.
void take_weights(const Plan& plan, const Plan& other);

/// Kernels report a fault as this base plus a node's id.
constexpr int64_t fault_base(int step_id) { return (int64_t{step_id} + 1) << 32; }

/// The words of Launch::fault.
class StatusWords {
 public:
  explicit StatusWords(Backend& backend);
  int64_t* get() const { return words_.get(); }
  void clear() const { std::fill_n(get(), kCount, 0); }
  /// Throws the Error for what a kernel of `plan` has reported, if anything, and clears it.
  void raise(const Plan& plan) const;

 private:
  static constexpr int kCount = 2;
  std::shared_ptr<int64_t> words_;
};

}  // namespace burnish
