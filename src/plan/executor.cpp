#include "plan/executor.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "ir/custom_op.h"
#include "support/interrupt.h"

namespace burnish {

Executor::Executor(const Plan& plan, Stream& stream, std::shared_ptr<void> arena)
    : plan_(plan),
      stream_(stream),
      host_stream_(plan.host ? plan.host->make_stream() : nullptr),
      tasks_(make_schedule(plan)),
      status_(*plan.backend),
      device_pool_(*plan.backend, false),
      host_pool_(*plan.backend, true),
      addresses_(plan.program.buffers.size()),
      blocks_(addresses_.size()) {
  set_arena(arena ? std::move(arena) : plan.backend->allocate(plan.arena_bytes));
  attach_plugins();
  may_be_empty_.resize(plan.tuning.steps.size());
  for (const ComputeStep* step : plan.program.layers()) {
    may_be_empty_[step->id] = std::ranges::any_of(
        step->region.outer, [](const Size& extent) { return extent.range().min < 1; });
  }
}

void Executor::attach_plugins() {
  runners_.resize(plan_.tuning.steps.size());
  for (const ComputeStep* step : plan_.program.layers()) {
    const auto* call = step->region.anchored_by<PluginCall>();
    if (call == nullptr) continue;
    // Through the stream, so that the engine's GPU is the current one.
    stream_.hand_over([&](void* /*handle*/) { runners_[step->id] = call->op->attach(); });
  }
}

void Executor::set_arena(std::shared_ptr<void> arena) {
  arena_ = std::move(arena);
  lay_out_for(profile_);
}

void Executor::lay_out_for(size_t profile) {
  profile_ = profile;
  for (size_t buffer = 0; buffer < addresses_.size(); ++buffer) {
    addresses_[buffer] = plan_.in_arena(buffer) ? static_cast<char*>(arena_.get()) +
                                                      plan_.arena_offsets[buffer][profile]
                                                : const_cast<void*>(plan_.constants[buffer].get());
  }
  deferred_addresses_ = addresses_;
}

void Executor::run(const RunArguments& arguments) {
  const Program& program = plan_.program;
  arguments_ = &arguments;
  launched_ = false;
  runs_alone_ = !arguments.settle_earlier;
  if (!lent_.empty()) synchronize();
  if (arguments.profile != profile_) lay_out_for(arguments.profile);
  device_pool_.reset();
  host_pool_.reset();
  std::ranges::fill(blocks_, nullptr);
  deferred_symbols_.resize(arguments.symbols.size());
  if (arguments.milliseconds != nullptr) arguments.milliseconds->assign(program.layers().size(), 0);
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    addresses_[program.inputs[i]] = const_cast<void*>(arguments.inputs[i]);
  }
  for (const int output : program.outputs) addresses_[output] = nullptr;
  try {
    follow_schedule();
  } catch (...) {
    abandon_run();
    throw;
  }
}

void Executor::follow_schedule() {
  for (size_t next = 0; next < tasks_.size();) {
    const size_t current = next++;
    const Task& task = tasks_[current];
    if (task.step == nullptr) {
      run_segment(current);
      continue;
    }
    if (const auto* branch = std::get_if<BranchStep>(task.step)) {
      next = jump(*branch, current);
      continue;
    }
    if (const auto* check = std::get_if<CheckStep>(task.step)) {
      run_check(check->check, check->origin, arguments_->symbols);
    } else if (const auto* read = std::get_if<ReadSizeStep>(task.step)) {
      read_size(*read);
    } else {
      extend(std::get<ExtendStep>(*task.step));
    }
    for (const int buffer : task.released[0]) release(buffer);
  }
  flush();
}

// A run that failed, perhaps for want of memory or by growing without end, keeps none of it.
void Executor::abandon_run() {
  deferred_.clear();
  deferred_steps_ = 0;
  if (!launched_) return;
  lent_.clear();
  stream_.synchronize();
  device_pool_.clear();
  host_pool_.clear();
  if (runs_alone_) raise_faults();
}

