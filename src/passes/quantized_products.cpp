// A product of dequantized operands becomes a product of their 8-bit data, which is then scaled.
#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "ir/quantized_forms.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"
#include "support/bytes.h"
#include "support/log.h"

namespace burnish {
namespace {

constexpr int kLongestChain = 16;
// Beyond this, a sum could leave i32.
constexpr int64_t kDeepestSum = 1 << 16;
constexpr int64_t kUnsignedShift = 128;
// Without tensor cores, bytes are multiplied a word at a time.
constexpr int64_t kWordTerms = 4;

/// (data - zero_point) * scale, all of one shape. The zero point is i32 and the scale f32.
struct Quantized {
  Value data;
  Value zero_point;
  Value scale;
};

bool is_parameter_like(Value value) {
  return value.as<Broadcast>() != nullptr || is_constant(value);
}

std::optional<Quantized> match_quantized(Value value, Builder& b, int depth = 0) {
  if (depth > kLongestChain || value.instruction().operands.empty()) return std::nullopt;
  const auto inner = [&] { return match_quantized(value.operand(0), b, depth + 1); };
  if (value.as<Cast>() != nullptr) {
    const Value x = value.operand(0);
    const bool exact = is_float(value.element())
                           ? size_of(value.element()) > 1
                           : value.element() == DataType::i32 && is_integer(x.element());
    if (!exact) return std::nullopt;
    if (bit_width(x.element()) > 8) return is_float(x.element()) ? inner() : std::nullopt;
    if (x.element() == DataType::boolean) return std::nullopt;
    return Quantized{x, b.broadcast_to(b.scalar(DataType::i32, 0), x.shape()),
                     b.broadcast_to(b.scalar(DataType::f32, 1), x.shape())};
  }
  if (is_view(value.op())) {
    const auto x = inner();
    if (!x) return std::nullopt;
    const auto view = [&](Value part) { return b.emit(value.op(), {part}); };
    return Quantized{view(x->data), view(x->zero_point), view(x->scale)};
  }
  const bool scales = is_float(value.element()) && (value.is(Fn::mul) || value.is(Fn::div));
  const bool shifts = value.is(Fn::sub) && value.operand(0).as<Cast>() != nullptr &&
                      bit_width(value.operand(0).operand(0).element()) <= 8;
  if ((!scales && !shifts) || !is_parameter_like(value.operand(1))) return std::nullopt;
  auto x = inner();
  if (!x) return std::nullopt;
  if (scales) {
    x->scale = b.emit(value.op(), {x->scale, b.cast(value.operand(1), DataType::f32)});
    return x;
  }
  const DataType type = x->data.element();
  if (!is_integer(type) || !is_zero_point(value.operand(1), type, b)) return std::nullopt;
  x->zero_point = b.cast(value.operand(1), DataType::i32);
  return x;
}

/// The same values with data of `type`, if that and their own are i8 and u8.
Quantized with_data_as(DataType type, Quantized x, Builder& b) {
  if (x.data.element() != (type == DataType::i8 ? DataType::u8 : DataType::i8)) return x;
  const Value shift =
      b.scalar(DataType::i32, type == DataType::i8 ? kUnsignedShift : -kUnsignedShift);
  return {b.cast(b.sub(b.cast(x.data, DataType::i32), shift), type), b.sub(x.zero_point, shift),
          x.scale};
}

bool is_symmetric(const Quantized& x, Builder& b) {
  return known_throughout(x.zero_point, b, [](double zero) { return zero == 0; });
}

/// The axes of an operand along which one scale must hold.
Axes shared_axes(Value product, int side) {
  const int64_t rank = product.rank();
  if (product.as<MatMul>() != nullptr) return {rank - 1 - side};
  return axes_between(side, rank);
}

/// Its float form is no option, so it is worth the sums over rows that a second zero point needs.
bool is_integer_matmul(Value product) {
  return product.as<MatMul>() != nullptr && is_integer(product.element());
}

/// How many more channels would fill a plain convolution's last word, as for an image's three.
int64_t missing_channels(Value product) {
  const auto* conv = product.as<Conv>();
  const int64_t channels = product.operand(1).dim(-1).constant().value_or(0);
  if (conv == nullptr || conv->groups != 1 || channels == 1) return 0;
  return (ceil_div(channels, kWordTerms) * kWordTerms) - channels;
}

/// Empty if the product can be taken in 8 bits.
std::string obstacle(Value product, const std::array<std::optional<Quantized>, 2>& operands,
                     const Capabilities& device, Builder& b) {
  if (product.as<Attention>() != nullptr) return "fused attention is faster in 16 bits";
  if (product.element() == DataType::f64) return "it is in fp64";
  if (b.origin() && b.origin()->wide_operands) return "its precision is set to fp32";
  if (!operands[0] && !operands[1]) return "its operands are not quantized";
  for (const int side : {0, 1}) {
    const char* which = side == 0 ? "first" : "second";
    const auto& x = operands.at(side);
    if (!x) return text("its {} operand is not quantized, or is a tiny constant", which);
    if (!is_eight_bit(x->data.element()))
      return text("its {} operand is {}", which, name_of(x->data.element()));
    for (const int64_t axis : shared_axes(product, side)) {
      if (before_broadcast(x->scale).dim(axis) != 1 ||
          before_broadcast(x->zero_point).dim(axis) != 1)
        return text("the scale or zero point of its {} operand varies within a sum", which);
    }
    if (side == 1 && !is_symmetric(*x, b) && !is_integer_matmul(product))
      return "its second operand has a zero point";
  }
  if (is_float(operands[0]->data.element()) != is_float(operands[1]->data.element()))
    return "one operand is an integer and the other a float";
  const auto* conv = product.as<Conv>();
  const Value right = product.operand(1);
  const Size depth = right.dim(conv != nullptr ? -1 : -2);
  // Integer operators have no faster form to fall back to.
  if (is_integer(product.element())) return "";
  if (!device.tensor_cores) {
    if (is_float(operands[0]->data.element())) return "the device has no FP8 products";
    if (!depth.divisible_by(kWordTerms) && missing_channels(product) == 0)
      return "it does not sum over a multiple of 4 channels";
  } else if (conv == nullptr && !(depth.is_constant() && depth.divisible_by(16))) {
    return "the length of its sums is not a fixed multiple of 16";
  } else if (conv != nullptr && conv->groups > 1 && depth != 1 && !depth.divisible_by(32)) {
    return "its groups are not a multiple of 32 channels wide";
  }
  const Size terms = conv != nullptr
                         ? element_count(Shape(right.shape().begin() + 1, right.shape().end()))
                         : depth;
  return terms.range().max > kDeepestSum ? "its sums could overflow 32 bits" : "";
}

Value eight_bit_product(Value product, const Quantized& left, const Quantized& right,
                        const Capabilities& device, Builder& b) {
  const auto* conv = product.as<Conv>();
  // A convolution's filter has its output channels first, and its result has them last.
  const auto by_column = [&](Value x) { return conv != nullptr ? b.reshape(x, {x.dim(0)}) : x; };
  const Value zero = before_broadcast(left.zero_point);
  const bool symmetric = is_symmetric(left, b);
  Op op = product.op();
  Value data = left.data;
  Value weights = right.data;
  const int64_t missing = device.tensor_cores ? 0 : missing_channels(product);
  if (conv != nullptr && (!symmetric || missing > 0)) {
    // Padding stands for a real 0, which is the zero point.
    const auto padded = [&](Value x, const Shape& before, const Shape& after, Value fill) {
      return b.emit(Pad{joined(joined({0}, before), {0}), joined(joined({0}, after), {missing})},
                    {x, b.cast(fill, x.element())});
    };
    const Shape none(conv->strides.size(), 0);
    data = padded(data, conv->pad_before, conv->pad_after, b.reshape(zero, {}));
    if (missing > 0) weights = padded(weights, none, none, b.scalar(DataType::i32, 0));
    op = Conv{conv->strides, conv->dilations, none, none, conv->groups};
  }
  Value sums = b.emit(op, {data, weights});
  if (!symmetric) {
    const Value totals =
        b.reduce(Fn::add, b.cast(right.data, DataType::i32), shared_axes(product, 1));
    sums = b.sub(sums, b.mul(zero, by_column(totals)));
  }
  if (!is_symmetric(right, b)) {
    const Value centred = b.sub(b.cast(left.data, DataType::i32), left.zero_point);
    const Value totals = b.reduce(Fn::add, centred, shared_axes(product, 0));
    sums = b.sub(sums, b.mul(totals, before_broadcast(right.zero_point)));
  }
  if (is_integer(product.element())) return sums;
  const Value scale = b.mul(before_broadcast(left.scale), by_column(before_broadcast(right.scale)));
  return b.mul(b.cast(sums, DataType::f32), scale);
}

/// The product that `value` is elementwise work on, if any.
const Instruction* product_behind(Value value) {
  for (int depth = 0; depth < kLongestChain && !is_matrix_work(value.op()); ++depth) {
    if (!is_elementwise(value.op()) && !is_view(value.op())) return nullptr;
    value = value.operand(0);
  }
  return is_matrix_work(value.op()) ? &value.instruction() : nullptr;
}

// A sum of two branches is fused into the later one, and the earlier one is stored. So the branch
// that is quantized should come first.
void put_quantized_branches_first(Block& block) {
  auto& all = block.instructions;
  for (auto sum = all.begin(); sum != all.end(); ++sum) {
    for (const auto& body : (*sum)->blocks) put_quantized_branches_first(*body);
    for (const auto& [skip, other] : operand_orders(Value(sum->get()), Fn::add)) {
      const Instruction* product =
          dequantizing_cast_behind(skip) && !dequantizing_cast_behind(other) ? product_behind(other)
                                                                             : nullptr;
      if (product == nullptr) continue;
      const auto first =
          std::find_if(all.begin(), sum, [&](const auto& each) { return each.get() == product; });
      const bool binds_sizes = std::any_of(
          first, sum, [](const auto& each) { return is_any<Check, ReadSize, If, Loop>(each->op); });
      if (binds_sizes) continue;
      std::unordered_set<const Instruction*> needed{&skip.instruction()};
      for (auto at = sum; at != first;) {
        if (!needed.contains((--at)->get())) continue;
        for (const Value operand : (*at)->operands) needed.insert(&operand.instruction());
      }
      std::stable_partition(first, sum,
                            [&](const auto& each) { return needed.contains(each.get()); });
    }
  }
}

}  // namespace

bool has_quantization(const Module& module) {
  return std::ranges::any_of(all_values(module), [](Value value) {
    if (value.as<Cast>() == nullptr) return false;
    const DataType from = value.operand(0).element();
    return bit_width(from) <= 8 && from != DataType::boolean;
  });
}

void quantize_products(Module& module, const PassOptions& options) {
  int converted = 0;
  bool any_quantized = false;
  std::vector<std::string> reasons;
  std::string_view lacking;
  put_quantized_branches_first(module.body);
  rewrite(module, [&](Value value, Rewriter& b) -> std::optional<Value> {
    if (!is_matrix_work(value.op()) || !is_matrix_work(b.original().op())) return std::nullopt;
    if (value.as<Attention>() != nullptr && is_eight_bit(value.operand(0).element())) {
      any_quantized = true;
      ++converted;
      return std::nullopt;
    }
    std::array operands{match_quantized(value.operand(0), b), match_quantized(value.operand(1), b)};
    any_quantized = any_quantized || operands[1].has_value();
    // A device that lists u8 wants it on the left, and i8 on the right.
    const DataType left = options.device.multiplies(DataType::u8) ? DataType::u8 : DataType::i8;
    if (operands[0]) operands[0] = with_data_as(left, *operands[0], b);
    if (operands[1]) operands[1] = with_data_as(DataType::i8, *operands[1], b);
    std::string reason = options.device.narrow_types.empty()
                             ? "the device computes in fp32"
                             : obstacle(value, operands, options.device, b);
    if (reason.empty() && operands[0] && operands[1]) {
      const bool integers = is_integer(operands[0]->data.element());
      if (is_integer(value.element()) ||
          options.device.multiplies(integers ? DataType::i8 : DataType::f8e4m3)) {
        ++converted;
        return eight_bit_product(value, *operands[0], *operands[1], options.device, b);
      }
      lacking = integers ? "INT8" : "FP8";
      reason = text("there are no {} kernels for this GPU", lacking);
    }
    reasons.push_back(text("{} does not run in 8 bits: {}", describe(b.origin()), reason));
    return std::nullopt;
  });
  if (!any_quantized) return;
  if (!lacking.empty()) {
    log_at(Severity::warning, "there are no {} kernels for this GPU, so a wider type is used",
           lacking);
  }
  log_at(Severity::info, "{} of {} matrix layers run in 8 bits", converted,
         converted + reasons.size());
  for (const std::string& reason : reasons) log_message(Severity::verbose, reason);
}

}  // namespace burnish
