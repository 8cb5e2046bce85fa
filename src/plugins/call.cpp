#include "plugins/call.h"

#include "ir/formats.h"
#include "plugins/description.h"
#include "plugins/registry.h"
#include "support/bytes.h"
#include "support/error.h"
#include "support/record.h"

namespace burnish {
namespace {

// Keys are in engine files, so what goes into one must never change.
std::string digest_of_node(const OpNode& node) {
  RecordWriter out;
  out.string(node.identity);
  for (const auto& [name, value] : node.attributes) {
    out.string(name);
    out.integer(static_cast<int64_t>(value.index()));
    if (const auto* integers = std::get_if<Axes>(&value)) out.integers(*integers);
    if (const auto* floats = std::get_if<std::vector<float>>(&value))
      out.string({reinterpret_cast<const char*>(floats->data()), floats->size() * sizeof(float)});
    if (const auto* words = std::get_if<std::string>(&value)) out.string(*words);
    if (const auto* list = std::get_if<std::vector<std::string>>(&value))
      for (const std::string& words : *list) out.string(words);
    if (const auto* array = std::get_if<OpAttribute::Array>(&value)) out.string(array->bytes);
  }
  return digest(out.bytes());
}

/// What a build saved for a node. `stem` begins its key, which ends with the bounds of the given
/// sizes. A node in a function has an entry for each call.
const std::string* find_saved(const SavedOps& saved, const std::string& stem,
                              const std::string& key) {
  if (const auto exact = saved.find(key); exact != saved.end()) return &exact->second;
  // Another release may find other bounds for the same sizes.
  const auto first = saved.lower_bound(stem);
  return first != saved.end() && first->first.starts_with(stem) ? &first->second : nullptr;
}

void require_saved_bounds(const RecordedDescription& description, const Axes& bounds, Builder& b) {
  if (bounds == description.given_bounds()) return;
  const Shape sizes = description.given_sizes();
  if (bounds.size() != 2 * sizes.size())
    throw Error("what the engine has saved of its plugin is damaged");
  for (size_t i = 0; i < sizes.size(); ++i) {
    const Range range{bounds[2 * i], bounds[2 * i + 1]};
    const std::string message = "it was given the size {}, but its plugin was built for ";
    if (range.min != -kUnbounded)
      b.require(sizes[i] - range.min, message + "{} or more", {sizes[i], range.min});
    if (range.max != kUnbounded)
      b.require(Size(range.max) - sizes[i], message + "{} or less", {sizes[i], range.max});
  }
}

// A value that does not fit reads past a table, so the run fails with the node's name.
Value narrowed_exactly(Value x, DataType type, Builder& b) {
  const Value narrow = b.cast(x, type);
  const Value fits = b.map(Fn::equal, {b.cast(narrow, x.element()), x});
  const Value table = b.cast(b.constant(Tensor::vector(Dims{1, 0})), type);
  return b.mul(narrow, b.take(table, 0, b.select(fits, b.size(0), b.size(2))));
}

class PluginCaller {
 public:
  PluginCaller(PluginSite site, Builder& b)
      : site_(std::move(site)), b_(b), description_(site_.inputs, site_.shape_values) {}

  std::vector<Value> run() {
    PluginCall call = bind();
    std::vector<Value> operands;
    for (size_t i = 0; i < site_.inputs.size(); ++i) {
      call.seen = joined(call.seen, room_for(description_.inputs[i]));
      operands.push_back(operand(site_.inputs[i], description_.inputs[i], call.pure));
    }
    for (const OpOutput& output : description_.outputs) {
      const Shape shape = room_for(output);
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        b_.require(shape[axis], "an output would have the size {}", {shape[axis]});
        if (!output.overwrites) continue;
        b_.require_equal(shape[axis], room_for(description_.inputs[*output.overwrites])[axis],
                         "the sizes of an output and of the input that it overwrites");
      }
      const Shape stored = shape_of_buffer(output.format, shape);
      call.seen = joined(call.seen, shape);
      call.types.push_back(static_cast<int64_t>(output.type));
      call.ranks.push_back(std::ssize(stored));
      call.sizes = joined(call.sizes, stored);
    }
    std::vector<Value> results = b_.emit_results(std::move(call), std::move(operands));
    const Shape sizes = description_.resolve(
        [&](size_t output, const auto& declared) { return read_size(results[output], declared); });
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = result(results[i], description_.outputs[i], sizes);
    return results;
  }

