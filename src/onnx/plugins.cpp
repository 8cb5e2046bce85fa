#include "onnx/plugins.h"

#include <algorithm>

namespace burnish::onnx {
namespace {

std::string_view text_attribute(const NodeProto& node, std::string_view name,
                                std::string_view otherwise) {
  const auto found = std::ranges::find(node.attributes, name, &Attribute::name);
  const auto* value =
      found == node.attributes.end() ? nullptr : std::get_if<std::string_view>(&found->value);
  return value != nullptr ? *value : otherwise;
}

}  // namespace

const Operator* find_plugin_operator(const NodeProto& node) {
  if (text_attribute(node, "plugin_version", "1") != "1" ||
      !text_attribute(node, "plugin_namespace", "").empty()) {
    return nullptr;
  }
  const auto found = std::ranges::find(built_in_plugins(), node.op_type, &Operator::name);
  return found == built_in_plugins().end() ? nullptr : &*found;
}

}  // namespace burnish::onnx
