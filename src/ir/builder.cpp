// Appending instructions, and the requirements on sizes. Folding is in builder_fold.cpp.
#include "ir/builder.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "support/error.h"
#include "support/limits.h"

namespace burnish {
namespace {

bool is_sum(const Size& size) {
  return size.terms().size() + (size.constant_term() != 0 ? 1 : 0) > 1;
}

constexpr int64_t kMostComparedBytes = 256;

std::string sharing_key(const Op& op, std::span<const Value> operands) {
  if (const auto* constant = std::get_if<Constant>(&op)) {
    const Tensor& tensor = constant->value;
    const std::string identity = tensor.byte_count() <= kMostComparedBytes
                                     ? std::string(tensor.bytes().view())
                                     : text("{}", tensor.data());
    return text("{}{}:", name_of(tensor.type()), format_dims(tensor.dims())) + identity;
  }
  std::string key = format_op(op);
  for (const Value operand : operands) {
    key += text(" {}.{}", operand.instruction().id, operand.index());
  }
  return key;
}

int newest_symbol(const Size& size) {
  int newest = -1;
  size.for_each_leaf([&](const AtomPtr& atom) { newest = std::max(newest, atom->id); });
  return newest;
}

int count_input_symbols(const Module& module) {
  int count = 0;
  for (const Input& input : module.inputs) {
    for (const Size& size : input.shape) count = std::max(count, newest_symbol(size) + 1);
  }
  return count;
}

bool occurs(const Atom& atom, const Size& size) {
  return size.count_atoms([&](const Atom& other) { return compare(atom, other) == 0; }) > 0;
}

void collect_maximands(const Size& size, Shape& found) {
  const Atom* atom = size.as_atom();
  if (atom == nullptr || atom->kind != AtomKind::max) return found.push_back(size);
  collect_maximands(atom->lhs, found);
  collect_maximands(atom->rhs, found);
}

// The sizes that `broadcast_size` made this one from.
Shape broadcast_sources(const Size& size) {
  if (const Atom* atom = size.as_atom(); atom != nullptr && atom->kind == AtomKind::min) {
    for (const bool first : {true, false}) {
      Shape sources;
      collect_maximands(first ? atom->lhs : atom->rhs, sources);
      if (element_count(sources) == (first ? atom->rhs : atom->lhs)) return sources;
    }
  }
  return {size};
}

// Whether `wide` abbreviates a broadcast that `narrow` went into, no more than `depth` levels down.
bool stands_for(const Module& module, const Size& wide, const Size& narrow, int depth) {
  const Atom* symbol = wide.as_atom();
  if (depth == 0 || symbol == nullptr || !symbol->is_leaf()) return false;
  const auto found = module.abbreviations.find(symbol->id);
  return found != module.abbreviations.end() &&
         std::ranges::any_of(broadcast_sources(found->second), [&](const Size& source) {
           return source == narrow || stands_for(module, source, narrow, depth - 1);
         });
}

// Where either size may be the 1, the result is the largest, or 0 if any is 0. Repeated broadcasts
// of the same few sizes must give the same expression, or it would double with each. One of
// many sizes gets a symbol, or each further broadcast would cost more, and the product overflow.
Size broadcast_size(Builder& builder, const Size& a, const Size& b) {
  constexpr size_t kMostSources = 3;
  constexpr int kDeepestAbbreviation = 4;
  const auto covers = [&](const Size& wide, const Size& narrow) {
    return stands_for(builder.module(), wide, narrow, kDeepestAbbreviation) ||
           (provably_at_most(narrow, wide) && provably_at_most(minimum(wide, 1), narrow));
  };
  Shape sources = broadcast_sources(a);
  for (const Size& added : broadcast_sources(b)) {
    if (std::ranges::any_of(sources, [&](const Size& old) { return covers(old, added); })) continue;
    std::erase_if(sources, [&](const Size& old) { return covers(added, old); });
    sources.push_back(added);
  }
  std::ranges::sort(sources, [](const Size& x, const Size& y) { return compare(x, y) < 0; });
  Size largest = sources[0];
  for (const Size& source : sources) largest = maximum(largest, source);
  const Size product = element_count(sources);
  const Size size = product.range().min > 0 ? largest : minimum(largest, product);
  if (sources.size() == 1) return size;
  return builder.abbreviated(size, sources.size() > kMostSources ? 0 : Builder::kLongFormula);
}

}  // namespace

Builder::Builder(Module& module, Evaluator evaluator)
    : module_(module), block_(module.body), evaluator_(evaluator) {}

Builder::Builder(Builder& parent, Block& block)
    : module_(parent.module_),
      block_(block),
      evaluator_(parent.evaluator_),
      parent_(&parent),
      origin_(parent.origin_) {}

Instruction& Builder::append(Op op, std::vector<Value> operands, std::vector<Type> types) {
  limits::kOperations.check(module_.instruction_count);
  auto instruction = std::make_unique<Instruction>();
  instruction->id = module_.instruction_count++;
  instruction->op = std::move(op);
  instruction->operands = std::move(operands);
  instruction->types = std::move(types);
  instruction->origin = origin_;
  return *block_.instructions.emplace_back(std::move(instruction));
}

Value Builder::parameter(Type type) {
  type.shape = canonical(std::move(type.shape));
  return block_.parameters.emplace_back(&append(Parameter{}, {}, {std::move(type)}));
}

const std::vector<Value>* Builder::find_shared(const std::string& key) const {
  if (const auto found = shared_.find(key); found != shared_.end()) return &found->second;
  return parent_ != nullptr ? parent_->find_shared(key) : nullptr;
}

Value Builder::emit(Op op, std::vector<Value> operands) {
  const std::vector<Value> results = emit_results(std::move(op), std::move(operands));
  ensure(results.size() == 1, "a primitive has several results where one is expected");
  return results[0];
}

std::vector<Value> Builder::emit_results(Op op, std::vector<Value> operands) {
  // Before the shape's sizes are multiplied. Formulas may use more axes than a model's tensors.
  if (const auto* reshape = std::get_if<Reshape>(&op))
    limits::kRank.check(reshape->shape.size() / 4);
  for_each_size(op, [&](Size& size) { size = canonical(size); });
  std::string key = sharing_key(op, operands);
  if (const auto* shared = find_shared(key)) return *shared;

  std::vector<Type> types =
      infer_types(op, operands, std::bind_front(&Builder::require_equal, this));
  for (Type& type : types) {
    type.shape = canonical(std::move(type.shape));
    if (is_any<Iota, Reshape, Broadcast, Slice, Pad, Window, Conv, ArgSort>(op)) {
      for (const Size& size : type.shape)
        require(size, "its result would have the size {}", {size});
    }
    if (const auto dims = static_dims(type.shape)) count_of(*dims);
  }
  if (const auto folded = types.size() == 1 ? fold(op, operands, types[0]) : std::nullopt)
    return shared_.emplace(std::move(key), std::vector{*folded}).first->second;

  Builder& home = home_of(op, operands, types);
  const bool constant = home.parent_ == nullptr && !uses_symbols(op) &&
                        std::ranges::all_of(operands, [&](Value operand) {
                          return home.constants_.contains(operand);
                        });
  Instruction& added = home.append(std::move(op), std::move(operands), std::move(types));
  added.origin = origin_;
  const std::vector<Value> results = results_of(added);
  if (constant) home.constants_.insert(results.begin(), results.end());
  return home.shared_.emplace(std::move(key), results).first->second;
}

Size Builder::canonical(const Size& size) const {
  if (size.is_constant()) return size;
  Size result = parent_ != nullptr ? parent_->canonical(size) : size;
  const std::span<const Fact> facts = block_.facts;
  for (size_t i = next_fact(result, 0); i < facts.size(); i = next_fact(result, i + 1))
    result = apply_facts(result, facts.subspan(i, 1));
  return result;
}

// A model has a fact for each of its inputs, and there may be thousands.
size_t Builder::next_fact(const Size& size, size_t first) const {
  const std::vector<Fact>& facts = block_.facts;
  for (; indexed_facts_ < facts.size(); ++indexed_facts_)
    facts_by_symbol_[newest_symbol(facts[indexed_facts_].atom)].push_back(indexed_facts_);
  size_t next = facts.size();
  if (first >= next) return next;
  size.for_each_leaf([&](const AtomPtr& atom) {
    const auto listed = facts_by_symbol_.find(atom->id);
    if (listed == facts_by_symbol_.end()) return;
    const auto found = std::ranges::lower_bound(listed->second, first);
    if (found != listed->second.end()) next = std::min(next, *found);
  });
  return next;
}

Shape Builder::canonical(Shape shape) const {
  for (Size& size : shape) size = canonical(size);
  return shape;
}

void Builder::require(const Size& holds, std::string message, Shape shown) {
  Check check{canonical(holds), std::move(message), canonical(std::move(shown))};
  if (provably_nonnegative(check.holds)) return;
  // A body that can never run is no fault of the model's, so only the top level fails at once.
  if (parent_ == nullptr && check.holds.is_constant() && static_dims(check.shown)) {
    run_check(check, origin_, {});
  }
  std::string key = "check " + check.holds.str();
  if (find_shared(key) != nullptr) return;
  learn_ranges(check.holds);
  shared_.emplace(std::move(key), results_of(append(std::move(check), {}, {})));
}

void Builder::require_equal(const Size& a, const Size& b, std::string_view what) {
  if (a == b) return;
  const Size difference = canonical(a) - canonical(b);
  if (difference == 0) return;
  require(minimum(difference, -difference), std::string(what) + " differ: {} and {}", {a, b});
  learn_equal(difference);
}

// Solves difference = 0 for one atom, if it can, preferring to keep what is simplest and oldest.
void Builder::learn_equal(const Size& difference) {
  const Size factor = common_factor(difference);
  const Size zero = factor.range().min > 0 ? floor_div(difference, factor) : difference;
  if (!input_symbols_) input_symbols_ = count_input_symbols(module_);
  const int input_symbols = *input_symbols_;
  const auto expendability = [](const Atom& atom) {
    return std::tuple(!atom.is_leaf(), atom.range.max == kUnbounded, atom.id);
  };
  std::optional<Fact> best;
  for (const Term& term : zero.terms()) {
    if (term.factors.size() != 1 || std::abs(term.coefficient) != 1) continue;
    const Size atom(term.factors[0]);
    const Size value = atom - zero * term.coefficient;
    // The replacement must be known wherever the atom is.
    const bool in_time = newest_symbol(value) <= std::max(newest_symbol(atom), input_symbols - 1);
    if (!in_time || occurs(*term.factors[0], value)) continue;
    if (!best || expendability(*term.factors[0]) > expendability(*best->atom.as_atom())) {
      best = Fact{atom, value};
    }
  }
  if (best) block_.facts.push_back(*best);
}

Shape Builder::read_sizes(Value value, Range range) {
  if (auto sizes = known_sizes(value)) return *sizes;
  if (const auto sizes = sizes_from_inputs(value)) {
    for (const Size& size : *sizes) {
      if (range.min != -kUnbounded) {
        require(size - range.min, "it was given the size {}, but needs at least {}",
                {size, range.min});
      }
      if (range.max != kUnbounded) {
        require(Size(range.max) - size, "it was given the size {}, but needs at most {}",
                {size, range.max});
      }
    }
    return canonical(*sizes);
  }
  const auto count = canonical(element_count(value.shape())).constant();
  if (!count || is_float(value.element())) {
    throw Error("a list of sizes is not made of integers, or its length is not fixed");
  }
  const Value flat = reshape(cast(value, DataType::i64), {*count});
  Shape sizes;
  for (int64_t i = 0; i < *count; ++i) {
    const Value element = this->element(flat, i);
    const auto known = known_sizes(element);
    sizes.push_back(known ? known->front() : symbol_for(element, range, 1));
  }
  return sizes;
}

Size Builder::abbreviated(const Size& size, int most) {
  if (size.count_atoms(&Atom::is_leaf) <= most) return size;
  const Size symbol = symbol_for(this->size(size), size.range(), size.opt());
  module_.abbreviations.emplace(symbol.as_atom()->id, size);
  return symbol;
}

bool has_many_sums(const Shape& shape) {
  // The sizes of an image or a video stay spelled out: windows and pads cancel in them.
  constexpr int64_t kMostSums = 4;
  return std::ranges::count_if(shape, is_sum) > kMostSums;
}

Value Builder::with_short_shape(Value x) {
  const bool many_sums = has_many_sums(x.shape());
  const Shape shape = map_items(x.shape(), [&](const Size& size) {
    return abbreviated(size, many_sums && is_sum(size) ? 0 : kLongestSize);
  });
  if (shape == x.shape()) return x;
  return emit(Slice{Shape(x.rank(), 0), Shape(x.rank(), 1), shape}, {x});
}

Size Builder::symbol_for(Value scalar, Range range, int64_t opt) {
  const std::string key =
      text("read {}.{} {} {}", scalar.instruction().id, scalar.index(), range.min, range.max);
  if (const auto* read = find_shared(key)) return read->front().as<ReadSize>()->symbol;
  const Size symbol = module_.new_symbol(range, std::clamp(opt, range.min, range.max));
  shared_[key].emplace_back(&append(ReadSize{symbol}, {scalar}, {}));
  return symbol;
}

Value Builder::scalar(DataType type, double value) {
  return constant(Tensor::scalar(type, make_scalar(type, value)));
}

Value Builder::map(Fn fn, std::vector<Value> operands) {
  Shape shape;
  for (const Value operand : operands) shape = broadcast_shape(shape, operand.shape());
  for (Value& operand : operands) operand = broadcast_to(operand, shape);
  return emit(Map{fn}, std::move(operands));
}

Value Builder::move_axis(Value x, int64_t from, int64_t to) {
  if (std::min(from, to) < 0 || std::max(from, to) >= x.rank()) {
    throw Error(text("an input of rank {} has too few axes", x.rank()));
  }
  Axes perm = identity_axes(x.rank());
  perm.erase(perm.begin() + from);
  perm.insert(perm.begin() + to, from);
  return transpose(x, perm);
}

Value Builder::with_rank(Value x, int64_t rank) {
  if (rank == x.rank()) return x;
  if (rank < x.rank()) throw Error(text("rank {} cannot broadcast to rank {}", x.rank(), rank));
  return reshape(x, joined(Shape(rank - x.rank(), 1), x.shape()));
}

Value Builder::broadcast_to(Value x, const Shape& shape) {
  x = with_rank(x, std::ssize(shape));
  if (x.shape() == shape) return x;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Size from = canonical(x.dim(axis));
    const Size to = canonical(shape[axis]);
    if (from == 1 || from == to || presume_equal(from, to)) continue;
    if (from.range().contains(1)) {
      const Size misfit = (from - 1) * (from - to);
      require(minimum(misfit, -misfit), "the size {} cannot broadcast to {}", {from, to});
    } else {
      require_equal(from, to, "sizes that must broadcast");
    }
  }
  return emit(Broadcast{shape}, {x});
}

