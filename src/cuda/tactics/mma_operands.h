// A product or a convolution as the mma.sync kernels see it.
#pragma once

#include "cuda/codegen/epilogue.h"
#include "cuda/kernel.h"
#include "cuda/tactics/mma_tiling.h"

namespace burnish::cuda {

/// Its depth is counted in runs of 16 bytes. The region must outlive it.
class MmaOperands {
 public:
  explicit MmaOperands(const Region& region);

  int64_t groups() const { return conv_ != nullptr ? conv_->groups : 1; }
  Size group_columns() const { return floor_div(shape_.columns, groups()); }

  /// Empty if the kernels can do it.
  std::string obstacle() const;
  MmaWork work(const Target& target, const Epilogue& epilogue) const;

  /// What kernels/mma_left.cuh needs. An element of A is at
  /// `left(run) + left_row(batch, row, group)`, if it is not padding.
  void add_left(ProblemWriter& problem, int64_t tile_rows, int64_t row_bytes) const;
  /// `right(batch, column, run)` points into B, whose columns lie `right_pitch` apart.
  void add_right(ProblemWriter& problem) const;

 private:
  static Size variable(int id, const Size& extent) {
    return Size::variable(AtomKind::index, id, extent);
  }

  /// It is padding if `outside(row)` and `taps(run)` share a bit. They have one for each tap along
  /// each padded axis. An axis with too many is left to `has_left(row, run)`.
  void add_padding(ProblemWriter& problem) const;
  /// The axes that are summed over. The last is contiguous in both operands.
  Shape depth_dims() const;
  Shape run_dims() const;
  Size runs() const { return element_count(run_dims()); }
  /// Where the run in variable `id` starts.
  Index depth_index(int id) const;
  /// Where in A the row in variable `id` starts: for a convolution, at its first tap.
  Index first_positions(int id) const;

  const Conv* conv_;
  MatrixShape shape_;
  const View& left_;
  const View& right_;
  int64_t lanes_;
  bool constant_right_;
};

}  // namespace burnish::cuda
