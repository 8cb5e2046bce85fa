// Compiled once for each of Highway's targets.
#include "cpu/simd/products.h"

#include <cstring>
#include <utility>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/products.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

// 24 sums suit 32 registers, and 12 suit 16.
constexpr int kVectors = (HWY_TARGET & (HWY_AVX3 | BURNISH_ANY_NEON)) != 0 ? 4 : 2;

template <class T>
constexpr bool kQuads = std::is_same_v<T, int8_t>;

/// Sums are held as floats, whose bits are those of the sums of a T.
template <class T>
HWY_INLINE Floats add(Floats a, Floats b) {
  const Tag<std::conditional_t<kQuads<T>, uint32_t, T>> sums;
  return hn::BitCast(Tag<float>(), hn::BitCast(sums, a) + hn::BitCast(sums, b));
}

template <class T>
HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats sum) {
  if constexpr (kQuads<T>) {
#if HWY_TARGET == HWY_AVX3
    // Highway has this only in a target that asks for much more than VNNI.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#endif
    return sum;
  } else if constexpr (std::is_integral_v<T>) {
    const Vector<T> product = hn::BitCast(Tag<T>(), a) * hn::BitCast(Tag<T>(), b);
    return add<T>(hn::BitCast(Tag<float>(), product), sum);
  } else {
    return hn::MulAdd(a, b, sum);
  }
}

template <class T, int kRows, int kWidth>
class Sums {
 public:
  HWY_INLINE explicit Sums(const ProductTile& tile) {
    BURNISH_UNROLL
    for (int row = 0; row < kRows; ++row) {
      BURNISH_UNROLL
      for (int i = 0; i < kWidth; ++i) sums_[row][i] = splat(0.0F);
    }
    if (tile.out_is_near) return;
    BURNISH_UNROLL
    for (int row = 0; row < kRows; ++row) {
      BURNISH_UNROLL
      for (int i = 0; i < kWidth; ++i)
        __builtin_prefetch(tile.out + (row * tile.out_pitch) + (i * kLanes), 1);
    }
  }

  HWY_INLINE void add_product(const std::array<const float*, kRows>& left, int64_t term,
                              const float* right) {
    std::array<Floats, kWidth> factors;
    BURNISH_UNROLL
    for (int i = 0; i < kWidth; ++i) factors[i] = load(right + (i * kLanes));
    BURNISH_UNROLL
    for (int row = 0; row < kRows; ++row) {
      float word = 0;  // Quads need not be aligned.
      std::memcpy(&word, static_cast<const void*>(left[row] + term), sizeof word);
      const Floats x = splat(word);
      BURNISH_UNROLL
      for (int i = 0; i < kWidth; ++i)
        sums_[row][i] = multiply_add<T>(x, factors[i], sums_[row][i]);
    }
  }

  HWY_INLINE void add_columnwise(const float* const* left, int64_t first, int64_t columns,
                                 const float* right) {
    BURNISH_UNROLL
    for (int i = 0; i < kWidth; ++i) {
      const Floats factor = load(right + (i * kLanes));
      const int64_t rest = columns - (i * kLanes);
      BURNISH_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const float* const from = left[row] + first + (i * kLanes);
        const Floats x =
            i + 1 < kWidth || rest == kLanes ? load(from) : load_first(from, rest, 0.0F);
        sums_[row][i] = multiply_add<T>(x, factor, sums_[row][i]);
      }
    }
  }

  HWY_INLINE void finish(const ProductTile& tile) {
    for (const auto [data, pitch] : tile.addends) {
      if (data == nullptr) continue;
      BURNISH_UNROLL
      for (int row = 0; row < kRows; ++row) {
        BURNISH_UNROLL
        for (int i = 0; i < kWidth; ++i) {
          sums_[row][i] = add<T>(sums_[row][i], load(data + (row * pitch) + (i * kLanes)));
        }
      }
    }
    if (std::is_floating_point_v<T> && tile.bounded) bound(splat(tile.low), splat(tile.high));
    float* const out = tile.out;
    const int64_t pitch = tile.out_pitch;
    BURNISH_UNROLL
    for (int row = 0; row < kRows; ++row) {
      BURNISH_UNROLL
      for (int i = 0; i < kWidth; ++i) store(sums_[row][i], out + (row * pitch) + (i * kLanes));
    }
  }

 private:
  HWY_INLINE void bound(Floats low, Floats high) {
    BURNISH_UNROLL
    for (int row = 0; row < kRows; ++row) {
      BURNISH_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        const Floats raised = hn::IfThenElse(hn::Le(sums_[row][i], low), low, sums_[row][i]);
        sums_[row][i] = hn::IfThenElse(hn::Ge(raised, high), high, raised);
      }
    }
  }

  std::array<std::array<Floats, kWidth>, kRows> sums_;
};

