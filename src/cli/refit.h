// The flags for refitting and stripping.
#pragma once

#include "cli/options.h"

namespace burnish::cli {

void apply_refit_flags(const Engine& engine, const Options& options);

/// To the file of --saveEngine.
void save_as_asked(const Engine& engine, const Options& options);

}  // namespace burnish::cli
