// Compiled once for each of Highway's targets.
#include "cpu/simd/requantize.h"

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/requantize.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

template <class T>
HWY_INLINE Vector<T> by_column(const Rows& array, int64_t column, T otherwise) {
  return array.data != nullptr ? load(array.row<T>(0) + column) : splat(otherwise);
}

/// The nearest integer, plus Quantization::kRounder.
HWY_INLINE Floats nearest_within(Floats x, float low, float high) {
  return hn::Min(hn::Max(x, splat(low)), splat(high)) + splat(Quantization::kRounder);
}

/// `Residual` is void if there is none.
template <bool kRoundsTwice, class Residual>
void requantize_as(const RequantizingNumbers& given, const RequantizingArrays<Rows>& arrays,
                   const RequantizingTile& where) {
  // Copies, which the stores of bytes cannot touch.
  const RequantizingNumbers numbers = given;
  const RequantizingTile tile = where;
  const Rows residual = arrays.residual;
  const std::array outputs = arrays.outputs;
  const int32_t shift = Quantization{.zero = numbers.zeros[0]}.shift();
  const int32_t second_shift = Quantization{.zero = numbers.zeros[1]}.shift();
  for (int64_t across = 0; across < tile.columns; across += kLanes) {
    const int64_t column = tile.column + across;
    const Words offset = by_column(arrays.plus, column, 0) - by_column(arrays.less, column, 0);
    const Floats scale = by_column(arrays.scales, column, 1.0F) * splat(numbers.scale);
    const Floats bias = by_column(arrays.biases, column, 0.0F) + splat(numbers.bias);
    for (int64_t down = 0; down < tile.rows; ++down) {
      const int64_t row = tile.row + down;
      const Words sums = load(tile.sums.row<int32_t>(down) + across) + offset;
      Floats x = hn::MulAdd(hn::ConvertTo(Tag<float>(), sums), scale, bias);
      if constexpr (kRoundsTwice) {
        x = nearest_within(x, numbers.first_low, numbers.first_high) -
            splat(Quantization::kRounder);
        x = hn::MulAdd(x, splat(numbers.gain), splat(numbers.shift));
      }
      if constexpr (!std::is_void_v<Residual>) {
        const Words bytes = load_bytes<Residual>(residual.row<char>(row) + column);
        x = hn::MulAdd(hn::ConvertTo(Tag<float>(), bytes), splat(numbers.residual_scale), x);
      }
      const Words rounded = as_words(nearest_within(x, numbers.low, numbers.high));
      store_bytes(rounded + splat(shift), outputs[0].row<char>(row) + column);
      if (outputs[1].data != nullptr)
        store_bytes(rounded + splat(second_shift), outputs[1].row<char>(row) + column);
    }
  }
}

template <bool kRoundsTwice>
HWY_INLINE auto for_residual(const RequantizingNumbers& numbers, const Rows& residual) {
  if (residual.data == nullptr) return requantize_as<kRoundsTwice, void>;
  return numbers.residual_is_signed ? requantize_as<kRoundsTwice, int8_t>
                                    : requantize_as<kRoundsTwice, uint8_t>;
}

void requantize(const RequantizingNumbers& numbers, const RequantizingArrays<Rows>& arrays,
                const RequantizingTile& tile) {
  // The tile below this one comes next.
  for (int64_t row = tile.row + tile.rows; row < tile.row + (2 * tile.rows); ++row) {
    __builtin_prefetch(arrays.outputs[0].row<char>(row) + tile.column, 1);
    if (arrays.residual.data != nullptr)
      __builtin_prefetch(arrays.residual.row<char>(row) + tile.column);
  }
  (numbers.rounds_twice ? for_residual<true>(numbers, arrays.residual)
                        : for_residual<false>(numbers, arrays.residual))(numbers, arrays, tile);
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

RequantizingRoutine requantizing_routine(InstructionSet set) {
  return BURNISH_DISPATCH(set, requantize);
}

}  // namespace burnish::cpu
#endif
