#include "ir/region.h"

#include <algorithm>
#include <array>
#include <map>

#include "support/error.h"

namespace burnish {
namespace {

std::string format_node(const Node& node) {
  static constexpr std::array kNames = {"constant", "index", "within",  "load",   "subscript",
                                        "apply",    "cast",  "bitcast", "reduce", "anchor"};
  using enum Node::Kind;
  std::string out = text("{} {}", name_of(node.type), kNames[static_cast<size_t>(node.kind)]);
  if (node.kind == constant) out += " " + format_scalar(node.type, node.literal);
  if (node.kind == apply || node.kind == reduce) out += text(" {}", name_of(node.fn));
  if (node.kind == load) out += text(" p{}", node.operand);
  if (node.kind == index || node.kind == load || node.kind == subscript || node.expression != 0) {
    out += " [" + node.expression.str() + "]";
  }
  for (const int arg : node.args) out += text(" n{}", arg);
  if (!node.guards.empty()) out += " if " + format_shape(node.guards);
  return out;
}

/// `ids` has the copy of each node.
Size with_variables(const Size& size, const Index& index, const std::vector<int>& ids) {
  return size.substitute([&](const Atom& atom) -> std::optional<Size> {
    if (atom.kind == AtomKind::index) return index[atom.id];
    if (atom.kind != AtomKind::subscript) return std::nullopt;
    return Size::variable(AtomKind::subscript, ids[atom.id], atom.lhs);
  });
}

}  // namespace

Size row_major_offset(const Shape& shape) {
  return linearize(variables(AtomKind::axis, shape), shape);
}

std::optional<Size> View::stride(int64_t axis) const {
  auto step = offset.stride_of(AtomKind::axis, static_cast<int>(axis < 0 ? axis + rank() : axis));
  return step && !step->has_variables() ? step : std::nullopt;
}

std::optional<Shape> View::strides() const {
  Shape steps;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    const auto step = stride(axis);
    if (!step) return std::nullopt;
    steps.push_back(*step);
  }
  return steps;
}

bool View::is_row_major() const { return offset - start() == row_major_offset(shape); }

Index Region::index_variables() const { return variables(AtomKind::index, joined(outer, reduced)); }

std::vector<Size> Region::symbols() const {
  std::map<int, Size> found;
  const auto collect = [&](const Size& size) {
    size.for_each_leaf([&](const AtomPtr& atom) {
      if (atom->kind == AtomKind::symbol) found.try_emplace(atom->id, atom);
    });
  };
  std::ranges::for_each(outer, collect);
  std::ranges::for_each(reduced, collect);
  for (const Operand& operand : operands) collect(operand.elements);
  for (const Store& store : stores) collect(store.offset);
  for (const Node& node : nodes) {
    collect(node.expression);
    std::ranges::for_each(node.guards, collect);
  }
  if (anchor) {
    std::ranges::for_each(sizes_in(anchor->op), collect);
    for (const View& view : anchor->inputs) {
      collect(view.offset);
      std::ranges::for_each(view.shape, collect);
    }
    for (const View& view : anchor->outputs) std::ranges::for_each(view.shape, collect);
  }
  return map_items(found, [](const auto& entry) { return entry.second; });
}

std::vector<int64_t> Region::opt_symbols() const {
  std::vector<int64_t> values;
  for (const Size& symbol : symbols()) {
    values.resize(symbol.as_atom()->id + 1);
    values.back() = symbol.opt();
  }
  return values;
}

std::string Region::str() const {
  std::string out = text("for {} reduce {}\n", format_shape(outer), format_shape(reduced));
  for (const Size& symbol : symbols()) {
    out += text("  {} in {}..{}, opt {}\n", symbol.str(), symbol.range().min, symbol.range().max,
                symbol.opt());
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    const Operand& operand = operands[i];
    out += text("  p{}: {}[{}]{}{}\n", i, name_of(operand.type), operand.elements.str(),
                operand.constant ? " constant" : "", operand.sparse ? " sparse" : "");
  }
  if (anchor) {
    out += "  " + format_op(anchor->op) + "\n";
    for (const View& view : anchor->inputs) {
      out += text("    {} p{} [{}]\n", format_shape(view.shape), view.operand, view.offset.str());
    }
    for (const View& view : anchor->outputs)
      out += text("    p{} = {}\n", view.operand, format_shape(view.shape));
  }
  for (size_t i = 0; i < nodes.size(); ++i) out += text("  n{} = {}\n", i, format_node(nodes[i]));
  for (const Store& store : stores) {
    out += text("  p{} [{}] = n{}{}\n", store.operand, store.offset.str(), store.node,
                store.overflow ? " checked" : "");
  }
  return out;
}

bool RegionBuilder::varies(const Size& expression) const {
  return !expression.all_leaves([&](const AtomPtr& atom) {
    if (atom->kind == AtomKind::index) return atom->id < std::ssize(region_.outer);
    return atom->kind != AtomKind::subscript || !region_.nodes[atom->id].per_element;
  });
}

bool pairs_columns(const Region& region) {
  return std::ranges::any_of(region.nodes, [](const Node& node) {
    return node.kind == Node::Kind::anchor && node.expression != 0;
  });
}

