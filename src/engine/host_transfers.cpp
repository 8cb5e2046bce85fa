#include "engine/host_transfers.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <utility>

#include "cpu/threads.h"
#include "cuda/host_memory.h"
#include "support/bytes.h"
#include "support/scope_exit.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace burnish {
namespace {

/// What a thread copies at a time. The driver is as quick for an upload that is smaller.
constexpr size_t kPieceBytes = size_t{32} << 10U;
/// Larger chunks use the bus better, but nothing overlaps the first and the last.
constexpr size_t kLeastChunkBytes = size_t{768} << 10U;
constexpr size_t kMostChunkBytes = size_t{4} << 20U;
constexpr size_t kChunksOfACopy = 8;
constexpr size_t kMostPinnedBytes = size_t{128} << 20U;
constexpr size_t kLeastPinnedOutput = size_t{64} << 10U;
/// Less is copied sooner than another thread joins in.
constexpr size_t kLeastBytesOfAThread = size_t{64} << 10U;
/// So many fill the bus.
constexpr size_t kMostCopyingThreads = 16;

/// One team of threads fills the bus, so transfers at the same time as its own go without.
std::atomic_flag a_team_is_copying;

std::byte* byte_at(void* start, size_t offset) { return static_cast<std::byte*>(start) + offset; }

const std::byte* byte_at(const void* start, size_t offset) {
  return static_cast<const std::byte*>(start) + offset;
}

/// To aligned memory that only the GPU will read. An ordinary store would first fetch each line,
/// and the bus would then have to take it out of this core's cache.
void copy_past_caches(std::byte* to, const std::byte* from, size_t bytes) {
  size_t done = 0;
#ifdef __SSE2__
  for (; done + sizeof(__m128i) <= bytes; done += sizeof(__m128i)) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done)));
  }
  _mm_sfence();
#endif
  std::memcpy(to + done, from + done, bytes - done);
}

}  // namespace

void HostTransfers::upload(std::span<const Copy> copies) {
  const ScopeExit forget_the_rest{[this] { chunks_.clear(), used_ = 0; }};
  for (const Copy& copy : copies) {
    if (copy.bytes >= kPieceBytes && needs_staging(copy.from)) {
      add(copy, &HostTransfers::send_chunks);
    } else {
      stream_.copy(copy.to, copy.from, copy.bytes);
    }
  }
  flush(&HostTransfers::send_chunks);
}

void HostTransfers::download(std::span<const Copy> copies) {
  const ScopeExit forget_the_rest{[this] { chunks_.clear(), used_ = 0; }};
  for (const Copy& copy : copies) {
    if (copy.bytes > 0 && needs_staging(copy.to)) {
      add(copy, &HostTransfers::fetch_chunks);
    } else {
      stream_.copy(copy.to, copy.from, copy.bytes);
    }
  }
  flush(&HostTransfers::fetch_chunks);
}

bool HostTransfers::reaches(const void* host_data, bool waits) const {
  if (!shares_memory()) return false;
  if (shared_ == SharedHostMemory::all && waits) return true;
  return !is_pageable(host_data) && cuda::is_mapped(host_data);
}

bool HostTransfers::gains_by_pinning(size_t bytes) const {
  return bytes >= kLeastPinnedOutput && !shares_memory() && stream_.handle() != nullptr;
}

bool HostTransfers::is_pageable(const void* host_data) const {
  const bool is_simulated = stream_.handle() == nullptr;
  return is_simulated || cuda::is_pageable(host_data);
}

bool HostTransfers::needs_staging(const void* host_data) const {
  if (backend_.uses_host_memory() || shares_memory() || stream_.is_captured()) return false;
  return is_pageable(host_data);
}

void HostTransfers::add(const Copy& copy, Move move) {
  const size_t step = std::clamp(align_up(copy.bytes / kChunksOfACopy, kPieceBytes),
                                 kLeastChunkBytes, kMostChunkBytes);
  for (size_t start = 0; start < copy.bytes; start += step) {
    const size_t bytes = std::min(step, copy.bytes - start);
    if (used_ + bytes > kMostPinnedBytes) flush(move);
    chunks_.push_back({{byte_at(copy.to, start), byte_at(copy.from, start), bytes}, used_});
    used_ += align_up(bytes, 256);
  }
}

