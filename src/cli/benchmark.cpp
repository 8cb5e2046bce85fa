#include "cli/benchmark.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <future>
#include <thread>

#include "cli/console.h"

namespace burnish::cli {
namespace {

using Milliseconds = std::chrono::duration<double, std::milli>;

// While the host waits for the oldest of these, the device has the others queued behind it. So the
// events round an inference never include the time that the host takes to launch it.
constexpr size_t kInferencesInFlight = 3;

/// The moment from which times count, on both clocks.
struct Origin {
  std::unique_ptr<Event> on_device;
  Clock::time_point on_host;

  double elapsed() const { return Milliseconds(Clock::now() - on_host).count(); }
};

struct EventPair {
  explicit EventPair(Backend& backend) : start(backend.make_event()), end(backend.make_event()) {}

  Interval interval(const Origin& origin) const {
    return {start->milliseconds_since(*origin.on_device), end->milliseconds_since(*start)};
  }

  std::unique_ptr<Event> start;
  std::unique_ptr<Event> end;
};

struct Inference {
  explicit Inference(Backend& backend) : upload(backend), compute(backend), download(backend) {}

  EventPair upload;
  EventPair compute;
  EventPair download;
  Interval enqueue;
  bool is_warm_up = false;
};

struct Transfer {
  std::shared_ptr<void> on_host;
  std::shared_ptr<void> on_device;
  size_t bytes = 0;
};

/// A tiny model runs millions of times, so beyond a bound every second time is dropped.
class Trace {
 public:
  explicit Trace(const TimingOptions& options)
      : most_(options.keeps_every_time ? SIZE_MAX : (size_t{1} << 18U) / options.streams) {}

  void add(const InferenceTimes& times) {
    if (kept_.size() == most_) {
      size_t position = 0;
      std::erase_if(kept_, [&](const InferenceTimes& /*each*/) { return position++ % 2 == 1; });
      stride_ *= 2;
    }
    if (count_++ % stride_ == 0) kept_.push_back(times);
    end_ms_ = times.download.end();
    compute_ms_ += times.compute.length;
  }

  double end_ms() const { return end_ms_; }

  void add_to(Measurements& results) const {
    results.count += count_;
    results.compute_seconds += compute_ms_ / 1000;
    results.times.insert(results.times.end(), kept_.begin(), kept_.end());
  }

 private:
  size_t most_;
  std::vector<InferenceTimes> kept_;
  int64_t stride_ = 1;
  int64_t count_ = 0;
  double end_ms_ = 0;
  double compute_ms_ = 0;
};

/// One context, with its own streams and buffers.
class Lane {
 public:
  Lane(const Engine& engine, Backend& backend, std::span<const Tensor> inputs,
       const TimingOptions& options)
      : engine_(engine),
        backend_(backend),
        options_(options),
        transfers_(options.data_transfers && !backend_.uses_host_memory()),
        upload_(backend_.make_stream()),
        compute_(backend_.make_stream()),
        download_(backend_.make_stream()),
        outputs_(engine.outputs().size()),
        context_(engine.create_context()),
        trace_(options) {
    const bool overlaps = options.overlap && options.idle_ms == 0 && !backend_.uses_host_memory();
    const size_t depth = overlaps ? kInferencesInFlight : 1;
    for (size_t i = 0; i < depth; ++i) ring_.emplace_back(backend_);
    context_.use_profile(options.profile);
    context_.use_cuda_graphs(options.cuda_graphs);
    for (size_t i = 0; i < inputs.size(); ++i) bind(engine.inputs()[i].name, inputs[i]);
    upload_->synchronize();
    // The first run allocates, and shows up bad inputs and overflow. The second makes CUDA graphs.
    const int first_runs = backend_.uses_host_memory() ? 1 : 2;
    for (int i = 0; i < first_runs; ++i) context_.run(compute_->handle());
    if (transfers_) download_outputs();
    download_->synchronize();
  }

