// Matrix products in f64, in tasks of one block of rows by one panel.
#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/matrix/problem.h"
#include "cpu/simd/products.h"
#include "cpu/threads.h"
#include "cpu/tile/kernel.h"

namespace burnish::cpu {
namespace {

class DoubleKernel : public Kernel {
 public:
  DoubleKernel(const Region& region, InstructionSet set)
      : problem_(describe_problem(region)),
        routine_(double_routine(set)),
        epilogue_(region, set),
        left_(anchor_of(region).inputs[0].operand),
        right_(anchor_of(region).inputs[1].operand) {}

  void launch(const Launch& launch) const override {
    Problem problem;
    evaluate(problem_, launch.symbols, problem);
    const int64_t blocks = ceil_div(problem.rows(), kBlockRows);
    const int64_t panels = ceil_div(problem.columns, routine_.panel);
    const int64_t tasks = problem.batch_count() * panels * blocks;
    const double cycles = static_cast<double>(tasks) * static_cast<double>(problem.depth) * 2 *
                          static_cast<double>(std::min(problem.rows(), kBlockRows));
    parallel_for(tasks, threads_for(cycles), [&](int64_t first, int64_t last) {
      for (int64_t task = first; task < last; ++task) {
        run(launch, problem, task / panels / blocks, task / panels % blocks * kBlockRows,
            task % panels * routine_.panel);
      }
    });
  }

 private:
  static constexpr int64_t kBlockRows = 16 * kProductRows;
  static constexpr int64_t kSliceTerms = 128;

  static int64_t row_offset(const Problem& problem, int64_t row) {
    int64_t offset = 0;
    for (auto axis = problem.axes.rbegin(); row > 0; ++axis) {
      offset += row % axis->extent * axis->stride;
      row /= axis->extent;
    }
    return offset;
  }

  void run(const Launch& launch, const Problem& problem, int64_t batch, int64_t first_row,
           int64_t first_column) const {
    const int64_t width = routine_.panel;
    const int64_t rows = std::min(kBlockRows, problem.rows() - first_row);
    const int64_t columns = std::min(width, problem.columns - first_column);
    const int64_t whole_rows = ceil_div(rows, kProductRows) * kProductRows;
    thread_local Workspace workspace;
    auto* const sums = workspace.reserve<double>((kBlockRows + kSliceTerms) * width);
    double* const panel = sums + (kBlockRows * width);
    std::fill_n(sums, whole_rows * width, 0.0);
    if (columns < width) std::fill_n(panel, kSliceTerms * width, 0.0);

    const double* const left =
        static_cast<double*>(launch.operands[left_]) + left_start(problem, batch);
    const double* const right = static_cast<double*>(launch.operands[right_]) +
                                right_start(problem, batch) +
                                (first_column * problem.column_stride);
    std::array<const double*, kBlockRows> starts{};
    for (int64_t row = 0; row < whole_rows; ++row)
      starts[row] = left + row_offset(problem, first_row + std::min(row, rows - 1));
    for (int64_t first = 0; first < problem.depth; first += kSliceTerms) {
      const int64_t terms = std::min(kSliceTerms, problem.depth - first);
      for (int64_t term = 0; term < terms; ++term) {
        const double* const from = right + ((first + term) * problem.right_depth_stride);
        for (int64_t i = 0; i < columns; ++i)
          panel[(term * width) + i] = from[i * problem.column_stride];
      }
      for (int64_t row = 0; row < rows; row += kProductRows) {
        routine_.add_products(&starts[row], first * problem.left_depth_stride,
                              problem.left_depth_stride, terms, panel, sums + (row * width));
      }
    }
    epilogue_.run(launch, (batch * problem.rows()) + first_row, rows, first_column, columns,
                  {reinterpret_cast<char*>(sums), width * int64_t{sizeof(double)}});
  }

  SymbolicProblem problem_;
  DoubleRoutine routine_;
  Epilogue epilogue_;
  int left_;
  int right_;
};

}  // namespace

std::unique_ptr<Kernel> make_double_kernel(const Region& region, InstructionSet set) {
  return std::make_unique<DoubleKernel>(region, set);
}

}  // namespace burnish::cpu
