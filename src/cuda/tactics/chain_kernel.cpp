#include "cuda/tactics/chain_kernel.h"

#include <algorithm>
#include <cstring>

#include "cuda/tactics/hopper.h"

namespace burnish::cuda {
namespace {

constexpr int kWordBytes = 4;

int run_of(const Link& link) {
  const Region& region = link.region;
  if (link.output >= 0) return static_cast<int>(16 / size_of(region.operands[link.output].type));
  const auto is_byte = [&](const Store& store) {
    return size_of(region.operands[store.operand].type) == 1;
  };
  return std::ranges::all_of(region.stores, is_byte) && region.outer.back().divisible_by(16) ? 16
                                                                                             : 8;
}

bool is_16_bits_or_int8(DataType type) {
  return type == DataType::f16 || type == DataType::bf16 || type == DataType::i8;
}

/// The weights of each column, in a copy of their operand.
class ColumnsOnHost {
 public:
  ColumnsOnHost(const ProductLink& link, std::span<void* const> operands, Stream& stream) {
    const View& view = link.weights();
    const auto element = static_cast<int64_t>(size_of(view.type));
    const bool is_filter = link.region.anchored_by<Conv>() != nullptr;
    pitch_ = stride_of(view, is_filter ? 0 : -1).constant_term() * element;
    bytes_.resize(((link.columns - 1) * pitch_) + link.depth_bytes);
    const auto* start = static_cast<const char*>(operands[view.operand]);
    stream.copy(bytes_.data(), start + (view.start().constant_term() * element), bytes_.size());
  }

  const char* of(int64_t column) const { return bytes_.data() + (column * pitch_); }

 private:
  std::vector<char> bytes_;
  int64_t pitch_ = 0;
};

void pack_piece(const WeightPiece& piece, const ProductLink& link, const ColumnsOnHost& source,
                char* to) {
  const int64_t row_words = piece.row_bytes / kWordBytes;
  for (int64_t row = 0; row < piece.columns; ++row) {
    // Lane q of a quad has the sums of rows 8 j + 2 q + e, which become 2 j + e of its run.
    const int64_t within = row % link.group();
    const int64_t column = piece.first_column + row - within + (within % 8 / 2 * link.run) +
                           (within / 8 * 2) + (within % 2);
    if (column >= link.columns) continue;
    for (int64_t word = 0; word < std::ssize(piece.words); ++word) {
      if (piece.words[word] >= link.depth_bytes) continue;
      const int64_t slab = word / row_words * piece.columns * piece.row_bytes;
      const int64_t plain = (row * piece.row_bytes) + (word % row_words * kWordBytes);
      std::memcpy(to + slab + (plain ^ ((plain >> 3) & (piece.row_bytes - 16))),
                  source.of(column) + piece.words[word], kWordBytes);
    }
  }
}

}  // namespace

bool ProductLink::suits(const Link& link) {
  const Region& region = link.region;
  if (!region.anchor || !is_any<MatMul, Conv>(region.anchor->op)) return false;
  const auto* conv = region.anchored_by<Conv>();
  const View& weights = region.anchor->inputs[1];
  const auto strides = weights.strides();
  const auto reads_weights = [&](const Node& node) { return node.operand == weights.operand; };
  if (!is_16_bits_or_int8(weights.type) || region.anchor->inputs[0].type != weights.type ||
      !region.operands[weights.operand].constant || !static_dims(weights.shape) || !strides ||
      !static_dims(*strides) || !weights.start().is_constant() ||
      !std::ranges::all_of(*strides, provably_nonnegative) ||
      region.anchor->inputs[0].operand == weights.operand ||
      std::ranges::any_of(region.nodes, reads_weights) || element_count(weights.shape) == 0)
    return false;
  if (conv != nullptr ? conv->groups != 1 || !weights.is_row_major()
                      : MatrixShape(region).batches != 1)
    return false;
  if (link.output >= 0 && (!is_16_bits_or_int8(region.operands[link.output].type) ||
                           std::ranges::count(region.stores, link.output, &Store::operand) != 1))
    return false;
  if (sums_runs(region) && 4 * run_of(link) != kSummedRun) return false;
  return has_aligned_rows(weights, conv != nullptr ? -1 : -2) &&
         region.outer.back().is_constant() && region.outer.back().divisible_by(run_of(link));
}

ProductLink::ProductLink(Link link)
    : Link(std::move(link)),
      rows(MatrixShape(region).rows),
      columns(region.outer.back().constant_term()),
      depth_bytes(element_count(weights().shape).constant_term() / columns *
                  static_cast<int64_t>(size_of(weights().type))),
      run(run_of(*this)) {}

LinkWriter::LinkWriter(const Link& link, int run, const Syntax& syntax)
    : epilogue_(write_epilogue(link.region, syntax, {run, link.output, link.is_private})),
      members_(text("  static constexpr int kRun = {}, kColumns = {};\n"
                    "  static constexpr bool kHandsOn = {};\n{}",
                    run, link.region.outer.back().constant_term(), link.output >= 0,
                    epilogue_.members)),
      run_(run) {}

int64_t LinkWriter::table_bytes(int64_t padded_columns) const {
  return padded_columns / run_ * table_parts() * 16;
}

std::string LinkWriter::plain(std::string_view name) const {
  return text("  struct {} {{\n{}  }};\n", name, members_);
}

std::string LinkWriter::product(std::string_view name, const ProductLink& link, const Tile& tile,
                                std::string_view more_members) const {
  return text(
      "  struct {} {{\n  using Operand = {};\n  using Sum = {};\n  static constexpr int "
      "kTileColumns = {}, "
      "kPaddedColumns = {}, kColumnParts = {}, kTableAt = {};\n{}{}{}  }};\n",
      name, stored_type(link.left().type), held_type(anchor_of(link.region).result_type),
      tile.columns, link.padded_columns(tile.columns), table_parts(), tile.table_at, more_members,
      members_,
      tile.has_wgmma
          ? wgmma_function("wgmma", link.left().type, tile.columns, tile.left_in_registers, false)
          : "");
}

std::vector<int64_t> words_in_order(int64_t first, int64_t bytes) {
  std::vector<int64_t> words;
  for (int64_t at = 0; at < bytes; at += kWordBytes) words.push_back(first + at);
  return words;
}

bool ChainKernel::packs(int operand) const {
  return std::ranges::any_of(
      links_, [&](const ProductLink& link) { return link.weights().operand == operand; });
}

void ChainKernel::pack(std::span<void* const> operands, Stream& stream) {
  const auto sources = map_items(
      links_, [&](const ProductLink& link) { return ColumnsOnHost(link, operands, stream); });
  stream.synchronize();
  std::vector<char> block;
  for (const WeightPiece& piece : pieces_) {
    block.resize(block.size() + piece.bytes());
    pack_piece(piece, links_[piece.link], sources[piece.link], &block.end()[-piece.bytes()]);
  }
  if (!packed_) packed_ = gpu().allocate(block.size());
  stream.copy(packed_.get(), block.data(), block.size());
  // A kernel reads its weights without waiting for the work before it.
  stream.synchronize();
}

}  // namespace burnish::cuda
