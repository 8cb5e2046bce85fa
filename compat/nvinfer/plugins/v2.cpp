// The four V2 interfaces.
#include <algorithm>
#include <cstring>

#include "nvinfer/dims32.h"
#include "nvinfer/plugins/adapters.h"
#include "nvinfer/plugins/fields.h"
#include "nvinfer/plugins/registry.h"
#include "nvinfer/plugins/tensors.h"

namespace burnish::compat {
namespace {

nv::PluginVersion kind_of(const nv::IPluginV2& plugin) {
  constexpr int kVersionBits = 24;
  return static_cast<nv::PluginVersion>((plugin.getTensorRTVersion() >> kVersionBits) &
                                        ~nv::kPLUGIN_VERSION_PYTHON_BIT);
}

// These are null if the plugin has an older interface.
nv::IPluginV2Ext* as_extended(nv::IPluginV2& plugin) {
  return kind_of(plugin) != nv::PluginVersion::kV2 ? static_cast<nv::IPluginV2Ext*>(&plugin)
                                                   : nullptr;
}
nv::IPluginV2IOExt* as_io(nv::IPluginV2& plugin) {
  return kind_of(plugin) == nv::PluginVersion::kV2_IOEXT ? static_cast<nv::IPluginV2IOExt*>(&plugin)
                                                         : nullptr;
}
nv::IPluginV2DynamicExt* as_dynamic(nv::IPluginV2& plugin) {
  return kind_of(plugin) == nv::PluginVersion::kV2_DYNAMICEXT
             ? static_cast<nv::IPluginV2DynamicExt*>(&plugin)
             : nullptr;
}

bool is_floating(const nv::PluginTensorDesc& desc) {
  using enum nv::DataType;
  return desc.type == kFLOAT || desc.type == kHALF || desc.type == kBF16;
}

/// The tensor whose type and format stand for all, in the interfaces that are told only one.
const nv::PluginTensorDesc& leading(const PlainDescs& tensors) {
  const auto* found = std::find_if(tensors.inputs(), tensors.outputs(), is_floating);
  return found != tensors.outputs() ? *found : tensors[0];
}

PlainDescs without_batch(const DynamicDescs& all) {
  PlainDescs plain = plain_descs(all);
  for (nv::PluginTensorDesc& tensor : plain) {
    const Dims dims = from_dims(tensor.dims);
    tensor.dims = to_dims({dims.begin() + 1, dims.end()});
  }
  return plain;
}

/// Each input is broadcast to the first batch that may be more than 1, which is returned.
OpSize share_batch(OpDescription& description) {
  std::optional<OpSize> batch;
  for (const OpTensor& input : description.inputs) {
    const auto is_fixed = [&](OpSize size) { return description.fixed(size).has_value(); };
    if (input.shape.empty() || !std::all_of(input.shape.begin() + 1, input.shape.end(), is_fixed)) {
      throw Error("its plugin takes a batch, and then only fixed sizes",
                  "fix its inputs' other sizes, or port it to IPluginV2DynamicExt or IPluginV3");
    }
    if (!batch || description.fixed(*batch) == 1) batch = input.shape[0];
  }
  for (OpTensor& input : description.inputs) input.shape[0] = batch.value();
  return batch.value();
}

nv::Dims fixed_output(nv::IPluginV2& plugin, int32_t output, const std::vector<nv::Dims>& inputs) {
  const auto count = static_cast<int32_t>(inputs.size());
  if (!plugin.hasDims32()) return plugin.getOutputDimensions(output, inputs.data(), count);
  const Passed passed(plugin, inputs);
  return plugin.outputDimensions32(output, passed.narrow().data(), count);
}

void add_fixed_outputs(nv::IPluginV2& plugin, int32_t count, OpDescription& description) {
  const OpSize batch = share_batch(description);
  std::vector<nv::Dims> inputs;
  for (const OpTensor& input : description.inputs) {
    Dims sample;
    for (const OpSize size : std::span(input.shape).subspan(1))
      sample.push_back(description.fixed(size).value());
    inputs.push_back(to_dims(sample));
  }
  for (int32_t i = 0; i < count; ++i) {
    const nv::Dims sample = fixed_output(plugin, i, inputs);
    OpOutput& output = description.outputs.emplace_back();
    output.shape = {batch};
    for (const int64_t size : from_dims(sample)) output.shape.push_back(description.constant(size));
  }
}

void add_dynamic_outputs(nv::IPluginV2DynamicExt& plugin, int32_t count,
                         OpDescription& description) {
  ExprBuilder builder(description);
  const std::vector<nv::DimsExprs> inputs = builder.inputs();
  for (int32_t i = 0; i < count; ++i) {
    builder.add_output(
        plugin.getOutputDimensions(i, inputs.data(), static_cast<int32_t>(inputs.size()), builder));
  }
}

Types v2_output_types(nv::IPluginV2& plugin, const Types& inputs) {
  Types outputs(plugin.getNbOutputs(), inputs[0]);
  if (const nv::IPluginV2Ext* extended = as_extended(plugin)) {
    for (int32_t i = 0; i < std::ssize(outputs); ++i) {
      outputs[i] =
          extended->getOutputDataType(i, inputs.data(), static_cast<int32_t>(inputs.size()));
    }
  }
  return outputs;
}

Types types_in(const nv::PluginTensorDesc* tensors, int32_t count) {
  Types types;
  for (const nv::PluginTensorDesc& tensor : std::span(tensors, count)) types.push_back(tensor.type);
  return types;
}

// The two oldest interfaces are asked once, about one type and one format.
bool supports_as_one(nv::IPluginV2& plugin, int32_t position, const PlainDescs& tensors) {
  if (position < tensors.input_count - 1) return true;
  const nv::PluginTensorDesc& first = leading(tensors);
  const bool all_alike = as_extended(plugin) == nullptr;
  const Types written = v2_output_types(plugin, types_in(tensors.inputs(), tensors.input_count));
  for (int32_t i = 0; i <= position; ++i) {
    const nv::PluginTensorDesc& tensor = tensors[i];
    const bool follows = all_alike || is_floating(tensor);
    const nv::DataType type = i >= tensors.input_count ? written[i - tensors.input_count]
                              : follows                ? first.type
                                                       : tensor.type;
    if (tensor.type != type ||
        tensor.format != (follows ? first.format : nv::TensorFormat::kLINEAR))
      return false;
  }
  return plugin.supportsFormat(first.type, first.format);
}

bool v2_supports(nv::IPluginV2& plugin, int32_t position, const DynamicDescs& all) {
  // TensorRT 8 has neither, so its plugins may accept them unawares, and read them as other types.
  const nv::DataType type = all[position].desc.type;
  if (plugin.hasDims32() && (type == nv::DataType::kINT64 || type == nv::DataType::kBF16))
    return false;
  if (nv::IPluginV2DynamicExt* dynamic = as_dynamic(plugin)) {
    return dynamic->supportsFormatCombination(position, Passed(plugin, plain_descs(all)).from(0),
                                              all.input_count, all.output_count());
  }
  const PlainDescs tensors = without_batch(all);
  const nv::IPluginV2IOExt* io = as_io(plugin);
  if (io == nullptr) return supports_as_one(plugin, position, tensors);
  return io->supportsFormatCombination(position, Passed(plugin, tensors).from(0), all.input_count,
                                       all.output_count());
}

int32_t batch_in(const nv::Dims& dims) {
  if (dims.d[0] <= INT32_MAX) return static_cast<int32_t>(dims.d[0]);
  throw Error("its batch may be larger than its plugin can be told", "lower the largest batch");
}

void configure_fixed(nv::IPluginV2& plugin, const DynamicDescs& all) {
  const PlainDescs tensors = without_batch(all);
  const int32_t in = tensors.input_count;
  const int32_t out = tensors.output_count();
  if (nv::IPluginV2IOExt* io = as_io(plugin)) {
    const Passed passed(plugin, tensors);
    return io->configurePlugin(passed.from(0), in, passed.from(in), out);
  }
  std::vector<nv::Dims> dims;
  for (const nv::PluginTensorDesc& tensor : tensors) dims.push_back(tensor.dims);
  const Passed shapes(plugin, dims);
  const nv::PluginTensorDesc& first = leading(tensors);
  const int32_t batch = batch_in(all[0].max);
  nv::IPluginV2Ext* extended = as_extended(plugin);
  if (extended == nullptr) {
    return plugin.configureWithFormat(shapes.from(0), in, shapes.from(in), out, first.type,
                                      first.format, batch);
  }
  const Types types = types_in(tensors.data(), in + out);
  const auto none_broadcast = std::make_unique<bool[]>(tensors.size());
  extended->configurePlugin(shapes.from(0), in, shapes.from(in), out, types.data(), &types[in],
                            none_broadcast.get(), none_broadcast.get(), first.format, batch);
}

void configure_dynamic(nv::IPluginV2DynamicExt& plugin, const DynamicDescs& all) {
  const Passed passed(plugin, all);
  plugin.configurePlugin(passed.from(0), all.input_count, passed.from(all.input_count),
                         all.output_count());
}

size_t v2_workspace(nv::IPluginV2& plugin, const DynamicDescs& all) {
  const nv::IPluginV2DynamicExt* dynamic = as_dynamic(plugin);
  if (dynamic == nullptr) return plugin.getWorkspaceSize(batch_in(all[0].max));
  size_t most = 0;
  for (const auto which : {&nv::DynamicPluginTensorDesc::opt, &nv::DynamicPluginTensorDesc::max}) {
    const PlainDescs at = plain_descs(all, which);
    const Passed passed(plugin, at);
    most =
        std::max(most, dynamic->getWorkspaceSize(passed.from(0), at.input_count,
                                                 passed.from(at.input_count), at.output_count()));
  }
  return most;
}

class V2Runner final : public OpRunner {
 public:
  V2Runner(const PluginOp& op, const PluginCode& code, V2Pointer plugin, const OpRanges& ranges)
      : op_(op), plugin_(std::move(plugin)), descs_(ranges) {
    nv::IPluginV2Ext* extended = as_extended(*plugin_);
    if (extended != nullptr) {
      cudnn_ = library_handle(code, "cudnnCreate", "cudnnDestroy");
      cublas_ = library_handle(code, "cublasCreate_v2", "cublasDestroy_v2");
    }
    op.check(plugin_->initialize(), "initialize");
    if (extended == nullptr) return;
    extended->attachToContext(static_cast<cudnnContext*>(cudnn_.get()),
                              static_cast<cublasContext*>(cublas_.get()),
                              PluginResources().getGpuAllocator());
  }

