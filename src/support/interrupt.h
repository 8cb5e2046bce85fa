// Lets a caller stop work that may never end, such as a model's loop.
#pragma once

#include <functional>

namespace burnish {

/// Calls this thread's check, if it has one, which may throw anything. Cheap enough for every
/// iteration of a loop. Not for use inside a parallel region or a stream capture.
void poll_interrupt();

/// Makes `check`, which may be empty, this thread's check until the scope ends.
class InterruptScope {
 public:
  explicit InterruptScope(const std::function<void()>& check);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  const std::function<void()>* outer_;
};

}  // namespace burnish
