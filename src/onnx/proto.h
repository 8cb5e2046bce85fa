// ONNX's messages, as far as we use them. Strings and tensors refer into the model's bytes.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/tensor.h"

namespace burnish::onnx {

/// A TensorProto, still encoded.
struct TensorProto {
  std::string_view name;
  std::string_view message;
  /// Whether the message is a SparseTensorProto.
  bool sparse = false;
};

struct Dimension {
  std::optional<int64_t> value;
  std::string_view name;
};

struct ValueInfo {
  enum class Kind : uint8_t { unknown, tensor, sequence, optional, other };
  std::string_view name;
  Kind kind = Kind::unknown;
  /// Of the tensor, or of the tensors within.
  int64_t element_type = 0;
  std::optional<std::vector<Dimension>> shape;
};

struct Graph;

struct Attribute {
  std::string_view name;
  /// In a function's body: the attribute of the call that this one stands for.
  std::string_view reference;
  /// Monostate for the kinds that we do not read.
  std::variant<std::monostate, int64_t, float, std::string_view, std::vector<int64_t>,
               std::vector<float>, std::vector<std::string_view>, TensorProto,
               std::shared_ptr<const Graph>, ValueInfo>
      value;
};

struct NodeProto {
  std::string_view name;
  std::string_view op_type;
  /// Empty for the default domain, however the model spells it.
  std::string_view domain;
  std::string_view overload;
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<Attribute> attributes;
};

struct Graph {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
};

/// Versions by domain.
using Opsets = std::map<std::string_view, int64_t>;

struct Function {
  Graph body;
  /// Those without a default have no value.
  std::vector<Attribute> attributes;
  Opsets opsets;
};

struct Model {
  Graph graph;
  Opsets opsets;
  /// By domain, name and overload.
  std::map<std::array<std::string_view, 3>, Function> functions;
};

/// Throws an Error if `bytes` is not a whole ONNX model.
Model parse_model(std::string_view bytes);

/// Calls `visit` for each initializer and each tensor attribute, in subgraphs too.
using TensorVisitor = std::function<void(const TensorProto& tensor)>;
void for_each_tensor(const Graph& graph, const TensorVisitor& visit);

struct ExternalRange {
  /// The file, as the model names it.
  std::string location;
  size_t offset = 0;
  size_t length = 0;
};
using ExternalData = std::function<Bytes(const ExternalRange& range)>;

/// Nothing if the data of this dense tensor is in the model.
std::optional<ExternalRange> external_range(const TensorProto& tensor);
/// Those of all its tensors, in subgraphs and functions too.
std::vector<ExternalRange> external_ranges(const Model& model);

/// Weights are not copied unless their encoding needs it. `model` holds `tensor`'s bytes.
Tensor decode_tensor(const TensorProto& tensor, const Bytes& model, const ExternalData& external);

/// The pages of a large run take up no memory until they are written.
Bytes zero_bytes(size_t size);

/// Throws an Error that names the type if we have none like it.
DataType element_type(int64_t onnx_number);

}  // namespace burnish::onnx
