#include "cuda/codegen/syntax.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "support/format.h"

namespace burnish::cuda {
namespace {

// Leaves room for the rounding up of a loop to whole blocks.
constexpr int64_t kLargestNarrowIndex = (int64_t{1} << 31) - (1 << 20);
// A kernel's parameters take at most 4 KiB, with its tensor maps.
constexpr size_t kMostSlots = 400;

bool needs_64_bits(const Size& size) {
  const Range range = size.range();
  return range.max > kLargestNarrowIndex || range.min < -kLargestNarrowIndex;
}

bool is_small_type(DataType type) {
  return bit_width(type) < 8 || (is_float(type) && bit_width(type) == 8);
}

/// The terms of a size that have the same factors with variables, and the sum of their other parts.
struct LikeTerms {
  Size varying;
  Size uniform;
};

std::vector<LikeTerms> like_terms(const Size& size) {
  std::vector<LikeTerms> groups;
  for (const Term& term : size.terms()) {
    LikeTerms own{1, term.coefficient};
    for (const AtomPtr& factor : term.factors) {
      Size& part = Size(factor).has_variables() ? own.varying : own.uniform;
      part = part * Size(factor);
    }
    // Each copy in a tile adds strides up in its own way, so those sums would be too many.
    const auto like = own.varying == 1
                          ? groups.end()
                          : std::ranges::find(groups, own.varying, &LikeTerms::varying);
    if (like == groups.end()) {
      groups.push_back(own);
    } else {
      like->uniform = like->uniform + own.uniform;
    }
  }
  return groups;
}

/// The size as `rest` times `factor`, where `rest` has the least coefficients, the first positive.
struct Factored {
  explicit Factored(const Size& size) : factor(size.constant_term()) {
    if (size.is_constant()) return;
    std::vector<Term> terms(size.terms().begin(), size.terms().end());
    for (const Term& term : terms) factor = std::gcd(factor, term.coefficient);
    if (terms[0].coefficient < 0) factor = -factor;
    for (Term& term : terms) term.coefficient /= factor;
    rest = Size(size.constant_term() / factor, std::move(terms));
  }

  Size rest = 1;
  int64_t factor;
};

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

KernelSource Syntax::source(std::string_view header, std::string_view code) const {
  return {
      text(
          "#include \"{}\"\n#include \"functions.cuh\"\n{}using Index = {};\nusing Unsigned = {};\n"
          "using Arguments = ArgumentsOf<{}>;\n{}",
          header, small_types_ ? "#include \"small_types.cuh\"\n" : "", wide_ ? "i64" : "i32",
          wide_ ? "u64" : "u32", slot_count(), code),
      values_};
}

size_t Syntax::slot_count() const {
  size_t count = operand_types_.size() + symbols_.size();
  for (const LaunchValue& value : values_) count += value.slots();
  return count;
}

std::optional<size_t> Syntax::slot_of(const LaunchValue& value) const {
  size_t slot = operand_types_.size() + symbols_.size();
  for (const LaunchValue& known : values_) {
    if (known == value) return slot;
    slot += known.slots();
  }
  if (slot >= kMostSlots) return std::nullopt;
  values_.push_back(value);
  return slot;
}

std::string Syntax::uniform(const Size& size, bool wide) const {
  const Atom* alone = size.as_atom();
  if (alone != nullptr && alone->is_leaf()) return atom(*alone, {}, wide);
  if (const auto slot = slot_of({size}))
    return text("{}(i64(a.slot[{}]))", wide ? "i64" : "Index", *slot);
  const std::string terms = join(size.terms(), " + ", [&](const Term& term) {
    const auto spell = [&](const AtomPtr& factor) { return atom(*factor, {}, wide); };
    return text("{} * {}", join(term.factors, " * ", spell), term.coefficient);
  });
  return text("({} + {})", terms, size.constant_term());
}

std::string Syntax::quotient(std::string_view dividend, const Size& divisor) const {
  const auto slot = divisor.is_constant() ? std::nullopt : slot_of({divisor, wide_ ? 64 : 32});
  if (slot) return text("divide(Unsigned({}), a.slot + {})", dividend, *slot);
  return text("{} / Unsigned({})", dividend, size(divisor));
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
  const bool is_natural = atom.lhs.range().min >= 0;
  if (atom.kind == AtomKind::div && !atom.rhs.is_constant() && !atom.rhs.has_variables()) {
    if (const auto slot = slot_of({atom.rhs, wide_ || inner_wide ? 64 : 32})) {
      const char* word = inner_wide ? "u64" : "Unsigned";
      return is_natural
                 ? text("{}(divide({}({}), a.slot + {}))", type, word, a, *slot)
                 : text("{}(floor_divide<{}, {}>({}, a.slot + {}))", type, word, inner, a, *slot);
    }
  }
  const std::string b = size(atom.rhs, name, inner_wide);
  if (atom.kind == AtomKind::div && is_natural && atom.rhs.range().min > 0) {
    return text("{0}({1}({2}) / {1}({3}))", type, inner_wide ? "u64" : "Unsigned", a, b);
  }
  const char* function = atom.kind == AtomKind::div   ? "floor_div"
                         : atom.kind == AtomKind::min ? "lesser"
                                                      : "greater";
  return text("{}({}<{}>({}, {}))", type, function, inner, a, b);
}

std::string Syntax::size(const Size& size, const LeafNamer& name, bool wide) const {
  wide = wide && needs_64_bits(size);
  if (!size.is_constant() && !size.has_variables() && size.terms().size() > 1)
    return uniform(size, wide);
  std::string out;
  for (const auto& [varying, coefficient] : like_terms(size)) {
    std::vector<std::string> factors;
    for (const Term& term : varying.terms()) {
      for (const AtomPtr& factor : term.factors) factors.push_back(atom(*factor, name, wide));
    }
    const Factored factored(coefficient);
    if (factored.rest != 1) factors.push_back(uniform(factored.rest, wide));
    if (factored.factor != 1) factors.push_back(std::to_string(factored.factor));
    out += (out.empty() ? "" : " + ") + join(factors, " * ");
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

KernelSource ProblemWriter::source(std::string_view header, std::string_view entries) const {
  return syntax_.source(
      header, text("struct Problem {{\n  using Index = ::Index;\n{}}};\n{}", members_, entries));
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
