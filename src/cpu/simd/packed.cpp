// Compiled once for each of Highway's targets.
#include "cpu/simd/packed.h"

#include <bit>
#include <cstring>
#include <utility>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/packed.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

using Words = Vector<uint32_t>;
using Integers = Vector<int32_t>;

constexpr int kPanelVectors = PackedRoutines::kVectors;
constexpr int64_t kPanelWidth = kPanelVectors * kLanes;
/// How far ahead codes are fetched, in words. The processor's own fetching stops at each page.
constexpr int64_t kFetchedWords = 1024;

template <int kBits>
constexpr int kMiddle = 1 << (kBits - 1);

HWY_INLINE Floats load_floats(const void* array, DataType type, int64_t at) {
  if (type == DataType::f32) return load(static_cast<const float*>(array) + at);
  const auto promoted = [&]<class T>(T /*element*/, auto to) HWY_ATTR {
    return hn::PromoteTo(to,
                         hn::LoadU(hn::Rebind<T, Tag<float>>(), static_cast<const T*>(array) + at));
  };
  if (type == DataType::bf16) return promoted(hwy::bfloat16_t{}, Tag<float>());
  if (type == DataType::f16) return promoted(hwy::float16_t{}, Tag<float>());
  return hn::ConvertTo(Tag<float>(), promoted(uint8_t{}, Tag<int32_t>()));
}

HWY_INLINE Floats scales_at(const PackedPanel& panel, int64_t block, int64_t vector) {
  return load_floats(panel.scales, panel.scale_type, (block * kPanelWidth) + (vector * kLanes));
}

/// What to add to a code that has had the middle of its range taken off.
template <int kBits>
HWY_INLINE Floats shifts_at(const PackedPanel& panel, int64_t block, int64_t vector) {
  return splat<float>(kMiddle<kBits>) -
         load_floats(panel.zeros, panel.zero_type, (block * kPanelWidth) + (vector * kLanes));
}

/// Code number `which` of each word, less the middle. It stays where it is in its half of the word,
/// and gets the exponent that makes its lowest bit count as 1.
template <int kBits>
HWY_INLINE Floats centred(Words words, int which) {
  const int place = which * kBits % 16;
  const auto base = static_cast<float>(1 << (23 - place));
  const Words half = which * kBits < 16 ? words : hn::ShiftRight<16>(words);
  const Words bits =
      hn::OrAnd(splat(std::bit_cast<uint32_t>(base)), half, splat(((1U << kBits) - 1) << place));
  return hn::BitCast(Tag<float>(), bits) - splat(base + kMiddle<kBits>);
}

template <int kBits>
void unpack(const PackedPanel& panel, int64_t vector, float* out, int64_t out_pitch) {
  constexpr int kCodes = 32 / kBits;
  const uint32_t* words = panel.words + (vector * kLanes);
  for (int64_t block = 0; block < panel.blocks; ++block) {
    const Floats scales = scales_at(panel, block, vector);
    const Floats shifts =
        panel.zeros != nullptr ? shifts_at<kBits>(panel, block, vector) : splat(0.0F);
    for (int64_t term = 0; term < panel.block; term += kCodes, words += kPanelWidth) {
      const Words loaded = load(words);
      __builtin_prefetch(words + kFetchedWords);
      BURNISH_UNROLL
      for (int i = 0; i < kCodes; ++i, out += out_pitch)
        store((centred<kBits>(loaded, i) + shifts) * scales, out);
    }
  }
}

template <int kRows>
using PanelSums = std::array<std::array<Floats, kPanelVectors>, kRows>;

/// Calls `visit(row, vector)`, unrolled.
template <int kRows, class Visit>
HWY_INLINE void for_each_sum(const Visit& visit) {
  BURNISH_UNROLL
  for (int row = 0; row < kRows; ++row) {
    BURNISH_UNROLL
    for (int vector = 0; vector < kPanelVectors; ++vector) visit(row, vector);
  }
}

#define BURNISH_VISITOR HWY_ATTR __attribute__((always_inline))

// Braces would not do: on Arm, a vector's constructor leaves it as it is.
template <int kRows>
HWY_INLINE void clear(PanelSums<kRows>& sums) {
  for_each_sum<kRows>([&](int row, int i) BURNISH_VISITOR { sums[row][i] = splat(0.0F); });
}

template <int kRows>
HWY_INLINE void store_sums(const PanelSums<kRows>& sums, float* out, int64_t out_pitch) {
  for_each_sum<kRows>([&](int row, int i) BURNISH_VISITOR {
    store(sums[row][i], out + (row * out_pitch) + (i * kLanes));
  });
}

HWY_INLINE float total_of(const float* terms, int64_t count) {
  Floats total = splat(0.0F);
  for (int64_t i = 0; i < count; i += kLanes) total = total + load(terms + i);
  return hn::GetLane(hn::SumOfLanes(Tag<float>(), total));
}

