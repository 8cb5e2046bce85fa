// TensorRT's plugins as CustomOps. They go through its life cycle: a build asks one object for
// shapes and formats, configures it and serializes it. What runs is always made from those bytes.
#pragma once

#include "burnish/custom_op.h"
#include "nvinfer/plugins/surroundings.h"

namespace burnish::compat {

struct DestroyPlugin {
  void operator()(nv::IPluginV2* plugin) const { plugin->destroy(); }
};
using V2Pointer = std::unique_ptr<nv::IPluginV2, DestroyPlugin>;
using V3Pointer = std::unique_ptr<nv::IPluginV3>;

class PluginOp : public CustomOp {
 public:
  /// `code` is a plugin or its creator.
  PluginOp(const OpNode& node, const void* code)
      : identity_(node.identity), layer_(node.name), code_(code) {}

  bool is_pure() const override { return false; }
  std::optional<Error> refusal(bool on_gpu) const override {
    return on_gpu ? std::nullopt : code_.refusal_of_host(identity_);
  }

  /// Throws an Error that names the function, unless `status` is 0.
  void check(int32_t status, const std::string& function) const;
  /// The same, unless it has `made` something.
  template <class Pointer>
  Pointer require(Pointer made, const std::string& function) const {
    if (made) return made;
    throw Error("the plugin " + identity_ + " gave nothing from " + function,
                "see what the plugin has logged, and give it fields that it takes");
  }

 protected:
  std::string identity_;
  std::string layer_;
  PluginCode code_;
};

/// No real size is this, so it says that a plugin has failed to give one.
constexpr size_t kNoSize = SIZE_MAX;
/// Throws an Error if it is more than any memory holds.
size_t checked_size(size_t bytes, const char* function);
/// Throws an Error unless a node can have that many.
int32_t checked_output_count(int32_t count);

/// Throws an Error if a V3 plugin, or its creator, was compiled for TensorRT 8.
void check_v3_version(const nv::IVersionedInterface& code);

/// A state begins with one of these, for the interface that saved it.
constexpr char kV2State = '2';
constexpr char kV3State = '3';

// The plugin to build from comes from the creator and the node's attributes, or is given. It is
// left out if the node has a state.
std::unique_ptr<CustomOp> make_v2_op(const OpNode& node, nv::IPluginCreator& creator);
std::unique_ptr<CustomOp> make_v2_op(const OpNode& node, V2Pointer plugin);
std::unique_ptr<CustomOp> make_v3_op(const OpNode& node, nv::IPluginCreatorV3One& creator);
std::unique_ptr<CustomOp> make_v3_op(const OpNode& node, std::shared_ptr<nv::IPluginV3> plugin);

/// The state of a plugin as it stands, and a plugin from one.
BURNISH_API std::string state_of(nv::IPluginV2& plugin);
std::string state_of(nv::IPluginV3& plugin, int32_t tactic = 0);
V2Pointer restore_v2(const std::string& identity, const std::string& layer, std::string_view state);
std::shared_ptr<nv::IPluginV3> restore_v3(const std::string& identity, const std::string& layer,
                                          std::string_view state);

/// Throws an Error if the plugin lacks it.
template <class Capability>
Capability& capability_of(nv::IPluginV3& plugin, nv::PluginCapabilityType type) {
  // Programs are built without run-time type information too, so there is no dynamic_cast.
  if (auto* found = plugin.getCapabilityInterface(type)) return static_cast<Capability&>(*found);
  throw Error("its plugin lacks a capability that is needed here",
              "have getCapabilityInterface give kCORE, kRUNTIME and, during a build, kBUILD");
}

}  // namespace burnish::compat
