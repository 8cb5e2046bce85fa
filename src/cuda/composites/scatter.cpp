// Scatter: the host side of kernels/scatter.cuh.
#include <algorithm>
#include <bit>

#include "cuda/composites/kernels.h"
#include "cuda/composites/sort.h"

namespace burnish::cuda {
namespace {

constexpr int kScatterThreads = 256;
constexpr int kFanBits = 6;

/// As in kernels/scatter.cuh.
struct ScatterPass {
  int64_t copies = 0;
  void* row_slices = nullptr;
  void* links = nullptr;
  void* crowded = nullptr;
  const void* sorted = nullptr;
  void* run_count = nullptr;
  void* runs = nullptr;
  int64_t most_runs = 0;
  void* partials = nullptr;
  int64_t level = 0;
};

/// Parts the axes of the updates into those that count slices, and those that count their columns.
class Slicing {
 public:
  Slicing(const Scatter& op, const Region& region)
      : op_(op), inputs_(anchor_of(region).inputs), result_(result_of(region)) {
    for (int64_t axis = 0; axis < updates().rank(); ++axis) {
      const auto is_steady = [&](const View& index) { return index.stride(axis) == 0; };
      const bool is_column = std::ranges::count(op.from, axis) == 1 &&
                             std::ranges::all_of(std::span(inputs_).subspan(2), is_steady);
      (is_column ? column_axes_ : slice_axes_).push_back(axis);
    }
    for (int64_t axis = 0; axis < result_.rank(); ++axis) {
      if (std::ranges::count(column_axes_, op.from[axis]) == 0) row_axes_.push_back(axis);
    }
    extents_ = updates().shape;
    if (!has_columns_last() || op.from.back() != column_axes_.back()) return;
    width_ = vector_width({updates(), result_});
    extents_.back() = floor_div(extents_.back(), width_);
  }

  Size slices() const { return element_count(permuted(extents_, slice_axes_)); }
  Size columns() const { return element_count(permuted(extents_, column_axes_)); }
  Size rows() const { return element_count(permuted(result_.shape, row_axes_)); }
  int64_t width() const { return width_; }

  void write(CompositeWriter& writer) const {
    const Syntax& syntax = writer.syntax();
    writer.constant("kWidth", width_);
    writer.flag("kColumnsLast", has_columns_last());
    writer.size("slices", slices());
    writer.size("columns", columns());
    writer.size("rows", rows());
    const Index own = delinearize(parameter(0, element_count(extents_)), extents_);
    const auto add_part = [&](std::string_view name, const Axes& axes) {
      const Size part = linearize(permuted(own, axes), permuted(extents_, axes));
      writer.function(name, 1, text("Index({})", syntax.size(part)));
    };
    add_part("slice_of", slice_axes_);
    add_part("column_of", column_axes_);

    Index update(extents_.size());
    fill_in(update, slice_axes_, 0, extents_);
    write_row_of(writer, update);
    fill_in(update, column_axes_, 1, extents_);
    if (width_ > 1) update.back() = update.back() * width_;
    writer.function("update", 2, syntax.address(updates(), update));

    Index target = map_items(op_.from, [&](int64_t from) { return from < 0 ? 0 : update[from]; });
    fill_in(target, row_axes_, 0, result_.shape);
    writer.function("target", 2, syntax.address(result_, target));
  }

 private:
  const View& updates() const { return inputs_[1]; }
  bool has_columns_last() const {
    return !column_axes_.empty() && column_axes_.back() == updates().rank() - 1;
  }

  /// Sets `axes` of `index` to the position that a function's parameter counts to.
  static void fill_in(Index& index, const Axes& axes, int number, const Shape& shape) {
    const Shape extents = permuted(shape, axes);
    const Index parts = delinearize(parameter(number, element_count(extents)), extents);
    for (size_t i = 0; i < axes.size(); ++i) index[axes[i]] = parts[i];
  }

