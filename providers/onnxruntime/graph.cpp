// Field numbers are those of onnx.proto.
#include "graph.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>

namespace burnish::provider {
namespace {

using Writer = protozero::pbf_writer;
using Infos = std::vector<const ort::ValueInfo*>;
constexpr int kStringType = 8;

Infos listed(const auto* whole, auto count, auto fill) {
  return ort::list_of<const ort::ValueInfo*>(whole, count, fill);
}

std::string name_of_value(const ort::ValueInfo* value) {
  return value != nullptr ? ort::GetValueInfoName(value) : "";
}

Declaration declare(const ort::ValueInfo* value) {
  constexpr int kTensorKind = 1;
  Declaration declared{name_of_value(value)};
  const ort::TypeInfo* type = nullptr;
  const ort::Owned<ort::Status, ort::ReleaseStatus> untyped(
      ort::GetValueInfoTypeInfo(value, &type));
  if (untyped || type == nullptr || ort::GetOnnxTypeFromTypeInfo(type) != kTensorKind)
    return declared;
  const ort::TensorType* tensor = ort::CastTypeInfoToTensorInfo(type);
  ort::TensorShape shape = ort::shape_of(tensor);
  declared.type = shape.type;
  // Before 1.24, a scalar looks the same as a tensor of unknown rank.
  if (ort::tables.release < 24 ? shape.dims.empty() : !ort::TensorTypeAndShape_HasShape(tensor))
    return declared;
  declared.shape = std::move(shape.dims);
  for (const char* name :
       ort::list_of<const char*>(tensor, ort::GetDimensionsCount, ort::GetSymbolicDimensions))
    declared.size_names.emplace_back(name != nullptr ? name : "");
  return declared;
}

// A nested writer drops a message that is empty, but the shape of a scalar is one.
std::string value_message(const Declaration& value) {
  std::string tensor;
  Writer(tensor).add_int32(1, value.type);
  if (value.shape) {
    std::string shape;
    for (size_t axis = 0; axis < value.shape->size(); ++axis) {
      std::string size;
      if ((*value.shape)[axis] >= 0) {
        Writer(size).add_int64(1, (*value.shape)[axis]);
      } else if (axis < value.size_names.size()) {
        Writer(size).add_string(2, value.size_names[axis]);
      }
      Writer(shape).add_message(1, size);
    }
    Writer(tensor).add_message(2, shape);
  }
  std::string type;
  Writer(type).add_message(1, tensor);
  std::string message;
  Writer(message).add_string(1, value.name);
  if (value.type != 0) Writer(message).add_message(2, type);
  return message;
}

/// Its data is added to `weights`, under `location`; or with no `weights`, is in the message.
std::string tensor_message(const ort::Value* tensor, const std::string& name,
                           Weights* weights = nullptr, const std::string& location = {}) {
  const ort::TensorShape shape = ort::shape_of(tensor);
  if (shape.type == kStringType) throw Error("it has a constant of strings");
  const std::span data(static_cast<const std::byte*>(ort::GetTensorData(tensor)),
                       ort::GetTensorSizeInBytes(tensor));
  std::string message;
  Writer writer(message);
  for (const int64_t size : shape.dims) writer.add_int64(1, size);
  writer.add_int32(2, shape.type);
  writer.add_string(8, name);
  if (weights == nullptr) {
    writer.add_bytes(9, reinterpret_cast<const char*>(data.data()), data.size());
    return message;
  }
  (*weights)[location] = data;
  std::string entry;
  Writer(entry).add_string(1, "location");
  Writer(entry).add_string(2, location);
  writer.add_message(13, entry);
  writer.add_int32(14, 1);
  return message;
}

std::string attribute_bytes(const ort::Attribute* attribute, ort::AttributeKind kind) {
  // The first call only gives the size, and fails unless that is 0.
  size_t size = 0;
  ort::ReleaseStatus(ort::ReadOpAttr(attribute, kind, nullptr, 0, &size));
  std::string bytes(size, '\0');
  if (size > 0) ort::raise(ort::ReadOpAttr(attribute, kind, bytes.data(), size, &size));
  return bytes;
}

template <class T>
void add_numbers(const std::string& bytes, Writer& writer, void (Writer::*add)(uint32_t, T),
                 uint32_t field) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(T)) {
    T number{};
    bytes.copy(reinterpret_cast<char*>(&number), sizeof(T), at);
    (writer.*add)(field, number);
  }
}

