// Matrix products and convolutions through kernels/wgmma_gemm.cuh.
#include <algorithm>

#include "cuda/tactics/hopper.h"
#include "cuda/tactics/tactics.h"
#include "cuda/tactics/wgmma_tiling.h"
#include "support/error.h"

namespace burnish::cuda {
namespace {

// The variables of the locators are the batch, the first row and column of a tile, and the step.

/// A convolution's geometry along the image's width (0) and height (1). A 1-D image has one row.
struct ImageAxis {
  Size size = 1;
  Size pitch = 0;
  Size outputs = 1;
  Size pad_before = 0;
  Size pad_after = 0;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
};

class Gemm {
 public:
  explicit Gemm(const Region& region)
      : conv_(region.anchored_by<Conv>()),
        shape_(region),
        left_(anchor_of(region).inputs[0]),
        right_(anchor_of(region).inputs[1]),
        element_(static_cast<int64_t>(size_of(left_.type))) {
    depth_ = (conv_ != nullptr ? right_ : left_).dim(-1).constant_term();
    row_bytes_ = depth_ * element_ > 64 ? 128 : depth_ * element_ > 32 ? 64 : 32;
    // A group's run of channels must not take in the next group's.
    while (groups() > 1 && row_bytes_ > 32 && depth_ * element_ % row_bytes_ != 0) row_bytes_ /= 2;
    for (int64_t i = 0; conv_ != nullptr && i < std::min<int64_t>(left_.rank() - 2, 2); ++i) {
      const int64_t axis = left_.rank() - 2 - i;
      image_.at(i) = {left_.dim(axis),
                      stride_of(left_, axis),
                      region.outer[axis],
                      conv_->pad_before[axis - 1],
                      conv_->pad_after[axis - 1],
                      right_.dim(axis).constant_term(),
                      conv_->strides[axis - 1],
                      conv_->dilations[axis - 1]};
    }
  }

  /// Empty if the kernel can do it.
  std::string obstacle() const {
    const bool fixed =
        conv_ != nullptr ? static_dims(right_.shape).has_value() : left_.dim(-1).is_constant();
    if (!fixed || depth_ == 0) return "its depth is not fixed";
    if (!has_aligned_rows(left_, -1) || !has_aligned_rows(right_, conv_ != nullptr ? -1 : -2))
      return "its rows do not start on 16-byte boundaries";
    const auto batch_axes = std::ssize(shape_.batch_dims);
    if (!suits_copy_engine(left_, batch_axes) || !suits_copy_engine(right_, batch_axes))
      return "the copy engine cannot follow its strides";
    return conv_ != nullptr ? conv_obstacle() : "";
  }

  GemmWork work(const Epilogue& epilogue) const {
    return {shape_.batches.usual(),
            shape_.rows.usual(),
            shape_.columns.usual(),
            taps() * chunks(),
            row_bytes_,
            groups() > 1 ? shape_.columns.constant_term() / groups() : 0,
            epilogue.row_registers,
            epilogue.cost};
  }

  bool permutes() const { return shape_.batches == 1 && shape_.columns.divisible_by(32); }

  Feed left_feed(const WgmmaTiling& tiling) const {
    Feed feed(left_);
    const Size group =
        groups() > 1 ? floor_div(tile_variable(2), floor_div(shape_.columns, groups())) : 0;
    feed.add_axis(left_.dim(-1), 1, run(), group * depth_ + chunk() * run());
    if (conv_ == nullptr) {
      feed.add_axis(shape_.rows, stride_of(left_, -2), tiling.rows(), tile_variable(1));
      feed.add_batch_axes(left_, shape_);
    } else if (const auto pitch = pixel_pitch()) {
      feed.add_axis(shape_.rows, *pitch, tiling.rows(), tile_variable(1));
    } else {
      const Index pixel =
          delinearize(tile_variable(1), Shape{INT32_MAX, image_[1].outputs, image_[0].outputs});
      for (size_t i = 0; i < 2; ++i) {
        const ImageAxis& axis = image_.at(i);
        feed.add_axis(axis.size, axis.pitch, axis.stride,
                      pixel[2 - i] * axis.stride - axis.pad_before);
        feed.map.lower.at(i) = -axis.pad_before;
        feed.map.upper.at(i) = axis.pad_after - (axis.taps - 1) * axis.dilation;
      }
      feed.add_axis(left_.dim(0), stride_of(left_, 0), 1, pixel[0]);
      feed.map.pixels = tiling.rows();
      feed.tap = {floor_mod(tap(), image_[0].taps) * image_[0].dilation,
                  floor_div(tap(), image_[0].taps) * image_[1].dilation};
    }
    return feed;
  }

