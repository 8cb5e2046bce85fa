// Plugin layers. Each becomes one node, in a domain in which none of ONNX's own operators lies.
#include "nvinfer/network/emitter.h"
#include "nvinfer/plugins/provider.h"

namespace burnish::compat {
namespace {

constexpr const char* kPluginDomain = "trt.plugins";

struct PluginAttachment {
  std::shared_ptr<LayerPlugin> plugin;
  /// They follow the other inputs.
  size_t shape_input_count = 0;
};

const PluginAttachment& attachment_of(const Layer& layer) {
  return *static_cast<const PluginAttachment*>(layer.attachment.get());
}

Attributes built_in_attributes(const BuiltInNode& node) {
  Attributes all;
  for (const auto& [name, value] : node.attributes) {
    if (const auto* integers = std::get_if<Dims>(&value)) all[name] = *integers;
    if (const auto* floats = std::get_if<std::vector<float>>(&value)) all[name] = *floats;
    if (const auto* words = std::get_if<std::string>(&value)) all[name] = *words;
  }
  return all;
}

Attributes plugin_attributes(const LayerPlugin& plugin, bool outlasts_network) {
  Attributes all;
  if (plugin.built_in) {
    all = built_in_attributes(*plugin.built_in);
  } else {
    all["plugin_namespace"] = plugin.name_space;
    all[outlasts_network ? LayerPlugin::kStateAttribute : LayerPlugin::kTokenAttribute] =
        outlasts_network ? plugin.state() : plugin.token;
  }
  all["plugin_version"] = plugin.version;
  return all;
}

template <class Interface>
Terms lower_plugin(Emitter& c, const Interface& /*layer*/) {
  const auto& [plugin, shape_input_count] = attachment_of(c.layer());
  Terms inputs = c.inputs();
  Attributes attributes =
      plugin_attributes(*plugin, c.translation().purpose() == Translation::Purpose::file);
  const size_t data_count = inputs.size() - shape_input_count;
  for (size_t i = 0; i < data_count; ++i) inputs[i] = c.with_batch(inputs[i]);
  if (shape_input_count > 0) {
    const Dims all = axes_up_to(std::ssize(inputs));
    attributes["tensorrt_plugin_shape_input_indices"] =
        Dims(all.begin() + static_cast<int64_t>(data_count), all.end());
  }
  return c.emit_all(plugin->name, inputs, std::move(attributes), plugin->output_count,
                    kPluginDomain);
}

template <class Interface, class Plugin>
Interface* add_plugin_layer(nv::INetworkDefinition& network, LayerKind kind,
                            const std::vector<nv::ITensor*>& inputs, size_t shape_input_count,
                            Plugin& given) {
  Definition& definition = definition_of(network);
  const auto plugin = definition.reporter().attempt<std::shared_ptr<LayerPlugin>>(nullptr, [&] {
    if (inputs.size() == shape_input_count) throw Error("a plugin needs at least one input");
    return LayerPlugin::from(given);
  });
  if (!plugin) return nullptr;
  kind.outputs = plugin->output_count;
  for (size_t i = inputs.size() - shape_input_count; i < std::min<size_t>(inputs.size(), 32); ++i)
    kind.shape_inputs |= 1U << i;
  return add_layer<lower_plugin<Interface>>(network, kind, inputs, [&](Interface& layer) {
    layer.implementation().attachment =
        std::make_shared<PluginAttachment>(PluginAttachment{plugin, shape_input_count});
  });
}

/// The plugin of a parsed node is made only by a build, so this has just the node's operator.
class ParsedPlugin final : public nv::IPluginV3, public nv::IPluginV3OneCore {
 public:
  explicit ParsedPlugin(std::string name) : name_(std::move(name)) {}
  nv::IPluginCapability* getCapabilityInterface(nv::PluginCapabilityType type) noexcept override {
    return type == nv::PluginCapabilityType::kCORE ? this : nullptr;
  }
  nv::IPluginV3* clone() noexcept override { return new ParsedPlugin(name_); }
  const char* getPluginName() const noexcept override { return name_.c_str(); }
  const char* getPluginVersion() const noexcept override { return ""; }
  const char* getPluginNamespace() const noexcept override { return ""; }

 private:
  std::string name_;
};

nv::IPluginV3* v3_plugin_of(Layer& layer) {
  if (!layer.node) return attachment_of(layer).plugin->v3.get();
  if (!layer.attachment) {
    layer.attachment =
        std::make_shared<ParsedPlugin>(layer.network.parsed.value().nodes()[*layer.node].op_type);
  }
  return static_cast<ParsedPlugin*>(layer.attachment.get());
}

}  // namespace
}  // namespace burnish::compat

namespace nvinfer1 {

namespace compat = burnish::compat;

IPluginV2Layer* INetworkDefinition::addPluginV2(ITensor* const* inputs, int32_t count,
                                                IPluginV2& plugin) noexcept {
  return compat::add_plugin_layer<IPluginV2Layer>(*this, {LayerType::kPLUGIN_V2, "PluginV2"},
                                                  compat::tensors_in(inputs, count), 0, plugin);
}

IPluginV3Layer* INetworkDefinition::addPluginV3(ITensor* const* inputs, int32_t count,
                                                ITensor* const* shapeInputs, int32_t shapeCount,
                                                IPluginV3& plugin) noexcept {
  std::vector<ITensor*> all = compat::tensors_in(inputs, count);
  const size_t data_count = all.size();
  if (shapeCount > 0) {
    for (ITensor* sizes : compat::tensors_in(shapeInputs, shapeCount)) all.push_back(sizes);
  }
  return compat::add_plugin_layer<IPluginV3Layer>(*this, {LayerType::kPLUGIN_V3, "PluginV3"}, all,
                                                  all.size() - data_count, plugin);
}

IPluginV2& IPluginV2Layer::getPlugin() noexcept {
  return *compat::attachment_of(implementation()).plugin->v2;
}
IPluginV3& IPluginV3Layer::getPlugin() noexcept { return *compat::v3_plugin_of(implementation()); }

}  // namespace nvinfer1
