#include "tensor_bindings.h"

#include <algorithm>
#include <utility>

#include "burnish/interop.h"
#include "dims32.h"
#include "formats.h"

namespace burnish::compat {
namespace {

constexpr uint64_t kOutputAlignment = 256;
/// An address comes with no size, so the caller answers for it.
constexpr size_t kAnySize = SIZE_MAX / 4;

bool has_size(const Dims& dims, int64_t size) {
  return std::ranges::find(dims, size) != dims.end();
}

/// TensorRT might call it a shape tensor. It is copied, which works from either memory.
bool may_be_on_host(const TensorInfo& input) {
  constexpr int64_t kLongest = 64;
  const Dims& shape = input.shape;
  return (input.type == DataType::i32 || input.type == DataType::i64) &&
         (shape.empty() || (shape.size() == 1 && shape[0] > 0 && shape[0] <= kLongest));
}

int64_t bytes_in(const Binding& binding, const Dims& shape) {
  auto bytes = static_cast<int64_t>(size_of(binding.info.type));
  for (const int64_t size : binding.info.layout.buffer_shape(shape)) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) return -1;
  }
  return bytes;
}

void* allocate_output(const Binding& output, const Dims& shape, cudaStream_t stream) {
  const std::string& name = output.info.name;
  const int64_t bytes = std::max<int64_t>(bytes_in(output, shape), 1);
  void* const data = output.allocator->reallocateOutputAsync(name.c_str(), output.data, bytes,
                                                             kOutputAlignment, stream);
  if (data != nullptr) return data;
  throw Error("the allocator gave no memory for output '" + name + "', of " +
              std::to_string(bytes) + " bytes");
}

}  // namespace

TensorBindings::TensorBindings(const Engine& engine, Context context)
    : context_(std::move(context)), input_count_(engine.inputs().size()) {
  for (const TensorInfo& input : engine.inputs())
    bindings_.push_back({with_model_shapes(input), true});
  for (const TensorInfo& output : engine.outputs())
    bindings_.push_back({with_model_shapes(output), false});
  use_profile(0);
}

Binding& TensorBindings::find(const char* name, nv::TensorIOMode mode) {
  using enum nv::TensorIOMode;
  for (Binding& binding : bindings_) {
    if (name != nullptr && binding.info.name == name &&
        mode != (binding.is_input ? kOUTPUT : kINPUT))
      return binding;
  }
  const std::string role = mode == kINPUT ? "input" : mode == kOUTPUT ? "output" : "tensor";
  throw Error("the engine has no " + role + " named '" + checked_name(name) + "'");
}

void TensorBindings::use_profile(int32_t profile) {
  context_.use_profile(profile);
  profile_ = profile;
  for (Binding& input : inputs()) {
    const Dims shape = std::exchange(input.shape, std::nullopt).value_or(input.info.shape);
    try {
      if (!has_size(shape, -1)) bind(input, shape);
    } catch (const Error&) {
      for (Binding& output : outputs()) output.shape.reset();
    }
  }
}

// Until there is an address, any other lets the library work out shapes. It is never read.
void TensorBindings::bind(Binding& input, const Dims& shape) {
  const bool on_host = input.data != nullptr && may_be_on_host(input.info);
  context_.set_input(input.info.name,
                     {input.info.type, input.info.layout.buffer_shape(shape),
                      input.data != nullptr ? input.data : this},
                     on_host ? Location::host : Location::device);
  input.shape = shape;
  for (Binding& output : outputs()) output.shape.reset();
}

void TensorBindings::set_shape(Binding& input, const Dims& shape) {
  try {
    bind(input, shape);
  } catch (const Error& error) {
    throw Error(error.cause(), "give a shape within it, or build again with a wider profile",
                "a shape is outside profile " + std::to_string(profile_));
  }
}

void TensorBindings::set_address(Binding& binding, void* data) {
  binding.data = data;
  if (binding.is_input && binding.shape) bind(binding, *binding.shape);
}

bool TensorBindings::inputs_have_shapes() {
  return std::ranges::all_of(inputs(),
                             [](const Binding& input) { return input.shape.has_value(); });
}

std::optional<Dims> TensorBindings::expected_shape(const Binding& output) {
  if (!has_size(output.info.shape, -1)) return output.info.shape;
  const auto shape = inputs_have_shapes() ? context_.output_shape(output.info.name) : std::nullopt;
  return shape ? std::optional(output.info.layout.model_shape(*shape)) : std::nullopt;
}

Dims TensorBindings::shape_of(const Binding& binding) {
  const auto expected = binding.is_input ? std::nullopt : expected_shape(binding);
  return expected.value_or(binding.shape.value_or(binding.info.shape));
}

int64_t TensorBindings::most_bytes(const Binding& output) {
  if (!inputs_have_shapes()) return -1;
  return bytes_in(output, expected_shape(output).value_or(output.info.range.max));
}

void TensorBindings::check_complete() {
  for (const Binding& input : inputs()) {
    if (!input.shape)
      throw Error("input '" + input.info.name + "' has no shape", "set it before the run");
  }
  for (const Binding& binding : bindings_) {
    if (binding.data != nullptr || binding.allocator != nullptr || has_size(shape_of(binding), 0))
      continue;
    throw Error(
        (binding.is_input ? "input '" : "output '") + binding.info.name + "' has no address",
        "set it before the run");
  }
}

std::vector<double> TensorBindings::run(cudaStream_t stream, RunMode mode) {
  check_complete();
  // These can only be allocated once the run has found their sizes.
  std::vector<Binding*> late;
  for (Binding& output : outputs()) {
    void* data = output.data;
    if (output.allocator != nullptr) {
      const std::optional<Dims> shape = expected_shape(output);
      data = shape ? allocate_output(output, *shape, stream) : nullptr;
      if (!shape) late.push_back(&output);
    }
    context_.set_output(output.info.name, data, kAnySize);
  }
  std::vector<double> milliseconds;
  if (mode == RunMode::timed) {
    milliseconds = profile_in_current_context(context_, stream);
  } else if (mode == RunMode::awaited || !late.empty()) {
    run_in_current_context(context_, stream);
  } else {
    enqueue_in_current_context(context_, stream);
  }
  for (Binding& output : outputs())
    output.shape = output.info.layout.model_shape(context_.output(output.info.name).shape);
  for (const Binding* output : late)
    context_.read_output(output->info.name, allocate_output(*output, *output->shape, stream));
  for (const Binding& output : outputs()) {
    if (output.allocator == nullptr) continue;
    const nv::Dims shape = to_dims(*output.shape);
    const Passed<nv::Dims> passed(*output.allocator, {&shape, 1});
    output.allocator->notifyShape(output.info.name.c_str(), *passed.from(0));
  }
  return milliseconds;
}

std::vector<double> TensorBindings::time_aside(cudaStream_t stream) {
  check_complete();
  for (const Binding& output : outputs()) context_.set_output(output.info.name, nullptr, 0);
  return profile_in_current_context(context_, stream);
}

}  // namespace burnish::compat