  /// Queues one more inference, unless enough have been. Returns whether it did.
  bool advance(const Origin& origin) {
    if (started_ - finished_ == ring_.size()) finish_oldest(origin);
    if (started_ > 0 && options_.idle_ms > 0) {
      std::this_thread::sleep_for(Milliseconds(options_.idle_ms));
    }
    const double now = origin.elapsed();
    const bool is_warm_up = now < options_.warm_up_ms;
    if (!is_warm_up) {
      if (timed_count_ == 0) timed_since_ = now;
      if (timed_count_ >= std::max<int64_t>(options_.iterations, 1) && options_.duration_s >= 0 &&
          now - timed_since_ >= options_.duration_s * 1000) {
        return false;
      }
      ++timed_count_;
    }
    Inference& inference = ring_[started_++ % ring_.size()];
    inference.is_warm_up = is_warm_up;
    start(inference, origin);
    return true;
  }

  /// Returns when its last inference ended.
  double finish(const Origin& origin, Measurements& results) {
    while (finished_ < started_) finish_oldest(origin);
    context_.synchronize();
    results.warm_up_count += static_cast<int64_t>(started_) - timed_count_;
    trace_.add_to(results);
    return trace_.end_ms();
  }

  std::vector<Tensor> outputs() { return read_outputs(engine_, context_); }

  std::vector<std::vector<double>> profile_layers() {
    constexpr int64_t kMostRuns = 1000;
    std::vector<std::vector<double>> by_layer(engine_.layers().size());
    context_.profile();
    const Clock::time_point deadline = Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                                          Milliseconds(options_.duration_s * 1000));
    for (int64_t run = 0; run < std::max<int64_t>(options_.iterations, 1) ||
                          (run < kMostRuns && Clock::now() < deadline);
         ++run) {
      const std::vector<double> times = context_.profile();
      for (size_t i = 0; i < by_layer.size(); ++i) by_layer[i].push_back(times.at(i));
    }
    return by_layer;
  }

 private:
  void bind(const std::string& name, const Tensor& tensor) {
    const size_t bytes = tensor.byte_count();
    Transfer& input = inputs_.emplace_back(Transfer{nullptr, backend_.allocate(bytes), bytes});
    upload_->copy(input.on_device.get(), tensor.data(), bytes);
    if (transfers_ && bytes > 0) {
      input.on_host = backend_.allocate_pinned(bytes);
      std::memcpy(input.on_host.get(), tensor.data(), bytes);
    }
    context_.set_input(name, {tensor.type(), tensor.dims(), input.on_device.get()});
  }

  void download_outputs() {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const TensorView view = context_.output(engine_.outputs()[i].name);
      const size_t bytes = count_of(view.shape) * size_of(view.type);
      if (bytes > outputs_[i].bytes) {
        download_->synchronize();
        outputs_[i] = {backend_.allocate_pinned(bytes), nullptr, bytes};
      }
      if (bytes > 0) download_->copy(outputs_[i].on_host.get(), view.data, bytes);
    }
  }

  // As in trtexec, copies overlap the neighbouring inferences. That needs no second set of buffers:
  // every upload writes the same bytes, and what is downloaded here is never read.
  void start(Inference& inference, const Origin& origin) {
    if (transfers_) {
      inference.upload.start->record(*upload_);
      for (const Transfer& input : inputs_) {
        if (input.bytes > 0) upload_->copy(input.on_device.get(), input.on_host.get(), input.bytes);
      }
      inference.upload.end->record(*upload_);
      inference.upload.end->block(*compute_);
    }
    inference.compute.start->record(*compute_);
    const double before = origin.elapsed();
    context_.enqueue(compute_->handle());
    inference.enqueue = {before, origin.elapsed() - before};
    inference.compute.end->record(*compute_);
    if (transfers_) {
      inference.compute.end->block(*download_);
      inference.download.start->record(*download_);
      download_outputs();
      inference.download.end->record(*download_);
    }
  }

