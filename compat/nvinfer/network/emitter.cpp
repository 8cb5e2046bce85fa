#include "emitter.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "nvinfer/enum_names.h"

namespace burnish::compat {
namespace {

/// From this opset on, the operator takes what lowerings give it, and means one thing by it.
int64_t first_opset_of(const std::string& op_type, const Attributes& attributes) {
  static const std::map<std::string_view, int64_t> kFirst{{"Attention", 23},
                                                          {"CumSum", 11},
                                                          {"DequantizeLinear", 21},
                                                          {"Einsum", 12},
                                                          {"Equal", 11},
                                                          {"Erf", 9},
                                                          {"Expand", 8},
                                                          {"GatherElements", 11},
                                                          {"GatherND", 12},
                                                          {"Gelu", 20},
                                                          {"GridSample", 20},
                                                          {"IsInf", 10},
                                                          {"IsNaN", 9},
                                                          {"Max", 12},
                                                          {"Min", 12},
                                                          {"Mod", 10},
                                                          {"NonMaxSuppression", 11},
                                                          {"NonZero", 9},
                                                          {"OneHot", 11},
                                                          {"Pad", 11},
                                                          {"QuantizeLinear", 21},
                                                          {"Range", 11},
                                                          {"Resize", 13},
                                                          {"ReverseSequence", 10},
                                                          {"RotaryEmbedding", 23},
                                                          {"Round", 11},
                                                          {"ScatterElements", 11},
                                                          {"ScatterND", 11},
                                                          {"Sign", 9},
                                                          {"Slice", 10},
                                                          {"Softmax", 13},
                                                          {"ThresholdedRelu", 10},
                                                          {"TopK", 11},
                                                          {"Where", 9},
                                                          {"Acosh", 9},
                                                          {"Asinh", 9},
                                                          {"Atanh", 9},
                                                          {"Cosh", 9},
                                                          {"Sinh", 9},
                                                          {"Clip", 11}};
  constexpr int64_t kFirstWithAllowZero = 14;
  if (attributes.contains("allowzero")) return kFirstWithAllowZero;
  const auto found = kFirst.find(op_type);
  return found != kFirst.end() ? found->second : 1;
}

/// The layer's own name goes to its first node that is none of these.
bool is_glue(const std::string& op_type) {
  static const std::set<std::string_view> kGlue{"Cast",    "Expand",    "Reshape",  "Shape",
                                                "Squeeze", "Transpose", "Unsqueeze"};
  return kGlue.contains(op_type);
}

}  // namespace

std::vector<Network::Tensor> ids_of(const Terms& terms) {
  std::vector<Network::Tensor> ids(terms.size());
  std::ranges::transform(terms, ids.begin(), &Term::id);
  return ids;
}

void refuse_mode(int32_t number) {
  throw Error("one of its modes or operations is " + std::to_string(number) + ", which it lacks");
}

Dims axes_up_to(int64_t count) {
  Dims axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Term Emitter::input_of(const Layer& layer, size_t index) {
  const Tensor* const tensor = item_at(layer.inputs, static_cast<int64_t>(index));
  if (tensor != nullptr) return value_of(*tensor);
  throw layer.blamed(Error("it lacks its input " + std::to_string(index), "give it with setInput"));
}

Term Emitter::optional_input(size_t index) {
  return item_at(layer_.inputs, static_cast<int64_t>(index)) != nullptr ? input(index) : Term();
}

Terms Emitter::inputs() {
  Terms all(layer_.inputs.size());
  for (size_t i = 0; i < all.size(); ++i) all[i] = optional_input(i);
  return all;
}

Terms Emitter::inputs_of_one_rank() {
  Terms all = inputs();
  for (const Term& each : all) {
    if (each.rank() == all[0].rank()) continue;
    throw Error("its inputs have the ranks " + std::to_string(all[0].rank() - batch_axes()) +
                    " and " + std::to_string(each.rank() - batch_axes()),
                "add axes of size 1 with a shuffle layer");
  }
  return all;
}

Term Emitter::index_input(size_t index) {
  const Term given = input(index);
  if (!given.is_float()) return given.to(DataType::i64);
  throw Error("its input " + std::to_string(index) + " must hold integers", "add a cast layer");
}

Term Emitter::emit(const std::string& op_type, const Terms& operands, Attributes attributes) {
  return emit_all(op_type, operands, std::move(attributes), 1)[0];
}

Terms Emitter::emit_all(const std::string& op_type, const Terms& operands, Attributes attributes,
                        size_t outputs, const std::string& domain) {
  const bool is_main = !has_named_node_ && !is_glue(op_type);
  has_named_node_ |= is_main;
  const int64_t since = domain.empty() ? first_opset_of(op_type, attributes) : 1;
  Network::Node node{op_type,
                     ids_of(operands),
                     std::move(attributes),
                     outputs,
                     is_main ? layer_.name : layer_.name + "/" + op_type,
                     domain,
                     since};
  while (!node.inputs.empty() && node.inputs.back() == Network::Tensor::none)
    node.inputs.pop_back();
  Terms results;
  for (const Network::Tensor id : translation_.add_node(layer_, std::move(node), graph_))
    results.emplace_back(*this, id);
  return results;
}

Term Emitter::constant(const TensorView& value) {
  return {*this, translation_.network().add_constant(value, true)};
}

Term Emitter::integers(const Dims& values) {
  return constant({DataType::i64, {std::ssize(values)}, values.data()});
}

Term Emitter::number(DataType type, double value) {
  if (!name_of(type).starts_with('f') && type != DataType::bf16) {
    constexpr double kLargest = 9e18;
    if (value == std::floor(value) && std::abs(value) < kLargest)
      return integer(static_cast<int64_t>(value)).to(type);
    throw Error("it needs floats, but its input is " + std::string(name_of(type)),
                "add a cast layer");
  }
  const auto narrow = static_cast<float>(value);
  return constant({DataType::f32, {}, &narrow}).to(type);
}

Term Emitter::weights(const nv::Weights& weights, nv::WeightsRole role, const Dims& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count))
      throw Error("its " + enum_name(role) + " weights have a size that is negative or too great");
  }
  if (weights.count != count) {
    throw Error("it needs " + std::to_string(count) + " " + enum_name(role) + " weights, but has " +
                std::to_string(weights.count));
  }
  const Term shared(*this, translation_.add_weights(layer_, role, weights, shape));
  return shared.dims() == shape ? shared : shared.reshaped(integers(shape));
}

