#pragma once

#include "cli/options.h"
#include "ir/tensor.h"

namespace burnish::cli {

/// The engine's inputs, in order: read from --loadInputs, or else random, in the shapes of
/// --shapes.
std::vector<Tensor> make_inputs(const Engine& engine, const Options& options);

}  // namespace burnish::cli
