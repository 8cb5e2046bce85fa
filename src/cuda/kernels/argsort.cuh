// A stable sort of rows. A block sorts a short row in shared memory. Longer ones take a radix sort,
// a byte at a time from the lowest: one launch counts the digits in each part of a row, and the
// next moves the items.
#pragma once

#include "rows.cuh"

/// Ordered by key, then by position, so no two are equal.
template <class Key>
struct alignas(2 * sizeof(Key)) SortItem {
  Key key;
  u32 position;

  INLINE bool operator<(const SortItem& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

/// An unsigned number of `kBits` that orders as a stored T does, with NaN last.
template <class T, class Key, int kBits, bool kDescending>
INLINE Key sort_key(Held<T> value) {
  constexpr Key kSign = Key(1) << (kBits - 1), kAll = kSign | (kSign - 1);
  Key key;
  if constexpr (kIsFloat<Held<T>>) {
    key = kBits == 16 ? Element<T>::encode(value) : Element<Held<T>>::encode(value);
    key = value != value ? kAll : value == 0 ? kSign : key ^ (key & kSign ? kAll : kSign);
  } else {
    key = (Key(value) & kAll) ^ (kIsSigned<Held<T>> ? kSign : 0);
  }
  return kDescending ? key ^ kAll : key;
}

/// One launch. Items come from `from`, or from the input if that is null. They go to `to`, or if
/// that is null, the positions of each row's first `kept` go to `positions`.
template <class Key>
struct SortPass {
  Split split;
  const SortItem<Key>* from;
  SortItem<Key>* to;
  i64* positions;
  i64 kept;
  /// For each block, how many of its items have each digit.
  u32* counts;
  i64 shift;
  /// If this points at 0, a radix sort does nothing.
  const u32* needed;

  INLINE bool is_needed() const { return needed == nullptr || *needed != 0; }
  template <class P, class Arguments>
  INLINE SortItem<Key> get(const Arguments& a, i64 row, i64 at) const {
    if (from != nullptr) return from[row * split.length + at];
    return {P::key(a, row, at), u32(at)};
  }
  INLINE void put(i64 row, i64 at, const SortItem<Key>& item) const {
    if (to != nullptr) {
      to[row * split.length + at] = item;
    } else if (at < kept) {
      positions[row * kept + at] = item.position;
    }
  }
  INLINE u32 digit(const SortItem<Key>& item) const { return u8(item.key >> int(shift)); }
};

/// A bitonic sort. `items` has room for the next power of two. Barriers come before and after.
template <class Key>
INLINE void sort_shared(SortItem<Key>* items, int count) {
  const int width = count <= 1 ? 1 : 1 << (32 - __clz(count - 1));
  for (int i = count + threadIdx.x; i < width; i += blockDim.x) items[i] = {~Key(0), ~0u};
  __syncthreads();
  for (int size = 2; size <= width; size *= 2) {
    for (int step = size / 2; step > 0; step /= 2) {
      for (int pair = threadIdx.x; pair < width / 2; pair += blockDim.x) {
        const int low = 2 * pair - (pair & (step - 1));
        const SortItem<Key> x = items[low], y = items[low + step];
        if ((y < x) == ((low & size) == 0)) items[low] = y, items[low + step] = x;
      }
      __syncthreads();
    }
  }
}

template <class P, class Arguments, class Key>
INLINE void sort_short_row(const Arguments& a, const SortPass<Key>& pass) {
  __shared__ SortItem<Key> items[P::kShortRow];
  const int length = pass.split.length;
  await_previous_kernel(a);
  for (int i = threadIdx.x; i < length; i += blockDim.x)
    items[i] = pass.template get<P>(a, blockIdx.x, i);
  sort_shared(items, length);
  for (int i = threadIdx.x; i < length; i += blockDim.x) pass.put(blockIdx.x, i, items[i]);
}

constexpr int kDigits = 256;

template <class P, class Arguments, class Key>
INLINE void count_digits(const Arguments& a, const SortPass<Key>& pass) {
  __shared__ u32 counts[kDigits];
  const Share share(pass.split);
  if (threadIdx.x < kDigits) counts[threadIdx.x] = 0;
  await_previous_kernel(a);
  if (!pass.is_needed()) return;
  __syncthreads();
  for_each_fetched(
      share.first + threadIdx.x, share.end, P::kRadixThreads,
      [&](i64 at) { return pass.template get<P>(a, share.row, at); },
      [&](i64, const SortItem<Key>& item) { atomicAdd(counts + pass.digit(item), 1u); });
  __syncthreads();
  if (threadIdx.x < kDigits)
    pass.counts[i64(blockIdx.x) * kDigits + threadIdx.x] = counts[threadIdx.x];
}

/// The lanes among `lanes` whose digit is this one's.
INLINE u32 lanes_with_digit(u32 digit, u32 lanes) {
#pragma unroll
  for (int bit = 1; bit < kDigits; bit *= 2) {
    const u32 set = __ballot_sync(~0u, (digit & bit) != 0);
    lanes &= digit & bit ? set : ~set;
  }
  return lanes;
}

/// Where this block's first item with the digit `threadIdx.x` belongs in its row.
template <int kThreads, class Key>
INLINE u32 first_place(const SortPass<Key>& pass, const Share& share) {
  u32 earlier = 0, total = 0;
  if (threadIdx.x < kDigits) {
    const u32* counts = pass.counts + share.row * pass.split.parts * kDigits + threadIdx.x;
#pragma unroll 32
    for (int part = 0; part < int(pass.split.parts); ++part) {
      const u32 count = counts[part * kDigits];
      total += count;
      if (part < int(share.part)) earlier += count;
    }
  }
  return sum_block<kThreads>(total).before + earlier;
}

/// Each warp ranks a run of a tile's items among themselves, and the warps then follow one another.
/// The tile is sorted in shared memory first, so that neighbouring threads write neighbours.
template <class P, class Arguments, class Key>
INLINE void move_by_digit(const Arguments& a, const SortPass<Key>& pass) {
  constexpr int kThreads = P::kRadixThreads, kWarps = kThreads / 32, kItems = P::kRadixItems;
  __shared__ SortItem<Key> sorted[kItems * kThreads];
  __shared__ u16 places[kWarps][kDigits];
  /// From an item's place in the tile to that in its row.
  __shared__ u32 offsets[kDigits];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const Share share(pass.split);
  await_previous_kernel(a);
  if (!pass.is_needed()) return;
  u32 next = first_place<kThreads>(pass, share);
  for (i64 tile = share.first; tile < share.end; tile += kItems * kThreads) {
    const int count = lesser<i64>(share.end - tile, kItems * kThreads);
    const int first = warp * 32 * kItems + lane;
    SortItem<Key> items[kItems] = {};
    u32 ranks[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (first + 32 * i < count)
        items[i] = pass.template get<P>(a, share.row, tile + first + 32 * i);
    }
    for (int digit = lane; digit < kDigits; digit += 32) places[warp][digit] = 0;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const bool present = first + 32 * i < count;
      const u32 digit = pass.digit(items[i]);
      const u32 peers = lanes_with_digit(digit, __ballot_sync(~0u, present));
      ranks[i] = places[warp][digit] + __popc(peers & lower_lanes());
      __syncwarp();
      if (present && peers >> lane == 1) places[warp][digit] = ranks[i] + 1;
      __syncwarp();
    }
    __syncthreads();
    u32 with_digit = 0;
    for (int each = 0; threadIdx.x < kDigits && each < kWarps; ++each)
      with_digit += places[each][threadIdx.x];
    u32 place = sum_block<kThreads>(with_digit).before;
    if (threadIdx.x < kDigits) {
      offsets[threadIdx.x] = next - place;
      next += with_digit;
      for (int each = 0; each < kWarps; ++each) {
        const u32 in_warp = places[each][threadIdx.x];
        places[each][threadIdx.x] = place;
        place += in_warp;
      }
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (first + 32 * i < count) sorted[places[warp][pass.digit(items[i])] + ranks[i]] = items[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const u32 at = i * kThreads + threadIdx.x;
      if (at < count) pass.put(share.row, offsets[pass.digit(sorted[at])] + at, sorted[at]);
    }
  }
}
