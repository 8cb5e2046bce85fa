// Lets commands that are written in Python take the tool's flags, without a second parser.
#pragma once

#include <span>
#include <string>

namespace burnish::cli {

/// As `run_python`, but the tool's flags before any `--` are parsed here, and passed as one
/// argument: --parsed=JSON.
[[noreturn]] void run_python_with_flags(const std::string& module,
                                        std::span<const std::string> arguments);

}  // namespace burnish::cli
