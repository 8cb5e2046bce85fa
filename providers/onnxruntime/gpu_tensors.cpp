#include "gpu_tensors.h"

#include <bit>

namespace burnish::provider {
namespace {

/// Four sizes to each doubling, so that tensors which grow a little at a time share blocks.
size_t block_size_for(size_t bytes) {
  constexpr size_t kLeastStep = 512;
  const size_t step = std::max(std::bit_floor(bytes) / 4, kLeastStep);
  return std::max((bytes + step - 1) / step * step, bytes);
}

class GpuTransfer : public ort::Transfer {
 public:
  explicit GpuTransfer(const GpuAllocators& gpus) : gpus_(gpus) {
    release = [](ort::Transfer* self) { delete static_cast<GpuTransfer*>(self); };
    can_copy = [](const ort::Transfer* base, const ort::MemoryDevice* from,
                  const ort::MemoryDevice* to) {
      const auto& self = *static_cast<const GpuTransfer*>(base);
      return (self.gpu_of(from) != nullptr && (is_host(to) || self.gpu_of(to) != nullptr)) ||
             (is_host(from) && self.gpu_of(to) != nullptr);
    };
    copy = [](ort::Transfer* self, const ort::Value** from, ort::Value** to, void** streams,
              size_t count) {
      return ort::guarded([&] {
        for (size_t i = 0; i < count; ++i) {
          const bool has_stream = streams != nullptr && streams[i] != nullptr;
          static_cast<GpuTransfer*>(self)->copy_tensor(
              from[i], to[i], has_stream ? ort::SyncStream_GetHandle(streams[i]) : nullptr);
        }
      });
    };
  }

 private:
  static bool is_host(const ort::MemoryDevice* device) {
    return ort::MemoryDevice_GetDeviceType(device) == ort::DeviceKind::cpu;
  }

  GpuAllocator* gpu_of(const ort::MemoryDevice* device) const {
    const size_t index = ort::MemoryDevice_GetDeviceId(device);
    const bool is_ours = ort::MemoryDevice_GetDeviceType(device) == ort::DeviceKind::gpu &&
                         ort::MemoryDevice_GetVendorId(device) == ort::kNvidia;
    return is_ours && index < gpus_.size() ? gpus_[index].get() : nullptr;
  }

  void copy_tensor(const ort::Value* from, ort::Value* to, void* stream) const {
    GpuAllocator* gpu = gpu_of(ort::Value_GetMemoryDevice(from));
    if (gpu == nullptr) gpu = gpu_of(ort::Value_GetMemoryDevice(to));
    gpu->memory().copy(ort::GetTensorMutableData(to), ort::GetTensorData(from),
                       ort::GetTensorSizeInBytes(from), stream);
  }

  const GpuAllocators& gpus_;
};

}  // namespace

GpuAllocator::GpuAllocator(int gpu)
    : gpu_(gpu),
      // Python's IOBinding calls the memory of "cuda" by this name.
      info_(ort::CreateMemoryInfo_V2("Cuda", ort::DeviceKind::gpu, ort::kNvidia, gpu, 0, 0, 0)) {
  // onnxruntime's C interface has no other way for an allocator to say why it failed, and its own
  // allocators throw too.
  allocate = reserve = [](ort::Allocator* self, size_t bytes) {
    return static_cast<GpuAllocator*>(self)->take(bytes);
  };
  free = [](ort::Allocator* self, void* address) {
    static_cast<GpuAllocator*>(self)->give_back(address);
  };
  info = [](const ort::Allocator* self) {
    return static_cast<const GpuAllocator*>(self)->memory_info();
  };
}

const GpuMemory& GpuAllocator::memory() {
  std::call_once(opened_, [&] { memory_.emplace(gpu_); });
  return *memory_;
}

void* GpuAllocator::take(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  Block block{nullptr, block_size_for(bytes)};
  const auto idle = idle_.lower_bound({block.bytes, 0});
  if (idle != idle_.end() && idle->second.bytes == block.bytes) {
    block = std::move(idle_.extract(idle).mapped());
    idle_bytes_ -= block.bytes;
  } else {
    constexpr size_t kMostIdleBytes = size_t{1} << 30;
    const auto drop_idle = [&] {
      idle_.clear();
      idle_bytes_ = 0;
    };
    if (idle_bytes_ > kMostIdleBytes) drop_idle();
    block.number = blocks_made_++;
    try {
      block.memory = memory().allocate(block.bytes);
    } catch (const Error&) {
      drop_idle();
      block.memory = memory().allocate(block.bytes);
    }
  }
  void* const address = block.memory.get();
  used_[address] = std::move(block);
  return address;
}

void GpuAllocator::give_back(void* address) {
  const std::scoped_lock lock(mutex_);
  auto used = used_.extract(address);
  if (!used) return;
  Block& block = used.mapped();
  idle_bytes_ += block.bytes;
  idle_.emplace(std::pair(block.bytes, block.number), std::move(block));
}

ort::Transfer* make_transfer(const GpuAllocators& gpus) { return new GpuTransfer(gpus); }

}  // namespace burnish::provider