std::string attribute_message(const ort::Attribute* attribute, ort::AttributeKind kind) {
  using enum ort::AttributeKind;
  const std::string name = ort::OpAttr_GetName(attribute);
  std::string message;
  Writer writer(message);
  writer.add_string(1, name);
  const auto start = [&](int onnx_kind) {
    writer.add_int32(20, onnx_kind);
    return attribute_bytes(attribute, kind);
  };
  if (kind == real) {
    add_numbers(start(1), writer, &Writer::add_float, 2);
  } else if (kind == integer) {
    add_numbers(start(2), writer, &Writer::add_int64, 3);
  } else if (kind == text) {
    writer.add_string(4, start(3));
  } else if (kind == reals) {
    add_numbers(start(6), writer, &Writer::add_float, 7);
  } else if (kind == integers) {
    add_numbers(start(7), writer, &Writer::add_int64, 8);
  } else if (kind == texts) {
    const std::string all = start(8);
    for (size_t at = 0; at < all.size(); at += std::string_view(&all[at]).size() + 1)
      writer.add_string(9, &all[at]);
  } else if (kind == tensor) {
    const ort::Owned<ort::Value, ort::ReleaseValue> value(
        ort::OpAttr_GetTensorAttributeAsOrtValue(attribute));
    writer.add_message(5, tensor_message(value.get(), name));
  } else {
    throw Error("onnxruntime does not let providers read its attribute '" + name + "'");
  }
  return message;
}

std::vector<const ort::Node*> nodes_of(const ort::Graph* graph) {
  return ort::list_of<const ort::Node*>(graph, ort::Graph_GetNumNodes, ort::Graph_GetNodes);
}

std::string node_message(const ort::Node* node, Weights& weights, size_t& weight_count);

std::string body_message(const ort::Graph* body, Weights& weights, size_t& weight_count) {
  std::string message;
  Writer writer(message);
  for (const ort::Node* node : nodes_of(body))
    writer.add_message(1, node_message(node, weights, weight_count));
  for (const auto* value :
       listed(body, ort::Graph_GetNumInitializers, ort::Graph_GetInitializers)) {
    if (ort::ValueInfo_IsFromOuterScope(value)) continue;
    writer.add_message(
        5, tensor_message(ort::ValueInfo_GetInitializerValue(value), name_of_value(value), &weights,
                          "body/" + std::to_string(weight_count++)));
  }
  for (const auto* value : listed(body, ort::Graph_GetNumInputs, ort::Graph_GetInputs))
    writer.add_message(11, value_message(declare(value)));
  for (const auto* value : listed(body, ort::Graph_GetNumOutputs, ort::Graph_GetOutputs))
    writer.add_message(12, value_message(declare(value)));
  return message;
}

std::string node_message(const ort::Node* node, Weights& weights, size_t& weight_count) {
  std::string message;
  Writer writer(message);
  for (const auto* input : listed(node, ort::Node_GetNumInputs, ort::Node_GetInputs))
    writer.add_string(1, name_of_value(input));
  for (const auto* output : listed(node, ort::Node_GetNumOutputs, ort::Node_GetOutputs))
    writer.add_string(2, name_of_value(output));
  writer.add_string(3, ort::Node_GetName(node));
  writer.add_string(4, ort::Node_GetOperatorType(node));
  writer.add_string(7, ort::Node_GetDomain(node));
  // In order, since the engine cache knows a graph by its bytes.
  std::set<std::string> attributes;
  for (const auto* attribute : ort::list_of<const ort::Attribute*>(node, ort::Node_GetNumAttributes,
                                                                   ort::Node_GetAttributes)) {
    const ort::AttributeKind kind = ort::OpAttr_GetType(attribute);
    if (kind != ort::AttributeKind::graph) attributes.insert(attribute_message(attribute, kind));
  }
  for (const std::string& attribute : attributes) writer.add_message(5, attribute);
  std::vector<const ort::Graph*> bodies(ort::Node_GetNumSubgraphs(node));
  std::vector<const char*> names(bodies.size());
  if (!bodies.empty()) ort::Node_GetSubgraphs(node, bodies.data(), bodies.size(), names.data());
  std::map<std::string, const ort::Graph*> bodies_by_name;
  for (size_t i = 0; i < bodies.size(); ++i) bodies_by_name[names[i]] = bodies[i];
  for (const auto& [name, body] : bodies_by_name) {
    std::string attribute;
    Writer(attribute).add_string(1, name);
    Writer(attribute).add_message(6, body_message(body, weights, weight_count));
    writer.add_message(5, attribute);
  }
  return message;
}

std::string opset_fields(const ort::Graph* graph) {
  std::vector<const char*> domains(ort::Graph_GetNumOperatorSets(graph));
  std::vector<int64_t> versions(domains.size());
  ort::Graph_GetOperatorSets(graph, domains.data(), versions.data(), domains.size());
  std::string fields;
  for (size_t i = 0; i < domains.size(); ++i) {
    std::string opset;
    Writer(opset).add_string(1, domains[i]);
    Writer(opset).add_int64(2, versions[i]);
    Writer(fields).add_message(8, opset);
  }
  return fields;
}

}  // namespace

