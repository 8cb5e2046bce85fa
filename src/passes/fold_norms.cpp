// Takes a layer norm or an RMS norm out from between two products. The one before it sums its own
// results, and the one after it reads them as they are:
//
//   ((x - mean) f gain + shift) w  =  f (x w') + shift w,  where w' is gain w less its column means
//
// So the norm costs no launch, and no trip through memory.
#include <cmath>
#include <cstring>
#include <limits>

#include "ir/formula.h"
#include "ir/region.h"
#include "passes/magnitude.h"
#include "passes/passes.h"
#include "passes/siblings.h"
#include "passes/sparse_weights.h"
#include "reference/evaluate.h"

namespace burnish {
namespace {

/// Each reader adds up a row's partial sums for itself.
constexpr int64_t kMostPartialSums = 64;
/// So few are faster on a kernel that makes no sums.
constexpr int64_t kFewRows = 16;
/// It must stay a normal f32 beside sums that have headroom.
constexpr double kLeastEpsilon = 1e-30;

struct Norm {
  Value input;
  /// Before the gain.
  Value normalized;
  double epsilon = 0;
  bool centres = false;
  std::optional<Value> gain;
  std::optional<Value> shift;
  /// Of the input's headroom.
  int64_t exponent = 0;
};

/// Whether it is its operand's rows, in another float type or grouping.
bool keeps_rows(Value value) {
  if (const auto* narrow = value.as<Narrow>()) return narrow->exponent == 0;
  if (is_float_cast(value)) return true;
  return value.as<Reshape>() != nullptr && value.rank() > 0 && value.operand(0).rank() > 0 &&
         value.dim(-1) == value.operand(0).dim(-1);
}

Value before_casts(Value value) {
  while (is_float_cast(value)) value = value.operand(0);
  return value;
}

Value same_rows(Value value) {
  while (keeps_rows(value)) value = value.operand(0);
  return value;
}

/// x, if `value` has the mean of each of its rows.
std::optional<Value> averaged_by(Value value) {
  const auto scaled = as_scaled(before_casts(value), [](double factor) { return factor > 0; });
  const auto* sum = scaled ? scaled->first.as<Reduce>() : nullptr;
  if (sum == nullptr || sum->fn != Fn::add || sum->axes != Axes{value.rank() - 1})
    return std::nullopt;
  const Value x = scaled->first.operand(0);
  const auto count = static_cast<double>(x.dim(-1).constant().value_or(0));
  return std::abs((scaled->second * count) - 1) < 1e-6 ? std::optional(before_casts(x))
                                                       : std::nullopt;
}

/// The norm, if `value` is `rows` over `root`.
std::optional<Norm> match_quotient(Value value, Value rows, Value root) {
  rows = before_casts(rows);
  root = before_casts(root);
  if (!root.is(Fn::sqrt)) return std::nullopt;
  for (const auto& [variance, added] : operand_orders(before_casts(root.operand(0)), Fn::add)) {
    const auto epsilon = splat_of(added);
    const auto square = epsilon >= kLeastEpsilon ? averaged_by(variance) : std::nullopt;
    const auto is_rows = [&](Value factor) { return before_casts(factor) == rows; };
    if (!square || !square->is(Fn::mul) ||
        !std::ranges::all_of(square->instruction().operands, is_rows))
      continue;
    const bool centres = rows.is(Fn::sub) && averaged_by(before_broadcast(rows.operand(1))) ==
                                                 before_casts(rows.operand(0));
    return Norm{centres ? before_casts(rows.operand(0)) : rows, value, *epsilon, centres};
  }
  return std::nullopt;
}

std::optional<Norm> match_normalized(Value value) {
  if (value.is(Fn::div))
    return match_quotient(value, value.operand(0), before_broadcast(value.operand(1)));
  for (const auto& [rows, spread] : operand_orders(value, Fn::mul)) {
    const Value factor = before_casts(before_broadcast(spread));
    if (factor.is(Fn::div) && splat_of(factor.operand(0)) == 1)
      return match_quotient(value, rows, factor.operand(1));
  }
  return std::nullopt;
}

/// The constant that `value` applies to each column, if it does. It then becomes the other operand.
std::optional<Value> take_by_column(Value& value, Fn fn) {
  for (const auto& [x, other] : operand_orders(value, fn)) {
    if (!is_constant_by_column(other)) continue;
    value = same_rows(x);
    return other;
  }
  return std::nullopt;
}

std::optional<Norm> match_norm(Value value) {
  const auto shift = take_by_column(value, Fn::add);
  const auto gain = take_by_column(value, Fn::mul);
  auto norm = match_normalized(value);
  if (norm) norm->gain = gain, norm->shift = shift;
  return norm;
}

bool is_narrow_product(Value value) {
  return value.as<MatMul>() != nullptr && value.rank() == 2 && value.element() == DataType::f32 &&
         size_of(value.operand(0).element()) == 2 && value.operand(0).dim(1).is_constant() &&
         value.operand(0).dim(1).divisible_by(8);
}

/// Whether fusion will put `x` in the epilogue of a product, which is the last that it needs.
bool follows_product(Value x) {
  while (is_elementwise(x.op()) || keeps_rows(x)) {
    x = std::ranges::max(x.instruction().operands, {}, [](Value operand) {
      return operand.as<Broadcast>() != nullptr ? -1 : operand.instruction().id;
    });
  }
  return is_narrow_product(x);
}

/// Nothing unless they are stored as they stand.
std::optional<double> largest_weight(Value weights) {
  if (const auto* constant = weights.as<Constant>()) {
    const Tensor& tensor = constant->value;
    if (tensor.type() == DataType::f32) return largest_finite(tensor);
    if (!is_float(tensor.type()) || size_of(tensor.type()) != 2) return std::nullopt;
    uint16_t bits = 0;
    for (int64_t i = 0; i < tensor.count(); ++i) {
      uint16_t element = 0;
      std::memcpy(&element, tensor.bytes().data() + (2 * i), 2);
      bits = std::max<uint16_t>(bits, element & INT16_MAX);
    }
    return load_scalar(tensor.type(), &bits, 0).f;
  }
  if (!is_view(weights.op()) && !is_any<Concat>(weights.op()) && !keeps_rows(weights))
    return std::nullopt;
  double largest = 0;
  for (const Value part : weights.instruction().operands) {
    const auto own = largest_weight(part);
    if (!own) return std::nullopt;
    largest = std::max(largest, *own);
  }
  return largest;
}

/// Whether the product's weights, times the gain, are as exact in their type as they were alone.
bool can_take_gain(Value product, const Tensor& gain) {
  // Typical weights lie well below the largest.
  constexpr double kLeastLargest = 16 * kSmallestHalf;
  const auto largest = largest_weight(product.operand(1));
  if (!largest || product.operand(1).element() == DataType::bf16) return largest.has_value();
  double highest = 0;
  double squares = 0;
  for (int64_t i = 0; i < gain.count(); ++i) {
    highest = std::max(highest, std::abs(gain.number(i)));
    squares += gain.number(i) * gain.number(i);
  }
  const double typical = std::sqrt(squares / static_cast<double>(gain.count()));
  return *largest * typical >= kLeastLargest && 2 * *largest * highest <= kLargestHalf;
}

struct NormReaders {
  std::vector<Value> products;
  /// A sum, whose kernel can repeat the norm's work.
  std::optional<Value> residual;
};

/// There are none if the norm's result has others too, for which it would need its kernel anyway.
NormReaders readers_of(Value result, Users& users) {
  NormReaders readers;
  const auto pairs_columns = [](Value user) {
    return user.as<Slice>() != nullptr && user.as<Slice>()->steps.back() != 1;
  };
  for (std::vector<Value> open{result}; !open.empty();) {
    const Value value = open.back();
    open.pop_back();
    for (const Value user : users[value]) {
      if (keeps_rows(user)) {
        open.push_back(user);
      } else if (is_narrow_product(user) && user.operand(0) == value &&
                 std::ranges::none_of(users[user], pairs_columns)) {
        readers.products.push_back(user);
      } else if (user.is(Fn::add) && !readers.residual) {
        readers.residual = user;
      } else {
        return {};
      }
    }
  }
  return readers;
}

/// (x + bias) + (y + shift) as (x + y) + (bias + shift), which spares an epilogue's registers.
std::optional<Value> with_one_bias(Value sum, Builder& b) {
  Value x = sum.operand(0);
  Value y = sum.operand(1);
  const auto bias = take_by_column(x, Fn::add);
  const auto shift = take_by_column(y, Fn::add);
  if (!bias || !shift || sum.element() != DataType::f32) return std::nullopt;
  const auto term = [&](Value rows) { return Expr(b, rows).widened().reshaped(sum.shape()); };
  return term(x) + term(y) + b.add(*bias, *shift);
}

bool is_worth_folding(const Norm& norm) {
  const int64_t width = norm.input.dim(-1).constant_term();
  const int64_t runs = width / kSummedRun;
  return width % kSummedRun == 0 && runs > 1 && runs * (norm.centres ? 2 : 1) <= kMostPartialSums &&
         element_count(norm.input.shape()).opt() > kFewRows * width &&
         follows_product(norm.input) && !is_pinned_wide(norm.input) &&
         !is_pinned_wide(norm.normalized);
}

/// In two stages, of which the first joins the product that makes the rows.
Expr mean_of_each(const Expr& rows) {
  const int64_t width = rows.dim(-1).constant_term();
  const Shape leading = dims_between(rows, 0, rows.rank() - 1);
  const Expr runs = rows.reshaped({element_count(leading), width / kSummedRun, kSummedRun});
  Builder& b = rows.builder();
  const Expr total(b, b.emit(Reduce{Fn::add, {1}, true}, {runs.sum({2})}));
  return (total * (1 / static_cast<double>(width))).reshaped(joined(leading, {1}));
}

/// Of the norm's input as a product reads it: times 2^-exponent.
struct Statistics {
  std::optional<Expr> mean;
  Expr factor;
};

Statistics statistics_of(const Norm& norm, Rewriter& b) {
  // Below this share of the mean square, a variance is only rounding errors, and 16 bits cannot
  // tell the row from a constant one. The factor would magnify those of the weights, so it fades.
  constexpr double kLeastVariance = 0x1p-21;
  const double unit = std::exp2(-norm.exponent);
  const double epsilon = norm.epsilon * unit * unit;
  const Expr x = Expr(b, b.copy_of(norm.input)).widened() * unit;
  // The tuner makes up sums of either sign.
  const Expr square = mean_of_each(x * x).apply(Fn::abs);
  if (!norm.centres) return {std::nullopt, 1 / (square + epsilon).apply(Fn::sqrt)};
  const Expr mean = mean_of_each(x);
  const Expr variance = (square - mean * mean).at_least(0);
  const Expr least = (square * kLeastVariance).at_least(std::numeric_limits<float>::min());
  return {mean, 1 / ((variance + epsilon).apply(Fn::sqrt) / (variance / least - 1).clamped(0, 1))};
}

Expr normalized_anew(const Norm& norm, Rewriter& b) {
  const auto [mean, factor] = statistics_of(norm, b);
  const double unit = std::exp2(-norm.exponent);
  const Expr x = Expr(b, b.copy_of(norm.input)).widened();
  return (mean ? x - *mean * (1 / unit) : x) * (factor * unit);
}

class NormFolder {
 public:
  NormFolder(Module& module, const PassOptions& options) : module_(module), options_(options) {}

