#pragma once

#include "backend/backend.h"
#include "cpu/tile/tiling.h"

namespace burnish::cpu {

/// A kernel for any region that has no anchor. `choice` counts down the ranking of its tilings.
std::unique_ptr<Kernel> make_tile_kernel(const Region& region, InstructionSet set,
                                         size_t choice = 0);

/// What follows a matrix product, whose result counts as a matrix: the last loop
/// gives its columns, and all the others its rows.
class Epilogue {
 public:
  Epilogue(const Region& region, InstructionSet set);

  /// The epilogue over the loops of that matrix.
  const Region& region() const { return region_; }
  /// How many elements are best given to it at a time.
  int64_t tile_elements() const { return tile_elements_; }
  /// `products` holds the block of the matrix that starts at `row` and `column`.
  void run(const Launch& launch, int64_t row, int64_t rows, int64_t column, int64_t columns,
           const Rows& products) const;

 private:
  Region region_;
  /// Of a product, in bytes.
  int64_t width_;
  TileProgram program_;
  int64_t tile_elements_;
};

}  // namespace burnish::cpu
