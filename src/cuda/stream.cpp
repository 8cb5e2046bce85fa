#include "cuda/stream.h"

#include <algorithm>
#include <utility>

#include "cuda/driver.h"
#include "ir/custom_op.h"
#include "support/scope_exit.h"

namespace burnish::cuda {
namespace {

constexpr size_t kMostRecordings = 1024;
/// What a run loses where one graph must end, and another begin, round a library's kernel. Measured
/// on an H200.
constexpr double kBreakMilliseconds = 0.0025;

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
    const auto scope = static_cast<GpuStream&>(stream).enter();
    check(driver().cuEventRecord(event_, static_cast<CUstream>(stream.handle())),
          "record an event");
  }
  void block(Stream& stream) override {
    const auto scope = static_cast<GpuStream&>(stream).enter();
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
  // Many of TensorRT's plugins do part of their work on the default stream, which is in order only
  // with a blocking one, such as trtexec's.
  const unsigned kind = BoundOp::any_is_impure() ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
  check(driver().cuStreamCreate(&own_, kind), "create a stream");
  current_ = own_;
}

GpuStream::~GpuStream() {
  const auto scope = gpu_.enter();
  entries_.clear();
  driver().cuStreamDestroy(own_);
}

void GpuStream::copy(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  hand_over([=](void* stream) {
    check(driver().cuMemcpyAsync(address_of(to), address_of(from), bytes,
                                 static_cast<CUstream>(stream)),
          "copy memory");
  });
}

void GpuStream::fill(void* to, uint8_t byte, size_t bytes) {
  if (bytes == 0) return;
  if (recording_ != nullptr) return recording_->add_fill(to, byte, bytes);
  const auto scope = enter();
  check(driver().cuMemsetD8Async(address_of(to), byte, bytes, current_), "fill memory");
}

void GpuStream::launch(const KernelCall& call) {
  if (recording_ != nullptr) return recording_->add(call);
  const auto scope = enter();
  call.launch(current_);
}

void GpuStream::hand_over(std::function<void(void*)> work) {
  if (recording_ != nullptr) return recording_->add_foreign(std::move(work));
  const auto scope = enter();
  work(current_);
}

bool GpuStream::is_captured() const {
  const auto scope = enter();
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  check(driver().cuStreamIsCapturing(current_, &status), "use the stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void GpuStream::synchronize() {
  const auto scope = enter();
  if (is_captured()) {
    throw Error("the run must wait for the GPU, which cannot be done while its stream is captured",
                "run it outside the capture; a model whose sizes or control flow depend on tensor "
                "values always waits");
  }
  check(driver().cuStreamSynchronize(current_), "finish the work on the GPU");
}

void GpuStream::redirect(void* handle) {
  current_ = handle != nullptr ? static_cast<CUstream>(handle) : own_;
  green_ = current_ != own_ ? green_context_of(current_, gpu_.context()) : nullptr;
}

Recording GpuStream::record(const std::function<void()>& launches) {
  Recording recording;
  recording_ = &recording;
  const ScopeExit stop_recording{[this] { recording_ = nullptr; }};
  launches();
  recording.finish();
  return recording;
}

void GpuStream::replay(std::span<const int64_t> key, const std::function<void()>& launches) {
  const auto scope = enter();
  backwards_ = true;
  // A graph's kernels run where they were loaded: on all the SMs, not on a green context's share.
  if (green_ != nullptr || is_captured()) return launches();

  key_.assign(key.begin(), key.end());
  const auto found = by_key_.find(key_);
  if (found == by_key_.end()) {
    if (entries_.size() == kMostRecordings) {
      by_key_.erase(entries_.back().key);
      entries_.pop_back();
    }
    by_key_[key_] = entries_.insert(entries_.begin(), {key_});
    return launches();
  }
  entries_.splice(entries_.begin(), entries_, found->second);
  std::optional<Recording>& recording = found->second->recording;
  if (!recording) recording = record(launches);
  recording->play(current_);
}

double GpuStream::measure(const std::function<void()>& launches) {
  constexpr size_t kRuns = 4;
  const auto scope = gpu_.enter();
  // Turning round on the same input would find it in the cache, as no real run does.
  alternates_ = false;
  const ScopeExit alternate_again{[this] { alternates_ = true; }};
  const Recording recording = record(launches);
  std::vector<std::unique_ptr<Event>> marks;
  for (size_t run = 0; run < kRuns; ++run) marks.push_back(make_event(gpu_));
  for (const auto& mark : marks) {
    recording.play(current_);
    mark->record(*this);
  }
  synchronize();
  std::vector<double> times;
  for (size_t run = 1; run < kRuns; ++run)
    times.push_back(marks[run]->milliseconds_since(*marks[run - 1]));
  return std::ranges::min(times) + (recording.foreign_calls() * kBreakMilliseconds);
}

}  // namespace burnish::cuda
