// With n rows, a value either does not depend on the batch at all, or has one axis of the size
// outer * n * inner. Position (o * n + r) * inner + i along it then holds what row r, run alone,
// has at o * inner + i. Each primitive must carry that form from its operands to its result.
#include "rows/independence.h"

#include <algorithm>
#include <unordered_map>

#include "ir/composites/recurrence.h"
#include "rows/index_formula.h"
#include "support/error.h"

namespace burnish {
namespace {

constexpr std::string_view kMixesRows = "works across the rows of a batch";
constexpr std::string_view kUsesCount = "uses the size of the batch";

struct Obstacle {
  std::string reason;
};

[[noreturn]] void give_up(const Instruction& instruction, std::string_view what) {
  throw Obstacle{text("{} {}", describe(instruction.origin), what)};
}

struct Rows {
  /// Nothing if the value has no axis of rows.
  std::optional<int64_t> axis;
  Size outer = 1;
  /// The Iota or Sizes, if any, that has put row numbers or their count into it. Such a value is
  /// good only as an index by which each row finds its own data.
  const Instruction* numbered_by = nullptr;
  /// Whether it is the same all along the axis, as a bias is, so that any `outer` would be true.
  bool is_uniform = false;

  friend bool operator==(const Rows&, const Rows&) = default;
};

std::optional<Size> exact_quotient(const Size& a, const Size& b) {
  if (a == b) return 1;
  if (b == 0) return std::nullopt;
  const Size quotient = floor_div(a, b);
  return quotient * b == a ? std::optional(quotient) : std::nullopt;
}

/// Whether `op` does the same at each position of axis `from` of an operand, and puts what comes of
/// it at that position of axis `to` of its result, which has the rank `rank`.
bool carries(const Op& op, size_t operand, int64_t from, int64_t to, int64_t rank) {
  const auto lacks = [&](const Axes& axes) { return std::ranges::count(axes, from) == 0; };
  if (const auto* transpose = std::get_if<Transpose>(&op)) return transpose->perm[to] == from;
  if (const auto* gather = std::get_if<Gather>(&op); gather != nullptr && operand == 0)
    return gather->from[from] == to && std::ranges::count(gather->from, to) == 1;
  if (const auto* scatter = std::get_if<Scatter>(&op); scatter != nullptr && operand > 0)
    return scatter->from[to] == from && std::ranges::count(scatter->from, from) == 1;
  if (const auto* recurrence = std::get_if<Recurrence>(&op)) {
    const RecurrenceForm form(*recurrence);
    const bool leads = operand == 0 || operand == form.memory || operand == form.lengths;
    return to == 1 && (leads ? from == 0 : operand == 2 && from == 1);
  }
  if (from != to) return false;
  if (const auto* scatter = std::get_if<Scatter>(&op)) return scatter->from[to] != kIndexed;
  if (const auto* slice = std::get_if<Slice>(&op))
    return slice->starts[to] == 0 && slice->steps[to] == 1;
  if (const auto* pad = std::get_if<Pad>(&op)) return pad->before[to] == 0 && pad->after[to] == 0;
  if (const auto* concat = std::get_if<Concat>(&op)) return concat->axis != to;
  if (const auto* softmax = std::get_if<Softmax>(&op)) return softmax->axis != to;
  if (const auto* window = std::get_if<Window>(&op)) return lacks(window->axes);
  if (const auto* reduce = std::get_if<Reduce>(&op)) return lacks(reduce->axes);
  if (is_any<Scan, ArgSort>(op)) return to < rank - 1;
  if (const auto* pool = std::get_if<Pooling>(&op)) return to < pool->first;
  if (is_any<Suppress, Fourier>(op)) return to == 0;
  if (is_any<RoiAlign>(op)) return operand > 0 && to == 0;
  if (is_any<PackedMatMul, Conv>(op)) return operand == 0 && to == 0;
  if (is_any<MatMul>(op)) return to != (operand == 0 ? rank - 1 : rank - 2);
  if (is_any<Attention>(op)) return to < (operand == 1 || operand == 2 ? rank - 2 : rank - 1);
  return is_elementwise(op) || is_any<Broadcast, Stored, Gather>(op);
}

/// The attributes of `op`, less those that only give its result's shape.
Shape other_sizes(Op op) {
  if (is_any<Iota, Reshape, Broadcast>(op)) return {};
  if (auto* slice = std::get_if<Slice>(&op)) slice->shape.clear();
  return sizes_in(op);
}

class Prover {
 public:
  explicit Prover(const Module& module)
      : module_(module), count_(Size::symbol(module.symbol_count, {1, kUnbounded}, 1)) {}