Shape Builder::broadcast_shape(const Shape& a, const Shape& b) {
  Shape shape = a.size() >= b.size() ? a : b;
  const Shape& other = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < other.size(); ++i) {
    Size& size = shape[shape.size() - other.size() + i];
    if (size == other[i] || other[i] == 1) continue;
    const Size x = canonical(size);
    const Size y = canonical(other[i]);
    if (x != y && presume_equal(x, y)) {
      size = canonical(x);
    } else if (x == y || y == 1 || !x.range().contains(1)) {
      size = x;
    } else if (x == 1 || !y.range().contains(1)) {
      size = y;
    } else {
      size = broadcast_size(*this, x, y);
    }
  }
  return shape;
}

Value Builder::slice(Value x, int64_t axis, const Size& start, const Size& count,
                     const Size& step) {
  Slice op{Shape(x.rank(), 0), Shape(x.rank(), 1), x.shape()};
  op.starts[axis] = start;
  op.steps[axis] = step;
  op.shape[axis] = count;
  return emit(std::move(op), {x});
}

// Where each part starts is a sum of the lengths before it. To keep those sums short, many parts of
// unrelated lengths are joined a few at a time, and each such run has one symbol for its length.
Value Builder::concat(std::vector<Value> parts, int64_t axis) {
  constexpr size_t kMostLengths = 32;
  constexpr ptrdiff_t kRun = 16;
  Size length = 0;
  for (size_t i = 0; i < parts.size() && length.terms().size() <= kMostLengths; ++i) {
    if (axis >= 0 && axis < parts[i].rank()) length = length + canonical(parts[i].dim(axis));
  }
  if (length.terms().size() > kMostLengths && std::ssize(parts) > kRun) {
    std::vector<Value> runs;
    for (auto next = parts.begin(); next != parts.end();) {
      const auto first = std::exchange(next, next + std::min(kRun, parts.end() - next));
      const Value run = emit(Concat{axis}, {first, next});
      runs.push_back(emit(Stored{}, {slice(run, axis, 0, abbreviated(run.dim(axis), 1))}));
    }
    return concat(std::move(runs), axis);
  }
  return emit(Concat{axis}, std::move(parts));
}

