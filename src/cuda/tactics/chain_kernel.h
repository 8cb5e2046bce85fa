// What the tactics for chains of products share: the host's side of kernels/link_tile.cuh.
#pragma once

#include "backend/chain_tactic.h"
#include "cuda/codegen/epilogue.h"
#include "cuda/kernel.h"
#include "cuda/kernels/chain_parameters.cuh"

namespace burnish::cuda {

/// A link that multiplies one matrix or image by weights, with the chain's operands.
struct ProductLink : Link {
  /// Whether tensor cores can, in 16 bits or INT8, with results that come in whole runs.
  static bool suits(const Link& link);
  explicit ProductLink(Link link);

  const View& left() const { return anchor_of(region).inputs[0]; }
  const View& weights() const { return anchor_of(region).inputs[1]; }
  /// The columns that a quad of lanes finishes at once. Tiles are of whole groups.
  int64_t group() const { return 4 * int64_t{run}; }
  int64_t padded_columns(int64_t tile) const { return ceil_div(columns, tile) * tile; }

  Size rows;
  int64_t columns = 0;
  /// Of one column's weights.
  int64_t depth_bytes = 0;
  int run = 8;
};

/// Writes the struct that stands for a link in a Problem.
class LinkWriter {
 public:
  /// Its epilogue hands its result on if the link has an `output`.
  LinkWriter(const Link& link, int run, const Syntax& syntax);

  const Epilogue& epilogue() const { return epilogue_; }
  /// The size of its ColumnTable.
  int64_t table_bytes(int64_t padded_columns) const;

  /// For a link that multiplies nothing.
  std::string plain(std::string_view name) const;
  struct Tile {
    int64_t columns = 0;
    /// Where its table lies among the others.
    int64_t table_at = 0;
    bool left_in_registers = false;
    bool has_wgmma = true;
  };
  std::string product(std::string_view name, const ProductLink& link, const Tile& tile,
                      std::string_view more_members = "") const;

 private:
  int64_t table_parts() const { return ceil_div(epilogue_.column_registers, 4); }

  Epilogue epilogue_;
  std::string members_;
  int run_;
};

/// Weights as they lie in shared memory: for each `row_bytes` of the depth, a swizzled row for each
/// column.
struct WeightPiece {
  size_t link = 0;
  int64_t first_column = 0;
  int64_t columns = 0;
  int64_t row_bytes = 0;
  /// For each 4 bytes of the depth, where they lie in a column's weights. Beyond them lie zeros.
  std::vector<int64_t> words;

  int64_t bytes() const { return 4 * columns * std::ssize(words); }
};

/// The `words` of so many bytes from `first` on.
std::vector<int64_t> words_in_order(int64_t first, int64_t bytes);

/// It keeps the pieces of its links' weights in one block.
class ChainKernel : public GeneratedKernel {
 public:
  ChainKernel(Target& target, const Region& outline, KernelPlan plan,
              std::vector<ProductLink> links, std::vector<WeightPiece> pieces)
      : GeneratedKernel(target, outline, std::move(plan)),
        links_(std::move(links)),
        pieces_(std::move(pieces)) {}

  bool packs(int operand) const override;
  void pack(std::span<void* const> operands, Stream& stream) override;
  /// For the plan's `launch`.
  static const unsigned char* weights_of(const GeneratedKernel& kernel) {
    return static_cast<unsigned char*>(static_cast<const ChainKernel&>(kernel).packed_.get());
  }

 private:
  std::vector<ProductLink> links_;
  std::vector<WeightPiece> pieces_;
  std::shared_ptr<void> packed_;
};

}  // namespace burnish::cuda
