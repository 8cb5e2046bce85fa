#include "cuda/compiler.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <thread>

#include "cuda/driver.h"
#include "cuda/kernel_cache.h"
#include "support/bytes.h"
#include "support/debug.h"
#include "support/error.h"
#include "support/log.h"
#include "support/record.h"

namespace burnish::cuda {
namespace {

constexpr size_t kMostThreads = 32;
constexpr size_t kThreadsPerNvrtc = 4;
constexpr size_t kMostNvrtcs = 4;
/// A copy of NVRTC takes 0.1 s and 110 MB, which fewer waiting kernels would not repay.
constexpr size_t kLongQueue = 24;
/// So long a source takes seconds. It skips the queue, or it might run alone at the end.
constexpr size_t kLongSourceBytes = size_t{48} << 10U;

std::vector<std::string> target_flags(const DeviceInfo& gpu, int cuda_major) {
  if (!gpu.is_acting())
    return {text("--gpu-architecture=sm_{}{}", gpu.sm, gpu.family().wgmma ? "a" : "")};
  // The family's PTX is assembled for the real GPU. Where NVRTC cannot write that PTX, or the GPU
  // cannot run it, the nearest stands in, and the kernels still take the family's branches.
  const int ptx = std::clamp(gpu.sm, oldest_sm_of_cuda(cuda_major), gpu.real_sm);
  // The machine code is not the family's anyway, and optimising it is half of the time to compile.
  const int level = debug::untimed() ? 1 : 3;
  return {text("--gpu-architecture=sm_{}", ptx),
          text("--ptxas-options=--gpu-name=sm_{}", gpu.real_sm),
          text("--ptxas-options=-O{}", level), text("--define-macro=ACTING_ARCH={}0", gpu.sm)};
}

size_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace

Binary::~Binary() {
  if (module_ == nullptr) return;
  const auto scope = gpu_.enter();
  driver().cuModuleUnload(module_);
}

bool Binary::is_pending() const {
  if (compiled_.valid() && compiled_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
    return true;
  return cubin_.empty() && failure_.empty();
}

CUfunc_st* Binary::function(const char* name, int shared_bytes) {
  if (compiled_.valid()) compiled_.wait();
  if (cubin_.empty()) throw Error("a generated kernel did not compile: " + failure_);
  if (shared_bytes > gpu_.info().shared_bytes)
    throw Error("a kernel needs more shared memory than the GPU has");
  if (!gpu_.is_present()) return nullptr;
  const auto scope = gpu_.enter();
  if (module_ == nullptr)
    check(driver().cuModuleLoadData(&module_, cubin_.data()), "load a kernel");
  CUfunction function = nullptr;
  check(driver().cuModuleGetFunction(&function, module_, name), "load a kernel");
  check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    shared_bytes),
        "reserve shared memory");
  return function;
}

/// Threads that take binaries in order. Those that they have not finished in the end stay pending.
class Compiler::Workers {
 public:
  explicit Workers(const Compiler& compiler) : compiler_(compiler) {}
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  ~Workers() {
    for (std::jthread& thread : threads_) thread.request_stop();
  }

  void log_tally() {
    if (const size_t count = compiled_.exchange(0); count > 0) {
      log_at(Severity::verbose, "compiled {} kernels, in {:.1f} s of {} threads' time", count,
             seconds_.exchange(0), threads_.size());
    }
  }

  void add(const std::string& key, const std::shared_ptr<Binary>& binary) {
    const std::lock_guard lock(mutex_);
    const auto place = binary->source_.size() < kLongSourceBytes ? jobs_.end() : jobs_.begin();
    binary->compiled_ = jobs_.insert(place, Job{key, binary})->done.get_future();
    if (jobs_.size() > idle_ && threads_.size() < most_threads_) {
      threads_.emplace_back([this, number = threads_.size()](const std::stop_token& stop) {
        const LogScope logging(log_);
        while (std::optional<Job> job = next_job(stop)) work(*job, number, stop);
      });
    }
    job_added_.notify_one();
  }

 private:
  struct Job {
    std::string key;
    std::weak_ptr<Binary> binary;
    std::promise<void> done;
  };

  std::optional<Job> next_job(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    ++idle_;
    job_added_.wait(lock, stop, [&] { return !jobs_.empty(); });
    --idle_;
    if (stop.stop_requested()) return std::nullopt;
    if (jobs_.size() >= kLongQueue) has_long_queue_ = true;
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    return job;
  }

  const NvrtcInstance& nvrtc_of(size_t thread) {
    const size_t number =
        thread % std::min((most_threads_ - 1) / kThreadsPerNvrtc + 1, kMostNvrtcs);
    if (number == 0 || !has_long_queue_) return compiler_.nvrtc_;
    auto& [once, copy] = copies_.at(number - 1);
    std::call_once(once, [&, &copy = copy] { copy = compiler_.nvrtc_.copy(); });
    return copy ? *copy : compiler_.nvrtc_;
  }

