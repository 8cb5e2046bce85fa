#include "ir/ops.h"

#include <algorithm>

#include "ir/text.h"
#include "support/error.h"

namespace burnish {
namespace {

constexpr int64_t kMostPrintedElements = 1024;

std::string show(int64_t value) { return std::to_string(value); }
std::string show(double value) { return text("{}", value); }
std::string show(bool value) { return value ? "true" : "false"; }
std::string show(DataType value) { return std::string(name_of(value)); }
std::string show(Fn value) { return std::string(name_of(value)); }
std::string show(const Axes& value) { return "[" + join(value, ",") + "]"; }
std::string show(const Size& value) { return value.str(); }
std::string show(const Shape& value) { return format_shape(value); }
std::string show(const std::string& value) { return quoted_text(value); }

std::string show(const Tensor& value) {
  std::string result = show(value.type()) + show(value.dims()) + "{";
  if (value.count() > kMostPrintedElements) return result + "...}";
  for (int64_t i = 0; i < value.count(); ++i) {
    result += (i > 0 ? "," : "") + format_scalar(value.type(), value.get(i));
  }
  return result + "}";
}

}  // namespace

std::string_view name_of(const Op& op) {
  return std::visit([](const auto& attributes) { return attributes.kName; }, op);
}

Fields fields_of(Op& op) {
  return std::visit([](auto& attributes) { return attributes.fields(); }, op);
}

void for_each_size(Op& op, const std::function<void(Size&)>& visit) {
  for (const Field& field : fields_of(op)) {
    if (const auto* size = std::get_if<Size*>(&field.value)) visit(**size);
    if (const auto* shape = std::get_if<Shape*>(&field.value))
      std::ranges::for_each(**shape, std::ref(visit));
  }
}

Shape sizes_in(const Op& op) {
  Shape sizes;
  for_each_size(const_cast<Op&>(op), [&](const Size& size) { sizes.push_back(size); });
  return sizes;
}

bool uses_symbols(const Op& op) { return !std::ranges::all_of(sizes_in(op), &Size::is_constant); }

Shape bound_symbols(const Op& op) {
  if (const auto* read = std::get_if<ReadSize>(&op)) return {read->symbol};
  if (const auto* branch = std::get_if<If>(&op)) return branch->symbols;
  if (const auto* loop = std::get_if<Loop>(&op)) return joined(loop->symbols, loop->finals);
  return {};
}

std::string format_op(const Op& op) {
  std::string result(name_of(op));
  for (const auto& [name, field] : fields_of(const_cast<Op&>(op))) {
    result += text(" {}={}", name, std::visit([](auto* value) { return show(*value); }, field));
  }
  return result;
}

DataType accumulator_type(DataType operand) {
  return is_integer(operand) && size_of(operand) < 4 ? DataType::i32 : compute_type(operand);
}

}  // namespace burnish
