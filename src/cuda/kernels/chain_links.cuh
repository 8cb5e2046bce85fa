// What the kernels for chains share on Hopper.
#pragma once

#include "hopper.cuh"
#include "link_tile.cuh"

/// To the same place in both blocks of a cluster of two.
INLINE void load_bytes_for_pair(u32 to, const u8* from, u32 bytes, u32 barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1], %2, [%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(barrier), "h"(u16(3))
      : "memory");
}

/// For weights that stay in shared memory.
INLINE void load_all(u32 to, const u8* from, u32 bytes, u32 barrier) {
  barrier_expect_bytes(barrier, bytes);
#pragma unroll 1
  for (u32 at = 0; at < bytes; at += kLongestCopy)
    load_bytes(to + at, from + at, lesser(kLongestCopy, bytes - at), barrier);
}

/// Barrier 0 is that of the whole block.
template <int kThreads>
INLINE void meet_at(int barrier) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(kThreads) : "memory");
}
