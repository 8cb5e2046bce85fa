#include "engine/bound_tensors.h"

#include <algorithm>

#include "cpu/backend.h"
#include "support/error.h"

namespace burnish {
namespace {

const std::shared_ptr<Backend>& host_backend() {
  static const std::shared_ptr<Backend> kBackend = cpu::make_backend({.optimization_level = 0});
  return kBackend;
}

size_t bytes_in(const TensorView& tensor) { return count_of(tensor.shape) * size_of(tensor.type); }

}  // namespace

bool BoundTensors::usable_in_place(const void* data, Location location, DataType type,
                                   bool waits) const {
  const size_t alignment = backend_.uses_host_memory() ? size_of(type) : 16;
  if (data == nullptr || reinterpret_cast<uintptr_t>(data) % alignment != 0) return false;
  return backend_.uses_host_memory() || location == Location::device ||
         transfers_.reaches(data, waits);
}

std::span<const void* const> BoundTensors::stage_inputs(bool waits) {
  addresses_.clear();
  uploads_.clear();
  for (Input& input : inputs) addresses_.push_back(stage(input, waits));
  transfers_.upload(uploads_);
  return addresses_;
}

const void* BoundTensors::stage(Input& input, bool waits) {
  const TensorView& tensor = input.tensor.value();
  if (usable_in_place(tensor.data, input.location, tensor.type, waits)) return tensor.data;
  const size_t bytes = bytes_in(tensor);
  // A copy within the host's memory waits for the stream.
  const bool pins = waits && input.location == Location::host && transfers_.shares_memory();
  void* staged = (pins ? input.pinned : input.staging).reserve(bytes, backend_, stream_, pins);
  if (input.location == Location::host) {
    uploads_.push_back({staged, tensor.data, bytes});
  } else {
    stream_.copy(staged, tensor.data, bytes);
  }
  return staged;
}

// A caller may feed an output straight back as an input, while later layers still read that.
bool BoundTensors::overlaps_an_input(const void* data, size_t bytes, const Input* except) const {
  const auto start = reinterpret_cast<uintptr_t>(data);
  return std::ranges::any_of(inputs, [&](const Input& input) {
    const auto other = reinterpret_cast<uintptr_t>(input.tensor->data);
    return &input != except && other < start + bytes && start < other + bytes_in(*input.tensor);
  });
}

void* BoundTensors::place_output(size_t position, const TensorInfo& info, size_t bytes, bool waits,
                                 std::optional<size_t> updated) {
  Output& output = outputs[position];
  if (output.data != nullptr && bytes > output.capacity) {
    throw Error(text("output '{}' takes {} bytes, but its buffer holds {}", info.name, bytes,
                     output.capacity),
                "give a larger buffer, or none");
  }
  output.bytes = bytes;
  void* destination = output.data;
  Location location = output.location;
  output.brought_to = nullptr;
  if (destination == nullptr && brings_outputs_to_host) {
    destination = output.brought_to =
        transfers_.gains_by_pinning(bytes)
            ? output.on_host.reserve_for_downloads(bytes, *host_backend(), stream_)
            : output.on_host.reserve(bytes, true, *host_backend(), stream_);
    location = Location::host;
  }
  const bool is_updated =
      updated && addresses_[*updated] == output.data && bytes_in(*inputs[*updated].tensor) == bytes;
  if (usable_in_place(destination, location, info.type, waits) &&
      !overlaps_an_input(destination, bytes, is_updated ? &inputs[*updated] : nullptr))
    return output.computed_at = destination;
  if (waits && destination != nullptr && location == Location::host && transfers_.shares_memory())
    return output.computed_at = output.pinned.reserve(bytes, backend_, stream_, true);
  return output.computed_at =
             output.staging.reserve(bytes, output.data == nullptr, backend_, stream_);
}

void BoundTensors::deliver_outputs(bool waits, const std::function<void()>& finish) {
  downloads_.clear();
  for (Output& output : outputs) {
    if (output.brought_to != nullptr && output.brought_to != output.computed_at)
      downloads_.push_back({output.brought_to, output.computed_at, output.bytes});
    if (output.data == nullptr || output.data == output.computed_at) continue;
    // A run can be repeated only while its inputs are whole.
    if (waits && overlaps_an_input(output.data, output.bytes)) finish();
    if (output.location == Location::host) {
      downloads_.push_back({output.data, output.computed_at, output.bytes});
    } else {
      stream_.copy(output.data, output.computed_at, output.bytes);
    }
  }
  transfers_.download(downloads_);
  // A copy to pinned memory is only queued.
  if (brings_outputs_to_host && !waits && !downloads_.empty()) stream_.synchronize();
}

bool BoundTensors::reclaim() {
  bool on_device = false;
  for (Output& output : outputs) {
    on_device |= output.staging.reclaim();
    output.on_host.reclaim();
  }
  return on_device;
}

void* BoundTensors::result(size_t position) const {
  const Output& output = outputs[position];
  if (output.data != nullptr) return output.data;
  return output.brought_to != nullptr ? output.brought_to : output.computed_at;
}

std::shared_ptr<void> BoundTensors::keep(size_t position, std::shared_ptr<Backend> backend) {
  Output& output = outputs[position];
  if (output.brought_to != nullptr) return output.on_host.share(host_backend());
  return output.staging.share(std::move(backend));
}

void BoundTensors::read(size_t position, void* host_data) {
  const HostTransfers::Copy copy{host_data, outputs[position].computed_at, outputs[position].bytes};
  transfers_.download({&copy, 1});
}

}  // namespace burnish
