// The first few items of each row in sorted order. Histograms of ever lower bits narrow down the
// last one wanted, until the items up to it fit in a block, which sorts them. The position counts
// as the key's lowest bits, so ties need no care.
#pragma once

#include "argsort.cuh"

constexpr int kBinBits = 11, kBins = 1 << kBinBits;

/// The leading bits of the last item wanted. All zeros is the start.
template <class Key>
struct Bar {
  SortItem<Key> bits, mask;
  /// How many items have lower leading bits.
  u32 below;
  int known_bits;
  /// Whether few enough items pass.
  bool settled;

  INLINE SortItem<Key> leading(const SortItem<Key>& item) const {
    return {item.key & mask.key, item.position & mask.position};
  }
  INLINE bool passes(const SortItem<Key>& item) const { return !(bits < leading(item)); }
  INLINE bool ties(const SortItem<Key>& item) const {
    return leading(item).key == bits.key && leading(item).position == bits.position;
  }
};

/// A row's state between launches. It starts as zeros.
template <class Key>
struct Search {
  u32 histogram[kBins];
  u32 blocks_done;
  u32 passed;
  Bar<Key> bar;
};

template <class Key>
struct SelectPass {
  Split split;
  i64* positions;
  i64 kept;
  /// How many items may pass: at least `kept`, and at most P::kMostSelected.
  i64 enough;
  i64 position_bits;
  Search<Key>* searches;
  SortItem<Key>* passed;
};

/// The bits that come after a bar's.
template <class P, class Key>
struct NextBits {
  bool of_key;
  int shift, width;

  INLINE NextBits(const Bar<Key>& bar, const SelectPass<Key>& pass)
      : of_key(bar.known_bits < P::kKeyBits) {
    const int left = P::kKeyBits + (of_key ? 0 : int(pass.position_bits)) - bar.known_bits;
    width = lesser(left, kBinBits);
    shift = left - width;
  }
  INLINE u32 of(const SortItem<Key>& item) const {
    return u32(of_key ? item.key >> shift : item.position >> shift) & ((1 << width) - 1);
  }
  INLINE void set(SortItem<Key>& item, u32 value) const {
    if (of_key)
      item.key |= Key(value) << shift;
    else
      item.position |= value << shift;
  }
};

template <class P, class Arguments, class Use>
INLINE void for_each_item(const Arguments& a, const Share& share, Use use) {
  using Key = typename P::Key;
  for_each_fetched<u32>(
      share.first + threadIdx.x, share.end, P::kSelectThreads,
      [&](u32 at) { return P::key(a, share.row, at); },
      [&](u32 at, Key key) { use(SortItem<Key>{key, at}); });
}

template <class P, class Arguments, class Key>
INLINE void count_ties(const Arguments& a, const SelectPass<Key>& pass, const Share& share,
                       const Bar<Key>& bar, u32* histogram) {
  const NextBits<P, Key> next(bar, pass);
  for (int bin = threadIdx.x; bin < kBins; bin += P::kSelectThreads) histogram[bin] = 0;
  __syncthreads();
  for_each_item<P>(a, share, [&](const SortItem<Key>& item) {
    if (bar.ties(item)) atomicAdd(histogram + next.of(item), 1u);
  });
  __syncthreads();
}

/// The thread whose bins hold the last item wanted writes `narrowed`.
template <class P, class Key>
INLINE void narrow_bar(const SelectPass<Key>& pass, Bar<Key> bar, const u32* histogram,
                       Bar<Key>* narrowed) {
  constexpr int kOwn = kBins / P::kSelectThreads;
  const int first = threadIdx.x * kOwn;
  u32 own = 0;
  for (int i = 0; i < kOwn; ++i) own += histogram[first + i];
  bar.below += sum_block<P::kSelectThreads>(own).before;
  if (bar.below >= pass.kept || bar.below + own < pass.kept) return;
  int bin = first;
  for (; bar.below + histogram[bin] < pass.kept; ++bin) bar.below += histogram[bin];
  const NextBits<P, Key> next(bar, pass);
  next.set(bar.bits, bin);
  next.set(bar.mask, (1 << next.width) - 1);
  bar.known_bits += next.width;
  bar.settled = bar.below + histogram[bin] <= pass.enough;
  *narrowed = bar;
}

