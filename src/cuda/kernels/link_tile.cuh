// What the kernels for chains share. A link's result goes on in registers, as the 16 bytes of each
// run that its epilogue would have stored. The host packs the weights (tactics/chain_kernel.h) as
// they will lie in shared memory, and so that each thread's sums are such runs.
#pragma once

#include "chain_parameters.cuh"
#include "fragments.cuh"
#include "functions.cuh"

/// Stands for a pointer in an epilogue's store.
template <class T, bool kStores>
struct HandedOn {
  T* to;
  uint4& bytes;

  INLINE HandedOn operator+(i64 offset) const { return {to + offset, bytes}; }
  INLINE void store(bool when) const {
    const u32 words[4] = {bytes.x, bytes.y, bytes.z, bytes.w};
    if constexpr (kStores) store_words<16>(to, words, when);
  }
};

template <bool kStores, class T>
INLINE HandedOn<T, kStores> hand_on(T* to, uint4& bytes) {
  return {to, bytes};
}

template <int kCount, class T, bool kStores>
INLINE void store(HandedOn<T, kStores> to, const Held<T> (&values)[kCount], bool when) {
  static_assert(kCount * sizeof(T) == 16);
  store<kCount>(reinterpret_cast<T*>(&to.bytes), values);
  to.store(when);
}

template <int kCount, class T, bool kStores>
INLINE void store_saturated(HandedOn<T, kStores> to, const f32 (&values)[kCount], bool when) {
  static_assert(kCount == 16);
  store_saturated<kCount>(reinterpret_cast<T*>(&to.bytes), values);
  to.store(when);
}

/// What a group hands on, as the left operand of two products. The host orders the next weights'
/// depth to match.
INLINE void as_fragments(u32 (&left)[2][4], const uint4 (&handed)[2]) {
  left[0][0] = handed[0].x, left[0][1] = handed[1].x;
  left[0][2] = handed[0].y, left[0][3] = handed[1].y;
  left[1][0] = handed[0].z, left[1][1] = handed[1].z;
  left[1][2] = handed[0].w, left[1][3] = handed[1].w;
}

/// What a link's epilogue reads for each run of columns, in shared memory. The lanes of a quad read
/// neighbouring runs, so each 16 bytes of all the runs lie together.
template <class L>
struct ColumnTable {
  static constexpr int kRuns = L::kPaddedColumns / L::kRun, kParts = L::kColumnParts;
  using Columns = typename L::Columns;

  template <class Arguments>
  static INLINE void fill(const Arguments& a, u8* tables, int thread, int threads) {
    if constexpr (kParts > 0) {
      static_assert(sizeof(Columns) <= 16 * kParts);
#pragma unroll 1
      for (int run = thread; run < kRuns; run += threads) {
        const Columns columns = L::fetch_columns(a, lesser(run * L::kRun, L::kColumns - L::kRun));
        uint4 parts[kParts] = {};
        memcpy(parts, &columns, sizeof columns);
#pragma unroll
        for (int i = 0; i < kParts; ++i)
          reinterpret_cast<uint4*>(tables + L::kTableAt)[i * kRuns + run] = parts[i];
      }
    }
  }

  static INLINE Columns read(const u8* tables, u32 run) {
    Columns columns;
    if constexpr (kParts > 0) {
      uint4 parts[kParts];
#pragma unroll
      for (int i = 0; i < kParts; ++i)
        parts[i] = reinterpret_cast<const uint4*>(tables + L::kTableAt)[i * kRuns + run];
      memcpy(&columns, parts, sizeof columns);
    }
    return columns;
  }
};

/// A warp's 16 rows of a product, by `kTileColumns`. They come in groups of four runs, of each
/// of which a thread has one run in two rows.
template <class L>
struct LinkTile {
  static constexpr int kGroup = 4 * L::kRun, kGroups = L::kTileColumns / kGroup;
  using Sums = typename L::Sum[L::kTileColumns / 2];
  using Fetched = typename L::Rows[2];
  using Handed = uint4[2];

  static INLINE u32 own_column(int first, int group) {
    return first + group * kGroup + threadIdx.x % 4 * L::kRun;
  }

  template <class Arguments, class Index>
  static INLINE void fetch(const Arguments& a, const Index (&m)[2], int first, int group,
                           Fetched& fetched) {
    const u32 n = own_column(first, group);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      fetched[row] = L::fetch_rows(a, 0, lesser(m[row], L::rows(a) - 1),
                                   kIsPadded ? lesser<u32>(n, L::kColumns - L::kRun) : n);
    }
  }

  /// The tile starts at column `first`. Rows beyond the last are not stored.
  template <class Arguments, class Index, class Check>
  static INLINE void finish(const Arguments& a, const u8* tables, const Index (&m)[2], int first,
                            int group, const Sums& sums, const Fetched& fetched, Check& check,
                            Handed& handed) {
    const u32 n = own_column(first, group);
    const auto columns = ColumnTable<L>::read(tables, n / L::kRun);
    const bool is_column = !kIsPadded || n < L::kColumns;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      typename L::Sum values[L::kRun];
#pragma unroll
      for (int i = 0; i < L::kRun; ++i)
        values[i] = sums[(group * L::kRun + i) / 2 * 4 + row * 2 + i % 2];
      const bool inside = is_column & (m[row] < L::rows(a));
      if constexpr (L::kHandsOn) {
        L::finish(a, 0, m[row], n, values, columns, fetched[row], inside, check, handed[row]);
        // The next weights are zeros there, but this may be a NaN.
        if (!is_column) handed[row] = {};
      } else {
        L::finish(a, 0, m[row], n, values, columns, fetched[row], inside, check);
      }
    }
  }

 private:
  static constexpr bool kIsPadded = L::kPaddedColumns > L::kColumns;
};

/// With mma.sync, adds the products of some blocks of 16 rows and 32 bytes of depth, which start at
/// byte `at` of a piece of weights.
template <class L, int kBlocks, class LeftOf>
INLINE void multiply_step(typename LinkTile<L>::Sums (&sums)[kBlocks], u32 piece, int at,
                          LeftOf left_of) {
  const u32 lane = threadIdx.x % 32;
  const u32 own = piece + swizzled<L::kRowBytes>(lane / 16 * 8 + lane % 8, lane / 8 % 2);
  const u32 start = (own ^ at % L::kRowBytes) + (at - at % L::kRowBytes) * L::kTileColumns;
#pragma unroll
  for (int pair = 0; pair < L::kTileColumns / 16; ++pair) {
    u32 right[4];
    load_matrices(right, start + 16 * pair * L::kRowBytes);
#pragma unroll
    for (int i = 0; i < 2 * kBlocks; ++i) {
      mma<typename L::Operand>(part_of<4>(sums[i / 2] + 8 * pair + i % 2 * 4), left_of(i / 2),
                               right[i % 2 * 2], right[i % 2 * 2 + 1]);
    }
  }
}
