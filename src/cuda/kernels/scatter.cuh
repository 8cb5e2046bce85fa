// Scatter, with the same bits on every run. Updates that share their indices form a slice, whose
// elements are its columns, and each slice lands on one row of the result. A thread handles
// P::kWidth columns.
#pragma once

#include "argsort.cuh"

/// A stretch of the sorted slices that land on one row.
struct Run {
  u32 first, end;
};

constexpr u32 kNoSlice = ~0u;
constexpr int kLongestList = 16;

struct ScatterPass {
  i64 copies;
  /// A slice of each row that has any: the last if they replace, and else the head of their list.
  u32* row_slices;
  /// The next on each slice's list, and whether any list is too long. Null if there are no lists.
  u32* links;
  u32* crowded;
  const SortItem<u32>* sorted;
  u32* run_count;
  Run* runs;
  i64 most_runs;
  void* partials;
  /// The level of partials to make, or the highest that there is.
  i64 level;
};

template <int kCount, class T>
INLINE void copy_elements(T* to, const T* from) {
  struct alignas(sizeof(T) * kCount) Elements {
    T values[kCount];
  };
  *reinterpret_cast<Elements*>(to) = *reinterpret_cast<const Elements*>(from);
}

/// The row that a slice lands on, or P::rows if it is out of range.
template <class P, class Arguments>
INLINE i64 row_or_fault(const Arguments& a, i64 slice) {
  const i64 row = P::row_of(a, slice);
  if (row < 0) *a.fault = a.fault_base;
  return row < 0 ? i64(P::rows(a)) : row;
}

/// Copies the data, unless the result lies in its place, and starts the scratch memory off.
template <class P, class Arguments>
INLINE void begin_scatter(const Arguments& a, const ScatterPass& pass) {
  const i64 thread = thread_in_grid();
  await_previous_kernel(a);
  if (thread < pass.copies) {
    const i64 at = thread * P::kCopyWidth;
    copy_elements<P::kCopyWidth>(P::result(a) + at, P::data(a, at));
  }
  if (thread == 0 && pass.run_count != nullptr) *pass.run_count = 0;
  if (thread == 0 && pass.crowded != nullptr) *pass.crowded = 0;
  if (pass.row_slices == nullptr || thread >= P::slices(a) || P::columns(a) == 0) return;
  // Whichever of a row's slices wins this race, it is no later than the last.
  const i64 row = row_or_fault<P>(a, thread);
  if (row < P::rows(a)) pass.row_slices[row] = P::kReplaces ? thread : kNoSlice;
}

template <class P, class Arguments>
INLINE void find_last_slices(const Arguments& a, const ScatterPass& pass) {
  const i64 slice = thread_in_grid();
  await_previous_kernel(a);
  if (slice >= P::slices(a)) return;
  const i64 row = P::row_of(a, slice);
  if (row >= 0 && pass.row_slices[row] < slice) atomicMax(pass.row_slices + row, u32(slice));
}

template <class P, class Arguments>
INLINE void replace_rows(const Arguments& a, const ScatterPass& pass) {
  const i64 thread = thread_in_grid();
  await_previous_kernel(a);
  if (thread >= i64(P::slices(a)) * P::columns(a)) return;
  const auto slice = P::slice_of(a, thread), column = P::column_of(a, thread);
  const i64 row = P::row_of(a, slice);
  if (row >= 0 && pass.row_slices[row] == slice)
    copy_elements<P::kWidth>(P::target(a, row, column), P::update(a, slice, column));
}

// To combine, the slices are sorted by row, and a thread applies a row's in their order.

INLINE bool needs_runs(const ScatterPass& pass) {
  return pass.links == nullptr || *pass.crowded != 0;
}

template <class P, class Arguments>
INLINE void find_runs(const Arguments& a, const ScatterPass& pass) {
  const i64 first = thread_in_grid(), slices = P::slices(a);
  await_previous_kernel(a);
  if (first >= slices || !needs_runs(pass)) return;
  const u32 row = pass.sorted[first].key;
  if (row == P::rows(a) || (first > 0 && pass.sorted[first - 1].key == row)) return;
  const auto in_run = [&](i64 at) { return at < slices && pass.sorted[at].key == row; };
  i64 last = first, step = 1;
  for (; in_run(last + step); step *= 4) last += step;
  for (step /= 2; step > 0; step /= 2) last += in_run(last + step) ? step : 0;
  if (pass.links != nullptr && last - first < kLongestList) return;
  pass.runs[atomicAdd(pass.run_count, 1u)] = {u32(first), u32(last + 1)};
}

/// A long run would keep one thread for long. So a partial of level L stands for 2^(L * kFanBits)
/// sorted slices, aligned to that number, if they all land on one row. Level 0 is the updates.
template <class P, class Arguments>
struct Partial {
  using T = decltype(P::identity());
  T values[P::kWidth];

