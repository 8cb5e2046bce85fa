#include <algorithm>
#include <utility>

#include "ir/scanner.h"
#include "ir/text.h"
#include "support/error.h"

namespace burnish {
namespace {

template <size_t... kIndices>
std::vector<Op> every_op(std::index_sequence<kIndices...> /*indices*/) {
  return {Op(std::in_place_index<kIndices>)...};
}

class Parser {
 public:
  explicit Parser(std::string_view source) : in_(source) {}

  Module run() {
    while (!in_.accept("graph")) declaration();
    block(module_.body);
    if (in_.peek() != '\0') in_.fail("text follows the graph");
    module_.symbol_count = std::max(static_cast<int>(symbol_count_), in_.symbol_count());
    const Block& body = module_.body;
    for (size_t i = module_.inputs.size(); i < body.parameters.size(); ++i) {
      module_.inputs.push_back({text("input{}", i), body.parameters[i].shape()});
    }
    for (size_t i = module_.output_names.size(); i < body.results.size(); ++i) {
      module_.output_names.push_back(text("output{}", i));
    }
    return std::move(module_);
  }

 private:
  struct Definition {
    std::string_view name;
    std::optional<Type> type;
  };

  void attributes(const Fields& fields) {
    while (const auto name = in_.accept_attribute()) {
      const auto field = std::ranges::find(fields, *name, &Field::name);
      if (field == fields.end()) in_.fail(text("there is no attribute '{}'", *name));
      in_.read(field->value);
    }
  }

  void declaration() {
    if (in_.accept("input")) {
      Input& input = module_.inputs.emplace_back();
      in_.read(&input.name);
      attributes({{"shape", &input.shape}, {"values", &input.values}, {"steers", &input.steers}});
    } else if (in_.accept("output")) {
      in_.read(&module_.output_names.emplace_back());
    } else if (in_.accept("run_number")) {
      module_.run_number = in_.size();
      module_.is_random = true;
    } else if (in_.accept("module")) {
      attributes({{"symbol_count", &symbol_count_}, {"run_number", &module_.run_number}});
    } else if (in_.accept("node")) {
      const auto node = std::make_shared<SourceNode>();
      nodes_[in_.word()] = node;
      in_.read(&node->name);
      attributes({{"op", &node->op_type},
                  {"wide_operands", &node->wide_operands},
                  {"wide_results", &node->wide_results}});
    } else if (in_.accept("symbol")) {
      in_.declare_symbol();
    } else {
      in_.fail("expected 'graph'");
    }
  }

  std::vector<Definition> definitions() {
    std::vector<Definition> all;
    while (all.empty() ? in_.peek() == '%' : in_.accept(",")) {
      in_.expect("%");
      Definition& definition = all.emplace_back(Definition{in_.word()});
      if (in_.accept(":")) definition.type = in_.type();
    }
    return all;
  }

  // They must start on the current line, where they cannot be the next line's definitions.
  std::vector<Value> uses() {
    std::vector<Value> all;
    while (all.empty() ? in_.rest_of_line().starts_with('%') : in_.accept(",")) {
      in_.expect("%");
      const std::string_view name = in_.word();
      if (!values_.contains(name)) in_.fail(text("%{} is not defined", name));
      all.push_back(values_[name]);
    }
    return all;
  }

  std::vector<Type> types_of(const Instruction& instruction, std::span<const Definition> results) {
    std::vector<Type> types;
    for (const Definition& result : results) {
      if (result.type) types.push_back(*result.type);
    }
    if (types.size() == results.size()) return types;
    if (is_any<Parameter, Bundle, ReadSize, Check>(instruction.op) ||
        is_control_flow(instruction.op)) {
      in_.fail("the type cannot be inferred");
    }
    try {
      check_operand_count(instruction);
      return infer_types(instruction.op, instruction.operands, [](const auto&...) {});
    } catch (const Error& error) {
      in_.fail(error.cause());
    }
  }

  Value append(Block& block, Instruction instruction, std::span<const Definition> results) {
    instruction.id = module_.instruction_count++;
    instruction.types = types_of(instruction, results);
    if (instruction.types.size() != results.size()) in_.fail("it has another number of results");
    const Instruction* added =
        block.instructions.emplace_back(std::make_unique<Instruction>(std::move(instruction)))
            .get();
    for (int i = 0; i < std::ssize(results); ++i) {
      if (!values_.try_emplace(results[i].name, added, i).second) {
        in_.fail(text("%{} is defined twice", results[i].name));
      }
    }
    return Value(added);
  }

  Op op() {
    static const auto kOps = every_op(std::make_index_sequence<std::variant_size_v<Op>>());
    const std::string_view name = in_.word();
    const auto found =
        std::ranges::find_if(kOps, [&](const Op& op) { return name_of(op) == name; });
    if (found == kOps.end()) in_.fail(text("there is no primitive '{}'", name));
    Op result = *found;
    attributes(fields_of(result));
    return result;
  }

  Origin origin(const Op& op) {
    if (const std::string_view rest = in_.rest_of_line(); rest.starts_with("# ")) {
      return std::make_shared<SourceNode>(
          SourceNode{std::string(rest.substr(2)), std::string(name_of(op))});
    }
    if (!in_.accept("node")) return nullptr;
    const std::string_view name = in_.word();
    if (!nodes_.contains(name)) in_.fail(text("node {} is not declared", name));
    return nodes_[name];
  }

  void instruction(Block& parent) {
    const std::vector<Definition> results = definitions();
    if (!results.empty()) in_.expect("=");
    Instruction instruction{.op = op(), .operands = uses()};
    if (in_.accept("as")) in_.read(&instruction.storage.emplace());
    if (in_.accept("scaled")) in_.read(&instruction.exponent);
    instruction.sparse = in_.accept("sparse");
    while (in_.peek() == '(') block(*instruction.blocks.emplace_back(std::make_unique<Block>()));
    instruction.origin = origin(instruction.op);
    for (const auto& body : instruction.blocks) {
      for (const auto& inner : body->instructions) {
        if (is_any<Parameter>(inner->op)) inner->origin = instruction.origin;
      }
    }
    append(parent, std::move(instruction), results);
  }

  Fact fact() {
    const Size known = in_.size();
    const Atom* const atom = known.as_atom();
    if (atom == nullptr) in_.fail("a fact must be about one atom");
    if (atom->is_leaf() && in_.accept("in")) {
      return {known, Size::symbol(atom->id, in_.range(), atom->opt)};
    }
    in_.expect("=");
    return {known, in_.size()};
  }

  void block(Block& block) {
    in_.expect("(");
    for (const Definition& parameter : definitions()) {
      block.parameters.push_back(append(block, {.op = Parameter{}}, {&parameter, 1}));
    }
    in_.expect(")");
    in_.expect("{");
    while (in_.accept("fact")) block.facts.push_back(fact());
    while (!in_.accept("return")) instruction(block);
    // The text lists parameters first, but `tidy` leaves them after the checks that open a block.
    const auto rest = block.instructions.begin() + std::ssize(block.parameters);
    std::rotate(block.instructions.begin(), rest,
                std::find_if(rest, block.instructions.end(),
                             [](const auto& each) { return !is_any<Check>(each->op); }));
    block.results = uses();
    attributes({{"sizes", &block.sizes}});
    in_.expect("}");
  }

  Scanner in_;
  Module module_;
  std::map<std::string_view, Value> values_;
  std::map<std::string_view, Origin> nodes_;
  int64_t symbol_count_ = 0;
};

}  // namespace

Module parse(std::string_view source) { return Parser(source).run(); }

}  // namespace burnish
