#include "fused_node.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace burnish::provider {
namespace {

std::vector<Declaration> declarations(const Graph& graph, const ort::Node* fused, auto count,
                                      auto fill) {
  std::vector<Declaration> declared;
  for (const auto* value : ort::list_of<const ort::ValueInfo*>(fused, count, fill))
    declared.push_back(graph.values.at(ort::GetValueInfoName(value)));
  return declared;
}

Group all_nodes(const Graph& graph) {
  Group group(graph.nodes.size());
  std::iota(group.begin(), group.end(), 0);
  return group;
}

bool is_fixed(const Declaration& input) {
  return input.shape && std::ranges::count(*input.shape, -1) == 0;
}

bool allows(const Declaration& input, const TensorView& tensor) {
  return input.shape && std::ranges::equal(*input.shape, tensor.shape,
                                           [](int64_t a, int64_t b) { return a < 0 || a == b; });
}

/// From nothing to no bound, and tuned at the shape of `first`.
ShapeRange open_range(const Dims& declared, const TensorView& first) {
  ShapeRange range{declared, first.shape, declared};
  std::ranges::replace(range.min, -1, 0);
  std::ranges::replace(range.max, -1, INT64_MAX);
  return range;
}

size_t first_profile_for(const Engine& engine, std::span<const TensorView> tensors) {
  const auto holds = [](const TensorInfo& info, const TensorView& tensor) {
    return std::ranges::equal(info.range.min, tensor.shape, std::less_equal()) &&
           std::ranges::equal(info.range.max, tensor.shape,
                              [](int64_t most, int64_t size) { return most < 0 || size <= most; });
  };
  for (size_t profile = 0; profile < engine.profile_count(); ++profile) {
    if (std::ranges::equal(engine.inputs(profile), tensors, holds)) return profile;
  }
  // Binding the inputs then says what is wrong.
  return 0;
}

// Beside a node of the CPU's provider, onnxruntime may give a GPU's node tensors in host memory.
Location location_of(const ort::Value* tensor) {
  const ort::DeviceKind kind = ort::MemoryDevice_GetDeviceType(ort::Value_GetMemoryDevice(tensor));
  return kind == ort::DeviceKind::cpu ? Location::host : Location::device;
}

struct OutputMemory {
  void* data = nullptr;
  size_t bytes = 0;
  Location location = Location::device;
};

OutputMemory output_memory(ort::KernelContext* call, size_t position, const Dims& shape) {
  ort::Value* tensor = ort::KernelContext_GetOutput(call, position, shape.data(), shape.size());
  return {ort::GetTensorMutableData(tensor), ort::GetTensorSizeInBytes(tensor),
          location_of(tensor)};
}

}  // namespace

FusedNode::FusedNode(const Graph& graph, const ort::Node* fused, const Settings& settings)
    : settings_(settings),
      inputs_(declarations(graph, fused, ort::Node_GetNumInputs, ort::Node_GetInputs)),
      outputs_(declarations(graph, fused, ort::Node_GetNumOutputs, ort::Node_GetOutputs)),
      fragment_(graph, all_nodes(graph), outputs_) {
  create_state = [](ort::Kernel*, void*, void** state) -> ort::Status* {
    *state = nullptr;
    return nullptr;
  };
  compute = [](ort::Kernel* self, void*, ort::KernelContext* call) {
    return ort::guarded([&] { static_cast<FusedNode*>(self)->run(call); });
  };
  release_state = [](ort::Kernel*, void*) {};
  fragment_.copy_weights();
  if (settings.build.device.kind == Device::Kind::gpu) gpu_.emplace(settings.build.device.index);
  const auto is_settled = [&](const Declaration& input) {
    return is_fixed(input) || (input.shape && has_profile(input));
  };
  if (std::ranges::all_of(inputs_, is_settled)) build(inputs_, {});
}

bool FusedNode::has_profile(const Declaration& input) const {
  return !settings_.profiles.empty() &&
         std::ranges::all_of(settings_.profiles,
                             [&](const Profile& profile) { return profile.contains(input.name); });
}