  static INLINE Partial* at(const Arguments& a, const ScatterPass& pass, int level, i64 index,
                            i64 column) {
    for (int lower = 1; lower < level; ++lower) index += i64(P::slices(a)) >> lower * P::kFanBits;
    return global<Partial>(pass.partials) + index * P::columns(a) + column;
  }

  template <class Values>
  static INLINE Partial of(const Values& first) {
    Partial partial;
#pragma unroll
    for (int i = 0; i < P::kWidth; ++i) partial.values[i] = first[i];
    return partial;
  }

  template <class Values>
  INLINE void add(const Values& more) {
#pragma unroll
    for (int i = 0; i < P::kWidth; ++i) values[i] = P::combine(values[i], more[i]);
  }

  INLINE void add(const Arguments& a, const ScatterPass& pass, int level, u32 first, u32 end,
                  i64 column) {
    if (level == 0) {
      const auto update = [&](u32 at) {
        return load<P::kWidth>(P::update(a, pass.sorted[at].position, column));
      };
      for_each_fetched(first, end, 1, update, [&](u32, const auto& more) { add(more); });
    } else {
      const Partial* partials = at(a, pass, level, 0, column);
      const auto partial = [&](u32 index) { return partials[i64(index) * P::columns(a)]; };
      for_each_fetched(first, end, 1, partial, [&](u32, const auto& more) { add(more.values); });
    }
  }
};

template <class P, class Arguments>
INLINE void make_partials(const Arguments& a, const ScatterPass& pass) {
  const i64 thread = thread_in_grid(), columns = P::columns(a);
  const i64 index = thread / columns, column = thread % columns;
  const int bits = pass.level * P::kFanBits;
  const i64 first = index << bits, end = (index + 1) << bits;
  await_previous_kernel(a);
  if (end > P::slices(a) || !needs_runs(pass) || pass.sorted[first].key != pass.sorted[end - 1].key)
    return;
  Partial<P, Arguments> total;
#pragma unroll
  for (auto& value : total.values) value = P::identity();
  total.add(a, pass, pass.level - 1, index << P::kFanBits, (index + 1) << P::kFanBits, column);
  *total.at(a, pass, pass.level, index, column) = total;
}

template <class P, class Arguments, class Index = typename P::Index>
INLINE void combine_rows(const Arguments& a, const ScatterPass& pass) {
  const Index thread = thread_in_grid(), columns = P::columns(a), runs = pass.most_runs;
  const Index index = P::kColumnsLast ? thread / columns : thread % runs;
  const Index column = P::kColumnsLast ? thread % columns : thread / runs;
  await_previous_kernel(a);
  if (index >= *pass.run_count || column >= columns) return;
  const Run run = pass.runs[index];
  auto* const target = P::target(a, pass.sorted[run.first].key, column);
  auto total = Partial<P, Arguments>::of(load<P::kWidth>(target));
  for (i64 at = run.first; at < run.end;) {
    // Where the first partial of a level lies that is wholly within the rest of the run.
    const auto next_whole = [&](int level) {
      const i64 span = i64(1) << level * P::kFanBits, start = (at + span - 1) & -span;
      return level <= pass.level && start + span <= run.end ? start : i64(run.end);
    };
    int level = 0;
    while (next_whole(level + 1) == at) ++level;
    const int bits = level * P::kFanBits;
    const i64 end = next_whole(level + 1) >> bits;
    total.add(a, pass, level, at >> bits, end, column);
    at = end << bits;
  }
  store<P::kWidth>(target, total.values);
}

// Where rows are about as many as slices, most have few. Their slices are then threaded on lists,
// in whatever order they come, and the sort is needed only if some list is long.

template <class P, class Arguments>
INLINE void link_slices(const Arguments& a, const ScatterPass& pass) {
  const i64 slice = thread_in_grid();
  await_previous_kernel(a);
  if (slice >= P::slices(a)) return;
  const i64 row = P::row_of(a, slice);
  if (row >= 0) pass.links[slice] = atomicExch(pass.row_slices + row, u32(slice));
}

template <class P, class Arguments>
INLINE void combine_lists(const Arguments& a, const ScatterPass& pass) {
  const i64 thread = thread_in_grid();
  await_previous_kernel(a);
  if (thread >= i64(P::slices(a)) * P::columns(a)) return;
  const u32 head = P::slice_of(a, thread);
  const i64 row = P::row_of(a, head), column = P::column_of(a, thread);
  if (row < 0 || pass.row_slices[row] != head) return;
  auto total = Partial<P, Arguments>::of(load<P::kWidth>(P::target(a, row, column)));
  // Each walk finds the first slice that is left.
  for (u32 from = 0, done = 0, length = 1; done < length; ++done) {
    u32 first = kNoSlice;
    length = 0;
    for (u32 slice = head; slice != kNoSlice; slice = pass.links[slice]) {
      if (++length > kLongestList) {
        *pass.crowded = 1;
        return;
      }
      if (slice >= from) first = lesser(first, slice);
    }
    total.add(load<P::kWidth>(P::update(a, first, column)));
    from = first + 1;
  }
  store<P::kWidth>(P::target(a, row, column), total.values);
}
