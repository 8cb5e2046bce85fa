#include "cuda/memory_check.h"

#include <atomic>

#include "cuda/compiler.h"
#include "cuda/driver.h"
#include "cuda/recording.h"

namespace burnish::cuda {
namespace {

constexpr unsigned kCheckingThreads = 256;

void check_queueing(CUresult result) { check(result, "check the weights"); }

/// The driver's functions that nothing else needs.
struct Asking {
  const SharedLibrary& library = driver().library;
  BURNISH_FUNCTION(cuEventQuery);
  BURNISH_FUNCTION(cuStreamQuery);
  BURNISH_FUNCTION(cuThreadExchangeStreamCaptureMode);
};

const Asking& asking() {
  static const Asking kFunctions;
  return kFunctions;
}

/// Otherwise a query or a wait would fail, and spoil it, while another thread captures a graph.
class DespiteCaptures {
 public:
  DespiteCaptures() { exchange(); }
  DespiteCaptures(const DespiteCaptures&) = delete;
  DespiteCaptures& operator=(const DespiteCaptures&) = delete;
  ~DespiteCaptures() { exchange(); }

 private:
  void exchange() { asking().cuThreadExchangeStreamCaptureMode(&mode_); }

  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace

struct GpuMemoryCheck::Kernels {
  explicit Kernels(int index) : gpu(index), toolchain(gpu.info()) {
    Compiler compiler(gpu, toolchain);
    binary = compiler.request("#include \"memory_check.cuh\"\n");
    compiler.compile({});
    compare = binary->function("compare", 0);
    spoil = binary->function("spoil", 0);
    // An SM must be empty to give more of its cache to shared memory, as a run's kernels need.
    const auto scope = gpu.enter();
    check_queueing(driver().cuFuncSetAttribute(
        compare, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100));
  }

  Gpu gpu;
  Toolchain toolchain;
  std::shared_ptr<Binary> binary;
  CUfunction compare = nullptr;
  CUfunction spoil = nullptr;
};

/// A stream of the caller's, and ours beside it. Its context must be current.
struct GpuMemoryCheck::Lane {
  Lane(CUstream given, CUcontext its_context) : theirs(given), context(its_context) {
    check_queueing(driver().cuStreamCreate(&ours, CU_STREAM_NON_BLOCKING));
    check_queueing(driver().cuEventCreate(&run_starts, CU_EVENT_DISABLE_TIMING));
    check_queueing(driver().cuEventCreate(&check_ends, CU_EVENT_DISABLE_TIMING));
  }
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  ~Lane() {
    driver().cuEventDestroy(check_ends);
    driver().cuEventDestroy(run_starts);
    driver().cuStreamDestroy(ours);
  }

