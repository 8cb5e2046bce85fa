// Stores for rows that are not whole vectors, as logits over a vocabulary of odd size are. Stored
// one by one, each element would be a write of its own to the L2 cache, which then sets the pace.
#pragma once

#include "prelude.cuh"

/// Collects a run of 8 columns, and stores it in the largest pieces that its address allows.
template <class T>
class RaggedRun {
 public:
  /// Once `when` is false, it must be so for the rest of the run.
  template <int kCount>
  INLINE void hold(T* to, int column, const Held<T> (&values)[kCount], bool when) {
    static_assert(kCount * sizeof(T) <= 4);
    u32 bits = 0;
    if constexpr (kCount == 2) {
      store<2>(reinterpret_cast<T*>(&bits), values);
    } else {
      bits = Element<T>::encode(values[0]);
    }
    const int byte = column * sizeof(T);
    words_[byte / 4] |= bits << byte % 4 * 8;
    if (column == 0) to_ = reinterpret_cast<u64>(to);
    if (when) left_ = byte + kCount * sizeof(T);
  }

  INLINE void flush() {
    if constexpr (sizeof(T) == 2) put<2>(to_ & 2);
    put<4>(to_ & 4), put<8>(to_ & 8);
    put<16>();
    if constexpr (sizeof(T) == 4) put<16>();
    put<8>(), put<4>();
    if constexpr (sizeof(T) == 2) put<2>();
  }

 private:
  static constexpr int kWords = 2 * sizeof(T);

  template <int kBytes>
  INLINE void put(bool wanted = true) {
    const bool when = wanted & (left_ >= kBytes);
    store_words<kBytes>(reinterpret_cast<void*>(to_), words_, when);
    if (when) to_ += kBytes, left_ -= kBytes;
#pragma unroll
    for (int i = 0; i + kBytes / 4 < kWords; ++i) {
      const u32 later = kBytes > 2 ? words_[i + kBytes / 4]
                                   : __funnelshift_r(words_[i], words_[(i + 1) % kWords], 16);
      words_[i] = when ? later : words_[i];
    }
  }

  u32 words_[kWords] = {};
  u64 to_ = 0;
  int left_ = 0;
};

/// Stands for a pointer in an epilogue's store.
template <class T>
struct PlaceInRun {
  RaggedRun<T>& run;
  T* to;
  int column;

  INLINE PlaceInRun operator+(i64 offset) const { return {run, to + offset, column}; }
};

template <int kCount, class T>
INLINE void store(PlaceInRun<T> place, const Held<T> (&values)[kCount], bool when) {
  place.run.hold(place.to, place.column, values, when);
}
