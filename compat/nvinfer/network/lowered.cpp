#include "lowered.h"

#include <algorithm>
#include <cstdlib>

#include "emitter.h"
#include "nvinfer/enum_names.h"
#include "nvinfer/formats.h"
#include "nvinfer/lowering.h"

namespace burnish::compat {
namespace {

Boundary boundary_of(const Tensor& tensor, DataType own) {
  return {&tensor, own, tensor.type.value_or(nearest_type(own, tensor.network.reporter()))};
}

std::vector<Boundary> input_boundaries(const Definition& network) {
  std::vector<Boundary> inputs;
  for (const Tensor* input : network.inputs)
    inputs.push_back(boundary_of(*input, input->input_type()));
  return inputs;
}

LoweredNetwork as_parsed(const Definition& network) {
  LoweredNetwork lowered{*network.parsed, input_boundaries(network)};
  for (const Tensor* output : network.outputs)
    lowered.outputs.push_back(boundary_of(*output, output->parsed->type));
  for (const Tensor& tensor : network.tensors) {
    if (tensor.range) lowered.scales[tensor.name] = *tensor.scale();
  }
  for (const Layer& layer : network.layers) lowered.nodes.emplace_back(&layer, layer.name);
  return lowered;
}

/// A translation of all that the outputs need, with names.
class Whole {
 public:
  Whole(const Definition& network, Translation::Purpose purpose)
      : network_(network), translation_(network, purpose), graph_(translation_.network()) {
    if (network.outputs.empty()) throw Error("the network has no outputs", "mark one");
    translation_.lower_all();
    for (const Tensor* output : network.outputs) add_output(*output);
    // Constants that are left without a name cannot be refitted.
    for (const auto& [layer, role, name, value] : translation_.weights()) {
      if (!translation_.is_built_in(value))
        weights_.push_back({layer->name, role, graph_.name(value, name)});
    }
    for (const auto& [tensor, value] : translation_.tensors()) {
      if (translation_.is_built_in(value) && !translation_.is_computed(value)) continue;
      const std::string& name = graph_.name(value, tensor->name);
      if (tensor->range) scales_[name] = *tensor->scale();
    }
  }

  void save(const std::string& path) { graph_.save(path); }
  LoweredNetwork finish() {
    return {graph_.model(), input_boundaries(network_), outputs_, weights_,
            scales_,        translation_.nodes()};
  }

 private:
  void add_output(const Tensor& output) {
    Network::Tensor value = translation_.value_of(output);
    if (network_.hasImplicitBatchDimension()) {
      Emitter c(translation_, *output.producer, Network::Graph::main);
      value = c.with_batch({c, value}).id();
    }
    if (!output.is_input && (!translation_.is_computed(value) || !given_.insert(value).second))
      value = graph_.add_node({"Identity", {value}, {}, 1, graph_.new_node_name(output.name)})[0];
    const Declaration declared = declaration_of(output, value);
    graph_.add_output(value, declared);
    outputs_.push_back(boundary_of(output, declared.type));
  }

  Declaration declaration_of(const Tensor& output, Network::Tensor value) {
    std::optional<TensorInfo> info;
    if (!network_.rewired) info = output.parsed;
    try {
      if (!info) info = graph_.describe(value);
    } catch (const Error&) {
      // A parsed model may yet import with the shapes of a build, which reports it if not.
      if (!network_.parsed) throw;
    }
    if (info) return {output.name, info->type, info->shape};
    if (!output.parsed) return {output.name};
    return {output.name, output.parsed->type, Dims(output.parsed->shape.size(), -1)};
  }

