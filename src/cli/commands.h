// Each command returns the exit status. An Error that it throws is printed, and means status 1.
#pragma once

#include <span>
#include <string>

#include "cli/options.h"

namespace burnish::cli {

using Arguments = std::span<const std::string>;

/// What the tool does when no command is named: trtexec's work.
int build_and_run(const Options& options);

int bench(Arguments arguments);
int doctor(Arguments arguments);
int inspect(Arguments arguments);
int list_operators(Arguments arguments);
int selftest(Arguments arguments);

/// These replace the process with Python.
int as_tensorrt(Arguments arguments);
int generate_text(Arguments arguments);
int reduce(Arguments arguments);
int serve(Arguments arguments);
int verify(Arguments arguments);

}  // namespace burnish::cli