  void work(Job& job, size_t thread, const std::stop_token& stop) {
    const std::shared_ptr<Binary> binary = job.binary.lock();
    if (!binary) return;
    bool is_new = false;
    try {
      if (debug::dumping()) debug::dump(job.key.substr(0, 8) + ".cu", binary->source_);
      binary->cubin_ = find_cached_kernel(job.key);
      if (binary->cubin_.empty()) {
        const auto start = std::chrono::steady_clock::now();
        binary->cubin_ = nvrtc_of(thread).compile(binary->source_, compiler_.flags_, stop);
        seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
        ++compiled_;
        is_new = true;
      }
    } catch (const std::exception& error) {
      if (!stop.stop_requested()) binary->failure_ = error.what();
    }
    job.done.set_value();
    try {
      if (is_new) cache_kernel(job.key, binary->cubin_);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the cache only saves time
    }
  }

  const Compiler& compiler_;
  const Log& log_ = current_log();
  const size_t most_threads_ = std::min(usable_cores(), kMostThreads);
  std::array<std::pair<std::once_flag, std::shared_ptr<const NvrtcInstance>>, kMostNvrtcs - 1>
      copies_;
  std::atomic<bool> has_long_queue_ = false;
  std::atomic<size_t> compiled_ = 0;
  std::atomic<double> seconds_ = 0;
  std::mutex mutex_;
  std::condition_variable_any job_added_;
  std::deque<Job> jobs_;
  size_t idle_ = 0;
  /// Last, so that they end before anything that they use.
  std::vector<std::jthread> threads_;
};

Compiler::Compiler(Gpu gpu, const Toolchain& toolchain)
    : gpu_(std::move(gpu)), nvrtc_(toolchain.nvrtc()) {
  const auto [major, minor] = nvrtc_.version();
  version_ = text("NVRTC {}.{}", major, minor);
  flags_ = target_flags(gpu_.info(), major);
  flags_.insert(flags_.end(), {"--std=c++17", "--device-as-default-execution-space",
                               "--diag-suppress=177,550", "--ptxas-options=--warn-on-spills"});
  // Parsing the built-in headers is the part that threads cannot share, and this halves it.
  if (major * 100 + minor >= 1204) flags_.emplace_back("--minimal");
  // Newer versions would keep a second cache, through the driver.
  if (major * 100 + minor >= 1209) flags_.emplace_back("--no-cache");
  context_ = digest(version_ + join(flags_, " "));
}

std::shared_ptr<Binary> Compiler::request(std::string source) {
  const std::string key = digest(context_ + NvrtcInstance::header_digests(source) + source);
  std::shared_ptr<Binary> binary = binaries_[key].lock();
  if (binary) return binary;
  binaries_[key] = binary = std::make_shared<Binary>(gpu_, std::move(source));
  if (const auto found = restored_.find(key); found != restored_.end())
    binary->cubin_ = found->second;
  if (const auto workers = workers_.lock(); workers && binary->is_pending())
    workers->add(key, binary);
  return binary;
}

std::vector<Compiler::Entry> Compiler::pending() const {
  std::vector<Entry> entries;
  for (const auto& [key, weak] : binaries_) {
    std::shared_ptr<Binary> binary = weak.lock();
    if (binary && binary->is_pending()) entries.emplace_back(key, std::move(binary));
  }
  return entries;
}

std::shared_ptr<void> Compiler::compile_ahead() {
  std::shared_ptr<Workers> workers = workers_.lock();
  if (workers) return workers;
  workers_ = workers = std::make_shared<Workers>(*this);
  for (const auto& [key, binary] : pending()) workers->add(key, binary);
  return workers;
}

void Compiler::compile(const Progress& progress) {
  const std::vector<Entry> work = pending();
  const auto workers = std::static_pointer_cast<Workers>(compile_ahead());
  for (size_t done = 0; done < work.size(); ++done) {
    if (progress) progress("Compiling kernels", done, work.size());
    work[done].second->compiled_.wait();
  }
  if (progress && !work.empty()) progress("Compiling kernels", work.size(), work.size());
  workers->log_tally();
}

std::string Compiler::save() const {
  RecordWriter out;
  for (const auto& [key, weak] : binaries_) {
    if (const auto binary = weak.lock()) {
      out.string(key);
      out.string(binary->cubin_);
    }
  }
  return out.bytes();
}

void Compiler::restore(std::string_view saved) {
  for (RecordReader in(saved); !in.done();) {
    std::string& cubin = restored_[std::string(in.string())];
    cubin = in.string();
  }
}

}  // namespace burnish::cuda