  void run() {
    Users users = users_in(module_.body);
    for (const auto& instruction : module_.body.instructions) {
      const Value value(instruction.get());
      if (!instruction->types.empty() && is_narrow_product(value))
        consider(same_rows(value.operand(0)), users);
    }
    if (norms_.empty()) return;
    rewrite(module_, [&](Value value, Rewriter& b) -> std::optional<Value> {
      if (const auto norm = norms_.find(b.original()); norm != norms_.end())
        return normalized_anew(norm->second, b).to(value.element());
      const auto reader = readers_.find(b.original());
      if (reader == readers_.end())
        return residuals_.contains(b.original()) ? with_one_bias(value, b) : std::nullopt;
      return folded(reader->second.first, reader->second.second, b)
          .reshaped(value.shape())
          .to(value.element());
    });
  }

 private:
  void consider(Value result, Users& users) {
    auto norm = seen_.insert(result).second ? match_norm(result) : std::nullopt;
    if (!norm || !is_worth_folding(*norm)) return;
    const auto [products, residual] = readers_of(result, users);
    const auto gain = known_gain(*norm);
    const auto suits = [&](Value product) {
      return gain && may_narrow(norm->input, product.operand(0).element()) &&
             can_take_gain(product, *gain) && !(norm->centres && should_stay_sparse(product));
    };
    if (products.empty() || !std::ranges::all_of(products, suits)) return;
    if (norm->input.element() == DataType::f32 && scaled_.contains(norm->input))
      norm->exponent = kHeadroomBits;
    norms_.emplace(norm->normalized, *norm);
    if (residual) residuals_.insert(*residual);
    for (const Value product : products) {
      const BiasedProduct biased = with_bias(product, users);
      readers_.emplace(biased.end, std::pair(biased, *norm));
    }
  }