void HostTransfers::flush(Move move) {
  if (chunks_.empty()) return;
  const ScopeExit start_afresh{[this] { chunks_.clear(), used_ = 0; }};
  if (pin(used_)) return (this->*move)();
  for (const Chunk& chunk : chunks_) stream_.copy(chunk.to, chunk.from, chunk.bytes);
}

bool HostTransfers::pin(size_t bytes) {
  if (bytes <= capacity_) return true;
  if (pinned_) stream_.synchronize();
  const size_t wanted = std::max(bytes, std::min(capacity_ * 2, kMostPinnedBytes));
  try {
    pinned_ = backend_.allocate_pinned(wanted);
  } catch (const Error&) {
    // A system may limit pinned memory.
    return false;
  }
  capacity_ = wanted;
  return true;
}

void HostTransfers::send_chunks() {
  if (std::exchange(is_being_sent_, true)) event(0).synchronize();
  std::vector<std::atomic<size_t>> filled(chunks_.size());
  std::mutex queueing;
  for_each_piece([&](size_t number, size_t start, size_t bytes) {
    const Chunk& chunk = chunks_[number];
    std::byte* const staged = byte_at(pinned_.get(), chunk.offset);
    copy_past_caches(staged + start, byte_at(chunk.from, start), bytes);
    if ((filled[number] += bytes) < chunk.bytes) return;
    const std::scoped_lock lock(queueing);
    stream_.copy(chunk.to, staged, chunk.bytes);
  });
  event(0).record(stream_);
}

// The stream orders these copies after any upload that still reads the pinned memory.
void HostTransfers::fetch_chunks() {
  // Small chunks share an event, which comes after the last of them.
  std::vector<Event*> arrivals(chunks_.size());
  for (size_t number = 0, first = 0; number < chunks_.size(); ++number) {
    const Chunk& chunk = chunks_[number];
    stream_.copy(byte_at(pinned_.get(), chunk.offset), chunk.from, chunk.bytes);
    const size_t unmarked = chunk.offset + chunk.bytes - chunks_[first].offset;
    if (unmarked < kPieceBytes && number + 1 < chunks_.size()) continue;
    event(number).record(stream_);
    while (first <= number) arrivals[first++] = &event(number);
  }
  // Other threads would only spin while the run goes on.
  arrivals[0]->synchronize();
  is_being_sent_ = false;
  std::vector<std::atomic<bool>> has_arrived(chunks_.size());
  std::mutex waiting;
  for_each_piece([&](size_t number, size_t start, size_t bytes) {
    if (arrivals[number] != arrivals[0] && !has_arrived[number]) {
      const std::scoped_lock lock(waiting);
      if (!has_arrived[number]) arrivals[number]->synchronize();
      has_arrived[number] = true;
    }
    const Chunk& chunk = chunks_[number];
    std::memcpy(byte_at(chunk.to, start), byte_at(pinned_.get(), chunk.offset + start), bytes);
  });
}

void HostTransfers::for_each_piece(const std::function<void(size_t, size_t, size_t)>& work) const {
  std::vector<std::pair<size_t, size_t>> pieces;
  for (size_t number = 0; number < chunks_.size(); ++number) {
    for (size_t start = 0; start < chunks_[number].bytes; start += kPieceBytes)
      pieces.emplace_back(number, start);
  }
  std::atomic<size_t> next = 0;
  const auto take_pieces = [&](auto&&...) {
    for (size_t position = next++; position < pieces.size(); position = next++) {
      const auto [number, start] = pieces[position];
      work(number, start, std::min(kPieceBytes, chunks_[number].bytes - start));
    }
  };
  const int threads =
      std::min(cpu::thread_count(),
               static_cast<int>(std::min(used_ / kLeastBytesOfAThread, kMostCopyingThreads)));
  if (threads < 2 || a_team_is_copying.test_and_set()) return take_pieces();
  const ScopeExit end_the_turn{[] { a_team_is_copying.clear(); }};
  cpu::share_out(threads, threads, take_pieces);
}

Event& HostTransfers::event(size_t number) {
  while (events_.size() <= number) events_.push_back(backend_.make_event());
  return *events_[number];
}

}  // namespace burnish
