// Compiled once for each of Highway's targets.
#include "cpu/simd/moves.h"

#include <algorithm>
#include <array>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/moves.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

/// Calls `work` with `count` as a constant if it is that of a pixel's colours or fewer, for which
/// compilers make shuffles of a loop.
template <class Work>
HWY_INLINE bool with_few(int64_t count, const Work& work) {
  if (count == 2) work(std::integral_constant<int64_t, 2>());
  if (count == 3) work(std::integral_constant<int64_t, 3>());
  if (count == 4) work(std::integral_constant<int64_t, 4>());
  return count >= 2 && count <= 4;
}

template <class T>
void copy_strided(const void* source, int64_t step, int64_t count, void* target) {
  const auto* const __restrict from = static_cast<const T*>(source);
  auto* const __restrict to = static_cast<T*>(target);
  const auto copy = [=](auto fixed_step) HWY_ATTR {
    for (int64_t i = 0; i < count; ++i) to[i] = from[i * fixed_step];
  };
  if (!with_few(step, copy)) copy(step);
}

template <class T>
struct Transposition {
  const T* from;
  int64_t from_pitch;
  T* to;
  int64_t to_pitch;

  Transposition at(int64_t line, int64_t column) const {
    return {from + (line * from_pitch) + column, from_pitch, to + (column * to_pitch) + line,
            to_pitch};
  }
};

// Compilers do it in registers.
template <class T>
HWY_INLINE void transpose_four(Transposition<T> block) {
  std::array<std::array<T, 4>, 4> held{};
  for (int64_t i = 0; i < 4; ++i) {
    for (int64_t j = 0; j < 4; ++j) held[j][i] = block.from[(i * block.from_pitch) + j];
  }
  for (int64_t j = 0; j < 4; ++j) {
    for (int64_t i = 0; i < 4; ++i) block.to[(j * block.to_pitch) + i] = held[j][i];
  }
}

#if HWY_TARGET != HWY_SCALAR
// Parting the even elements from the odd ones turns an index round by a bit.
HWY_INLINE void transpose_vectors(Transposition<uint32_t> block) {
  const Tag<uint32_t> tag;
  std::array<Vector<uint32_t>, kLanes> rows;
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) rows[i] = load(block.from + (i * block.from_pitch));
  BURNISH_UNROLL
  for (int64_t turned = 1; turned < kLanes; turned *= 2) {
    std::array<Vector<uint32_t>, kLanes> parted;
    BURNISH_UNROLL
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      parted[i] = hn::ConcatEven(tag, rows[(2 * i) + 1], rows[2 * i]);
      parted[i + (kLanes / 2)] = hn::ConcatOdd(tag, rows[(2 * i) + 1], rows[2 * i]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes; ++i) rows[i] = parted[i];
  }
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) store(rows[i], block.to + (i * block.to_pitch));
}
#endif

/// False if there is no room for a block. The last along each axis overlaps the one before it.
template <int64_t kSide, auto kMove, class T>
HWY_INLINE bool transpose_blocks(Transposition<T> all, int64_t lines, int64_t length) {
  // A strip's cache lines are used whole before they are evicted, even if an awkward pitch puts
  // them all in one set.
  constexpr int64_t kStrip = std::max<int64_t>(kSide, 16);
  if (lines < kSide || length < kSide) return false;
  for (int64_t strip = 0; strip < length; strip += kStrip) {
    const int64_t end = std::min(strip + kStrip, length);
    for (int64_t line = 0; line < lines; line += kSide) {
      for (int64_t column = strip; column < end; column += kSide)
        kMove(all.at(std::min(line, lines - kSide), std::min(column, length - kSide)));
    }
  }
  return true;
}

