#include "cpu/matrix/problem.h"

#include "support/error.h"

namespace burnish::cpu {
namespace {

Size stride_of(const View& view, int64_t axis) {
  const auto stride = view.stride(axis);
  if (!stride) internal_error("an anchor's input has no strides");
  return *stride;
}

void describe_matmul(const View& left, const View& right, SymbolicProblem& problem) {
  // The last batch axes, which share one right operand, only add rows.
  int64_t first_row_axis = left.rank() - 2;
  while (first_row_axis > 0 && stride_of(right, first_row_axis - 1) == 0) --first_row_axis;
  for (int64_t axis = 0; axis + 1 < left.rank(); ++axis) {
    if (axis < first_row_axis) {
      problem.batches.push_back({left.dim(axis), stride_of(left, axis), stride_of(right, axis)});
    } else {
      problem.axes.push_back({left.dim(axis), stride_of(left, axis), left.dim(axis)});
    }
  }
  problem.depth = left.dim(-1);
  problem.right_depth_stride = stride_of(right, -2);
  problem.columns = right.dim(-1);
  problem.column_stride = stride_of(right, -1);
}

void describe_conv(const Conv& conv, const View& x, const View& filter, const Shape& result,
                   SymbolicProblem& problem) {
  problem.axes.push_back({x.dim(0), stride_of(x, 0), x.dim(0)});
  for (int64_t i = 0; i < std::ssize(conv.strides); ++i) {
    problem.axes.push_back({result[i + 1], stride_of(x, i + 1), x.dim(i + 1), filter.dim(i + 1),
                            stride_of(filter, i + 1), conv.pad_before[i], conv.strides[i],
                            conv.dilations[i]});
  }
  problem.depth = filter.dim(-1);
  problem.right_depth_stride = stride_of(filter, -1);
  problem.depthwise = conv.groups > 1 && problem.depth == 1 && filter.dim(0) == conv.groups;
  problem.groups = problem.depthwise ? 1 : conv.groups;
  problem.columns = floor_div(filter.dim(0), problem.groups);
  problem.column_stride = stride_of(filter, 0);
}

template <class Evaluate>
void translate(const SymbolicProblem& from, Problem& to, const Evaluate& value) {
  to.batches.clear();
  for (const auto& batch : from.batches) {
    to.batches.push_back(
        {value(batch.extent), value(batch.left_stride), value(batch.right_stride)});
  }
  to.axes.clear();
  for (const auto& axis : from.axes) {
    to.axes.push_back({value(axis.extent), value(axis.stride), value(axis.input_extent),
                       value(axis.window), value(axis.window_stride), value(axis.pad), axis.step,
                       axis.dilation});
  }
  to.left_start = value(from.left_start);
  to.right_start = value(from.right_start);
  to.depth = value(from.depth);
  to.left_depth_stride = value(from.left_depth_stride);
  to.right_depth_stride = value(from.right_depth_stride);
  to.columns = value(from.columns);
  to.column_stride = value(from.column_stride);
  to.groups = from.groups;
  to.depthwise = from.depthwise;
}

int64_t batch_offset(const Problem& problem, int64_t batch, int64_t Problem::Batch::* stride) {
  int64_t offset = 0;
  for (auto outer = problem.batches.rbegin(); batch > 0; ++outer) {
    offset += batch % outer->extent * ((*outer).*stride);
    batch /= outer->extent;
  }
  return offset;
}

}  // namespace

SymbolicProblem describe_problem(const Region& region) {
  const View& left = anchor_of(region).inputs[0];
  const View& right = anchor_of(region).inputs[1];
  SymbolicProblem problem;
  problem.left_start = left.start();
  problem.right_start = right.start();
  problem.left_depth_stride = left.dim(-1) == 1 ? 1 : stride_of(left, -1);
  if (const auto* conv = region.anchored_by<Conv>()) {
    describe_conv(*conv, left, right, region.outer, problem);
  } else if (region.anchored_by<PackedMatMul>() != nullptr) {
    problem.axes.push_back({left.dim(0), stride_of(left, 0), left.dim(0)});
    problem.depth = left.dim(1);
    problem.columns = right.dim(0);
  } else {
    describe_matmul(left, right, problem);
  }
  return problem;
}

void evaluate(const SymbolicProblem& problem, std::span<const int64_t> symbols, Problem& result) {
  translate(problem, result, [&](const Size& size) {
    return size.is_constant() ? size.constant_term() : size.evaluate(symbols);
  });
}

int64_t left_start(const Problem& problem, int64_t batch) {
  return problem.left_start + batch_offset(problem, batch, &Problem::Batch::left_stride);
}

int64_t right_start(const Problem& problem, int64_t batch) {
  return problem.right_start + batch_offset(problem, batch, &Problem::Batch::right_stride);
}

Problem at_opt_sizes(const SymbolicProblem& problem) {
  Problem result;
  translate(problem, result, [](const Size& size) { return size.opt(); });
  return result;
}

}  // namespace burnish::cpu