/// Items arrive in any order, which the sort undoes.
template <class P, class Arguments, class Key>
INLINE void gather_passing(const Arguments& a, const Share& share, const Bar<Key> bar,
                           SortItem<Key>* items, u32* count) {
  for_each_item<P>(a, share, [&](const SortItem<Key>& item) {
    if (bar.passes(item)) items[atomicAdd(count, 1u)] = item;
  });
}

template <class Key>
INLINE void write_first(const SelectPass<Key>& pass, SortItem<Key>* items, int count) {
  sort_shared(items, count);
  for (int i = threadIdx.x; i < pass.kept; i += blockDim.x)
    pass.positions[blockIdx.x * pass.kept + i] = items[i].position;
}

/// All of it, where a block has a row to itself.
template <class P, class Arguments, class Key>
INLINE void select_row(const Arguments& a, const SelectPass<Key>& pass) {
  __shared__ u32 histogram[kBins], passed;
  __shared__ SortItem<Key> items[P::kMostSelected];
  __shared__ Bar<Key> narrowed;
  const Share share(pass.split);
  Bar<Key> bar = {};
  bar.settled = share.end <= pass.enough;
  if (threadIdx.x == 0) passed = 0;
  await_previous_kernel(a);
  __syncthreads();
  while (!bar.settled) {
    count_ties<P>(a, pass, share, bar, histogram);
    narrow_bar<P>(pass, bar, histogram, &narrowed);
    __syncthreads();
    bar = narrowed;
  }
  gather_passing<P>(a, share, bar, items, &passed);
  __syncthreads();
  write_first(pass, items, passed);
}

// The same steps as launches, where rows are split.

template <class P, class Arguments, class Key>
INLINE void narrow_parts(const Arguments& a, const SelectPass<Key>& pass) {
  __shared__ u32 histogram[kBins];
  const Share share(pass.split);
  Search<Key>& search = pass.searches[share.row];
  await_previous_kernel(a);
  const Bar<Key> bar = search.bar;
  if (bar.settled) return;
  count_ties<P>(a, pass, share, bar, histogram);
  for (int bin = threadIdx.x; bin < kBins; bin += P::kSelectThreads) {
    if (histogram[bin] != 0) atomicAdd(search.histogram + bin, histogram[bin]);
  }
  __threadfence();
  __syncthreads();
  // The count wraps to 0, ready for the next launch.
  const u32 others = pass.split.parts - 1;
  if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(&search.blocks_done, others) == others))
    return;
  __threadfence();
  for (int bin = threadIdx.x; bin < kBins; bin += P::kSelectThreads)
    histogram[bin] = atomicExch(search.histogram + bin, 0u);
  __syncthreads();
  narrow_bar<P>(pass, bar, histogram, &search.bar);
}

template <class P, class Arguments, class Key>
INLINE void gather_parts(const Arguments& a, const SelectPass<Key>& pass) {
  const Share share(pass.split);
  Search<Key>& search = pass.searches[share.row];
  await_previous_kernel(a);
  gather_passing<P>(a, share, search.bar, pass.passed + share.row * P::kMostSelected,
                    &search.passed);
}

template <class P, class Arguments, class Key>
INLINE void sort_gathered(const Arguments& a, const SelectPass<Key>& pass) {
  static_assert(sizeof(Search<Key>) <= P::kSearchBytes);
  __shared__ SortItem<Key> items[P::kMostSelected];
  await_previous_kernel(a);
  const int count = pass.searches[blockIdx.x].passed;
  for (int i = threadIdx.x; i < count; i += blockDim.x)
    items[i] = pass.passed[blockIdx.x * P::kMostSelected + i];
  write_first(pass, items, count);
}
