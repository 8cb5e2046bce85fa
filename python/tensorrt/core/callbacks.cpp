// Python objects as TensorRT's callbacks. Their base classes are in burnish/tensorrt/_callbacks.py.
#include <cstdio>
#include <cstring>
#include <deque>

#include "../bindings.h"

namespace burnish::python {
namespace {

/// It refers to its object weakly, since that may in turn hold the engine or the context.
template <class Interface>
class Adapter : public Interface {
 public:
  /// Python's objects die in any order, so an adapter is never freed. It is used again instead.
  template <class Derived>
  static Interface* of(nb::handle object, const char* method) noexcept {
    static auto& adapters = *new std::deque<Derived>();
    if (!nb::hasattr(object, method)) return nullptr;
    nb::object reference = nb::steal(PyWeakref_NewRef(object.ptr(), nullptr));
    if (!reference.is_valid()) {
      PyErr_Clear();
      reference = nb::borrow(object);
    }
    Derived* idle = nullptr;
    for (Derived& adapter : adapters) {
      const nb::object target = adapter.target();
      if (target.is(object)) return &adapter;
      if (target.is_none()) idle = &adapter;
    }
    if (idle == nullptr) idle = &adapters.emplace_back();
    idle->reference_ = std::move(reference);
    return idle;
  }

 protected:
  nb::object target() const {
    return PyWeakref_CheckRef(reference_.ptr()) ? reference_() : reference_;
  }

  /// The method's result, or `failure` if it raises, or if an earlier callback has.
  template <class Result, class... Arguments>
  Result ask(Result failure, const char* method, Arguments... arguments) const noexcept {
    if (Call::has_exception()) return failure;
    return in_python(failure,
                     [&] { return result_as<Result>(method, call(method, arguments...)); });
  }

  template <class... Arguments>
  void tell(const char* method, Arguments... arguments) const noexcept {
    in_python(false, [&] { return target().is_none() || call(method, arguments...).is_valid(); });
  }

  template <class... Arguments>
  nb::object call(const char* method, Arguments... arguments) const {
    return call_method(target(), method, argument(arguments)...);
  }

  template <class Result>
  static Result result_as(const char* method, const nb::object& value) {
    Result result{};
    if (nb::try_cast(value, result)) return result;
    PyErr_Format(PyExc_TypeError, "%s returned %R, which is not of the right type", method,
                 value.ptr());
    throw nb::python_error();
  }

 private:
  static nb::object argument(const char* text) {
    return text != nullptr ? nb::object(lenient_str(text)) : nb::none();
  }
  static nb::object argument(const auto& value) { return nb::cast(value); }

  nb::object reference_;
};

class LoggerAdapter : public Adapter<nv::ILogger> {
 public:
  void log(Severity severity, const char* message) noexcept override {
    // Once Python has ended, a call is only giving up, but a context may have a last error to tell.
    const bool heard = in_python(Call::is_open(), [&] {
      if (target().is_none()) return false;
      try {
        call("log", severity, message);
      } catch (nb::python_error& error) {
        // A Ctrl-C that lands in a logger is raised again at the next check for one.
        if (error.matches(PyExc_KeyboardInterrupt)) {
          PyErr_SetInterrupt();
        } else {
          error.discard_as_unraisable("a logger");
        }
      }
      return true;
    });
    if (!heard && severity <= Severity::kWARNING) std::fprintf(stderr, "%s\n", message);
  }
};

/// The library only ever reports to a recorder. Python counts its references.
class RecorderAdapter : public Adapter<nv::IErrorRecorder> {
 public:
  bool reportError(nv::ErrorCode code, ErrorDesc description) noexcept override {
    tell("report_error", code, description);
    return false;
  }
  int32_t getNbErrors() const noexcept override { return ask(0, "num_errors"); }
  nv::ErrorCode getErrorCode(int32_t index) const noexcept override {
    return ask(nv::ErrorCode::kUNSPECIFIED_ERROR, "get_error_code", index);
  }
  ErrorDesc getErrorDesc(int32_t index) const noexcept override {
    description_ = ask(std::string(), "get_error_desc", index);
    return description_.c_str();
  }
  bool hasOverflowed() const noexcept override { return ask(false, "has_overflowed"); }
  void clear() noexcept override { tell("clear"); }
  RefCount incRefCount() noexcept override { return 1; }
  RefCount decRefCount() noexcept override { return 1; }

 private:
  mutable std::string description_;
};

class GpuAllocatorAdapter : public Adapter<nv::IGpuAllocator> {
 public:
  void* allocate(uint64_t size, uint64_t alignment, nv::AllocatorFlags flags) noexcept override {
    return ask(Address(), "allocate_async", size, alignment, flags, 0).pointer;
  }
  bool deallocate(void* memory) noexcept override {
    tell("deallocate_async", Address{memory}, 0);
    return true;
  }
};

class CalibratorAdapter : public Adapter<nv::IInt8Calibrator> {
 public:
  int32_t getBatchSize() const noexcept override { return ask(1, "get_batch_size"); }
  nv::CalibrationAlgoType getAlgorithm() noexcept override {
    return ask(nv::CalibrationAlgoType::kENTROPY_CALIBRATION_2, "get_algorithm");
  }