  /// The row that slice i0, at `slice`, lands on, or -1.
  void write_row_of(CompositeWriter& writer, const Index& slice) const {
    const Syntax& syntax = writer.syntax();
    std::string body;
    size_t next = 2;
    for (int64_t axis = 0; axis < result_.rank(); ++axis) {
      const int64_t from = op_.from[axis];
      const std::string size = syntax.size(result_.dim(axis));
      if (std::ranges::count(row_axes_, axis) == 0) {
        body += text("    if ({} > {}) return -1;\n", syntax.size(updates().dim(from)), size);
        continue;
      }
      body += text(
          "    at = {0};\n    if (u64(at) >= u64({1})) return -1;\n    row = row * ({1}) + at;\n",
          from == kIndexed ? writer.read(inputs_[next++], slice) : syntax.size(slice[from]), size);
    }
    writer.add(
        text("  static INLINE i64 row_of(const Arguments& a, Index i0) {{\n"
             "    i64 at, row = 0;\n{}    return row;\n  }}\n",
             body));
  }

  const Scatter& op_;
  const std::vector<View>& inputs_;
  View result_;
  Axes slice_axes_;
  Axes column_axes_;
  /// Of the result: those that no column runs along.
  Axes row_axes_;
  /// Of the updates, with the last in vectors.
  Shape extents_;
  int64_t width_ = 1;
};

/// One run's numbers of each.
struct ScatterSizes {
  int64_t slices;
  int64_t columns;
  int64_t rows;
};

/// The launches that follow the copy. They start that too, since it prepares for them.
using Updating =
    std::function<void(const GeneratedKernel&, const Launch&, const ScatterSizes&, ScatterPass)>;

Updating replacing(CompositeWriter& writer, const Slicing& slicing, const Entry& begin) {
  const Entry find = writer.entry("find_last_slices", kScatterThreads, "ScatterPass");
  const Entry replace = writer.entry("replace_rows", kScatterThreads, "ScatterPass");
  const ScratchPart last_slices = writer.scratch(slicing.rows() * 4);
  return [=](const GeneratedKernel& kernel, const Launch& launch, const ScatterSizes& sizes,
             ScatterPass pass) {
    pass.row_slices = last_slices.in(launch);
    begin.start_threads(kernel, launch, std::max(pass.copies, sizes.slices), pass);
    if (sizes.columns == 0) return;
    if (sizes.slices > 1) find.start_threads(kernel, launch, sizes.slices, pass);
    replace.start_threads(kernel, launch, sizes.slices * sizes.columns, pass);
  };
}

/// The first try at combining, for slices that are many but seldom share a row.
class Lists {
 public:
  Lists(CompositeWriter& writer, const Slicing& slicing) {
    if (slicing.slices().range().max < kLeastSlices) return;
    link_ = writer.entry("link_slices", kScatterThreads, "ScatterPass");
    combine_ = writer.entry("combine_lists", kScatterThreads, "ScatterPass");
    heads_ = writer.scratch(slicing.rows() * 4);
    links_ = writer.scratch(slicing.slices() * 4);
    crowded_ = writer.scratch(4);
  }

  static bool suit(const ScatterSizes& sizes) {
    return sizes.slices >= kLeastSlices && sizes.slices <= 2 * sizes.rows && sizes.columns > 0;
  }

  void start(const GeneratedKernel& kernel, const Launch& launch, const Entry& begin,
             const ScatterSizes& sizes, ScatterPass& pass) const {
    pass.row_slices = heads_.in(launch);
    pass.links = links_.in(launch);
    pass.crowded = crowded_.in(launch);
    begin.start_threads(kernel, launch, std::max(pass.copies, sizes.slices), pass);
    link_.start_threads(kernel, launch, sizes.slices, pass);
    combine_.start_threads(kernel, launch, sizes.slices * sizes.columns, pass);
  }

 private:
  static constexpr int64_t kLeastSlices = 4096;