FusedNode::Built& FusedNode::build(std::vector<Declaration> inputs,
                                   std::span<const TensorView> tensors) {
  std::vector<Profile> profiles(std::max<size_t>(settings_.profiles.size(), 1));
  for (size_t number = 0; number < profiles.size(); ++number) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::string& name = inputs[i].name;
      if (!settings_.profiles.empty() && settings_.profiles[number].contains(name)) {
        profiles[number][name] = settings_.profiles[number].at(name);
      } else if (!is_fixed(inputs[i])) {
        profiles[number][name] = open_range(*inputs[i].shape, tensors[i]);
      }
    }
  }
  profiles.erase(std::unique(profiles.begin(), profiles.end()), profiles.end());
  BuildOptions options = settings_.build;
  options.shapes = profiles.front();
  options.more_profiles = {profiles.begin() + 1, profiles.end()};
  Engine engine = build_cached(fragment_.with_inputs(inputs), options, settings_.cache_folder);
  return engines_.emplace_back(Built{std::move(inputs), std::move(engine)});
}

FusedNode::Built& FusedNode::built_for(std::span<const TensorView> tensors) {
  for (Built& built : engines_) {
    if (std::ranges::equal(built.inputs, tensors, allows)) return built;
  }
  std::vector<Declaration> inputs = inputs_;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (allows(inputs[i], tensors[i])) continue;
    inputs[i].shape = Dims(tensors[i].shape.size(), -1);
    inputs[i].size_names.clear();
  }
  return build(std::move(inputs), tensors);
}

void FusedNode::run(ort::KernelContext* call) {
  std::vector<TensorView> tensors;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const ort::Value* value = ort::KernelContext_GetInput(call, i);
    ort::TensorShape shape = ort::shape_of(value);
    tensors.push_back(
        {static_cast<DataType>(shape.type), std::move(shape.dims), ort::GetTensorData(value)});
  }
  std::unique_lock lock(mutex_);
  Built& built = built_for(tensors);
  if (built.idle.empty()) built.idle.push_back(built.engine.create_context());
  Context context = std::move(built.idle.back());
  built.idle.pop_back();
  lock.unlock();
  run_with(context, built.engine, call, tensors);
  lock.lock();
  built.idle.push_back(std::move(context));
}

void FusedNode::run_with(Context& context, const Engine& engine, ort::KernelContext* call,
                         std::span<const TensorView> tensors) const {
  if (engine.profile_count() > 1) context.use_profile(first_profile_for(engine, tensors));
  for (size_t i = 0; i < tensors.size(); ++i)
    context.set_input(inputs_[i].name, tensors[i],
                      location_of(ort::KernelContext_GetInput(call, i)));
  std::vector<size_t> sized_by_data;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const std::optional<Dims> shape = context.output_shape(outputs_[i].name);
    const OutputMemory memory = shape ? output_memory(call, i, *shape) : OutputMemory();
    context.set_output(outputs_[i].name, memory.data, memory.bytes, memory.location);
    if (!shape) sized_by_data.push_back(i);
  }
  // CUDA's provider has a stream for the nodes that it shares a GPU with. Otherwise the default
  // stream puts the run after what made a bound input, unless the caller chose another.
  void* const default_stream = reinterpret_cast<void*>(1);
  void* stream = gpu_ ? ort::KernelContext_GetGPUComputeStream(call) : nullptr;
  if (stream == nullptr) stream = settings_.stream != nullptr ? settings_.stream : default_stream;
  context.run(stream);
  for (const size_t i : sized_by_data) {
    const TensorView result = context.output(outputs_[i].name);
    const OutputMemory memory = output_memory(call, i, result.shape);
    if (gpu_) {
      gpu_->copy(memory.data, result.data, memory.bytes, stream);
    } else if (memory.bytes > 0) {
      std::memcpy(memory.data, result.data, memory.bytes);
    }
  }
}

}  // namespace burnish::provider
