#include "cuda/launch_values.h"

#include <bit>

namespace burnish::cuda {

Reciprocal::Reciprocal(int64_t divisor, int word_bits) {
  __extension__ using DoubleWord = unsigned __int128;
  const auto magnitude = static_cast<uint64_t>(divisor);
  if (divisor <= 0 || magnitude >> (word_bits - 1) != 0) return;
  shift = static_cast<int>(std::bit_width(magnitude - 1));
  multiplier = static_cast<uint64_t>((DoubleWord{1} << (word_bits - 1 + shift)) / magnitude) + 1;
}

void LaunchValue::append_to(std::vector<int64_t>& arguments,
                            std::span<const int64_t> symbols) const {
  const int64_t value = size.evaluate(symbols);
  if (reciprocal_bits == 0) return arguments.push_back(value);
  const Reciprocal reciprocal(value, reciprocal_bits);
  arguments.push_back(static_cast<int64_t>(reciprocal.multiplier));
  arguments.push_back(reciprocal.shift);
}

}  // namespace burnish::cuda
