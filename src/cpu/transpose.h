#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace burnish::cpu {

/// to[j * to_pitch + i] = from[i * from_pitch + j], for i below `lines` and j below `length`.
template <class T>
void transpose(const T* from, int64_t from_pitch, int64_t lines, int64_t length, T* to,
               int64_t to_pitch) {
  // Compilers do a block in registers. A strip's cache lines are used whole before they are
  // evicted, even if an awkward pitch puts them all in one set.
  constexpr int64_t kBlock = 4;
  constexpr int64_t kStrip = 16;
  const int64_t whole_lines = lines - (lines % kBlock);
  const int64_t whole_length = length - (length % kBlock);
  const auto move_block = [&](int64_t line, int64_t at) {
    std::array<std::array<T, kBlock>, kBlock> block{};
    for (int64_t i = 0; i < kBlock; ++i) {
      for (int64_t j = 0; j < kBlock; ++j) block[j][i] = from[((line + i) * from_pitch) + at + j];
    }
    for (int64_t j = 0; j < kBlock; ++j) {
      for (int64_t i = 0; i < kBlock; ++i) to[((at + j) * to_pitch) + line + i] = block[j][i];
    }
  };
  for (int64_t strip = 0; strip < whole_length; strip += kStrip) {
    const int64_t end = std::min(strip + kStrip, whole_length);
    for (int64_t line = 0; line < whole_lines; line += kBlock) {
      for (int64_t at = strip; at < end; at += kBlock) move_block(line, at);
    }
  }
  for (int64_t line = 0; line < lines; ++line) {
    for (int64_t at = line < whole_lines ? whole_length : 0; at < length; ++at) {
      to[(at * to_pitch) + line] = from[(line * from_pitch) + at];
    }
  }
}

}  // namespace burnish::cpu
