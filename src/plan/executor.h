#pragma once

#include "plan/plan.h"

namespace burnish {

/// Memory of a back end that grows when more is asked of it, losing its contents.
class GrowingBuffer {
 public:
  /// Work on `stream` may still be using the old memory, so growing waits for it.
  void* reserve(size_t bytes, Backend& backend, Stream& stream);

 private:
  std::shared_ptr<void> memory_;
  size_t capacity_ = 0;
};

struct RunArguments {
  /// Those of the inputs are bound. The run binds the rest.
  std::span<int64_t> symbols;
  std::span<const void* const> inputs;
  /// Asked once for each output, as soon as its size is known.
  std::function<void*(size_t output, size_t bytes)> place_output;
  /// If given, receives each layer's time, and layers run one at a time.
  std::vector<double>* milliseconds = nullptr;
};

/// Runs a plan. It owns the memory that changes during a run.
class Executor {
 public:
  Executor(const Plan& plan, Stream& stream);

  void run(const RunArguments& arguments);
  /// Throws if a finished run met an index out of range.
  void raise_faults();

  bool use_graphs = true;

 private:
  /// Consecutive compute steps: they need nothing from the host, so they can be replayed as one.
  struct Segment {
    std::vector<const ComputeStep*> steps;
    /// What may differ from one run to the next.
    std::vector<int> symbols;
    std::vector<int> moving_buffers;
  };

  void add_to_segment(const ComputeStep& step);
  void run_segment(const Segment& segment, const RunArguments& arguments);
  void place(int buffer, const RunArguments& arguments);
  void launch(const ComputeStep& step, std::span<const int64_t> symbols);
  void read_size(const ReadSizeStep& step, std::span<int64_t> symbols);

  const Plan& plan_;
  Stream& stream_;
  std::vector<std::variant<Segment, const ReadSizeStep*, const CheckStep*>> schedule_;
  std::shared_ptr<void> arena_;
  std::shared_ptr<int64_t> fault_;
  std::vector<void*> addresses_;
  std::vector<GrowingBuffer> pool_;
  std::vector<void*> operands_;
  std::vector<int64_t> key_;
};

}  // namespace burnish
