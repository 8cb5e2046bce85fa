// Products and lookups read quantized weights as they lie, so that no widened copy is kept. With
// `weight_bits`, float weights are quantized first.
#include <algorithm>

#include "ir/quantized_forms.h"
#include "passes/block_weights.h"
#include "passes/magnitude.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"
#include "support/log.h"

namespace burnish {
namespace {

/// A narrower matrix is cheap anyway, and may decide much, as a router among experts does.
constexpr int64_t kLeastQuantizedSide = 32;

bool is_fixed_matrix(Value value, int64_t least_side = 1) {
  return value.rank() == 2 && std::ranges::all_of(value.shape(), [&](const Size& side) {
           return side.constant().value_or(0) >= least_side;
         });
}

bool is_float_product(Value value) {
  return value.as<MatMul>() != nullptr && value.element() == DataType::f32 &&
         size_of(value.operand(0).element()) > 1 && is_fixed_matrix(value.operand(1));
}

/// Looks through the conversions that only suit a value to a product.
Value before_conversion(Value value) {
  const auto* narrow = value.as<Narrow>();
  const bool converts = narrow != nullptr
                            ? narrow->exponent == 0
                            : value.as<Cast>() != nullptr && is_float(value.operand(0).element());
  return converts ? before_conversion(value.operand(0)) : value;
}

/// Whether it is the model's own floats, rather than a formula such as a Fourier basis.
bool is_trained(Value value) {
  value = before_conversion(value);
  if (value.as<Constant>() != nullptr) return is_float(value.element());
  return is_any<Reshape, Transpose, Slice, Concat>(value.op()) && !uses_symbols(value.op()) &&
         std::ranges::all_of(value.instruction().operands, is_trained);
}

/// Whether a Cast node of the model's rounds weights that are then used in f32.
bool is_rounded_on_purpose(Value weights) {
  for (Value x = weights; is_view(x.op()) || is_any<Cast>(x.op()); x = x.operand(0)) {
    if (is_any<Cast>(x.op()) && size_of(x.element()) == 2 && !is_implied_cast(x))
      return weights.element() == DataType::f32;
  }
  return false;
}

/// Gives the scales the 16-bit `type` of the data. False if that lacks the range.
bool narrow_scales(BlockWeights& weights, DataType type) {
  const double largest = weights.largest_scale.value_or(kInfinity);
  const bool holds = weights.scales.element() == type ||
                     (fits(largest / 4, type) && fits(largest * (1 << weights.bits), type));
  weights.scales = weights.scales.to(type);
  return holds;
}

class WeightPacker {
 public:
  WeightPacker(const Module& module, const PassOptions& options) : options_(options) {
    for (const Value value : all_values(module)) {
      if (is_float_product(value)) {
        note_product(value);
      } else if (value.as<Gather>() != nullptr && is_fixed_matrix(value.operand(0))) {
        has_work_ |= holds_nibbles(value.operand(0)) || packed_bits(value.operand(0)) != 0;
      }
    }
  }

  void run(Module& module) {
    if (has_work_) {
      rewrite(module, [&](Value value, Rewriter& b) {
        if (value.op().index() != b.original().op().index()) return std::optional<Value>();
        return is_float_product(value)         ? product(value, b)
               : value.as<Gather>() != nullptr ? lookup(value, b)
                                               : std::nullopt;
      });
    }
    if (packed_ > 0)
      log_at(Severity::info, "{} of {} products by weights read them packed", packed_, products_);
    if (options_.weight_bits != 0 && packed_ == 0)
      log_message(Severity::warning, "the model has no matrix product whose weights can be packed");
  }

 private:
  static bool holds_nibbles(Value table) {
    return table.as<Constant>() != nullptr && is_integer(table.element()) &&
           bit_width(table.element()) <= 4;
  }

