// A user's operator, as the compiler sees it. The C interface of plugin.h and TensorRT's plugins
// are adapters to this. It is C++ and may change with any release, so a library that must outlast
// one should use plugin.h. Every function reports a failure by throwing an Error.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "burnish/formats.h"

namespace burnish {

/// Stands for a size that may be known only at run time, within one OpDescription.
struct OpSize {
  int64_t handle = -1;
};

struct OpTensor {
  DataType type = DataType::f32;
  std::vector<OpSize> shape;
  Format format = Format::chw;
};

struct OpOutput : OpTensor {
  /// The type that the rest of the model sees, if it is not the one written.
  std::optional<DataType> converted_to;
  /// An input that the operator changes in place to make this output. It is given a copy.
  std::optional<size_t> overwrites;
};

/// An input or output as it was described, over all of an engine's profiles.
struct OpTensorRange {
  DataType type = DataType::f32;
  Format format = Format::chw;
  /// -1 where the size is not fixed.
  Dims shape;
  /// `max` is -1 where there is no bound.
  ShapeRange range;
};

/// What `CustomOp::describe` talks to. Its functions never throw, so they may be called from C: a
/// misuse fails the node afterwards.
class OpDescription {
 public:
  enum class Operation : uint8_t { add, sub, mul, floor_div, ceil_div, min, max, equal, less };

  /// As the node has them. An input is converted to the type and format that are left here, and
  /// broadcast to the shape.
  std::vector<OpTensor> inputs;
  /// The elements of the inputs that only decide sizes. Those are not among `inputs`.
  std::vector<std::vector<OpSize>> shape_inputs;
  /// To be filled in. There may be more than the node has.
  std::vector<OpOutput> outputs;

  virtual OpSize constant(int64_t value) noexcept = 0;
  virtual OpSize combine(OpSize left, Operation operation, OpSize right) noexcept = 0;
  /// The integer that the operator will write to a scalar output. An output whose shape uses it has
  /// room for `most`, and is written densely for the real size.
  virtual OpSize written_size(size_t output, OpSize opt, OpSize most) noexcept = 0;

  /// Nothing unless it is the same in every run.
  virtual std::optional<int64_t> fixed(OpSize size) const noexcept = 0;
  virtual OpTensorRange range_of(const OpTensor& tensor) const noexcept = 0;

 protected:
  ~OpDescription() = default;
};

struct OpRanges {
  std::vector<OpTensorRange> inputs;
  std::vector<OpTensorRange> outputs;
};

/// What a build settles, and an engine file keeps.
struct OpSetup {
  std::string state;
  size_t workspace_bytes = 0;
};

struct OpCall {
  struct Argument {
    DataType type = DataType::f32;
    /// Whatever its format. A size that the operator will write is given as its most.
    Dims shape;
    void* data = nullptr;
  };
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  void* workspace = nullptr;
  /// The cudaStream_t to queue the work on. With none, all memory is the host's.
  std::optional<void*> stream;
};

/// An operator within one context, so for one thread at a time.
class OpRunner {
 public:
  virtual ~OpRunner() = default;
  /// Not called if all the outputs are empty.
  virtual void run(const OpCall& call) = 0;
};

/// One node. A build describes it and then configures it. A load does neither, unless it is pure.
class CustomOp {
 public:
  virtual ~CustomOp() = default;

  /// Whether its outputs follow from its inputs and attributes alone. Equal calls are then merged,
  /// one on constants is made once, and an engine file keeps nothing of it.
  virtual bool is_pure() const = 0;
  /// Why it cannot run there. A GPU engine runs on the host what the GPU cannot.
  virtual std::optional<Error> refusal(bool on_gpu) const = 0;

  virtual void describe(OpDescription& description) = 0;
  virtual OpSetup configure(const OpRanges& /*ranges*/) { return {}; }
  /// Called for each context, from any thread, with its GPU current. The operator outlives it.
  virtual std::unique_ptr<OpRunner> attach(const OpRanges& ranges, const OpSetup& setup) const = 0;
};

struct OpAttribute {
  /// A tensor's elements, in row-major order.
  struct Array {
    DataType type = DataType::f32;
    std::string bytes;
  };
  std::string name;
  std::variant<std::vector<int64_t>, std::vector<float>, std::string, std::vector<std::string>,
               Array>
      value;
};

struct OpNode {
  /// See `plugin_identity`.
  std::string identity;
  std::string name;
  std::vector<OpAttribute> attributes;
  size_t output_count = 0;
  /// When an engine is loaded: the state that `configure` gave.
  std::optional<std::string> state;
  /// Logs a warning about the node.
  std::function<void(const std::string&)> warn;
};

/// How messages and engine files name a plugin: "Name (version 1)".
inline std::string plugin_identity(const std::string& name, const std::string& version,
                                   const std::string& name_space) {
  return (name_space.empty() ? "" : name_space + "::") + name + " (version " + version + ")";
}

/// A source of operators. Any thread may call it.
class OpProvider {
 public:
  virtual bool provides(const std::string& identity) const = 0;
  virtual std::unique_ptr<CustomOp> create(const OpNode& node) const = 0;
  /// Takes in the operators of a library that `load_plugins` has opened, by its handle from dlopen.
  virtual void adopt_library(void* /*handle*/) {}

 protected:
  ~OpProvider() = default;
};

/// Gives every later build and load its operators. It must last as long as the process.
BURNISH_API void add_op_provider(OpProvider& provider);

}  // namespace burnish
