#include "common.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <memory>
#include <mutex>
#include <utility>

#include "burnish/interop.h"

namespace burnish::compat {
namespace {

// In the order of nv::DataType.
constexpr std::array kTypes{DataType::f32,    DataType::f16,     DataType::i8,
                            DataType::i32,    DataType::boolean, DataType::u8,
                            DataType::f8e4m3, DataType::bf16,    DataType::i64};

void check_rank(int64_t rank) {
  if (rank >= 0 && rank <= nv::Dims::MAX_DIMS) return;
  throw Error("a shape has rank " + std::to_string(rank), "keep the rank from 0 to 8");
}

class HostMemory : public nv::IHostMemory {
 public:
  explicit HostMemory(std::vector<std::byte> contents) : contents_(std::move(contents)) {}
  void* data() const noexcept override { return contents_.data(); }
  size_t size() const noexcept override { return contents_.size(); }

 private:
  mutable std::vector<std::byte> contents_;
};

// Before C++17, a program that takes a reference to one of these needs the library to define it.
[[gnu::used]] const void* const kConstants[] = {&nv::Dims64::MAX_DIMS, &nv::Dims32::MAX_DIMS,
                                                &nv::IErrorRecorder::kMAX_DESC_LENGTH};

thread_local std::optional<Error> first_failure;
std::atomic<bool (*)()> stop_check = nullptr;

}  // namespace

Reporter::Reporter(nv::ILogger& logger, int32_t version) : logger_(&logger), version_(version) {}

void Reporter::set_recorder(nv::IErrorRecorder* recorder) {
  if (recorder == nullptr) return recorder_.reset();
  recorder->incRefCount();
  recorder_.reset(recorder, [](nv::IErrorRecorder* held) { held->decRefCount(); });
}

bool Reporter::fail(const Error& error, nv::ErrorCode code) const {
  say(Level::kERROR, error.what());
  if (recorder_) {
    const std::string brief = error.cause().substr(0, nv::IErrorRecorder::kMAX_DESC_LENGTH);
    recorder_->reportError(code, brief.c_str());
  }
  if (!first_failure) first_failure = error;
  return false;
}

bool Reporter::refuse(std::string_view name, std::string_view reason, std::string remedy) const {
  return fail(
      Error(std::string(name) + " is not supported: " + std::string(reason), std::move(remedy)),
      nv::ErrorCode::kUNSUPPORTED_STATE);
}

void Reporter::say(Level level, std::string_view message) const {
  logger_->log(level, ("[burnish] " + std::string(message)).c_str());
}

Device Reporter::current_device() const {
  const Device device = burnish::current_device();
  const std::string identity = "burnish " + std::string(version()) + " stands in for TensorRT, on ";
  if (device.kind == Device::Kind::gpu) {
    say(Level::kINFO, identity + "GPU " + std::to_string(device.index));
  } else {
    say(Level::kWARNING, identity + "the CPU: there is no GPU");
  }
  return device;
}

Log Reporter::log() const {
  // Kernels are compiled on several threads, which a caller's logger may not expect.
  const auto sink = [speaker = Reporter(*logger_), mutex = std::make_shared<std::recursive_mutex>(),
                     process = getpid()](Severity severity, std::string_view message) {
    std::unique_lock lock(*mutex, std::defer_lock);
    // In a forked child, a thread that is gone may hold it.
    if (getpid() == process) lock.lock();
    speaker.say(static_cast<Level>(static_cast<int>(severity) + 1), message);
  };
  return {sink, Severity::verbose};
}

std::optional<Error> take_failure() { return std::exchange(first_failure, std::nullopt); }

bool& failure_is_raised() {
  thread_local bool is_raised = false;
  return is_raised;
}

void set_stop_check(bool (*wanted)()) { stop_check = wanted; }

void stop_if_wanted() {
  const auto wanted = stop_check.load();
  if (wanted != nullptr && wanted()) throw Error("the work was stopped by an exception in Python");
}

nv::Dims to_dims(const Dims& dims) {
  check_rank(std::ssize(dims));
  nv::Dims converted{static_cast<int32_t>(dims.size()), {}};
  std::ranges::copy(dims, converted.d);
  return converted;
}

Dims from_dims(const nv::Dims& dims) {
  check_rank(dims.nbDims);
  return {dims.d, dims.d + dims.nbDims};
}

std::optional<nv::DataType> to_type(DataType type) {
  const auto* const found = std::ranges::find(kTypes, type);
  if (found == kTypes.end()) return std::nullopt;
  return static_cast<nv::DataType>(found - kTypes.begin());
}

std::optional<DataType> from_type(nv::DataType type) {
  const auto number = static_cast<size_t>(type);
  return number < kTypes.size() ? std::optional(kTypes[number]) : std::nullopt;
}

int bits_of(nv::DataType type) {
  if (type == nv::DataType::kINT4 || type == nv::DataType::kFP4) return 4;
  return 8 * static_cast<int>(size_of(from_type(type).value_or(DataType::f8e8m0)));
}

bool is_shape_tensor(const TensorInfo& input) {
  return input.values && (input.type == DataType::i32 || input.type == DataType::i64);
}

nv::IHostMemory* make_host_memory(std::vector<std::byte> contents) {
  return new HostMemory(std::move(contents));
}

std::string checked_name(const char* name) {
  if (name == nullptr) throw Error("a name is null", "give a string");
  return name;
}

std::span<const std::byte> bytes_at(const void* data, size_t size) {
  if (data == nullptr && size > 0) throw Error("the data is null", "give its address");
  return {static_cast<const std::byte*>(data), size};
}

float scale_of_range(const std::string& tensor, float min, float max) {
  if (!std::isfinite(min) || !std::isfinite(max) || min > max)
    throw Error("the range of '" + tensor + "' is not valid", "give finite bounds, in order");
  return std::max(std::abs(min), std::abs(max)) / kLargestStep;
}

}  // namespace burnish::compat
