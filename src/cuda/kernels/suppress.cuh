// Non-maximum suppression. A block walks one list of boxes from the best down, a tile at a time.
// Where lists are few and long, it does so in rounds. After each, the whole GPU drops the later
// boxes that the newly kept ones overlap.
#pragma once

#include "argsort.cuh"

template <class T>
struct alignas(16) Box {
  T low[2], high[2];
  /// NaN if any edge is, so that such a box overlaps no other.
  T area;
  T group;

  INLINE bool drops(const Box& other, T most) const {
    const auto common = [&](int axis) {
      return fmax(fmin(high[axis], other.high[axis]) - fmax(low[axis], other.low[axis]), T(0));
    };
    const T both = rounded_product(common(0), common(1));
    if (group != other.group || (both == 0 && most >= 0)) return false;
    return both / (area + other.area - both) > most;
  }
};

/// A list's state between rounds.
struct Progress {
  /// How many boxes it had kept before the last round, and after.
  u32 before, kept;
  u32 finished;
};

struct SuppressPass {
  /// The places in each list that this round decides.
  i64 first, end;
  /// Null if the boxes are ranked.
  const i64* order;
  /// These are null if there is one round, and else start as zeros.
  Progress* progress;
  u8* dropped;
};

template <class P, class Arguments, class T = typename P::Number>
struct BoxList {
  const Arguments& a;
  const SuppressPass& pass;
  i64 list;

  INLINE i64* kept() const { return P::result(a) + list * P::count(a); }
  INLINE u8& dropped(i64 place) const { return pass.dropped[list * P::length(a) + place]; }
  INLINE i64 index_at(i64 place) const {
    return P::kRanked ? place : pass.order[list * P::length(a) + place];
  }

  INLINE Box<T> box(i64 index) const {
    const i64 image = list / P::classes(a);
    Box<T> box;
#pragma unroll
    for (int axis = 0; axis < 2; ++axis) {
      const T first = P::edge(a, image, index, axis), second = P::edge(a, image, index, axis + 2);
      const bool rises = P::kRanked || first < second;
      box.low[axis] = P::kCentred ? first - second / 2 : rises ? first : second;
      box.high[axis] = P::kCentred ? first + second / 2 : rises ? second : first;
    }
    box.area = rounded_product(box.high[0] - box.low[0], box.high[1] - box.low[1]);
    box.group = P::kGrouped ? P::edge(a, image, index, 4) : 0;
    return box;
  }

  /// Whether `own` is `alive` and outlasts the kept boxes from `first` to `end`, of which this
  /// thread tries every `kSharers`th. All threads must call it. `staged` is shared memory.
  template <int kSharers>
  INLINE bool outlasts(const Box<T>& own, bool alive, i64 first, i64 end, Box<T>* staged) const {
    const T most = P::overlap(a);
    for (; __syncthreads_or(alive) && first < end; first += P::kThreads) {
      const int count = lesser<i64>(end - first, P::kThreads);
      if (threadIdx.x < count) staged[threadIdx.x] = box(kept()[first + threadIdx.x]);
      __syncthreads();
      for (int i = threadIdx.x / (P::kThreads / kSharers); alive && i < count; i += kSharers)
        alive = !staged[i].drops(own, most);
    }
    return alive;
  }
};

/// The lanes that are kept, given for each the earlier lanes that would drop it. Each turn settles
/// at least one more lane, and most often all.
INLINE u32 settle_warp(bool alive, u32 rivals) {
  for (u32 kept = __ballot_sync(~0u, alive);;) {
    const u32 next = __ballot_sync(~0u, alive && (rivals & kept) == 0);
    if (next == kept) return kept;
    kept = next;
  }
}

template <class P, class Arguments, class T = typename P::Number>
INLINE void keep_boxes(const Arguments& a, const SuppressPass& pass) {
  constexpr int kWarps = P::kThreads / 32;
  __shared__ Box<T> boxes[P::kThreads];
  __shared__ u32 kept_lanes[kWarps];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const BoxList<P, Arguments> list = {a, pass, blockIdx.x};
  const i64 count = P::count(a);
  await_previous_kernel(a);
  const Progress start = pass.progress != nullptr ? pass.progress[blockIdx.x] : Progress{};
  if (start.finished) return;
  const T most = P::overlap(a);
  i64 kept = start.kept;
  bool finished = false;
  for (i64 tile = pass.first; tile < pass.end && !finished; tile += P::kThreads) {
    const i64 place = lesser(tile + threadIdx.x, pass.end - 1), index = list.index_at(place);
    const T score = P::element(a, list.list, index);
    const bool eligible = P::passes(a, score);
    const Box<T> own = list.box(index);
    bool alive = eligible && place == tile + threadIdx.x;
    if (pass.dropped != nullptr && list.dropped(place)) alive = false;
    alive = list.template outlasts<1>(own, alive, start.kept, kept, boxes);
    boxes[threadIdx.x] = own;
    __syncwarp();
    u32 rivals = 0;
    for (u32 lanes = __ballot_sync(~0u, alive) & lower_lanes(); alive && lanes != 0;
         lanes &= lanes - 1) {
      const int other = __ffs(lanes) - 1;
      rivals |= u32(boxes[warp * 32 + other].drops(own, most)) << other;
    }
    for (int turn = 0; turn < kWarps && kept < count && tile + turn * 32 < pass.end; ++turn) {
      if (warp == turn) {
        const u32 lanes = settle_warp(alive, rivals);
        const i64 slot = kept + __popc(lanes & lower_lanes());
        if ((lanes >> lane & 1) && slot < count) list.kept()[slot] = index;
        if (lane == 0) kept_lanes[turn] = lanes;
      }
      __syncthreads();
      kept += __popc(kept_lanes[turn]);
      for (u32 lanes = kept_lanes[turn]; warp > turn && alive && lanes != 0; lanes &= lanes - 1)
        alive = !boxes[turn * 32 + __ffs(lanes) - 1].drops(own, most);
    }
    // Scores fall, so after one that is too low all are.
    finished = __syncthreads_or(!eligible && score == score) || kept >= count ||
               tile + P::kThreads >= P::length(a);
  }
  for (i64 slot = kept + threadIdx.x; finished && slot < count; slot += P::kThreads)
    list.kept()[slot] = -1;
  if (pass.progress != nullptr && threadIdx.x == 0)
    pass.progress[blockIdx.x] = {start.kept, u32(kept), finished};
}

/// A block tries P::kTriedTogether of the boxes after the round.
template <class P, class Arguments, class T = typename P::Number>
INLINE void drop_later_boxes(const Arguments& a, const SuppressPass& pass) {
  __shared__ Box<T> boxes[P::kThreads];
  const u32 lists = P::rows(a);
  const BoxList<P, Arguments> list = {a, pass, blockIdx.x % lists};
  const i64 wanted =
      pass.end + i64(blockIdx.x / lists) * P::kTriedTogether + threadIdx.x % P::kTriedTogether;
  const i64 place = lesser<i64>(wanted, P::length(a) - 1);
  await_previous_kernel(a);
  const Progress progress = pass.progress[list.list];
  if (progress.finished) return;
  const i64 index = list.index_at(place);
  const bool alive = P::passes(a, P::element(a, list.list, index)) && !list.dropped(place);
  const bool stays = list.template outlasts<P::kThreads / P::kTriedTogether>(
      list.box(index), alive, progress.before, progress.kept, boxes);
  if (alive && !stays) list.dropped(place) = 1;
}
