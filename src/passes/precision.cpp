// What --fp16 and --bf16 mean: matrix work takes narrow operands, and the values that are stored
// between such work may be narrow too. All arithmetic, and every sum, stays f32.
#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "ir/composites/recurrence.h"
#include "ir/quantized_forms.h"
#include "passes/caches.h"
#include "passes/magnitude.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"

namespace burnish {
namespace {

size_t narrowed_operands(const Op& op) { return is_any<Attention>(op) ? 3 : 2; }

// A recurrence's kernel rounds each state itself, and reports no overflow.
bool may_take_narrow_operands(const Op& op, DataType narrow) {
  const auto* recurrence = std::get_if<Recurrence>(&op);
  if (recurrence == nullptr) return is_matrix_work(op);
  return narrow == DataType::bf16 || has_bounded_outputs(*recurrence);
}

bool is_step_function(Value value) {
  return (value.as<Map>() != nullptr && has_property(value.as<Map>()->fn, kJumps)) ||
         is_any<ArgSort, Suppress, Bitcast>(value.op()) ||
         (value.as<Cast>() != nullptr && is_integer(value.element()));
}

class StorageChooser {
 public:
  StorageChooser(Module& module, const Narrowing& narrowing, bool fuses_attention)
      : magnitudes_(module, narrowing),
        narrow_(narrowing.type),
        fuses_attention_(fuses_attention),
        scaled_(scaled_values(module, narrow_)) {
    keep(module.body.results);
    for (const Value value : all_values(module)) {
      if (!is_control_flow(value.op())) {
        values_.push_back(value);
        continue;
      }
      keep(value.instruction().operands);
      for (const auto& body : value.instruction().blocks) keep(body->results);
    }
  }

  void run() {
    std::for_each(values_.rbegin(), values_.rend(), [&](Value value) { look_back(value); });
    for (const Value value : values_) {
      if (!may_narrow(value)) continue;
      auto& instruction = const_cast<Instruction&>(value.instruction());
      instruction.storage = narrow_;
      if (is_view(value.op())) {
        instruction.exponent = value.operand(0).instruction().exponent;
      } else if (scaled_.contains(value)) {
        instruction.exponent = kHeadroomBits;
      }
    }
  }

 private:
  void keep(std::span<const Value> values) {
    for (const Value value : values) kept_.insert(without_views(value));
  }

  bool is_narrow_work(Value value) const {
    return (is_matrix_work(value.op()) && is_eight_bit(value.operand(0).element())) ||
           (may_take_narrow_operands(value.op(), narrow_) && value.operand(0).element() == narrow_);
  }

  void look_back(Value value) {
    const std::vector<Value>& operands = value.instruction().operands;
    if (is_any<Cast, Narrow>(value.op()) && value.element() == narrow_)
      rounded_anyway_.insert(without_views(operands[0]));
    if (value.as<Attention>() != nullptr) keep(std::span(operands).subspan(3));
    if (value.as<Recurrence>() != nullptr) keep(std::span(operands).subspan(2));
    if (value.as<RoiAlign>() != nullptr) keep(operands);
    if (const Origin& origin = value.instruction().origin) {
      if (origin->wide_results) kept_.insert(without_views(value));
      if (origin->wide_operands) keep(operands);
    }
    // Quantizing for a product is a rounding like any other, and decides nothing.
    if (const auto quantizer = match_quantizer(value); quantizer && upstream_.contains(value)) {
      for (Value x = value; x != quantizer->scaled; x = x.operand(0)) quantizing_.insert(x);
    }
    const bool tests_range =
        value.element() == DataType::boolean && std::ranges::any_of(operands, [&](Value operand) {
          const double limit = std::abs(splat_of(operand).value_or(0));
          return std::isfinite(limit) && limit > 1 && !fits(limit, narrow_);
        });
    // Fused attention never rounds its scores. Rounding one of 300 would move its weight by 13%.
    const bool reads_scores = !fuses_attention_ && is_exp_of_softmax(value);
    const bool decides = tests_range || reads_scores ||
                         (is_step_function(value) && !quantizing_.contains(value)) ||
                         (decisive_.contains(value) && !is_matrix_work(value.op()));
    for (size_t i = 0; i < operands.size(); ++i) {
      if (is_narrow_work(value) || upstream_.contains(value)) upstream_.insert(operands[i]);
      if (decides && (i > 0 || value.as<Gather>() == nullptr)) decisive_.insert(operands[i]);
    }
  }

