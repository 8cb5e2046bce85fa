#include "burnish/network.h"

#include <filesystem>

#include "network/inference.h"
#include "onnx/wire.h"

namespace burnish {
namespace network {

Base::Base(std::shared_ptr<const OnnxModel::Impl> model)
    : read(std::move(model)), parsed(onnx::parse_model(read->source.model.view())) {
  for (const onnx::TensorProto& tensor : parsed.graph.initializers)
    initializers.try_emplace(tensor.name, tensor);
  for (onnx::Fields field(read->source.model.view()); field.next();) {
    if (field.tag() != 7) continue;
    node_messages.clear();
    for (onnx::Fields part(field.bytes()); part.next();) {
      if (part.tag() == 1) node_messages.push_back(part.bytes());
    }
  }
}

std::string UniqueNames::take(const std::string& wanted) {
  std::string name = wanted;
  while (!uses_.try_emplace(name).second) name = text("{}_{}", wanted, ++uses_[wanted]);
  return name;
}

int64_t Contents::opset() const {
  // The first that quantizes in blocks, and to 4 bits.
  constexpr int64_t kLeastOpset = 21;
  return base && base->parsed.opsets.contains("") ? base->parsed.opsets.at("") : kLeastOpset;
}

}  // namespace network

size_t packed_size(DataType type, const Dims& shape) {
  limits::kElements.check(count_of(shape));
  return ceil_div(count_of(shape) * bit_width(type), 8);
}

struct Network::Impl : network::Contents {
  network::Inference& inference() { return live ? *live : live.emplace(*this); }

  Tensor add(decltype(network::TensorEntry::source) source) {
    tensors.push_back({std::move(source)});
    return static_cast<Tensor>(tensors.size() - 1);
  }

  std::vector<Tensor> add(network::NodeEntry entry) {
    at(entry.graph).nodes.push_back(nodes.size());
    return nodes.emplace_back(std::move(entry)).outputs;
  }

  void claim(Tensor tensor, const std::string& name) {
    if (at(tensor).name == name && !name.empty()) return;
    if (name.empty() || tensor_names.has(name) || !at(tensor).name.empty()) {
      throw Error(text("an input or output cannot be named '{}'", name),
                  "give each a name of its own");
    }
    at(tensor).name = tensor_names.take(name);
  }

  std::string write(network::WeightStore* store) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (tensors[i].name.empty()) tensors[i].name = tensor_names.take(text("burnish/{}", i));
    }
    return write_model(*this, store);
  }

  std::optional<network::Inference> live;
};

Network::Network(std::optional<OnnxModel> base) : impl_(std::make_unique<Impl>()) {
  if (base) impl_->base.emplace(base->impl_);
}

Network::Network(Network&&) noexcept = default;
Network& Network::operator=(Network&&) noexcept = default;
Network::~Network() = default;

int64_t Network::opset() const { return impl_->opset(); }

Network::Tensor Network::add_input(const Declaration& declared) {
  const Tensor tensor = impl_->add(declared);
  impl_->claim(tensor, declared.name);
  return tensor;
}

Network::Tensor Network::add_constant(const TensorView& value, bool copies) {
  const size_t size = packed_size(value.type, value.shape);
  if (size > 0 && value.data == nullptr) throw Error("a constant has no data", "give its address");
  const std::string_view view(static_cast<const char*>(value.data), size);
  const bool borrows = !copies && size > network::kSmallBytes;
  return impl_->add(network::Weights{
      value.type, value.shape, borrows ? Bytes(nullptr, view) : Bytes(std::string(view)), borrows});
}

std::vector<Network::Tensor> Network::add_node(Node node, Graph graph) {
  std::vector<Tensor> outputs(node.outputs);
  for (Tensor& output : outputs) output = impl_->add(std::monostate());
  return impl_->add({std::move(node), std::move(outputs), graph});
}

void Network::add_output(Tensor tensor, const Declaration& declared) {
  impl_->claim(tensor, declared.name);
  impl_->outputs.emplace_back(tensor, declared);
}

Network::Graph Network::add_graph(Graph parent) {
  impl_->graphs.push_back({parent});
  return static_cast<Graph>(impl_->graphs.size() - 1);
}

Network::Tensor Network::add_parameter(Graph graph, Tensor like) {
  return impl_->at(graph).parameters.emplace_back(impl_->add(network::Parameter{graph, like}));
}

void Network::set_results(Graph graph, std::vector<Tensor> results) {
  impl_->at(graph).results = std::move(results);
}

Network::Tensor Network::copy_initializer(const std::string& name) {
  return impl_->add(impl_->base.value().initializers.at(name));
}

std::vector<Network::Tensor> Network::copy_node(size_t position, std::string name,
                                                std::vector<Tensor> operands, Graph graph) {
  const OnnxNode& original = impl_->base.value().read->nodes.at(position);
  network::NodeEntry entry{{.name = std::move(name)}, {}, graph, position};
  for (size_t i = 0; i < original.captured.size(); ++i)
    entry.captured[original.captured[i]] = operands.at(original.inputs.size() + i);
  operands.resize(original.inputs.size());
  entry.node.inputs = std::move(operands);
  for (const std::string& output : original.outputs)
    entry.outputs.push_back(output.empty() ? Tensor::none : impl_->add(std::monostate()));
  return impl_->add(std::move(entry));
}

const std::string& Network::name(Tensor tensor, const std::string& wanted) {
  std::string& name = impl_->at(tensor).name;
  if (name.empty() && !wanted.empty()) name = impl_->tensor_names.take(wanted);
  return name;
}

std::string Network::new_node_name(const std::string& wanted) {
  return impl_->node_names.take(wanted);
}

std::optional<TensorInfo> Network::describe(Tensor tensor) {
  return impl_->inference().describe(tensor);
}

std::optional<Dims> Network::known_integers(Tensor tensor) {
  return impl_->inference().known_integers(tensor);
}

size_t Network::assumption_count() { return impl_->inference().assumption_count(); }

OnnxModel Network::model() {
  const std::string location = "weights";
  network::WeightStore store(location, true);
  EngineSource source{Bytes(impl_->write(&store))};
  if (store.size() > 0) source.external[location] = store.parts();
  if (impl_->base) source.origins = impl_->base->read->source.origins;
  return OnnxModel(read_declarations(std::move(source)));
}

void Network::save(const std::string& path) {
  constexpr size_t kLargestMessage = 2'000'000'000;
  const std::string data_path = path + ".data";
  if (impl_->base) {
    for (const std::string& each : {path, data_path})
      check_spares(each, impl_->base->read->source.origins);
  }
  network::WeightStore store(std::filesystem::path(data_path).filename(), false);
  const std::string model = impl_->write(&store);
  if (model.size() + store.size() < kLargestMessage) return write_file(path, impl_->write(nullptr));
  const std::string gap(network::kSmallBytes, '\0');
  std::vector<std::string_view> parts;
  size_t end = 0;
  for (const auto& [offset, bytes] : store.parts()) {
    parts.insert(parts.end(), {std::string_view(gap).substr(0, offset - end), bytes.view()});
    end = offset + bytes.size();
  }
  write_file(data_path, parts);
  write_file(path, model);
}

}  // namespace burnish