  // The driver spins while it waits, so this sleeps for most of what the last inference took.
  void sleep_through(const Inference& inference, const Origin& origin) const {
    constexpr double kShare = 0.9;
    const double begun = std::max(inference.enqueue.start, last_finished_ms_);
    std::this_thread::sleep_for(Milliseconds(begun + kShare * last_compute_ms_ - origin.elapsed()));
  }

  void finish_oldest(const Origin& origin) {
    const Inference& inference = ring_[finished_++ % ring_.size()];
    const bool sleeps = !options_.spin && !backend_.uses_host_memory();
    if (sleeps) sleep_through(inference, origin);
    (transfers_ ? inference.download : inference.compute).end->synchronize();
    if (sleeps) {
      last_finished_ms_ = origin.elapsed();
      last_compute_ms_ = inference.compute.interval(origin).length;
    }
    // A run without end is never reported.
    if (inference.is_warm_up || options_.duration_s < 0) return;
    const Interval compute = inference.compute.interval(origin);
    trace_.add({inference.enqueue,
                transfers_ ? inference.upload.interval(origin) : Interval{compute.start}, compute,
                transfers_ ? inference.download.interval(origin) : Interval{compute.end()}});
  }

  const Engine& engine_;
  Backend& backend_;
  const TimingOptions& options_;
  bool transfers_;
  std::unique_ptr<Stream> upload_;
  std::unique_ptr<Stream> compute_;
  std::unique_ptr<Stream> download_;
  std::vector<Transfer> inputs_;
  std::vector<Transfer> outputs_;
  Context context_;
  std::vector<Inference> ring_;
  size_t started_ = 0;
  size_t finished_ = 0;
  int64_t timed_count_ = 0;
  double timed_since_ = 0;
  double last_finished_ms_ = 0;
  double last_compute_ms_ = 0;
  Trace trace_;
};

void drive(std::span<Lane> lanes, const Origin& origin) {
  for (bool busy = true; busy;) {
    busy = false;
    for (Lane& lane : lanes) busy = lane.advance(origin) || busy;
  }
}

}  // namespace

std::vector<Tensor> read_outputs(const Engine& engine, Context& context) {
  std::vector<Tensor> tensors;
  for (const TensorInfo& info : engine.outputs()) {
    const TensorView view = context.output(info.name);
    context.read_output(info.name, tensors.emplace_back(view.type, view.shape).mutable_data());
  }
  return tensors;
}

Measurements measure(const Engine& engine, Backend& backend, std::span<const Tensor> inputs,
                     const TimingOptions& options, bool profile_layers) {
  std::vector<Lane> lanes;
  lanes.reserve(options.streams);
  for (int64_t i = 0; i < options.streams; ++i)
    lanes.emplace_back(engine, backend, inputs, options);

  std::this_thread::sleep_for(Milliseconds(options.delay_ms));
  const std::unique_ptr<Stream> stream = backend.make_stream();
  Origin origin{backend.make_event()};
  origin.on_device->record(*stream);
  origin.on_device->synchronize();
  origin.on_host = Clock::now();
  if (options.threads) {
    std::vector<std::future<void>> drivers;
    drivers.reserve(lanes.size());
    for (Lane& lane : lanes) {
      drivers.push_back(
          std::async(std::launch::async, drive, std::span(&lane, 1), std::cref(origin)));
    }
    for (std::future<void>& driver : drivers) driver.get();
  } else {
    drive(lanes, origin);
  }

  Measurements results;
  double end_ms = 0;
  for (Lane& lane : lanes) end_ms = std::max(end_ms, lane.finish(origin, results));
  std::ranges::sort(results.times, {}, [](const InferenceTimes& one) { return one.upload.start; });
  results.wall_seconds = (end_ms - results.times.front().upload.start) / 1000;
  results.outputs = lanes.front().outputs();
  if (profile_layers) results.layer_times = lanes.front().profile_layers();
  return results;
}

}  // namespace burnish::cli
