// The usual values of symbols are chosen one by one, so together they may fail a check.
#pragma once

#include "ir/program.h"

namespace burnish {

/// Clears `usual_sizes_hold` in each step that uses a symbol of such a check.
void mark_unusual_steps(const Block& graph, Program& program);

/// Warns if the usual shapes of the inputs are among those that cannot run.
void warn_if_usual_shapes_fail(const Module& module);

}  // namespace burnish
