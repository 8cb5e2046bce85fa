#include <algorithm>
#include <unordered_set>

#include "definition.h"

namespace burnish::compat {
namespace {

Tensor& tensor_of(const nv::ITensor* tensor) {
  return const_cast<Tensor&>(static_cast<const Tensor&>(*tensor));
}

template <class Work>
bool edit(const nv::ITensor* tensor, Work work) {
  return tensor_of(tensor).network.reporter().succeeds([&] { work(tensor_of(tensor)); });
}

void require_input(const Tensor& tensor, const std::string& what) {
  if (tensor.is_input) return;
  throw Error("'" + tensor.name + "' is not an input, so its " + what + " cannot be set");
}

// A parsed model may import only with the shapes of a build, so its failures here are not faults.
std::optional<TensorInfo> described(const Tensor& tensor) {
  Definition& network = tensor.network;
  return network.reporter().attempt(std::optional<TensorInfo>(), [&] {
    try {
      return network.describe(tensor);
    } catch (const Error&) {
      if (tensor.producer == nullptr || !tensor.producer->node) throw;
      return std::optional<TensorInfo>();
    }
  });
}

/// Whether its values reach an input of a layer that takes them as sizes.
bool decides_sizes(const Tensor& start) {
  std::unordered_set<const Layer*> seen;
  for (std::vector<const Tensor*> open{&start}; !open.empty();) {
    const Tensor* const tensor = open.back();
    open.pop_back();
    for (const Layer* reader : tensor->readers) {
      for (size_t i = 0; i < reader->inputs.size(); ++i) {
        if (reader->inputs[i] == tensor && (reader->kind.shape_inputs & bit_of(i)) != 0)
          return true;
      }
      if (reader->kind.type == nv::LayerType::kSHAPE || !seen.insert(reader).second) continue;
      for (const Tensor* output : reader->outputs) {
        if (output != nullptr) open.push_back(output);
      }
    }
  }
  return false;
}

}  // namespace

DataType Tensor::input_type() const {
  const auto is_parsed = [](const Layer* reader) { return reader->node.has_value(); };
  if (parsed && (!type || !network.edited || std::ranges::any_of(readers, is_parsed)))
    return parsed->type;
  const bool is_scaled = type == nv::DataType::kINT8 && range &&
                         !network.getFlag(nv::NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
  return is_scaled ? DataType::f32 : element_of(type.value());
}

std::optional<float> Tensor::scale() const {
  if (!range) return std::nullopt;
  return scale_of_range(name, range->first, range->second);
}

}  // namespace burnish::compat

namespace nvinfer1 {

using namespace burnish::compat;  // NOLINT(google-build-using-namespace)
using burnish::Error;

void ITensor::setName(const char* name) noexcept {
  edit(this, [&](Tensor& self) {
    if (self.name == checked_name(name)) return;
    self.name = name;
    self.network.edited = true;
  });
}

const char* ITensor::getName() const noexcept { return tensor_of(this).name.c_str(); }

void ITensor::setDimensions(const Dims& dims) noexcept {
  edit(this, [&](Tensor& self) {
    require_input(self, "shape");
    const burnish::Dims shape = from_dims(dims);
    const int64_t least = self.network.hasImplicitBatchDimension() ? 0 : -1;
    if (std::ranges::any_of(shape, [&](int64_t size) { return size < least; })) {
      throw Error("input '" + self.name + "' has a negative size",
                  "give -1 for a size that varies, in a network with an explicit batch");
    }
    if (self.shape == shape) return;
    if (self.shape && self.shape->size() != shape.size()) self.axis_names.clear();
    self.shape = shape;
    self.network.edited = true;
    self.network.rewired |= self.parsed.has_value();
    self.network.changed(self);
  });
}

Dims ITensor::dimensions() const noexcept {
  const Tensor& self = tensor_of(this);
  auto info = described(self);
  if (!info && self.parsed) std::ranges::fill(info.emplace(*self.parsed).shape, -1);
  if (!info) return kInvalidDims;
  if (self.network.hasImplicitBatchDimension() && !self.is_input && !info->shape.empty())
    info->shape.erase(info->shape.begin());
  return self.network.reporter().attempt(kInvalidDims, [&] { return to_dims(info->shape); });
}

void ITensor::setDimensionName(int32_t axis, const char* name) noexcept {
  edit(this, [&](Tensor& self) {
    require_input(self, "axes' names");
    if (!self.shape || axis < 0 || axis >= std::ssize(*self.shape))
      throw Error("input '" + self.name + "' has no axis " + std::to_string(axis));
    self.axis_names.resize(self.shape->size());
    self.axis_names[axis] = name != nullptr ? name : "";
    self.network.edited = true;
  });
}

const char* ITensor::getDimensionName(int32_t axis) const noexcept {
  const std::vector<std::string>& names = tensor_of(this).axis_names;
  const bool is_named = axis >= 0 && axis < std::ssize(names) && !names[axis].empty();
  return is_named ? names[axis].c_str() : nullptr;
}

void ITensor::setType(DataType type) noexcept {
  edit(this, [&](Tensor& self) {
    element_of(type);
    self.type = type;
    if (self.is_input) self.network.changed(self);
  });
}

DataType ITensor::getType() const noexcept {
  const Tensor& self = tensor_of(this);
  if (self.type && (self.is_input || self.is_output)) return *self.type;
  auto info = described(self);
  if (!info) info = self.parsed;
  return info ? nearest_type(info->type, self.network.reporter()) : DataType::kFLOAT;
}

void ITensor::setAllowedFormats(TensorFormats formats) noexcept {
  tensor_of(this).formats = formats;
}
TensorFormats ITensor::getAllowedFormats() const noexcept { return tensor_of(this).formats; }
void ITensor::setLocation(TensorLocation location) noexcept { tensor_of(this).location = location; }
TensorLocation ITensor::getLocation() const noexcept { return tensor_of(this).location; }

void ITensor::setBroadcastAcrossBatch(bool broadcasts) noexcept {
  edit(this, [&](Tensor& self) {
    if (!broadcasts || !self.network.hasImplicitBatchDimension()) return;
    self.network.refuse_change(
        Error("setBroadcastAcrossBatch is not supported: every input has the batch's size",
              "give the input a size of 1, in a network with an explicit batch"));
  });
}

bool ITensor::setDynamicRange(float min, float max) noexcept {
  return edit(this, [&](Tensor& self) {
    scale_of_range(self.name, min, max);
    self.range = {min, max};
    if (self.is_input) self.network.changed(self);
  });
}

void ITensor::resetDynamicRange() noexcept {
  edit(this, [](Tensor& self) {
    self.range.reset();
    if (self.is_input) self.network.changed(self);
  });
}

bool ITensor::dynamicRangeIsSet() const noexcept { return tensor_of(this).range.has_value(); }

float ITensor::getDynamicRangeMin() const noexcept {
  return dynamicRangeIsSet() ? tensor_of(this).range->first : NAN;
}

float ITensor::getDynamicRangeMax() const noexcept {
  return dynamicRangeIsSet() ? tensor_of(this).range->second : NAN;
}

bool ITensor::isNetworkInput() const noexcept { return tensor_of(this).is_input; }
bool ITensor::isNetworkOutput() const noexcept { return tensor_of(this).is_output; }

bool ITensor::isShapeTensor() const noexcept {
  const Tensor& self = tensor_of(this);
  if (self.is_input && self.parsed && is_shape_tensor(*self.parsed)) return true;
  if (!self.network.has_hand_made_layers() || !decides_sizes(self)) return false;
  const auto info = described(self);
  return info && info->shape.size() <= 1 && std::ranges::count(info->shape, -1) == 0 &&
         (info->type == burnish::DataType::i32 || info->type == burnish::DataType::i64);
}

}  // namespace nvinfer1