  Feed right_feed(const WgmmaTiling& tiling) const {
    Feed feed(right_);
    const Size pitch = stride_of(right_, conv_ != nullptr ? 0 : -1);
    const int64_t columns = tiling.columns / tiling.pair;
    feed.add_axis(taps() * depth_, 1, run(), tap() * depth_ + chunk() * run());
    if (permutes()) {
      // Row 8 j + 2 q + e of each 32 in shared memory is column 8 q + 2 j + e.
      feed.add_axis(2, pitch, 2, 0);
      feed.add_axis(4, pitch * 8, 4, 0);
      feed.add_axis(4, pitch * 2, 4, 0);
      feed.add_axis(floor_div(shape_.columns, 32), pitch * 32, columns / 32,
                    floor_div(tile_variable(2), 32));
    } else {
      feed.add_axis(shape_.columns, pitch, columns, tile_variable(2));
      feed.add_batch_axes(right_, shape_);
    }
    return feed;
  }

 private:
  int64_t groups() const { return conv_ != nullptr ? conv_->groups : 1; }
  int64_t taps() const { return image_[0].taps * image_[1].taps; }
  int64_t run() const { return row_bytes_ / element_; }
  int64_t chunks() const { return ceil_div(depth_, run()); }
  Size step() const { return Size::variable(AtomKind::index, 3, taps() * chunks()); }
  Size tap() const { return floor_div(step(), chunks()); }
  Size chunk() const { return floor_mod(step(), chunks()); }

  std::string conv_obstacle() const {
    constexpr int64_t kLargestShift = 127;
    if (left_.rank() > 4) return "its images have over 2 axes";
    if (!right_.is_row_major()) return "its filter is not row-major";
    if (groups() > 1 &&
        (depth_ * element_ % 32 != 0 || !shape_.columns.divisible_by(32 * groups())))
      return "its groups are too narrow";
    for (const ImageAxis& axis : image_) {
      const bool small =
          axis.stride <= 8 && (axis.taps - 1) * axis.dilation <= kLargestShift &&
          std::ranges::all_of(std::array{axis.pad_before, axis.pad_after}, [&](const Size& pad) {
            return pad.range().min >= 0 && pad.range().max <= kLargestShift;
          });
      if (!small) return "its stride, filter or padding is too large for the copy engine";
    }
    return "";
  }

  /// The distance between pixels, if the convolution is a plain product over all of them.
  std::optional<Size> pixel_pitch() const {
    for (const ImageAxis& axis : image_) {
      if (axis.taps != 1 || axis.stride != 1 || axis.pad_before != 0 || axis.pad_after != 0)
        return std::nullopt;
    }
    Index index = delinearize(Size::variable(AtomKind::index, 0, shape_.rows), shape_.row_dims);
    index.emplace_back(0);
    return left_.at(index).stride_of(AtomKind::index, 0);
  }

  const Conv* conv_;
  MatrixShape shape_;
  const View& left_;
  const View& right_;
  int64_t element_;
  /// For each tap and group.
  int64_t depth_ = 0;
  int64_t row_bytes_ = 0;
  std::array<ImageAxis, 2> image_;
};

class WgmmaKernel : public GeneratedKernel {
 public:
  struct Grid {
    Size tiles;
    int64_t most_clusters = 0;
    Geometry geometry;
  };

  WgmmaKernel(Target& target, const Region& region, std::string source, int shared_bytes,
              std::array<TensorMap, 2> maps, Grid grid)
      : GeneratedKernel(target, region, std::move(source), shared_bytes),
        maps_(std::move(maps)),
        grid_(std::move(grid)) {}

  void launch(const Launch& launch) const override {
    const auto scope = gpu().enter();
    const EncodedMap left = maps_[0].encode(launch);
    const EncodedMap right = maps_[1].encode(launch);
    Geometry geometry = grid_.geometry;
    geometry.blocks =
        std::min(grid_.tiles.evaluate(launch.symbols), grid_.most_clusters) * geometry.cluster;
    start(launch, geometry, {&left, &right});
  }

