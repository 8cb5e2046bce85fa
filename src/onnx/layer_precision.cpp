#include "onnx/layer_precision.h"

#include <algorithm>
#include <cmath>

#include "onnx/ops/shared.h"
#include "onnx/scope.h"
#include "support/log.h"
#include "support/names.h"

namespace burnish::onnx {
namespace {

constexpr double kLargestStep = 127;

bool is_product(const NodeProto& node) {
  return node.op_type == "Conv" || node.op_type == "Gemm" || node.op_type == "MatMul";
}

bool is_plain_float(DataType type) {
  return type == DataType::f32 || type == DataType::f16 || type == DataType::bf16;
}

int64_t output_axis(const NodeProto& node, int64_t rank) {
  const auto found = std::ranges::find(node.attributes, "transB", &Attribute::name);
  const auto* flag = found == node.attributes.end() ? nullptr : std::get_if<int64_t>(&found->value);
  return node.op_type == "Conv" || (flag != nullptr && *flag != 0) ? 0 : rank - 1;
}

Value through_int8(const Expr& x, const ExprLike& scale) {
  const Expr steps = saturate((x.widened() / scale).apply(Fn::round), DataType::i8);
  return (steps.to(DataType::f32) * scale).to(x.element());
}

Value weights_through_int8(const NodeProto& node, const Expr& weights) {
  Axes others = identity_axes(weights.rank());
  std::erase(others, output_axis(node, weights.rank()));
  const Expr largest = weights.widened().apply(Fn::abs).reduced(Fn::max, others);
  return through_int8(weights, (largest / kLargestStep).at_least(1e-20));
}

}  // namespace

bool is_quantized(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const NodeProto& node) {
    return node.op_type.ends_with("uantizeLinear") || node.op_type.starts_with("QLinear") ||
           node.op_type.ends_with("Integer");
  });
}

LayerPrecision::LayerPrecision(const Graph& graph, const BuildOptions& options)
    : options_(options) {
  check_layers(graph);
  if (!options.int8 && !options.scales.empty())
    throw Error("scales were given, but int8 is off", "turn int8 on, or leave the scales out");
  if (is_quantized(graph)) {
    if (!options.scales.empty())
      log_message(Severity::warning, "the model is already quantized, so calibration is ignored");
    return;
  }
  quantizes_ = options.int8 || options.calibrating;
  check_scales(graph);
  for (const TensorProto& initializer : graph.initializers) constants_.insert(initializer.name);
  for (const NodeProto& node : graph.nodes) {
    const bool constant = std::ranges::all_of(
        node.inputs, [&](std::string_view name) { return constants_.contains(name); });
    if (constant) constants_.insert(node.outputs.begin(), node.outputs.end());
  }
}

void LayerPrecision::check_layers(const Graph& graph) const {
  const auto check = [&](const std::string& pattern, DataType type, bool allowed) {
    if (std::ranges::none_of(graph.nodes, [&](const NodeProto& node) {
          return name_matches(pattern, display_name(node));
        })) {
      const std::string cause =
          text("a precision is set for '{}', but no node has that name", pattern);
      // Lists of patterns are passed from one model to the next.
      if (pattern.find('*') != pattern.npos)
        return log_at(Severity::warning, "{}, so it is skipped", cause);
      throw Error(cause, "use the names of the model's nodes, as the layer information shows them");
    }
    if (allowed || is_plain_float(type)) return;
    throw Error(text("'{}' cannot be made {}", pattern, name_of(type)),
                "choose fp32, fp16 or bf16; with int8 on, a layer's precision may be int8 too");
  };
  for (const auto& [pattern, type] : options_.layer_precisions)
    check(pattern, type, type == DataType::i8 && (options_.int8 || options_.calibrating));
  for (const auto& [pattern, types] : options_.layer_output_types) {
    if (types.empty()) throw Error(text("no output type is given for '{}'", pattern), "give one");
    for (const DataType type : types) check(pattern, type, false);
  }
}

void LayerPrecision::check_scales(const Graph& graph) const {
  std::set<std::string_view> tensors;
  for (const ValueInfo& input : graph.inputs) tensors.insert(input.name);
  for (const NodeProto& node : graph.nodes)
    tensors.insert(node.outputs.begin(), node.outputs.end());
  size_t known = 0;
  std::vector<std::string_view> foreign;
  for (const auto& [name, scale] : options_.scales) {
    if (!std::isfinite(scale) || scale < 0)
      throw Error(text("the scale of '{}' is {}", name, scale), "calibrate again, on finite data");
    // TensorRT's caches also hold tensors that its own importer made.
    if (tensors.contains(name)) {
      ++known;
    } else if (!name.starts_with("(Unnamed") && !name.starts_with("ONNXTRT_")) {
      foreign.push_back(name);
    }
  }
  if (!options_.scales.empty() && (known == 0 || 2 * known < foreign.size())) {
    throw Error(
        text("the calibration is for another model: only {} of its {} tensors are in this one",
             known, options_.scales.size()),
        "calibrate this model");
  }
}

