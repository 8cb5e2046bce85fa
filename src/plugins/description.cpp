#include "plugins/description.h"

#include <algorithm>
#include <utility>

#include "ir/formats.h"
#include "support/error.h"
#include "support/limits.h"
#include "support/record.h"

namespace burnish {
namespace {

using Operation = OpDescription::Operation;
using Interval = RecordedDescription::Interval;

Size operate(const Size& a, Operation operation, const Size& b) {
  switch (operation) {
    case Operation::add: return a + b;
    case Operation::sub: return a - b;
    case Operation::mul: return a * b;
    case Operation::floor_div: return floor_div(a, b);
    case Operation::ceil_div: return ceil_div(a, b);
    case Operation::min: return minimum(a, b);
    case Operation::max: return maximum(a, b);
    case Operation::equal: return equal(a, b);
    case Operation::less: return less(a, b);
  }
  throw Error("it asks for an unknown operation on sizes");
}

// Apart from the comparisons, each operation is greatest and least at the ends of its operands.
Interval operate(const Interval& a, Operation operation, const Interval& b) {
  const Size opt = operate(a.opt, operation, b.opt);
  if (a.low == a.high && b.low == b.high) {
    const Size exact = operate(a.low, operation, b.low);
    return {exact, opt, exact};
  }
  if (operation == Operation::equal || operation == Operation::less) return {0, opt, 1};
  const bool divides = operation == Operation::floor_div || operation == Operation::ceil_div;
  const Size first = operate(a.high, operation, b.high);
  Interval result{first, opt, first};
  for (const Size& left : {a.low, a.high}) {
    for (const Size& right : {divides ? maximum(b.low, 1) : b.low, b.high}) {
      const Size corner = operate(left, operation, right);
      result = {minimum(result.low, corner), opt, maximum(result.high, corner)};
    }
  }
  return result;
}

void write_tensor(RecordWriter& out, const OpTensor& tensor) {
  out.integer(static_cast<int64_t>(tensor.type));
  out.integers(map_items(tensor.shape, &OpSize::handle));
  out.integer(static_cast<int64_t>(tensor.format));
}

DataType read_type(RecordReader& in) {
  if (const auto type = data_type_numbered(in.integer())) return *type;
  throw Error("what the engine has saved of its plugin is damaged");
}

OpTensor read_tensor(RecordReader& in) {
  return {read_type(in), map_items(in.integers(), [](int64_t handle) { return OpSize{handle}; }),
          static_cast<Format>(in.integer())};
}

}  // namespace

RecordedDescription::RecordedDescription(std::span<const Value> given,
                                         std::span<const Shape> shape_values)
    : input_count_(given.size()) {
  const auto handle = [&](const Size& size) {
    sizes_.push_back({size, size, size});
    return OpSize{std::ssize(sizes_) - 1};
  };
  for (const Value value : given) {
    inputs.push_back({value.element(), map_items(value.shape(), handle)});
    form_.insert(form_.end(), {static_cast<int64_t>(value.element()), value.rank()});
  }
  for (const Shape& values : shape_values) {
    shape_inputs.push_back(map_items(values, handle));
    form_.insert(form_.end(), {0, std::ssize(values)});
  }
  given_count_ = sizes_.size();
}

OpSize RecordedDescription::constant(int64_t value) noexcept { return take({kConstant, value}); }

OpSize RecordedDescription::combine(OpSize left, Operation operation, OpSize right) noexcept {
  return take({kFirstOperation + static_cast<int64_t>(operation), 0, left, right});
}

OpSize RecordedDescription::written_size(size_t output, OpSize opt, OpSize most) noexcept {
  return take({kWritten, static_cast<int64_t>(output), opt, most});
}

OpSize RecordedDescription::take(const Step& step) noexcept {
  steps_.push_back(step);
  try {
    sizes_.push_back(interval_of(step));
  } catch (const Error& error) {
    fault_ = error.cause();
    sizes_.emplace_back();
  }
  return {std::ssize(sizes_) - 1};
}

Interval RecordedDescription::interval_of(const Step& step) const {
  if (step.kind == kConstant) return {step.number, step.number, step.number};
  if (step.kind == kWritten) return {0, at(step.left).opt, at(step.right).high};
  return operate(at(step.left), static_cast<Operation>(step.kind - kFirstOperation),
                 at(step.right));
}

const Interval& RecordedDescription::at(OpSize size) const {
  if (size.handle < 0 || size.handle >= std::ssize(sizes_))
    throw Error("a size is neither an input's, nor made from constants and other sizes");
  return sizes_[size.handle];
}

std::optional<int64_t> RecordedDescription::fixed(OpSize size) const noexcept {
  if (size.handle < 0 || size.handle >= std::ssize(sizes_)) return std::nullopt;
  const Interval& found = sizes_[size.handle];
  return found.low == found.high ? found.low.constant() : std::nullopt;
}

OpTensorRange RecordedDescription::range_of(const OpTensor& tensor) const noexcept {
  const size_t rank = tensor.shape.size();
  OpTensorRange result{tensor.type, tensor.format, {}, {Dims(rank), Dims(rank), Dims(rank, -1)}};
  for (size_t axis = 0; axis < rank; ++axis) {
    result.shape.push_back(fixed(tensor.shape[axis]).value_or(-1));
    try {
      const Interval& found = at(tensor.shape[axis]);
      const int64_t least = std::max<int64_t>(tight_range(found.low).min, 0);
      const int64_t most = std::max(tight_range(found.high).max, least);
      result.range.min[axis] = least;
      result.range.opt[axis] = std::clamp(found.opt.opt(), least, most);
      if (most != kUnbounded) result.range.max[axis] = most;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a size that overflows has no bound.
    }
  }
  return result;
}

void RecordedDescription::validate() const {
  const auto check_tensor = [&](const OpTensor& tensor) {
    limits::kRank.check(tensor.shape.size());
    for (const OpSize size : tensor.shape) at(size);
    if (tensor.format != Format::chw &&
        channel_axis(info_of(tensor.format), tensor.shape.size()) < 0)
      throw Error("a tensor has too few axes for its format");
  };
  try {
    if (!fault_.empty()) throw Error(fault_);
    if (inputs.size() != input_count_) throw Error("it changes the number of inputs");
    if (outputs.empty()) throw Error("it has no outputs");
    std::ranges::for_each(inputs, check_tensor);
    for (const OpOutput& output : outputs) {
      check_tensor(output);
      if (!output.overwrites) continue;
      const size_t input = *output.overwrites;
      if (input >= inputs.size() || inputs[input].type != output.type ||
          inputs[input].format != output.format ||
          inputs[input].shape.size() != output.shape.size())
        throw Error(text("an output cannot share the memory of input {}", input));
    }
    for (const Step& step : steps_) {
      if (step.kind != kWritten) continue;
      if (step.number < 0 || step.number >= std::ssize(outputs) ||
          !outputs[step.number].shape.empty() || !is_integer(outputs[step.number].type))
        throw Error(text("output {} is to hold a size, but is no integer scalar", step.number));
    }
  } catch (const Error& error) {
    throw Error("its plugin misdescribes it: " + error.cause(), "correct the plugin");
  }
}

Shape RecordedDescription::resolve(const SizeReader& read) const {
  Shape values = given_sizes();
  for (const Step& step : steps_) {
    const Interval& declared = sizes_[values.size()];
    if (step.kind == kWritten) {
      values.push_back(read(step.number, declared));
    } else if (declared.low == declared.high) {
      values.push_back(declared.low);
    } else {
      values.push_back(operate(values[step.left.handle],
                               static_cast<Operation>(step.kind - kFirstOperation),
                               values[step.right.handle]));
    }
  }
  return values;
}

Shape RecordedDescription::given_sizes() const {
  return map_items(std::span(sizes_).first(given_count_), &Interval::low);
}

Axes RecordedDescription::given_bounds() const {
  Axes all;
  for (const Size& size : given_sizes()) {
    const Range range = tight_range(size);
    all.insert(all.end(), {range.min, range.max});
  }
  return all;
}

std::string RecordedDescription::record() const {
  RecordWriter out;
  out.integer(std::ssize(steps_));
  for (const Step& step : steps_) {
    for (const int64_t word : {step.kind, step.number, step.left.handle, step.right.handle})
      out.integer(word);
  }
  for (const OpTensor& input : inputs) write_tensor(out, input);
  for (const OpOutput& output : outputs) {
    write_tensor(out, output);
    out.integer(static_cast<int64_t>(output.converted_to.value_or(output.type)));
    out.integer(output.overwrites ? static_cast<int64_t>(*output.overwrites) : -1);
  }
  return out.bytes();
}

void RecordedDescription::replay(std::string_view record) {
  RecordReader in(record);
  for (int64_t left = in.integer(); left > 0; --left)
    take({in.integer(), in.integer(), {in.integer()}, {in.integer()}});
  for (OpTensor& input : inputs) input = read_tensor(in);
  while (!in.done()) {
    OpOutput& output = outputs.emplace_back(OpOutput{read_tensor(in), read_type(in)});
    if (const int64_t input = in.integer(); input >= 0) output.overwrites = input;
  }
}

}  // namespace burnish