  bool getBatch(void* bindings[], const char* names[], int32_t count) noexcept override {
    return in_python(false, [&] {
      const nb::object batch = call("get_batch", std::vector<std::string>(names, names + count));
      if (batch.is_none()) return false;
      const auto addresses = result_as<std::vector<Address>>("get_batch", batch);
      if (addresses.empty()) return false;
      if (std::ssize(addresses) != count) {
        throw Error("get_batch gave " + std::to_string(addresses.size()) + " addresses for " +
                        std::to_string(count) + " inputs",
                    "give one for each name");
      }
      for (int32_t i = 0; i < count; ++i) bindings[i] = addresses[i].pointer;
      return true;
    });
  }

  const void* readCalibrationCache(size_t& length) noexcept override {
    cache_ = in_python(std::string(), [&] {
      const nb::object cache = call("read_calibration_cache");
      if (cache.is_none()) return std::string();
      const nb::bytes bytes(cache);
      return std::string(bytes.c_str(), bytes.size());
    });
    length = cache_.size();
    return cache_.data();
  }

  void writeCalibrationCache(const void* cache, size_t length) noexcept override {
    in_python(false, [&] {
      const nb::object view = nb::steal(PyMemoryView_FromObject(nb::bytes(cache, length).ptr()));
      return call("write_calibration_cache", view).is_valid();
    });
  }

 private:
  std::string cache_;
};

class OutputAllocatorAdapter : public Adapter<nv::IOutputAllocator> {
 public:
  void* reallocateOutputAsync(const char* name, void* current, uint64_t size, uint64_t alignment,
                              cudaStream_t stream) override {
    return ask(Address(), "reallocate_output_async", name, Address{current}, size, alignment,
               Address{stream})
        .pointer;
  }
  void notifyShape(const char* name, const nv::Dims& dims) noexcept override {
    tell("notify_shape", name, dims);
  }
};

class ProfilerAdapter : public Adapter<nv::IProfiler> {
 public:
  void reportLayerTime(const char* layer, float milliseconds) noexcept override {
    tell("report_layer_time", layer, milliseconds);
  }
};

class MonitorAdapter : public Adapter<nv::IProgressMonitor> {
 public:
  void phaseStart(const char* phase, const char* parent, int32_t steps) noexcept override {
    tell("phase_start", phase, parent, steps);
  }
  bool stepComplete(const char* phase, int32_t step) noexcept override {
    return ask(std::optional(false), "step_complete", phase, step).value_or(true);
  }
  void phaseFinish(const char* phase) noexcept override { tell("phase_finish", phase); }
};

int64_t copy_chunk(const nb::object& chunk, void* destination, int64_t most) {
  if (chunk.is_none()) return 0;
  const nb::bytes bytes(chunk);
  if (std::cmp_greater(bytes.size(), most))
    throw nb::value_error("read gave more bytes than were asked for");
  std::memcpy(destination, bytes.c_str(), bytes.size());
  return static_cast<int64_t>(bytes.size());
}

class ReaderAdapter : public Adapter<nv::IStreamReader> {
 public:
  int64_t read(void* destination, int64_t bytes) override {
    return in_python<int64_t>(-1,
                              [&] { return copy_chunk(call("read", bytes), destination, bytes); });
  }
};

class ReaderV2Adapter : public Adapter<nv::IStreamReaderV2> {
 public:
  int64_t read(void* destination, int64_t bytes, cudaStream_t stream) noexcept override {
    return in_python<int64_t>(
        -1, [&] { return copy_chunk(call("read", bytes, Address{stream}), destination, bytes); });
  }
  bool seek(int64_t offset, nv::SeekPosition from) noexcept override {
    return ask(false, "seek", offset, from);
  }
};

class WriterAdapter : public Adapter<nv::IStreamWriter> {
 public:
  int64_t write(const void* data, int64_t bytes) override {
    return ask(int64_t{-1}, "write", Bytes{data, static_cast<size_t>(bytes)});
  }
};

/// Files have `read` and `seek` too, so only its class tells which way a reader is to be called.
bool is_reader(nb::handle object, const char* base) {
  return nb::isinstance(object, nb::module_::import_("burnish.tensorrt._callbacks").attr(base));
}

}  // namespace

#define BURNISH_ADAPT(Interface, Derived, method)                          \
  nv::Interface* CallbackTraits<nv::Interface>::adapt(nb::handle object) { \
    return Derived::of<Derived>(object, method);                           \
  }
BURNISH_ADAPT(IErrorRecorder, RecorderAdapter, "report_error")
BURNISH_ADAPT(IGpuAllocator, GpuAllocatorAdapter, "allocate_async")
BURNISH_ADAPT(IInt8Calibrator, CalibratorAdapter, "get_batch")
BURNISH_ADAPT(ILogger, LoggerAdapter, "log")
BURNISH_ADAPT(IOutputAllocator, OutputAllocatorAdapter, "notify_shape")
BURNISH_ADAPT(IProfiler, ProfilerAdapter, "report_layer_time")
BURNISH_ADAPT(IProgressMonitor, MonitorAdapter, "step_complete")
BURNISH_ADAPT(IStreamWriter, WriterAdapter, "write")
#undef BURNISH_ADAPT

nv::IStreamReader* CallbackTraits<nv::IStreamReader>::adapt(nb::handle object) {
  return is_reader(object, "IStreamReader") ? ReaderAdapter::of<ReaderAdapter>(object, "read")
                                            : nullptr;
}

nv::IStreamReaderV2* CallbackTraits<nv::IStreamReaderV2>::adapt(nb::handle object) {
  return is_reader(object, "IStreamReaderV2") ? ReaderV2Adapter::of<ReaderV2Adapter>(object, "read")
                                              : nullptr;
}

}  // namespace burnish::python
