// 3 by 3 convolutions in tasks of one block of patches by one panel. Weights are transformed as
// they are needed: stored that way they would be four times as large, and slower to fetch than to
// make.
#include <algorithm>
#include <atomic>

#include "cpu/matrix/job.h"

namespace burnish::cpu {
namespace {

constexpr int64_t kSide = WinogradRoutines::kPoints;
constexpr int64_t kPoints = kSide * kSide;
constexpr int64_t kResults = WinogradRoutines::kResults;
constexpr int64_t kTaps = WinogradRoutines::kTaps * WinogradRoutines::kTaps;
constexpr int64_t kSliceChannels = 128;
constexpr int64_t kMostTiles = 14;
constexpr int64_t kInputElements = int64_t{640} * 1024;
constexpr int64_t kMostTogether = 8;
// Keeps the points out of each other's cache sets.
constexpr int64_t kStagger = 16;

/// A patch gives 4 by 4 results. They are numbered row-major over the images.
struct Patches {
  explicit Patches(const Problem& problem)
      : across(ceil_div(problem.axes[2].extent, kResults)),
        down(ceil_div(problem.axes[1].extent, kResults)),
        count(problem.axes[0].extent * down * across) {
    const int64_t fitting = kInputElements / (kPoints * problem.depth);
    const int64_t most = std::clamp(fitting / kProductRows, int64_t{4}, kMostTiles) * kProductRows;
    blocks = ceil_div(count, most);
    share_among(1);
  }

  /// Makes the number of blocks about a multiple of `threads`.
  void share_among(int64_t threads) {
    per_block = ceil_div(count, ceil_div(blocks, threads) * threads * kProductRows) * kProductRows;
    blocks = ceil_div(count, per_block);
  }

  int64_t across;
  int64_t down;
  int64_t count;
  int64_t per_block = 0;
  int64_t blocks;
};

class Worker {
 public:
  Worker(const MatrixJob& job, const WinogradRoutines& transforms, const Patches& patches)
      : job_(job),
        transforms_(transforms),
        patches_(patches),
        depth_(job.problem.depth),
        input_pitch_(job.panels.padded(depth_)),
        input_point_((patches.per_block * input_pitch_) + kStagger),
        weight_point_((kSliceChannels * job.panels.width) + kStagger),
        sum_point_((patches.per_block * job.panels.width) + kStagger),
        line_pitch_((kMostTogether * kResults * job.panels.width) + kStagger) {
    const int64_t results = kResults * line_pitch_;
    thread_local Workspace workspace;
    inputs_ = workspace.reserve<float>((kPoints * (input_point_ + sum_point_)) +
                                       (kSide * weight_point_) + results + depth_);
    sums_ = inputs_ + (kPoints * input_point_);
    weights_ = sums_ + (kPoints * sum_point_);
    results_ = weights_ + (kSide * weight_point_);
    zeros_ = results_ + results;
    std::fill_n(zeros_, depth_, 0.0F);
  }

  bool run(int64_t task) {
    const int64_t panel = task % job_.panels.count();
    const int64_t first = task / job_.panels.count() * patches_.per_block;
    if (first != first_) {
      first_ = first;
      count_ = std::min(patches_.per_block, patches_.count - first);
      for (int64_t i = 0; i < count_; ++i) transform_input(i);
    }
    const int64_t slice = ceil_div(depth_, ceil_div(depth_, kSliceChannels));
    for (int64_t channel = 0; channel < depth_; channel += slice) {
      multiply(panel, channel, std::min(slice, depth_ - channel));
    }
    return finish(panel);
  }

 private:
  struct Corner {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  Corner corner_of(int64_t patch) const {
    const int64_t line = (first_ + patch) / patches_.across;
    return {line / patches_.down, line % patches_.down * kResults,
            (first_ + patch) % patches_.across * kResults};
  }

  void transform_input(int64_t patch) {
    const std::vector<Problem::Axis>& axes = job_.problem.axes;
    const Corner corner = corner_of(patch);
    const float* const image =
        job_.left.words() + job_.problem.left_start + (corner.image * axes[0].stride);
    std::array<const float*, kPoints> pixels{};
    for (int64_t point = 0; point < kPoints; ++point) {
      const int64_t y = corner.y + (point / kSide) - axes[1].pad;
      const int64_t x = corner.x + (point % kSide) - axes[2].pad;
      const bool inside = y >= 0 && y < axes[1].input_extent && x >= 0 && x < axes[2].input_extent;
      pixels[point] = inside ? image + (y * axes[1].stride) + (x * axes[2].stride) : zeros_;
    }
    transforms_.input(pixels.data(), depth_, inputs_ + (patch * input_pitch_), input_point_);
  }

