// Scatter, Scan and ArgSort: the host side of their kernel templates.
#include <algorithm>
#include <bit>

#include "cuda/codegen/printer.h"
#include "cuda/tactics/tactics.h"
#include "support/error.h"

namespace burnish::cuda {
namespace {

constexpr int kThreads = 256;

std::string read(const Syntax& syntax, const View& view, const Index& index) {
  return text("load<1>({})[0]", syntax.address(view, index));
}

/// The element of `view` whose row-major position is i0.
std::string read_flat(const Syntax& syntax, const View& view) {
  return read(
      syntax, view,
      delinearize(Size::variable(AtomKind::index, 0, element_count(view.shape)), view.shape));
}

Size row_count(const View& view) {
  return element_count(std::span(view.shape).first(view.rank() - 1));
}

void add_result(ProblemWriter& problem, const Syntax& syntax, const Region& region) {
  problem.function("result", 0, syntax.operand(region.stores.at(0).operand));
}

/// element(a, i0, i1) is element i1 of row i0.
void add_rows(ProblemWriter& problem, const Syntax& syntax, const View& view) {
  Index index = delinearize(Size::variable(AtomKind::index, 0, row_count(view)),
                            std::span(view.shape).first(view.rank() - 1));
  index.push_back(Size::variable(AtomKind::index, 1, view.dim(-1)));
  problem.function("element", 2, read(syntax, view, index));
  problem.size("length", view.dim(-1));
}

void add_combine(ProblemWriter& problem, Fn fn, DataType type) {
  problem.add(text("  static INLINE {0} combine({0} x, {0} y) {{ return {1}(x, y); }}\n",
                   held_type(type), function_name(fn)));
}

std::string scatter_source(const Region& region) {
  const Anchor& anchor = anchor_of(region);
  const auto& op = std::get<Scatter>(anchor.op);
  const View& data = anchor.inputs[0];
  const View& updates = anchor.inputs[1];
  const Syntax syntax(region);
  ProblemWriter problem(syntax);
  problem.flag("kReplaces", op.combine == Fn::select);
  problem.size("targets", element_count(data.shape));
  problem.size("updates", element_count(updates.shape));
  problem.function("data", 1, read_flat(syntax, data));
  problem.function("update", 1, read_flat(syntax, updates));
  add_result(problem, syntax, region);
  add_combine(problem, op.combine, data.type);

  const Index own =
      delinearize(Size::variable(AtomKind::index, 0, element_count(updates.shape)), updates.shape);
  std::string body;
  size_t next = 2;
  for (int64_t axis = 0; axis < data.rank(); ++axis) {
    const std::string at = op.from[axis] == kIndexed ? read(syntax, anchor.inputs[next++], own)
                                                     : syntax.size(own[op.from[axis]]);
    body += text(
        "    at = {0};\n    if (u64(at) >= u64({1})) return -1;\n    offset = offset * ({1}) + "
        "at;\n",
        at, syntax.size(data.dim(axis)));
  }
  problem.add(
      text("  static INLINE Index target(const Arguments& a, Index i0) {{\n    i64 at, offset = "
           "0;\n{}    return offset;\n  }}\n",
           body));
  return problem.source("scatter.cuh",
                        entry_point("link", kThreads, 0, "link_updates<Problem>(a);") +
                            entry_point("apply", kThreads, 0, "apply_updates<Problem>(a);"));
}

class ScatterKernel : public GeneratedKernel {
 public:
  ScatterKernel(Target& target, const Region& region)
      : GeneratedKernel(target, region, scatter_source(region), 0, {"link", "apply"}),
        targets_(element_count(region.outer)),
        updates_(element_count(anchor_of(region).inputs[1].shape)) {}

  Size scratch_bytes() const override { return (targets_ + updates_) * 4; }

  void launch(const Launch& launch) const override {
    const int64_t targets = targets_.evaluate(launch.symbols);
    const int64_t updates = updates_.evaluate(launch.symbols);
    if (updates > INT32_MAX)
      throw Error("a scatter on the GPU takes at most 2^31 - 1 updates",
                  "split it, or use --device=cpu");
    launch.stream.fill(launch.scratch, 0xFF, targets * 4);
    start(launch, {ceil_div(updates, kThreads), kThreads}, {}, 0);
    start(launch, {ceil_div(targets, kThreads), kThreads}, {}, 1);
  }