template <int kBits, int kRows>
void multiply_exactly(const PackedPanel& panel, const float* left, float* out, int64_t out_pitch) {
  constexpr int kCodes = 32 / kBits;
  // A sum has to wait for the one before it, so few rows each keep several.
  constexpr int kWays = kRows == 1 ? 4 : kRows == 2 ? 2 : 1;
  const int64_t depth = panel.blocks * panel.block;
  const uint32_t* words = panel.words;
  PanelSums<kRows> sums;
  clear<kRows>(sums);
  for (int64_t block = 0; block < panel.blocks; ++block, left += panel.block) {
    std::array<PanelSums<kRows>, kWays> parts;
    BURNISH_UNROLL
    for (int way = 0; way < kWays; ++way) clear<kRows>(parts[way]);
    for (int64_t term = 0; term < panel.block; term += kCodes, words += kPanelWidth) {
      BURNISH_UNROLL
      for (int i = 0; i < kPanelVectors; ++i) {
        const Words loaded = load(words + (i * kLanes));
        __builtin_prefetch(words + (i * kLanes) + kFetchedWords);
        BURNISH_UNROLL
        for (int code = 0; code < kCodes; ++code) {
          const Floats steps = centred<kBits>(loaded, code);
          BURNISH_UNROLL
          for (int row = 0; row < kRows; ++row) {
            Floats& part = parts[code % kWays][row][i];
            part = hn::MulAdd(splat(left[(row * depth) + term + code]), steps, part);
          }
        }
      }
    }
    for_each_sum<kRows>([&](int row, int i) BURNISH_VISITOR {
      Floats part = parts[0][row][i];
      BURNISH_UNROLL
      for (int way = 1; way < kWays; ++way) part = part + parts[way][row][i];
      if (panel.zeros != nullptr) {
        const Floats total = splat(total_of(left + (row * depth), panel.block));
        part = hn::MulAdd(total, shifts_at<kBits>(panel, block, i), part);
      }
      sums[row][i] = hn::MulAdd(part, scales_at(panel, block, i), sums[row][i]);
    });
  }
  store_sums<kRows>(sums, out, out_pitch);
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

constexpr int64_t kGroup = PackedMatMul::kGroup;
constexpr int kCoarseRows = HWY_TARGET == HWY_AVX3 ? 6 : 4;

template <int kBits>
void round_row(const float* row, int64_t groups, CoarseGroup* out) {
  constexpr float kMostSteps = 127;
  constexpr float kLeastRange = 1e-30F;
  alignas(16) constexpr uint8_t kEvensFirst[] = {0, 2,  4,  6,  1, 3,  5,  7,
                                                 8, 10, 12, 14, 9, 11, 13, 15};
  const hn::Rebind<int8_t, Tag<float>> bytes;
  for (; groups > 0; --groups, row += kGroup, out += kCoarseRows) {
    // As an integer NaN is the largest, and so it reaches the scale, as does an infinity.
    Integers largest = hn::BitCast(Tag<int32_t>(), splat(kLeastRange));
    BURNISH_UNROLL
    for (int64_t i = 0; i < kGroup; i += kLanes)
      largest = hn::Max(largest, hn::BitCast(Tag<int32_t>(), hn::Abs(load(row + i))));
    const auto range = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(Tag<int32_t>(), largest)));
    const Floats factor = splat(kMostSteps / range);
    Integers totals = splat(0);
    BURNISH_UNROLL
    for (int64_t i = 0; i < kGroup; i += kLanes) {
      const Integers steps = hn::NearestInt(load(row + i) * factor);
      totals = totals + steps;
      auto narrow = hn::DemoteTo(bytes, steps);
      if constexpr (kBits == 4) {
        narrow = hn::TableLookupBytes(
            narrow, hn::Load(bytes, reinterpret_cast<const int8_t*>(kEvensFirst)));
      }
      hn::StoreU(narrow, bytes, &out->steps[i]);
    }
    const int32_t total = hn::GetLane(hn::SumOfLanes(Tag<int32_t>(), totals));
    out->scale = range * (1 / kMostSteps);
    out->start = static_cast<int32_t>(static_cast<uint32_t>(total) * -kMiddle<kBits>);
    out->total = out->scale * static_cast<float>(total);
  }
}

/// Sums of products of unsigned bytes by signed ones. Without VNNI they are kept in pairs of 16
/// bits, which a group of 4-bit codes cannot overflow. Highway has none of these instructions.
template <bool kVnni>
struct ByteSums {
  static HWY_INLINE Integers begin(int32_t start) { return splat(kVnni ? start : 0); }

