// Attention whose queries and keys the model quantizes to FP8 multiplies them as they are.
//
// Its second product stays in 16 bits. A kernel has only weights that are not yet divided by their
// sum, so it could not round them as the model does, and any other rounding would add an error.
#include <algorithm>

#include "ir/quantized_forms.h"
#include "passes/caches.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"

namespace burnish {
namespace {

/// With fewer queries or keys, the one product that can make all three operands gains more.
constexpr int64_t kLeastFp8Tokens = 256;
/// Up to this size a head is bound by its softmax, and not by its products.
constexpr int64_t kShallowHead = 64;
/// Tensor cores keep only some 14 bits of an FP8 sum, so none may be longer.
constexpr int64_t kDeepestFp8Head = 128;

/// The FP8 data that `value` dequantizes, if it does so with one scale. That multiplies `scale`.
std::optional<Value> fp8_data_of(Value value, double& scale, Builder& b) {
  if (value.element() == DataType::f8e4m3) return value;
  // Far from the ends of f32's range, so that the scales of two operands can be joined.
  const auto is_usable = [](double factor) { return factor > 1e-9 && factor < 1e9; };
  if (const auto scaled = as_scaled(value, is_usable)) {
    scale *= scaled->second;
    return fp8_data_of(scaled->first, scale, b);
  }
  const bool widens =
      value.as<Cast>() != nullptr && size_of(value.element()) > 1 && is_float(value.element());
  if (!widens && !is_view(value.op())) return std::nullopt;
  const auto data = fp8_data_of(value.operand(0), scale, b);
  return data && !widens ? std::optional(b.emit(value.op(), {*data})) : data;
}

/// Whether it gains, and `wgmma_attention` is sure to take it: no other fast kernel would.
bool suits_fp8_scores(Value queries, Value keys) {
  constexpr int64_t kMostAxes = 5;
  const Size& depth = queries.dim(-1);
  return depth.divisible_by(16) && depth.opt() > kShallowHead && depth.opt() <= kDeepestFp8Head &&
         queries.rank() <= kMostAxes &&
         std::min(queries.dim(-2).opt(), keys.dim(-2).opt()) >= kLeastFp8Tokens &&
         (keys.dim(-2).range().min > 0 || provably_at_most(queries.dim(-2), keys.dim(-2))) &&
         !cache_behind(keys);
}

}  // namespace

void multiply_scores_in_fp8(Module& module, const PassOptions& options) {
  rewrite_if_any<Attention>(module, [&](Value value, Rewriter& b) -> std::optional<Value> {
    if (value.as<Attention>() == nullptr || is_pinned_wide(value)) return std::nullopt;
    Attention op = *value.as<Attention>();
    std::vector<Value> operands = value.instruction().operands;
    double factor = 1;
    const auto queries = fp8_data_of(operands[0], op.scale, b);
    const auto keys = fp8_data_of(operands[1], op.scale, b);
    const auto values = fp8_data_of(operands[2], factor, b);
    if (!queries || !keys || !values || !suits_fp8_scores(operands[0], operands[1]))
      return std::nullopt;
    operands[0] = *queries;
    operands[1] = *keys;
    Value halves = before_broadcast(operands[2]);
    if (halves.element() == DataType::f32) {
      // The values' scale has then been moved behind the attention, so either type is exact.
      if (factor != 1) return std::nullopt;
      halves = b.cast(halves, options.narrow ? options.narrow->type : DataType::f16);
    }
    // The kernel needs even strides, which the back end asks only of FP8 operands.
    operands[2] = b.broadcast_to(b.emit(Stored{}, {halves}), operands[2].shape());
    return b.emit(op, std::move(operands));
  });
}

}  // namespace burnish
