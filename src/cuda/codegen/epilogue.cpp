#include "cuda/codegen/epilogue.h"

#include <algorithm>

#include "cuda/codegen/printer.h"
#include "support/format.h"

namespace burnish::cuda {
namespace {

/// For each column of a run.
constexpr int kMostColumnRegisters = 3;
constexpr int kMostRowRegisters = 2;

struct Fetch {
  std::string fields;
  std::vector<std::string> values;
  int registers = 0;
};

bool may_overflow(const Store& store) { return store.overflow != nullptr; }

bool depends_on_rows(const Access& load) {
  const auto depends = [](const Size& size) {
    return size.uses(AtomKind::index, 0) || size.uses(AtomKind::index, 1);
  };
  return depends(load.offset) || std::ranges::any_of(load.guards, depends);
}

/// By node of a run: whether fetch_line works it out. A few such nodes are cheaper repeated.
std::vector<bool> nodes_of_line(const Region& run) {
  constexpr int64_t kLeastNodes = 16;
  const auto varies = [](const Size& size) { return size.uses(AtomKind::index, 2); };
  std::vector<bool> of_line;
  int64_t count = 0;
  for (const Node& node : run.nodes) {
    bool own = node.kind != Node::Kind::anchor && node.kind != Node::Kind::subscript &&
               node.type == DataType::f32 && !varies(node.expression) && node.guards.empty();
    for_each_needed(node, [&](int id) { own = own && of_line[id]; });
    of_line.push_back(own);
    if (own && node.kind != Node::Kind::constant) ++count;
  }
  return count >= kLeastNodes ? of_line : std::vector<bool>(of_line.size());
}

/// The nodes of a line that the rest of the run reads.
std::set<int> results_of_line(const Region& run, const std::vector<bool>& of_line) {
  std::set<int> provided;
  const auto need = [&](int id) {
    if (of_line[id] && run.nodes[id].kind != Node::Kind::constant) provided.insert(id);
  };
  for (size_t id = 0; id < of_line.size(); ++id) {
    if (!of_line[id]) for_each_needed(run.nodes[id], need);
  }
  for (const Store& store : run.stores) need(store.node);
  return provided;
}

/// The Line and fetch_line. `printer` is told of what they provide.
std::string write_line(const Region& run, const std::set<int>& provided, const Syntax& syntax,
                       Printer& printer) {
  for (const int id : provided) printer.bind_node(id, text("by_row.line.n{}", id));
  std::string body = "  return {};\n";
  if (!provided.empty()) {
    Printer own(run, syntax);
    own.line(text("return {{{}}};", join(provided, ", ", [&](int id) { return own.node(id); })));
    body = own.take();
  }
  return text(
      "  struct Line {{{} }};\n"
      "  static INLINE Line fetch_line(const Arguments& a, Index i0, Index i1) {{\n{}  }}\n",
      join(provided, "", [](int id) { return text(" f32 n{};", id); }), body);
}

/// The store that would write neighbouring columns a word or less at a time. Null if there is none.
const Access* find_ragged_store(const Region& run, const std::vector<Access>& stores, int lanes) {
  const Size column = run.index_variables()[2] * lanes;
  for (const Access& store : stores) {
    const DataType type = run.operands[store.operand].type;
    const bool is_float = type == DataType::f32 || type == DataType::f16 || type == DataType::bf16;
    const Size row = store.offset - column;
    if (is_float && lanes * size_of(type) <= 4 && std::ssize(store.nodes) == lanes &&
        std::ranges::count(stores, store.operand, &Access::operand) == 1 &&
        !row.uses(AtomKind::index, 2) && !row.uses(AtomKind::subscript))
      return &store;
  }
  return nullptr;
}

}  // namespace

MatrixShape::MatrixShape(const Region& region) : columns(region.outer.back()) {
  const auto rows_from =
      region.anchored_by<Conv>() != nullptr ? region.outer.begin() : region.outer.end() - 2;
  batch_dims.assign(region.outer.begin(), rows_from);
  row_dims.assign(rows_from, region.outer.end() - 1);
  batches = element_count(batch_dims);
  rows = element_count(row_dims);
}

Index MatrixShape::batch_index() const {
  return delinearize(Size::variable(AtomKind::index, 0, batches), batch_dims);
}

Epilogue write_epilogue(const Region& region, const Syntax& syntax, const EpilogueForm& form) {
  const MatrixShape shape(region);
  int lanes = form.run;
  while (!shape.columns.divisible_by(lanes)) lanes /= 2;

  Region run{.operands = region.operands,
             .outer = {shape.batches, shape.rows, floor_div(shape.columns, lanes)}};
  const Index variables = run.index_variables();
  Index index = shape.batch_index();
  for (const Size& position : delinearize(variables[1], shape.row_dims)) index.push_back(position);
  index.emplace_back();
  const Region source = with_fault_sites(region);
  const auto anchor = std::ranges::find(source.nodes, Node::Kind::anchor, &Node::kind);
  // Appended directly, since a RegionBuilder would take them for one node.
  run.nodes.assign(lanes, {.kind = Node::Kind::anchor, .type = anchor->type});
  RegionBuilder builder(run);
  index.back() = variables[2] * lanes;
  builder.inline_columns(source, index, lanes, [&](const Index& at) {
    return static_cast<int>((at.back() - index.back()).constant().value());
  });

  // The printer may approximate more after an 8-bit product.
  run.anchor = region.anchor;
  Printer printer(run, syntax);
  const std::vector<bool> of_line = nodes_of_line(run);
  const std::set<int> line_results = results_of_line(run, of_line);
  const std::string line = write_line(run, line_results, syntax, printer);
  Fetch columns;
  Fetch rows;
  for (size_t position = 0; lanes == form.run && position < printer.loads().size(); ++position) {
    const Access& load = printer.loads()[position];
    const Operand& operand = region.operands[load.operand];
    const bool by_column = operand.constant && !depends_on_rows(load);
    Fetch& fetch = by_column ? columns : rows;
    const auto registers = static_cast<int>(
        ceil_div(static_cast<int64_t>(load.nodes.size() * size_of(operand.type)), 4));
    if (!Printer::is_direct(load) || of_line[load.nodes[0]] ||
        fetch.registers + registers >
            form.run * (by_column ? kMostColumnRegisters : kMostRowRegisters))
      continue;
    fetch.registers += registers;
    fetch.fields += text(" {} v{};", printer.type_of(load), position);
    fetch.values.push_back(printer.expression_of(load));
    printer.bind_load(position, text("{}.v{}", by_column ? "by_column" : "by_row", position));
  }
  for (int lane = 0; lane < lanes; ++lane) printer.bind_node(lane, text("sums[first + {}]", lane));
  printer.set_row_condition("valid");
  printer.avoid_branches();
  if (form.handed >= 0) {
    printer.redirect_stores(form.handed, text("hand_on<{}>({}, handed)", !form.is_private,
                                              syntax.operand(form.handed)));
  }
  const Access* ragged =
      form.joins_ragged_stores ? find_ragged_store(run, printer.planned_stores(), lanes) : nullptr;
  std::string opening;
  if (ragged != nullptr) {
    const std::string type = stored_type(run.operands[ragged->operand].type);
    opening = text("  RaggedRun<{}> ragged;\n", type);
    printer.redirect_stores(ragged->operand, text("PlaceInRun<{}>{{ragged, {}, first}}", type,
                                                  syntax.operand(ragged->operand)));
  }
  printer.stores(false);

  const std::string members =
      text(R"(  static INLINE Index batches(const Arguments& a) {{ return {0}; }}
  static INLINE Index rows(const Arguments& a) {{ return {1}; }}
  static INLINE Index columns(const Arguments& a) {{ return {2}; }}
  struct Columns {{{3} }};
  struct Rows {{{4} Line line; }};
  static INLINE Columns fetch_columns(const Arguments& a, Index n) {{
    const Index i2 = Unsigned(n) / {10};
    return {{{5}}};
  }}
  static INLINE Rows fetch_run(const Arguments& a, Index i0, Index i1, Index n) {{
    const Index i2 = Unsigned(n) / {10};
    return {{{6}}};
  }}
  static INLINE Rows fetch_rows(const Arguments& a, Index i0, Index i1, Index n) {{
    Rows fetched = fetch_run(a, i0, i1, n);
    fetched.line = fetch_line(a, i0, i1);
    return fetched;
  }}
  static constexpr int kChecked = {9};
  template <class Sum, class Check>
  static INLINE void finish(const Arguments& a, Index i0, Index i1, Index n, const Sum (&sums)[{10}],
                            const Columns& by_column, const Rows& by_row, bool inside,
                            Check& check{11}) {{
{12}#pragma unroll
  for (int first = 0; first < {10}; first += {7}) {{
  const Index i2 = Unsigned(n + first) / {7};
  const bool valid = inside && (first == 0 || n + first < columns(a));
{8}  }}
{13}  }}
)",
           syntax.size(shape.batches), syntax.size(shape.rows), syntax.size(shape.columns),
           columns.fields, rows.fields, join(columns.values, ", "), join(rows.values, ", "), lanes,
           printer.take(), form.run * std::ranges::count_if(region.stores, may_overflow), form.run,
           form.handed < 0 ? "" : ", uint4& handed", opening,
           ragged != nullptr ? "  ragged.flush();\n" : "");
  const int sharers = pairs_columns(region) ? 2 : 1;
  const auto cost = static_cast<int>(std::ssize(region.nodes) - std::ranges::count(of_line, true));
  return {line + members, rows.registers, cost / sharers, columns.registers,
          static_cast<int>(line_results.size())};
}

}  // namespace burnish::cuda