size_t Executor::jump(const BranchStep& step, size_t task) {
  const std::span<int64_t> symbols = arguments_->symbols;
  const size_t choice = step.condition.evaluate(symbols) != 0 ? 0 : 1;
  const Edge& edge = step.edges[choice];
  sizes_.clear();
  for (const Size& value : edge.values) sizes_.push_back(value.evaluate(symbols));
  for (size_t i = 0; i < sizes_.size(); ++i) symbols[edge.symbols[i].as_atom()->id] = sizes_[i];

  handed_on_.clear();
  for (const int buffer : edge.from) {
    handed_on_.emplace_back(addresses_[buffer], blocks_[buffer]);
    if (blocks_[buffer] != nullptr) ++blocks_[buffer]->holders;
  }
  for (const int buffer : tasks_[task].released[choice]) release(buffer);
  for (size_t i = 0; i < edge.to.size(); ++i) {
    std::tie(addresses_[edge.to[i]], blocks_[edge.to[i]]) = handed_on_[i];
  }

  const size_t target = tasks_[task].targets[choice];
  if (target <= task) {
    // A loop that never needs a result must still feed the device, and get its memory back.
    constexpr size_t kMostDeferred = 256;
    constexpr size_t kMostLent = 1024;
    if (deferred_steps_ >= kMostDeferred) flush();
    if (lent_.size() >= kMostLent) synchronize();
    if (runs_alone_) raise_faults();
    poll_interrupt();
  }
  return target;
}

void Executor::run_segment(size_t task) {
  const Segment& segment = tasks_[task].segment;
  const bool on_host = segment.steps[0]->on_host;
  const bool lends = !on_host && plan_.host;
  if (on_host) {
    for (const int buffer : segment.host_reads) await(buffer);
  }
  const auto lend = [&](int buffer) {
    if (blocks_[buffer] != nullptr) ++lent_.emplace_back(blocks_[buffer])->holders;
  };
  if (lends) std::ranges::for_each(segment.host_reads, lend);
  for (const auto& [buffer, releases, donor] : segment.changes) {
    releases ? release(buffer) : place(buffer, donor);
    if (lends && !releases && plan_.program.buffers[buffer].on_host) {
      lend(buffer);
      blocks_[buffer]->awaited = true;
    }
  }

  const std::span<const int64_t> symbols = arguments_->symbols;
  if (arguments_->milliseconds != nullptr) return time_segment(segment);
  if (on_host || !use_graphs || plan_.backend->uses_host_memory()) {
    for (const ComputeStep* step : segment.steps) {
      if (!plan_.host) poll_interrupt();
      launch(*step, symbols, addresses_);
    }
    return;
  }
  deferred_steps_ += segment.steps.size();
  deferred_.push_back(static_cast<int64_t>(task));
  for (const int symbol : segment.symbols) deferred_.push_back(symbols[symbol]);
  for (const int buffer : segment.moving_buffers) {
    deferred_.push_back(std::bit_cast<int64_t>(addresses_[buffer]));
  }
}

void Executor::time_segment(const Segment& segment) {
  const bool on_host = segment.steps[0]->on_host;
  Stream& stream = on_host ? *host_stream_ : stream_;
  std::vector<std::unique_ptr<Event>> marks(segment.steps.size() + 1);
  for (auto& mark : marks) mark = (on_host ? plan_.host : plan_.backend)->make_event();
  marks[0]->record(stream);
  for (size_t i = 0; i < segment.steps.size(); ++i) {
    launch(*segment.steps[i], arguments_->symbols, addresses_);
    marks[i + 1]->record(stream);
  }
  stream.synchronize();
  for (size_t i = 0; i < segment.steps.size(); ++i) {
    (*arguments_->milliseconds)[segment.first_layer + i] +=
        marks[i + 1]->milliseconds_since(*marks[i]);
  }
}

void Executor::read_size(const ReadSizeStep& step) {
  await(step.buffer);
  if (runs_alone_) raise_faults();
  const std::span<int64_t> symbols = arguments_->symbols;
  const auto* values = static_cast<const int64_t*>(addresses_[step.buffer]);
  bind_size(step.read, values[step.offset.evaluate(symbols)], step.origin, symbols);
}

// Whoever else holds the old value sees no change, since only what lies after it is written.
void Executor::extend(const ExtendStep& step) {
  const size_t kept = bytes_of(step.from);
  const size_t bytes = bytes_of(step.to);
  Pool::Block* block = blocks_[step.from];
  if (block != nullptr && block->used == kept && bytes <= block->capacity()) {
    ++block->holders;
    block->used = bytes;
    blocks_[step.to] = block;
    addresses_[step.to] = block->data;
    return;
  }
  place(step.to);
  if (kept == 0) return;
  if (plan_.program.buffers[step.to].on_host) {
    await(step.from);
    std::memcpy(addresses_[step.to], addresses_[step.from], kept);
  } else {
    flush();
    launched_ = true;
    stream_.copy(addresses_[step.to], addresses_[step.from], kept);
  }
}

