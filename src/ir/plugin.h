// The plugins that this process has loaded, and calls to them.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "burnish/plugin.h"
#include "ir/ops.h"

namespace burnish {

/// How messages and engine files name a plugin: "Name (version 1)".
std::string plugin_identity(std::string_view name, std::string_view version,
                            std::string_view name_space);
/// Null if no library has given it.
const BurnishPlugin* find_plugin(const std::string& identity);

struct PluginAttribute {
  std::string name;
  std::variant<std::vector<int64_t>, std::vector<float>, std::string> value;
};

/// A plugin with the attributes of one node. It lasts as long as the process.
struct PluginInstance {
  std::string identity;
  /// What a PluginCall knows it by.
  std::string key;
  const BurnishPlugin* plugin = nullptr;
  std::vector<PluginAttribute> values;
  std::vector<BurnishAttribute> attributes;
};
const PluginInstance& instantiate_plugin(const std::string& identity,
                                         std::vector<PluginAttribute> attributes);
const PluginInstance& instance_of(const PluginCall& call);
void require_cpu_function(const PluginInstance& instance);

/// The room that an output takes in the result of a call with several.
Size packed_bytes(DataType type, const Shape& shape);

struct PluginInput {
  DataType type = DataType::f32;
  Dims shape;
  const void* data = nullptr;
};

/// Runs the CUDA function on `stream`, or the CPU function if no stream is given.
void run_plugin(const PluginCall& call, std::span<const PluginInput> inputs, void* result,
                std::span<const int64_t> symbols, std::optional<void*> stream);

}  // namespace burnish
