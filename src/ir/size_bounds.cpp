// Bounds that see through remainders, which Size::range takes for the difference of two large
// terms.
#include <algorithm>
#include <cmath>
#include <map>

#include "ir/size.h"

namespace burnish {
namespace {

/// Within this, a long double's rounding stays far below one half.
constexpr int64_t kLargestRefinedBound = int64_t{1} << 54;

int nesting_of(const Atom& atom) {
  if (atom.is_leaf()) return 0;
  int deepest = 0;
  for (const Size* operand : {&atom.lhs, &atom.rhs}) {
    for (const Term& term : operand->terms()) {
      for (const AtomPtr& factor : term.factors) deepest = std::max(deepest, nesting_of(*factor));
    }
  }
  return deepest + 1;
}

Range range_of(const Atom& atom) {
  if (atom.kind != AtomKind::min && atom.kind != AtomKind::max) return atom.range;
  const Range a = tight_range(atom.lhs);
  const Range b = tight_range(atom.rhs);
  return atom.kind == AtomKind::min ? Range{std::min(a.min, b.min), std::min(a.max, b.max)}
                                    : Range{std::max(a.min, b.min), std::max(a.max, b.max)};
}

/// A weighted sum of atoms, in which x / d becomes (x - r) / d with r from 0 to d - 1.
class Relaxation {
 public:
  explicit Relaxation(const Size& size) {
    add(size, 1);
    // Outer atoms come first, so that each atom has its whole weight when its turn comes.
    while (!weights_.empty()) {
      const auto outermost = weights_.extract(weights_.begin());
      const Atom& atom = *outermost.key();
      const int64_t divisor = atom.kind == AtomKind::div ? atom.rhs.constant().value_or(0) : 0;
      if (divisor > 0) {
        const long double share = outermost.mapped() / static_cast<long double>(divisor);
        add(atom.lhs, share);
        widen({0, divisor - 1}, -share);
      } else {
        widen(range_of(atom), outermost.mapped());
      }
    }
  }

  Range within(const Range& known) const {
    const auto nearest = [&](long double bound) {
      return std::llround(std::clamp(bound, static_cast<long double>(known.min),
                                     static_cast<long double>(known.max)));
    };
    return {nearest(least_), nearest(most_)};
  }

 private:
  struct OuterFirst {
    bool operator()(const AtomPtr& a, const AtomPtr& b) const {
      const int deeper = nesting_of(*a) - nesting_of(*b);
      return deeper != 0 ? deeper > 0 : compare(*a, *b) < 0;
    }
  };

  void add(const Size& size, long double scale) {
    widen({size.constant_term(), size.constant_term()}, scale);
    for (const Term& term : size.terms()) {
      if (term.factors.size() == 1) {
        weights_[term.factors[0]] += scale * static_cast<long double>(term.coefficient);
      } else {
        widen(Size(0, {term}).range(), scale);
      }
    }
  }

  void widen(const Range& range, long double weight) {
    const long double first = weight * static_cast<long double>(range.min);
    const long double last = weight * static_cast<long double>(range.max);
    least_ += std::min(first, last);
    most_ += std::max(first, last);
  }

  std::map<AtomPtr, long double, OuterFirst> weights_;
  long double least_ = 0;
  long double most_ = 0;
};

}  // namespace

Range tight_range(const Size& size) {
  const Range plain = size.range();
  if (plain.min < -kLargestRefinedBound || plain.max > kLargestRefinedBound) return plain;
  return Relaxation(size).within(plain);
}

}  // namespace burnish
