// Arithmetic that depends on a run's sizes alone. The host does it once for each launch, and hands
// the results to the kernel. In the kernel it would be slow to compile, and done by every thread.
#pragma once

#include <string>

#include "ir/size.h"

namespace burnish::cuda {

struct LaunchValue {
  Size size;
  /// If not 0, the kernel gets the size's Reciprocal for words of this many bits, in two slots.
  int reciprocal_bits = 0;

  int slots() const { return reciprocal_bits > 0 ? 2 : 1; }
  void append_to(std::vector<int64_t>& arguments, std::span<const int64_t> symbols) const;
  bool operator==(const LaunchValue&) const = default;
};

/// A kernel's text, and what it expects in its slots after the operands and the symbols.
struct KernelSource {
  std::string text;
  std::vector<LaunchValue> values;
};

/// A GPU has no instruction for division. For a dividend n whose top bit is clear, the quotient is
/// the high word of 2n times `multiplier`, shifted right.
struct Reciprocal {
  /// Every quotient is 0 if the divisor is not positive, as for a Size.
  Reciprocal(int64_t divisor, int word_bits);

  uint64_t multiplier = 0;
  int shift = 0;
};

}  // namespace burnish::cuda
