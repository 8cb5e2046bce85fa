// Decodes a TensorProto from any of its encodings.
#include <charconv>
#include <cstdlib>

#include "onnx/proto.h"
#include "onnx/wire.h"

namespace burnish::onnx {
namespace {

struct Encoded {
  Dims dims;
  int64_t type = 0;
  std::optional<std::string_view> raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<int64_t> integers;
  std::map<std::string_view, std::string_view> external;
  bool is_external = false;
};

Encoded parse(std::string_view message) {
  Encoded tensor;
  for (Fields field(message); field.next();) {
    switch (field.tag()) {
      case 1: field.append_sizes(tensor.dims); break;
      case 2: tensor.type = field.integer(); break;
      case 4: field.append(tensor.floats); break;
      case 5:
      case 7:
      case 11: field.append(tensor.integers); break;
      case 9: tensor.raw = field.bytes(); break;
      case 10: field.append(tensor.doubles); break;
      case 13: {
        std::array<std::string_view, 2> pair;
        for (Fields entry(field.bytes()); entry.next();) {
          if (const uint32_t tag = entry.tag(); tag <= 2) pair[tag - 1] = entry.bytes();
        }
        tensor.external[pair[0]] = pair[1];
        break;
      }
      case 14: tensor.is_external = field.integer() == 1; break;
      default: break;
    }
  }
  return tensor;
}

size_t external_number(const Encoded& tensor, std::string_view key, size_t otherwise) {
  const auto found = tensor.external.find(key);
  if (found == tensor.external.end()) return otherwise;
  const std::string_view digits = found->second;
  size_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  if (error != std::errc() || end != digits.end()) throw Error(text("its {} is not a number", key));
  return value;
}

size_t raw_size(const Encoded& tensor) {
  const DataType type = element_type(tensor.type);
  limits::kElements.check(count_of(tensor.dims));
  return ceil_div(count_of(tensor.dims) * bit_width(type), 8);
}

ExternalRange range_of(const Encoded& tensor) {
  const auto location = tensor.external.find("location");
  if (location == tensor.external.end()) throw Error("its external data has no location");
  return {std::string(location->second), external_number(tensor, "offset", 0),
          external_number(tensor, "length", raw_size(tensor))};
}

void add_ranges(const TensorProto& tensor, std::vector<ExternalRange>& ranges) {
  try {
    parse_checked([&] {
      for (Fields field(tensor.message); field.next();) {
        if (tensor.sparse && field.tag() <= 2) {
          add_ranges({{}, field.bytes()}, ranges);
        } else if (!tensor.sparse && field.tag() == 14 && field.integer() == 1) {
          ranges.push_back(range_of(parse(tensor.message)));
          return;
        }
      }
    });
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): decoding reports it, with the name
  }
}

void visit_tensors(const std::vector<Attribute>& attributes, const TensorVisitor& visit) {
  for (const Attribute& attribute : attributes) {
    if (const auto* tensor = std::get_if<TensorProto>(&attribute.value)) visit(*tensor);
    if (const auto* body = std::get_if<std::shared_ptr<const Graph>>(&attribute.value))
      for_each_tensor(**body, visit);
  }
}

// The typed fields, as the bytes that raw_data would hold.
Bytes typed_bytes(const Encoded& tensor, DataType type) {
  const auto copy = [](const auto& values) {
    return Bytes(
        std::string(reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes()));
  };
  if (type == DataType::f32) return copy(tensor.floats);
  if (type == DataType::f64) return copy(tensor.doubles);
  std::string bytes;
  for (const int64_t& value : tensor.integers)
    bytes.append(reinterpret_cast<const char*>(&value), size_of(type));
  return Bytes(std::move(bytes));
}

// ONNX packs narrow elements from the low bits up.
Tensor unpack(DataType type, const Dims& dims, std::string_view packed, int stride) {
  Tensor tensor(type, dims);
  for (int64_t i = 0; i < tensor.count(); ++i) {
    uint16_t pair = 0;
    packed.copy(reinterpret_cast<char*>(&pair), sizeof pair, i * stride / 8);
    const auto code =
        static_cast<uint8_t>((pair >> (i * stride % 8)) & ((1U << bit_width(type)) - 1));
    tensor.set(i, load_scalar(type, &code, 0));
  }
  return tensor;
}

Tensor decode_sparse(std::string_view message, const Bytes& model, const ExternalData& external) {
  std::array<TensorProto, 2> parts;
  const Dims dims = parse_checked([&] {
    Dims found;
    for (Fields field(message); field.next();) {
      if (field.tag() == 1 || field.tag() == 2) {
        TensorProto& part = parts[field.tag() - 1];
        part.message = field.bytes();
      } else if (field.tag() == 3) {
        field.append_sizes(found);
      }
    }
    return found;
  });
  const Tensor values = decode_tensor(parts[0], model, external);
  const Tensor indices = decode_tensor(parts[1], model, external);
  limits::kSparseElements.check(count_of(dims));
  Tensor dense(values.type(), dims, zero_bytes(count_of(dims) * size_of(values.type())));
  const Dims extents = indices.dims().size() == 2 ? dims : Dims{dense.count()};
  const Dims coordinates = indices.integers();
  if (coordinates.size() != values.count() * extents.size()) {
    throw Error("a sparse tensor's indices do not match its values");
  }
  auto next = coordinates.begin();
  for (int64_t i = 0; i < values.count(); ++i) {
    int64_t offset = 0;
    for (const int64_t extent : extents) {
      if (*next < 0 || *next >= extent) throw Error("a sparse tensor has an index out of range");
      offset = (offset * extent) + *next++;
    }
    dense.set(offset, values.get(i));
  }
  return dense;
}

}  // namespace

