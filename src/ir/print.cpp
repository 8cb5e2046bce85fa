// The text form of a module.
#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/text.h"
#include "support/format.h"

namespace burnish {
namespace {

std::string format_range(Range range) {
  return (range.min == -kUnbounded ? "" : std::to_string(range.min)) + ".." +
         (range.max == kUnbounded ? "" : std::to_string(range.max));
}

/// Each symbol with the widest range that it has anywhere. Facts tell where that is narrower.
std::string symbol_table(const Module& module) {
  std::map<int, Atom> symbols;
  const auto add = [&](const Shape& sizes) {
    for (const Size& size : sizes) {
      size.for_each_leaf([&](const AtomPtr& atom) {
        Range& range = symbols.try_emplace(atom->id, *atom).first->second.range;
        range = {std::min(range.min, atom->range.min), std::max(range.max, atom->range.max)};
      });
    }
  };
  const auto add_block = [&](const Block& block) {
    add(block.sizes);
    for (const Fact& fact : block.facts) add({fact.atom, fact.value});
  };
  for (const Input& input : module.inputs) add(joined(input.shape, input.values));
  add({module.run_number});
  add_block(module.body);
  for_each_instruction(module.body, [&](const Instruction& instruction) {
    add(sizes_in(instruction.op));
    for (const Type& type : instruction.types) add(type.shape);
    for (const auto& body : instruction.blocks) add_block(*body);
  });
  return join(symbols, "", [](const auto& entry) {
    const auto& [id, atom] = entry;
    return text("symbol s{} in {}, opt {}\n", id, format_range(atom.range), atom.opt);
  });
}

class Printer {
 public:
  std::string block(const Block& block, const std::string& indent) {
    std::string out = "(" + definitions(block.parameters) + ") {\n";
    const std::string inner = indent + "  ";
    for (const auto& [atom, value] : block.facts) {
      const std::string claim =
          atom == value ? "in " + format_range(value.range()) : "= " + value.str();
      out += text("{}fact {} {}\n", inner, atom.str(), claim);
    }
    for (const auto& instruction : block.instructions) {
      if (!is_any<Parameter>(instruction->op)) out += inner + line(*instruction, inner) + "\n";
    }
    const std::string sizes = block.sizes.empty() ? "" : " sizes=" + format_shape(block.sizes);
    return out + inner + "return " + uses(block.results) + sizes + "\n" + indent + "}";
  }

  /// A line for each node that the printed instructions came from.
  std::string nodes;

 private:
  size_t number_of(const SourceNode& node) {
    const auto [entry, fresh] = node_numbers_.emplace(&node, node_numbers_.size());
    if (fresh) {
      nodes += text("node {} {} op={}{}{}\n", entry->second, quoted_text(node.name),
                    quoted_text(node.op_type), node.wide_operands ? " wide_operands=true" : "",
                    node.wide_results ? " wide_results=true" : "");
    }
    return entry->second;
  }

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
    if (instruction.exponent != 0) out += text(" scaled {}", instruction.exponent);
    if (instruction.sparse) out += " sparse";
    for (const auto& body : instruction.blocks) out += " " + block(*body, indent);
    if (instruction.origin) {
      const std::string& name = instruction.origin->name;
      out +=
          text(" node {}  # {}", number_of(*instruction.origin), name.substr(0, name.find('\n')));
    }
    return out;
  }

  std::unordered_map<Value, size_t> numbers_;
  std::unordered_map<const SourceNode*, size_t> node_numbers_;
};

}  // namespace

std::string quoted_text(std::string_view string) {
  std::string out = "\"";
  for (const char c : string) {
    if (c == '"' || c == '\\' || c == '\n') out += '\\';
    out += c == '\n' ? 'n' : c;
  }
  return out + '"';
}

std::string print(const Module& module) {
  std::string out = symbol_table(module);
  if (module.symbol_count > 0)
    out += text("module symbol_count={} run_number={}\n", module.symbol_count,
                module.run_number.str());
  if (module.is_random) out += text("run_number {}\n", module.run_number.str());
  for (const Input& input : module.inputs) {
    out += text("input {} shape={}", quoted_text(input.name), format_shape(input.shape));
    if (!input.values.empty())
      out += text(" values={} steers={}", format_shape(input.values), input.steers);
    out += "\n";
  }
  for (const std::string& name : module.output_names) out += text("output {}\n", quoted_text(name));
  Printer printer;
  const std::string graph = printer.block(module.body, "");
  return out + printer.nodes + "graph" + graph + "\n";
}

}  // namespace burnish
