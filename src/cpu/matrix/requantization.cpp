// Finds the epilogues that only take an 8-bit product to the next one's input.
#include <algorithm>
#include <cmath>

#include "cpu/matrix/job.h"
#include "cpu/tile/words.h"

namespace burnish::cpu {
namespace {

class RequantizationMatcher {
 public:
  explicit RequantizationMatcher(const Region& region) : region_(region) {}

  std::optional<Requantization> run() {
    if (region_.stores.empty() || region_.stores.size() > arrays().outputs.size()) return {};
    for (size_t i = 0; i < region_.stores.size(); ++i) {
      if (!match_store(i)) return {};
    }
    const auto quantized = as_quantized(region_, quantizer_);
    if (!quantized) return {};
    for (int32_t& zero : numbers().zeros) zero += quantized->how.zero;
    const auto [source, low, high] = without_bounds(*quantized);
    numbers().low = low;
    numbers().high = high;
    double constant = 0;
    if (!match_terms(source, 1, constant, 0) || !has_product_) return {};
    (numbers().rounds_twice ? numbers().shift : numbers().bias) = static_cast<float>(constant);
    return found_;
  }

 private:
  using Kind = Node::Kind;
  /// Enough for any such formula. It bounds the time that shared operands can take.
  static constexpr int kDeepest = 10;

  RequantizingNumbers& numbers() { return found_.numbers; }
  RequantizingArrays<std::optional<Finish::Matrix>>& arrays() { return found_.arrays; }
  const Node& node(int id) const { return region_.nodes[id]; }
  bool is(int id, Fn fn) const { return node(id).kind == Kind::apply && node(id).fn == fn; }

  std::optional<double> number(int id) const {
    if (node(id).kind != Kind::constant) return std::nullopt;
    const double value = to_double(node(id).type, node(id).literal);
    return std::isfinite(value) ? std::optional(value) : std::nullopt;
  }

  /// Fills `array`, if that is free and the node is a plain load of `type`.
  bool match_load(int id, DataType type, std::optional<Finish::Matrix>& array) const {
    const Node& load = node(id);
    if (array || load.kind != Kind::load || !load.guards.empty()) return false;
    const auto matrix = as_matrix(region_, load.operand, load.expression, type);
    if (matrix && (is_byte(type) || matrix->pitch == 0)) array = matrix;
    return array.has_value();
  }

  // Data may be stored both as it is, and shifted by 128 for a product.
  bool match_store(size_t position) {
    const Store& store = region_.stores[position];
    const DataType type = region_.operands[store.operand].type;
    auto id = word_behind_byte(region_, store.node, type);
    if (!id) return false;
    if (is(*id, Fn::sub) && node(node(*id).args[0]).kind == Kind::cast) {
      const auto shift = number(node(*id).args[1]);
      if (!shift || std::abs(*shift) != 128) return false;
      numbers().zeros[position] = 128;
      id = node(node(*id).args[0]).args[0];
    }
    arrays().outputs[position] = as_matrix(region_, store.operand, store.offset, type);
    if (position == 0) quantizer_ = *id;
    return quantizer_ == *id && arrays().outputs[position];
  }

  /// Takes in ReLU and its kind.
  std::tuple<int, float, float> without_bounds(const QuantizedNode& quantized) const {
    int id = quantized.source;
    float low = quantized.how.low;
    float high = quantized.how.high;
    while ((is(id, Fn::min) || is(id, Fn::max)) && low <= high && number(node(id).args[1])) {
      const float bound =
          std::clamp(static_cast<float>(node(node(id).args[1]).literal.f), low, high);
      (is(id, Fn::min) ? high : low) = bound;
      id = node(id).args[0];
    }
    return {id, low, high};
  }

  bool match_sums(int id) {
    for (const Fn fn : {Fn::add, Fn::sub}) {
      if (!is(id, fn)) continue;
      return match_load(node(id).args[1], DataType::i32,
                        fn == Fn::add ? arrays().plus : arrays().less) &&
             match_sums(node(id).args[0]);
    }
    return node(id).kind == Kind::anchor && node(id).type == DataType::i32;
  }