  ~V2Runner() override {
    if (nv::IPluginV2Ext* extended = as_extended(*plugin_)) extended->detachFromContext();
    plugin_->terminate();
  }

  void run(const OpCall& call) override {
    const bool changed = descs_.update(call);
    auto* const stream = static_cast<cudaStream_t>(call.stream.value_or(nullptr));
    nv::IPluginV2DynamicExt* dynamic = as_dynamic(*plugin_);
    if (dynamic == nullptr) {
      return op_.check(plugin_->enqueue(batch_in(descs_.plain[0].dims), descs_.inputs.data(),
                                        descs_.outputs.data(), call.workspace, stream),
                       "enqueue");
    }
    if (changed) configure_dynamic(*dynamic, descs_.dynamic);
    const Passed passed(*dynamic, descs_.plain);
    op_.check(dynamic->enqueue(passed.from(0), passed.from(descs_.plain.input_count),
                               descs_.inputs.data(), descs_.outputs.data(), call.workspace, stream),
              "enqueue");
    descs_.was_told();
  }

 private:
  const PluginOp& op_;
  std::shared_ptr<void> cudnn_;
  std::shared_ptr<void> cublas_;
  V2Pointer plugin_;
  CallDescs descs_;
};

class V2Op final : public PluginOp {
 public:
  V2Op(const OpNode& node, const void* code) : PluginOp(node, code) {}