  /// Centred weights have no zeros left. With few rows, the norm's launch costs more than they
  /// gain.
  bool should_stay_sparse(Value product) {
    constexpr int64_t kLeastSparseRows = 2048;
    Builder b(module_, reference::evaluate);
    return options_.sparse_weights && options_.device.sparse_products &&
           product.dim(0).opt() >= kLeastSparseRows && has_sparse_weights(product, b);
  }

  std::optional<Tensor> known_gain(const Norm& norm) {
    if (!norm.gain) return Tensor::scalar(DataType::f32, {.f = 1});
    return Builder(module_, reference::evaluate).known(before_broadcast(*norm.gain));
  }

  /// Whether `x` would be stored in that type anyway.
  bool may_narrow(Value x, DataType narrow) {
    // No magnitude that matters here comes from a matrix.
    constexpr int64_t kLongestVector = 1 << 16;
    if (x.element() == narrow) return true;
    if (x.element() != DataType::f32 || !options_.narrow || options_.narrow->type != narrow)
      return false;
    if (!magnitudes_) {
      magnitudes_.emplace(module_, *options_.narrow, kLongestVector);
      scaled_ = scaled_values(module_, narrow);
    }
    const Magnitude& magnitude = (*magnitudes_)[x];
    return fits(magnitude.nominal, narrow) && magnitude.worst <= kLargestHalf &&
           !options_.narrow->overflowed_in(blamed_for_overflow(x, nullptr));
  }

