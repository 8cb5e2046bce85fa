#include "cuda/tactics/sparse_panels.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "cuda/kernels/shared_memory.cuh"
#include "support/bytes.h"
#include "support/error.h"

namespace burnish::cuda {
namespace {

using PanelLayout = SparseWgmmaLayout<int64_t>;
constexpr int64_t kDenseSlabBytes = 128;

/// By which of a group's terms are not zero: the places of the two that are kept, in rising order
/// and two bits each. 0 if there are more.
constexpr std::array<uint8_t, 16> kKeptPlaces{0x4, 0x4, 0x4, 0x4, 0x8, 0x8, 0x9, 0,
                                              0xC, 0xC, 0xD, 0,   0xE, 0,   0,   0};

/// Writes one column's share of one slab of a panel, which starts as zeros.
template <class Term>
void pack_column(std::span<const uint8_t> dense, int64_t column, uint8_t* panel) {
  constexpr int64_t kGroups = kDenseSlabBytes / 4 / sizeof(Term);
  constexpr int kMagnitude = sizeof(Term) == 2 ? 0x7FFF : 0xFF;
  std::array<std::array<Term, 4>, kGroups> groups{};
  std::ranges::copy(dense, reinterpret_cast<uint8_t*>(groups.data()));

  // A quad has the sums of two rows, 8 apart, in each of two products. They become four neighbours.
  const int64_t quad = column / 4;
  const int64_t half = column % 4 / 2;
  const int64_t lower = column % 2;
  const int64_t row = (64 * half) + (quad / 8 * 16) + (8 * lower) + (quad % 8);
  for (int64_t group = 0; group < kGroups; ++group) {
    const std::array<Term, 4>& terms = groups[group];
    size_t used = 0;
    for (size_t i = 0; i < 4; ++i) used |= size_t{(terms[i] & kMagnitude) != 0} << i;
    const uint8_t places = kKeptPlaces[used];
    if (places == 0) throw Error("weights that were taken to be 2:4 are not", "report this");
    const std::array kept{terms[places % 4], terms[places / 4]};
    const int64_t plain = (row * kDenseSlabBytes / 2) + (group * int64_t{sizeof(kept)});
    std::memcpy(panel + (plain ^ ((plain >> 3) & 48)), kept.data(), sizeof(kept));

    // An instruction takes half of the groups, and a word from each lane that holds places. In 16
    // bits a word has four groups of both rows, and in 8 bits eight groups of one.
    const int64_t step = group / (kGroups / 2);
    const int64_t own = group % (kGroups / 2);
    const int64_t holder =
        sizeof(Term) == 2 ? (2 * quad) + (own / 4) : (4 * quad) + (own / 8 * 2) + lower;
    const int64_t nibble = sizeof(Term) == 2 ? (4 * lower) + (own % 4) : own % 8;
    const int64_t word = (4 * holder) + (2 * step) + half;
    panel[PanelLayout::kValueBytes + (4 * word) + (nibble / 2)] |= places << (nibble % 2 * 4);
  }
}

}  // namespace

int64_t SparseWeights::slabs() const { return taps * ceil_div(tap_bytes, kDenseSlabBytes); }

std::vector<uint8_t> SparseWeights::packed(std::span<const uint8_t> dense, int64_t panels) const {
  const int64_t panel_bytes = PanelLayout{.element_bytes = element_bytes}.panel_bytes;
  const auto pack = element_bytes == 2 ? pack_column<uint16_t> : pack_column<uint8_t>;
  std::vector<uint8_t> all(panels * slabs() * panel_bytes);
  for (int64_t column = 0; column < panels * PanelLayout::kPanelColumns; ++column) {
    uint8_t* panel = &all[column / PanelLayout::kPanelColumns * slabs() * panel_bytes];
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t at = 0; at < tap_bytes; at += kDenseSlabBytes, panel += panel_bytes) {
        const int64_t first = (column * pitch) + (tap * tap_bytes) + at;
        pack(column < columns ? dense.subspan(first, std::min(kDenseSlabBytes, tap_bytes - at))
                              : dense.first(0),
             column % PanelLayout::kPanelColumns, panel);
      }
    }
  }
  return all;
}

}  // namespace burnish::cuda