Graph::Graph(const ort::Graph* graph)
    : is_nested(ort::Graph_GetParentNode(graph) != nullptr), opsets(opset_fields(graph)) {
  const auto meet = [&](const Infos& infos, std::vector<std::string>& names) {
    for (const ort::ValueInfo* info : infos) {
      const std::string name = name_of_value(info);
      if (name.empty()) continue;
      names.push_back(name);
      if (values.contains(name)) continue;
      values[name] = declare(info);
      is_nested = is_nested || ort::ValueInfo_IsFromOuterScope(info);
      if (ort::ValueInfo_IsConstantInitializer(info))
        constants[name] = ort::ValueInfo_GetInitializerValue(info);
    }
  };
  size_t weight_count = 0;
  for (const ort::Node* handle : nodes_of(graph)) {
    Node& node = nodes.emplace_back(
        Node{handle, ort::Node_GetName(handle), ort::Node_GetOperatorType(handle)});
    meet(listed(handle, ort::Node_GetNumInputs, ort::Node_GetInputs), node.inputs);
    meet(listed(handle, ort::Node_GetNumImplicitInputs, ort::Node_GetImplicitInputs), node.inputs);
    meet(listed(handle, ort::Node_GetNumOutputs, ort::Node_GetOutputs), node.outputs);
    if (node.name.empty() && !node.outputs.empty()) node.name = node.outputs[0];
    const char* taker = ort::Node_GetEpName(handle);
    node.is_taken = taker != nullptr && *taker != '\0';
    try {
      node.message = node_message(handle, node.weights, weight_count);
    } catch (const Error& error) {
      node.obstacle = error.cause();
    }
  }
  for (const auto* output : listed(graph, ort::Graph_GetNumOutputs, ort::Graph_GetOutputs))
    outputs.insert(name_of_value(output));
}

std::vector<Declaration> Graph::inputs_of(const Group& group) const {
  std::vector<Declaration> inputs;
  std::set<std::string_view> seen;
  for (const size_t position : group) {
    for (const std::string& name : nodes[position].inputs) {
      if (!constants.contains(name) && seen.insert(name).second) inputs.push_back(values.at(name));
    }
    seen.insert(nodes[position].outputs.begin(), nodes[position].outputs.end());
  }
  return inputs;
}

std::vector<Declaration> Graph::outputs_of(const Group& group) const {
  std::set<std::string_view> wanted(outputs.begin(), outputs.end());
  for (size_t position = group.front(); position < nodes.size(); ++position) {
    if (!std::ranges::binary_search(group, position))
      wanted.insert(nodes[position].inputs.begin(), nodes[position].inputs.end());
  }
  std::vector<Declaration> given;
  for (const size_t position : group) {
    for (const std::string& name : nodes[position].outputs) {
      if (wanted.contains(name)) given.push_back(values.at(name));
    }
  }
  return given;
}

Fragment::Fragment(const Graph& graph, const Group& group, std::span<const Declaration> outputs)
    : opsets_(graph.opsets) {
  Writer writer(body_);
  for (const size_t position : group) {
    const Node& node = graph.nodes[position];
    writer.add_message(1, node.message);
    weights_.insert(node.weights.begin(), node.weights.end());
    for (const std::string& name : node.inputs) {
      const auto constant = graph.constants.find(name);
      const std::string location = "main/" + name;
      if (constant != graph.constants.end() && !weights_.contains(location))
        writer.add_message(5, tensor_message(constant->second, name, &weights_, location));
    }
  }
  for (const Declaration& output : outputs) writer.add_message(12, value_message(output));
  if (!outputs.empty()) return;
  const Declaration nothing{"(nothing)", static_cast<int>(DataType::f32), Dims{0}};
  std::string empty;
  Writer(empty).add_int64(1, 0);
  Writer(empty).add_int32(2, nothing.type);
  Writer(empty).add_string(8, nothing.name);
  writer.add_message(5, empty);
  writer.add_message(12, value_message(nothing));
}

void Fragment::copy_weights() {
  auto copies = std::make_shared<std::vector<std::vector<std::byte>>>();
  for (auto& [location, bytes] : weights_) bytes = copies->emplace_back(bytes.begin(), bytes.end());
  owner_ = std::move(copies);
}

ModelInMemory Fragment::with_inputs(std::span<const Declaration> inputs) const {
  std::string graph = body_;
  for (const Declaration& input : inputs) Writer(graph).add_message(11, value_message(input));
  ModelInMemory model{opsets_, weights_, owner_};
  Writer(model.onnx).add_message(7, graph);
  return model;
}

}  // namespace burnish::provider