  const Definition& network_;
  Translation translation_;
  Network& graph_;
  std::unordered_set<Network::Tensor> given_;
  std::vector<Boundary> outputs_;
  std::vector<LayerWeights> weights_;
  std::map<std::string, float> scales_;
};

/// Nothing if the model's own will do.
std::vector<DataType> boundary_types(const std::vector<Boundary>& boundaries) {
  std::vector<DataType> types;
  bool differs = false;
  for (const auto& [tensor, own, wanted] : boundaries) {
    const std::string subject = "tensor '" + tensor->name + "'";
    const std::optional<DataType> type = from_type(wanted);
    if (!type) throw Error(subject + " cannot be made " + enum_name(wanted), "use a wider type");
    if (tensor->location == nv::TensorLocation::kHOST && !tensor->isShapeTensor())
      throw Error(subject + " holds no sizes, so it cannot lie on the host",
                  "leave it on the device");
    types.push_back(*type);
    differs = differs || *type != own;
  }
  return differs ? types : std::vector<DataType>();
}

/// Nothing if all are linear.
std::vector<Format> boundary_formats(const std::vector<Boundary>& boundaries) {
  std::vector<Format> formats;
  formats.reserve(boundaries.size());
  for (const Boundary& each : boundaries)
    formats.push_back(choose_format(each.tensor->formats, each.tensor->name));
  if (std::ranges::count(formats, Format::chw) == std::ssize(formats)) formats.clear();
  return formats;
}

// Integers keep their types anyway, so constraints to those are passed over.
void add_precisions(const Layer& layer, const std::string& node, bool is_last,
                    BuildOptions& options) {
  using enum nv::DataType;
  const auto is_float = [](nv::DataType type) {
    return type == kFLOAT || type == kHALF || type == kBF16;
  };
  if (layer.precision && (is_float(*layer.precision) || (layer.precision == kINT8 && options.int8)))
    options.layer_precisions[node] = element_of(*layer.precision);
  for (const auto& [index, type] : layer.output_types) {
    // Only the result is to be rounded, and not what leads to it.
    if (!is_float(type) || (type != kFLOAT && !is_last)) continue;
    std::vector<DataType>& types = options.layer_output_types[node];
    types.resize(layer.outputs.size(), DataType::f32);
    types[index] = element_of(type);
  }
}

}  // namespace

LoweredNetwork lower(const Definition& network, bool refittable) {
  using enum Translation::Purpose;
  if (network.refused_change) throw Error(*network.refused_change);
  if (network.layers.empty() && !network.parsed)
    throw Error("the network is empty", "add layers to it, or parse an ONNX model into it");
  if (!network.edited) return as_parsed(network);
  return Whole(network, refittable ? refittable_model : model).finish();
}

OnnxModel lower_network(const nv::INetworkDefinition& network, const nv::IBuilderConfig& config,
                        BuildOptions& options) {
  using enum nv::BuilderFlag;
  const auto has_any = [&](auto... flags) { return (config.getFlag(flags) || ...); };
  const LoweredNetwork lowered = lower(definition_of(network), allows_refit(config));
  if (const char* path = std::getenv("BURNISH_SAVE_NETWORK"); path != nullptr && *path != '\0')
    Whole(definition_of(network), Translation::Purpose::file).save(path);
  options.input_types = boundary_types(lowered.inputs);
  options.output_types = boundary_types(lowered.outputs);
  options.input_formats = boundary_formats(lowered.inputs);
  options.output_formats = boundary_formats(lowered.outputs);
  label_weights(definition_of(network), lowered, config, options);
  if (options.int8) options.scales = lowered.scales;
  if (has_any(kOBEY_PRECISION_CONSTRAINTS, kPREFER_PRECISION_CONSTRAINTS, kSTRICT_TYPES)) {
    std::set<const Layer*> seen;
    for (auto entry = lowered.nodes.rbegin(); entry != lowered.nodes.rend(); ++entry)
      add_precisions(*entry->first, entry->second, seen.insert(entry->first).second, options);
  }
  return lowered.model;
}

}  // namespace burnish::compat

bool nvinfer1::INetworkDefinition::saveAsOnnx(const char* path) const noexcept {
  using namespace burnish::compat;  // NOLINT(google-build-using-namespace)
  const Definition& self = definition_of(*this);
  return self.reporter().succeeds(
      [&] { Whole(self, Translation::Purpose::file).save(checked_name(path)); });
}
