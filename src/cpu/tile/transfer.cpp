#include "cpu/tile/transfer.h"

#include <algorithm>
#include <array>
#include <optional>

#include "cpu/simd/moves.h"

namespace burnish::cpu {
namespace {

/// The columns [first, last), which lie evenly spaced from `offset`.
struct Run {
  int64_t first = 0;
  int64_t last = 0;
  int64_t offset = 0;
  int64_t step = 1;
};

// Padding, concatenation and split axes mostly leave a plain run, though only values show it.
std::optional<Run> run_of(const Transfer& transfer, int64_t row) {
  Run run{0, transfer.columns, 0, transfer.columns == 1 ? 1 : transfer.column_step};
  if (transfer.guard.data != nullptr) {
    const auto* const guard = transfer.guard.row<int64_t>(row);
    while (run.first < run.last && guard[run.first] < 0) ++run.first;
    while (run.first < run.last && guard[run.last - 1] < 0) --run.last;
    int64_t signs = 0;
    for (int64_t i = run.first; i < run.last; ++i) signs |= guard[i];
    if (signs < 0) return std::nullopt;
  }
  run.offset = run.first * run.step;
  if (transfer.offsets.data == nullptr || run.first == run.last) return run;
  const auto* const offsets = transfer.offsets.row<int64_t>(row);
  run.offset = offsets[run.first];
  run.step = run.last - run.first == 1 ? 1 : offsets[run.first + 1] - run.offset;
  for (int64_t i = run.first + 2; i < run.last; ++i) {
    if (offsets[i] - offsets[i - 1] != run.step) return std::nullopt;
  }
  return run;
}

bool rows_differ(const Transfer& transfer) {
  return transfer.rows > 1 && (transfer.offsets.pitch != 0 || transfer.guard.pitch != 0);
}

int64_t row_start(const Transfer& transfer, int64_t row) {
  return *transfer.start.row<int64_t>(row) + (row * transfer.row_step);
}

bool row_passes(const Transfer& transfer, int64_t row) {
  return transfer.row_guard.data == nullptr || *transfer.row_guard.row<int64_t>(row) >= 0;
}

/// How far apart the rows start, if that is always the same and no guard fails.
std::optional<int64_t> even_pitch(const Transfer& transfer, const std::optional<Run>& run) {
  if (!run || run->last - run->first != transfer.columns) return std::nullopt;
  const int64_t start = row_start(transfer, 0);
  const int64_t pitch = transfer.rows > 1 ? row_start(transfer, 1) - start : 0;
  const bool even = transfer.start.pitch == 0 && transfer.row_guard.pitch == 0;
  for (int64_t row = 0; row < (even ? 1 : transfer.rows); ++row) {
    if (!row_passes(transfer, row) || row_start(transfer, row) != start + (row * pitch)) return {};
  }
  return pitch;
}

/// For rows that all have the same offsets, and no guards.
template <class T>
void gather_rows(const Transfer& transfer, const Rows& tile) {
  constexpr int64_t kTogether = 64;
  std::array<int64_t, kTogether> starts{};
  for (int64_t first = 0; first < transfer.rows; first += kTogether) {
    const int64_t rows = std::min(kTogether, transfer.rows - first);
    for (int64_t row = 0; row < rows; ++row) starts[row] = row_start(transfer, first + row);
    moves_of<T>().gather(transfer.memory, starts.data(), transfer.offsets.row<int64_t>(0), rows,
                         transfer.columns, tile.row<T>(first), tile.pitch / transfer.width);
  }
}

template <class T>
void gather_row(const Transfer& transfer, int64_t row, T* out) {
  const auto* const memory = reinterpret_cast<const T*>(transfer.memory);
  const int64_t start = row_start(transfer, row);
  const int64_t step = transfer.column_step;
  const auto* const offsets = transfer.offsets.row<int64_t>(row);
  const auto* const guard = transfer.guard.row<int64_t>(row);
  if (guard == nullptr && offsets != nullptr)
    return moves_of<T>().gather(memory, &start, offsets, 1, transfer.columns, out, 0);
  for (int64_t i = 0, count = transfer.columns; i < count; ++i) {
    const bool inside = guard == nullptr || guard[i] >= 0;
    out[i] = inside ? memory[start + (offsets != nullptr ? offsets[i] : i * step)] : 0;
  }
}

template <class T>
Rows load_as(const Transfer& transfer, const Rows& tile) {
  std::optional<Run> run = rows_differ(transfer) ? std::nullopt : run_of(transfer, 0);
  if (const auto pitch = even_pitch(transfer, run); pitch && (run->step == 1 || *pitch == 1)) {
    T* const corner =
        reinterpret_cast<T*>(transfer.memory) + (row_start(transfer, 0) + run->offset);
    if (run->step == 1) return {reinterpret_cast<char*>(corner), *pitch * transfer.width};
    moves_of<T>().transpose(corner, run->step, transfer.columns, transfer.rows, tile.row<T>(0),
                            tile.pitch / transfer.width);
    return tile;
  }
  const bool is_guarded = transfer.guard.data != nullptr || transfer.row_guard.data != nullptr;
  if (!run && !is_guarded && !rows_differ(transfer)) {
    gather_rows<T>(transfer, tile);
    return tile;
  }
  for (int64_t row = 0; row < transfer.rows; ++row) {
    auto* const out = tile.row<T>(row);
    if (rows_differ(transfer)) run = run_of(transfer, row);
    if (!row_passes(transfer, row) || (run && run->first == run->last)) {
      std::fill_n(out, transfer.columns, 0);
    } else if (!run) {
      gather_row(transfer, row, out);
    } else {
      const auto [first, last, offset, step] = *run;
      const T* const from =
          reinterpret_cast<const T*>(transfer.memory) + (row_start(transfer, row) + offset);
      std::fill(out, out + first, 0);
      if (step == 1) std::copy_n(from, last - first, out + first);
      if (step != 1) moves_of<T>().copy_strided(from, step, last - first, out + first);
      std::fill(out + last, out + transfer.columns, 0);
    }
  }
  return tile;
}

template <class T>
void store_as(const Transfer& transfer, const Rows& tile) {
  auto* const memory = reinterpret_cast<T*>(transfer.memory);
  const int64_t columns = transfer.columns;
  std::optional<Run> run = rows_differ(transfer) ? std::nullopt : run_of(transfer, 0);
  if (even_pitch(transfer, run) == 1 && run->step != 1) {
    return moves_of<T>().transpose(tile.row<T>(0), tile.pitch / transfer.width, transfer.rows,
                                   columns, memory + (row_start(transfer, 0) + run->offset),
                                   run->step);
  }
  for (int64_t row = 0; row < transfer.rows; ++row) {
    const auto* const from = tile.row<T>(row);
    const int64_t start = row_start(transfer, row);
    if (rows_differ(transfer)) run = run_of(transfer, row);
    if (!run) {
      const auto* const offsets = transfer.offsets.row<int64_t>(row);
      for (int64_t i = 0; i < columns; ++i) memory[start + offsets[i]] = from[i];
      continue;
    }
    T* const out = memory + (start + run->offset);
    if (const int64_t step = run->step; step == 1) {
      std::copy_n(from, columns, out);
    } else {
      for (int64_t i = 0; i < columns; ++i) out[i * step] = from[i];
    }
  }
}

}  // namespace

Rows load_tile(const Transfer& transfer, const Rows& spare) {
  switch (transfer.width) {
    case 1: return load_as<uint8_t>(transfer, spare);
    case 2: return load_as<uint16_t>(transfer, spare);
    case 4: return load_as<uint32_t>(transfer, spare);
    default: return load_as<uint64_t>(transfer, spare);
  }
}

void store_tile(const Transfer& transfer, const Rows& tile) {
  switch (transfer.width) {
    case 1: return store_as<uint8_t>(transfer, tile);
    case 2: return store_as<uint16_t>(transfer, tile);
    case 4: return store_as<uint32_t>(transfer, tile);
    default: return store_as<uint64_t>(transfer, tile);
  }
}

}  // namespace burnish::cpu
