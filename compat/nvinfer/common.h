// What the implementations of TensorRT's interfaces share.
#pragma once

#include <NvInferRuntime.h>

#include "burnish/burnish.h"

namespace burnish::compat {

namespace nv = nvinfer1;
using Level = nv::ILogger::Severity;

/// Speaks to a caller's logger and error recorder, always under burnish's own name. An object
/// passes a copy to each that it makes.
class BURNISH_API Reporter {
 public:
  /// `version` is the NV_TENSORRT_VERSION that the caller was written for.
  explicit Reporter(nv::ILogger& logger, int32_t version = NV_TENSORRT_VERSION);

  nv::ILogger& logger() const { return *logger_; }
  nv::IErrorRecorder* recorder() const { return recorder_.get(); }
  void set_recorder(nv::IErrorRecorder* recorder);
  /// Whether the caller follows TensorRT 8's rules.
  bool api8() const { return version_ < 9000; }

  void say(Level level, std::string_view message) const;
  /// Tells the logger and the recorder, and leaves it for `take_failure`. Returns false.
  bool fail(const Error& error, nv::ErrorCode code = nv::ErrorCode::kINVALID_ARGUMENT) const;
  /// For a name that is declared, but that cannot be honoured.
  bool refuse(std::string_view name, std::string_view reason, std::string remedy = {}) const;

  /// Also says that burnish is at work, and where.
  Device current_device() const;
  /// For an engine, whose messages then come here.
  Log log() const;

  /// The result of `work`, or else `failure`, with the reason in the log.
  template <class Result, class Work>
  Result attempt(Result failure, Work work,
                 nv::ErrorCode code = nv::ErrorCode::kINVALID_ARGUMENT) const noexcept {
    try {
      return work();
    } catch (const Error& error) {
      fail(error, code);
    } catch (const std::exception& error) {
      fail(Error(error.what()), nv::ErrorCode::kINTERNAL_ERROR);
    }
    return failure;
  }

  template <class Work>
  bool succeeds(Work work, nv::ErrorCode code = nv::ErrorCode::kINVALID_ARGUMENT) const noexcept {
    const auto finish = [&] {
      work();
      return true;
    };
    return attempt(false, finish, code);
  }

 private:
  nv::ILogger* logger_;
  std::shared_ptr<nv::IErrorRecorder> recorder_;
  int32_t version_;
};

/// The base of an implementation whose interface takes an error recorder.
template <class Interface>
class Reporting : public Interface {
 public:
  explicit Reporting(Reporter reporter) : reporter_(std::move(reporter)) {}
  const Reporter& reporter() const { return reporter_; }
  void setErrorRecorder(nv::IErrorRecorder* recorder) noexcept override {
    reporter_.set_recorder(recorder);
  }
  nv::IErrorRecorder* getErrorRecorder() const noexcept override { return reporter_.recorder(); }

 private:
  Reporter reporter_;
};

/// This thread's first failure since the last call, so that Python can raise it.
BURNISH_API std::optional<Error> take_failure();
/// Whether it will be. If not, a program that does not read its log goes on unaware.
BURNISH_API bool& failure_is_raised();

/// Has long work ask `wanted` now and then whether to stop, as Python does after a Ctrl-C.
BURNISH_API void set_stop_check(bool (*wanted)());
/// Throws an Error if so.
BURNISH_API void stop_if_wanted();

constexpr nv::Dims kInvalidDims{-1, {}};

/// Both throw an Error unless the rank is from 0 to 8.
BURNISH_API nv::Dims to_dims(const Dims& dims);
BURNISH_API Dims from_dims(const nv::Dims& dims);

/// Nothing if the other side has no such type, or packs it otherwise.
BURNISH_API std::optional<nv::DataType> to_type(DataType type);
BURNISH_API std::optional<DataType> from_type(nv::DataType type);
BURNISH_API int bits_of(nv::DataType type);

bool is_shape_tensor(const TensorInfo& input);
/// Throws an Error if it is null.
std::string checked_name(const char* name);

/// Throws an Error if `data` is null, unless `size` is 0.
std::span<const std::byte> bytes_at(const void* data, size_t size);

/// The int8 step that stands for the end of a dynamic range.
constexpr float kLargestStep = 127;
/// Throws an Error unless the bounds are finite and in order.
float scale_of_range(const std::string& tensor, float min, float max);

/// A flag's place in a mask of flags.
constexpr uint32_t bit_of(auto flag) { return nv::impl::bitOf(flag); }

template <class Range>
auto& selected(Range& range, nv::OptProfileSelector selector) {
  using enum nv::OptProfileSelector;
  return selector == kMIN ? range.min : selector == kOPT ? range.opt : range.max;
}

nv::IHostMemory* make_host_memory(std::vector<std::byte> contents);

/// While it lives, and no newer one does, `::getLogger` speaks to this logger.
class LoggerLoan {
 public:
  explicit LoggerLoan(nv::ILogger& logger);
  LoggerLoan(const LoggerLoan&) = delete;
  LoggerLoan& operator=(const LoggerLoan&) = delete;
  ~LoggerLoan();

  nv::ILogger& logger;
};

}  // namespace burnish::compat
