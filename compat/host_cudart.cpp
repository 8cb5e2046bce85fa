// The common calls of CUDA's runtime, on host memory, for machines with no GPU. Engines then run on
// the CPU, where work is done at once, so streams order nothing. It is not NVIDIA's library.
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <new>
#include <unordered_set>
#include <utility>

namespace {

// As in cudaError_t.
enum Status : int { kSuccess = 0, kInvalidValue = 1, kNoMemory = 2, kInvalidDevice = 101 };

using Clock = std::chrono::steady_clock;
using Event = Clock::time_point;

thread_local Status last_failure = kSuccess;

Status fail(Status status) { return last_failure = status; }

template <class Value>
Status give(Value* to, Value value) {
  if (to == nullptr) return fail(kInvalidValue);
  *to = value;
  return kSuccess;
}

/// Programs free memory twice and ignore the error, so that must not harm the heap.
class Allocations {
 public:
  static Allocations& all() {
    // Never destroyed, since memory may be freed as the process exits.
    static auto* const table = new Allocations;
    return *table;
  }

  void add(void* data) {
    const std::scoped_lock lock(mutex_);
    live_.insert(data);
  }
  bool remove(void* data) {
    const std::scoped_lock lock(mutex_);
    return live_.erase(data) > 0;
  }

 private:
  std::mutex mutex_;
  std::unordered_set<void*> live_;
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Tells it from NVIDIA's. Only with this one are TensorRT's plugins given host memory.
void burnishHostRuntime() {}

Status cudaMalloc(void** data, size_t bytes) {
  constexpr size_t kAlignment = 256;
  if (data == nullptr) return fail(kInvalidValue);
  if (posix_memalign(data, kAlignment, bytes) != 0) return fail(kNoMemory);
  Allocations::all().add(*data);
  return kSuccess;
}
Status cudaMallocHost(void** data, size_t bytes) { return cudaMalloc(data, bytes); }
Status cudaHostAlloc(void** data, size_t bytes, unsigned /*flags*/) {
  return cudaMalloc(data, bytes);
}
Status cudaMallocManaged(void** data, size_t bytes, unsigned /*flags*/) {
  return cudaMalloc(data, bytes);
}
Status cudaMallocAsync(void** data, size_t bytes, void* /*stream*/) {
  return cudaMalloc(data, bytes);
}

Status cudaFree(void* data) {
  if (data != nullptr && !Allocations::all().remove(data)) return fail(kInvalidValue);
  std::free(data);
  return kSuccess;
}
Status cudaFreeHost(void* data) { return cudaFree(data); }
Status cudaFreeAsync(void* data, void* /*stream*/) { return cudaFree(data); }

Status cudaMemcpy(void* to, const void* from, size_t bytes, int /*kind*/) {
  if (bytes == 0) return kSuccess;
  if (to == nullptr || from == nullptr) return fail(kInvalidValue);
  std::memmove(to, from, bytes);
  return kSuccess;
}
Status cudaMemcpyAsync(void* to, const void* from, size_t bytes, int kind, void* /*stream*/) {
  return cudaMemcpy(to, from, bytes, kind);
}

Status cudaMemset(void* to, int byte, size_t bytes) {
  if (bytes == 0) return kSuccess;
  if (to == nullptr) return fail(kInvalidValue);
  std::memset(to, byte, bytes);
  return kSuccess;
}
Status cudaMemsetAsync(void* to, int byte, size_t bytes, void* /*stream*/) {
  return cudaMemset(to, byte, bytes);
}

Status cudaStreamCreate(void** stream) {
  static char only_stream = 0;
  return give<void*>(stream, &only_stream);
}
Status cudaStreamCreateWithFlags(void** stream, unsigned /*flags*/) {
  return cudaStreamCreate(stream);
}
Status cudaStreamSynchronize(void* /*stream*/) { return kSuccess; }
Status cudaStreamWaitEvent(void* /*stream*/, Event* /*event*/, unsigned /*flags*/) {
  return kSuccess;
}
Status cudaStreamDestroy(void* /*stream*/) { return kSuccess; }

Status cudaEventCreate(Event** event) {
  if (event == nullptr) return fail(kInvalidValue);
  *event = new (std::nothrow) Event;
  return *event != nullptr ? kSuccess : fail(kNoMemory);
}
Status cudaEventCreateWithFlags(Event** event, unsigned /*flags*/) {
  return cudaEventCreate(event);
}
Status cudaEventRecord(Event* event, void* /*stream*/) { return give(event, Clock::now()); }
Status cudaEventSynchronize(Event* /*event*/) { return kSuccess; }
Status cudaEventElapsedTime(float* milliseconds, const Event* start, const Event* end) {
  if (start == nullptr || end == nullptr) return fail(kInvalidValue);
  return give(milliseconds, std::chrono::duration<float, std::milli>(*end - *start).count());
}
Status cudaEventDestroy(Event* event) {
  delete event;
  return kSuccess;
}

Status cudaGetDeviceCount(int* count) { return give(count, 1); }
Status cudaGetDevice(int* device) { return give(device, 0); }
Status cudaSetDevice(int device) { return device == 0 ? kSuccess : fail(kInvalidDevice); }
Status cudaDeviceSynchronize() { return kSuccess; }

Status cudaGetLastError() { return std::exchange(last_failure, kSuccess); }
Status cudaPeekAtLastError() { return last_failure; }

const char* cudaGetErrorString(Status status) {
  switch (status) {
    case kSuccess: return "no error";
    case kInvalidValue: return "a pointer is not valid (burnish's host-memory runtime)";
    case kNoMemory: return "out of host memory (burnish's host-memory runtime)";
    case kInvalidDevice: return "the CPU is the only device (burnish's host-memory runtime)";
  }
  return "unknown error (burnish's host-memory runtime)";
}
const char* cudaGetErrorName(Status status) { return cudaGetErrorString(status); }

}  // extern "C"
#pragma GCC visibility pop
