// Rough sizes of float values, to tell which would leave a narrow type's range.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "ir/builder.h"
#include "passes/passes.h"

namespace burnish {

constexpr double kLargestHalf = 60000;
constexpr double kSmallestHalf = 6.2e-5;

/// Whether values of this size are safe in `narrow`.
bool fits(double magnitude, DataType narrow);
double largest_finite(const Tensor& tensor);

struct Magnitude {
  /// With every activation near 1. Anything extreme here is the doing of constants.
  double nominal = 1;
  /// With every activation as large as a real network's may be: its square overflows f16.
  double worst = 256;
  /// Whether it comes from integers and constants alone, as positions and coordinates do.
  bool counts = false;
  bool constant = false;
};

class Magnitudes {
 public:
  /// Constants of over `most_read` elements are taken to be near 1.
  Magnitudes(const Module& module, const Narrowing& narrowing, int64_t most_read = kUnbounded);
  const Magnitude& operator[](Value value) const { return known_.at(value); }

 private:
  Magnitude estimate(Value value) const;
  const Narrowing& narrowing_;
  int64_t most_read_;
  std::unordered_map<Value, Magnitude> known_;
};

/// Values that trained networks let grow past the range of f16 are held in it times 2^-8, which
/// reaches 16 million and is less exact only below 0.016.
constexpr int64_t kHeadroomBits = 8;

/// What a norm or a softmax reads, since it takes away any scale, and the sums that lead there;
/// products of two unbounded activations; and whatever carries one of those on unnormalized.
std::unordered_set<Value> needing_headroom(const Module& module);
/// Those, unless `narrow` has the range of f32.
std::unordered_set<Value> scaled_values(const Module& module, DataType narrow);

/// `x` times 2^-exponent, in the narrow type.
Value narrowed(Value x, DataType narrow, int64_t exponent, Builder& b);

/// Whether it is the exponential of something less its largest element.
bool is_exp_of_softmax(Value value);

}  // namespace burnish