  static HWY_INLINE void add(Integers& sums, Words codes, Integers steps) {
#if HWY_TARGET == HWY_AVX3
    if constexpr (kVnni) {
      asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(codes.raw), "v"(steps.raw));
    } else {
      sums.raw = _mm512_add_epi16(sums.raw, _mm512_maddubs_epi16(codes.raw, steps.raw));
    }
#else
    sums.raw = _mm256_add_epi16(sums.raw, _mm256_maddubs_epi16(codes.raw, steps.raw));
#endif
  }

  static HWY_INLINE Floats end(Integers sums, int32_t start) {
    if constexpr (!kVnni) {
#if HWY_TARGET == HWY_AVX3
      sums.raw = _mm512_madd_epi16(sums.raw, _mm512_set1_epi16(1));
#else
      sums.raw = _mm256_madd_epi16(sums.raw, _mm256_set1_epi16(1));
#endif
      sums = sums + splat(start);
    }
    return hn::ConvertTo(Tag<float>(), sums);
  }
};

template <int kBits, bool kVnni, int kRows>
void multiply_coarsely(const PackedPanel& panel, const CoarseGroup* left, float* out,
                       int64_t out_pitch) {
  using Dot = ByteSums<kVnni>;
  constexpr int kQuadsInWord = 8 / kBits;
  const Words mask = splat(kBits == 4 ? 0x0F0F0F0FU : ~0U);
  const uint32_t* words = panel.words;
  PanelSums<kRows> sums;
  clear<kRows>(sums);
  for (int64_t block = 0; block < panel.blocks; ++block) {
    for (int64_t term = 0; term < panel.block; term += kGroup, left += kCoarseRows) {
      std::array<std::array<Integers, kPanelVectors>, kRows> parts;
      for_each_sum<kRows>([&](int row, int i)
                              BURNISH_VISITOR { parts[row][i] = Dot::begin(left[row].start); });
      BURNISH_UNROLL
      for (int quad = 0; quad < kGroup / 4; ++quad) {
        std::array<Words, kPanelVectors> codes;
        BURNISH_UNROLL
        for (int i = 0; i < kPanelVectors; ++i) {
          const uint32_t* at = words + (quad / kQuadsInWord * kPanelWidth) + (i * kLanes);
          const bool is_low = quad % kQuadsInWord == 0;
          if (is_low && i * kLanes % 16 == 0) __builtin_prefetch(at + kFetchedWords);
          codes[i] = hn::And(is_low ? load(at) : hn::ShiftRight<4>(load(at)), mask);
        }
        for_each_sum<kRows>([&](int row, int i) BURNISH_VISITOR {
          int32_t steps = 0;
          std::memcpy(&steps, &left[row].steps[4 * quad], sizeof steps);
          Dot::add(parts[row][i], codes[i], splat(steps));
        });
      }
      words += kGroup / 4 / kQuadsInWord * kPanelWidth;
      const std::array scales{scales_at(panel, block, 0), scales_at(panel, block, 1)};
      for_each_sum<kRows>([&](int row, int i) BURNISH_VISITOR {
        const Floats part = Dot::end(parts[row][i], left[row].start) * splat(left[row].scale);
        sums[row][i] = hn::MulAdd(part, scales[i], sums[row][i]);
      });
      if (panel.zeros == nullptr) continue;
      const std::array shifts{shifts_at<kBits>(panel, block, 0) * scales[0],
                              shifts_at<kBits>(panel, block, 1) * scales[1]};
      for_each_sum<kRows>([&](int row, int i) BURNISH_VISITOR {
        sums[row][i] = hn::MulAdd(splat(left[row].total), shifts[i], sums[row][i]);
      });
    }
  }
  store_sums<kRows>(sums, out, out_pitch);
}

#endif
#undef BURNISH_VISITOR

template <int kBits, bool kVnni>
constexpr PackedRoutines tabulate_packed() {
  PackedRoutines routines{kLanes, unpack<kBits>};
  [&]<int... kLess>(std::integer_sequence<int, kLess...>) {
    routines.exact = {multiply_exactly<kBits, kLess + 1>...};
  }(std::make_integer_sequence<int, PackedRoutines::kExactRows>());
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if constexpr (kVnni || kBits == 4) {
    routines.coarse_rows = kCoarseRows;
    routines.round = round_row<kBits>;
    [&]<int... kLess>(std::integer_sequence<int, kLess...>) {
      routines.coarse = {multiply_coarsely<kBits, kVnni, kLess + 1>...};
    }(std::make_integer_sequence<int, kCoarseRows>());
  }
#endif
  return routines;
}

template <int kBits, bool kVnni>
constexpr PackedRoutines kPackedRoutines = tabulate_packed<kBits, kVnni>();

const PackedRoutines& routines_for(int64_t bits, [[maybe_unused]] bool has_vnni) {
#if HWY_TARGET == HWY_AVX3
  if (has_vnni) return bits == 4 ? kPackedRoutines<4, true> : kPackedRoutines<8, true>;
#endif
  return bits == 4 ? kPackedRoutines<4, false> : kPackedRoutines<8, false>;
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

const PackedRoutines& packed_routines(InstructionSet set, int64_t bits) {
  return BURNISH_DISPATCH(set, routines_for)(bits, set >= InstructionSet::avx512_vnni);
}

}  // namespace burnish::cpu
#endif