  bool quantizes(Value product) const {
    const Origin& origin = product.instruction().origin;
    return options_.weight_bits != 0 && !(origin && origin->wide_operands) &&
           is_fixed_matrix(product.operand(1), kLeastQuantizedSide) &&
           is_trained(product.operand(1));
  }

  /// What a product's kernel reads its data as.
  DataType data_type(Value product) const {
    const DataType type = product.operand(0).element();
    return options_.device.multiplies(type) ? type : DataType::f32;
  }

  /// bf16 has the range of f32, and codes are found for the scale as it is rounded.
  DataType scale_type(Value product) const {
    return data_type(product) == DataType::f16 ? DataType::f16 : DataType::bf16;
  }

  void note_product(Value product) {
    const Value weights = before_conversion(product.operand(1));
    const bool is_packable = quantizes(product) || packed_bits(weights) != 0;
    has_work_ |= is_packable;
    if (is_packable || is_constant(weights)) ++products_;
    if (quantizes(product) && weights.as<Transpose>() != nullptr)
      tied_tables_.emplace(before_conversion(weights.operand(0)), scale_type(product));
  }

  std::optional<BlockWeights> weights_of(Value product, Rewriter& b) const {
    const Value matrix = product.operand(1);
    if (quantizes(b.original())) {
      const Value rows = before_conversion(b.transpose_matrix(before_conversion(matrix)));
      return quantize_in_blocks({b, rows}, options_.weight_bits, scale_type(product));
    }
    // A layer between Q/DQ nodes is meant for many rows, where plain weights are faster.
    const Value data = before_conversion(without_views(before_conversion(product.operand(0))));
    if (is_rounded_on_purpose(matrix) ||
        (dequantizing_cast_behind(data) && packed_bits(matrix) == 8))
      return std::nullopt;
    auto weights = match_block_weights(matrix, 0, b);
    const DataType type = data_type(product);
    return weights && (type == DataType::f32 || narrow_scales(*weights, type)) ? weights
                                                                               : std::nullopt;
  }

  std::optional<Value> product(Value value, Rewriter& b) {
    const auto weights = weights_of(value, b);
    if (!weights) return std::nullopt;
    ++packed_;
    const Origin& origin = b.origin();
    const bool allows_coarse =
        origin && !origin->wide_operands && (origin->coarse || quantizes(b.original()));
    const PackedMatMul op{weights->bits, allows_coarse && options_.tf32};
    std::vector<Value> operands = packed_operands(*weights);
    const Expr x = Expr(b, value.operand(0)).to(data_type(value));
    const Size depth = operands[0].dim(1) * op.codes_per_byte();
    operands.insert(operands.begin(), x.padded(1, 0, depth - x.dim(1), 0));
    return b.emit(op, std::move(operands));
  }

  std::optional<Value> lookup(Value value, Rewriter& b) const {
    const Value table = value.operand(0);
    if (!is_fixed_matrix(table)) return std::nullopt;
    if (holds_nibbles(table)) return gather_nibbles(value, b);
    std::optional<BlockWeights> weights;
    // The builder finds that it has made the same for the product, so the two share one copy.
    if (const auto tied = tied_tables_.find(before_conversion(b.original().operand(0)));
        tied != tied_tables_.end() && !(b.origin() && b.origin()->wide_operands)) {
      weights =
          quantize_in_blocks({b, before_conversion(table)}, options_.weight_bits, tied->second);
    } else if (!is_rounded_on_purpose(table)) {
      weights = match_block_weights(table, 1, b);
    }
    if (!weights) return std::nullopt;
    return b.cast(gather_packed(value, weights->bits, packed_operands(*weights), b),
                  value.element());
  }

  const PassOptions& options_;
  /// In the old graph: the matrices whose transposes are quantized, and the type of their scales.
  std::unordered_map<Value, DataType> tied_tables_;
  bool has_work_ = false;
  int products_ = 0;
  int packed_ = 0;
};

}  // namespace

void pack_weights(Module& module, const PassOptions& options) {
  WeightPacker(module, options).run(module);
}

}  // namespace burnish
