// The first layers of an image model: the copy that gives the image rows of 16-byte
// units, the convolution down those rows (passes/shape_convolutions.cpp), and any max pooling.
//
// A warpgroup takes a strip of up to 64 columns of the convolution, by a band of rows. It computes
// that patch of the copy in shared memory, where the windows overlap: each place within a stride
// has a plane of its own, so that a unit of the next window lies 16 bytes on, as wgmma wants it.
// On other GPUs ldmatrix reads the same windows, for mma.sync.
// Pooling is done in registers down the image, and through shared memory across it.
#pragma once

#include "chain_links.cuh"

/// Lane by lane.
template <class T>
INLINE u32 packed_max(u32 a, u32 b) {
  u32 most;
  if constexpr (kSame<T, f16> && __CUDA_ARCH__ < 800) {
    const Packed<f16, 2> x{{a}}, y{{b}};
    most = encode_pair<f16>(fn::max(x[0], y[0]), fn::max(x[1], y[1]));
  } else if constexpr (kSame<T, f16>) {
    asm("max.NaN.f16x2 %0, %1, %2;" : "=r"(most) : "r"(a), "r"(b));
  } else if constexpr (kSame<T, bf16>) {
    asm("max.NaN.bf16x2 %0, %1, %2;" : "=r"(most) : "r"(a), "r"(b));
  } else if constexpr (__CUDA_ARCH__ < 900) {
    asm("vmax4.s32.s32.s32 %0, %1, %2, %1;" : "=r"(most) : "r"(a), "r"(b));
  } else {
    // The high byte of each half decides which is larger.
    u32 odd, even;
    asm("max.s16x2 %0, %1, %2;" : "=r"(odd) : "r"(a), "r"(b));
    asm("max.s16x2 %0, %1, %2;" : "=r"(even) : "r"(a << 8), "r"(b << 8));
    most = __byte_perm(even, odd, 0x7351);
  }
  return most;
}

template <class T>
INLINE uint4 packed_max(const uint4& a, const uint4& b) {
  return {packed_max<T>(a.x, b.x), packed_max<T>(a.y, b.y), packed_max<T>(a.z, b.z),
          packed_max<T>(a.w, b.w)};
}

template <class P, class Arguments>
class Stem {
  using Index = typename P::Index;
  using Copy = typename P::Copy;
  using Conv = typename P::Conv;
  using Tile = LinkTile<Conv>;
  using Row = typename Tile::Handed[Tile::kGroups];
  static constexpr int kPatchUnits = P::kPlanes * P::kPlaneUnits;
  static constexpr int kStrips = (P::across().outputs - 1) / P::kStripColumns + 1;
  static constexpr int kBands = (P::down().outputs - 1) / P::kBandRows + 1;

  /// Its first row and column of the result, and of the convolution.
  struct Piece {
    Index image;
    int y, x, top, left;
  };

 public:
  INLINE Stem(const Arguments& arguments, u8* shared)
      : a(arguments),
        base_(aligned_start<1024>(shared)),
        group_(__shfl_sync(~0u, threadIdx.x / 128, 0)),
        memory_(shared + (base_ - shared_address(shared))) {}

  INLINE void run(const u8* weights) const {
    load_constants(weights);
    await_previous_kernel(a);
    const u32 pieces = P::images(a) * kBands * kStrips;
#pragma unroll 1
    for (u32 i = group_ * a.blocks + blockIdx.x; i < pieces; i += P::kWarpgroups * a.blocks) {
      const u32 number = a.backwards ? pieces - 1 - i : i;
      const int y = number / kStrips % kBands * P::kBandRows,
                x = number % kStrips * P::kStripColumns;
      const Piece piece{Index(number / (kStrips * kBands)), y, x, P::down().first(y),
                        P::across().first(x)};
      fill_patch(piece);
      take_band(piece);
    }
  }

 private:
  INLINE int patch() const { return P::kPatchesAt + group_ * P::kGroupBytes; }
  INLINE void meet() const { meet_at<128>(1 + group_); }

