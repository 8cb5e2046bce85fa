// The text form of a module.
#include <unordered_map>

#include "ir/graph.h"
#include "support/format.h"

namespace burnish {
namespace {

class Printer {
 public:
  std::string block(const Block& block, const std::string& indent) {
    std::string out = "(" + definitions(block.parameters) + ") {\n";
    const std::string inner = indent + "  ";
    for (const auto& instruction : block.instructions) {
      if (!is_any<Parameter>(instruction->op)) out += inner + line(*instruction, inner) + "\n";
    }
    const std::string sizes = block.sizes.empty() ? "" : " sizes=" + format_shape(block.sizes);
    return out + inner + "return " + uses(block.results) + sizes + "\n" + indent + "}";
  }

 private:
  std::string definitions(std::span<const Value> values) {
    return join(values, ", ", [&](Value value) {
      const size_t number = numbers_.emplace(value, numbers_.size()).first->second;
      return text("%{}: {}", number, value.type().str());
    });
  }

  std::string uses(std::span<const Value> values) const {
    return join(values, ", ", [&](Value value) { return text("%{}", numbers_.at(value)); });
  }

  std::string line(const Instruction& instruction, const std::string& indent) {
    const std::vector<Value> results = results_of(instruction);
    std::string out = results.empty() ? "" : definitions(results) + " = ";
    out += format_op(instruction.op);
    if (!instruction.operands.empty()) out += " " + uses(instruction.operands);
    if (instruction.storage) out += text(" as {}", name_of(*instruction.storage));
    for (const auto& body : instruction.blocks) out += " " + block(*body, indent);
    if (instruction.origin) out += "  # " + instruction.origin->name;
    return out;
  }

  std::unordered_map<Value, size_t> numbers_;
};

}  // namespace

std::string print(const Module& module) {
  return "graph" + Printer().block(module.body, "") + "\n";
}

}  // namespace burnish
