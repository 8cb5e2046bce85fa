#include "cuda/composites/writer.h"

#include <algorithm>
#include <utility>

#include "cuda/codegen/printer.h"

namespace burnish::cuda {

Entry CompositeWriter::entry(const char* function, int threads, std::string_view pass) {
  definitions_ += entry_point(function, threads, 0, text("{}<Problem>(a, pass);", function),
                              text(", const __grid_constant__ {} pass", pass));
  entries_.push_back(function);
  return {entries_.size() - 1, threads};
}

ScratchPart CompositeWriter::scratch(const Size& bytes) {
  constexpr int64_t kAlignment = 16;
  const Size rounded =
      bytes.divisible_by(kAlignment) ? bytes : ceil_div(bytes, kAlignment) * kAlignment;
  return {std::exchange(scratch_bytes_, scratch_bytes_ + rounded)};
}

std::string CompositeWriter::read(const View& view, const Index& index) const {
  return text("load<1>({})[0]", syntax().address(view, index));
}

void CompositeWriter::add_element(std::string_view name, const View& view) {
  function(name, static_cast<int>(view.rank()), read(view, variables(AtomKind::index, view.shape)));
}

void CompositeWriter::add_address(std::string_view name, const View& view) {
  function(name, static_cast<int>(view.rank()),
           syntax().address(view, variables(AtomKind::index, view.shape)));
}

void CompositeWriter::add_rows(const View& view) {
  size("rows", row_count(view.shape));
  size("length", view.dim(-1));
  function("element", 2, read(view, row_and_position(view.shape)));
}

void CompositeWriter::add_result() {
  function("result", 0, syntax().operand(region_.stores.at(0).operand));
}

void CompositeWriter::add_combine(Fn fn, DataType type) {
  add(
      text("  static INLINE {0} identity() {{ return {1}; }}\n"
           "  static INLINE {0} combine({0} x, {0} y) {{ return {2}(x, y); }}\n",
           held_type(type), literal(type, identity_of(fn, type)), function_name(fn)));
}

KernelPlan CompositeWriter::plan(std::string_view header,
                                 decltype(KernelPlan::launch) launch) const {
  return {source(header, definitions_), std::move(launch), 0, scratch_bytes_, entries_};
}

std::unique_ptr<Kernel> CompositeWriter::finish(std::string_view header,
                                                decltype(KernelPlan::launch) launch) const {
  return std::make_unique<GeneratedKernel>(target_, region_, plan(header, std::move(launch)));
}

Size parameter(int number, const Size& extent) {
  return Size::variable(AtomKind::index, number, extent);
}

Size row_count(const Shape& shape) {
  return element_count(std::span(shape).first(shape.size() - 1));
}

Index row_and_position(const Shape& shape) {
  const auto leading = std::span(shape).first(shape.size() - 1);
  return joined(delinearize(parameter(0, row_count(shape)), leading), {parameter(1, shape.back())});
}

int64_t vector_width(std::initializer_list<View> views) {
  const auto width = static_cast<int64_t>(16 / size_of(views.begin()->type));
  const bool suits = std::ranges::all_of(views, [&](const View& view) {
    return view.rank() > 0 && view.dim(-1).divisible_by(width) && has_aligned_rows(view, -1);
  });
  return suits ? width : 1;
}

Split split_row(int64_t length, int64_t tile, int64_t most) {
  const int64_t tiles = std::max<int64_t>(ceil_div(length, tile), 1);
  const int64_t each = ceil_div(tiles, std::max<int64_t>(most, 1));
  return {length, each * tile, ceil_div(tiles, each)};
}

}  // namespace burnish::cuda
