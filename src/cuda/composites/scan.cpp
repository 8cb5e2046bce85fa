// Scan and Compact.
#include <algorithm>

#include "cuda/composites/kernels.h"
#include "cuda/composites/writer.h"

namespace burnish::cuda {

std::unique_ptr<Kernel> kernel_for(const Scan& op, Target& target, const Region& region) {
  const View& x = anchor_of(region).inputs[0];
  const Size rows = row_count(x.shape);
  const Size length = x.dim(-1);
  const int64_t longest = length.range().max;
  const bool abreast =
      longest <= 16 || (x.rank() > 1 && x.stride(-2) == 1 && x.dim(-2).range().max >= 16);
  const int threads = abreast ? 128 : longest <= 256 ? 32 : 256;
  // A part is a thread's work if the rows go abreast, and else a block's.
  const int64_t tile = abreast ? 64 : 1024;
  const int64_t longest_unsplit = 4 * tile;
  const int64_t most_parts = abreast ? 256 : 1024;
  const int64_t enough_parts = int64_t{target.info().multiprocessors} * (abreast ? 1024 : 8);

  CompositeWriter writer(target, region);
  writer.constant("kThreads", threads);
  writer.add_rows(x);
  writer.add_combine(op.fn, x.type);
  writer.constant("kWidth", std::min<int64_t>(vector_width({x, result_of(region)}), 4));
  writer.function("input", 2, writer.syntax().address(x, row_and_position(x.shape)));
  writer.function("result", 2,
                  writer.syntax().address(result_of(region), row_and_position(x.shape)));
  const Entry scan = writer.entry(abreast ? "scan_abreast" : "scan_along", threads, "Split");
  Entry total;
  if (longest > longest_unsplit) {
    total = writer.entry(abreast ? "total_abreast" : "total_along", threads, "Split");
    writer.scratch(minimum(rows * most_parts, enough_parts) * size_of(compute_type(x.type)));
  }
  return writer.finish("scan.cuh", [=](const GeneratedKernel& kernel, const Launch& launch) {
    const int64_t row_total = rows.evaluate(launch.symbols);
    const int64_t each = length.evaluate(launch.symbols);
    const Split split = split_row(
        each, tile, each > longest_unsplit ? std::min(enough_parts / row_total, most_parts) : 1);
    const int64_t blocks = ceil_div(row_total * split.parts, abreast ? threads : 1);
    if (split.parts > 1) total.start(kernel, launch, blocks, split);
    scan.start(kernel, launch, blocks, split);
  });
}

std::unique_ptr<Kernel> kernel_for(const Compact& op, Target& target, const Region& region) {
  constexpr int kThreads = 256;
  constexpr int64_t kTile = int64_t{16} * kThreads;
  const View& mask = anchor_of(region).inputs[0];
  const Size length = mask.dim(0);
  CompositeWriter writer(target, region);
  const int64_t most_parts = writer.multiprocessors() * 8;
  writer.constant("kThreads", kThreads);
  writer.function("mask", 0, writer.syntax().address(mask, {0}));
  writer.size("count", op.count);
  writer.add_result();
  const Entry place = writer.entry("place_marks", kThreads, "Split");
  Entry count;
  if (length.range().max > kTile) {
    count = writer.entry("count_marks", kThreads, "Split");
    writer.scratch(most_parts * 8);
  }
  return writer.finish("compact.cuh", [=](const GeneratedKernel& kernel, const Launch& launch) {
    const Split split = split_row(length.evaluate(launch.symbols), kTile, most_parts);
    if (split.parts > 1) count.start(kernel, launch, split.parts, split);
    place.start(kernel, launch, split.parts, split);
  });
}

}  // namespace burnish::cuda