Value Builder::take(Value data, int64_t axis, Value indices) {
  Shape shape = data.shape();
  shape.erase(shape.begin() + axis);
  Shape spread(shape.size(), 1);
  shape.insert(shape.begin() + axis, indices.shape().begin(), indices.shape().end());
  spread.insert(spread.begin() + axis, indices.shape().begin(), indices.shape().end());
  Axes from = identity_axes(data.rank());
  for (int64_t later = axis + 1; later < data.rank(); ++later) from[later] += indices.rank() - 1;
  from[axis] = kIndexed;
  const Value index = broadcast_to(reshape(cast(indices, DataType::i64), spread), shape);
  return emit(Gather{from}, {data, index});
}

Value Builder::reduce(Fn fn, Value x, Axes axes) {
  std::ranges::sort(axes);
  return emit(Reduce{fn, std::move(axes)}, {x});
}

Value Builder::matmul(Value a, Value b) {
  if (a.rank() == 0 || b.rank() == 0) throw Error("an operand of a matrix product is a scalar");
  if (b.rank() <= 2) {
    // One tall product is faster than a batch that shares its right side.
    Shape shape(a.shape().begin(), a.shape().end() - 1);
    const Value rows = reshape(a, {element_count(shape), a.dim(-1)});
    if (b.rank() == 2) shape.push_back(b.dim(1));
    return reshape(emit(MatMul{}, {rows, b.rank() == 2 ? b : reshape(b, {b.dim(0), 1})}), shape);
  }
  const Value left = a.rank() == 1 ? with_rank(a, 2) : a;
  const Shape batch = broadcast_shape({left.shape().begin(), left.shape().end() - 2},
                                      {b.shape().begin(), b.shape().end() - 2});
  const auto batched = [&](Value matrix) {
    return broadcast_to(matrix, joined(batch, {matrix.dim(-2), matrix.dim(-1)}));
  };
  const Value product = emit(MatMul{}, {batched(left), batched(b)});
  Shape shape = product.shape();
  if (a.rank() == 1) shape.erase(shape.end() - 2);
  return reshape(product, shape);
}

Value without_views(Value value) {
  while (is_view(value.op())) value = value.operand(0);
  return value;
}

bool is_implied_cast(Value value) {
  const Origin& node = value.instruction().origin;
  return value.as<Cast>() != nullptr && node && !node->op_type.starts_with("Cast");
}

Value before_broadcast(Value value) {
  return value.as<Broadcast>() != nullptr ? value.operand(0) : value;
}

std::optional<double> splat_of(Value value) {
  const auto* constant = without_views(value).as<Constant>();
  if (constant == nullptr || constant->value.count() != 1) return std::nullopt;
  return constant->value.number(0);
}

Axes axes_between(int64_t first, int64_t last) {
  Axes axes(std::max<int64_t>(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Axes inverse(const Axes& perm) {
  Axes result(perm.size());
  for (int64_t i = 0; i < std::ssize(perm); ++i) result[perm[i]] = i;
  return result;
}

}  // namespace burnish
