#pragma once

#include "backend/backend.h"

namespace burnish {

/// Copies between ordinary host memory and a GPU, by way of pinned memory.
///
/// The driver does that with one thread, at a quarter of the bus's speed. Here several threads copy
/// one chunk while the bus carries another.
class HostTransfers {
 public:
  struct Copy {
    void* to = nullptr;
    const void* from = nullptr;
    size_t bytes = 0;
  };

  HostTransfers(Backend& backend, Stream& stream) : backend_(backend), stream_(stream) {}

  /// Whether host and GPU share their memory. What must be staged is then staged in pinned memory,
  /// which kernels use where it lies.
  bool shares_memory() const { return shared_ != SharedHostMemory::none; }
  /// Whether kernels can use this host memory with no copy. Ordinary memory is the caller's again
  /// when a call returns, so only a run that `waits` may use that.
  bool reaches(const void* host_data, bool waits) const;
  /// Whether so many bytes come sooner to memory that is pinned, by enough to keep it so.
  bool gains_by_pinning(size_t bytes) const;

  /// These keep the promise of Stream::copy.
  void upload(std::span<const Copy> copies);
  /// It waits only once for the work before the copies.
  void download(std::span<const Copy> copies);

 private:
  struct Chunk : Copy {
    /// In the pinned memory.
    size_t offset = 0;
  };
  using Move = void (HostTransfers::*)();

  bool is_pageable(const void* host_data) const;
  bool needs_staging(const void* host_data) const;
  void add(const Copy& copy, Move move);
  void flush(Move move);
  bool pin(size_t bytes);
  void send_chunks();
  void fetch_chunks();
  /// Calls `work(chunk, start, bytes)` on pieces that cover the chunks, from the first on.
  void for_each_piece(const std::function<void(size_t, size_t, size_t)>& work) const;
  Event& event(size_t number);

  Backend& backend_;
  Stream& stream_;
  SharedHostMemory shared_ = backend_.capabilities().shared_host_memory;
  std::shared_ptr<void> pinned_;
  size_t capacity_ = 0;
  /// Those that wait to be moved, and how much of the pinned memory they take.
  std::vector<Chunk> chunks_;
  size_t used_ = 0;
  std::vector<std::unique_ptr<Event>> events_;
  /// Whether the GPU may be reading the pinned memory, until the first event.
  bool is_being_sent_ = false;
};

}  // namespace burnish
