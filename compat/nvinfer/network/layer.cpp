#include <algorithm>

#include "definition.h"
#include "nvinfer/enum_names.h"

namespace burnish::compat {
namespace {

template <class Work>
bool edit(Layer& layer, Work work) {
  return layer.network.reporter().succeeds([&] {
    try {
      work();
    } catch (const Error& error) {
      throw layer.blamed(error);
    }
  });
}

void require_output(const Layer& layer, int32_t index) {
  if (index < 0 || index >= std::ssize(layer.outputs))
    throw Error("it has no output " + std::to_string(index));
}

}  // namespace

void Layer::store_bytes(const std::string& key, std::string_view bytes) {
  if (node) network.refuse_change(parsed_setting(key, "set"));
  settings[key] = bytes;
  network.changed(*this);
}

void Layer::connect(int32_t index, nv::ITensor* tensor) {
  if (index < 0 || index >= std::max<int64_t>(std::ssize(inputs), kind.most_inputs))
    throw Error("it takes no input " + std::to_string(index));
  Tensor* const given = tensor != nullptr ? &network.own(tensor) : nullptr;
  Tensor* const before = item_at(inputs, index);
  if (given == before) return;
  network.changed(*this);
  if (index >= std::ssize(inputs)) inputs.resize(index + 1);
  inputs[index] = given;
  while (!node && !inputs.empty() && inputs.back() == nullptr) inputs.pop_back();
  if (before != nullptr) before->readers.erase(std::ranges::find(before->readers, this));
  if (given != nullptr) given->readers.push_back(this);
  network.edited = true;
  if (!node) return;
  network.rewired = true;
  // An input's type may depend on whether nodes read it.
  for (const Tensor* each : {before, given}) {
    if (each != nullptr && each->is_input) network.changed(*each);
  }
}

Error Layer::parsed_setting(std::string_view key, const std::string& verb) const {
  return blamed(Error("it is an ONNX node, so its " + std::string(key) + " cannot be " + verb,
                      "use the ONNX model for that, or add a layer in its place"));
}

Error Layer::blamed(const Error& error) const {
  if (!error.subject().empty()) return error;
  return Error(error.cause(), error.remedy(),
               "layer '" + name + "' (" + enum_name(kind.type) + ")");
}

std::vector<const Layer*> Construct::boundaries_of(nv::LayerType type) const {
  std::vector<const Layer*> found;
  std::ranges::copy_if(boundaries, std::back_inserter(found),
                       [&](const Layer* layer) { return layer->kind.type == type; });
  return found;
}

}  // namespace burnish::compat

namespace nvinfer1 {

using namespace burnish::compat;  // NOLINT(google-build-using-namespace)
using burnish::Error;

LayerType ILayer::getType() const noexcept { return layer_.kind.type; }
INetworkDefinition& ILayer::getNetwork() const noexcept { return layer_.network; }

void ILayer::setName(const char* name) noexcept {
  edit(layer_, [&] {
    if (layer_.name == checked_name(name)) return;
    layer_.name = name;
    layer_.network.edited = true;
  });
}

const char* ILayer::getName() const noexcept { return layer_.name.c_str(); }

void ILayer::setMetadata(const char* metadata) noexcept {
  edit(layer_, [&] { layer_.metadata = checked_name(metadata); });
}

const char* ILayer::getMetadata() const noexcept { return layer_.metadata.c_str(); }

int32_t ILayer::getNbInputs() const noexcept { return static_cast<int32_t>(layer_.inputs.size()); }
ITensor* ILayer::getInput(int32_t index) const noexcept { return item_at(layer_.inputs, index); }
void ILayer::setInput(int32_t index, ITensor& tensor) noexcept { setOptionalInput(index, &tensor); }

bool ILayer::setOptionalInput(int32_t index, ITensor* tensor) noexcept {
  return edit(layer_, [&] { layer_.connect(index, tensor); });
}

int32_t ILayer::getNbOutputs() const noexcept {
  return static_cast<int32_t>(layer_.outputs.size());
}
ITensor* ILayer::getOutput(int32_t index) const noexcept { return item_at(layer_.outputs, index); }

void ILayer::setPrecision(DataType type) noexcept { layer_.precision = type; }
DataType ILayer::getPrecision() const noexcept {
  return layer_.precision.value_or(DataType::kFLOAT);
}
bool ILayer::precisionIsSet() const noexcept { return layer_.precision.has_value(); }
void ILayer::resetPrecision() noexcept { layer_.precision.reset(); }

// Some layers, such as an identity, convert to their output type.
void ILayer::setOutputType(int32_t index, DataType type) noexcept {
  edit(layer_, [&] {
    require_output(layer_, index);
    layer_.output_types[index] = type;
    if (!layer_.node) layer_.network.changed(layer_);
  });
}

void ILayer::resetOutputType(int32_t index) noexcept {
  edit(layer_, [&] {
    if (layer_.output_types.erase(index) > 0 && !layer_.node) layer_.network.changed(layer_);
  });
}

DataType ILayer::getOutputType(int32_t index) const noexcept {
  if (outputTypeIsSet(index)) return layer_.output_types.at(index);
  return getOutput(index) != nullptr ? getOutput(index)->getType() : DataType::kFLOAT;
}

bool ILayer::outputTypeIsSet(int32_t index) const noexcept {
  return layer_.output_types.contains(index);
}

bool ILayer::setNbRanks(int32_t count) noexcept {
  return count == 1 || layer_.network.reporter().refuse("a layer of several ranks",
                                                        "an engine runs on one device");
}

void ILayer::read(const char* key, void* value, size_t size) const noexcept {
  const auto found = layer_.settings.find(key);
  if (found != layer_.settings.end() && found->second.size() == size) {
    std::memcpy(value, found->second.data(), size);
  } else if (layer_.node) {
    layer_.network.reporter().fail(layer_.parsed_setting(key, "read"));
  }
}

bool ILayer::write(const char* key, const void* value, size_t size) noexcept {
  return edit(layer_, [&] { layer_.store_bytes(key, {static_cast<const char*>(value), size}); });
}

const char* ILayer::getText(const char* key) const noexcept {
  if (isSet(key)) return layer_.settings.find(key)->second.c_str();
  read(key, nullptr, 0);
  return "";
}

bool ILayer::setText(const char* key, const char* text) noexcept {
  return edit(layer_, [&] { layer_.store_bytes(key, checked_name(text)); });
}

bool ILayer::isSet(const char* key) const noexcept { return layer_.settings.contains(key); }

bool ILayer::accepts(bool holds, const char* what) const noexcept {
  return holds || layer_.network.reporter().fail(
                      layer_.blamed(Error(std::string("it cannot have that ") + what)));
}

int32_t ILayer::channelAxis() const noexcept {
  return getInput(0) != nullptr ? std::max(getInput(0)->getDimensions().nbDims - 3, 0) : 0;
}

}  // namespace nvinfer1