  /// A plugin may keep pointers into what it was made from.
  FieldList fields;
  V2Pointer building;
  /// In an engine that was loaded: what each context clones.
  V2Pointer restored;

  void describe(OpDescription& description) override {
    if (!description.shape_inputs.empty())
      throw Error("a V2 plugin cannot have shape inputs", "port it to IPluginV3");
    nv::IPluginV2& plugin = *building;
    const int32_t count = checked_output_count(plugin.getNbOutputs());
    nv::IPluginV2DynamicExt* dynamic = as_dynamic(plugin);
    dynamic != nullptr ? add_dynamic_outputs(*dynamic, count, description)
                       : add_fixed_outputs(plugin, count, description);
    negotiate_formats(description, {std::bind_front(v2_output_types, std::ref(plugin)),
                                    std::bind_front(v2_supports, std::ref(plugin))});
  }

  OpSetup configure(const OpRanges& ranges) override {
    const DynamicDescs all = bounded_descs(ranges);
    if (nv::IPluginV2DynamicExt* dynamic = as_dynamic(*building)) {
      configure_dynamic(*dynamic, all);
    } else {
      configure_fixed(*building, all);
    }
    check(building->initialize(), "initialize");
    const auto finish = [](nv::IPluginV2* plugin) {
      plugin->terminate();
      plugin->destroy();
    };
    const std::unique_ptr<nv::IPluginV2, decltype(finish)> plugin(building.release());
    const size_t workspace = checked_size(v2_workspace(*plugin, all), "getWorkspaceSize");
    return {state_of(*plugin), workspace};
  }

