// Finding a model's weights, and writing the model again with some of them held elsewhere.
#pragma once

#include "burnish/weights.h"
#include "onnx/proto.h"

namespace burnish::onnx {

/// It refers into the model's bytes.
struct FoundWeight {
  WeightInfo info;
  /// For a copy, that of the weight that it follows.
  TensorProto tensor;
  /// For a copy, its Identity node.
  const NodeProto* identity = nullptr;
  /// If its data is external.
  std::optional<ExternalRange> range;
  /// If its data lies in the model as raw bytes.
  std::string_view raw;
};

/// Those of the main graph and its subgraphs, unless they are sparse or of a type that we lack.
std::vector<FoundWeight> find_weights(const Model& model);

struct MovedWeight {
  const FoundWeight* weight = nullptr;
  /// The file of external data that it then fills.
  std::string location;
};

/// `model`, with these weights as external data. A copy among them becomes a Constant node.
std::string with_external_weights(std::string_view model, std::span<const MovedWeight> moved);

/// As raw data has them: elements under 8 bits are packed.
Bytes encode_elements(const Tensor& tensor);

}  // namespace burnish::onnx
