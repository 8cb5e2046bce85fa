// Runs a module, one instruction at a time.
#include <unordered_map>

#include "reference/evaluate.h"
#include "support/error.h"

namespace burnish::reference {
namespace {

Tensor cast(const Tensor& x, DataType to) {
  return evaluate(Cast{to}, {&x, 1}, {to, to_shape(x.dims())});
}

class Interpreter {
 public:
  explicit Interpreter(std::span<int64_t> symbols) : symbols_(symbols) {}

  std::vector<Tensor> run(const Block& block, std::span<const Tensor> arguments) {
    std::unordered_map<Value, const Instruction*> last_user;
    for (const auto& instruction : block.instructions) {
      for (const Value operand : instruction->operands) last_user[operand] = instruction.get();
    }
    for (const Value result : block.results) last_user.erase(result);
    for (size_t i = 0; i < arguments.size(); ++i) values_[block.parameters[i]] = arguments[i];

    for (const auto& instruction : block.instructions) {
      step(*instruction);
      for (const Value operand : instruction->operands) {
        if (last_user[operand] == instruction.get()) values_.erase(operand);
      }
    }
    return lookup(block.results);
  }

 private:
  std::vector<Tensor> lookup(std::span<const Value> values) const {
    std::vector<Tensor> tensors;
    for (const Value value : values) tensors.push_back(values_.at(value));
    return tensors;
  }

  void step(const Instruction& instruction) {
    const std::vector<Tensor> operands = lookup(instruction.operands);
    if (const auto* check = std::get_if<Check>(&instruction.op)) {
      run_check(*check, instruction.origin, symbols_);
    } else if (const auto* read = std::get_if<ReadSize>(&instruction.op)) {
      bind_size(*read, operands[0].get(0).i, instruction.origin, symbols_);
    } else if (!is_any<Parameter>(instruction.op)) {
      values_[Value(&instruction)] = compute(instruction, operands);
    }
  }

  Tensor compute(const Instruction& instruction, std::span<const Tensor> operands) const {
    Op op = instruction.op;
    for_each_size(op, [&](Size& size) { size = size.evaluate(symbols_); });
    const Type& type = instruction.types[0];
    try {
      const Tensor result =
          evaluate(op, operands, {type.element, to_shape(burnish::evaluate(type.shape, symbols_))});
      // Rounding wherever it is permitted is the worst that any fusion can do.
      return instruction.storage ? cast(cast(result, *instruction.storage), type.element) : result;
    } catch (const Error& error) {
      throw Error(error.cause(), error.remedy(), describe(instruction.origin) + " cannot run");
    }
  }

  std::span<int64_t> symbols_;
  std::unordered_map<Value, Tensor> values_;
};

}  // namespace

std::vector<Tensor> run(const Module& module, std::span<const Tensor> inputs,
                        std::span<int64_t> symbols) {
  return Interpreter(symbols).run(module.body, inputs);
}

}  // namespace burnish::reference
