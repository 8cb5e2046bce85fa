// How fast each layer could be, for the tool's profile.
#pragma once

#include <optional>

#include "burnish/burnish.h"

namespace burnish {

/// In milliseconds, at the GPU's peak rates.
struct LayerLimit {
  double memory = 0;
  double arithmetic = 0;
};

/// In the order of Engine::layers, for a run with inputs of these shapes. Empty unless the engine
/// is on a GPU. A layer has none if it runs on the host or in a loop, or if data decides its sizes.
std::vector<std::optional<LayerLimit>> layer_limits(const Engine& engine,
                                                    std::span<const Dims> input_shapes);

}  // namespace burnish
