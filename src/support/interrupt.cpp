#include "support/interrupt.h"

#include <utility>

namespace burnish {
namespace {

thread_local const std::function<void()>* current_check = nullptr;

}  // namespace

void poll_interrupt() {
  if (current_check != nullptr && *current_check) (*current_check)();
}

InterruptScope::InterruptScope(const std::function<void()>& check)
    : outer_(std::exchange(current_check, &check)) {}

InterruptScope::~InterruptScope() { current_check = outer_; }

}  // namespace burnish
