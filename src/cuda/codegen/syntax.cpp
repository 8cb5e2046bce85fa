#include "cuda/codegen/syntax.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/format.h"

namespace burnish::cuda {
namespace {

// Leaves room for the rounding up of a loop to whole blocks.
constexpr int64_t kLargestNarrowIndex = (int64_t{1} << 31) - (1 << 20);

bool needs_64_bits(const Size& size) {
  const Range range = size.range();
  return range.max > kLargestNarrowIndex || range.min < -kLargestNarrowIndex;
}

bool is_small_type(DataType type) {
  return bit_width(type) < 8 || (is_float(type) && bit_width(type) == 8);
}

}  // namespace

Syntax::Syntax(const Region& region) {
  const auto consider = [&](const Size& size) { wide_ = wide_ || needs_64_bits(size); };
  consider(element_count(region.outer) * element_count(region.reduced));
  for (const Operand& operand : region.operands) {
    operand_types_.push_back(operand.type);
    small_types_ = small_types_ || is_small_type(operand.type);
    consider(operand.elements);
  }
  for (const Node& node : region.nodes) {
    small_types_ = small_types_ || is_small_type(node.type);
    if (node.kind != Node::Kind::index) consider(node.expression);
    std::ranges::for_each(node.guards, consider);
  }
  if (region.anchor) {
    for (const View& view : region.anchor->inputs) consider(element_count(view.shape));
  }
  for (const Size& symbol : region.symbols()) symbols_.push_back(symbol.as_atom()->id);
}

std::string Syntax::preamble(std::string_view header) const {
  return text(
      "#include \"{}\"\n#include \"functions.cuh\"\n{}using Index = {};\nusing Unsigned = {};\n"
      "using Arguments = ArgumentsOf<{}>;\n",
      header, small_types_ ? "#include \"small_types.cuh\"\n" : "", wide_ ? "i64" : "i32",
      wide_ ? "u64" : "u32", operand_types_.size() + symbols_.size());
}

std::string Syntax::atom(const Atom& atom, const LeafNamer& name, bool wide) const {
  const char* type = wide ? "i64" : "Index";
  if (atom.kind == AtomKind::symbol) {
    const size_t slot =
        operand_types_.size() + (std::ranges::find(symbols_, atom.id) - symbols_.begin());
    return text("{}(i64(a.slot[{}]))", type, slot);
  }
  if (atom.is_leaf()) {
    const std::string leaf = name ? name(atom) : text("i{}", atom.id);
    return wide ? text("i64({})", leaf) : leaf;
  }
  // An operand may be far larger than the result: the end of a slice often is.
  const bool inner_wide = wide || (!wide_ && (needs_64_bits(atom.lhs) || needs_64_bits(atom.rhs)));
  const char* inner = inner_wide ? "i64" : "Index";
  const std::string a = size(atom.lhs, name, inner_wide);
  const std::string b = size(atom.rhs, name, inner_wide);
  if (atom.kind == AtomKind::div && atom.lhs.range().min >= 0 && atom.rhs.range().min > 0) {
    return text("{0}({1}({2}) / {1}({3}))", type, inner_wide ? "u64" : "Unsigned", a, b);
  }
  const char* function = atom.kind == AtomKind::div   ? "floor_div"
                         : atom.kind == AtomKind::min ? "lesser"
                                                      : "greater";
  return text("{}({}<{}>({}, {}))", type, function, inner, a, b);
}

std::string Syntax::size(const Size& size, const LeafNamer& name, bool wide) const {
  wide = wide && needs_64_bits(size);
  std::string out;
  for (const Term& term : size.terms()) {
    if (!out.empty()) out += " + ";
    out +=
        join(term.factors, " * ", [&](const AtomPtr& factor) { return atom(*factor, name, wide); });
    if (term.coefficient != 1) out += text(" * {}", term.coefficient);
  }
  if (out.empty()) return std::to_string(size.constant_term());
  return size.constant_term() == 0 ? out : text("{} + {}", out, size.constant_term());
}

std::string Syntax::operand(int position) const {
  return text("global<{}>(a.slot[{}])", stored_type(operand_types_[position]), position);
}

std::string Syntax::address(const View& view, const Index& index) const {
  return text("{} + ({})", operand(view.operand), size(view.at(index)));
}

std::string stored_type(DataType type) {
  if (type == DataType::boolean) return "boolean";
  return std::string(name_of(type)) + (is_integer(type) && bit_width(type) < 8 ? "_t" : "");
}

std::string held_type(DataType type) {
  if (is_integer(type) && bit_width(type) < 8) return is_signed_integer(type) ? "i8" : "u8";
  return std::string(name_of(compute_type(type)));
}

std::string literal(DataType type, Scalar value) {
  if (type == DataType::f64)
    return text("__longlong_as_double(i64({:#x}ull))", std::bit_cast<uint64_t>(value.f));
  if (!is_float(type)) return text("{}({:#x}ull)", held_type(type), static_cast<uint64_t>(value.i));
  const auto number = static_cast<float>(value.f);
  if (std::isfinite(number)) return text("{:.9e}f", number);
  return text("__uint_as_float({:#x})", std::bit_cast<uint32_t>(number));
}

void ProblemWriter::type(std::string_view name, std::string_view definition) {
  members_ += text("  using {} = {};\n", name, definition);
}

void ProblemWriter::constant(std::string_view name, int64_t value) {
  members_ += text("  static constexpr int {} = {};\n", name, value);
}

void ProblemWriter::flag(std::string_view name, bool value) {
  members_ += text("  static constexpr bool {} = {};\n", name, value);
}

void ProblemWriter::size(std::string_view name, const Size& value) {
  function(name, 0, text("Index({})", syntax_.size(value)));
}

void ProblemWriter::function(std::string_view name, int arity, std::string_view result) {
  std::string parameters;
  for (int i = 0; i < arity; ++i) parameters += text(", Index i{}", i);
  members_ += text("  static INLINE auto {}(const Arguments& a{}) {{ return {}; }}\n", name,
                   parameters, result);
}

std::string ProblemWriter::source(std::string_view header, std::string_view entries) const {
  return text("{}struct Problem {{\n  using Index = ::Index;\n{}}};\n{}", syntax_.preamble(header),
              members_, entries);
}

std::string entry_point(std::string_view name, int threads, int blocks_per_sm,
                        std::string_view body, std::string_view more_parameters) {
  return text(
      "extern \"C\" __global__ __launch_bounds__({}{}) void {}(const __grid_constant__ Arguments "
      "a{}) {{\n"
      "  extern __shared__ __align__(16) u8 shared[];\n  if (wait_if_spare(a)) return;\n{}\n}}\n",
      threads, blocks_per_sm > 0 ? text(", {}", blocks_per_sm) : "", name, more_parameters, body);
}

}  // namespace burnish::cuda
