#include "definition.h"

#include <algorithm>

#include "nvinfer/enum_names.h"
#include "nvinfer/lowering.h"
#include "translation.h"

namespace burnish::compat {
namespace {

constexpr std::array<std::pair<DataType, nv::DataType>, 3> kPackedTypes{{
    {DataType::i4, nv::DataType::kINT4},
    {DataType::f4e2m1, nv::DataType::kFP4},
    {DataType::f8e8m0, nv::DataType::kE8M0},
}};

auto identity_of(const nv::Weights& weights) {
  return std::tuple(weights.values, weights.type, weights.count);
}

/// Whether `test` holds for any weights of a hand-made layer. The newest are tried first.
template <class Test>
bool any_weights(const Definition& network, Test test) {
  using enum nv::WeightsRole;
  static const std::map<std::string, nv::WeightsRole> kRoles{
      {"KernelWeights", kKERNEL}, {"BiasWeights", kBIAS}, {"Shift", kSHIFT},
      {"Scale", kSCALE},          {"Power", kANY},        {"Weights", kCONSTANT}};
  return std::any_of(network.layers.rbegin(), network.layers.rend(), [&](const Layer& layer) {
    return std::ranges::any_of(kRoles, [&](const auto& entry) {
      const auto weights = layer.find<nv::Weights>(entry.first);
      return weights && weights->count > 0 && test(*weights, layer, entry.second);
    });
  });
}

std::string existing_weights(const Definition& network, const char* given) {
  std::string name = checked_name(given);
  const auto has_the_name = [&](const auto&... weights) {
    return network.name_of_weights(weights...) == name;
  };
  if (any_weights(network, has_the_name) ||
      std::ranges::any_of(network.tensors, [&](const Tensor& tensor) {
        return tensor.is_initializer && tensor.name == name;
      }))
    return name;
  throw Error("the network has no weights named '" + name + "'", "name them with setWeightsName");
}

}  // namespace

nv::DataType nearest_type(DataType type, const Reporter& reporter) {
  for (const auto& [own, theirs] : kPackedTypes) {
    if (own == type) return theirs;
  }
  const nv::DataType nearest = to_type(type).value_or(
      name_of(type).starts_with('f') ? nv::DataType::kFLOAT : nv::DataType::kINT64);
  return nearest == nv::DataType::kINT64 && reporter.api8() ? nv::DataType::kINT32 : nearest;
}

DataType element_of(nv::DataType type) {
  for (const auto& [own, theirs] : kPackedTypes) {
    if (theirs == type) return own;
  }
  if (const auto plain = from_type(type)) return *plain;
  throw Error("there is no data type " + std::to_string(static_cast<int>(type)));
}

std::vector<nv::ITensor*> tensors_in(nv::ITensor* const* list, int32_t count) {
  if (count < 0 || (list == nullptr && count > 0)) return {nullptr};
  return {list, list + count};
}

nv::INetworkDefinition* make_network(nv::IBuilder& builder, Reporter reporter,
                                     nv::NetworkDefinitionCreationFlags flags) {
  return new Definition(builder, std::move(reporter), flags);
}

Definition::Definition(nv::IBuilder& maker, Reporter reporter,
                       nv::NetworkDefinitionCreationFlags given)
    : Reporting(std::move(reporter)), builder(maker), flags(given) {}

Definition::~Definition() = default;

Tensor& Definition::own(nv::ITensor* tensor) const {
  if (tensor == nullptr) throw Error("a tensor is null", "check the call that was to make it");
  auto& given = static_cast<Tensor&>(*tensor);
  if (&given.network == this) return given;
  throw Error("tensor '" + given.name + "' belongs to another network", "use this network's own");
}

Layer* Definition::try_add(const LayerKind& kind,
                           const std::vector<nv::ITensor*>& operands) noexcept {
  return reporter().attempt<Layer*>(nullptr, [&] {
    for (nv::ITensor* operand : operands) own(operand);
    if (kind.needs_explicit_batch && hasImplicitBatchDimension()) {
      throw Error(std::string("a layer of the kind ") + kind.label + " needs an explicit batch",
                  "create the network with kEXPLICIT_BATCH");
    }
    const std::string unnamed =
        "(Unnamed Layer* " + std::to_string(layers.size()) + ") [" + kind.label + "]";
    Layer& layer = layers.emplace_back(Layer{*this, kind, unnamed});
    for (nv::ITensor* operand : operands) {
      layer.inputs.push_back(&own(operand));
      layer.inputs.back()->readers.push_back(&layer);
    }
    for (size_t i = 0; i < kind.outputs; ++i) {
      const std::string number = kind.outputs > 1 ? "_" + std::to_string(i + 1) : "";
      Tensor& output = tensors.emplace_back(*this, unnamed + "_output" + number);
      output.producer = &layer;
      output.position = i;
      layer.outputs.push_back(&output);
    }
    edited = true;
    return &layer;
  });
}

std::optional<TensorInfo> Definition::describe(const Tensor& tensor) {
  if (tensor.is_input)
    return TensorInfo{tensor.name, tensor.input_type(), tensor.shape.value_or(Dims())};
  if (tensor.parsed && (tensor.is_initializer || !rewired)) return tensor.parsed;
  if (!shapes_) shapes_ = std::make_unique<Translation>(*this, Translation::Purpose::shapes);
  return shapes_->network().describe(shapes_->value_of(tensor));
}

void Definition::changed(const Layer& layer) {
  if (shapes_ && !shapes_->forget(layer)) forget_shapes();
}

void Definition::changed(const Tensor& input) {
  if (shapes_ && !shapes_->forget(input)) forget_shapes();
}

void Definition::forget_shapes() { shapes_.reset(); }

void Definition::refuse_change(const Error& error) {
  if (!refused_change && !failure_is_raised()) refused_change = error;
  throw Error(error);
}

bool Definition::has_hand_made_layers() const {
  return layers.size() > (parsed ? parsed->nodes().size() : 0);
}

std::string Definition::name_of_weights(const nv::Weights& weights, const Layer& layer,
                                        nv::WeightsRole role) const {
  const auto named = weights_names.find(identity_of(weights));
  return named != weights_names.end() ? named->second : layer.name + " " + enum_name(role);
}

}  // namespace burnish::compat

