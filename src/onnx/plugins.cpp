// Nodes that are not ONNX's own.
#include <algorithm>

#include "onnx/arguments.h"
#include "onnx/scope.h"
#include "plugins/registry.h"
#include "support/log.h"

namespace burnish::onnx {
namespace {

decltype(OpAttribute::value) take_plugin_attribute(Node& node, const Attribute& attribute) {
  const auto& [name, reference, value] = attribute;
  using Texts = std::vector<std::string_view>;
  if (std::holds_alternative<int64_t>(value)) return std::vector{node.take<int64_t>(name)};
  if (std::holds_alternative<float>(value)) return std::vector{node.take<float>(name)};
  if (std::holds_alternative<Axes>(value)) return node.take<Axes>(name);
  if (std::holds_alternative<std::vector<float>>(value)) return node.take<std::vector<float>>(name);
  if (std::holds_alternative<std::string_view>(value))
    return std::string(node.take<std::string_view>(name));
  if (std::holds_alternative<Texts>(value))
    return map_items(node.take<Texts>(name), [](auto words) { return std::string(words); });
  if (!std::holds_alternative<TensorProto>(value)) {
    throw Error(text("its attribute '{}' is not numbers, strings or a tensor", name),
                "remove it, since no plugin can be given it");
  }
  const Tensor tensor = node.take<Tensor>(name);
  return OpAttribute::Array{tensor.type(), std::string(tensor.bytes().view())};
}

Outputs convert_users_plugin(Node& node, Builder& b) {
  const NodeProto& proto = node.proto();
  const std::string name(display_name(proto));
  PluginSite site{.node = {plugin_identity_of(proto), name, {}, node.output_count()},
                  .first_output = std::string(proto.outputs.empty() ? "" : proto.outputs[0]),
                  .saved = node.scope().source().saved_ops,
                  .to_save = node.scope().source().ops_to_save};
  site.node.warn = [name](const std::string& message) {
    log_at(Severity::warning, "node '{}': {}", name, message);
  };
  const std::vector<Value> inputs = node.inputs();
  const Axes shape_inputs = node.take<Axes>("tensorrt_plugin_shape_input_indices", {});
  for (int64_t i = 0; i < std::ssize(inputs); ++i) {
    if (std::ranges::count(shape_inputs, i) == 0) {
      site.inputs.push_back(inputs[i]);
    } else {
      site.shape_values.push_back(b.read_sizes(inputs[i]));
    }
  }
  if (site.inputs.empty() || site.shape_values.size() != shape_inputs.size())
    throw Error("its shape inputs must be some of its inputs, each named once, and not all");
  const std::vector<std::string_view> unread = node.unconsumed_attributes();
  for (const Attribute& attribute : proto.attributes) {
    if (std::ranges::count(unread, attribute.name) == 0) continue;
    site.node.attributes.push_back(
        {std::string(attribute.name), take_plugin_attribute(node, attribute)});
  }
  const std::vector<Value> outputs = call_plugin(std::move(site), b);
  return {outputs.begin(), outputs.end()};
}

}  // namespace

std::string plugin_identity_of(const NodeProto& node) {
  const auto attribute = [&](std::string_view name, std::string_view otherwise) {
    const auto found = std::ranges::find(node.attributes, name, &Attribute::name);
    const auto* value =
        found == node.attributes.end() ? nullptr : std::get_if<std::string_view>(&found->value);
    return std::string(value != nullptr ? *value : otherwise);
  };
  return plugin_identity(std::string(node.op_type), attribute("plugin_version", "1"),
                         attribute("plugin_namespace", ""));
}

bool has_users_plugin(const NodeProto& node) {
  return find_plugin(plugin_identity_of(node)) != nullptr;
}

const Operator* find_plugin_operator(const NodeProto& node) {
  static constexpr Operator kUsers{"plugin", 1, convert_users_plugin};
  if (has_users_plugin(node)) return &kUsers;
  // Where one of ONNX's own operators was not found, its opset is at fault.
  if (node.domain != "trt" &&
      std::ranges::binary_search(all_domains()[0].operators, node.op_type, {}, &Operator::name))
    return nullptr;
  const std::string identity = plugin_identity_of(node);
  for (const Operator& op : built_in_plugins()) {
    if (op.name == node.op_type &&
        plugin_identity(std::string(op.name), text("{}", op.since), "") == identity)
      return &op;
  }
  return nullptr;
}

}  // namespace burnish::onnx
