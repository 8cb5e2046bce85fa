// Loops that do one operation to a tile of values. Values are held as f32, f64, i64 or boolean.
#pragma once

#include <array>
#include <bit>

#include "cpu/simd/instruction_set.h"
#include "ir/scalar.h"

namespace burnish::cpu {

/// The rows of a tile.
struct Rows {
  char* data = nullptr;
  /// In bytes.
  int64_t pitch = 0;
  /// Whether a row is a single element, which stands for all columns.
  bool broadcast = false;

  template <class T>
  T* row(int64_t index) const {
    return reinterpret_cast<T*>(data + (index * pitch));
  }
  template <class T>
  T at(int64_t index, int64_t column) const {
    return row<T>(index)[broadcast ? 0 : column];
  }
};

/// From f32 to a word: bounded, rounded to the nearest, and moved by `zero`. NaN gives 0.
struct Quantization {
  /// A sum with this has the nearest integer in its low bits.
  static constexpr float kRounder = 0x1.8p23F;

  float low = 0;
  float high = 0;
  int32_t zero = 0;

  /// What is added to the bits of that sum.
  int32_t shift() const { return zero - std::bit_cast<int32_t>(kRounder); }
};

/// What a routine does, for those that serve several operations.
struct Operation {
  Fn fn = Fn::add;
  DataType from = DataType::f32;
  DataType to = DataType::f32;
  Quantization quantization;
};

struct Call {
  Rows out;
  std::array<Rows, 3> in;
  int64_t rows = 0;
  int64_t columns = 0;
  Operation operation;
};

using Routine = void (*)(const Call&);

/// What values of `type` are held as. A boolean is a byte of 0 or 1.
inline DataType held_type(DataType type) {
  return is_integer(type) ? DataType::i64 : compute_type(type);
}

/// `fn` of held values; integers are not wrapped. Only the operands of a binary function and the
/// condition of a select may be broadcast. Null where there is no vector routine. For pooling,
/// i8 and u8 have max.
Routine arithmetic_routine(InstructionSet set, Fn fn, DataType held);

/// The division of sizes: it rounds down, and gives 0 unless the divisor is positive.
Routine floor_division_routine(InstructionSet set);

/// What a reduction of `held` values accumulates in.
inline DataType total_type(Fn fn, DataType held) {
  return held == DataType::f32 && (fn == Fn::add || fn == Fn::mul) ? DataType::f64 : held;
}
/// A fold down columns is fastest with a multiple of so many rows.
constexpr int64_t kRowsFoldedTogether = 4;
/// Combines in[0] into `out`, which may be broadcast and may have a pitch of 0.
Routine fold_routine(InstructionSet set, Fn fn, DataType held);

/// From one type as it lies in memory to another, where one of them is a held type. Integers of 32
/// bits or fewer only meet i64, and 16-bit floats only f32. Null for other pairs. From
/// boolean to boolean, any byte but 0 becomes 1.
Routine conversion_routine(InstructionSet set, DataType from, DataType to);
/// Quantized data takes a shorter way, as i32 words: from i8 or u8, to u8, and to or from f32. A
/// float must be NaN, which gives 0, or else within range.
Routine word_conversion_routine(InstructionSet set, DataType from, DataType to);
/// Applies `operation.quantization`.
Routine quantization_routine(InstructionSet set);
/// add, sub, mul, bit_and, bit_or or bit_xor of words.
Routine word_arithmetic_routine(InstructionSet set, Fn fn);
/// Wraps i64 values to the integer type `operation.to`.
Routine wrap_routine(InstructionSet set);
/// Copies in[0], which is broadcast, to every column. Elements are 1, 4 or 8 bytes.
Routine spread_routine(InstructionSet set, size_t element_bytes);

}  // namespace burnish::cpu
