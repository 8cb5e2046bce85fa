// The public C++ API. Failures are thrown as burnish::Error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "burnish/error.h"
#include "burnish/log.h"
#include "burnish/options.h"
#include "burnish/types.h"

namespace burnish {

BURNISH_API std::string_view version();

/// The scales in a calibration cache, such as TensorRT writes.
BURNISH_API std::map<std::string, float> read_calibration_cache(const std::string& path);

/// Gives every later build and load the plugins in a library. See plugin.h.
BURNISH_API void load_plugins(const std::string& path);

/// An input or output of an engine.
struct TensorInfo {
  std::string name;
  DataType type = DataType::f32;
  /// -1 where the size is not fixed.
  Dims shape;
  /// For inputs. `max` is -1 where there is no bound.
  ShapeRange range;
  /// For an input that indexes a table, the table's length: values below it are valid.
  std::optional<int64_t> index_limit;
  /// For an input that decides sizes or steers control flow, the values it was built for.
  std::optional<ShapeRange> values;
  /// The shapes above are those of the buffer. This relates them to the model's.
  Layout layout;
};

/// A dense row-major tensor in memory that belongs to someone else.
struct TensorView {
  DataType type = DataType::f32;
  Dims shape;
  const void* data = nullptr;
};

enum class Location : uint8_t { host, device };

struct LayerInfo {
  /// The ONNX nodes that the layer computes, joined by " + ".
  std::string name;
  std::string tactic;
};

class Context;

/// A compiled model. Copies share it, and any thread may use it.
class BURNISH_API Engine {
 public:
  static Engine build(const std::string& onnx_path, const BuildOptions& options = {});
  /// The bytes are copied. The model cannot refer to external data.
  static Engine build(std::span<const std::byte> onnx_model, const BuildOptions& options = {});
  static Engine load(const std::string& engine_path, const LoadOptions& options = {});
  /// The bytes are copied.
  static Engine load(std::span<const std::byte> engine_file, const LoadOptions& options = {});

  /// Replaces `path` atomically, creating missing folders.
  void save(const std::string& path) const;
  /// What `save` would write.
  std::vector<std::byte> serialize() const;

  /// With the ranges of profile 0, or of the one named.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& inputs(size_t profile) const;
  size_t profile_count() const;
  const std::vector<TensorInfo>& outputs() const;
  std::vector<LayerInfo> layers() const;
  /// The nodes in which fp16 has overflowed so far, and which `Context::run` therefore widened.
  std::vector<std::string> overflowed_nodes() const;
  /// Never `automatic`.
  Device device() const;
  /// The size of the arena that each context allocates.
  size_t arena_bytes() const;

  Context create_context() const;
  /// A context that cannot run until `Context::set_arena` is called.
  Context create_context_without_arena() const;

  struct Impl;

 private:
  explicit Engine(std::shared_ptr<const Impl> impl);
  std::shared_ptr<const Impl> impl_;
};

/// The state of one run at a time, for one thread at a time. It keeps its engine alive.
/// Bindings stay from one run to the next. On the CPU, both locations mean host memory.
class BURNISH_API Context {
 public:
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// Inputs bound later must lie within this profile. It is 0 at the start.
  void use_profile(size_t profile);

  /// Has later runs keep their temporaries in the caller's device memory, of at least
  /// `Engine::arena_bytes` and aligned to 64 bytes. Nothing stays there between runs, so contexts
  /// that never run at the same time may share it.
  void set_arena(void* data, size_t bytes);

  /// The data is read by `enqueue`, and must stay valid until its work is finished.
  void set_input(std::string_view name, const TensorView& tensor,
                 Location location = Location::device);

  /// Throws an Error if an input is not bound, or if their shapes do not fit one another.
  void check_inputs();

  /// The output's shape for the inputs now bound; nothing if it depends on their values, except for
  /// those of inputs in host memory that only decide sizes.
  std::optional<Dims> output_shape(std::string_view name);

  /// Has runs write an output to `data`, which holds `bytes`. With a null `data`, as at the start,
  /// the context provides device memory.
  void set_output(std::string_view name, void* data, size_t bytes,
                  Location location = Location::device);

  /// Starts a run on a cudaStream_t, or on the context's own stream if it is null (pass
  /// cudaStreamLegacy for the default stream). On the CPU the run is finished on return.
  /// Runs share the context's memory, so one on another stream must be ordered after the last.
  void enqueue(void* stream = nullptr);

  /// The context's own cudaStream_t, or null on the CPU.
  void* stream() const;

  /// Waits for the last run, and throws if it met bad data, such as an index out of range. Also
  /// throws what `take_error` would give, so no error of a queued run is lost.
  void synchronize();

  /// `enqueue`, and a wait for that run. It throws only that run's own error. If fp16 overflows, it
  /// widens that node and runs again, where a queued run can only fail.
  void run(void* stream = nullptr);

  /// Without waiting: the error of a finished run that no call has reported yet. Such an error
  /// never fails a later run. It is logged if it is left until another one, or the context's end.
  std::optional<Error> take_error();

  /// An output of the last run, where it was written. It is valid until the next run.
  TensorView output(std::string_view name) const;

  /// Keeps an output that the context placed valid for as long as the result is held: later runs
  /// write elsewhere. Before letting go, finish any work on it outside the default stream.
  std::shared_ptr<void> keep_output(std::string_view name);

  /// Waits for the last run, then copies an output to host memory of its size. Throws if that run
  /// met bad data, or one did that was still unfinished when it was queued.
  void read_output(std::string_view name, void* host_data);

  /// Runs once with each layer timed. Returns milliseconds, in the order of `Engine::layers`.
  std::vector<double> profile(void* stream = nullptr);

  /// CUDA graphs are on at the start.
  void use_cuda_graphs(bool enabled);

  /// `check` is called on the running thread as a model's loops turn, and between layers on the
  /// CPU. It may throw to stop the run, as when another thread sets a flag. The context stays
  /// usable.
  void set_interrupt_check(std::function<void()> check);

  struct Impl;

 private:
  friend class Engine;
  explicit Context(std::unique_ptr<Impl> impl);
  std::unique_ptr<Impl> impl_;
};

}  // namespace burnish
