// How onnxruntime places tensors on a GPU, and moves them there and back.
#pragma once

#include <mutex>
#include <optional>

#include "burnish/embedding.h"
#include "runtime.h"

namespace burnish::provider {

/// Keeps freed blocks for reuse. Allocating is slow, and CUDA graphs are replayed only for tensors
/// at the same addresses.
class GpuAllocator : public ort::Allocator {
 public:
  explicit GpuAllocator(int gpu);

  const ort::MemoryInfo* memory_info() const { return info_.get(); }
  /// Opens the GPU on first use, since a process may have several and want one.
  const GpuMemory& memory();

 private:
  struct Block {
    std::shared_ptr<void> memory;
    size_t bytes = 0;
    /// Counts the blocks that were made before it.
    size_t number = 0;
  };

  void* take(size_t bytes);
  void give_back(void* address);

  int gpu_;
  ort::Owned<ort::MemoryInfo, ort::ReleaseMemoryInfo> info_;
  std::once_flag opened_;
  std::optional<GpuMemory> memory_;
  std::mutex mutex_;
  std::map<void*, Block> used_;
  /// By size and number, so that runs which ask alike are answered alike.
  std::map<std::pair<size_t, size_t>, Block> idle_;
  size_t idle_bytes_ = 0;
  size_t blocks_made_ = 0;
};

using GpuAllocators = std::vector<std::unique_ptr<GpuAllocator>>;

/// `gpus` must outlive it. onnxruntime releases it.
ort::Transfer* make_transfer(const GpuAllocators& gpus);

}  // namespace burnish::provider
