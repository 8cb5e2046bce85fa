#pragma once

#include <atomic>

#include "plan/pool.h"
#include "plan/schedule.h"
#include "plan/wave_order.h"

namespace burnish {

struct RunArguments {
  /// Those of the inputs are bound. The run binds the rest.
  std::span<int64_t> symbols;
  std::span<const void* const> inputs;
  /// Asked once for each output, as soon as its size is known.
  std::function<void*(size_t output, size_t bytes)> place_output;
  /// If given, receives the time that each layer took in all, and layers run one at a time.
  std::vector<double>* milliseconds = nullptr;
  /// Given if earlier runs may be unfinished: it waits for them and takes their faults. They share
  /// the status word, so until it has been called a fault there need not be this run's.
  std::function<void()> settle_earlier;
  /// One whose ranges hold the inputs' shapes. The arena is laid out for it.
  size_t profile = 0;
};

/// Runs a plan. It owns the memory that changes during a run.
///
/// The host runs ahead of the device. It follows jumps and does its own steps at once, but only
/// notes the device's, until it needs a result. What it has deferred is then replayed as one.
class Executor {
 public:
  /// Without an `arena`, it allocates its own.
  Executor(const Plan& plan, Stream& stream, std::shared_ptr<void> arena = nullptr);

  /// For later runs. Work that is already queued goes on using the old one.
  void set_arena(std::shared_ptr<void> arena);

  void run(const RunArguments& arguments);
  /// Throws if a kernel has met a bad index or an overflow since the last call. It does not wait.
  void raise_faults() { status_.raise(plan_); }
  void forget_faults() { status_.clear(); }

  bool use_graphs = true;

 private:
  void attach_plugins();
  void lay_out_for(size_t profile);
  void follow_schedule();
  void abandon_run();
  void run_segment(size_t task);
  void time_segment(const Segment& segment);
  void read_size(const ReadSizeStep& step);
  void extend(const ExtendStep& step);
  size_t jump(const BranchStep& step, size_t task);

  Pool& pool_of(int buffer);
  size_t bytes_of(int buffer) const;
  void place(int buffer, std::optional<int> donor = {});
  void release(int buffer);
  void await(int buffer);

  void launch(const ComputeStep& step, std::span<const int64_t> symbols,
              std::span<void* const> addresses);
  void launch_deferred();
  void flush();
  void synchronize();

  static inline std::atomic<int64_t> last_serial_ = 0;

  const Plan& plan_;
  Stream& stream_;
  /// Unique in the process. With the arena's address and profile, it ends each key of a replay.
  const int64_t serial_ = ++last_serial_;
  std::unique_ptr<Stream> host_stream_;
  const std::vector<Task> tasks_;
  std::shared_ptr<void> arena_;
  size_t profile_ = 0;
  StatusWords status_;
  Pool device_pool_;
  Pool host_pool_;
  /// By step id. Null except for plugins.
  std::vector<std::shared_ptr<OpRunner>> runners_;
  /// By step id. The others' sizes need not be fetched and worked out.
  std::vector<bool> may_be_empty_;
  const RunArguments* arguments_ = nullptr;

  /// By buffer. A buffer has no block if its memory is not a pool's.
  std::vector<void*> addresses_;
  std::vector<Pool::Block*> blocks_;
  /// Blocks of the host's that the device may still be using.
  std::vector<Pool::Block*> lent_;
  bool launched_ = false;
  /// Whether a fault can only be this run's.
  bool runs_alone_ = true;
  /// An empty step is not launched, so a later one may have to lead its wave.
  bool wave_has_begun_ = false;
  WaveOrder waves_;

  /// For each deferred segment: its task, the values of its symbols, and its moving addresses.
  std::vector<int64_t> deferred_;
  size_t deferred_steps_ = 0;
  std::vector<int64_t> deferred_symbols_;
  std::vector<void*> deferred_addresses_;

  // Kept so that a run allocates nothing.
  std::vector<void*> operands_;
  std::vector<int64_t> sizes_;
  std::vector<std::pair<void*, Pool::Block*>> handed_on_;
};

}  // namespace burnish
