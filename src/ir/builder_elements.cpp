// Where one element of a small table comes from. Exporters shuffle known and unknown sizes through
// such tables, as PyTorch does a Pad's amounts, and one unknown must not hide the others.
#include "ir/builder.h"
#include "ir/view.h"

namespace burnish {
namespace {

constexpr int kDeepestTrace = 8;

struct TableElement {
  Value table;
  /// Row-major.
  int64_t position = 0;
};

std::optional<TableElement> element_at(Builder& b, Value table, const Index& index) {
  const auto dims = static_dims(b.canonical(table.shape()));
  const auto at = static_dims(index);
  if (!dims || !at) return std::nullopt;
  for (size_t axis = 0; axis < dims->size(); ++axis) {
    if ((*at)[axis] < 0 || (*at)[axis] >= (*dims)[axis]) return std::nullopt;
  }
  return TableElement{table, linearize(index, to_shape(*dims)).constant_term()};
}

/// Nothing, unless the table only moves elements.
std::optional<TableElement> before_move(Builder& b, const TableElement& element) {
  const Value table = element.table;
  const Op& op = table.op();
  if (is_any<Reshape>(op)) return TableElement{table.operand(0), element.position};
  if (is_any<Broadcast>(op) && element_count(table.operand(0).shape()) == 1)
    return TableElement{table.operand(0), 0};
  if (!is_view(op) && !is_any<Concat>(op)) return std::nullopt;
  Index index = delinearize(element.position, b.canonical(table.shape()));
  if (is_view(op)) {
    const Value source = table.operand(0);
    return element_at(b, source, b.canonical(operand_index(op, source.shape(), index)));
  }
  const int64_t axis = std::get<Concat>(op).axis;
  for (const Value part : table.instruction().operands) {
    if (const auto found = element_at(b, part, index)) return found;
    index[axis] = index[axis] - b.canonical(part.dim(axis));
  }
  return std::nullopt;
}

Value trace_element(Builder& b, TableElement element, int depth) {
  while (element.table.rank() > 0) {
    const auto earlier = before_move(b, element);
    if (!earlier) break;
    element = *earlier;
  }
  const auto [table, position] = element;
  if (table.rank() == 0) return table;
  if (is_elementwise(table.op()) && depth > 0) {
    std::vector<Value> operands = table.instruction().operands;
    for (Value& operand : operands) operand = trace_element(b, {operand, position}, depth - 1);
    return b.emit(table.op(), std::move(operands));
  }
  return b.reshape(b.slice(b.reshape(table, {element_count(table.shape())}), 0, position, 1), {});
}

}  // namespace

Value Builder::element(Value value, int64_t position) {
  return trace_element(*this, {value, position}, kDeepestTrace);
}

}  // namespace burnish
