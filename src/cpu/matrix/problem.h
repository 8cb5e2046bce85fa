// One description of matrix products and convolutions: a product is a convolution whose windows
// are single points. Strides are in elements.
#pragma once

#include <vector>

#include "backend/regions.h"

namespace burnish::cpu {

/// `Number` is Size, or int64_t once the symbols are known.
template <class Number>
struct BasicProblem {
  /// Along these the right operand changes.
  struct Batch {
    Number extent = 1;
    Number left_stride = 0;
    Number right_stride = 0;
  };
  /// Along these the rows run.
  struct Axis {
    Number extent = 1;
    Number stride = 0;
    Number input_extent = 1;
    Number window = 1;
    Number window_stride = 0;  // in the right operand
    Number pad = 0;
    int64_t step = 1;
    int64_t dilation = 1;
  };

  std::vector<Batch> batches;
  std::vector<Axis> axes;
  Number left_start = 0;
  Number right_start = 0;
  /// What is summed over at each point of a window, within one group.
  Number depth = 0;
  Number left_depth_stride = 0;
  Number right_depth_stride = 0;
  /// Of one group.
  Number columns = 0;
  Number column_stride = 0;
  int64_t groups = 1;
  /// Each column reads the left operand's channel of the same number. It counts as one group.
  bool depthwise = false;

  Number batch_count() const { return product(batches, &Batch::extent); }
  Number rows() const { return product(axes, &Axis::extent); }
  Number taps() const { return product(axes, &Axis::window); }
  Number terms() const { return taps() * depth; }
  Number channels() const { return depthwise ? columns : depth * groups; }

 private:
  template <class Item>
  static Number product(const std::vector<Item>& items, Number Item::* member) {
    Number total = 1;
    for (const Item& item : items) total = total * (item.*member);
    return total;
  }
};

using SymbolicProblem = BasicProblem<Size>;
using Problem = BasicProblem<int64_t>;

/// The region's anchor `is_sum_of_products`, and its inputs have strides.
SymbolicProblem describe_problem(const Region& region);
/// Allocates nothing if `result` has held as large a problem before.
void evaluate(const SymbolicProblem& problem, std::span<const int64_t> symbols, Problem& result);
int64_t left_start(const Problem& problem, int64_t batch);
int64_t right_start(const Problem& problem, int64_t batch);
Problem at_opt_sizes(const SymbolicProblem& problem);

}  // namespace burnish::cpu