Bytes zero_bytes(size_t size) {
  const std::shared_ptr<char> memory(static_cast<char*>(std::calloc(size + 1, 1)), std::free);
  if (!memory) throw std::bad_alloc();
  return {memory, {memory.get(), size}};
}

DataType element_type(int64_t onnx_number) {
  if (const auto type = data_type_numbered(onnx_number)) return *type;
  const std::map<int64_t, std::string> names = {
      {8, "string"}, {14, "complex64"}, {15, "complex128"}};
  const auto name = names.find(onnx_number);
  throw Error(text("the element type {} is not supported",
                   name != names.end() ? name->second : std::to_string(onnx_number)),
              "keep such data outside the model");
}

void for_each_tensor(const Graph& graph, const TensorVisitor& visit) {
  for (const TensorProto& initializer : graph.initializers) visit(initializer);
  for (const NodeProto& node : graph.nodes) visit_tensors(node.attributes, visit);
}

std::optional<ExternalRange> external_range(const TensorProto& tensor) {
  std::vector<ExternalRange> ranges;
  add_ranges(tensor, ranges);
  return ranges.empty() ? std::nullopt : std::optional(ranges[0]);
}

std::vector<ExternalRange> external_ranges(const Model& model) {
  std::vector<ExternalRange> ranges;
  const auto add = [&](const TensorProto& tensor) { add_ranges(tensor, ranges); };
  for_each_tensor(model.graph, add);
  for (const auto& [name, function] : model.functions) {
    visit_tensors(function.attributes, add);
    for_each_tensor(function.body, add);
  }
  return ranges;
}

Tensor decode_tensor(const TensorProto& tensor, const Bytes& model, const ExternalData& external) {
  if (tensor.sparse) return decode_sparse(tensor.message, model, external);
  const Encoded encoded = parse_checked([&] { return parse(tensor.message); });
  const DataType type = element_type(encoded.type);
  // Among integers, a float of 6 bits has an entry to itself.
  const bool is_spaced = bit_width(type) == 6 && !encoded.is_external && !encoded.raw;
  const size_t expected = is_spaced ? count_of(encoded.dims) : raw_size(encoded);
  const Bytes bytes = encoded.is_external ? external(range_of(encoded))
                      : encoded.raw       ? model.share(*encoded.raw)
                                          : typed_bytes(encoded, type);
  if (bytes.size() != expected) {
    throw Error(text("a {} tensor of shape {} needs {} bytes, but has {}", name_of(type),
                     format_dims(encoded.dims), expected, bytes.size()),
                "export the model again");
  }
  return bit_width(type) < 8
             ? unpack(type, encoded.dims, bytes.view(), is_spaced ? 8 : bit_width(type))
             : Tensor(type, encoded.dims, bytes);
}

}  // namespace burnish::onnx