namespace nvinfer1 {

using namespace burnish::compat;  // NOLINT(google-build-using-namespace)
using burnish::Error;

void INetworkDefinition::setName(const char* name) noexcept {
  Definition& self = definition_of(*this);
  self.reporter().succeeds([&] { self.name = checked_name(name); });
}

const char* INetworkDefinition::getName() const noexcept {
  return definition_of(*this).name.c_str();
}

NetworkDefinitionCreationFlags INetworkDefinition::getFlags() const noexcept {
  return definition_of(*this).flags;
}

bool INetworkDefinition::getFlag(NetworkDefinitionCreationFlag flag) const noexcept {
  return (getFlags() & bit_of(flag)) != 0;
}

bool INetworkDefinition::hasImplicitBatchDimension() const noexcept {
  return definition_of(*this).reporter().api8() &&
         !getFlag(NetworkDefinitionCreationFlag::kEXPLICIT_BATCH);
}

IBuilder& INetworkDefinition::getBuilder() const noexcept { return definition_of(*this).builder; }

ITensor* INetworkDefinition::addInput(const char* name, DataType type, const Dims& dims) noexcept {
  Definition& self = definition_of(*this);
  return self.reporter().attempt<ITensor*>(nullptr, [&] {
    element_of(type);
    if (std::ranges::count(self.inputs, checked_name(name), &Tensor::name) > 0)
      throw Error(std::string("an input is already named '") + name + "'", "choose another name");
    Tensor& input = self.tensors.emplace_back(self, name);
    input.is_input = true;
    input.type = type;
    input.setDimensions(dims);
    self.edited = true;
    return input.shape ? self.inputs.emplace_back(&input) : nullptr;
  });
}

int32_t INetworkDefinition::getNbInputs() const noexcept {
  return static_cast<int32_t>(definition_of(*this).inputs.size());
}

ITensor* INetworkDefinition::getInput(int32_t index) const noexcept {
  return item_at(definition_of(*this).inputs, index);
}

int32_t INetworkDefinition::getNbOutputs() const noexcept {
  return static_cast<int32_t>(definition_of(*this).outputs.size());
}

ITensor* INetworkDefinition::getOutput(int32_t index) const noexcept {
  return item_at(definition_of(*this).outputs, index);
}

int32_t INetworkDefinition::getNbLayers() const noexcept {
  return static_cast<int32_t>(definition_of(*this).layers.size());
}

ILayer* INetworkDefinition::getLayer(int32_t index) const noexcept {
  if (index < 0 || index >= getNbLayers()) return nullptr;
  return definition_of(*this).layers[index].facade.get();
}

void INetworkDefinition::markOutput(ITensor& tensor) noexcept { markOutputForShapes(tensor); }
void INetworkDefinition::unmarkOutput(ITensor& tensor) noexcept { unmarkOutputForShapes(tensor); }

bool INetworkDefinition::markOutputForShapes(ITensor& tensor) noexcept {
  Definition& self = definition_of(*this);
  return self.reporter().attempt(false, [&] {
    Tensor& marked = self.own(&tensor);
    if (marked.is_output) return false;
    if (marked.is_input)
      throw Error("input '" + marked.name + "' cannot be an output", "add an identity layer");
    self.outputs.push_back(&marked);
    return marked.is_output = self.edited = true;
  });
}

bool INetworkDefinition::unmarkOutputForShapes(ITensor& tensor) noexcept {
  Definition& self = definition_of(*this);
  return self.reporter().attempt(false, [&] {
    Tensor& marked = self.own(&tensor);
    if (std::erase(self.outputs, &marked) == 0) return false;
    marked.is_output = false;
    return self.edited = true;
  });
}

void INetworkDefinition::removeTensor(ITensor& tensor) noexcept {
  Definition& self = definition_of(*this);
  self.reporter().succeeds([&] {
    Tensor& removed = self.own(&tensor);
    if (removed.producer != nullptr || !removed.readers.empty()) {
      return self.reporter().say(
          Level::kWARNING, "tensor '" + removed.name + "' is not removed, since a layer uses it");
    }
    unmarkOutput(removed);
    std::erase(self.inputs, &removed);
    removed.is_input = false;
    self.edited = true;
    self.changed(removed);
  });
}

bool INetworkDefinition::markDebug(ITensor& /*tensor*/) noexcept {
  return markUnfusedTensorsAsDebugTensors();
}

bool INetworkDefinition::markUnfusedTensorsAsDebugTensors() noexcept {
  return definition_of(*this).reporter().refuse("a debug tensor", "no listener would be called",
                                                "mark it as an output, or use burnish verify");
}

bool INetworkDefinition::setWeightsName(Weights weights, const char* name) noexcept {
  Definition& self = definition_of(*this);
  return self.reporter().succeeds([&] {
    const auto identity = identity_of(weights);
    const auto is_same = [&](const Weights& used, auto&&...) {
      return identity_of(used) == identity;
    };
    if (!any_weights(self, is_same))
      throw Error("no layer has these weights", "name them after their layer is added");
    for (const auto& [other, taken] : self.weights_names) {
      if (name != nullptr && taken == name && other != identity)
        throw Error("other weights are already named '" + taken + "'", "choose another name");
    }
    self.weights_names.erase(identity);
    if (name != nullptr) self.weights_names[identity] = name;
  });
}

bool INetworkDefinition::markWeightsRefittable(const char* name) noexcept {
  Definition& self = definition_of(*this);
  return self.reporter().succeeds(
      [&] { self.refittable_weights.insert(existing_weights(self, name)); });
}

bool INetworkDefinition::unmarkWeightsRefittable(const char* name) noexcept {
  Definition& self = definition_of(*this);
  return self.reporter().succeeds(
      [&] { self.refittable_weights.erase(existing_weights(self, name)); });
}

bool INetworkDefinition::areWeightsMarkedRefittable(const char* name) const noexcept {
  return name != nullptr && definition_of(*this).refittable_weights.contains(name);
}

IDistCollectiveLayer* INetworkDefinition::addDistCollective(ITensor&, CollectiveOperation,
                                                            ReduceOperation, int64_t, int64_t*,
                                                            int64_t) noexcept {
  definition_of(*this).reporter().refuse("addDistCollective", "an engine runs on one device");
  return nullptr;
}

}  // namespace nvinfer1
