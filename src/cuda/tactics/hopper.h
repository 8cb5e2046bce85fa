// What the tactics for Hopper share: tensor maps with the code that addresses them, and wgmma.
#pragma once

#include <array>

#include "backend/backend.h"
#include "cuda/codegen/epilogue.h"

namespace burnish::cuda {

struct alignas(64) EncodedMap {
  std::array<uint64_t, 16> opaque;
};

/// A tensor for TMA, with sizes that are settled at launch.
struct TensorMap {
  struct Axis {
    Size size;
    /// In elements. The first axis is contiguous.
    Size stride;
    /// The extent of a tile; or, for the spatial axes of im2col, the convolution's stride.
    int64_t box = 1;
  };

  int operand = 0;
  DataType type = DataType::f16;
  Size start;
  /// Fastest first.
  std::vector<Axis> axes;
  /// For im2col, which has 4 or 5 axes: the pixels in a tile, and how the range of window positions
  /// differs from the image at each end, fastest axis first.
  int64_t pixels = 0;
  std::array<Size, 3> lower;
  std::array<Size, 3> upper;

  /// Tiles are swizzled over the bytes of one row.
  EncodedMap encode(const Launch& launch) const;
};

/// How TMA reads an operand's tiles. The coordinates are expressions of the variables
/// that `locator` names; i0 is the batch.
struct Feed {
  explicit Feed(const View& view) : map{view.operand, view.type, view.start()} {}

  void add_axis(const Size& size, const Size& stride, int64_t box, const Size& coordinate);
  /// An axis that is broadcast, perhaps only at run time, is given size 1.
  void add_batch_axes(const View& view, const MatrixShape& shape);
  /// A member of the Problem that returns the Coordinates.
  std::string locator(const Syntax& syntax, std::string_view name,
                      std::string_view parameters) const;

  TensorMap map;
  Index at;
  Index tap{0, 0, 0};
};

/// A variable of a locator that has no useful bound.
Size tile_variable(int id);
Size stride_of(const View& view, int64_t axis);
/// Whether every axis has an even stride that is not negative, and only batch axes repeat.
bool suits_tma(const View& view, int64_t batch_axes);

/// A member `name(sums, left, right)` that adds one product of 64 rows by `columns`. `right` is a
/// descriptor. So is `left`; or it is four registers, and then `right` has its columns contiguous
/// if it `may_transpose`. `name<false>` replaces the sums instead.
std::string wgmma_function(std::string_view name, DataType type, int64_t columns,
                           bool left_in_registers = false, bool may_transpose = true);

/// A member `name(sums, left, right, places)` that adds a product of twice the depth. `left`
/// describes two of each four terms, and `places` says which.
std::string sparse_wgmma_function(std::string_view name, DataType type, int64_t columns);

}  // namespace burnish::cuda
