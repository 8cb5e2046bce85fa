// A stable sort of rows, or their first few. Blocks sort chunks in shared memory. If few elements
// are wanted, each chunk's best go round again; otherwise sorted runs are merged in pairs.
#pragma once

#include "functions.cuh"

/// Ordered by key, then by position, so no two are equal.
struct alignas(16) SortItem {
  u64 key;
  i64 position;
  INLINE bool operator<(const SortItem& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

/// One launch. Rows of `length` items come from `from`, or from the input if that is null. The
/// first `kept` of each sorted run go to `to`, or as positions to the result if that is null.
struct SortPass {
  const SortItem* from;
  SortItem* to;
  i64 length;
  i64 kept;
  /// For a merge: the length of the runs that it joins.
  i64 run;
};

/// Unsigned keys that order as the values do, with NaN last.
template <class T>
INLINE u64 sort_key(T value) {
  if constexpr (kIsFloat<T>) {
    if (value != value) return ~0ull;
    const u64 bits = value == 0 ? 0 : __double_as_longlong(value);
    return bits >> 63 ? ~bits : bits | 1ull << 63;
  } else {
    return kIsSigned<T> ? u64(i64(value)) ^ 1ull << 63 : u64(value);
  }
}

template <class P, class Arguments>
INLINE void sort_chunks(const Arguments& a, const SortPass& pass) {
  __shared__ SortItem items[P::kChunk];
  const u32 chunks = (pass.length - 1) / P::kChunk + 1;
  const i64 row = blockIdx.x / chunks, chunk = blockIdx.x % chunks, first = chunk * P::kChunk;
  const int count = lesser(pass.length - first, i64(P::kChunk));
  const int width = count <= 1 ? 1 : 1 << (32 - __clz(count - 1));
  await_previous_kernel(a);
  for (int i = threadIdx.x; i < width; i += blockDim.x) {
    SortItem item = {~0ull, 0x7FFFFFFFFFFFFFFF};
    if (i < count && pass.from != nullptr) item = pass.from[row * pass.length + first + i];
    if (i < count && pass.from == nullptr) {
      item = {sort_key(P::element(a, row, first + i)) ^ (P::kDescending ? ~0ull : 0), first + i};
    }
    items[i] = item;
  }
  __syncthreads();
  for (int size = 2; size <= width; size *= 2) {
    for (int step = size / 2; step > 0; step /= 2) {
      const int low = 2 * threadIdx.x - (threadIdx.x & (step - 1));
      if (low < width) {
        const SortItem x = items[low], y = items[low + step];
        if ((y < x) == ((low & size) == 0)) items[low] = y, items[low + step] = x;
      }
      __syncthreads();
    }
  }
  const i64 last_count = pass.length - i64(chunks - 1) * P::kChunk;
  const i64 row_length = (chunks - 1) * pass.kept + lesser(pass.kept, last_count);
  for (int i = threadIdx.x; i < lesser(i64(count), pass.kept); i += blockDim.x) {
    const i64 at = row * row_length + chunk * pass.kept + i;
    if (pass.to != nullptr)
      pass.to[at] = items[i];
    else
      P::result(a)[at] = items[i].position;
  }
}

/// Each item finds its place by counting the other run's items that come before it.
template <class P, class Arguments>
INLINE void merge_runs(const Arguments& a, const SortPass& pass) {
  const u32 blocks = (pass.length - 1) / blockDim.x + 1;
  const i64 row = blockIdx.x / blocks, i = i64(blockIdx.x % blocks) * blockDim.x + threadIdx.x;
  await_previous_kernel(a);
  if (i >= pass.length) return;
  const SortItem* items = pass.from + row * pass.length;
  const SortItem item = items[i];
  const i64 other = lesser((i / pass.run ^ 1) * pass.run, pass.length);
  i64 low = other, high = lesser(other + pass.run, pass.length);
  while (low < high) {
    const i64 middle = (low + high) / 2;
    if (items[middle] < item)
      low = middle + 1;
    else
      high = middle;
  }
  const i64 place = i / (2 * pass.run) * 2 * pass.run + i % pass.run + low - other;
  if (pass.to != nullptr) {
    pass.to[row * pass.length + place] = item;
  } else if (place < pass.kept) {
    P::result(a)[row * pass.kept + place] = item.position;
  }
}
