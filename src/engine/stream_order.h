#pragma once

#include <algorithm>

#include "backend/backend.h"

namespace burnish {

/// The cudaStream_t handles of other streams, whose work must come before a context's next run.
class StreamOrder {
 public:
  /// Null is the default stream.
  void add(void* handle) {
    constexpr uintptr_t kLegacyStream = 1;
    if (handle == nullptr) handle = reinterpret_cast<void*>(kLegacyStream);
    if (std::ranges::count(handles_, handle) == 0) handles_.push_back(handle);
  }

  /// Has later work of `stream` wait for what they hold now, and forgets them.
  void apply(Backend& backend, Stream& stream) {
    void* const current = stream.handle();
    while (!handles_.empty()) {
      void* const other = handles_.back();
      handles_.pop_back();
      if (current == nullptr || other == current) continue;
      if (!event_) event_ = backend.make_event();
      stream.redirect(other);
      event_->record(stream);
      stream.redirect(current);
      event_->block(stream);
    }
  }

 private:
  std::vector<void*> handles_;
  std::unique_ptr<Event> event_;
};

}  // namespace burnish
