// Each command returns the exit status. An Error that it throws is printed, and means status 1.
#pragma once

#include <span>
#include <string>

#include "cli/options.h"

namespace burnish::cli {

/// What the tool does when no command is named: trtexec's work.
int build_and_run(const Options& options);

int as_tensorrt(std::span<const std::string> arguments);
int bench(std::span<const std::string> arguments);
int doctor(std::span<const std::string> arguments);
int inspect(std::span<const std::string> arguments);
int list_operators(std::span<const std::string> arguments);

}  // namespace burnish::cli