  Shape prove() {
    if (module_.inputs.empty()) throw Obstacle{"it has no inputs"};
    for (size_t i = 0; i < module_.inputs.size(); ++i) {
      const Input& input = module_.inputs[i];
      if (input.shape.empty() || input.shape[0].is_constant())
        throw Obstacle{text("input '{}' has no first axis that varies", input.name)};
      names_[input.shape[0].as_atom()->id] = count_;
      rows_[module_.body.parameters[i]] = {0};
      for (const Size& size : input.shape) input_symbols_ += size.is_constant() ? 0 : 1;
    }
    follow(module_.body);
    for (size_t i = 0; i < module_.body.results.size(); ++i) {
      if (settled(module_.body.results[i]) == Rows{0}) continue;
      throw Obstacle{
          text("the first axis of output '{}' is not the batch", module_.output_names[i])};
    }
    // Other runs take another module.
    for (const auto& [a, b] : module_.presumed_equal) {
      if (!require(renamed(minimum(a - b, b - a))))
        throw Obstacle{"the batch has the name of another axis"};
    }
    return conditions_;
  }

 private:
  /// With one symbol for all that stand for the number of rows.
  Size renamed(const Size& size) const {
    return size.substitute([&](const Atom& atom) -> std::optional<Size> {
      const auto found = atom.kind == AtomKind::symbol ? names_.find(atom.id) : names_.end();
      return found != names_.end() ? std::optional(found->second) : std::nullopt;
    });
  }

  bool counts_rows(const Size& size) const {
    return renamed(size).uses(AtomKind::symbol, module_.symbol_count);
  }

  Size for_one_row(const Size& size) const {
    return renamed(size).substitute([&](const Atom& atom) {
      return atom.is(AtomKind::symbol, module_.symbol_count) ? std::optional<Size>(1)
                                                             : std::nullopt;
    });
  }

  bool is_proportional(const Size& size) const {
    return renamed(size) == for_one_row(size) * count_;
  }

  /// Makes `holds` >= 0 a condition of the proof, if the inputs' other sizes decide it.
  bool require(const Size& holds) {
    if (provably_nonnegative(holds)) return true;
    const bool decided = holds.all_leaves([&](const AtomPtr& leaf) {
      return leaf->kind == AtomKind::symbol && leaf->id < input_symbols_;
    });
    if (decided && std::ranges::count(conditions_, holds) == 0) conditions_.push_back(holds);
    return decided && !holds.is_constant();
  }

  /// Whether a check passes for any number of rows, or for none.
  bool is_indifferent(const Size& holds) const {
    if (!counts_rows(holds) || provably_nonnegative(holds) || is_proportional(holds)) return true;
    const Atom* atom = holds.as_atom();
    return atom != nullptr && !atom->is_leaf() && atom->kind != AtomKind::div &&
           is_indifferent(atom->lhs) && is_indifferent(atom->rhs);
  }

  /// For a use that can take neither row numbers nor a choice of `outer`.
  Rows settled(Value value) const {
    const Rows& rows = rows_.at(value);
    if (const Instruction* source = rows.numbered_by)
      give_up(*source, is_any<Iota>(source->op) ? "numbers the rows of a batch" : kUsesCount);
    return {rows.axis, rows.outer};
  }

  std::optional<int64_t> axis_of_rows(Value value, const Instruction& instruction) const {
    std::optional<int64_t> found;
    for (int64_t axis = 0; axis < value.rank(); ++axis) {
      if (!counts_rows(value.dim(axis))) continue;
      if (found || !is_proportional(value.dim(axis))) give_up(instruction, kMixesRows);
      found = axis;
    }
    return found;
  }

  void follow(const Block& block) {
    for (const auto& instruction : block.instructions) {
      try {
        follow(*instruction);
      } catch (const Error&) {
        give_up(*instruction, "has sizes that are too large to follow");
      }
    }
  }

