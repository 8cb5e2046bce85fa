#pragma once

#include <atomic>

#include "plan/pool.h"

namespace burnish {

/// Where a context puts one output. A block that the caller keeps is left alone, and is used again
/// once let go, so that a steady run neither allocates nor meets new addresses.
class OutputMemory {
 public:
  /// Memory that `may_be_kept` is never much larger than was asked for.
  void* reserve(size_t bytes, bool may_be_kept, Backend& backend, Stream& stream);
  /// The block last reserved. It may outlive the engine, so it holds on to `backend`.
  std::shared_ptr<void> share(std::shared_ptr<Backend> backend);
  /// Lets `reserve` use the blocks that the caller has let go of. Returns whether there were any.
  bool reclaim();

 private:
  struct Block {
    GrowingBuffer memory;
    bool is_shared = false;
    std::atomic<int> keepers = 0;
  };

  /// The most recently used comes first.
  std::vector<std::shared_ptr<Block>> blocks_;
};

}  // namespace burnish
