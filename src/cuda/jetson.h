// Jetson boards, whose driver and CUDA libraries come with JetPack.
#pragma once

#include <optional>
#include <string>

namespace burnish::cuda {

/// The release of Jetson Linux, such as "36.4.3". Nothing on another machine.
std::optional<std::string> jetson_release();

/// What to do on a Jetson whose driver cannot be loaded. Nothing on another machine.
std::optional<std::string> jetson_driver_remedy();

}  // namespace burnish::cuda
