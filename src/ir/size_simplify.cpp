// Division and extrema of Size, and the proofs of inequalities that simplify them.
#include <algorithm>
#include <numeric>

#include "ir/size.h"

namespace burnish {
namespace {

constexpr int kProofDepth = 4;

bool atom_less(const AtomPtr& a, const AtomPtr& b) { return compare(*a, *b) < 0; }

int64_t divide_down(int64_t a, int64_t b) { return (a / b) - (a % b < 0 ? 1 : 0); }

std::vector<Term> all_terms(const Size& size) {
  std::vector<Term> terms;
  if (size.constant_term() != 0) terms.push_back({size.constant_term(), {}});
  terms.insert(terms.end(), size.terms().begin(), size.terms().end());
  return terms;
}

Size to_size(const Term& term) { return {0, {term}}; }

Term greatest_common_term(const Term& a, const Term& b) {
  Term common{std::gcd(a.coefficient, b.coefficient), {}};
  std::ranges::set_intersection(a.factors, b.factors, std::back_inserter(common.factors),
                                atom_less);
  return common;
}

// The sum of the terms of `size` that `divisor` divides, each divided by it.
Size divide_terms(const Size& size, const Term& divisor) {
  std::vector<Term> quotient;
  for (const Term& term : all_terms(size)) {
    if (term.coefficient % divisor.coefficient != 0 ||
        !std::ranges::includes(term.factors, divisor.factors, atom_less)) {
      continue;
    }
    Term& part = quotient.emplace_back(Term{term.coefficient / divisor.coefficient, {}});
    std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(part.factors),
                                atom_less);
  }
  return {0, std::move(quotient)};
}

Size make_atom(AtomKind kind, const Size& lhs, const Size& rhs, Range range) {
  Atom atom{kind, 0, range, 0, lhs, rhs, static_cast<uint8_t>(1U << static_cast<unsigned>(kind))};
  for (const Size& operand : {lhs, rhs}) {
    for (const Term& term : operand.terms()) {
      for (const AtomPtr& factor : term.factors) {
        atom.kinds |= factor->kinds;
        atom.nesting = std::max(atom.nesting, factor->nesting + 1);
      }
    }
  }
  return Size(std::make_shared<const Atom>(std::move(atom)));
}

// Halving a size and rounding up gives x - x / 2, whose plain range soon holds negative numbers.
// Index maps keep their plain ranges, since there are too many of them to refine.
Range refined_range(const Size& size) {
  return size.terms().size() < 2 || size.has_variables() ? size.range() : tight_range(size);
}

Range quotient_range(Range a, Range b) {
  const int64_t least = std::max<int64_t>(b.min, 1);
  const int64_t most = std::max(b.max, least);
  Range range{a.min == -kUnbounded ? a.min : divide_down(a.min, a.min < 0 ? least : most),
              a.max == kUnbounded ? a.max : divide_down(a.max, a.max < 0 ? most : least)};
  if (b.min <= 0) range = {std::min<int64_t>(range.min, 0), std::max<int64_t>(range.max, 0)};
  return range;
}

/// An expression seen as slope * atom + rest.
struct Linear {
  AtomPtr atom;
  Size slope;
  Size rest;
  Size at(const Size& value) const { return slope * value + rest; }
};

template <class Predicate>
std::optional<Linear> split_on(const Size& size, Predicate wanted) {
  for (const Term& term : size.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (!wanted(atom)) continue;
      const Size slope = divide_terms(size, {1, {atom}});
      return Linear{atom, slope, size - slope * Size(atom)};
    }
  }
  return std::nullopt;
}

int deepest_quotient(const Size& size) {
  int deepest = 0;
  for (const Term& term : size.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->kind == AtomKind::div) deepest = std::max(deepest, atom->nesting);
    }
  }
  return deepest;
}

bool nonnegative(const Size& size, int depth);

