#include "network/inference.h"

#include "engine/source.h"
#include "onnx/ops/sequence_forms.h"
#include "reference/evaluate.h"

namespace burnish::network {

Inference::Inference(const Contents& contents)
    : contents_(contents), main_(module_, reference::evaluate) {
  source_.external = [this](const onnx::ExternalRange& range) {
    if (range.location.empty() && store_.parts().contains(range.offset))
      return store_.parts().at(range.offset);
    return model_of(contents_.base.value().read->source).external(range);
  };
  module_.run_number = module_.new_symbol({0, kUnbounded}, 0);
  if (!contents.base) return;
  model_.opsets = contents.base->parsed.opsets;
  model_.functions = contents.base->parsed.functions;
  onnx::repair_model(model_, repairs_);
}

std::optional<TensorInfo> Inference::describe(TensorId tensor) {
  const Value value = value_of(tensor);
  if (!value) return std::nullopt;
  const auto fixed = [&](const Size& size) {
    return main_.canonical(size).constant().value_or(-1);
  };
  return TensorInfo{contents_.at(tensor).name, value.element(), map_items(value.shape(), fixed)};
}

std::optional<Dims> Inference::known_integers(TensorId tensor) {
  const Value value = value_of(tensor);
  if (!value || is_float(value.element())) return std::nullopt;
  if (const auto known = main_.known(value)) return known->integers();
  const auto sizes = main_.known_sizes(value);
  return sizes ? static_dims(*sizes) : std::nullopt;
}

size_t Inference::assumption_count() {
  catch_up();
  return module_.body.facts.size();
}

void Inference::catch_up() {
  while (converted_ < contents_.nodes.size()) convert(contents_.nodes[converted_++]);
}

Value Inference::value_of(TensorId tensor) {
  catch_up();
  const Outcome& outcome = outcome_of(tensor);
  if (outcome.error) throw Error(*outcome.error);
  const Value value = outcome.value;
  return value && onnx::unpack(value).form == onnx::Form::tensor ? value : Value();
}

const Inference::Outcome& Inference::outcome_of(TensorId tensor) {
  if (!outcomes_.contains(tensor))
    record({&tensor, 1}, [&] { return std::vector{convert_source(tensor)}; });
  return outcomes_[tensor];
}

Value Inference::convert_source(TensorId tensor) {
  const auto& source = contents_.at(tensor).source;
  Value value;
  if (const auto* input = std::get_if<Declaration>(&source)) {
    if (!input->shape) return {};
    value = main_.parameter({input->type, map_items(*input->shape, [&](int64_t size) {
                               return size >= 0 ? size : module_.new_symbol({0, kUnbounded}, 1);
                             })});
    module_.inputs.push_back({input->name, value.shape()});
  } else if (const auto* parameter = std::get_if<Parameter>(&source)) {
    const Outcome like = outcome_of(parameter->like);
    if (like.error) throw Error(*like.error);
    if (!like.value) return {};
    value = builder_of(parameter->graph).parameter(like.value.type());
    if (parameter->graph == GraphId::main) module_.inputs.push_back({{}, value.shape()});
  } else {
    return import_fragment(write_fragment(contents_, tensor, store_), main_)[0];
  }
  scope_.bind(strings_.emplace_back(fragment_name(tensor)), value);
  return value;
}

void Inference::convert(const NodeEntry& node) {
  std::vector<TensorId> outputs = node.outputs;
  std::erase(outputs, TensorId::none);
  std::vector<TensorId> operands = node.node.inputs;
  for (const auto& entry : node.captured) operands.push_back(entry.second);
  for (const auto& entry : node.node.attributes) {
    if (const auto* body = std::get_if<GraphId>(&entry.second))
      operands = joined(operands, contents_.at(*body).results);
  }
  std::erase(operands, TensorId::none);
  for (const TensorId operand : operands) {
    const Outcome given = outcome_of(operand);
    // A branch that fails by itself may never be taken, which the node's own conversion finds out.
    if (given.value || (given.error && node.node.op_type == "If")) continue;
    for (const TensorId output : outputs) outcomes_[output] = given;
    return;
  }
  record(outputs, [&] {
    return import_fragment(write_fragment(contents_, node, store_), builder_of(node.graph));
  });
}

std::vector<Value> Inference::import_fragment(std::string fragment, Builder& b) {
  onnx::Model part = onnx::parse_model(strings_.emplace_back(std::move(fragment)));
  onnx::repair_model(part, repairs_);
  model_.opsets = part.opsets;
  model_.functions.merge(part.functions);
  return scope_.import_graph(part.graph, b);
}

void Inference::record(std::span<const TensorId> tensors,
                       const std::function<std::vector<Value>()>& work) {
  std::vector<Value> values(tensors.size());
  std::shared_ptr<const Error> failure;
  try {
    values = work();
  } catch (const Error& error) {
    failure = std::make_shared<const Error>(error);
  } catch (const onnx::Doomed& doomed) {
    failure = std::make_shared<const Error>(doomed.cause);
  } catch (const onnx::Question&) {  // NOLINT(bugprone-empty-catch): they stay unknown
  }
  for (size_t i = 0; i < tensors.size(); ++i) outcomes_[tensors[i]] = {values[i], failure};
}

Builder& Inference::builder_of(GraphId graph) {
  if (graph == GraphId::main) return main_;
  return bodies_.try_emplace(graph, builder_of(contents_.at(graph).parent)).first->second.builder;
}

}  // namespace burnish::network