 private:
  std::array<TensorMap, 2> maps_;
  Grid grid_;
};

class WgmmaTactic : public Tactic {
 public:
  explicit WgmmaTactic(Target& target) : target_(target) {}

  std::string_view name() const override { return "wgmma"; }

  Offer offer(const Region& region) override {
    if (target_.info().sm != 90 || !region.anchor || !is_any<MatMul, Conv>(region.anchor->op))
      return {};
    if (!suits_tensor_cores(region.anchor->inputs[0].type, target_))
      return Offer::decline("tensor cores may not multiply its type");
    const Gemm gemm(region);
    if (std::string obstacle = gemm.obstacle(); !obstacle.empty())
      return Offer::decline(std::move(obstacle));
    GemmWork work = gemm.work(write_epilogue(region, Syntax(region)));
    work.columns = std::max<int64_t>(work.columns, 1);
    Offer offer;
    for (const WgmmaTiling& tiling : shortlist_tilings(work, target_.info(), target_.shortlist(8)))
      offer.configs.push_back(tiling.encode());
    return offer;
  }

  std::unique_ptr<Kernel> make(const Region& region, const Config& config) override {
    const WgmmaTiling tiling = WgmmaTiling::decode(config);
    const Anchor& anchor = anchor_of(region);
    const Syntax syntax(region);
    const Epilogue epilogue = write_epilogue(region, syntax);
    const MatrixShape shape(region);
    const Gemm gemm(region);
    const GemmWork work = gemm.work(epilogue);
    const Feed left = gemm.left_feed(tiling);
    const Feed right = gemm.right_feed(tiling);

    ProblemWriter problem(syntax);
    problem.type("Sum", held_type(anchor.result_type));
    problem.constant("kRowBlocks", tiling.row_blocks);
    problem.constant("kTileColumns", tiling.columns);
    problem.constant("kRowBytes", work.row_bytes);
    problem.constant("kGroups", tiling.groups);
    problem.constant("kSplit", tiling.split);
    problem.constant("kPair", tiling.pair);
    problem.constant("kStages", tiling.stages);
    problem.constant("kRankA", std::ssize(left.at));
    problem.constant("kRankB", std::ssize(right.at));
    problem.flag("kTakeTurns", tiling.take_turns);
    problem.flag("kIm2col", left.map.pixels > 0);
    problem.flag("kPermutedB", gemm.permutes());
    problem.flag("kConstantB", region.operands[anchor.inputs[1].operand].constant);
    problem.flag("kWideRegisters", tiling.wide_registers(work));
    problem.flag("kFetchEarly", tiling.fetches_early(work));
    problem.flag("kWholeColumns", shape.columns.divisible_by(tiling.columns));
    problem.function("steps", 0, std::to_string(work.steps));
    problem.add(left.locator(syntax, "locate_a", "Index i0, Index i1, Index i2, Index i3"));
    problem.add(right.locator(syntax, "locate_b", "Index i0, Index i2, Index i3"));
    problem.add(wgmma_function("wgmma", anchor.inputs[0].type, tiling.columns));
    problem.add(epilogue.members);
    const std::string entry = entry_point(
        "run", tiling.threads(work), static_cast<int>(tiling.blocks_per_sm),
        "WgmmaGemm<Problem, Arguments>(a, shared).run(left, right);",
        ", const __grid_constant__ TensorMap left, const __grid_constant__ TensorMap right");

    const WgmmaKernel::Grid grid{
        shape.batches * ceil_div(shape.rows, tiling.rows() * tiling.pair) *
            ceil_div(shape.columns, tiling.columns),
        tiling.split > 1 ? INT32_MAX
                         : target_.info().multiprocessors * tiling.blocks_per_sm / tiling.pair,
        {0, tiling.threads(work), static_cast<int>(tiling.split * tiling.pair)}};
    return std::make_unique<WgmmaKernel>(target_, region, problem.source("wgmma_gemm.cuh", entry),
                                         static_cast<int>(tiling.shared_bytes(work.row_bytes)),
                                         std::array{left.map, right.map}, grid);
  }

 private:
  Target& target_;
};

}  // namespace

std::unique_ptr<Tactic> make_wgmma_tactic(Target& target) {
  return std::make_unique<WgmmaTactic>(target);
}

}  // namespace burnish::cuda