  // TensorRT clones only plugins that have attachToContext, so an older one's clone may lose state.
  std::unique_ptr<OpRunner> attach(const OpRanges& ranges, const OpSetup& setup) const override {
    V2Pointer plugin = restored && as_extended(*restored) != nullptr
                           ? require(V2Pointer(restored->clone()), "clone")
                           : restore_v2(identity_, layer_, setup.state);
    return std::make_unique<V2Runner>(*this, code_, std::move(plugin), ranges);
  }
};

}  // namespace

std::string state_of(nv::IPluginV2& plugin) {
  std::string bytes(checked_size(plugin.getSerializationSize(), "getSerializationSize"), '\0');
  // Plugins write whole numbers at any offset, so this starts where an allocation does.
  std::vector<std::max_align_t> aligned((bytes.size() / sizeof(std::max_align_t)) + 1);
  std::memset(aligned.data(), 0, aligned.size() * sizeof(std::max_align_t));
  plugin.serialize(aligned.data());
  std::memcpy(bytes.data(), aligned.data(), bytes.size());
  return kV2State + bytes;
}

V2Pointer restore_v2(const std::string& identity, const std::string& layer,
                     std::string_view state) {
  const Registered found = require_creator(identity, state);
  const std::vector<char> aligned(state.begin() + 1, state.end());
  V2Pointer plugin(
      found.v2()->deserializePlugin(lasting_text(layer), aligned.data(), aligned.size()));
  if (!plugin) {
    throw Error("the plugin " + identity + " gave nothing from deserializePlugin",
                "load the library that the engine was built with");
  }
  plugin->setPluginNamespace(found.name_space);
  return plugin;
}

std::unique_ptr<CustomOp> make_v2_op(const OpNode& node, V2Pointer plugin) {
  auto op = std::make_unique<V2Op>(node, plugin.get());
  op->building = std::move(plugin);
  return op;
}

std::unique_ptr<CustomOp> make_v2_op(const OpNode& node, nv::IPluginCreator& creator) {
  auto op = std::make_unique<V2Op>(node, &creator);
  if (node.state) {
    op->restored = restore_v2(node.identity, node.name, *node.state);
  } else {
    op->fields = FieldList::from_node(node, creator.getFieldNames());
    op->fields.lay_out_for(creator);
    op->building = op->require(
        V2Pointer(creator.createPlugin(lasting_text(node.name), op->fields.get())), "createPlugin");
  }
  return op;
}

}  // namespace burnish::compat
