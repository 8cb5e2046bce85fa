// Nodes that are not ONNX's own. As in TensorRT, their domain plays no part in finding them.
#pragma once

#include "onnx/node.h"

namespace burnish::onnx {

/// Null if there is no plugin for the node.
const Operator* find_plugin_operator(const NodeProto& node);

/// In ops/tensorrt_plugins.cpp.
std::span<const Operator> built_in_plugins();

}  // namespace burnish::onnx
