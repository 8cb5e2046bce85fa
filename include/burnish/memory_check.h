// For frameworks whose weights may be written while an engine holds a copy of them.
#pragma once

#include "burnish/burnish.h"

namespace burnish {

/// Tells by checksums whether some memory still holds what it did. Any thread may use it.
///
/// A GPU's memory is read beside a run, on another stream, so that the two overlap. Streams are
/// cudaStream_t, where null is the default stream, and may be captured.
class BURNISH_API MemoryCheck {
 public:
  struct Stretch {
    /// It must stay allocated while it is checked.
    const void* address = nullptr;
    Location location = Location::host;
    /// What it should hold. Only the constructor reads this.
    std::span<const std::byte> contents;
  };

  /// `gpu` is needed only for stretches on the device.
  MemoryCheck(std::span<const Stretch> stretches, std::optional<int> gpu);

  /// Reads the host's stretches. Also false once any check on the GPU has found a change.
  bool is_unchanged() const;

  /// Starts the check of the GPU's stretches, as they are at this point of the stream. Call it
  /// before a run is queued: an idle GPU then reads them while the host is still busy with that.
  /// Returns whether the stream is idle, for `after_run`.
  bool before_run(void* stream) const;
  /// Call it once the run is queued. If the stream has no work left from before the run, this waits
  /// for the check, and says whether all is unchanged. Otherwise it returns true at once, and a
  /// change fills `outputs` with 0xFF after the run, which is NaN in each floating-point type.
  bool after_run(void* stream, std::span<const std::span<std::byte>> outputs, bool was_idle) const;
  /// Whether that has happened since this was last asked.
  bool take_spoiled() const;

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace burnish
