// The table of supported operators.
#pragma once

#include "onnx/node.h"

namespace burnish::onnx {

/// The newest opset of the default domain whose operators we know.
constexpr int64_t kNewestOpset = 26;

/// Sorted by name, then by `since`.
std::span<const Operator> all_operators();

/// 0 if the model does not import the node's domain.
int64_t opset_of(const Model& model, const NodeProto& node);
/// Null if the node is not supported.
const Operator* find_operator(const Model& model, const NodeProto& node);

/// Throws one Error that lists every unsupported operator in the model.
void require_supported(const Model& model);

// The families, each in a file of ops/.
std::span<const Operator> activation_operators();
std::span<const Operator> cast_operators();
std::span<const Operator> control_flow_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> sequence_operators();
std::span<const Operator> generator_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> normalization_operators();
std::span<const Operator> pooling_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> selection_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> slicing_operators();
std::span<const Operator> linear_operators();
std::span<const Operator> elementwise_operators();
std::span<const Operator> convolution_operators();

}  // namespace burnish::onnx
