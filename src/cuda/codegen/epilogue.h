// The code that follows an anchor, as members of a kernel template's Problem:
//
//   rows(a), columns(a), batches(a)   the anchor's result, as a batch of matrices
//   fetch_columns(a, n)               loads of constants that depend on the column alone
//   fetch_line(a, batch, m)           much work that depends on the row alone, such as a norm's
//   fetch_run(a, batch, m, n)         the other loads that can be issued ahead of time
//   fetch_rows(a, batch, m, n)        that, with the result of fetch_line as its `line`
//   finish(a, batch, m, n, sums, fetched columns, fetched rows, inside, check)
//
// Each works on a run of 8 columns from n, a multiple of 8. `finish` does nothing unless `inside`.
// It adds `kChecked` values to the OverflowCheck. If the region `sums_runs`, a whole warp must call
// it, and each quad of lanes with 32 neighbouring columns.
#pragma once

#include "cuda/codegen/syntax.h"

namespace burnish::cuda {

/// An anchor's result as matrices. A convolution has one, with a row for each output pixel.
struct MatrixShape {
  explicit MatrixShape(const Region& region);

  /// Index variables i0, i1 and i2 stand for the batch, the row and the column.
  Index batch_index() const;

  Shape batch_dims;
  Shape row_dims;
  Size batches;
  Size rows;
  Size columns;
};

struct Epilogue {
  std::string members;
  /// The registers that one result of fetch_rows takes.
  int row_registers = 0;
  /// Roughly, the instructions that one element takes.
  int cost = 0;
  /// Those that one result of fetch_columns takes.
  int column_registers = 0;
  /// And one of fetch_line.
  int line_registers = 0;
};

struct EpilogueForm {
  /// The columns that it works on at once. Only the links of a chain have other than 8.
  int run = 8;
  /// An operand of which a run is 16 bytes. `finish` then has a last parameter, `uint4& handed`,
  /// which receives them.
  int handed = -1;
  /// Whether they go nowhere else.
  bool is_private = false;
  /// Whether it may use ragged_run.cuh, which pays where there are many rows.
  bool joins_ragged_stores = false;
};

Epilogue write_epilogue(const Region& region, const Syntax& syntax, const EpilogueForm& form = {});
/// The code would outlive the notes of its launch values.
Epilogue write_epilogue(const Region& region, Syntax&& syntax, const EpilogueForm& = {}) = delete;

}  // namespace burnish::cuda