  bool may_narrow(Value value) {
    const Op& op = value.op();
    const std::vector<Value>& operands = value.instruction().operands;
    if (is_narrow_work(value) || any_in(operands, downstream_)) downstream_.insert(value);
    const auto* reduce = value.as<Reduce>();
    const bool sums = reduce != nullptr && (reduce->fn == Fn::add || reduce->fn == Fn::mul);
    const bool only_statistics = any_in(operands, statistics_) && !is_matrix_work(op) &&
                                 std::ranges::all_of(operands, [&](Value operand) {
                                   return statistics_.contains(operand) ||
                                          magnitudes_[operand].constant ||
                                          magnitudes_[operand].counts;
                                 });
    if (sums || only_statistics) statistics_.insert(value);

    if (value.element() != DataType::f32 ||
        is_any<Parameter, Constant, Scatter, Scan, RoiAlign, Recurrence, Stored, PluginCall>(op))
      return false;
    if (is_view(op)) return operands[0].instruction().storage.has_value();
    const Magnitude& magnitude = magnitudes_[value];
    if (magnitude.constant || magnitude.counts || kept_.contains(value) ||
        decisive_.contains(value))
      return false;
    // An epsilon that the narrow type cannot hold is there to be divided by.
    const bool has_epsilon =
        is_elementwise(op) && std::ranges::any_of(operands, [&](Value operand) {
          const double amount = std::abs(splat_of(operand).value_or(0));
          return amount < 1 && !fits(amount, narrow_);
        });
    if (has_epsilon || !fits(magnitude.nominal, narrow_)) return false;
    return rounded_anyway_.contains(value) ||
           (downstream_.contains(value) && upstream_.contains(value) &&
            !statistics_.contains(value) && magnitude.worst <= kLargestHalf);
  }

  Magnitudes magnitudes_;
  DataType narrow_;
  bool fuses_attention_;
  std::unordered_set<Value> scaled_;
  std::vector<Value> values_;
  /// Results, and what kernels read as f32.
  std::unordered_set<Value> kept_;
  /// What an index, a size or an attention's weight is computed from, back to the nearest matrix
  /// work.
  std::unordered_set<Value> decisive_;
  std::unordered_set<Value> quantizing_;
  std::unordered_set<Value> rounded_anyway_;
  std::unordered_set<Value> statistics_;
  /// Of narrow matrix work.
  std::unordered_set<Value> upstream_;
  std::unordered_set<Value> downstream_;
};

}  // namespace

void narrow_matrix_work(Module& module, const PassOptions& options) {
  const Narrowing& narrowing = options.narrow.value();
  const Magnitudes magnitudes(module, narrowing);
  const std::unordered_set<Value> scaled = scaled_values(module, narrowing.type);
  rewrite(module, [&](Value value, Rewriter& b) -> std::optional<Value> {
    if (!may_take_narrow_operands(value.op(), narrowing.type) ||
        !may_take_narrow_operands(b.original().op(), narrowing.type) ||
        value.operand(0).element() != DataType::f32)
      return std::nullopt;
    if (b.origin() && b.origin()->wide_operands) return std::nullopt;
    // Narrowing a cache would cost its whole capacity at every step.
    const auto cache =
        is_any<Attention>(value.op()) ? cache_behind(value.operand(1)) : std::nullopt;
    if (cache && cache->element() == DataType::f32) return std::nullopt;
    Op op = value.op();
    std::vector<Value> operands = value.instruction().operands;
    double factor = 1;
    for (size_t i = 0; i < narrowed_operands(op); ++i) {
      const Value old = b.original().operand(i);
      if (magnitudes[old].counts || !fits(magnitudes[old].nominal, narrowing.type) ||
          narrowing.overflowed_in(blamed_for_overflow(old, b.origin())))
        return std::nullopt;
      const int64_t exponent = scaled.contains(old) && is_matrix_work(op) ? kHeadroomBits : 0;
      operands[i] = narrowed(operands[i], narrowing.type, exponent, b);
      auto* attention = std::get_if<Attention>(&op);
      (attention != nullptr && i < 2 ? attention->scale : factor) *= std::exp2(exponent);
    }
    return b.scale(b.emit(op, std::move(operands)), factor);
  });
}

void narrow_storage(Module& module, const PassOptions& options) {
  StorageChooser(module, options.narrow.value(), options.device.attention).run();
}

}  // namespace burnish