  bool is_captured() const {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    check_queueing(driver().cuStreamIsCapturing(theirs, &status));
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  CUstream theirs;
  CUcontext context;
  CUstream ours = nullptr;
  CUevent run_starts = nullptr;
  CUevent check_ends = nullptr;
};

/// The kernels write these, in pinned memory.
struct GpuMemoryCheck::Reports {
  std::atomic<int> changed = 0;
  std::atomic<int> spoiled = 0;
};

const GpuMemoryCheck::Kernels& GpuMemoryCheck::kernels_of(int gpu) {
  static std::mutex mutex;
  // Never destroyed, since the driver may go first.
  static auto& loaded = *new std::map<int, Kernels>;
  const std::scoped_lock lock(mutex);
  return loaded.try_emplace(gpu, gpu).first->second;
}

GpuMemoryCheck::GpuMemoryCheck(int gpu, std::span<const checksum::Piece> pieces)
    : kernels_(kernels_of(gpu)),
      piece_count_(pieces.size()),
      pieces_(kernels_.gpu.allocate(pieces.size_bytes())),
      changed_(kernels_.gpu.allocate(sizeof(int))),
      reports_(kernels_.gpu.allocate_pinned(sizeof(Reports))) {
  new (reports_.get()) Reports;
  const Driver& cu = driver();
  const auto scope = kernels_.gpu.enter();
  CUstream stream = lane_of(nullptr).ours;
  check_queueing(cu.cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(pieces_.get()),
                                  reinterpret_cast<CUdeviceptr>(pieces.data()), pieces.size_bytes(),
                                  stream));
  check_queueing(
      cu.cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(changed_.get()), 0, sizeof(int), stream));
  check_queueing(cu.cuStreamSynchronize(stream));
}

GpuMemoryCheck::~GpuMemoryCheck() = default;

GpuMemoryCheck::Reports& GpuMemoryCheck::reports() const {
  // Pinned memory does not pass to a forked child, whose runs fail and say so.
  static Reports none;
  return fork_depth() == made_at_depth_ ? *static_cast<Reports*>(reports_.get()) : none;
}

bool GpuMemoryCheck::has_found_a_change() const { return reports().changed != 0; }

bool GpuMemoryCheck::take_spoiled() {
  return reports().spoiled != 0 && reports().spoiled.exchange(0) != 0;
}

const GpuMemoryCheck::Lane& GpuMemoryCheck::lane_of(void* stream) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Lane>& lane = lanes_[stream];
  if (!lane) {
    const auto scope = kernels_.gpu.enter();
    CUstream theirs = stream != nullptr ? static_cast<CUstream>(stream) : CU_STREAM_LEGACY;
    CUcontext green = green_context_of(theirs, kernels_.gpu.context());
    CUcontext context = green != nullptr ? green : kernels_.gpu.context();
    const Gpu::Scope inner(context);
    lane = std::make_unique<Lane>(theirs, context);
  }
  return *lane;
}

bool GpuMemoryCheck::before_run(void* stream) {
  const Lane& lane = lane_of(stream);
  const Gpu::Scope scope(lane.context);
  const DespiteCaptures relaxed;
  const bool is_idle = !lane.is_captured() && asking().cuStreamQuery(lane.theirs) == CUDA_SUCCESS;
  if (!is_idle) {
    check_queueing(driver().cuEventRecord(lane.run_starts, lane.theirs));
    check_queueing(driver().cuStreamWaitEvent(lane.ours, lane.run_starts, 0));
  }
  queue_comparison(lane);
  return is_idle;
}

bool GpuMemoryCheck::after_run(void* stream, std::span<const std::span<std::byte>> outputs,
                               bool was_idle) {
  const Lane& lane = lane_of(stream);
  const Gpu::Scope scope(lane.context);
  const DespiteCaptures relaxed;
  if (was_idle || (!lane.is_captured() && asking().cuEventQuery(lane.run_starts) == CUDA_SUCCESS)) {
    check_queueing(driver().cuStreamSynchronize(lane.ours));
    return !has_found_a_change();
  }
  queue_spoiling(lane, outputs);
  return true;
}

void GpuMemoryCheck::queue_comparison(const Lane& lane) const {
  const void* const pieces = pieces_.get();
  const void* const changed = changed_.get();
  const void* const report = &reports().changed;
  // A warp for each piece. Fewer would not keep the memory busy.
  KernelCall{.function = kernels_.compare,
             .blocks = static_cast<unsigned>((piece_count_ * 32 / kCheckingThreads) + 1),
             .threads = kCheckingThreads,
             .parameters = {&pieces, &piece_count_, &changed, &report}}
      .launch(lane.ours);
}

void GpuMemoryCheck::queue_spoiling(const Lane& lane,
                                    std::span<const std::span<std::byte>> outputs) const {
  // The wait also keeps the caller's later writes from being taken for earlier ones.
  check_queueing(driver().cuEventRecord(lane.check_ends, lane.ours));
  check_queueing(driver().cuStreamWaitEvent(lane.theirs, lane.check_ends, 0));
  const void* const changed = changed_.get();
  const void* const report = &reports().spoiled;
  checksum::Spoils spoils{};
  for (const std::span<std::byte>& output : outputs) {
    spoils.address[spoils.count] = reinterpret_cast<unsigned char*>(output.data());
    spoils.bytes[spoils.count] = output.size();
    if (++spoils.count < checksum::Spoils::kMost && &output != &outputs.back()) continue;
    KernelCall{.function = kernels_.spoil,
               .blocks = 16,
               .threads = kCheckingThreads,
               .parameters = {&spoils, &changed, &report}}
        .launch(lane.theirs);
    spoils.count = 0;
  }
}

}  // namespace burnish::cuda