// A bound of `size` over all values of its variables, in terms of symbols alone.
std::optional<Size> bound_variables(const Size& size, bool upper, int depth) {
  const auto line = split_on(size, [](const AtomPtr& atom) { return Size(atom).has_variables(); });
  if (!line) return size;
  const bool rises = nonnegative(line->slope, depth - 1);
  if (!rises && !nonnegative(-line->slope, depth - 1)) return std::nullopt;
  const bool wants_largest = rises == upper;
  const Atom& atom = *line->atom;
  if (atom.is_leaf())
    return bound_variables(line->at(wants_largest ? atom.lhs - 1 : 0), upper, depth);

  const auto lhs = bound_variables(atom.lhs, wants_largest, depth);
  const auto rhs = bound_variables(atom.rhs, wants_largest, depth);
  if (!lhs || !rhs || (atom.kind == AtomKind::div && atom.rhs.has_variables())) return std::nullopt;
  const Size extreme = atom.kind == AtomKind::div   ? floor_div(*lhs, *rhs)
                       : atom.kind == AtomKind::min ? minimum(*lhs, *rhs)
                                                    : maximum(*lhs, *rhs);
  return bound_variables(line->at(extreme), upper, depth);
}

bool nonnegative_by_cases(const Linear& line, int depth) {
  const Atom& atom = *line.atom;
  const Range slope = line.slope.range();
  if (atom.kind == AtomKind::div) {
    // d * (x / d) lies between x - d + 1 and x.
    const auto divisor = atom.rhs.constant();
    if (!divisor || (slope.min < 0 && slope.max > 0)) return false;
    const Size least = slope.min >= 0 ? atom.lhs - *divisor + 1 : atom.lhs;
    return nonnegative(line.slope * least + line.rest * *divisor + (*divisor - 1), depth - 1);
  }
  const bool either_suffices = atom.kind == AtomKind::max ? slope.min >= 0 : slope.max <= 0;
  if (nonnegative(line.at(atom.lhs), depth - 1) == either_suffices) return either_suffices;
  return nonnegative(line.at(atom.rhs), depth - 1);
}

bool has_huge_numbers(const Size& size) {
  constexpr int64_t kHuge = int64_t{1} << 40;
  const auto huge = [](int64_t number) { return number > kHuge || number < -kHuge; };
  return huge(size.constant_term()) || std::ranges::any_of(size.terms(), huge, &Term::coefficient);
}

bool nonnegative(const Size& size, int depth) {
  const Range range = size.range();
  if (range.min >= 0 || range.max < 0) return range.min >= 0;
  if (depth <= 0 || has_huge_numbers(size)) return false;
  if (size.has_variables()) {
    const auto least = bound_variables(size, false, depth);
    return least && nonnegative(*least, depth);
  }
  // Splitting where both cases must hold loses nothing, so that comes first.
  for (const Term& term : size.terms()) {
    const AtomPtr& atom = term.factors[0];
    if (term.factors.size() == 1 &&
        atom->kind == (term.coefficient > 0 ? AtomKind::min : AtomKind::max)) {
      const auto is_it = [&](const AtomPtr& other) { return compare(*other, *atom) == 0; };
      if (const auto line = split_on(size, is_it)) return nonnegative_by_cases(*line, depth);
    }
  }
  // An outer quotient comes before those within it, which may then cancel, as in a remainder.
  const auto comes_next = [deepest = deepest_quotient(size)](const AtomPtr& atom) {
    return atom->kind == AtomKind::div ? atom->nesting == deepest : !atom->is_leaf();
  };
  if (const auto line = split_on(size, comes_next)) return nonnegative_by_cases(*line, depth);
  // Counting each symbol from its minimum shows that a * b - a cannot be negative when b >= 1.
  const Size shifted = size.substitute([](const Atom& atom) -> std::optional<Size> {
    if (atom.range.min <= 0 || atom.range.min > (1 << 20)) return std::nullopt;
    return Size::symbol(atom.id, {0, kUnbounded}, 0) + atom.range.min;
  });
  return shifted.range().min >= 0;
}

bool lies_below(const Size& value, const Size& limit) {
  return provably_nonnegative(value) && provably_at_most(value + 1, limit);
}

