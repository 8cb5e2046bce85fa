// A product or a convolution as the wgmma kernel sees it: where its tiles of A and B lie.
// The variables of the locators are the batch, the first row and column of a tile, and the K
// iteration.
#pragma once

#include "cuda/tactics/hopper.h"
#include "cuda/tactics/wgmma_tiling.h"

namespace burnish::cuda {

/// A convolution's geometry along the image's width (0), height (1) or depth (2). An axis that the
/// image lacks has size 1.
struct ImageAxis {
  static constexpr int64_t kMostSharedTaps = 15;

  Size size = 1;
  Size pitch = 0;
  Size outputs = 1;
  Size pad_before = 0;
  Size pad_after = 0;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;

  int64_t reach() const { return (taps - 1) * dilation; }
  bool can_share_taps() const { return stride == 1 && taps > 1 && taps <= kMostSharedTaps; }
};

class WgmmaOperands {
 public:
  explicit WgmmaOperands(const Region& region);

  /// Empty if the kernel can do it.
  std::string obstacle() const;
  GemmWork work(const Epilogue& epilogue) const;
  /// With shared taps, tiles run along the shared axis, and each line ends in rows that are unused.
  Size tiled_rows(const WgmmaTiling& tiling) const;
  /// Code for the result's row at tiled row i0. For an unused one, it is beyond the last.
  std::string result_row(const WgmmaTiling& tiling, const Syntax& syntax) const;
  bool has_constant_right() const { return constant_right_; }
  bool permutes() const { return shape_.batches == 1 && shape_.columns.divisible_by(32); }

  Feed left_feed(const WgmmaTiling& tiling) const;
  Feed right_feed(const WgmmaTiling& tiling) const;

 private:
  int64_t groups() const { return conv_ != nullptr ? conv_->groups : 1; }
  int64_t taps() const { return image_[0].taps * image_[1].taps * image_[2].taps; }
  int64_t run() const { return row_bytes_ / element_; }
  int64_t chunks() const { return ceil_div(depth_, run()); }
  int64_t taps_per_load(const WgmmaTiling& tiling) const;
  Size iteration_variable(int64_t shared_taps) const;
  size_t shared_axis() const;
  /// The planes, the lines in each, and the rows in a line, in the order that tiles take them.
  Shape lines(bool shares_taps) const;
  Index pixel_at(const Size& row, bool shares_taps) const;
  void add_patch_axes(Feed& feed, const WgmmaTiling& tiling, const Size& tap) const;
  std::string conv_obstacle() const;
  /// The distance between pixels, if the convolution is a plain product over all of them.
  std::optional<Size> pixel_pitch() const;

  const Conv* conv_;
  MatrixShape shape_;
  const View& left_;
  const View& right_;
  int64_t element_;
  bool constant_right_;
  /// For each tap and group.
  int64_t depth_ = 0;
  int64_t row_bytes_ = 0;
  std::array<ImageAxis, 3> image_;
};

}  // namespace burnish::cuda
