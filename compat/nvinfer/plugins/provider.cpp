#include "nvinfer/plugins/provider.h"

#include <algorithm>
#include <mutex>
#include <random>

#include "nvinfer/plugins/registry.h"

namespace burnish::compat {
namespace {

const std::string* text_attribute(const OpNode& node, const char* name) {
  const auto found = std::ranges::find(node.attributes, name, &OpAttribute::name);
  return found != node.attributes.end() ? std::get_if<std::string>(&found->value) : nullptr;
}

class Provider final : public OpProvider {
 public:
  static Provider& get() {
    static auto* const kOnly = new Provider;
    return *kOnly;
  }

  // As in TensorRT, a network can be built before its plugin has a creator.
  bool provides(const std::string& identity) const override {
    if (find_creator(identity)) return true;
    const std::scoped_lock lock(mutex_);
    return std::ranges::any_of(
        layers_, [&](const auto& entry) { return entry.second.identity == identity; });
  }

  std::unique_ptr<CustomOp> create(const OpNode& node) const override {
    if (node.state) return from_creator(node, require_creator(node.identity, *node.state));
    if (const std::string* token = text_attribute(node, LayerPlugin::kTokenAttribute))
      return layer_named(*token)->make_op(node);
    if (const std::string* state = text_attribute(node, LayerPlugin::kStateAttribute)) {
      if (require_creator(node.identity, *state).v2() != nullptr)
        return make_v2_op(node, restore_v2(node.identity, node.name, *state));
      return make_v3_op(node, restore_v3(node.identity, node.name, *state));
    }
    if (const auto found = find_creator(node.identity)) return from_creator(node, *found);
    throw Error("no creator is registered for the plugin " + node.identity,
                "register it, or load its library");
  }

  void adopt_library(void* handle) override { adopt_creators(handle); }

  std::shared_ptr<LayerPlugin> add(std::shared_ptr<LayerPlugin> layer) {
    // Random, so that one in an engine's model can never name a layer of another process.
    std::random_device random;
    for (int part = 0; part < 4; ++part) layer->token += std::to_string(random());
    const std::scoped_lock lock(mutex_);
    layers_[layer->token] = {layer->identity, layer};
    return layer;
  }

  void remove(const std::string& token) {
    const std::scoped_lock lock(mutex_);
    layers_.erase(token);
  }

 private:
  struct Entry {
    std::string identity;
    std::weak_ptr<LayerPlugin> layer;
  };

  Provider() { add_op_provider(*this); }

  static std::unique_ptr<CustomOp> from_creator(const OpNode& node, const Registered& found) {
    return found.v2() != nullptr ? make_v2_op(node, *found.v2()) : make_v3_op(node, *found.v3());
  }

  std::shared_ptr<LayerPlugin> layer_named(const std::string& token) const {
    const std::scoped_lock lock(mutex_);
    if (const auto found = layers_.find(token); found != layers_.end()) {
      if (auto layer = found->second.layer.lock()) return layer;
    }
    throw Error("its plugin belonged to a network that is gone, and no build has serialized it",
                "where inputs decide the network's structure, make them constants");
  }

  mutable std::mutex mutex_;
  std::map<std::string, Entry> layers_;
};

template <class Pointer>
Pointer checked_clone(Pointer clone) {
  if (!clone) throw Error("the plugin gave nothing from clone", "have it give a new plugin");
  return clone;
}

}  // namespace

OpProvider& plugin_provider() { return Provider::get(); }

void PluginOp::check(int32_t status, const std::string& function) const {
  if (status == 0) return;
  throw Error("the plugin " + identity_ + " of layer '" + layer_ + "' failed in " + function +
                  ", with status " + std::to_string(status),
              "see what the plugin has logged, and give it inputs that it takes");
}

size_t checked_size(size_t bytes, const char* function) {
  constexpr size_t kMost = size_t{1} << 48U;
  if (bytes <= kMost) return bytes;
  throw Error(std::string("a plugin gave no real size from ") + function, "correct the plugin");
}

int32_t checked_output_count(int32_t count) {
  constexpr int32_t kMost = 1 << 16;
  if (count >= 1 && count <= kMost) return count;
  throw Error("its plugin has " + std::to_string(count) + " outputs", "correct the plugin");
}

void check_v3_version(const nv::IVersionedInterface& code) {
  if (!code.hasDims32()) return;
  throw Error("a V3 plugin was compiled for TensorRT 8, which has none",
              "compile it without --api=8");
}

std::shared_ptr<LayerPlugin> LayerPlugin::from(const nv::IPluginV2& plugin) {
  auto layer = std::make_shared<LayerPlugin>();
  layer->v2 = checked_clone(V2Pointer(plugin.clone()));
  layer->set_names(plugin.getPluginType(), plugin.getPluginVersion(), plugin.getPluginNamespace());
  layer->output_count = checked_output_count(plugin.getNbOutputs());
  // The clone may point to the original's copy of the text, which may go.
  layer->v2->setPluginNamespace(lasting_text(layer->name_space));
  layer->built_in = built_in_behind(plugin);
  return layer->built_in ? layer : Provider::get().add(layer);
}

std::shared_ptr<LayerPlugin> LayerPlugin::from(nv::IPluginV3& plugin) {
  using enum nv::PluginCapabilityType;
  check_v3_version(plugin);
  auto layer = std::make_shared<LayerPlugin>();
  layer->v3 = checked_clone(V3Pointer(plugin.clone()));
  const auto& core = capability_of<nv::IPluginV3OneCore>(plugin, kCORE);
  layer->set_names(core.getPluginName(), core.getPluginVersion(), core.getPluginNamespace());
  layer->built_in = built_in_behind(plugin);
  layer->output_count = checked_output_count(
      layer->built_in ? layer->built_in->output_count
                      : capability_of<nv::IPluginV3OneBuild>(plugin, kBUILD).getNbOutputs());
  return layer->built_in ? layer : Provider::get().add(layer);
}

void LayerPlugin::set_names(const char* given, const char* given_version, const char* given_space) {
  identity = identity_from(given, given_version, given_space);
  name = given;
  version = given_version != nullptr ? given_version : "";
  name_space = given_space != nullptr ? given_space : "";
}

LayerPlugin::~LayerPlugin() { Provider::get().remove(token); }

std::unique_ptr<CustomOp> LayerPlugin::make_op(const OpNode& node) const {
  if (v2) return make_v2_op(node, checked_clone(V2Pointer(v2->clone())));
  return make_v3_op(node, checked_clone(V3Pointer(v3->clone())));
}

}  // namespace burnish::compat

/// How the loader of plugin libraries reaches the registry, even from the tool's own copy of the
/// core.
extern "C" BURNISH_API burnish::OpProvider* burnish_op_provider(const char* version) {
  return burnish::version() == version ? &burnish::compat::plugin_provider() : nullptr;
}
