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
/// Tensor cores keep only some 14 bits of an FP8 sum, so none may be longer.
constexpr int64_t kDeepestFp8Head = 128;

bool is_widened_fp8(Value value) {
  const Value source = without_views(value);
  return is_dequantizing_cast(source) && source.operand(0).element() == DataType::f8e4m3;
}

Value fp8_data_of(Value value, Builder& b) {
  return is_view(value.op()) ? b.emit(value.op(), {fp8_data_of(value.operand(0), b)})
                             : value.operand(0);
}

/// Whether `wgmma_attention` is sure to take it, since no other fast kernel would.
bool suits_fp8_scores(Value queries, Value keys) {
  constexpr int64_t kMostAxes = 5;
  const Size& depth = queries.dim(-1);
  return depth.divisible_by(16) && depth.opt() <= kDeepestFp8Head && queries.rank() <= kMostAxes &&
         std::min(queries.dim(-2).opt(), keys.dim(-2).opt()) >= kLeastFp8Tokens &&
         (keys.dim(-2).range().min > 0 || provably_at_most(queries.dim(-2), keys.dim(-2))) &&
         !cache_behind(keys);
}

}  // namespace

void multiply_scores_in_fp8(Module& module, const PassOptions& options) {
  rewrite_if_any<Attention>(module, [&](Value value, Rewriter& b) -> std::optional<Value> {
    if (value.as<Attention>() == nullptr || is_pinned_wide(value)) return std::nullopt;
    std::vector<Value> operands = value.instruction().operands;
    if (!std::ranges::all_of(std::span(operands).first(3), is_widened_fp8) ||
        !suits_fp8_scores(operands[0], operands[1]))
      return std::nullopt;
    operands[0] = fp8_data_of(operands[0], b);
    operands[1] = fp8_data_of(operands[1], b);
    // Either type holds each value exactly.
    operands[2] = b.cast(operands[2], options.narrow ? options.narrow->type : DataType::f16);
    return b.emit(value.op(), std::move(operands));
  });
}

}  // namespace burnish