bool sums_runs(const Region& region) {
  return region.anchor && std::ranges::count(region.nodes, Node::Kind::reduce, &Node::kind) > 0;
}

std::optional<int> before_rounding_to_half(const Region& region, int id) {
  const Node& node = region.nodes[id];
  const bool rounds = node.kind == Node::Kind::cast && is_float(node.type) &&
                      size_of(node.type) == 2 && region.nodes[node.args[0]].type == DataType::f32;
  return rounds ? std::optional(node.args[0]) : std::nullopt;
}

int RegionBuilder::add(Node node) {
  using enum Node::Kind;
  std::erase_if(node.guards, provably_nonnegative);
  const bool never =
      std::ranges::any_of(node.guards, [](const Size& guard) { return guard.range().max < 0; });
  if (node.kind == within && (never || node.guards.empty())) {
    return this->constant(node.type, {.i = never ? 0 : 1});
  }
  if (node.kind == load && never) return this->constant(node.type, make_scalar(node.type, 0));
  if (node.kind == apply && node.fn == Fn::select) {
    const Node& condition = region_.nodes[node.args[0]];
    if (condition.kind == constant) return node.args[condition.literal.i != 0 ? 1 : 2];
  }
  node.per_element =
      node.kind != reduce &&
      (varies(node.expression) ||
       std::ranges::any_of(node.guards, [&](const Size& guard) { return varies(guard); }) ||
       std::ranges::any_of(node.args, [&](int arg) { return region_.nodes[arg].per_element; }));
  const auto [entry, fresh] = shared_.try_emplace(format_node(node), region_.nodes.size());
  if (fresh) region_.nodes.push_back(std::move(node));
  return entry->second;
}

int RegionBuilder::constant(DataType type, Scalar value) {
  return add({.kind = Node::Kind::constant, .type = type, .literal = value});
}

int RegionBuilder::index(const Size& expression) {
  return add({.kind = Node::Kind::index, .type = DataType::i64, .expression = expression});
}

int RegionBuilder::load(int operand, const Size& offset, std::vector<Size> guards) {
  return add({.kind = Node::Kind::load,
              .type = region_.operands[operand].type,
              .operand = operand,
              .expression = offset,
              .guards = std::move(guards)});
}

int RegionBuilder::apply(Fn fn, std::vector<int> args) {
  const DataType type =
      is_comparison(fn) ? DataType::boolean : compute_type(region_.nodes[args.back()].type);
  return add({.kind = Node::Kind::apply, .type = type, .args = std::move(args), .fn = fn});
}

int RegionBuilder::cast(int node, DataType type) {
  const DataType from = region_.nodes[node].type;
  if (from == type || compute_type(from) == type) return node;
  return add({.kind = Node::Kind::cast, .type = type, .args = {node}});
}

int RegionBuilder::reduce(Fn fn, int node) {
  const DataType type = compute_type(region_.nodes[node].type);
  return add({.kind = Node::Kind::reduce, .type = type, .args = {node}, .fn = fn});
}

int RegionBuilder::inline_node(Node node, const Index& index, const std::vector<int>& ids,
                               const AnchorAt& anchor_at) {
  for (int& arg : node.args) arg = ids[arg];
  for (Size& guard : node.guards) guard = with_variables(guard, index, ids);
  node.expression = with_variables(node.expression, index, ids);
  if (node.kind != Node::Kind::anchor || !anchor_at) return add(std::move(node));
  Index at = index;
  if (node.expression != 0) at.back() = at.back() + node.expression;
  return anchor_at(at);
}

void RegionBuilder::inline_stores(const Region& source, const Index& index,
                                  const std::vector<int>& ids) {
  for (const Store& store : source.stores) {
    region_.stores.push_back({ids[store.node], store.operand,
                              with_variables(store.offset, index, ids), store.per_element,
                              store.overflow});
  }
}

void RegionBuilder::inline_program(const Region& source, const Index& index,
                                   const AnchorAt& anchor_at) {
  std::vector<int> ids;
  for (const Node& node : source.nodes) ids.push_back(inline_node(node, index, ids, anchor_at));
  inline_stores(source, index, ids);
}

void RegionBuilder::inline_columns(const Region& source, const Index& index, int64_t count,
                                   const AnchorAt& anchor_at) {
  std::vector<Index> columns(count, index);
  for (int64_t i = 0; i < count; ++i) columns[i].back() = index.back() + i;
  std::vector<std::vector<int>> ids(count);
  for (const Node& node : source.nodes) {
    if (node.kind != Node::Kind::reduce) {
      for (int64_t i = 0; i < count; ++i)
        ids[i].push_back(inline_node(node, columns[i], ids[i], anchor_at));
      continue;
    }
    int sum = ids[0][node.args[0]];
    for (int64_t i = 1; i < count; ++i) sum = apply(Fn::add, {sum, ids[i][node.args[0]]});
    if (count < kSummedRun) sum = reduce(Fn::add, sum);
    for (std::vector<int>& own : ids) own.push_back(sum);
  }
  for (int64_t i = 0; i < count; ++i) inline_stores(source, columns[i], ids[i]);
}

}  // namespace burnish
