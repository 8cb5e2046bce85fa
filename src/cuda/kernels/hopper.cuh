// Hopper's barriers, clusters, Tensor Memory Accelerator (TMA) and warpgroup products.
#pragma once

#include "fragments.cuh"

struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// Where a tile starts, fastest axis first. The filter's tap is for im2col copies.
struct Coordinates {
  int at[5];
  int tap[3];
};

/// For a whole warp. The shuffle keeps the compiler from working the address out anew, from a slow
/// special register, wherever it is needed.
template <u32 kAlignment>
INLINE u32 aligned_start(const void* shared) {
  const u32 start = u32(__cvta_generic_to_shared(shared));
  return __shfl_sync(~0u, (start + kAlignment - 1) & ~(kAlignment - 1), 0);
}

/// For a whole warp. The compiler knows that one lane is left, and issues its copies directly.
///
/// That lane may wait at a barrier only if the others return. Its wait lets them run on, and ptxas
/// 13.0 then has them overwrite uniform registers that a queued copy has not yet read.
INLINE bool is_elected() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

INLINE void barrier_init(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

INLINE void barrier_await(u32 barrier, u32 parity) {
  asm volatile(
      "{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done "
      "bra again;}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

/// For data that another block of the cluster sent.
INLINE void barrier_await_cluster(u32 barrier) {
  asm volatile(
      "{.reg .pred done; again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, "
      "[%0], 0;"
      " @!done bra again;}" ::"r"(barrier)
      : "memory");
}

INLINE void barrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

INLINE void barrier_expect_bytes(u32 barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

/// The same shared address in block `rank` of the cluster.
INLINE u32 in_block(u32 address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

INLINE void barrier_arrive_remote(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// For a whole warp: one arrival at the barrier in each of the cluster's `kBlocks`.
template <int kBlocks>
INLINE void barrier_arrive_in_each(u32 barrier) {
  const int lane = threadIdx.x % 32;
  if constexpr (kBlocks > 1) {
    if (lane < kBlocks) barrier_arrive_remote(in_block(barrier, lane));
  } else {
    if (lane == 0) barrier_arrive(barrier);
  }
}

INLINE void send(u32 to, u32 barrier, u32 a, u32 b, u32 c, u32 d) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, "
      "[%1];" ::"r"(to),
      "r"(barrier), "r"(a), "r"(b), "r"(c), "r"(d)
      : "memory");
}

INLINE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
INLINE void cluster_await() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// For the thread that has made a block's barriers, so that TMA and its cluster see them.
template <int kBlocks>
INLINE void publish_barriers() {
  if constexpr (kBlocks > 1) asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

template <int kBlocks>
INLINE void meet_in_cluster() {
  if constexpr (kBlocks > 1) cluster_arrive(), cluster_await();
}

INLINE void load_bytes(u32 to, const u8* from, u32 bytes, u32 barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

// Operands %3 to %7 are the coordinates, of which an instruction names as many as it has axes.
#define TMA_OPERANDS                                                                        \
  "r"(to), "l"(&map), "r"(barrier), "r"(c.at[0]), "r"(c.at[1]), "r"(c.at[2]), "r"(c.at[3]), \
      "r"(c.at[4])
#define TMA_BY_RANK(INSTRUCTION)                                   \
  if constexpr (kRank == 2) INSTRUCTION("2d", "{%3, %4}");         \
  if constexpr (kRank == 3) INSTRUCTION("3d", "{%3, %4, %5}");     \
  if constexpr (kRank == 4) INSTRUCTION("4d", "{%3, %4, %5, %6}"); \
  if constexpr (kRank == 5) INSTRUCTION("5d", "{%3, %4, %5, %6, %7}")

template <int kRank>
INLINE void load_tile(u32 to, const TensorMap& map, u32 barrier, const Coordinates& c) {
#define LOAD(rank, at)                                                \
  asm volatile("cp.async.bulk.tensor." rank                           \
               ".shared::cluster.global.mbarrier::complete_tx::bytes" \
               " [%0], [%1, " at "], [%2];" ::TMA_OPERANDS            \
               : "memory")
  TMA_BY_RANK(LOAD);
#undef LOAD
}

/// To the same place in both blocks of a cluster of two.
template <int kRank>
INLINE void load_tile_for_pair(u32 to, const TensorMap& map, u32 barrier, const Coordinates& c) {
#define LOAD(rank, at)                                                             \
  asm volatile("cp.async.bulk.tensor." rank                                        \
               ".shared::cluster.global.mbarrier::complete_tx::bytes"              \
               ".multicast::cluster [%0], [%1, " at "], [%2], %8;" ::TMA_OPERANDS, \
               "h"(u16(3))                                                         \
               : "memory")
  TMA_BY_RANK(LOAD);
#undef LOAD
}

/// For this block alone, or for a pair.
template <int kRank, int kBlocks>
INLINE void load_tile(u32 to, const TensorMap& map, u32 barrier, const Coordinates& c) {
  if constexpr (kBlocks == 1) load_tile<kRank>(to, map, barrier, c);
  if constexpr (kBlocks == 2) load_tile_for_pair<kRank>(to, map, barrier, c);
}

template <int kRank>
INLINE void prefetch_tile(const TensorMap& map, const Coordinates& c) {
  const u32 to = 0, barrier = 0;
#define PREFETCH(rank, at) \
  asm volatile("cp.async.bulk.prefetch.tensor." rank ".L2.global [%1, " at "];" ::TMA_OPERANDS)
  TMA_BY_RANK(PREFETCH);
#undef PREFETCH
}

/// One tap of a filter, for each of a tile's output pixels.
template <int kRank>
INLINE void load_patch(u32 to, const TensorMap& map, u32 barrier, const Coordinates& c) {
#define LOAD(rank, where, offsets)                                           \
  asm volatile("cp.async.bulk.tensor." rank                                  \
               ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes" \
               " [%0], [%1, " where "], [%2], " offsets ";" ::TMA_OPERANDS,  \
               "h"(u16(c.tap[0])), "h"(u16(c.tap[1])), "h"(u16(c.tap[2]))    \
               : "memory")
  if constexpr (kRank == 4) LOAD("4d", "{%3, %4, %5, %6}", "{%8, %9}");
  if constexpr (kRank == 5) LOAD("5d", "{%3, %4, %5, %6, %7}", "{%8, %9, %10}");
#undef LOAD
}

#undef TMA_BY_RANK
#undef TMA_OPERANDS

constexpr u32 kLongestCopy = 16384;

/// Brings every `step`th piece of the bytes into the L2 cache, from piece `first` on.
INLINE void prefetch_bytes(const void* from, u32 bytes, u32 first = 0, u32 step = 1) {
#pragma unroll 1
  for (u32 at = first * kLongestCopy; at < bytes; at += step * kLongestCopy) {
    asm volatile(
        "cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(static_cast<const u8*>(from) + at),
        "r"(lesser(kLongestCopy, bytes - at)));
  }
}

/// A matrix in shared memory for wgmma: rows of `kRowBytes`, swizzled, in groups of 8. Adding 1
/// moves its start by 16 bytes. If its rows are the product's depth and are longer than that, they
/// go on `kNextSlab` bytes further.
template <int kRowBytes, int kNextSlab = 16>
INLINE u64 matrix_descriptor(u32 address) {
  constexpr u64 kSwizzle = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
  return (address & 0x3FFFF) >> 4 | u64(kNextSlab / 16) << 16 | u64(kRowBytes / 2) << 32 |
         kSwizzle << 62;
}

INLINE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

INLINE void wgmma_end() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits for all but the last `kStillPending` groups of products that have been ended.
template <int kStillPending>
INLINE void wgmma_await() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillPending) : "memory");
}
