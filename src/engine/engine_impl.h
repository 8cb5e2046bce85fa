#pragma once

#include <atomic>

#include "engine/compile.h"
#include "engine/front_end.h"
#include "support/fork.h"

namespace burnish {

/// An engine with one set of weights. A refit makes another.
struct EngineState {
  /// The same engine from another source, with this one's choices and kernels.
  std::shared_ptr<const EngineState> with(EngineSource source, const Progress& progress) const;

  /// What takes over once `failed` has overflowed: a plan that another context has made since, or
  /// else a new one with that node in fp32. Any thread may call it.
  std::shared_ptr<const Compiled> widen(const Compiled& failed, const Overflow& overflow) const;
  /// The last of those, or else `compiled`.
  std::shared_ptr<const Compiled> latest() const;
  /// What a caller must give for the arena.
  size_t arena_bytes() const;
  std::vector<LayerInfo> layers() const;

  EngineFile file;
  Device device;
  std::shared_ptr<Backend> backend;
  std::shared_ptr<const Compiled> compiled;
  bool may_replan = true;
  /// The weights that the file was stripped of. With any, `compiled` only describes the engine.
  std::vector<std::string> missing;
  mutable ForkSafeMutex widening;
  mutable std::shared_ptr<const Compiled> widened;
};

struct Engine::Impl {
  explicit Impl(std::shared_ptr<const EngineState> first);
  static const Impl& of(const Engine& engine) { return *engine.impl_; }
  static Engine wrap(std::shared_ptr<const EngineState> state) {
    return Engine(std::make_shared<const Impl>(std::move(state)));
  }

  /// Its work is ordered with that of all else on `stream`, which is of the same device.
  static Context create_context(const Engine& engine, std::shared_ptr<Stream> stream);

  std::shared_ptr<const EngineState> state() const;
  /// Quick enough for every run.
  bool is_current(const EngineState& state) const { return current_ == &state; }
  void replace(std::shared_ptr<const EngineState> state) const;

  /// Neither a GPU's memory nor the host memory that is pinned for it passes to a forked child.
  bool was_lost_in_fork() const;
  /// Throws an Error in that case.
  Backend& usable_backend() const;

  /// The plans that callers' CUDA graphs run, for as long as a context holds them.
  void add_captured(const std::shared_ptr<const Compiled>& plan) const;
  std::vector<std::shared_ptr<const Compiled>> captured() const;

  /// What every state shares.
  Interface tensors;
  Device device;
  Log log;
  /// For contexts' memory and streams.
  std::shared_ptr<Backend> backend;
  /// That of the first state that can run. Where a later one needs more, a context allocates it.
  mutable std::atomic<size_t> arena_bytes;
  mutable ForkSafeMutex refitting;

 private:
  /// `fork_depth` in the process that opened the device.
  int opened_at_depth_ = fork_depth();
  mutable std::shared_ptr<const EngineState> state_;
  mutable std::atomic<const EngineState*> current_;
  mutable std::vector<std::weak_ptr<const Compiled>> captured_;
};

/// `onnx_path` is where the model came from, or empty. `options` replace those of `source`.
Engine build_engine(EngineSource source, const std::string& onnx_path, const BuildOptions& options);

}  // namespace burnish
