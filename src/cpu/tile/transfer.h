// Moving tiles between memory and registers, whatever their type.
#pragma once

#include "cpu/simd/routines.h"

namespace burnish::cpu {

/// An Access, evaluated for one tile. What it lacks has null data.
struct Transfer {
  char* memory = nullptr;
  int64_t width = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  Rows start;
  int64_t row_step = 0;
  int64_t column_step = 0;
  Rows offsets;
  Rows row_guard;
  Rows guard;
};

/// The tile where it lies, if its rows are contiguous and evenly spaced; else a copy in `spare`.
Rows load_tile(const Transfer& transfer, const Rows& spare);
/// Stores have no guards.
void store_tile(const Transfer& transfer, const Rows& tile);

}  // namespace burnish::cpu
