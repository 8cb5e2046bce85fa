#include <algorithm>
#include <set>
#include <unordered_set>

#include "ir/text.h"
#include "support/error.h"

namespace burnish {
namespace {

void insist(bool holds, std::string_view problem) {
  if (!holds) throw Error(std::string(problem));
}

/// What a block can see.
struct Scope {
  std::unordered_set<Value> values;
  std::set<int> symbols;
  std::vector<Fact> facts;
  /// After a check that always fails, sizes need not make sense.
  bool reachable = true;

  void bind(const Size& size) {
    size.for_each_leaf([&](const AtomPtr& atom) { symbols.insert(atom->id); });
  }

  void bind_afresh(const Shape& fresh) {
    for (const Size& symbol : fresh) {
      insist(symbol.as_atom() != nullptr && symbol.as_atom()->is_leaf(),
             "it binds what is not a symbol");
      insist(symbols.insert(symbol.as_atom()->id).second,
             "it binds a symbol that is already bound");
    }
  }

  void use(const Size& size) const {
    size.for_each_leaf([&](const AtomPtr& atom) {
      if (atom->kind != AtomKind::symbol || !symbols.contains(atom->id)) {
        throw Error(text("{} is not bound there", Size(atom).str()));
      }
    });
  }

  void use(const Shape& shape) const {
    for (const Size& size : shape) use(size);
  }

  void use(std::span<const Value> used) const {
    // Not even a value's type may be looked at before this: its instruction may be gone.
    for (const Value value : used) insist(values.contains(value), "a value is not defined there");
  }

  // Equality may rest on checks at run time, so only sizes that can never be equal are wrong.
  void may_equal(const Size& a, const Size& b, std::string_view what) const {
    if (!reachable || a == b || apply_facts(a - b, facts).range().contains(0)) return;
    throw Error(text("{} differ: {} and {}", what, a.str(), b.str()));
  }
};

void expect_alike(const Type& a, const Type& b) {
  if (a.element != b.element || a.shape.size() != b.shape.size()) {
    throw Error(text("{} stands where {} belongs", a.str(), b.str()));
  }
}

void expect_types(std::span<const Value> values, std::span<const Type> types) {
  insist(values.size() == types.size(), "it carries the wrong number of values");
  for (size_t i = 0; i < values.size(); ++i) expect_alike(values[i].type(), types[i]);
}

class Verifier {
 public:
  explicit Verifier(const Module& module) : module_(module) {}

  void run() {
    const Block& body = module_.body;
    insist(module_.inputs.size() == body.parameters.size(),
           "inputs and parameters differ in number");
    insist(module_.output_names.size() == body.results.size(),
           "outputs and results differ in number");
    Scope scope;
    if (module_.is_random) scope.bind(module_.run_number);
    for (const Input& input : module_.inputs) {
      for (const Size& size : input.shape) scope.bind(size);
    }
    block(body, scope);
  }

 private:
  void block(const Block& block, Scope scope) {
    scope.facts.insert(scope.facts.end(), block.facts.begin(), block.facts.end());
    for (const auto& each : block.instructions) {
      const auto* check = std::get_if<Check>(&each->op);
      if (check != nullptr && check->holds.range().max < 0) scope.reachable = false;
    }
    for (const auto& each : block.instructions) {
      try {
        const bool listed = std::ranges::count(block.parameters, Value(each.get())) == 1;
        insist(is_any<Parameter>(each->op) == listed, "the block's parameters are listed wrongly");
        instruction(*each, scope);
      } catch (const Error& error) {
        if (!error.subject().empty()) throw;
        throw Error(error.cause(), {},
                    text("'{}' of {}", format_op(each->op), describe(each->origin)));
      }
    }
    scope.use(block.parameters);
    scope.use(block.results);
    scope.use(block.sizes);
  }

