// Commands that are written in Python.
#pragma once

#include <span>
#include <string>

namespace burnish::cli {

/// Replaces this process with `python -m MODULE ARGUMENTS`. The interpreter is $BURNISH_PYTHON, or
/// else that of the environment that the tool is installed in, or else python3 on the PATH.
[[noreturn]] void run_python(const std::string& module, std::span<const std::string> arguments);

}  // namespace burnish::cli
