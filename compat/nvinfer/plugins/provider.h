// A plugin that a program has added to a network, as an object.
#pragma once

#include "nvinfer/plugins/adapters.h"
#include "nvinfer/plugins/built_in.h"

namespace burnish::compat {

/// It holds a clone. Its node names it by a token, which an import turns back into a further clone.
/// An engine keeps what that one serializes, so the token matters only during a build.
class LayerPlugin {
 public:
  static constexpr const char* kTokenAttribute = "plugin_layer";
  /// Stands for the token in a network that is saved as ONNX.
  static constexpr const char* kStateAttribute = "plugin_state";

  /// Both throw an Error if it cannot be cloned.
  static std::shared_ptr<LayerPlugin> from(const nv::IPluginV2& plugin);
  static std::shared_ptr<LayerPlugin> from(nv::IPluginV3& plugin);
  ~LayerPlugin();

  /// Throws an Error if there is no name.
  void set_names(const char* given, const char* given_version, const char* given_space);
  std::unique_ptr<CustomOp> make_op(const OpNode& node) const;
  std::string state() const { return v2 ? state_of(*v2) : state_of(*v3); }

  std::string name;
  std::string version;
  std::string name_space;
  std::string identity;
  std::string token;
  int32_t output_count = 0;
  std::optional<BuiltInNode> built_in;
  /// It has one of these.
  V2Pointer v2;
  V3Pointer v3;
};

}  // namespace burnish::compat
