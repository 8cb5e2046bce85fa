#include "cuda/composites/sort.h"

#include <algorithm>
#include <bit>

#include "cuda/composites/kernels.h"

namespace burnish::cuda {
namespace {

constexpr int64_t kShortRow = 2048;
constexpr int kRadixThreads = 512;
constexpr int64_t kRadixTileBytes = 32 << 10;
constexpr int kDigitBits = 8;

/// As in kernels/argsort.cuh.
struct SortPass {
  Split split;
  const void* from = nullptr;
  void* to = nullptr;
  void* positions = nullptr;
  int64_t kept = 0;
  void* counts = nullptr;
  int64_t shift = 0;
  const void* needed = nullptr;
};

/// What a bitonic sort pads a short row to. A thread takes two.
int padded_length(int64_t length) {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(length, 64, kShortRow))));
}

}  // namespace

int add_sort_key(CompositeWriter& writer, DataType type, bool descending) {
  const bool is_tiny_float = is_float(type) && size_of(type) == 1;
  const int bits = is_tiny_float ? 32 : static_cast<int>(8 * size_of(type));
  writer.type("Key", bits > 32 ? "u64" : "u32");
  writer.constant("kKeyBits", bits);
  writer.function(
      "key", 2,
      text("sort_key<{}, Key, kKeyBits, {}>(element(a, i0, i1))", stored_type(type), descending));
  return bits;
}

void require_sortable(int64_t length) {
  if (length > INT32_MAX) {
    throw Error(text("the GPU sorts or scatters at most 2^31 - 1 items in a row, not {}", length),
                "split the work, or use --device=cpu");
  }
}

Sorter::Sorter(CompositeWriter& writer, int key_bits, Size rows, Size length, bool keeps_items)
    : key_bits_(key_bits),
      rows_(std::move(rows)),
      length_(std::move(length)),
      enough_blocks_(2 * writer.multiprocessors()) {
  constexpr const char* kPass = "SortPass<Problem::Key>";
  const Range range = length_.range();
  const Size items = rows_ * length_;
  if (range.min <= kShortRow) {
    writer.constant("kShortRow", padded_length(range.max));
    sort_short_ = writer.entry("sort_short_row", padded_length(range.max) / 2, kPass);
  }
  if (keeps_items || range.max > kShortRow)
    items_[0] = writer.scratch(items * item_bytes(key_bits));
  if (range.max <= kShortRow) return;
  writer.constant("kRadixThreads", kRadixThreads);
  writer.constant("kRadixItems", kRadixTileBytes / item_bytes(key_bits) / kRadixThreads);
  count_ = writer.entry("count_digits", kRadixThreads, kPass);
  move_ = writer.entry("move_by_digit", kRadixThreads, kPass);
  items_[1] = writer.scratch(items * item_bytes(key_bits));
  // A tile is no shorter than a short row, and a row may end with part of one.
  counts_ = writer.scratch(minimum(floor_div(items, kShortRow / 2), rows_ + enough_blocks_) *
                           (int64_t{4} << kDigitBits));
}

void Sorter::order(const GeneratedKernel& kernel, const Launch& launch, void* positions,
                   int64_t kept) const {
  run(kernel, launch, key_bits_, positions, kept, nullptr);
}

const void* Sorter::sort(const GeneratedKernel& kernel, const Launch& launch, int bits,
                         const void* needed) const {
  return run(kernel, launch, bits, nullptr, 0, needed);
}

const void* Sorter::run(const GeneratedKernel& kernel, const Launch& launch, int bits,
                        void* positions, int64_t kept, const void* needed) const {
  const int64_t rows = rows_.evaluate(launch.symbols);
  const int64_t length = length_.evaluate(launch.symbols);
  require_sortable(length);
  SortPass pass{
      .split = split_row(length, kRadixTileBytes / item_bytes(key_bits_), enough_blocks_ / rows),
      .positions = positions,
      .kept = kept,
      .needed = needed};
  if (length <= kShortRow) {
    if (positions == nullptr) pass.to = items_[0].in(launch);
    Entry{sort_short_.index, padded_length(length) / 2}.start(kernel, launch, rows, pass);
    return pass.to;
  }
  pass.counts = counts_.in(launch);
  for (size_t turn = 0; pass.shift < bits; ++turn, pass.shift += kDigitBits) {
    const bool writes_positions = positions != nullptr && pass.shift + kDigitBits >= bits;
    pass.from = std::exchange(pass.to, writes_positions ? nullptr : items_.at(turn % 2).in(launch));
    count_.start(kernel, launch, rows * pass.split.parts, pass);
    move_.start(kernel, launch, rows * pass.split.parts, pass);
  }
  return pass.to;
}

std::unique_ptr<Kernel> kernel_for(const ArgSort& op, Target& target, const Region& region) {
  const View& x = anchor_of(region).inputs[0];
  CompositeWriter writer(target, region);
  writer.add_rows(x);
  const Sorter sorter(writer, add_sort_key(writer, x.type, op.descending), row_count(x.shape),
                      x.dim(-1));
  const int result = region.stores.at(0).operand;
  return writer.finish("argsort.cuh", [=](const GeneratedKernel& kernel, const Launch& launch) {
    sorter.order(kernel, launch, launch.operands[result], op.count.evaluate(launch.symbols));
  });
}

}  // namespace burnish::cuda