Pool& Executor::pool_of(int buffer) {
  return plan_.program.buffers[buffer].on_host ? host_pool_ : device_pool_;
}

size_t Executor::bytes_of(int buffer) const {
  const Buffer& described = plan_.program.buffers[buffer];
  const int64_t elements = described.elements.evaluate(arguments_->symbols);
  return count_of({&elements, 1}) * size_of(described.type);
}

void Executor::place(int buffer, std::optional<int> donor) {
  const Program& program = plan_.program;
  if (program.buffers[buffer].kind == Buffer::Kind::temporary) {
    const bool inherits = donor && blocks_[*donor] != nullptr && blocks_[*donor]->holders == 1;
    blocks_[buffer] = inherits ? std::exchange(blocks_[*donor], nullptr)
                               : pool_of(buffer).acquire(bytes_of(buffer));
    addresses_[buffer] = blocks_[buffer]->data;
  } else if (addresses_[buffer] == nullptr) {
    const size_t output = std::ranges::find(program.outputs, buffer) - program.outputs.begin();
    addresses_[buffer] = arguments_->place_output(output, bytes_of(buffer));
  }
}

void Executor::release(int buffer) {
  if (Pool::Block* block = std::exchange(blocks_[buffer], nullptr)) pool_of(buffer).release(block);
}

void Executor::await(int buffer) {
  if (blocks_[buffer] != nullptr && blocks_[buffer]->awaited) synchronize();
}

void Executor::launch(const ComputeStep& step, std::span<const int64_t> symbols,
                      std::span<void* const> addresses) {
  wave_has_begun_ = wave_has_begun_ && plan_.joins_wave[step.id];
  const auto is_empty = [&](const Size& extent) { return extent.evaluate(symbols) == 0; };
  if (may_be_empty_[step.id] && std::ranges::any_of(step.region.outer, is_empty)) return;
  if (step.copied &&
      addresses[*step.copied] == addresses[step.buffers[step.region.stores[0].operand]])
    return;
  launched_ = true;
  operands_.clear();
  for (const int buffer : step.buffers) operands_.push_back(addresses[buffer]);
  const auto scratch = plan_.scratch[step.id];
  waves_.begin_step(std::exchange(wave_has_begun_, true), plan_.is_followed[step.id]);
  plan_.tuning.steps[step.id].kernel->launch({step.on_host ? *host_stream_ : stream_, operands_,
                                              symbols, scratch ? addresses[*scratch] : nullptr,
                                              status_.get(), fault_base(step.id), &waves_,
                                              runners_[step.id].get()});
}

void Executor::launch_deferred() {
  for (auto word = deferred_.begin(); word != deferred_.end() - 3;) {
    const Segment& segment = tasks_[*word++].segment;
    for (const int symbol : segment.symbols) deferred_symbols_[symbol] = *word++;
    for (const int buffer : segment.moving_buffers) {
      deferred_addresses_[buffer] = std::bit_cast<void*>(*word++);
    }
    for (const ComputeStep* step : segment.steps)
      launch(*step, deferred_symbols_, deferred_addresses_);
  }
}

void Executor::flush() {
  if (deferred_.empty()) return;
  launched_ = true;
  // The stream may have served another executor, whose tasks have the same numbers.
  deferred_.push_back(serial_);
  deferred_.push_back(std::bit_cast<int64_t>(arena_.get()));
  deferred_.push_back(static_cast<int64_t>(profile_));
  stream_.replay(deferred_, [this] { launch_deferred(); });
  deferred_.clear();
  deferred_steps_ = 0;
}

void Executor::synchronize() {
  if (!runs_alone_ && !launched_) {
    arguments_->settle_earlier();
    runs_alone_ = true;
  }
  flush();
  stream_.synchronize();
  for (Pool::Block* block : lent_) {
    block->awaited = false;
    host_pool_.release(block);
  }
  lent_.clear();
}

}  // namespace burnish
