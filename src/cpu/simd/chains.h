// Several operations on 32-bit values in one pass over a tile. A block of the tile stays in
// registers from the first to the last, so each costs about half a cycle for a vector.
#pragma once

#include "cpu/simd/routines.h"

namespace burnish::cpu {

/// One step. It combines the values in hand, which come first, with `operand`.
struct Link {
  enum class Op : uint8_t {
    none,
    load,
    load_i8,
    load_u8,
    store,
    store_u8,
    add,
    sub,
    mul,
    div,
    min,
    max,
    neg,
    abs,
    round,
    add_words,
    sub_words,
    mul_words,
    float_from_word,
    word_from_float,
    quantize,
  };
  Op op = Op::none;
  /// Of the operand's elements, in bytes; 0 if one stands for a whole row, which a byte never does.
  int64_t width = 0;
  /// What is stored overlaps nothing that an earlier link reads.
  char* operand = nullptr;
  int64_t pitch = 0;
  const Quantization* quantization = nullptr;
};

constexpr size_t kMostLinks = 72;

/// False if the tile is too small for a block, and then nothing has been done.
using ChainRoutine = bool (*)(std::span<const Link> links, int64_t rows, int64_t columns);

/// Null where there are no vectors.
ChainRoutine chain_routine(InstructionSet set);

}  // namespace burnish::cpu
