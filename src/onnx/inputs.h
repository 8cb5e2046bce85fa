// The shapes of a model's inputs, from what it declares and what the user asks for.
#pragma once

#include "ir/builder.h"
#include "onnx/proto.h"

namespace burnish::onnx {

/// The graph's inputs, less those that have an initializer.
std::vector<const ValueInfo*> fed_inputs(const Graph& graph);

/// Each size that may vary gets a symbol of its own, since exporters reuse names carelessly. A name
/// only lends its range to an input that `shapes` leaves out; other sizes are unbounded.
std::vector<Input> declare_inputs(std::span<const ValueInfo* const> inputs,
                                  const std::map<std::string, ShapeRange>& shapes, Module& module);

/// See Module::namesakes. A name may be a sum of others, as in "past + sequence".
Shape find_namesakes(std::span<const ValueInfo* const> inputs, const Module& module);

/// Gives each input of a few integers a symbol for each, in case sizes or control flow depend on
/// them. `shapes` then holds their values. The builder must have the inputs' parameters.
void declare_values(std::span<const ValueInfo* const> inputs,
                    const std::map<std::string, ShapeRange>& shapes, Builder& b);

}  // namespace burnish::onnx