  void follow(const Instruction& instruction) {
    const Op& op = instruction.op;
    if (is_any<Parameter>(op)) return;
    if (is_any<PluginCall>(op)) give_up(instruction, "is a plugin, which may do anything");
    const Shape sizes = other_sizes(op);
    for (const Size& size : sizes) {
      if (module_.is_random && size.uses(AtomKind::symbol, module_.run_number.as_atom()->id))
        give_up(instruction, "is random");
    }
    const bool uses_count = std::ranges::any_of(sizes, std::bind_front(&Prover::counts_rows, this));
    if (const auto* check = std::get_if<Check>(&op)) {
      if (!is_indifferent(renamed(check->holds))) give_up(instruction, kUsesCount);
    } else if (is_any<ReadSize>(op)) {
      settled(instruction.operands[0]);
    } else if (const auto* branch = std::get_if<If>(&op)) {
      follow_branches(instruction, *branch);
    } else if (const auto* loop = std::get_if<Loop>(&op)) {
      follow_loop(instruction, *loop);
    } else if (is_any<Sizes>(op)) {
      rows_[Value(&instruction)] = {.numbered_by = uses_count ? &instruction : nullptr};
    } else if (uses_count) {
      give_up(instruction, kMixesRows);
    } else {
      rows_[Value(&instruction)] = rows_of_result(instruction);
    }
  }

  Rows rows_of_result(const Instruction& instruction) {
    const Op& op = instruction.op;
    const Value result(&instruction);
    Rows rows{axis_of_rows(result, instruction)};
    if (const auto* iota = std::get_if<Iota>(&op); iota != nullptr && rows.axis == iota->axis)
      rows.numbered_by = &instruction;
    const auto is_numbered = [&](Value value) { return rows_.at(value).numbered_by != nullptr; };
    if (is_any<Gather>(op) && std::ranges::any_of(instruction.operands, is_numbered))
      return rows_of_lookup(instruction, rows);

    const bool may_number = is_view(op) || is_elementwise(op) || is_any<Concat, Stored>(op);
    // Rows come from nothing only by repeating one value.
    bool has_source = !rows.axis || is_any<Iota>(op) ||
                      (is_any<Broadcast>(op) && result.operand(0).dim(*rows.axis) == 1);
    rows.is_uniform = rows.numbered_by == nullptr;
    for (size_t position = 0; position < instruction.operands.size(); ++position) {
      const Value operand = instruction.operands[position];
      const Rows& given = rows_.at(operand);
      if (!may_number) settled(operand);
      if (given.numbered_by != nullptr) rows.numbered_by = given.numbered_by;
      if (!given.axis) continue;
      if (!rows.axis) give_up(instruction, kMixesRows);
      has_source = true;
      if (is_any<Reshape>(op)) {
        rows.is_uniform = false;
        rows.outer = outer_after_reshape(result, *rows.axis);
        continue;
      }
      if (!carries(op, position, *given.axis, *rows.axis, result.rank()) ||
          renamed(operand.dim(*given.axis)) != renamed(result.dim(*rows.axis))) {
        give_up(instruction, kMixesRows);
      }
      if (given.is_uniform) continue;
      if (!rows.is_uniform && rows.outer != given.outer) give_up(instruction, kMixesRows);
      rows.is_uniform = false;
      rows.outer = given.outer;
    }
    if (!has_source) give_up(instruction, kUsesCount);
    if (const auto* gather = result.as<Gather>()) require_own_rows(instruction, *gather, rows);
    if (is_any<Scatter>(op) && rows.axis && !rows_.at(result.operand(1)).axis)
      give_up(instruction, kMixesRows);
    return rows;
  }

  // In row-major order, as many blocks must come before the rows as did.
  Size outer_after_reshape(Value result, int64_t axis) const {
    const Value operand = result.operand(0);
    const Rows& given = rows_.at(operand);
    const Size before = renamed(element_count(std::span(operand.shape()).first(*given.axis)));
    const Size after = renamed(element_count(std::span(result.shape()).first(axis)));
    if (const auto outer = exact_quotient(before * given.outer, after);
        outer && exact_quotient(for_one_row(result.dim(axis)), *outer)) {
      return *outer;
    }
    const auto chosen = given.is_uniform ? exact_quotient(after, before) : std::nullopt;
    if (chosen && exact_quotient(for_one_row(operand.dim(*given.axis)), *chosen)) return 1;
    give_up(result.instruction(), kMixesRows);
  }

  // Data with no rows must not be read at a place that follows the row.
  void require_own_rows(const Instruction& instruction, const Gather& op, const Rows& rows) const {
    for (int64_t axis = 0; axis < std::ssize(op.from); ++axis) {
      if (op.from[axis] == rows.axis && rows_.at(instruction.operands[0]).axis != axis)
        give_up(instruction, kMixesRows);
    }
  }

