// What an engine tells its caller about its inputs and outputs.
#include <algorithm>
#include <unordered_map>

#include "engine/engine_impl.h"

namespace burnish {
namespace {

TensorInfo describe_tensor(std::string name, DataType type, const Shape& shape) {
  TensorInfo info{std::move(name), type};
  for (const Size& size : shape) {
    const Range range = size.range();
    info.shape.push_back(size.constant().value_or(-1));
    info.range.min.push_back(std::max<int64_t>(range.min, 0));
    info.range.opt.push_back(size.usual());
    info.range.max.push_back(range.max == kUnbounded ? -1 : range.max);
  }
  return info;
}

ShapeRange describe_values(const Shape& values) {
  ShapeRange described;
  for (const Size& value : values) {
    described.min.push_back(value.range().min);
    described.opt.push_back(value.usual());
    described.max.push_back(value.range().max);
  }
  return described;
}

// Follows each index operand back through integer arithmetic to the inputs that it comes from.
std::unordered_map<Value, int64_t> index_limits(const Block& block) {
  std::unordered_map<Value, int64_t> limits;
  const auto limit = [&](Value value, int64_t bound) {
    if (!is_integer(value.element())) return;
    int64_t& current = limits.try_emplace(value, bound).first->second;
    current = std::min(current, bound);
  };
  std::vector<const Instruction*> all;
  for_each_instruction(block, [&](const Instruction& instruction) { all.push_back(&instruction); });
  for (size_t i = all.size(); i-- > 0;) {
    const Instruction& instruction = *all[i];
    const Value value(&instruction);
    const Axes* from = nullptr;
    if (const auto* gather = value.as<Gather>()) from = &gather->from;
    if (const auto* scatter = value.as<Scatter>()) from = &scatter->from;
    if (const auto found = limits.find(value); found != limits.end()) {
      const int64_t bound = found->second;
      for (const Value operand : instruction.operands) limit(operand, bound);
    }
    if (from == nullptr) continue;
    size_t next = is_any<Gather>(instruction.op) ? 1 : 2;
    for (int64_t axis = 0; axis < std::ssize(*from); ++axis) {
      if ((*from)[axis] == kIndexed)
        limit(value.operand(next++), value.operand(0).dim(axis).usual());
    }
  }
  return limits;
}

}  // namespace

void describe_tensors(Engine::Impl& engine) {
  const Module& module = engine.module;
  const auto limits = index_limits(module.body);
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    const Value parameter = module.body.parameters[i];
    TensorInfo& info = engine.inputs.emplace_back(
        describe_tensor(module.inputs[i].name, parameter.element(), module.inputs[i].shape));
    if (module.inputs[i].steers) info.values = describe_values(module.inputs[i].values);
    if (const auto found = limits.find(parameter); found != limits.end())
      info.index_limit = found->second;
  }
  for (size_t i = 0; i < module.output_names.size(); ++i) {
    const Value result = module.body.results[i];
    engine.outputs.push_back(
        describe_tensor(module.output_names[i], result.element(), result.shape()));
  }
}

}  // namespace burnish