// No term of `a` is a multiple of b's leading term.
Size divide_remainder(const Size& a, const Size& b) {
  if (a == 0 || lies_below(a, b)) return 0;
  if (a == -1) return -1;
  // (g * high + low) / (g * m) is high / m when 0 <= low < g.
  const Term content = all_terms(common_factor(b))[0];
  for (const Term& term : a.terms()) {
    const Term common = greatest_common_term(term, content);
    const Size factor = to_size(common);
    if (factor == 1 || factor.range().min < 0) continue;
    const Size high = divide_terms(a, common);
    Size low = a - high * factor;
    Size carry = 0;
    if (factor.is_constant()) carry = divide_down(low.constant_term(), common.coefficient);
    low = low - carry * factor;
    if (lies_below(low, factor)) return floor_div(high + carry, divide_terms(b, common));
  }
  const Size variable_part = a - a.constant_term();
  if (const Atom* inner = variable_part.as_atom();
      inner != nullptr && inner->kind == AtomKind::div && inner->rhs.range().min > 0) {
    return floor_div(inner->lhs + inner->rhs * a.constant_term(), inner->rhs * b);
  }
  const Range range = quotient_range(refined_range(a), b.range());
  return range.min == range.max ? range.min : make_atom(AtomKind::div, a, b, range);
}

Size extremum(AtomKind kind, const Size& a, const Size& b) {
  const bool is_min = kind == AtomKind::min;
  if (provably_at_most(a, b)) return is_min ? a : b;
  if (provably_at_most(b, a)) return is_min ? b : a;
  const Range x = refined_range(a);
  const Range y = refined_range(b);
  const Range range = is_min ? Range{std::min(x.min, y.min), std::min(x.max, y.max)}
                             : Range{std::max(x.min, y.min), std::max(x.max, y.max)};
  return compare(a, b) < 0 ? make_atom(kind, a, b, range) : make_atom(kind, b, a, range);
}

}  // namespace

Size common_factor(const Size& size) {
  const std::vector<Term> terms = all_terms(size);
  if (terms.empty()) return 1;
  Term common = terms[0];
  for (const Term& term : terms) common = greatest_common_term(common, term);
  return to_size(common);
}

Size floor_div(const Size& a, const Size& b) {
  if (b == 1) return a;
  if (b.is_constant() && b.constant_term() <= 0) return b == 0 ? 0 : floor_div(-a, -b);
  if (b.is_constant()) {
    const Size whole = divide_terms(a - a.constant_term(), {b.constant_term(), {}}) +
                       divide_down(a.constant_term(), b.constant_term());
    return whole + divide_remainder(a - whole * b, b);
  }
  // Long division. Any quotient is valid here, so long as the remainder is divided too.
  Size quotient = 0;
  Size remainder = a;
  while (true) {
    const Size part = divide_terms(remainder, b.terms().back());
    if (part == 0) return quotient + divide_remainder(remainder, b);
    quotient = quotient + part;
    remainder = remainder - part * b;
  }
}

Size ceil_div(const Size& a, const Size& b) { return floor_div(a - 1, b) + 1; }
Size floor_mod(const Size& a, const Size& b) { return a - floor_div(a, b) * b; }
Size minimum(const Size& a, const Size& b) { return extremum(AtomKind::min, a, b); }
Size maximum(const Size& a, const Size& b) { return extremum(AtomKind::max, a, b); }

Size clamp(const Size& value, const Size& low, const Size& high) {
  return minimum(maximum(value, low), high);
}

Size less(const Size& a, const Size& b) {
  if (a.range().max < b.range().min) return 1;
  return provably_at_most(b, a) ? 0 : clamp(b - a, 0, 1);
}

Size equal(const Size& a, const Size& b) { return Size(1) - less(a, b) - less(b, a); }

Size select(const Size& condition, const Size& then, const Size& otherwise) {
  if (condition.is_constant()) return condition == 0 ? otherwise : then;
  return condition * (then - otherwise) + otherwise;
}

bool provably_at_most(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return a.constant_term() <= b.constant_term();
  if (a.range().max <= b.range().min) return true;
  if (has_huge_numbers(a) || has_huge_numbers(b)) return false;
  const Size slack = b - a;
  return nonnegative(slack, kProofDepth) || refined_range(slack).min >= 0;
}

}  // namespace burnish
