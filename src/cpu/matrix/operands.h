// The operands of matrix work, in the forms that ProductTile reads.
#pragma once

#include "cpu/matrix/problem.h"
#include "cpu/simd/products.h"
#include "cpu/threads.h"

namespace burnish::cpu {

/// An array of any type that is summed as f32 or i32. Either is passed around as a float's bits.
struct Elements {
  const void* data = nullptr;
  DataType type = DataType::f32;
  /// Whether they stay bytes, four to a word.
  bool quads = false;

  int64_t words_for(int64_t count) const { return quads ? ceil_div(count, 4) : count; }
  /// Writes `words_for(count)` words. The last of some quads is filled up with zeros.
  void read(int64_t offset, int64_t stride, int64_t count, float* out) const;
  /// For elements that need no converting.
  const float* at(int64_t offset) const {
    return reinterpret_cast<const float*>(static_cast<const char*>(data) +
                                          (offset * (quads ? 1 : 4)));
  }
  /// Null if they need converting.
  const float* words() const {
    return type == DataType::f32 || type == DataType::i32 ? static_cast<const float*>(data)
                                                          : nullptr;
  }
};

/// A block of the left operand's rows. A row is a list of segments, one for each tap of the window,
/// which stay where they lie if they can. It keeps its memory from one use to the next.
class LeftRows {
 public:
  /// Must come first. `problem` must outlive the use.
  void begin(const Problem& problem, Elements array);
  void gather(int64_t batch, int64_t first_row, int64_t rows);

  int64_t segments() const { return std::ssize(offsets_); }
  /// How many of a segment's words one column sums over.
  int64_t depth() const { return span_ * array_.words_for(problem_->depth); }
  /// See ProductTile::left. `row` counts from the block's first, and starts a tile.
  const float* const* tile(int64_t row, int64_t segment) const {
    return table_ + (row * segments()) + (segment * kProductRows);
  }

 private:
  void gather_line(int64_t start, int64_t first_row, int64_t rows);
  const float* copy_of(int64_t offset, int64_t position);

  const Problem* problem_ = nullptr;
  Elements array_;
  /// How many taps along the last axis make one segment.
  int64_t span_ = 1;
  int64_t length_ = 0;
  bool in_place_ = false;
  /// For each segment: how far it is from the window's start, in all and along each axis.
  std::vector<int64_t> offsets_;
  std::vector<int64_t> reaches_;
  /// For each axis: the row's index, and where its window starts.
  std::vector<int64_t> index_;
  std::vector<int64_t> corner_;
  std::vector<float> zeros_;
  Workspace table_memory_;
  Workspace copy_memory_;
  const float** table_ = nullptr;
  float* copies_ = nullptr;
};

/// The right operand is read in panels: all terms of a few columns, padded to whole vectors.
struct Panels {
  Panels(const Problem& problem, const ProductRoutines& routines);

  int64_t count() const { return per_group * groups; }
  /// These count columns across all groups.
  int64_t first_column(int64_t panel) const {
    return (panel / per_group * columns) + (panel % per_group * width);
  }
  int64_t columns_of(int64_t panel) const {
    return std::min(width, columns - (panel % per_group * width));
  }
  int64_t padded(int64_t count) const { return ceil_div(count, lanes) * lanes; }
  /// Where a panel starts when all are packed one after another.
  int64_t offset(int64_t panel) const {
    return ((panel / per_group * padded(columns)) + (panel % per_group * width)) * terms;
  }

  int64_t lanes;
  int64_t width;
  int64_t columns;
  int64_t groups;
  int64_t per_group;
  /// In words.
  int64_t terms;
};

/// `start` is where the batch's right operand starts.
void pack_panel(const Problem& problem, const Panels& panels, Elements array, int64_t start,
                int64_t panel, float* out);

}  // namespace burnish::cpu