SourceNode LayerPrecision::source_of(const NodeProto& node) const {
  const std::string name(display_name(node));
  const DataType* precision = find_named(options_.layer_precisions, name);
  const auto* types = find_named(options_.layer_output_types, name);
  const bool wide = precision != nullptr && *precision == DataType::f32;
  return {name, std::string(node.op_type), wide,
          types != nullptr ? std::ranges::count(*types, DataType::f32) > 0 : wide};
}

void LayerPrecision::quantize(const NodeProto& node, std::vector<Value>& inputs, Builder& b) {
  for (size_t i = 0; node.op_type == "Add" && i < inputs.size(); ++i) {
    if (const auto image = images_.find(node.inputs[i]); image != images_.end())
      inputs[i] = image->second;
  }
  if (!is_product(node) || inputs.size() < 2 || !inputs[0] || !inputs[1] || inputs[1].rank() < 2 ||
      !is_plain_float(inputs[0].element()) || constants_.contains(node.inputs[0]) ||
      !constants_.contains(node.inputs[1])) {
    return;
  }
  const std::string name(node.inputs[0]);
  activations_.emplace(name, inputs[0]);
  ++layers_;
  const auto given = options_.scales.find(name);
  if (options_.calibrating || given == options_.scales.end() || !std::isnormal(given->second))
    return;
  ++quantized_layers_;
  const Expr data(b, inputs[0]);
  const Expr weights(b, inputs[1]);
  inputs[1] = weights_through_int8(node, weights);
  if (scales_of_run_) {
    const Expr scale = Expr(b, scales_of_run_).at(0, std::distance(options_.scales.begin(), given));
    inputs[0] = where(scale > 0.0, through_int8(data, where(scale > 0.0, scale, 1.0)), data);
    inputs[1] = where(scale > 0.0, inputs[1], weights);
  } else {
    inputs[0] = through_int8(data, given->second);
  }
  if (node.op_type == "Conv") images_.emplace(node.inputs[0], inputs[0]);
}

Outputs LayerPrecision::apply(const NodeProto& node, std::vector<Value> inputs, Builder& b,
                              const std::function<Outputs(std::vector<Value>)>& convert) {
  const std::string name(display_name(node));
  const DataType* precision = find_named(options_.layer_precisions, name);
  const auto is_float_value = [](Value value) { return value && is_plain_float(value.element()); };
  std::optional<DataType> own;
  if (precision == nullptr || *precision == DataType::i8) {
    if (quantizes_) quantize(node, inputs, b);
  } else if ((is_product(node) || node.op_type == "ConvTranspose") && !inputs.empty() &&
             is_float_value(inputs[0])) {
    own = inputs[0].element();
    for (Value& input : inputs) input = input ? b.cast(input, *precision) : input;
  }
  Outputs outputs = convert(std::move(inputs));
  const auto* types = find_named(options_.layer_output_types, name);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!is_float_value(outputs[i])) continue;
    const DataType type = own.value_or(outputs[i].element());
    if (types != nullptr) outputs[i] = b.cast(outputs[i], (*types)[std::min(i, types->size() - 1)]);
    outputs[i] = b.cast(outputs[i], type);
  }
  return outputs;
}

void LayerPrecision::report() const {
  if (options_.calibrating || scales_of_run_ || !quantizes_) return;
  if (activations_.empty()) {
    log_message(Severity::warning, "int8 finds no Conv, Gemm or MatMul with weights to quantize");
    return;
  }
  if (options_.scales.empty()) {
    log_message(Severity::warning,
                "int8 has no calibration and no Q/DQ nodes, so every layer stays in float");
    return;
  }
  log_at(Severity::info, "{} of {} layers with weights are quantized", quantized_layers_, layers_);
  std::vector<std::string_view> missing;
  for (const auto& entry : activations_) {
    if (!options_.scales.contains(entry.first)) missing.push_back(entry.first);
  }
  if (missing.empty()) return;
  log_at(Severity::warning, "these tensors stay in float, since they have no scale: {}",
         join(missing, ", "));
}

}  // namespace burnish::onnx