 private:
  Size targets_;
  Size updates_;
};

int sort_chunk(const Region& region) {
  const int64_t longest = anchor_of(region).inputs[0].dim(-1).range().max;
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(longest, 64, 2048))));
}

std::string argsort_source(const Region& region) {
  const Syntax syntax(region);
  ProblemWriter problem(syntax);
  problem.constant("kChunk", sort_chunk(region));
  problem.flag("kDescending", std::get<ArgSort>(anchor_of(region).op).descending);
  add_rows(problem, syntax, anchor_of(region).inputs[0]);
  add_result(problem, syntax, region);
  const char* pass = ", const SortPass pass";
  return problem.source(
      "argsort.cuh",
      entry_point("sort", sort_chunk(region) / 2, 0, "sort_chunks<Problem>(a, pass);", pass) +
          entry_point("merge", kThreads, 0, "merge_runs<Problem>(a, pass);", pass));
}

class ArgSortKernel : public GeneratedKernel {
 public:
  ArgSortKernel(Target& target, const Region& region)
      : GeneratedKernel(target, region, argsort_source(region), 0, {"sort", "merge"}),
        chunk_(sort_chunk(region)),
        rows_(row_count(anchor_of(region).inputs[0])),
        length_(anchor_of(region).inputs[0].dim(-1)),
        count_(region.outer.back()) {}

  Size scratch_bytes() const override {
    return length_.range().max <= chunk_ ? 0 : rows_ * length_ * (2 * kItemBytes);
  }

  void launch(const Launch& launch) const override {
    const int64_t rows = rows_.evaluate(launch.symbols);
    const int64_t count = count_.evaluate(launch.symbols);
    Pass pass{.length = length_.evaluate(launch.symbols)};
    char* const first = static_cast<char*>(launch.scratch);
    char* const second = first == nullptr ? nullptr : first + (rows * pass.length * kItemBytes);
    const auto run = [&](bool last, int64_t kept, const Geometry& geometry, size_t entry) {
      pass.from = pass.to;
      pass.to = last ? nullptr : pass.from == first ? second : first;
      pass.kept = kept;
      start(launch, geometry, {&pass}, entry);
    };
    const auto sort = [&](bool last, int64_t kept) {
      run(last, kept, {rows * ceil_div(pass.length, chunk_), chunk_ / 2}, 0);
    };
    while (pass.length > chunk_ && count <= chunk_ / 4) {
      sort(false, count);
      pass.length = (pass.length / chunk_ * count) + std::min(pass.length % chunk_, count);
    }
    if (pass.length <= chunk_) return sort(true, count);
    sort(false, chunk_);
    for (pass.run = chunk_; pass.run < pass.length; pass.run *= 2) {
      run(2 * pass.run >= pass.length, count, {rows * ceil_div(pass.length, kThreads), kThreads},
          1);
    }
  }

 private:
  /// SortItem and SortPass of kernels/argsort.cuh.
  static constexpr int64_t kItemBytes = 16;
  struct Pass {
    const void* from = nullptr;
    void* to = nullptr;
    int64_t length = 0;
    int64_t kept = 0;
    int64_t run = 0;
  };

  int chunk_;
  Size rows_;
  Size length_;
  Size count_;
};

}  // namespace

std::unique_ptr<Kernel> make_scatter(Target& target, const Region& region) {
  return std::make_unique<ScatterKernel>(target, region);
}

std::unique_ptr<Kernel> make_argsort(Target& target, const Region& region) {
  return std::make_unique<ArgSortKernel>(target, region);
}

std::unique_ptr<Kernel> make_scan(Target& target, const Region& region) {
  const View& x = anchor_of(region).inputs[0];
  const Fn fn = std::get<Scan>(anchor_of(region).op).fn;
  const int64_t longest = x.dim(-1).range().max;
  const int threads = longest <= 256 ? 32 : longest <= 4096 ? 256 : 1024;
  const Syntax syntax(region);
  ProblemWriter problem(syntax);
  problem.type("Operand", stored_type(x.type));
  problem.constant("kThreads", threads);
  problem.add(text("  static INLINE auto identity() {{ return {}; }}\n",
                   literal(x.type, identity_of(fn, x.type))));
  add_rows(problem, syntax, x);
  add_result(problem, syntax, region);
  add_combine(problem, fn, x.type);
  return make_plain_kernel(
      target, region,
      problem.source("scan.cuh", entry_point("run", threads, 0, "scan_row<Problem>(a);")),
      row_count(x), threads);
}

}  // namespace burnish::cuda
