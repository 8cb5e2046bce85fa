#pragma once

#include "burnish/burnish.h"
#include "engine/host_transfers.h"
#include "engine/output_memory.h"

namespace burnish {

/// The tensors that a caller has given a context, and their way to where kernels can use them and
/// back. `waits` says whether the call lasts until the run has ended.
class BoundTensors {
 public:
  struct Input {
    std::optional<TensorView> tensor;
    Location location = Location::device;
    GrowingBuffer staging;
    /// Takes its place for what comes from the host, where that shares its memory with the GPU.
    GrowingBuffer pinned;
  };

  struct Output {
    void* data = nullptr;
    size_t capacity = 0;
    Location location = Location::device;
    OutputMemory staging;
    /// Takes its place on the way to the host, where that shares its memory with the GPU.
    GrowingBuffer pinned;
    /// Where the last run computed it, and its size.
    void* computed_at = nullptr;
    size_t bytes = 0;
    /// Where it then went, if the caller wants outputs on the host and gave no buffer.
    void* brought_to = nullptr;
    OutputMemory on_host;
  };

  BoundTensors(Backend& backend, Stream& stream, size_t input_count, size_t output_count)
      : inputs(input_count), outputs(output_count), backend_(backend), stream_(stream) {}

  /// Where the run finds each input.
  std::span<const void* const> stage_inputs(bool waits);
  /// Where it is to write an output. That may be over the input numbered `updated`, and no other.
  void* place_output(size_t position, const TensorInfo& info, size_t bytes, bool waits,
                     std::optional<size_t> updated = {});
  /// Copies each output to where the caller wants it. `finish` ends the run, and may throw.
  void deliver_outputs(bool waits, const std::function<void()>& finish);

  /// Lets runs use the blocks that the caller has let go of. Returns whether any was the device's.
  bool reclaim();
  /// These are for the last run's outputs. The result of `keep` holds on to `backend`.
  void* result(size_t position) const;
  std::shared_ptr<void> keep(size_t position, std::shared_ptr<Backend> backend);
  void read(size_t position, void* host_data);

  std::vector<Input> inputs;
  std::vector<Output> outputs;
  bool brings_outputs_to_host = false;

 private:
  bool usable_in_place(const void* data, Location location, DataType type, bool waits) const;
  const void* stage(Input& input, bool waits);
  bool overlaps_an_input(const void* data, size_t bytes, const Input* except = nullptr) const;

  Backend& backend_;
  Stream& stream_;
  HostTransfers transfers_{backend_, stream_};
  std::vector<const void*> addresses_;
  std::vector<HostTransfers::Copy> uploads_;
  std::vector<HostTransfers::Copy> downloads_;
};

}  // namespace burnish
