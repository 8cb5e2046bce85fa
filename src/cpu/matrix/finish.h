#pragma once

#include <optional>

#include "ir/region.h"

namespace burnish::cpu {

/// An epilogue so plain that the sums take it while still in registers: f32 additions, bounds and
/// one store. That covers a bias, a residual and ReLU.
struct Finish {
  /// Its rows are contiguous.
  struct Matrix {
    int operand = 0;
    Size start;
    Size pitch;
  };
  static constexpr size_t kMostAddends = 2;

  /// In the order of their addition.
  std::vector<Matrix> addends;
  std::optional<float> low;
  std::optional<float> high;
  Matrix out;
};

/// `epilogue` is an Epilogue's region.
std::optional<Finish> match_finish(const Region& epilogue);

}  // namespace burnish::cpu
