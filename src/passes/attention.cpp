// Finds softmax(scale * q k^T + bias) v in the forms that exporters spell it out in.
#include "ir/quantized_forms.h"
#include "passes/caches.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"

namespace burnish {
namespace {

constexpr int64_t kWidestHead = 256;
constexpr int kLongestScoreChain = 12;

/// scale * product + bias. The bias is f32, and has the shape of the value that was matched.
struct Scores {
  Value product;
  double scale = 1;
  std::optional<Value> bias;
  /// The highest fill that was selected in place of scores, and is now in the bias.
  std::optional<double> fill;
};

// A fill this low swallows any finite score, and still hides it once a bias is added.
constexpr double kSwallows = 10 * Attention::kHiding;

// Casts between floats, and reshapes that only regroup the batch axes, change nothing that matters.
bool keeps_matrices(Value value) {
  if (is_float_cast(value)) return true;
  if (value.as<Reshape>() == nullptr || value.rank() < 2) return false;
  const Value x = value.operand(0);
  return x.rank() >= 2 && x.dim(-1) == value.dim(-1) && x.dim(-2) == value.dim(-2);
}

Value through_regrouping(Value value) {
  while (keeps_matrices(value)) value = value.operand(0);
  return value;
}

bool is_usable_scale(double factor) { return std::abs(factor) > 1e-6 && std::abs(factor) < 1e6; }

std::optional<Scores> match_scores(Value value, Builder& b, int depth = 0);

std::optional<Scores> match_masked_fill(Value value, Builder& b, int depth) {
  for (const int fill : {1, 2}) {
    const double amount = value.is(Fn::select) ? splat_of(value.operand(fill)).value_or(0) : 0;
    auto scores =
        amount <= kSwallows ? match_scores(value.operand(3 - fill), b, depth + 1) : std::nullopt;
    if (!scores) continue;
    scores->fill = std::max(scores->fill.value_or(amount), amount);
    const Value kept = scores->bias.value_or(b.scalar(DataType::f32, 0));
    const Value filler = b.cast(value.operand(fill), DataType::f32);
    scores->bias = b.select(value.operand(0), fill == 1 ? filler : kept, fill == 1 ? kept : filler);
    return scores;
  }
  return std::nullopt;
}

// Cosine attention learns a temperature for each head, which the queries can take.
std::optional<Scores> match_temperature(Value value, Builder& b) {
  for (const Fn fn : {Fn::mul, Fn::div}) {
    for (const auto& [product, factors] : operand_orders(value, fn)) {
      if (product.as<MatMul>() == nullptr || product.operand(0).element() != value.element())
        continue;
      const Value few = before_broadcast(factors);
      if (few.dim(-1) != 1 || !is_constant(few)) continue;
      if (is_pinned_wide(value) || is_pinned_wide(product)) continue;
      return Scores{b.emit(MatMul{}, {b.map(fn, {product.operand(0), few}), product.operand(1)})};
    }
  }
  return std::nullopt;
}

std::optional<Scores> match_scores(Value value, Builder& b, int depth) {
  if (value.as<MatMul>() != nullptr) return Scores{value};
  if (depth > kLongestScoreChain) return std::nullopt;
  if (keeps_matrices(value)) {
    auto scores = match_scores(value.operand(0), b, depth + 1);
    if (scores && scores->bias) scores->bias = b.reshape(*scores->bias, value.shape());
    return scores;
  }
  if (const auto scaled = as_scaled(value, is_usable_scale)) {
    auto scores = match_scores(scaled->first, b, depth + 1);
    if (!scores) return std::nullopt;
    scores->scale *= scaled->second;
    if (scores->bias) scores->bias = b.scale(*scores->bias, scaled->second);
    if (scores->fill) *scores->fill *= scaled->second;
    return scores->fill > kSwallows ? std::nullopt : scores;
  }
  for (const Fn fn : {Fn::add, Fn::sub}) {
    for (const auto& [x, other] : operand_orders(value, fn)) {
      auto scores = match_scores(x, b, depth + 1);
      if (!scores) continue;
      const Value term = b.scale(b.cast(other, DataType::f32), fn == Fn::sub ? -1 : 1);
      scores->bias = scores->bias ? b.add(*scores->bias, term) : term;
      return scores;
    }
  }
  if (auto scores = match_temperature(value, b)) return scores;
  return match_masked_fill(value, b, depth);
}

// Some decoders keep masked scores from reaching -inf. A floor that swallows any score is as good
// under the bias alone.
std::optional<Scores> match_floored_scores(Value value, Builder& b) {
  for (const auto& [x, floor] : operand_orders(through_regrouping(value), Fn::max)) {
    auto scores = splat_of(floor).value_or(0) <= kSwallows ? match_scores(x, b) : std::nullopt;
    if (!scores || !scores->bias) continue;
    const Value floored = b.map(Fn::max, {*scores->bias, b.cast(floor, DataType::f32)});
    scores->bias = b.reshape(floored, value.shape());
    return scores;
  }
  return match_scores(value, b);
}

/// x, if `value` is where(isnan(x), 0, x).
std::optional<Value> before_nan_to_zero(Value value) {
  if (!value.is(Fn::select) || splat_of(value.operand(1)) != 0 || !value.operand(0).is(Fn::bit_not))
    return std::nullopt;
  const Value x = value.operand(2);
  const Value is_number = value.operand(0).operand(0);
  return is_number.is(Fn::equal) && is_number.operand(0) == is_number.operand(1) &&
                 through_regrouping(is_number.operand(0)) == through_regrouping(x)
             ? std::optional(x)
             : std::nullopt;
}

/// The value without the constant factors that lie under its views, which multiply `scale`.
Value unscaled(Value value, double& scale, Builder& b) {
  if (const auto scaled = as_scaled(value, is_usable_scale)) {
    scale *= scaled->second;
    return unscaled(scaled->first, scale, b);
  }
  return is_view(value.op()) ? b.emit(value.op(), {unscaled(value.operand(0), scale, b)}) : value;
}

// On a GPU without tensor cores, two plain products are faster for long sequences than our kernel.
bool is_worth_fusing(Value queries, Value values, const PassOptions& options) {
  const int64_t depth = queries.dim(-1).constant().value_or(0);
  const int64_t width = values.dim(-1).constant().value_or(0);
  if (std::min(depth, width) < 1 || std::max(depth, width) > kWidestHead) return false;
  // A CPU's kernel is for f32 alone, and its 8-bit products are faster still.
  if (!options.device.tensor_cores)
    return values.element() == DataType::f32 && !dequantizing_cast_behind(values);
  // Plain products would read all of a cache, whatever part of it is in use.
  if (cache_behind(values)) return true;
  return options.narrow || size_of(queries.element()) == 2 ||
         (options.tf32 && options.device.tf32) ||
         queries.dim(-2).range().max <= Attention::kFewQueries;
}

std::optional<Value> match_attention(Value value, Builder& b, const PassOptions& options) {
  if (value.as<MatMul>() == nullptr || value.element() != DataType::f32) return std::nullopt;
  Value weights = through_regrouping(value.operand(0));
  // The weights never leave the kernel, so a Q/DQ pair need not round them. It must still clip.
  double ceiling = 1;
  if (const auto pair = match_round_trip(weights); pair && options.device.tensor_cores) {
    weights = through_regrouping(pair->exact);
    if (pair->highest + pair->step < 1) ceiling = pair->highest;
  }
  const auto guarded = before_nan_to_zero(weights);
  if (guarded) weights = through_regrouping(*guarded);
  const auto* softmax = weights.as<Softmax>();
  if (softmax == nullptr || softmax->axis != weights.rank() - 1) return std::nullopt;
  const auto scores = match_floored_scores(weights.operand(0), b);
  const Value values = value.operand(1);
  if (!scores || scores->product.operand(0).element() != values.element() ||
      !is_worth_fusing(scores->product.operand(0), values, options)) {
    return std::nullopt;
  }
  if (is_pinned_wide(value) || is_pinned_wide(weights) || is_pinned_wide(scores->product))
    return std::nullopt;
  const auto regrouped = [&](Value matrices) {
    Shape shape = value.shape();
    std::copy(matrices.shape().end() - 2, matrices.shape().end(), shape.end() - 2);
    return b.reshape(matrices, shape);
  };
  Attention op{scores->scale, guarded.has_value(), scores->fill.has_value()};
  op.ceiling = ceiling;
  // Quantized values are small integers, which 16 bits hold exactly. Their scale can wait.
  double factor = 1;
  const Value data = dequantizing_cast_behind(values) ? unscaled(values, factor, b) : values;
  std::vector<Value> operands{
      regrouped(unscaled(scores->product.operand(0), op.scale, b)),
      regrouped(b.transpose_matrix(unscaled(scores->product.operand(1), op.scale, b))), data};
  if (scores->bias && splat_of(*scores->bias) != 0)
    operands.push_back(regrouped(b.broadcast_to(*scores->bias, weights.shape())));
  return b.scale(b.emit(op, std::move(operands)), factor);
}

// Networks that keep their channels first, such as YOLO11, ask for v^T weights^T.
std::optional<Value> match_transposed(Value value, Builder& b, const PassOptions& options) {
  if (value.as<MatMul>() == nullptr || value.operand(1).as<Transpose>() == nullptr ||
      through_regrouping(value.operand(1).operand(0)).as<Softmax>() == nullptr)
    return std::nullopt;
  const Value upright = b.emit(
      MatMul{}, {b.transpose_matrix(value.operand(1)), b.transpose_matrix(value.operand(0))});
  const auto fused = match_attention(upright, b, options);
  return fused ? std::optional(b.transpose_matrix(*fused)) : std::nullopt;
}

}  // namespace

void recognize_attention(Module& module, const PassOptions& options) {
  rewrite_if_any<Softmax>(module, [&](Value value, Rewriter& b) {
    const auto fused = match_attention(value, b, options);
    return fused ? fused : match_transposed(value, b, options);
  });
}

}  // namespace burnish
