// The built-in plugins, as creators. What they make only holds fields: a layer of one becomes a
// node with those as attributes, and so the formula in src/onnx/tensorrt.
#pragma once

#include <map>

#include "nvinfer/plugins/fields.h"

namespace burnish::compat {

/// By identity.
const std::map<std::string, nv::IPluginCreatorInterface*>& built_in_creators();

struct BuiltInNode {
  std::vector<OpAttribute> attributes;
  int32_t output_count = 0;
};
/// Nothing unless the plugin is a built-in one.
std::optional<BuiltInNode> built_in_behind(const nv::IPluginV2& plugin);
std::optional<BuiltInNode> built_in_behind(const nv::IPluginV3& plugin);

struct BuiltInRow {
  const char* name;
  /// A digit for each version. After a bar come those that have the V3 interface.
  std::string_view versions;
  int32_t outputs;
  /// Names, with ":f" after one of floats and ":s" after one of text. The rest are integers.
  std::string fields;
};
std::span<const BuiltInRow> built_in_rows();

}  // namespace burnish::compat
