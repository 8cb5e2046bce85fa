#include "plan/executor.h"

#include <algorithm>
#include <utility>

namespace burnish {
namespace {

void add_unique(std::vector<int>& items, int item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

}  // namespace

void* GrowingBuffer::reserve(size_t bytes, Backend& backend, Stream& stream) {
  if (!memory_ || bytes > capacity_) {
    if (memory_) stream.synchronize();
    memory_.reset();
    const size_t wanted = std::max(bytes, std::exchange(capacity_, 0) * 3 / 2);
    memory_ = backend.allocate(wanted);
    capacity_ = wanted;
  }
  return memory_.get();
}

Executor::Executor(const Plan& plan, Stream& stream)
    : plan_(plan),
      stream_(stream),
      arena_(plan.backend->allocate(plan.arena_bytes)),
      fault_(std::static_pointer_cast<int64_t>(plan.backend->allocate_pinned(sizeof(int64_t)))),
      addresses_(plan.program.buffers.size()),
      pool_(addresses_.size()) {
  *fault_ = 0;
  for (size_t buffer = 0; buffer < addresses_.size(); ++buffer) {
    const auto offset = plan.arena_offsets[buffer];
    addresses_[buffer] = offset ? static_cast<char*>(arena_.get()) + *offset
                                : const_cast<void*>(plan.constants[buffer].get());
  }
  for (const Step& step : plan.program.steps) {
    if (const auto* compute = std::get_if<ComputeStep>(&step)) add_to_segment(*compute);
    if (const auto* read = std::get_if<ReadSizeStep>(&step)) schedule_.emplace_back(read);
    if (const auto* check = std::get_if<CheckStep>(&step)) schedule_.emplace_back(check);
  }
}

void Executor::add_to_segment(const ComputeStep& step) {
  if (schedule_.empty() || !std::holds_alternative<Segment>(schedule_.back())) {
    schedule_.emplace_back(Segment{});
  }
  auto& segment = std::get<Segment>(schedule_.back());
  segment.steps.push_back(&step);
  for (const Size& symbol : step.region.symbols())
    add_unique(segment.symbols, symbol.as_atom()->id);
  std::vector<int> buffers = step.buffers;
  if (const auto scratch = plan_.scratch[step.id]) buffers.push_back(*scratch);
  for (const int buffer : buffers) {
    if (!plan_.arena_offsets[buffer] && !plan_.program.buffers[buffer].is_constant()) {
      add_unique(segment.moving_buffers, buffer);
    }
  }
}

void Executor::run(const RunArguments& arguments) {
  const Program& program = plan_.program;
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    addresses_[program.inputs[i]] = const_cast<void*>(arguments.inputs[i]);
  }
  for (const int output : program.outputs) addresses_[output] = nullptr;
  for (const auto& item : schedule_) {
    if (const auto* segment = std::get_if<Segment>(&item)) {
      run_segment(*segment, arguments);
    } else if (const auto* read = std::get_if<const ReadSizeStep*>(&item)) {
      read_size(**read, arguments.symbols);
    } else {
      const CheckStep& check = *std::get<const CheckStep*>(item);
      run_check(check.check, check.origin, arguments.symbols);
    }
  }
}

void Executor::place(int buffer, const RunArguments& arguments) {
  const Program& program = plan_.program;
  const Buffer& described = program.buffers[buffer];
  if (described.kind == Buffer::Kind::input) return;
  const size_t bytes = described.elements.evaluate(arguments.symbols) * size_of(described.type);
  if (described.kind == Buffer::Kind::temporary) {
    addresses_[buffer] = pool_[buffer].reserve(bytes, *plan_.backend, stream_);
  } else if (addresses_[buffer] == nullptr) {
    const size_t output = std::ranges::find(program.outputs, buffer) - program.outputs.begin();
    addresses_[buffer] = arguments.place_output(output, bytes);
  }
}

void Executor::run_segment(const Segment& segment, const RunArguments& arguments) {
  key_.assign({segment.steps[0]->id});
  for (const int symbol : segment.symbols) key_.push_back(arguments.symbols[symbol]);
  for (const int buffer : segment.moving_buffers) {
    place(buffer, arguments);
    key_.push_back(reinterpret_cast<intptr_t>(addresses_[buffer]));
  }
  const auto launch_all = [&] {
    for (const ComputeStep* step : segment.steps) launch(*step, arguments.symbols);
  };
  if (arguments.milliseconds == nullptr)
    return use_graphs ? stream_.replay(key_, launch_all) : launch_all();

  std::vector<std::unique_ptr<Event>> marks(segment.steps.size() + 1);
  for (auto& mark : marks) mark = plan_.backend->make_event();
  marks[0]->record(stream_);
  for (size_t i = 0; i < segment.steps.size(); ++i) {
    launch(*segment.steps[i], arguments.symbols);
    marks[i + 1]->record(stream_);
  }
  stream_.synchronize();
  for (size_t i = 1; i < marks.size(); ++i) {
    arguments.milliseconds->push_back(marks[i]->milliseconds_since(*marks[i - 1]));
  }
}

void Executor::launch(const ComputeStep& step, std::span<const int64_t> symbols) {
  for (const Size& extent : step.region.outer) {
    if (extent.evaluate(symbols) == 0) return;
  }
  operands_.clear();
  for (const int buffer : step.buffers) operands_.push_back(addresses_[buffer]);
  const auto scratch = plan_.scratch[step.id];
  plan_.tuning.steps[step.id].kernel->launch({stream_, operands_, symbols,
                                              scratch ? addresses_[*scratch] : nullptr,
                                              fault_.get(), fault_base(step.id)});
}

void Executor::read_size(const ReadSizeStep& step, std::span<int64_t> symbols) {
  int64_t value = 0;
  stream_.copy(&value,
               static_cast<const int64_t*>(addresses_[step.buffer]) + step.offset.evaluate(symbols),
               sizeof value);
  raise_faults();
  bind_size(step.read, value, step.origin, symbols);
}

void Executor::raise_faults() { raise_fault(plan_, std::exchange(*fault_, 0)); }

}  // namespace burnish
