// The field numbers are those of onnx.proto.
#include "onnx/weights.h"

#include <protozero/pbf_writer.hpp>
#include <set>

#include "onnx/scope.h"
#include "onnx/tensor_header.h"
#include "onnx/wire.h"

namespace burnish::onnx {
namespace {

class WeightFinder {
 public:
  void search(const Graph& graph) {
    std::map<std::string_view, size_t> in_graph;
    for (const TensorProto& initializer : graph.initializers) {
      if (add(initializer.name, initializer, WeightInfo::Kind::initializer))
        in_graph.try_emplace(initializer.name, found.size() - 1);
    }
    for (const NodeProto& node : graph.nodes) {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (const auto used = in_graph.find(node.inputs[i]); used != in_graph.end()) {
          found[used->second].info.uses.push_back(
              {std::string(display_name(node)), std::string(node.op_type), i});
        }
      }
      const bool is_plain = node.domain.empty() && node.outputs.size() == 1;
      if (is_plain && node.op_type == "Identity" && node.inputs.size() == 1) {
        const auto source = in_graph.find(node.inputs[0]);
        if (source == in_graph.end()) continue;
        add(node.outputs[0], found[source->second].tensor, WeightInfo::Kind::copy);
        found.back().identity = &node;
        found.back().info.follows = found[source->second].info.name;
        in_graph.try_emplace(node.outputs[0], found.size() - 1);
      }
      for (const Attribute& attribute : node.attributes) {
        if (const auto* body = std::get_if<std::shared_ptr<const Graph>>(&attribute.value))
          search(**body);
        const auto* tensor = std::get_if<TensorProto>(&attribute.value);
        if (tensor != nullptr && is_plain && node.op_type == "Constant" &&
            add(node.outputs[0], *tensor, WeightInfo::Kind::constant)) {
          in_graph.try_emplace(node.outputs[0], found.size() - 1);
        }
      }
    }
  }

  std::vector<FoundWeight> found;

 private:
  bool add(std::string_view name, TensorProto tensor, WeightInfo::Kind kind) {
    if (tensor.sparse) return false;
    const TensorHeader header = tensor_header(tensor);
    const std::optional<DataType> type = data_type_numbered(header.type);
    if (!type) return false;
    FoundWeight weight{{.name = std::string(name), .kind = kind}, tensor};
    weight.info.type = *type;
    weight.info.shape = header.dims;
    weight.raw = header.raw;
    weight.range = external_range(tensor);
    for (int count = 2; !names_.insert(weight.info.name).second; ++count)
      weight.info.name = text("{}#{}", name, count);
    constexpr int64_t kLongestList = 8;
    weight.info.strippable = kind != WeightInfo::Kind::copy && type != DataType::i64 &&
                             type != DataType::boolean &&
                             count_of(weight.info.shape) > kLongestList;
    found.push_back(std::move(weight));
    return true;
  }

  std::set<std::string> names_;
};

/// What takes the place of a field, by the address of the field's contents.
struct FieldEdit {
  std::string contents;
  /// If it is not 0, the field's new number.
  uint32_t tag = 0;
};
using FieldEdits = std::map<const char*, FieldEdit>;

/// Copies `message`, going down into the fields that hold an edit.
std::string edited(std::string_view message, const FieldEdits& edits) {
  std::string out;
  protozero::pbf_writer writer(out);
  protozero::pbf_reader reader(message.data(), message.size());
  for (const char* start = message.data(); reader.next(); start = reader.data().data()) {
    if (reader.wire_type() != protozero::pbf_wire_type::length_delimited) {
      reader.skip();
      out.append(start, reader.data().data());
      continue;
    }
    const uint32_t tag = reader.tag();
    const protozero::data_view field = reader.get_view();
    const auto edit = edits.lower_bound(field.data());
    if (edit == edits.end() || edit->first >= field.data() + field.size()) {
      out.append(start, reader.data().data());
    } else if (edit->first == field.data()) {
      writer.add_bytes(edit->second.tag != 0 ? edit->second.tag : tag, edit->second.contents);
    } else {
      writer.add_bytes(tag, edited({field.data(), field.size()}, edits));
    }
  }
  return out;
}

std::string external_tensor(const MovedWeight& moved) {
  const FoundWeight& weight = *moved.weight;
  std::string message;
  protozero::pbf_writer tensor(message);
  for (const int64_t size : weight.info.shape) tensor.add_int64(1, size);
  tensor.add_int32(2, static_cast<int32_t>(weight.info.type));
  if (weight.identity == nullptr) tensor.add_string(8, std::string(weight.tensor.name));
  {
    protozero::pbf_writer entry(tensor, 13);
    entry.add_string(1, "location");
    entry.add_string(2, moved.location);
  }
  tensor.add_int32(14, 1);
  return message;
}

std::string value_attribute(const std::string& tensor) {
  std::string message;
  protozero::pbf_writer attribute(message);
  attribute.add_string(1, "value");
  attribute.add_bytes(5, tensor);
  attribute.add_int32(20, 4);
  return message;
}

}  // namespace

std::vector<FoundWeight> find_weights(const Model& model) {
  WeightFinder finder;
  parse_checked([&] { finder.search(model.graph); });
  return std::move(finder.found);
}

std::string with_external_weights(std::string_view model, std::span<const MovedWeight> moved) {
  FieldEdits edits;
  for (const MovedWeight& each : moved) {
    if (const NodeProto* identity = each.weight->identity) {
      edits[identity->op_type.data()] = {"Constant"};
      edits[identity->inputs[0].data()] = {value_attribute(external_tensor(each)), 5};
    } else {
      edits[each.weight->tensor.message.data()] = {external_tensor(each)};
    }
  }
  return parse_checked([&] { return edited(model, edits); });
}

Bytes encode_elements(const Tensor& tensor) {
  const int width = bit_width(tensor.type());
  if (width >= 8) return tensor.bytes();
  std::string packed(ceil_div(tensor.count() * width, 8) + 1, '\0');
  for (int64_t i = 0; i < tensor.count(); ++i) {
    const unsigned code = static_cast<uint8_t>(tensor.bytes().data()[i]) & ((1U << width) - 1);
    const unsigned pair = code << (i * width % 8);
    char* at = &packed[i * width / 8];
    at[0] = static_cast<char>(at[0] | pair);
    at[1] = static_cast<char>(at[1] | (pair >> 8));
  }
  packed.pop_back();
  return Bytes(std::move(packed));
}

}  // namespace burnish::onnx
