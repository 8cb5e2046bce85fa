// The field numbers are those of onnx.proto.
#include "onnx/proto.h"

#include "onnx/wire.h"

namespace burnish::onnx {
namespace {

constexpr int kDeepestNesting = 64;

void check_depth(int depth) {
  if (depth > kDeepestNesting) throw Error(text("it nests more than {} deep", kDeepestNesting));
}

std::string_view domain_name(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

TensorProto parse_tensor(std::string_view message) {
  TensorProto tensor{{}, message};
  for (Fields field(message); field.next();) {
    if (field.tag() == 8) tensor.name = field.bytes();
  }
  return tensor;
}

TensorProto parse_sparse_tensor(std::string_view message) {
  TensorProto tensor{{}, message, true};
  for (Fields field(message); field.next();) {
    if (field.tag() == 1) tensor.name = parse_tensor(field.bytes()).name;
  }
  return tensor;
}

std::vector<Dimension> parse_shape(std::string_view message) {
  std::vector<Dimension> shape;
  for (Fields entry(message); entry.next();) {
    if (entry.tag() != 1) continue;
    Dimension& dimension = shape.emplace_back();
    for (Fields field(entry.bytes()); field.next();) {
      if (field.tag() == 1) {
        dimension.value = field.integer();
      } else if (field.tag() == 2) {
        dimension.name = field.bytes();
      }
    }
    if (dimension.value && *dimension.value < 0) dimension.value.reset();
  }
  return shape;
}

void parse_type(std::string_view message, ValueInfo& info, int depth) {
  using enum ValueInfo::Kind;
  check_depth(depth);
  for (Fields type(message); type.next();) {
    const uint32_t tag = type.tag();
    if (tag == 6) continue;
    if (depth == 0)
      info.kind = tag == 1 ? tensor : tag == 4 ? sequence : tag == 9 ? optional : other;
    if (tag != 1 && tag != 4 && tag != 9) continue;
    for (Fields field(type.bytes()); field.next();) {
      if (tag != 1 && field.tag() == 1) {
        parse_type(field.bytes(), info, depth + 1);
      } else if (field.tag() == 1) {
        info.element_type = field.integer();
      } else if (field.tag() == 2) {
        info.shape = parse_shape(field.bytes());
      }
    }
  }
}

ValueInfo parse_value_info(std::string_view message) {
  ValueInfo info;
  for (Fields field(message); field.next();) {
    if (field.tag() == 1) {
      info.name = field.bytes();
    } else if (field.tag() == 2) {
      parse_type(field.bytes(), info, 0);
    }
  }
  return info;
}

Graph parse_graph(std::string_view message, int depth);

Attribute parse_attribute(std::string_view message, int depth) {
  Attribute attribute;
  std::vector<float> floats;
  std::vector<int64_t> integers;
  std::vector<std::string_view> strings;
  int64_t kind = 0;
  for (Fields field(message); field.next();) {
    switch (field.tag()) {
      case 1: attribute.name = field.bytes(); break;
      case 2: attribute.value = field.real(); break;
      case 3: attribute.value = field.integer(); break;
      case 4: attribute.value = field.bytes(); break;
      case 5: attribute.value = parse_tensor(field.bytes()); break;
      case 6:
        attribute.value = std::make_shared<const Graph>(parse_graph(field.bytes(), depth + 1));
        break;
      case 7: field.append(floats); break;
      case 8: field.append(integers); break;
      case 9: strings.push_back(field.bytes()); break;
      case 14: parse_type(field.bytes(), attribute.value.emplace<ValueInfo>(), 0); break;
      case 20: kind = field.integer(); break;
      case 21: attribute.reference = field.bytes(); break;
      case 22: attribute.value = parse_sparse_tensor(field.bytes()); break;
      default: break;
    }
  }
  if (kind == 6 || !floats.empty()) attribute.value = std::move(floats);
  if (kind == 7 || !integers.empty()) attribute.value = std::move(integers);
  if (kind == 8 || !strings.empty()) attribute.value = std::move(strings);
  // Some writers leave out a value that is the default of its kind.
  if (attribute.value.index() == 0 && kind == 1) attribute.value = 0.0F;
  if (attribute.value.index() == 0 && kind == 2) attribute.value = int64_t{0};
  if (attribute.value.index() == 0 && kind == 3) attribute.value = std::string_view();
  return attribute;
}

NodeProto parse_node(std::string_view message, int depth) {
  NodeProto node;
  for (Fields field(message); field.next();) {
    switch (field.tag()) {
      case 1: node.inputs.push_back(field.bytes()); break;
      case 2: node.outputs.push_back(field.bytes()); break;
      case 3: node.name = field.bytes(); break;
      case 4: node.op_type = field.bytes(); break;
      case 5: node.attributes.push_back(parse_attribute(field.bytes(), depth)); break;
      case 7: node.domain = domain_name(field.bytes()); break;
      case 8: node.overload = field.bytes(); break;
      default: break;
    }
  }
  return node;
}

Graph parse_graph(std::string_view message, int depth) {
  check_depth(depth);
  Graph graph;
  for (Fields field(message); field.next();) {
    switch (field.tag()) {
      case 1: graph.nodes.push_back(parse_node(field.bytes(), depth)); break;
      case 5: graph.initializers.push_back(parse_tensor(field.bytes())); break;
      case 11: graph.inputs.push_back(parse_value_info(field.bytes())); break;
      case 12: graph.outputs.push_back(parse_value_info(field.bytes())); break;
      case 15: graph.initializers.push_back(parse_sparse_tensor(field.bytes())); break;
      default: break;
    }
  }
  return graph;
}

std::pair<std::string_view, int64_t> parse_opset(std::string_view message) {
  std::pair<std::string_view, int64_t> opset;
  for (Fields field(message); field.next();) {
    if (field.tag() == 1) {
      opset.first = domain_name(field.bytes());
    } else if (field.tag() == 2) {
      opset.second = field.integer();
    }
  }
  return opset;
}

void add_function(std::string_view message, Model& model) {
  std::array<std::string_view, 3> key;
  Function function;
  for (Fields field(message); field.next();) {
    switch (field.tag()) {
      case 1: key[1] = field.bytes(); break;
      case 4: function.body.inputs.push_back({field.bytes()}); break;
      case 5: function.body.outputs.push_back({field.bytes()}); break;
      case 6: function.attributes.push_back({field.bytes()}); break;
      case 7: function.body.nodes.push_back(parse_node(field.bytes(), 0)); break;
      case 9: function.opsets.insert(parse_opset(field.bytes())); break;
      case 10: key[0] = domain_name(field.bytes()); break;
      case 11: function.attributes.push_back(parse_attribute(field.bytes(), 0)); break;
      case 13: key[2] = field.bytes(); break;
      default: break;
    }
  }
  model.functions.emplace(key, std::move(function));
}

}  // namespace

Model parse_model(std::string_view bytes) {
  constexpr const char* kRemedy = "copy or export the model again";
  if (bytes.empty()) throw Error("the file is empty", kRemedy);
  return parse_checked([&] {
    Model model;
    for (Fields field(bytes); field.next();) {
      if (field.tag() == 7) {
        model.graph = parse_graph(field.bytes(), 0);
      } else if (field.tag() == 8) {
        model.opsets.insert(parse_opset(field.bytes()));
      } else if (field.tag() == 25) {
        add_function(field.bytes(), model);
      }
    }
    if (model.graph.outputs.empty()) throw Error("it has no graph with outputs", kRemedy);
    if (model.opsets.empty()) throw Error("it names no opset, so it may be cut short", kRemedy);
    return model;
  });
}

}  // namespace burnish::onnx