Term Emitter::list(const Terms& scalars) {
  Dims fixed;
  for (const Term& scalar : scalars) {
    if (const auto known = scalar.known()) fixed.push_back(known->at(0));
  }
  if (fixed.size() == scalars.size()) return integers(fixed);
  Terms parts;
  for (const Term& scalar : scalars)
    parts.push_back(Term(*this, scalar.id()).to(DataType::i64).reshaped(Dims{1}));
  return parts.size() == 1 ? parts[0] : emit("Concat", parts, {{"axis", int64_t{0}}});
}

Term Emitter::positions(const Term& count) {
  return emit("Range", {integer(0), count, integer(1)});
}

Term Emitter::where(const Term& condition, const Term& if_true, const Term& if_false) {
  return emit("Where", {condition, if_true, if_false});
}

// ONNX has no assertion, but a reshape of one element fails unless it is to one element.
void Emitter::require_none(const Term& faults, const std::string& message) {
  if (const auto known = faults.known()) {
    if (known->at(0) != 0) throw Error("it never holds that " + message);
    return;
  }
  Network::Node check{"Reshape", ids_of({number(DataType::f32, 0), list({faults + 1})})};
  check.name = layer_.name + " asserts: " + message;
  translation_.add_node(layer_, std::move(check), graph_);
}

Term Emitter::with_batch(const Term& x) {
  if (batch_axes() == 0 || x.dims()[0] != 1 || layer_.network.inputs.empty()) return x;
  Terms sizes(x.rank(), integer(1));
  sizes[0] = value_of(*layer_.network.inputs[0]).size(0);
  return emit("Expand", {x, list(sizes)});
}

int64_t Emitter::axis(int64_t given, int64_t rank) const {
  const int64_t count = rank - batch_axes();
  if (given >= -count && given < count) return given + (given < 0 ? rank : batch_axes());
  throw Error("it has the axis " + std::to_string(given) + ", but there are only " +
              std::to_string(count));
}

Dims Emitter::axes(uint32_t mask, int64_t rank) const {
  Dims found;
  for (int64_t bit = 0; mask != 0; ++bit, mask >>= 1U) {
    if ((mask & 1U) != 0) found.push_back(axis(bit, rank));
  }
  return found;
}

int64_t Emitter::only_axis(uint32_t mask, int64_t rank) const {
  const Dims all = axes(mask, rank);
  if (all.size() == 1) return all[0];
  throw Error("it needs one axis, but its mask has " + std::to_string(all.size()),
              "give 1 << axis");
}

std::optional<DataType> Emitter::asked_type() const {
  const auto converted = layer_.find<nv::DataType>("ToType");
  if (converted) return element_of(*converted);
  if (!layer_.output_types.contains(0)) return std::nullopt;
  return element_of(layer_.output_types.at(0));
}

}  // namespace burnish::compat
