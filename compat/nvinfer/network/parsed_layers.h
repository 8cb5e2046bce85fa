#pragma once

#include "definition.h"

namespace burnish::compat {

/// Adds a layer for each node of the main graph, and the model's inputs and outputs. Returns its
/// initializers, by name.
std::map<std::string, Tensor*> add_parsed_layers(Definition& network, const OnnxModel& model);

}  // namespace burnish::compat
