// Rearranging elements, whatever they mean. Steps and pitches are in elements.
#pragma once

#include <cstddef>

#include "cpu/simd/instruction_set.h"

namespace burnish::cpu {

struct Moves {
  /// to[j * to_pitch + i] = from[i * from_pitch + j], for i below `lines` and j below `length`.
  void (*transpose)(const void* from, int64_t from_pitch, int64_t lines, int64_t length, void* to,
                    int64_t to_pitch);
  /// to[i] = from[i * step].
  void (*copy_strided)(const void* from, int64_t step, int64_t count, void* to);
  /// to[row * to_pitch + i] = from[starts[row] + offsets[i]].
  void (*gather)(const void* from, const int64_t* starts, const int64_t* offsets, int64_t rows,
                 int64_t columns, void* to, int64_t to_pitch);
};

/// For elements of 1, 2, 4 or 8 bytes.
const Moves& moves(InstructionSet set, size_t element_bytes);

/// All sets give the same bits, so nothing needs to choose one.
template <class T>
const Moves& moves_of() {
  static const Moves& best = moves(host_instruction_set(), sizeof(T));
  return best;
}

}  // namespace burnish::cpu
