// The shapes and addresses that a caller gives a context, and the runs on them.
#pragma once

#include "common.h"

namespace burnish::compat {

struct Binding {
  /// With the model's shapes, as all here are.
  TensorInfo info;
  bool is_input;
  /// An input's as it was set. An output's as the last run found it, until an input changes.
  std::optional<Dims> shape;
  void* data = nullptr;
  nv::IOutputAllocator* allocator = nullptr;
  /// The values of a shape tensor, where TensorRT 8's call gave them in place of an address.
  std::vector<int32_t> values;
};

enum class RunMode : uint8_t { queued, awaited, timed };

/// Shapes here include an implicit batch. Failures are thrown.
class TensorBindings {
 public:
  TensorBindings(const Engine& engine, Context context);

  Context& context() { return context_; }
  std::span<Binding> all() { return bindings_; }
  std::span<Binding> inputs() { return all().first(input_count_); }
  std::span<Binding> outputs() { return all().subspan(input_count_); }
  /// With kNONE, it may be either an input or an output.
  Binding& find(const char* name, nv::TensorIOMode mode = nv::TensorIOMode::kNONE);

  int32_t profile() const { return profile_; }
  /// An input keeps its shape if that lies in the new profile.
  void use_profile(int32_t profile);
  void set_shape(Binding& input, const Dims& shape);
  void set_address(Binding& binding, void* data);

  bool inputs_have_shapes();
  Dims shape_of(const Binding& binding);
  /// -1 if it is not known.
  int64_t most_bytes(const Binding& output);

  /// Returns each layer's milliseconds, if it is timed.
  std::vector<double> run(cudaStream_t stream, RunMode mode);
  /// Times the layers, and writes to none of the caller's outputs.
  std::vector<double> time_aside(cudaStream_t stream);

 private:
  void bind(Binding& input, const Dims& shape);
  std::optional<Dims> expected_shape(const Binding& output);
  void check_complete();

  Context context_;
  std::vector<Binding> bindings_;
  size_t input_count_;
  int32_t profile_ = 0;
};

}  // namespace burnish::compat