template <class T, int kRows, int kWidth>
void dense(const ProductTile& tile) {
  Sums<T, kRows, kWidth> sums(tile);
  if (const auto [data, pitch] = tile.addends.back(); data != nullptr) {
    for (int row = 0; row < kRows; ++row) {
      for (int i = 0; i < kWidth; ++i) __builtin_prefetch(data + (row * pitch) + (i * kLanes));
    }
  }
  const float* right = tile.right;
  const char* upcoming = tile.upcoming;
  const int64_t last = tile.first + tile.depth;
  for (int64_t segment = 0; segment < tile.segments; ++segment) {
    std::array<const float*, kRows> left;
    BURNISH_UNROLL
    for (int row = 0; row < kRows; ++row) left[row] = tile.left[(segment * kProductRows) + row];
    for (int64_t term = tile.first; term < last; ++term) {
      sums.add_product(left, term, right);
      right += tile.right_pitch;
      __builtin_prefetch(upcoming, 0, 2);
      upcoming += tile.upcoming_step;
    }
  }
  sums.finish(tile);
}

template <class T, int kRows, int kWidth>
void depthwise(const ProductTile& tile) {
  Sums<T, kRows, kWidth> sums(tile);
  for (int64_t segment = 0; segment < tile.segments; ++segment) {
    sums.add_columnwise(tile.left + (segment * kProductRows), tile.first, tile.depth,
                        tile.right + (segment * tile.right_pitch));
  }
  sums.finish(tile);
}

template <class T, int kWidest, int... kShapes>
constexpr ProductRoutines tabulate(std::integer_sequence<int, kShapes...> /*shapes*/) {
  ProductRoutines routines{kLanes, kLanes * kWidest, kQuads<T>};
  ((routines.dense[kShapes / kWidest][kShapes % kWidest] =
        dense<T, (kShapes / kWidest) + 1, (kShapes % kWidest) + 1>),
   ...);
  if constexpr (!kQuads<T>) {
    ((routines.depthwise[kShapes / kWidest][kShapes % kWidest] =
          depthwise<T, (kShapes / kWidest) + 1, (kShapes % kWidest) + 1>),
     ...);
  }
  return routines;
}

template <class T, int kWidest>
constexpr ProductRoutines kRoutines =
    tabulate<T, kWidest>(std::make_integer_sequence<int, kProductRows * kWidest>());

void add_double_products(const double* const* left, int64_t first, int64_t step, int64_t terms,
                         const double* right, double* out) {
  constexpr int64_t kStep = kLanesOf<double>;
  std::array<std::array<Vector<double>, kVectors>, kProductRows> sums;
  const auto each = [&](const auto& work) HWY_ATTR {
    BURNISH_UNROLL
    for (int64_t row = 0; row < kProductRows; ++row) {
      BURNISH_UNROLL
      for (int64_t i = 0; i < kVectors; ++i) work(sums[row][i], row, i * kStep);
    }
  };
  each([&](auto& sum, int64_t row, int64_t column)
           HWY_ATTR { sum = load(out + (row * kVectors * kStep) + column); });
  for (int64_t term = 0; term < terms; ++term, first += step, right += kVectors * kStep) {
    each([&](auto& sum, int64_t row, int64_t column)
             HWY_ATTR { sum = hn::MulAdd(splat(left[row][first]), load(right + column), sum); });
  }
  each([&](auto& sum, int64_t row, int64_t column)
           HWY_ATTR { store(sum, out + (row * kVectors * kStep) + column); });
}

constexpr DoubleRoutine kDoubleRoutine{kVectors * kLanesOf<double>, add_double_products};

const ProductRoutines& routines(DataType terms) {
#if HWY_TARGET == HWY_AVX3
  if (terms == DataType::i8) return kRoutines<int8_t, kVectors>;
#endif
  // Products of i32 need registers of their own, which leaves fewer for sums.
  return terms == DataType::f32 ? kRoutines<float, kVectors> : kRoutines<uint32_t, kVectors / 2>;
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

const ProductRoutines& product_routines(InstructionSet set, DataType terms) {
  return BURNISH_DISPATCH(set, routines)(terms);
}

DoubleRoutine double_routine(InstructionSet set) { return *BURNISH_DISPATCH(set, kDoubleRoutine); }

}  // namespace burnish::cpu
#endif