  void instruction(const Instruction& instruction, Scope& scope) {
    const Op& op = instruction.op;
    insist(instruction.id < module_.instruction_count && ids_.insert(instruction.id).second,
           "its id is not its own");
    insist(!is_any<Bundle>(op), "a bundle has outlasted the import");
    insist(is_control_flow(op) || instruction.blocks.empty(), "only control flow has blocks");
    insist(!instruction.storage ||
               (instruction.types.size() == 1 && is_float(instruction.types[0].element)),
           "only a float may be stored narrower");
    scope.use(instruction.operands);
    if (const auto* branch = std::get_if<If>(&op)) {
      branches(*branch, instruction, scope);
    } else if (const auto* repeat = std::get_if<Loop>(&op)) {
      loop(*repeat, instruction, scope);
    } else {
      scope.bind_afresh(bound_symbols(op));
      scope.use(sizes_in(op));
      if (!is_any<Parameter>(op)) primitive(instruction, scope);
    }
    for (const Value result : results_of(instruction)) {
      scope.use(result.shape());
      scope.values.insert(result);
    }
  }

  static void primitive(const Instruction& instruction, const Scope& scope) {
    check_operand_count(instruction);
    const SizeRequirement may_equal = std::bind_front(&Scope::may_equal, &scope);
    const std::vector<Type> types = infer_types(instruction.op, instruction.operands, may_equal);
    expect_types(results_of(instruction), types);
    for (const Value result : results_of(instruction)) {
      for (int64_t axis = 0; axis < result.rank(); ++axis)
        may_equal(result.dim(axis), types[result.index()].shape[axis], "its stated and true sizes");
    }
  }

  void branches(const If& op, const Instruction& instruction, Scope& scope) {
    insist(instruction.blocks.size() == 2 && instruction.operands.empty(),
           "it needs two blocks and no operands");
    scope.use(op.condition);
    for (const auto& body : instruction.blocks) {
      insist(body->parameters.empty(), "a branch has parameters");
      insist(body->sizes.size() == op.symbols.size(), "a branch gives the wrong number of sizes");
      block(*body, scope);
      expect_types(body->results, instruction.types);
    }
    scope.bind_afresh(op.symbols);
  }

  void loop(const Loop& op, const Instruction& instruction, Scope& scope) {
    insist(instruction.blocks.size() == 1, "it needs one block");
    const Block& body = *instruction.blocks[0];
    const size_t count = op.symbols.size();
    insist(
        op.initial.size() == count && op.finals.size() == count && body.sizes.size() == count + 1,
        "it carries the wrong number of sizes");
    scope.use(op.enters);
    scope.use(op.initial);
    Scope inside = scope;
    inside.bind_afresh(op.symbols);
    block(body, std::move(inside));
    for (const auto* values : {&instruction.operands, &body.parameters, &body.results}) {
      expect_types(*values, instruction.types);
    }
    scope.bind_afresh(op.finals);
  }

  const Module& module_;
  std::unordered_set<int> ids_;
};

/// Those of its operands that `op` cannot do without, and whether it takes more.
std::pair<size_t, bool> operands_needed(const Op& op) {
  if (const auto* map = std::get_if<Map>(&op)) return {arity(map->fn), false};
  if (is_any<Constant, Sizes, Iota, Check>(op)) return {0, false};
  if (is_any<Pad, MatMul, Conv>(op)) return {2, false};
  if (is_any<Recurrence>(op)) return {4, true};
  if (is_any<RoiAlign>(op)) return {3, false};
  if (is_any<PackedMatMul, Attention, Suppress>(op)) return {3, true};
  if (is_any<Gather, Scatter>(op)) return {2, true};
  return {1, is_any<Concat, PluginCall>(op)};
}

}  // namespace

void check_operand_count(const Instruction& instruction) {
  const auto [least, takes_more] = operands_needed(instruction.op);
  const size_t count = instruction.operands.size();
  insist(count == least || (takes_more && count > least), "it has the wrong number of operands");
}

void verify(const Module& module) { Verifier(module).run(); }

void verify_after(std::string_view pass, const Module& module) {
  try {
    verify(module);
  } catch (const Error& error) {
    internal_error(text("the IR is wrong after '{}': {}", pass, error.what()));
  }
}

}  // namespace burnish
