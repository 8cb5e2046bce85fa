#include "translation.h"

#include <algorithm>
#include <utility>

#include "emitter.h"

namespace burnish::compat {
namespace {

using Layers = std::vector<const Layer*>;

bool lets_in(const Layer& layer) {
  using enum nv::LayerType;
  const nv::LayerType type = layer.kind.type;
  return layer.construct != nullptr &&
         (type == kRECURRENCE || type == kITERATOR || type == kCONDITIONAL_INPUT);
}

bool lets_out(const Layer& layer) {
  return layer.construct != nullptr && !lets_in(layer) && !layer.outputs.empty();
}

void add_producers(std::span<Tensor* const> tensors, Layers& producers) {
  for (const Tensor* tensor : tensors) {
    if (tensor != nullptr && tensor->producer != nullptr) producers.push_back(tensor->producer);
  }
}

/// An output of a loop needs the whole loop, and a recurrence only its first value.
Layers needs_of(const Layer& layer) {
  Layers needs;
  if (lets_out(layer)) {
    for (const Layer* boundary : layer.construct->boundaries)
      add_producers(boundary->inputs, needs);
  } else {
    add_producers(std::span(layer.inputs).first(lets_in(layer) ? 1 : layer.inputs.size()), needs);
    add_producers(layer.captured, needs);
  }
  return needs;
}

/// Calls `finish` for `root`, and before that for all that it needs, unless they are done. It has a
/// stack of its own, since a chain may be as long as the network.
void finish_in_order(const Layer& root, const std::function<Layers(const Layer&)>& needs,
                     const std::function<bool(const Layer&)>& is_done,
                     const std::function<void(const Layer&)>& finish) {
  if (is_done(root)) return;
  std::vector<std::pair<const Layer*, Layers>> path{{&root, needs(root)}};
  std::unordered_set<const Layer*> open{&root};
  while (!path.empty()) {
    auto& [layer, waiting] = path.back();
    if (waiting.empty()) {
      if (!is_done(*layer)) finish(*layer);
      open.erase(layer);
      path.pop_back();
      continue;
    }
    const Layer* const next = waiting.back();
    waiting.pop_back();
    if (is_done(*next)) continue;
    if (!open.insert(next).second)
      throw next->blamed(Error("its inputs depend on its own outputs", "use a loop for that"));
    path.emplace_back(next, needs(*next));
  }
}

}  // namespace

Translation::Frame::Frame(Translation& translation, const Construct* construct,
                          Network::Graph graph)
    : translation_(translation), construct_(construct), graph_(graph) {
  translation.frames_.push_back(this);
}

Translation::Translation(const Definition& definition, Purpose purpose)
    : definition_(definition), purpose_(purpose), network_(definition.parsed) {
  if (purpose == Purpose::shapes) return;
  for (const Tensor* input : definition.inputs) value_of(*input);
}

Translation::Id Translation::value_of(const Tensor& tensor) {
  if (tensor.producer != nullptr) {
    lower(*tensor.producer);
    return frame_of(*tensor.producer).results_.at(tensor.producer).at(tensor.position);
  }
  if (const auto found = sources_.find(&tensor); found != sources_.end()) return found->second;
  const Id value = source_of(tensor);
  tensors_.emplace_back(&tensor, value);
  return sources_[&tensor] = value;
}

Translation::Id Translation::source_of(const Tensor& tensor) {
  if (tensor.is_input) return input_for(tensor);
  if (!tensor.is_initializer) {
    throw Error("tensor '" + tensor.name + "' is used, but nothing defines it",
                "check the model with onnx.checker, and remove no tensor that is still needed");
  }
  const TensorInfo& info = tensor.parsed.value();
  if (!tensor.loaded) return network_.copy_initializer(info.name);
  return network_.add_constant({info.type, info.shape, tensor.loaded->data()});
}

Translation::Id Translation::input_for(const Tensor& input) {
  Declaration declared{input.name, input.input_type(), input.shape, input.axis_names};
  if (purpose_ == Purpose::shapes) declared.name = std::to_string(stand_ins_++);
  if (definition_.hasImplicitBatchDimension()) {
    declared.shape->insert(declared.shape->begin(), -1);
    declared.axis_names = {"batch"};
  }
  return network_.add_input(declared);
}

void Translation::lower_all() {
  std::unordered_set<const Layer*> needed;
  Layers roots;
  add_producers(definition_.outputs, roots);
  for (const Layer& layer : definition_.layers) {
    if (layer.kind.type == nv::LayerType::kASSERTION) roots.push_back(&layer);
  }
  for (const Layer* root : roots) {
    finish_in_order(
        *root, needs_of, [&](const Layer& layer) { return needed.contains(&layer); },
        [&](const Layer& layer) { needed.insert(&layer); });
  }
  for (const Layer& layer : definition_.layers) {
    if (needed.contains(&layer) && enclosing(layer).empty()) lower(layer);
  }
  for (const Layer* root : roots) lower(*root);
}

void Translation::lower(const Layer& root) {
  // A boundary asks for its inputs itself, once it has opened their frames.
  const auto needs = [](const Layer& layer) {
    return layer.construct != nullptr ? Layers() : needs_of(layer);
  };
  const auto is_done = [&](const Layer& layer) {
    return frame_of(layer).results_.contains(&layer);
  };
  finish_in_order(root, needs, is_done, [&](const Layer& layer) {
    Frame& frame = frame_of(layer);
    Ids results;
    try {
      results = results_of(layer, frame.graph_);
    } catch (const Error& error) {
      note_assumptions(layer);
      throw layer.blamed(error);
    }
    note_assumptions(layer);
    for (size_t i = 0; frame.graph_ == Network::Graph::main && i < layer.outputs.size(); ++i) {
      if (layer.outputs[i] != nullptr) tensors_.emplace_back(layer.outputs[i], results.at(i));
    }
    frame.results_[&layer] = std::move(results);
  });
}

Translation::Ids Translation::results_of(const Layer& layer, Network::Graph graph) {
  if (!layer.node) {
    Emitter emitter(*this, layer, graph);
    return ids_of(layer.lower(emitter, *layer.facade));
  }
  Ids operands;
  for (const auto* tensors : {&layer.inputs, &layer.captured}) {
    for (const Tensor* tensor : *tensors)
      operands.push_back(tensor != nullptr ? value_of(*tensor) : Id::none);
  }
  return computed_from(
      operands, layer,
      network_.copy_node(*layer.node, node_name(layer, layer.name, graph), operands, graph));
}

void Translation::note_assumptions(const Layer& layer) {
  if (purpose_ != Purpose::shapes) return;
  const size_t count = network_.assumption_count();
  if (std::exchange(assumptions_, count) != count) assuming_.insert(&layer);
}

void Translation::bind_output(const Layer& output, Id value) {
  frame_of(output).bind(output, value);
}

const Translation::Constructs& Translation::enclosing(const Layer& root) {
  const auto is_done = [&](const Layer& layer) { return enclosing_.contains(&layer); };
  finish_in_order(root, needs_of, is_done, [&](const Layer& layer) {
    Constructs all;
    for (const Layer* need : needs_of(layer))
      all.insert(enclosing_.at(need).begin(), enclosing_.at(need).end());
    if (lets_in(layer)) all.insert(layer.construct);
    if (lets_out(layer)) all.erase(layer.construct);
    enclosing_[&layer] = std::move(all);
  });
  return enclosing_.at(&root);
}

Translation::Frame& Translation::frame_of(const Layer& layer) {
  const Constructs& around = enclosing(layer);
  const auto found = std::find_if(frames_.rbegin(), frames_.rend(), [&](const Frame* frame) {
    return around.contains(frame->construct_);
  });
  return found != frames_.rend() ? **found : main_;
}

bool Translation::forget(const Layer& layer) {
  Layers stale{&layer};
  if (layer.construct != nullptr)
    stale.assign(layer.construct->boundaries.begin(), layer.construct->boundaries.end());
  std::unordered_set<const Construct*> opened{layer.construct};
  while (!stale.empty()) {
    const Layer* const next = stale.back();
    stale.pop_back();
    if (next->construct != nullptr && opened.insert(next->construct).second)
      stale.insert(stale.end(), next->construct->boundaries.begin(),
                   next->construct->boundaries.end());
    // Whatever has been looked at has had all that it needs looked at, so the search can end here.
    if (enclosing_.erase(next) == 0) continue;
    if (assuming_.contains(next)) return false;
    main_.results_.erase(next);
    for (const Tensor* output : next->outputs) {
      if (output != nullptr)
        stale.insert(stale.end(), output->readers.begin(), output->readers.end());
    }
  }
  return true;
}

bool Translation::forget(const Tensor& input) {
  sources_.erase(&input);
  return std::ranges::all_of(input.readers, [&](const Layer* reader) { return forget(*reader); });
}

std::string Translation::node_name(const Layer& layer, const std::string& wanted,
                                   Network::Graph graph) {
  if (purpose_ == Purpose::shapes) return wanted;
  std::string name = network_.new_node_name(wanted);
  if (graph == Network::Graph::main) nodes_.emplace_back(&layer, name);
  return name;
}

Translation::Ids Translation::add_node(const Layer& layer, Network::Node node,
                                       Network::Graph graph) {
  node.name = node_name(layer, node.name, graph);
  const Ids operands = node.op_type == "Shape" ? Ids() : node.inputs;
  return computed_from(operands, layer, network_.add_node(std::move(node), graph));
}

Translation::Ids Translation::computed_from(const Ids& operands, const Layer& layer, Ids results) {
  for (const Id result : results)
    operands_[result] = layer.kind.type == nv::LayerType::kSHAPE ? Ids() : operands;
  return results;
}

std::optional<Dims> Translation::built_in(Id value) {
  std::optional<Dims> known = network_.known_integers(value);
  for (Ids open{value}; known && !open.empty();) {
    const Id next = open.back();
    open.pop_back();
    if (built_in_.insert(next).second && is_computed(next))
      open.insert(open.end(), operands_[next].begin(), operands_[next].end());
  }
  return known;
}

Translation::Id Translation::add_weights(const Layer& layer, nv::WeightsRole role,
                                         const nv::Weights& weights, const Dims& shape) {
  const TensorView view{element_of(weights.type), shape, weights.values};
  if (purpose_ == Purpose::shapes) return network_.add_constant(view);
  const std::string name = definition_.name_of_weights(weights, layer, role);
  const std::pair key(name + '\n' + std::to_string(weights.count), weights.values);
  if (!constants_.contains(key)) constants_[key] = network_.add_constant(view);
  return weights_.emplace_back(Use{&layer, role, name, constants_[key]}).value;
}

}  // namespace burnish::compat
