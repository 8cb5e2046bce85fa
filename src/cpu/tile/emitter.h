// Appends instructions to a tile program. It knows types and tiles, and nothing of regions.
#pragma once

#include <map>

#include "cpu/tile/program.h"

namespace burnish::cpu {

class Emitter {
 public:
  Emitter(InstructionSet set, int loops);

  TileProgram& program() { return program_; }
  /// Gives the instruction's result an id.
  Local define(Instruction instruction);
  Local integer(int64_t value);
  Local constant(DataType type, Scalar value);
  Local symbol(int id);

  /// As `burnish::apply`, on held values of the compute type `type`.
  Local apply(Fn fn, DataType type, std::array<Local, 3> args);
  Local floor_divide(Local dividend, Local divisor);
  /// As `burnish::convert`, on held values.
  Local convert(DataType from, DataType to, Local value);
  /// From elements as they lie in memory to held values, and back. Encoding a float rounds it.
  Local decode(DataType type, Local bits);
  Local encode(DataType type, Local value);
  /// See word_conversion_routine. One of the two types is i32.
  Local convert_words(DataType from, DataType to, Local value);
  Local quantize(Local value, const Quantization& how);
  Local apply_to_words(Fn fn, Local a, Local b);
  /// The same values, in a form that work of this extent reads without broadcasting along rows.
  Local spread(Local value, Varies extent);

  /// A reduction of values that vary as `extent` does, to totals that vary as `kept` does.
  Local begin_fold(Fn fn, DataType type, Varies kept);
  void fold(Fn fn, DataType type, Local value, Local totals, Varies extent);
  Local end_fold(Fn fn, DataType type, Local totals);

 private:
  Local compute(Routine routine, Operation operation, size_t width, std::array<Local, 3> args,
                Link::Op link = Link::Op::none);
  Local fill(Local value, Varies extent);
  Local wrap(DataType type, Local value);
  Local flip_top_bit(Local value);

  InstructionSet set_;
  TileProgram program_;
  std::map<int64_t, Local> integers_;
};

}  // namespace burnish::cpu
