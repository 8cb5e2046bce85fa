#pragma once

#include "cpu/tile/program.h"
#include "ir/region.h"

namespace burnish::cpu {

/// With `resident`, one tile must span all the reduced loops. Then nothing is computed twice;
/// otherwise each reduction is a pass of its own that computes again what it needs.
TileProgram compile_tiles(const Region& region, TileAxes axes, bool resident, InstructionSet set);

}  // namespace burnish::cpu