 private:
  /// Makes the operator, and has it describe the node or replays what it once said.
  PluginCall bind() {
    OpNode& node = site_.node;
    const std::string attributes = digest_of_node(node);
    const std::string stem =
        digest(text("{} {} {}", attributes, join(description_.form(), ","), site_.first_output));
    const std::string key = stem + digest(join(description_.given_bounds(), ","));
    const std::string* saved =
        site_.saved != nullptr ? find_saved(*site_.saved, stem, key) : nullptr;
    const std::optional<OpSetup> setup = saved != nullptr ? restore(*saved) : std::nullopt;
    if (setup) node.state = setup->state;

    const OpProvider* provider = find_plugin(node.identity);
    if (provider == nullptr) throw Error(text("the plugin {} is not loaded", node.identity));
    std::unique_ptr<CustomOp> op = provider->create(node);
    if (!setup) op->describe(description_);
    description_.validate();
    if (description_.outputs.size() < node.output_count) {
      throw Error(text("it has {} outputs, but its plugin gives {}", node.output_count,
                       description_.outputs.size()),
                  "correct the node");
    }

    const bool pure = op->is_pure();
    PluginCall call{.instance = pure ? attributes : stem,
                    .identity = node.identity,
                    .pure = pure,
                    .can_fold = pure && !op->refusal(false),
                    .has_cuda = !op->refusal(true)};
    RecordWriter said;
    said.integers(description_.given_bounds());
    said.string(description_.record());
    const auto range_of = std::bind_front(&OpDescription::range_of, &description_);
    call.op =
        std::make_shared<const BoundOp>(std::move(op), describe(b_.origin()),
                                        OpRanges{map_items(description_.inputs, range_of),
                                                 map_items(description_.outputs, range_of)},
                                        map_items(description_.outputs, &OpOutput::overwrites),
                                        BoundOp::Saved{key, said.bytes()}, setup);
    if (!pure && !setup && site_.to_save != nullptr) site_.to_save->push_back(call.op);
    return call;
  }

  std::optional<OpSetup> restore(std::string_view saved) {
    RecordReader in(saved);
    require_saved_bounds(description_, in.integers(), b_);
    description_.replay(in.string());
    return OpSetup{std::string(in.string()), static_cast<size_t>(in.integer())};
  }

  Shape room_for(const OpTensor& tensor) const {
    return map_items(tensor.shape, [&](OpSize size) { return description_.at(size).high; });
  }

  // The C interface documents its conversions as casts.
  Value operand(Value x, const OpTensor& wanted, bool may_wrap) {
    const bool narrows = is_integer(x.element()) && is_integer(wanted.type) &&
                         size_of(wanted.type) < size_of(x.element());
    x = narrows && !may_wrap ? narrowed_exactly(x, wanted.type, b_) : b_.cast(x, wanted.type);
    return b_.emit(Stored{},
                   {to_buffer(wanted.format, {b_, b_.broadcast_to(x, room_for(wanted))})});
  }

  Size read_size(Value scalar, const RecordedDescription::Interval& declared) {
    const Range range{0, std::max<int64_t>(tight_range(declared.high).max, 0)};
    const Size size = b_.module().new_symbol(range, std::clamp(declared.opt.opt(), {}, range.max));
    b_.append(ReadSize{size}, {b_.cast(scalar, DataType::i64)}, {});
    b_.require(declared.high - size, "its plugin gave the size {}, after promising at most {}",
               {size, declared.high});
    return size;
  }

  Value result(Value x, const OpOutput& output, const Shape& sizes) {
    const Shape shape = map_items(output.shape, [&](OpSize size) { return sizes[size.handle]; });
    if (shape != room_for(output)) {
      for (const Size& size : shape) b_.require(size, "an output would have the size {}", {size});
      const Shape stored = shape_of_buffer(output.format, shape);
      const Value flat = b_.reshape(x, {element_count(x.shape())});
      x = b_.reshape(b_.slice(flat, 0, 0, element_count(stored)), stored);
    }
    return b_.cast(from_buffer(output.format, {b_, x}, shape),
                   output.converted_to.value_or(output.type));
  }

  PluginSite site_;
  Builder& b_;
  RecordedDescription description_;
};

}  // namespace

std::vector<Value> call_plugin(PluginSite site, Builder& b) {
  return PluginCaller(std::move(site), b).run();
}

SavedOps save_ops(const BoundOps& ops) {
  SavedOps saved;
  for (const auto& op : ops) {
    RecordWriter setup;
    setup.string(op->setup().state);
    setup.integer(static_cast<int64_t>(op->setup().workspace_bytes));
    saved[op->saved().key] = op->saved().description + setup.bytes();
  }
  return saved;
}

}  // namespace burnish
