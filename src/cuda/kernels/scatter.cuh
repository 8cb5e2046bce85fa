// Scatter, with the same bits on every run. The first kernel threads each target's updates on a
// list, in whatever order they come; the second sorts each list and applies it.
#pragma once

#include "functions.cuh"

/// Scratch holds the head of each target's list, which starts as -1, then each update's link.
template <class P, class Arguments, class Index = typename P::Index>
INLINE void link_updates(const Arguments& a) {
  await_previous_kernel(a);
  const Index update = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (update >= P::updates(a)) return;
  const Index target = P::target(a, update);
  i32* heads = static_cast<i32*>(a.scratch);
  if (target < 0) {
    *a.fault = a.fault_base;
  } else if constexpr (P::kReplaces) {
    atomicMax(heads + target, i32(update));
  } else {
    heads[P::targets(a) + update] = atomicExch(heads + target, i32(update));
  }
}

/// A bottom-up merge sort of a linked list. Returns its new head.
INLINE i32 sort_list(i32 head, i32* next) {
  for (i64 width = 1;; width *= 2) {
    i32 left = head, tail = -1;
    int merges = 0;
    for (; left >= 0; ++merges) {
      i32 right = left;
      i64 left_count = 0, right_count = width;
      for (; left_count < width && right >= 0; ++left_count) right = next[right];
      while (left_count > 0 || (right_count > 0 && right >= 0)) {
        const bool from_left = left_count > 0 && (right_count == 0 || right < 0 || left < right);
        const i32 taken = from_left ? left : right;
        if (from_left) {
          left = next[left], --left_count;
        } else {
          right = next[right], --right_count;
        }
        if (tail < 0)
          head = taken;
        else
          next[tail] = taken;
        tail = taken;
      }
      left = right;
    }
    next[tail] = -1;
    if (merges == 1) return head;
  }
}

template <class P, class Arguments, class Index = typename P::Index>
INLINE void apply_updates(const Arguments& a) {
  await_previous_kernel(a);
  const Index target = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (target >= P::targets(a)) return;
  i32* heads = static_cast<i32*>(a.scratch);
  i32* next = heads + P::targets(a);
  auto value = P::data(a, target);
  i32 update = heads[target];
  if (!P::kReplaces && update >= 0) update = sort_list(update, next);
  for (; update >= 0; update = P::kReplaces ? -1 : next[update])
    value = P::combine(value, P::update(a, update));
  store<1>(P::result(a) + target, {value});
}