template <class T>
void transpose(const void* source, int64_t from_pitch, int64_t lines, int64_t length, void* target,
               int64_t to_pitch) {
  const auto* const __restrict from = static_cast<const T*>(source);
  auto* const __restrict to = static_cast<T*>(target);
  const auto interleave = [=](auto few) HWY_ATTR {
    for (int64_t j = 0; j < length; ++j) {
      for (int64_t i = 0; i < few; ++i) to[(j * few) + i] = from[(i * from_pitch) + j];
    }
  };
  if (to_pitch == lines && with_few(lines, interleave)) return;
  const Transposition<T> all{from, from_pitch, to, to_pitch};
#if HWY_TARGET != HWY_SCALAR
  if constexpr (sizeof(T) == 4) {
    if (transpose_blocks<kLanes, transpose_vectors>(all, lines, length)) return;
  }
#endif
  if (from_pitch > 4 && transpose_blocks<4, transpose_four<T>>(all, lines, length)) return;
  for (int64_t j = 0; j < length; ++j)
    copy_strided<T>(from + j, from_pitch, lines, to + (j * to_pitch));
}

HWY_INLINE std::pair<int64_t, int64_t> range_of(const int64_t* offsets, int64_t count) {
  int64_t low = offsets[0];
  int64_t high = low;
  for (int64_t i = 1; i < count; ++i) {
    low = std::min(low, offsets[i]);
    high = std::max(high, offsets[i]);
  }
  return {low, high};
}

/// A vector of columns whose offsets lie close together takes one load and a shuffle in each row.
HWY_INLINE bool shuffle_columns(const uint32_t* from, const int64_t* starts, const int64_t* offsets,
                                int64_t rows, uint32_t* to, int64_t to_pitch) {
  const auto [low, high] = range_of(offsets, kLanes);
  if (high - low >= kLanes) return false;
  std::array<int32_t, kLanes> places{};
  for (int64_t i = 0; i < kLanes; ++i) places[i] = static_cast<int32_t>(offsets[i] - low);
  const auto order = hn::SetTableIndices(Tag<uint32_t>(), places.data());
  // Going down the columns hides from the processor that the next rows follow these.
  const int64_t ahead = starts[rows - 1] - starts[0];
  for (int64_t row = 0; row < rows; ++row) {
    __builtin_prefetch(from + starts[row] + low + ahead, 0, 2);
    __builtin_prefetch(to + ((row + rows) * to_pitch), 1, 2);
    const auto near = load_first<uint32_t>(from + starts[row] + low, high - low + 1, 0);
    store(hn::TableLookupLanes(near, order), to + (row * to_pitch));
  }
  return true;
}

template <class T>
void gather(const void* source, const int64_t* starts, const int64_t* offsets, int64_t rows,
            int64_t columns, void* target, int64_t to_pitch) {
  constexpr int64_t kLeastShuffledRows = 4;
  const auto* const from = static_cast<const T*>(source);
  auto* const to = static_cast<T*>(target);
  int64_t done = 0;
  if constexpr (sizeof(T) == 4 && kLanes > 1) {
    while (rows >= kLeastShuffledRows && columns >= kLanes && done < columns) {
      const int64_t first = std::min(done, columns - kLanes);
      if (!shuffle_columns(from, starts, offsets + first, rows, to + first, to_pitch)) break;
      done = first + kLanes;
    }
  }
  if (done == columns) return;
  // The processor cannot foresee a row that is read in any order.
  constexpr int64_t kLine = 64 / sizeof(T);
  const auto [low, high] = range_of(offsets, rows > 1 ? columns : 1);
  const bool fetches = (high - low) / kLine < columns / 2;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t at = low; fetches && row + 1 < rows && at <= high; at += kLine)
      __builtin_prefetch(from + starts[row + 1] + at);
    const T* const line = from + starts[row];
    T* const out = to + (row * to_pitch);
#pragma GCC unroll 4
    for (int64_t i = done; i < columns; ++i) out[i] = line[offsets[i]];
  }
}

template <class T>
constexpr Moves kMoves{transpose<T>, copy_strided<T>, gather<T>};

const Moves& find_moves(size_t element_bytes) {
  if (element_bytes < 4) return element_bytes == 1 ? kMoves<uint8_t> : kMoves<uint16_t>;
  return element_bytes == 4 ? kMoves<uint32_t> : kMoves<uint64_t>;
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

const Moves& moves(InstructionSet set, size_t element_bytes) {
  return BURNISH_DISPATCH(set, find_moves)(element_bytes);
}

}  // namespace burnish::cpu
#endif
