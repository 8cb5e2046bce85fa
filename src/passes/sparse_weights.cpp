// Weights are formulas that the device works out at load. So their zeros are traced back to the
// model's own constants, through the work that keeps a zero as it is.
#include "passes/sparse_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ir/quantized_forms.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "reference/evaluate.h"
#include "support/log.h"

namespace burnish {
namespace {

constexpr int64_t kSparseGroup = 4;

template <class Bits>
bool has_sparse_groups(const Tensor& tensor, int64_t stride) {
  // A float's zero may have a sign.
  const auto magnitude = static_cast<Bits>(~0ULL) >> (is_float(tensor.type()) ? 1 : 0);
  const char* const bytes = tensor.bytes().data();
  for (int64_t first = 0; first < tensor.count(); first += kSparseGroup * stride) {
    bool is_dense = false;
    for (int64_t at = first; at < first + stride; ++at) {
      int used = 0;
      for (int64_t i = 0; i < kSparseGroup; ++i) {
        Bits bits = 0;
        std::memcpy(&bits, bytes + ((at + (i * stride)) * sizeof(Bits)), sizeof(Bits));
        used += (bits & magnitude) != 0 ? 1 : 0;
      }
      is_dense |= used > 2;
    }
    if (is_dense) return false;
  }
  return true;
}

bool has_plain_zeros(DataType type) {
  using enum DataType;
  return type == f32 || type == f16 || type == bf16 || type == i8;
}

/// The axis along which neighbours lie `stride` apart, if it has whole groups.
std::optional<int64_t> axis_of_groups(const Dims& dims, int64_t stride) {
  const Dims strides = strides_of(dims);
  for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
    if (strides[axis] == stride && dims[axis] % kSparseGroup == 0) return axis;
  }
  return std::nullopt;
}

/// The operand of elementwise work that is 0 wherever the result must be.
std::vector<Value> sources_of_zeros(Value value, Builder& b) {
  if (const auto quantizer = match_quantizer(value); quantizer && quantizer->zero_point == 0)
    return {quantizer->scaled};
  if (is_any<Cast, Narrow, Stored>(value.op())) return {value.operand(0)};
  constexpr std::pair<Fn, bool (*)(double)> kKeepZeros[] = {
      {Fn::mul, [](double factor) { return std::isfinite(factor); }},
      {Fn::div, [](double divisor) { return std::abs(divisor) > 0; }},
      {Fn::sub, [](double zero_point) { return zero_point == 0; }}};
  std::vector<Value> sources;
  for (const auto& [fn, keeps_zeros] : kKeepZeros) {
    for (const auto& [x, other] : operand_orders(value, fn)) {
      if (x.as<Broadcast>() == nullptr && known_throughout(other, b, keeps_zeros))
        sources.push_back(x);
    }
  }
  return sources;
}

/// Of groups whose terms lie `stride` apart in row-major order, which a reshape does not change.
bool is_sparse(Value value, int64_t stride, Builder& b) {
  const auto dims = static_dims(value.shape());
  if (!dims || !has_plain_zeros(value.element()) || count_of(*dims) == 0 ||
      count_of(*dims) % (kSparseGroup * stride) != 0 || uses_symbols(value.op()))
    return false;
  if (const auto* constant = value.as<Constant>()) {
    const size_t size = size_of(value.element());
    return size == 4   ? has_sparse_groups<uint32_t>(constant->value, stride)
           : size == 2 ? has_sparse_groups<uint16_t>(constant->value, stride)
                       : has_sparse_groups<uint8_t>(constant->value, stride);
  }
  const auto is_same = [&](Value source) { return is_sparse(source, stride, b); };
  if (value.as<Reshape>() != nullptr) return is_same(value.operand(0));
  if (!is_any<Transpose, Slice, Concat>(value.op()))
    return std::ranges::any_of(sources_of_zeros(value, b), is_same);

  auto axis = axis_of_groups(*dims, stride);
  if (!axis) return false;
  if (const auto* transpose = value.as<Transpose>()) axis = transpose->perm[*axis];
  if (const auto* slice = value.as<Slice>();
      slice != nullptr &&
      (slice->steps[*axis] != 1 || !slice->starts[*axis].divisible_by(kSparseGroup)))
    return false;
  return std::ranges::all_of(value.instruction().operands, [&](Value part) {
    const auto own = static_dims(part.shape());
    return own && part.dim(*axis).divisible_by(kSparseGroup) &&
           is_sparse(part, strides_of(*own)[*axis], b);
  });
}

bool is_product_by_weights(Value value) {
  const auto* conv = value.as<Conv>();
  return (conv != nullptr ? conv->groups == 1
                          : value.as<MatMul>() != nullptr && value.rank() == 2) &&
         is_constant(value.operand(1));
}

}  // namespace

bool has_sparse_weights(Value product, Builder& b) {
  if (!is_product_by_weights(product)) return false;
  const Value weights = product.operand(1);
  const auto dims = static_dims(weights.shape());
  const size_t depth = product.as<Conv>() != nullptr ? weights.rank() - 1 : 0;
  return dims && (*dims)[depth] % kSparseGroup == 0 && count_of(*dims) > 0 &&
         is_sparse(weights, strides_of(*dims)[depth], b);
}

void mark_sparse_weights(Module& module) {
  Builder b(module, reference::evaluate);
  int products = 0;
  int marked = 0;
  for (const Value value : all_values(module)) {
    if (!is_product_by_weights(value)) continue;
    ++products;
    if (!has_sparse_weights(value, b)) continue;
    ++marked;
    const_cast<Instruction&>(value.instruction()).sparse = true;
  }
  log_at(Severity::info, "{} of {} matrix layers have 2:4 weights", marked, products);
}

}  // namespace burnish
