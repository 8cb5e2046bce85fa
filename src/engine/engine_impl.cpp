#include "engine/engine_impl.h"

#include "support/error.h"

namespace burnish {

Engine::Impl::Impl(std::shared_ptr<const EngineState> first)
    : tensors(first->compiled->tensors),
      device(first->device),
      log(first->file.source.options.log),
      backend(first->backend),
      arena_bytes(first->arena_bytes()),
      state_(std::move(first)),
      current_(state_.get()) {}

std::shared_ptr<const EngineState> Engine::Impl::state() const {
  const TableLock lock;
  return state_;
}

// The old state is destroyed after the lock ends.
void Engine::Impl::replace(std::shared_ptr<const EngineState> state) const {
  const TableLock lock;
  if (!state_->missing.empty()) arena_bytes = state->arena_bytes();
  state_.swap(state);
  current_ = state_.get();
}

bool Engine::Impl::was_lost_in_fork() const {
  return opened_at_depth_ != fork_depth() && !backend->uses_host_memory();
}

Backend& Engine::Impl::usable_backend() const {
  if (!was_lost_in_fork()) return *backend;
  throw Error("the engine is on a GPU, and this process is a fork of the one that opened it",
              "load engines only after forking, or start workers with the 'spawn' method");
}

void Engine::Impl::add_captured(const std::shared_ptr<const Compiled>& plan) const {
  const TableLock lock;
  std::erase_if(captured_, [&](const std::weak_ptr<const Compiled>& held) {
    return held.expired() || !(held.owner_before(plan) || plan.owner_before(held));
  });
  captured_.push_back(plan);
}

std::vector<std::shared_ptr<const Compiled>> Engine::Impl::captured() const {
  std::vector<std::shared_ptr<const Compiled>> plans;
  const TableLock lock;
  for (const std::weak_ptr<const Compiled>& held : captured_) {
    if (auto plan = held.lock()) plans.push_back(std::move(plan));
  }
  return plans;
}

}  // namespace burnish