  bool match_product(int id, double factor) {
    if (std::exchange(has_product_, true)) return false;
    numbers().scale = static_cast<float>(factor);
    return node(id).kind == Kind::cast && match_sums(node(id).args[0]);
  }

  // A product that is quantized before it is added to a residual.
  bool match_first_rounding(int id, double factor, double& constant, int depth) {
    const auto quantized = has_word_form(region_, id) ? as_quantized(region_, id) : std::nullopt;
    if (!quantized || has_product_ || arrays().biases || numbers().rounds_twice) return false;
    const auto [source, low, high] = without_bounds(*quantized);
    numbers().rounds_twice = true;
    numbers().first_low = low;
    numbers().first_high = high;
    numbers().gain = static_cast<float>(factor);
    constant += factor * quantized->how.zero;
    double bias = 0;
    is_within_first_rounding_ = true;
    const bool matches = match_terms(source, 1, bias, depth + 1) && has_product_;
    is_within_first_rounding_ = false;
    numbers().bias = static_cast<float>(bias);
    return matches;
  }

  /// Takes in `factor` times a node, and adds what is constant in that to `constant`.
  bool match_terms(int id, double factor, double& constant, int depth) {
    const Node& term = node(id);
    if (term.type != DataType::f32 || depth > kDeepest) return false;
    if (const auto value = number(id)) {
      constant += factor * *value;
      return true;
    }
    if (is(id, Fn::add) || is(id, Fn::sub)) {
      return match_terms(term.args[0], factor, constant, depth + 1) &&
             match_terms(term.args[1], is(id, Fn::add) ? factor : -factor, constant, depth + 1);
    }
    if (is(id, Fn::mul)) {
      if (const auto value = number(term.args[1]))
        return match_terms(term.args[0], factor * *value, constant, depth + 1);
      return match_load(term.args[1], DataType::f32, arrays().scales) &&
             match_product(term.args[0], factor);
    }
    if (term.kind != Kind::cast) {
      return factor == 1 && numbers().rounds_twice == is_within_first_rounding_ &&
             match_load(id, DataType::f32, arrays().biases);
    }
    const Node& data = node(term.args[0]);
    if (!is_byte(data.type)) return match_product(id, factor);
    if (data.kind != Kind::load) return match_first_rounding(term.args[0], factor, constant, depth);
    numbers().residual_scale = static_cast<float>(factor);
    numbers().residual_is_signed = data.type == DataType::i8;
    return !is_within_first_rounding_ && match_load(term.args[0], data.type, arrays().residual);
  }

  const Region& region_;
  Requantization found_;
  /// The node that all stores write.
  int quantizer_ = 0;
  bool has_product_ = false;
  bool is_within_first_rounding_ = false;
};

}  // namespace

std::optional<Requantization> match_requantization(const Region& epilogue, InstructionSet set) {
  if (std::ranges::count(epilogue.nodes, Node::Kind::subscript, &Node::kind) > 0) return {};
  auto found = RequantizationMatcher(epilogue).run();
  if (found) found->routine = requantizing_routine(set);
  return found;
}

RequantizingArrays<Rows> Requantization::arrays_in(const Launch& launch) const {
  const auto place = [&](const std::optional<Finish::Matrix>& matrix, int64_t width) {
    if (!matrix) return Rows{};
    return Rows{static_cast<char*>(launch.operands[matrix->operand]) +
                    (matrix->start.evaluate(launch.symbols) * width),
                matrix->pitch.evaluate(launch.symbols) * width};
  };
  return {place(arrays.less, 4),     place(arrays.plus, 4),
          place(arrays.scales, 4),   place(arrays.biases, 4),
          place(arrays.residual, 1), {place(arrays.outputs[0], 1), place(arrays.outputs[1], 1)}};
}

}  // namespace burnish::cpu
