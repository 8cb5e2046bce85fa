#include "cuda/stream.h"

#include <algorithm>
#include <utility>

#include "cuda/driver.h"

namespace burnish::cuda {
namespace {

constexpr size_t kMostRecordings = 1024;

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

class GpuEvent : public Event {
 public:
  explicit GpuEvent(Gpu gpu) : gpu_(std::move(gpu)) {
    const auto scope = gpu_.enter();
    check(driver().cuEventCreate(&event_, CU_EVENT_DEFAULT), "create an event");
  }
  GpuEvent(const GpuEvent&) = delete;
  GpuEvent& operator=(const GpuEvent&) = delete;
  ~GpuEvent() override { driver().cuEventDestroy(event_); }

  void record(Stream& stream) override {
    const auto scope = gpu_.enter();
    check(driver().cuEventRecord(event_, static_cast<CUstream>(stream.handle())),
          "record an event");
  }
  void block(Stream& stream) override {
    const auto scope = gpu_.enter();
    check(driver().cuStreamWaitEvent(static_cast<CUstream>(stream.handle()), event_, 0),
          "wait for an event");
  }
  void synchronize() override {
    check(driver().cuEventSynchronize(event_), "finish the work on the GPU");
  }
  double milliseconds_since(const Event& earlier) const override {
    const auto scope = gpu_.enter();
    float time = 0;
    check(driver().elapsed_time(&time, static_cast<const GpuEvent&>(earlier).event_, event_),
          "read a time");
    return time;
  }

 private:
  Gpu gpu_;
  CUevent event_ = nullptr;
};

}  // namespace

std::unique_ptr<Event> make_event(const Gpu& gpu) { return std::make_unique<GpuEvent>(gpu); }

GpuStream::GpuStream(Gpu gpu) : gpu_(std::move(gpu)) {
  const auto scope = gpu_.enter();
  check(driver().cuStreamCreate(&own_, CU_STREAM_NON_BLOCKING), "create a stream");
  current_ = own_;
}

GpuStream::~GpuStream() {
  const auto scope = gpu_.enter();
  recordings_.clear();
  driver().cuStreamDestroy(own_);
}

void GpuStream::copy(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  const auto scope = gpu_.enter();
  check(driver().cuMemcpyAsync(address_of(to), address_of(from), bytes, current_), "copy memory");
}

void GpuStream::fill(void* to, uint8_t byte, size_t bytes) {
  if (bytes == 0) return;
  const auto scope = gpu_.enter();
  check(driver().cuMemsetD8Async(address_of(to), byte, bytes, current_), "fill memory");
}

bool GpuStream::is_captured() const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (current_ != own_) check(driver().cuStreamIsCapturing(current_, &status), "use the stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void GpuStream::synchronize() {
  const auto scope = gpu_.enter();
  if (is_captured()) {
    throw Error("the run must wait for the GPU, which cannot be done while its stream is captured",
                "run it outside the capture; a model whose sizes or control flow depend on tensor "
                "values always waits");
  }
  check(driver().cuStreamSynchronize(current_), "finish the work on the GPU");
}

void GpuStream::redirect(void* handle) {
  current_ = handle != nullptr ? static_cast<CUstream>(handle) : own_;
}

// Always on our own stream, since the default one cannot be captured.
GpuStream::Graph GpuStream::capture(const std::function<void()>& launches) {
  const Driver& cu = driver();
  check(cu.cuStreamBeginCapture(own_, CU_STREAM_CAPTURE_MODE_RELAXED), "start a CUDA graph");
  CUstream const target = std::exchange(current_, own_);
  std::exception_ptr failure;
  try {
    launches();
  } catch (...) {
    failure = std::current_exception();
  }
  current_ = target;
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  CUresult result = cu.cuStreamEndCapture(own_, &graph);
  if (result == CUDA_SUCCESS && !failure)
    result = cu.cuGraphInstantiateWithFlags(&executable, graph, 0);
  if (graph != nullptr) cu.cuGraphDestroy(graph);
  if (failure) std::rethrow_exception(failure);
  check(result, "build a CUDA graph");
  return {executable, cu.cuGraphExecDestroy};
}

void GpuStream::replay(std::span<const int64_t> key, const std::function<void()>& launches) {
  const auto scope = gpu_.enter();
  backwards_ = true;
  if (is_captured()) return launches();

  key_.assign(key.begin(), key.end());
  const auto found = by_key_.find(key_);
  if (found == by_key_.end()) {
    if (recordings_.size() == kMostRecordings) {
      by_key_.erase(recordings_.back().key);
      recordings_.pop_back();
    }
    by_key_[key_] = recordings_.insert(recordings_.begin(), {key_});
    return launches();
  }
  recordings_.splice(recordings_.begin(), recordings_, found->second);
  Graph& graph = found->second->graph;
  if (!graph) graph = capture(launches);
  check(driver().cuGraphLaunch(graph.get(), current_), "launch a CUDA graph");
}

double GpuStream::measure(const std::function<void()>& launches) {
  constexpr size_t kRuns = 4;
  const auto scope = gpu_.enter();
  // Turning round on the same input would find it in the cache, as no real run does.
  const std::shared_ptr<bool> restore(&(alternates_ = false), [](bool* flag) { *flag = true; });
  const Graph graph = capture(launches);
  std::vector<std::unique_ptr<Event>> marks;
  for (size_t run = 0; run < kRuns; ++run) marks.push_back(make_event(gpu_));
  for (const auto& mark : marks) {
    check(driver().cuGraphLaunch(graph.get(), current_), "launch a CUDA graph");
    mark->record(*this);
  }
  synchronize();
  std::vector<double> times;
  for (size_t run = 1; run < kRuns; ++run)
    times.push_back(marks[run]->milliseconds_since(*marks[run - 1]));
  return std::ranges::min(times);
}

}  // namespace burnish::cuda
