// The table of supported operators.
#pragma once

#include "onnx/node.h"

namespace burnish::onnx {

/// The newest opset of the default domain whose operators we know.
constexpr int64_t kNewestOpset = 26;

/// Sorted by name, then by `since`.
std::span<const Operator> all_operators();

/// 0 if the node's domain is not among them.
int64_t opset_of(const Opsets& opsets, const NodeProto& node);
/// Null if the node is not a supported operator.
const Operator* find_operator(const Opsets& opsets, const NodeProto& node);
/// Null if the model defines no function for the node.
const Function* find_function(const Model& model, const NodeProto& node);

/// Throws an Error if functions nest to `depth` at `call`, and that is too deep.
void require_shallow(int depth, const NodeProto& call);

/// Throws one Error that lists every unsupported operator in the model.
void require_supported(const Model& model);

// The families, each in a file of ops/.
std::span<const Operator> activation_operators();
std::span<const Operator> attention_operators();
std::span<const Operator> cast_operators();
std::span<const Operator> control_flow_operators();
std::span<const Operator> convolution_operators();
std::span<const Operator> detection_operators();
std::span<const Operator> einsum_operators();
std::span<const Operator> elementwise_operators();
std::span<const Operator> generator_operators();
std::span<const Operator> indexing_operators();
std::span<const Operator> linear_operators();
std::span<const Operator> loss_operators();
std::span<const Operator> ngram_operators();
std::span<const Operator> normalization_operators();
std::span<const Operator> pooling_operators();
std::span<const Operator> quantization_operators();
std::span<const Operator> random_operators();
std::span<const Operator> recurrent_operators();
std::span<const Operator> reduction_operators();
std::span<const Operator> resize_operators();
std::span<const Operator> sampling_operators();
std::span<const Operator> selection_operators();
std::span<const Operator> sequence_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> signal_operators();
std::span<const Operator> slicing_operators();

}  // namespace burnish::onnx