  Entry link_;
  Entry combine_;
  ScratchPart heads_;
  ScratchPart links_;
  ScratchPart crowded_;
};

Updating combining(CompositeWriter& writer, const Slicing& slicing, const Entry& begin, Fn fn,
                   DataType type) {
  writer.add_combine(fn, type);
  writer.constant("kFanBits", kFanBits);
  writer.type("Key", "u32");
  writer.function("key", 2, "Key(row_or_fault<Problem>(a, i1))");
  const Sorter sorter(writer, 32, 1, slicing.slices(), /*keeps_items=*/true);
  const Entry find = writer.entry("find_runs", kScatterThreads, "ScatterPass");
  const Entry partial = writer.entry("make_partials", kScatterThreads, "ScatterPass");
  const Entry combine = writer.entry("combine_rows", kScatterThreads, "ScatterPass");
  const Lists lists(writer, slicing);
  const ScratchPart run_count = writer.scratch(4);
  const ScratchPart runs = writer.scratch(minimum(slicing.slices(), slicing.rows()) * 8);
  const ScratchPart partials =
      writer.scratch(floor_div(slicing.slices(), (1 << kFanBits) - 1) * slicing.columns() *
                     (slicing.width() * static_cast<int64_t>(size_of(compute_type(type)))));
  return [=](const GeneratedKernel& kernel, const Launch& launch, const ScatterSizes& sizes,
             ScatterPass pass) {
    require_sortable(sizes.rows);
    pass.run_count = run_count.in(launch);
    pass.runs = runs.in(launch);
    pass.most_runs = std::min(sizes.slices, sizes.rows);
    pass.partials = partials.in(launch);
    if (Lists::suit(sizes)) {
      lists.start(kernel, launch, begin, sizes, pass);
    } else {
      begin.start_threads(kernel, launch, std::max<int64_t>(pass.copies, 1), pass);
    }
    if (sizes.slices * sizes.columns == 0) return;
    pass.sorted = sorter.sort(kernel, launch,
                              static_cast<int>(std::bit_width(static_cast<uint64_t>(sizes.rows))),
                              pass.crowded);
    find.start_threads(kernel, launch, sizes.slices, pass);
    for (int64_t count = sizes.slices >> kFanBits; count > 1; count >>= kFanBits) {
      ++pass.level;
      partial.start_threads(kernel, launch, count * sizes.columns, pass);
    }
    combine.start_threads(kernel, launch, pass.most_runs * sizes.columns, pass);
  };
}

class ScatterKernel : public GeneratedKernel {
 public:
  ScatterKernel(Target& target, const Region& region, KernelPlan plan)
      : GeneratedKernel(target, region, std::move(plan)), data_(overwritable_data(region)) {}

  std::optional<int> overwritable_operand() const override { return data_; }

 private:
  std::optional<int> data_;
};

}  // namespace

std::unique_ptr<Kernel> kernel_for(const Scatter& op, Target& target, const Region& region) {
  const View& data = anchor_of(region).inputs[0];
  const View result = result_of(region);
  const Size elements = element_count(data.shape);
  const bool is_flat = data.rank() > 0 && data.is_row_major();
  const int64_t copy_width = vector_width(
      {is_flat
           ? View{data.operand, data.type, {elements}, data.start() + row_major_offset({elements})}
           : data});
  const Slicing slicing(op, region);

  CompositeWriter writer(target, region);
  writer.flag("kReplaces", op.combine == Fn::select);
  writer.constant("kCopyWidth", copy_width);
  writer.function("data", 1,
                  writer.syntax().address(data, delinearize(parameter(0, elements), data.shape)));
  writer.add_result();
  slicing.write(writer);
  const Entry begin = writer.entry("begin_scatter", kScatterThreads, "ScatterPass");
  const Updating update = op.combine == Fn::select
                              ? replacing(writer, slicing, begin)
                              : combining(writer, slicing, begin, op.combine, data.type);

  const Shape sizes{slicing.slices(), slicing.columns(), slicing.rows(), elements};
  const std::optional<int> overwritable = overwritable_data(region);
  const auto run = [=](const GeneratedKernel& kernel, const Launch& launch) {
    const Dims now = evaluate(sizes, launch.symbols);
    require_sortable(now[0]);
    const bool in_place =
        overwritable && launch.operands[*overwritable] == launch.operands[result.operand];
    update(kernel, launch, {now[0], now[1], now[2]},
           {.copies = in_place ? 0 : now[3] / copy_width});
  };
  return std::make_unique<ScatterKernel>(target, region, writer.plan("scatter.cuh", run));
}

}  // namespace burnish::cuda