  INLINE void load_constants(const u8* weights) const {
    constexpr int kThreads = 128 * P::kWarpgroups;
    const u32 loaded = base_ + P::kBarrierAt;
    if constexpr (!P::kWgmma) {
#pragma unroll 4
      for (int i = threadIdx.x; i < P::kWeightBytes / 16; i += kThreads)
        reinterpret_cast<uint4*>(memory_)[i] = reinterpret_cast<const uint4*>(weights)[i];
    } else if (threadIdx.x == 0) {
      barrier_init(loaded, 1);
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      load_all(base_, weights, P::kWeightBytes, loaded);
    }
    ColumnTable<Conv>::fill(a, memory_ + P::kTablesAt, threadIdx.x, kThreads);
    __syncthreads();
    if constexpr (P::kWgmma) barrier_await(loaded, 0);
  }

  /// Beyond the copy's edges it repeats them. No window that is used reaches there.
  INLINE void fill_patch(const Piece& piece) const {
    constexpr int kUnits = P::kPatchRows * kPatchUnits, kBatch = P::kFillBatch;
#pragma unroll 1
    for (u32 first = threadIdx.x % 128; first < kUnits; first += 128 * kBatch) {
      const auto unit = [&](int i) { return lesser<u32>(first + 128 * i, kUnits - 1); };
      const auto y = [&](int i) {
        return lesser<Index>(piece.top + unit(i) / kPatchUnits, Copy::rows(a) - 1);
      };
      const auto n = [&](int i) {
        return lesser<Index>((piece.left * P::kPlanes + unit(i) % kPatchUnits) * Copy::kRun,
                             Copy::kColumns - Copy::kRun);
      };
      typename Copy::Rows fetched[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) fetched[i] = Copy::fetch_rows(a, piece.image, y(i), n(i));
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        OverflowCheck<Copy::kChecked> check;
        const f32 no_sums[Copy::kRun] = {};
        uint4 bytes;
        Copy::finish(a, piece.image, y(i), n(i), no_sums, Copy::fetch_columns(a, n(i)), fetched[i],
                     true, check, bytes);
        check.report(a);
        const u32 across = unit(i) % kPatchUnits;
        const u32 place =
            unit(i) - across + across % P::kPlanes * P::kPlaneUnits + across / P::kPlanes;
        if (first + 128 * i < kUnits) reinterpret_cast<uint4*>(memory_ + patch())[place] = bytes;
      }
    }
    if constexpr (P::kWgmma) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    meet();
  }

  /// `line` is the address of the first window. The products are still in flight afterwards.
  INLINE void start_wgmma(typename Tile::Sums& sums, u32 line) const {
    // With no swizzle, 8 rows of a unit lie together, and the next 8 after them.
    const u64 window = line / 16 % 0x4000 | u64(8) << 32;
    const u64 weights = matrix_descriptor<32>(base_);
    pin_registers(sums);
    wgmma_begin();
    Conv::template wgmma<false>(sums, window + P::step(0), weights);
#pragma unroll
    for (int k = 1; k < P::kSteps; ++k)
      Conv::wgmma(sums, window + P::step(k), weights + k * Conv::kTileColumns * 2);
    wgmma_end();
  }

  INLINE void multiply_by_mma(typename Tile::Sums (&sums)[1], u32 line) const {
    const u32 window = line + (threadIdx.x % 128 / 32 * 16 + threadIdx.x % 16) * 16;
    const u32 is_second = threadIdx.x % 32 / 16;
#pragma unroll
    for (auto& sum : sums[0]) sum = 0;
#pragma unroll
    for (int k = 0; k < P::kSteps; ++k) {
      u32 left[4];
      load_matrices(left, window + (P::step(k) % 0x10000 + is_second * (P::step(k) >> 16)) * 16);
      multiply_step<Conv>(sums, base_, 32 * k, [&](int) -> auto& { return left; });
    }
  }

  /// Row `y` of the convolution.
  INLINE void convolve(const Piece& piece, int y, Row& row) const {
    const u32 line = base_ + patch() + (y - piece.top) * kPatchUnits * 16;
    typename Tile::Sums sums[1];
    if constexpr (P::kWgmma) start_wgmma(sums[0], line);

    Index m[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int x = piece.left + own_column() + 8 * i;
      const bool is_used = own_column() + 8 * i < P::kWindows && x < P::across().inputs;
      m[i] =
          is_used ? (piece.image * P::down().inputs + y) * P::across().inputs + x : Conv::rows(a);
    }
    typename Tile::Fetched fetched[Tile::kGroups];
#pragma unroll
    for (int i = 0; i < Tile::kGroups; ++i) Tile::fetch(a, m, 0, i, fetched[i]);
    if constexpr (P::kWgmma) {
      wgmma_await<0>();
      pin_registers(sums[0]);
    } else {
      multiply_by_mma(sums, line);
    }
    OverflowCheck<2 * Tile::kGroups * Conv::kChecked> check;
#pragma unroll
    for (int i = 0; i < Tile::kGroups; ++i)
      Tile::finish(a, memory_ + P::kTablesAt, m, 0, i, sums[0], fetched[i], check, row[i]);
    check.report(a);
  }

  static INLINE int own_column() { return threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4; }

  INLINE void take_band(const Piece& piece) const {
    const int end = lesser(piece.y + P::kBandRows, P::down().outputs);
    Row row, most;
    int y = piece.y;
    bool is_begun = false;
#pragma unroll 1
    for (int at = piece.top; y < end; ++at) {
      convolve(piece, at, row);
      if constexpr (Conv::kHandsOn) {
#pragma unroll
        for (int i = 0; i < 2 * Tile::kGroups; ++i) {
          uint4& own = most[i / 2][i % 2];
          own =
              is_begun ? packed_max<typename P::Pooled>(own, row[i / 2][i % 2]) : row[i / 2][i % 2];
        }
        is_begun = true;
        // Windows share one row at most. At the bottom, that may be all of the last.
#pragma unroll 1
        while (y < end && at == P::down().last(y)) {
          pool_across(piece, y++, most);
          is_begun = at == P::down().first(y);
          memcpy(most, row, sizeof row);
        }
      } else {
        ++y;
      }
    }
    // Pooling has met since its last products.
    if constexpr (!Conv::kHandsOn) meet();
  }

  INLINE void pool_across(const Piece& piece, int y, const Row& most) const {
    using Pool = typename P::Pool;
    constexpr int kPitch = 4 * Tile::kGroups, kRuns = Conv::kColumns / Conv::kRun;
    uint4* const line = reinterpret_cast<uint4*>(memory_ + patch() + P::kLineAt);
#pragma unroll
    for (int i = 0; i < 2 * Tile::kGroups; ++i)
      line[(own_column() + i % 2 * 8) * kPitch + i / 2 * 4 + threadIdx.x % 4] = most[i / 2][i % 2];
    meet();
#pragma unroll
    for (int first = 0; first < P::kStripColumns * kRuns; first += 128) {
      const u32 number = first + threadIdx.x % 128, run = number % kRuns;
      const int wanted = piece.x + number / kRuns;
      const int x = lesser(wanted, lesser(piece.x + P::kStripColumns, P::across().outputs) - 1);
      const auto read = [&](int tap) {
        const int at = lesser(P::across().first(x) + tap, P::across().last(x));
        return line[(at - piece.left) * kPitch + run];
      };
      uint4 bytes = read(0);
#pragma unroll
      for (int tap = 1; tap < P::across().window; ++tap)
        bytes = packed_max<typename P::Pooled>(bytes, read(tap));
      const Packed<typename P::Pooled, Conv::kRun> packed{{bytes.x, bytes.y, bytes.z, bytes.w}};
      Held<typename P::Pooled> values[Conv::kRun];
#pragma unroll
      for (int i = 0; i < Conv::kRun; ++i) values[i] = packed[i];
      const Index m = (piece.image * P::down().outputs + y) * P::across().outputs + x;
      const Index n = run * Conv::kRun;
      OverflowCheck<Pool::kChecked> check;
      Pool::finish(a, 0, m, n, values, Pool::fetch_columns(a, n), Pool::fetch_rows(a, 0, m, n),
                   x == wanted, check);
      check.report(a);
    }
    meet();
  }

  const Arguments& a;
  u32 base_;
  int group_;
  u8* memory_;
};