  void multiply(int64_t panel, int64_t channel, int64_t channels) {
    const Panels& panels = job_.panels;
    const int64_t pitch = panels.padded(panels.columns_of(panel));
    const int64_t tap_pitch = depth_ * pitch;
    const float* const taps = job_.packed + panels.offset(panel) + (channel * pitch);
    const float* const next_taps = channel + channels < depth_
                                       ? taps + (channels * pitch)
                                       : job_.packed + panels.offset((panel + 1) % panels.count());
    std::array<const float*, kProductRows> left{};
    ProductTile tile{.left = left.data(),
                     .segments = 1,
                     .first = channel,
                     .depth = channels,
                     .right_pitch = pitch,
                     .out_pitch = panels.width};
    // The four points that go with each tap share the fetching of its next slice.
    constexpr int64_t kSharers = kPoints / kTaps;
    tile.upcoming_step =
        ceil_div(pitch * int64_t{sizeof(float)}, kSharers * ceil_div(count_, kProductRows));
    for (int64_t point = 0; point < kPoints; ++point) {
      if (point % kSide == 0) {
        transforms_.weights(taps, tap_pitch, channels * pitch, point / kSide, weights_,
                            weight_point_);
      }
      if (point % kSharers == 0) {
        tile.upcoming = reinterpret_cast<const char*>(next_taps + (point / kSharers * tap_pitch));
      }
      tile.right = weights_ + (point % kSide * weight_point_);
      for (int64_t patch = 0; patch < count_; patch += kProductRows) {
        for (int64_t i = 0; i < kProductRows; ++i) {
          left[i] = inputs_ + (point * input_point_) + ((patch + i) * input_pitch_);
        }
        tile.out = sums_ + (point * sum_point_) + (patch * panels.width);
        tile.addends[0] = {channel == 0 ? nullptr : tile.out, panels.width};
        job_.routines.dense[std::min(kProductRows, count_ - patch) - 1][(pitch / panels.lanes) - 1](
            tile);
        tile.upcoming += channels * tile.upcoming_step;
      }
    }
  }

  // Neighbouring patches go to the epilogue together, a line of pixels at a time.
  bool finish(int64_t panel) {
    const int64_t width = job_.panels.width;
    const int64_t columns = job_.panels.columns_of(panel);
    const int64_t image_height = job_.problem.axes[1].extent;
    const int64_t image_width = job_.problem.axes[2].extent;
    for (int64_t patch = 0, together = 0; patch < count_; patch += together) {
      const Corner corner = corner_of(patch);
      together = std::min({kMostTogether, count_ - patch, patches_.across - (corner.x / kResults)});
      for (int64_t i = 0; i < together; ++i) {
        if (!transforms_.output(sums_ + ((patch + i) * width), sum_point_,
                                job_.panels.padded(columns), results_ + (i * kResults * width),
                                line_pitch_, width)) {
          return false;
        }
      }
      for (int64_t y = corner.y; y < std::min(corner.y + kResults, image_height); ++y) {
        job_.epilogue.run(job_.launch,
                          (((corner.image * image_height) + y) * image_width) + corner.x,
                          std::min(together * kResults, image_width - corner.x),
                          job_.panels.first_column(panel), columns,
                          {reinterpret_cast<char*>(results_ + ((y - corner.y) * line_pitch_)),
                           width * int64_t{sizeof(float)}});
      }
    }
    return true;
  }

  const MatrixJob& job_;
  const WinogradRoutines& transforms_;
  const Patches& patches_;
  int64_t depth_;
  int64_t input_pitch_;
  /// The pitches between points.
  int64_t input_point_;
  int64_t weight_point_;
  int64_t sum_point_;
  /// The pitch between lines of results.
  int64_t line_pitch_;
  float* inputs_;
  float* weights_;
  float* sums_;
  float* results_;
  float* zeros_;
  /// The patches whose input has been transformed.
  int64_t first_ = -1;
  int64_t count_ = 0;
};

// For each term of a vector of columns, where a multiplication takes half a cycle.
double winograd_cycles(const Problem& problem, const ProductRoutines& routines) {
  constexpr double kPerProduct = 0.6;
  constexpr double kPerWeight = 110;
  constexpr double kPerInput = 200;
  constexpr double kPerOutput = 250;
  const Patches patches(problem);
  const auto vectors =
      static_cast<double>(ceil_div(problem.columns, routines.lanes) * routines.lanes);
  const double per_patch = (kPoints * kPerProduct) + (kPerInput / vectors) +
                           (kPerOutput / static_cast<double>(problem.depth));
  return (static_cast<double>(patches.count) * per_patch) +
         (static_cast<double>(patches.blocks) * kPerWeight);
}

}  // namespace

bool winograd_pays(const Problem& problem, const ProductRoutines& routines) {
  // Smaller work would gain too little to be worth any precision.
  constexpr int64_t kLeastChannels = 32;
  const auto is_plain = [](const Problem::Axis& axis) {
    return axis.window == WinogradRoutines::kTaps && axis.step == 1 && axis.dilation == 1;
  };
  return problem.axes.size() == 3 && is_plain(problem.axes[1]) && is_plain(problem.axes[2]) &&
         problem.groups == 1 && problem.left_depth_stride == 1 && problem.rows() > 0 &&
         std::min(problem.depth, problem.columns) >= kLeastChannels &&
         winograd_cycles(problem, routines) < static_cast<double>(problem.rows() * kTaps) / 2;
}

bool convolve_by_winograd(const MatrixJob& job, const WinogradRoutines& transforms) {
  const Problem& problem = job.problem;
  Patches patches(problem);
  const int threads =
      threads_for(winograd_cycles(problem, job.routines) *
                  static_cast<double>(problem.depth * ceil_div(problem.columns, job.panels.lanes)));
  patches.share_among(ceil_div(threads, job.panels.count()));
  std::atomic<bool> finite = true;
  share_out(patches.blocks * job.panels.count(), threads, [&](Tasks& tasks) {
    Worker worker(job, transforms, patches);
    while (const auto range = tasks.take()) {
      for (int64_t task = range->first; task < range->last && finite; ++task) {
        if (!worker.run(task)) finite = false;
      }
    }
  });
  return finite;
}

}  // namespace burnish::cpu
