// What the adapters ask of the registry.
#pragma once

#include "burnish/custom_op.h"
#include "nvinfer/common.h"

namespace burnish::compat {

/// Null if the creator is of the other kind.
BURNISH_API nv::IPluginCreator* as_v2_creator(nv::IPluginCreatorInterface* creator);
BURNISH_API nv::IPluginCreatorV3One* as_v3_creator(nv::IPluginCreatorInterface* creator);

struct Registered {
  nv::IPluginCreatorInterface* creator = nullptr;
  const char* name_space = "";

  nv::IPluginCreator* v2() const { return as_v2_creator(creator); }
  nv::IPluginCreatorV3One* v3() const { return as_v3_creator(creator); }
};

/// A creator that a program has registered, so not a built-in one.
std::optional<Registered> find_creator(const std::string& identity);
/// The same, or an Error unless it is of the kind that saved `state`.
Registered require_creator(const std::string& identity, std::string_view state);

/// A copy that lasts as long as the process, since plugins keep the names that they are given.
BURNISH_API const char* lasting_text(const std::string& words);
/// `plugin_identity`, for which a null version or namespace is an empty one.
std::string identity_from(const char* name, const char* version, const char* name_space);
/// Throws an Error if the library's own list cannot be registered.
void adopt_creators(void* library);
/// Makes the operators of every creator and plugin layer. The core has it once this returns.
OpProvider& plugin_provider();
/// For messages that belong to no builder or runtime.
BURNISH_API Reporter plugin_reporter();

}  // namespace burnish::compat
