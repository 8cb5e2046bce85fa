// The shapes of a model's inputs, from what it declares and what the user asks for.
#pragma once

#include "ir/graph.h"
#include "onnx/proto.h"

namespace burnish::onnx {

/// The graph's inputs, less those that have an initializer.
std::vector<const ValueInfo*> fed_inputs(const Graph& graph);

/// Each size that may vary gets a symbol of its own, since exporters reuse names carelessly. A name
/// only lends its range to an input that `shapes` leaves out; other sizes are unbounded.
std::vector<Input> declare_inputs(std::span<const ValueInfo* const> inputs,
                                  const std::map<std::string, ShapeRange>& shapes, Module& module);

}  // namespace burnish::onnx