  Expr folded(const BiasedProduct& reader, const Norm& norm, Rewriter& b) const {
    const DataType narrow = reader.product.operand(0).element();
    const Size rows = reader.product.dim(0);
    const Size width = norm.input.dim(-1);
    const auto column = [&](Value by_column) {
      return Expr(b, b.copy_of(before_broadcast(by_column))).widened().along(0, 2);
    };
    const Value given = reader.product.operand(1);
    const bool is_rounded = given.as<Narrow>() != nullptr ||
                            (is_implied_cast(given) && given.operand(0).element() == DataType::f32);
    const Expr weights = Expr(b, b.copy_of(is_rounded ? given.operand(0) : given)).widened();
    Expr scaled = norm.gain ? weights * column(*norm.gain) : weights;
    if (norm.centres) scaled = scaled - scaled.mean({0});

    const Value x = b.copy_of(norm.input);
    const Value left = x.element() == narrow ? x : narrowed(x, narrow, norm.exponent, b);
    const Expr factor = statistics_of(norm, b).factor.reshaped({rows, 1});
    const Origin last = b.origin();
    b.set_origin(reader.product.instruction().origin);
    const Expr sums = b.matmul(b.reshape(left, {rows, width}), scaled.to(narrow)) * factor;
    b.set_origin(last);
    if (!norm.shift) return reader.bias ? sums + bias_vector(reader, b) : sums;
    const Expr shift = (weights * column(*norm.shift)).sum({0});
    return sums + (reader.bias ? shift + bias_vector(reader, b) : shift);
  }

  Module& module_;
  const PassOptions& options_;
  std::optional<Magnitudes> magnitudes_;
  std::unordered_set<Value> scaled_;
  std::unordered_set<Value> seen_;
  std::unordered_set<Value> residuals_;
  /// By their `normalized`, which norms with different gains may share.
  std::unordered_map<Value, Norm> norms_;
  /// By their `end`: the products, each with its norm.
  std::unordered_map<Value, std::pair<BiasedProduct, Norm>> readers_;
};

}  // namespace

void fold_norms(Module& module, const PassOptions& options) {
  // A decoder's steps have few rows, whatever sizes the passes are run for.
  if (!has_caches(module)) NormFolder(module, options).run();
}

}  // namespace burnish
