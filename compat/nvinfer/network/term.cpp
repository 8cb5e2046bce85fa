#include <algorithm>

#include "emitter.h"

namespace burnish::compat {
namespace {

template <class Overflows>
Term arithmetic(const std::string& op_type, const Term& a, const Term& b, Overflows overflows) {
  const auto scalar = [](const Term& x) {
    return x.type() == DataType::i64 && x.rank() == 0 ? x.known() : std::nullopt;
  };
  const auto left = scalar(a);
  const auto right = left ? scalar(b) : std::nullopt;
  int64_t result = 0;
  if (right && !overflows(left->at(0), right->at(0), &result)) return a.emitter().integer(result);
  return a.with(op_type, b);
}

}  // namespace

Term operator+(const Term& a, const Term& b) {
  return arithmetic("Add", a, b, [](int64_t x, int64_t y, int64_t* z) {
    return __builtin_add_overflow(x, y, z);
  });
}

Term operator-(const Term& a, const Term& b) {
  return arithmetic("Sub", a, b, [](int64_t x, int64_t y, int64_t* z) {
    return __builtin_sub_overflow(x, y, z);
  });
}

Term operator*(const Term& a, const Term& b) {
  return arithmetic("Mul", a, b, [](int64_t x, int64_t y, int64_t* z) {
    return __builtin_mul_overflow(x, y, z);
  });
}

Term operator/(const Term& a, const Term& b) { return a.with("Div", b); }

Terms promoted(Terms terms) {
  if (terms.empty()) throw Error("it has no inputs");
  DataType type = terms[0].type();
  for (const Term& term : terms) {
    if (!term || term.type() == type) continue;
    if (term.is_float() != terms[0].is_float() || type == DataType::boolean ||
        term.type() == DataType::boolean) {
      throw Error("its inputs are " + std::string(name_of(type)) + " and " +
                      std::string(name_of(term.type())),
                  "add a cast layer");
    }
    const bool is_wide = size_of(type) == 8 || size_of(term.type()) == 8;
    if (term.is_float()) {
      type = is_wide ? DataType::f64 : DataType::f32;
    } else {
      type = is_wide ? DataType::i64 : DataType::i32;
    }
  }
  for (Term& term : terms) term = term ? term.to(type) : term;
  return terms;
}

TensorInfo Term::described() const {
  if (auto info = emitter_->translation().network().describe(id_)) return std::move(*info);
  throw Error("one of its inputs is no plain tensor, or has a rank that only a run can tell",
              "declare the shapes of the model's inputs, and make its axes constants");
}

bool Term::is_float() const { return name_of(type()).starts_with('f') || type() == DataType::bf16; }

int64_t Term::fixed_size(int64_t axis) const {
  if (const int64_t size = dims().at(axis); size >= 0) return size;
  throw Error("it needs a fixed size along axis " + std::to_string(axis - emitter_->batch_axes()) +
              " of an input, which varies");
}

std::optional<Dims> Term::known() const { return emitter_->translation().built_in(id_); }

bool Term::is_constant() const {
  return emitter_->translation().network().known_integers(id_).has_value();
}

Term Term::shape() const {
  const Dims sizes = dims();
  return std::ranges::count(sizes, -1) == 0 ? emitter_->integers(sizes) : apply("Shape");
}

Term Term::size(int64_t axis) const {
  const int64_t fixed = dims().at(axis);
  return fixed >= 0 ? emitter_->integer(fixed) : apply("Shape").at(0, axis);
}

Term Term::like(double value) const { return emitter_->number(type(), value); }

Term Term::apply(const std::string& op_type, Attributes attributes) const {
  return emitter_->emit(op_type, {*this}, std::move(attributes));
}

Term Term::with(const std::string& op_type, const Term& other, Attributes attributes) const {
  return emitter_->emit(op_type, {*this, other}, std::move(attributes));
}

Term Term::to(DataType wanted) const {
  return type() == wanted ? *this : apply("Cast", {{"to", static_cast<int64_t>(wanted)}});
}

Term Term::reshaped(const Dims& dims) const { return with("Reshape", emitter_->integers(dims)); }

Term Term::reshaped(const Term& sizes) const {
  const auto fixed = sizes.known();
  if (fixed && std::ranges::count(*fixed, 0) == 0) return with("Reshape", sizes);
  return with("Reshape", sizes, {{"allowzero", int64_t{1}}});
}

Term Term::transposed(const Dims& order) const {
  return order == axes_up_to(std::ssize(order)) ? *this : apply("Transpose", {{"perm", order}});
}

Term Term::moved(int64_t from, int64_t to) const {
  Dims order = axes_up_to(rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return transposed(order);
}

Term Term::on_axes(const std::string& op_type, const Dims& axes, int64_t first_with_input,
                   Attributes attributes) const {
  if (axes.empty()) return *this;
  if (emitter_->translation().network().opset() >= first_with_input)
    return with(op_type, emitter_->integers(axes), std::move(attributes));
  attributes["axes"] = axes;
  return apply(op_type, std::move(attributes));
}

Term Term::squeezed(const Dims& axes) const { return on_axes("Squeeze", axes, 13, {}); }
Term Term::unsqueezed(const Dims& axes) const { return on_axes("Unsqueeze", axes, 13, {}); }

Term Term::along(int64_t axis, int64_t rank) const {
  Dims others = axes_up_to(rank);
  std::erase(others, axis);
  return unsqueezed(others);
}

Term Term::reduced(const std::string& op_type, const Dims& axes, bool keeps_axes) const {
  return on_axes(op_type, axes, op_type == "ReduceSum" ? 13 : 18,
                 {{"keepdims", int64_t{keeps_axes}}});
}

Term Term::taken(int64_t axis, const Term& indices) const {
  return with("Gather", indices, {{"axis", axis}});
}

Term Term::at(int64_t axis, int64_t index) const {
  const auto fixed = rank() == 1 && type() == DataType::i64 ? known() : std::nullopt;
  if (fixed && index >= 0 && index < std::ssize(*fixed)) return emitter_->integer((*fixed)[index]);
  return taken(axis, emitter_->integer(index));
}

Term Term::sliced(int64_t axis, const Term& start, const Term& end, int64_t step) const {
  Emitter& c = *emitter_;
  return c.emit("Slice",
                {*this, c.list({start}), c.list({end}), c.integers({axis}), c.integers({step})});
}

Term Term::padded(int64_t axis, const Term& before, const Term& after, const Term& fill) const {
  Terms amounts(2 * rank(), emitter_->integer(0));
  amounts[axis] = before;
  amounts[rank() + axis] = after;
  return emitter_->emit("Pad", {*this, emitter_->list(amounts), fill});
}

Term Term::clamped(const Term& low, const Term& high) const {
  return with("Min", high).with("Max", low);
}

}  // namespace burnish::compat