  /// A Gather by row numbers, as PyTorch exports mask[arange(batch), positions].
  Rows rows_of_lookup(const Instruction& instruction, const Rows& rows) {
    const Value result(&instruction);
    const Value data = result.operand(0);
    const Rows given = settled(data);
    const Axes& from = result.as<Gather>()->from;
    if (!rows.axis || given.outer != 1 || (given.axis && from[*given.axis] != kIndexed))
      give_up(instruction, kMixesRows);
    require_own_rows(instruction, *result.as<Gather>(), rows);

    const Shape extents = map_items(result.shape(), std::bind_front(&Prover::for_one_row, this));
    Index index = variables(AtomKind::axis, extents);
    const Size row = Size::variable(AtomKind::index, 0, count_);
    index[*rows.axis] = row * extents[*rows.axis] + index[*rows.axis];
    IndexFormulas formulas(std::bind_front(&Prover::renamed, this));
    size_t position = 0;
    for (int64_t axis = 0; axis < data.rank(); ++axis) {
      if (from[axis] != kIndexed) continue;
      const Value indices = result.operand(++position);
      const bool picks_row = given.axis == axis;
      if (!picks_row && !rows_.at(indices).numbered_by && settled(indices) == rows) continue;
      if (const std::optional<Size> place = formulas.element(indices, index)) {
        const Size length = for_one_row(data.dim(axis));
        const Size own = picks_row ? *place - row * length : *place;
        if (!own.uses(AtomKind::index) && !counts_rows(own) &&
            (!picks_row || stays_below(own, length)))
          continue;
      }
      settled(indices);
      give_up(instruction, kMixesRows);
    }
    return rows;
  }

  /// Whether `place` lies in [0, length), perhaps under a new condition.
  bool stays_below(const Size& place, const Size& length) {
    const auto rises = [](const Term& term) {
      return term.coefficient > 0 && std::ranges::all_of(term.factors, [](const AtomPtr& factor) {
               return factor->is_leaf() && factor->range.min >= 0;
             });
    };
    if (place.constant_term() < 0 || !std::ranges::all_of(place.terms(), rises)) return false;
    const Size last = place.substitute([](const Atom& atom) {
      return atom.kind == AtomKind::symbol ? std::nullopt : std::optional(atom.lhs - 1);
    });
    return require(length - 1 - last);
  }

  void follow_branches(const Instruction& instruction, const If& op) {
    if (counts_rows(op.condition)) give_up(instruction, kUsesCount);
    const Block& first = *instruction.blocks[0];
    const Block& second = *instruction.blocks[1];
    follow(first);
    follow(second);
    for (size_t i = 0; i < op.symbols.size(); ++i) {
      if (counts_rows(first.sizes[i]))
        names_[op.symbols[i].as_atom()->id] = renamed(first.sizes[i]);
      require_same(instruction, first.sizes[i], second.sizes[i]);
    }
    bind_results(instruction, first.results, second.results);
  }

  void follow_loop(const Instruction& instruction, const Loop& op) {
    const Block& body = *instruction.blocks[0];
    for (size_t i = 0; i < op.symbols.size(); ++i) {
      if (!counts_rows(op.initial[i])) continue;
      for (const Size& symbol : {op.symbols[i], op.finals[i]})
        names_[symbol.as_atom()->id] = renamed(op.initial[i]);
    }
    for (size_t i = 0; i < body.parameters.size(); ++i)
      rows_[body.parameters[i]] = settled(instruction.operands[i]);
    follow(body);
    if (counts_rows(op.enters) || counts_rows(body.sizes.back())) give_up(instruction, kUsesCount);
    for (size_t i = 0; i < op.symbols.size(); ++i)
      require_same(instruction, op.initial[i], body.sizes[i]);
    bind_results(instruction, instruction.operands, body.results);
  }

  // Other sizes may vary, since they are the same for every row.
  void require_same(const Instruction& instruction, const Size& a, const Size& b) const {
    if ((counts_rows(a) || counts_rows(b)) && renamed(a) != renamed(b))
      give_up(instruction, kUsesCount);
  }

  void bind_results(const Instruction& instruction, std::span<const Value> either,
                    std::span<const Value> other) {
    for (const Value result : results_of(instruction)) {
      const Rows rows = settled(either[result.index()]);
      if (rows != settled(other[result.index()]) || rows.axis != axis_of_rows(result, instruction))
        give_up(instruction, kMixesRows);
      rows_[result] = rows;
    }
  }

  const Module& module_;
  const Size count_;
  /// By the id of each symbol that depends on the number of rows.
  std::unordered_map<int, Size> names_;
  /// The inputs' symbols come first.
  int input_symbols_ = 0;
  std::unordered_map<Value, Rows> rows_;
  Shape conditions_;
};

}  // namespace

RowProof prove_rows_independent(const Module& module) {
  try {
    return {{}, Prover(module).prove()};
  } catch (const Obstacle& obstacle) {
    return {obstacle.reason};
  }
}

}  // namespace burnish
