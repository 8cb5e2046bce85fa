#pragma once

#include <NvInfer.h>

#include <deque>

#include "burnish/model.h"
#include "common.h"

namespace burnish::compat {

class NetworkTensor : public nv::ITensor {
 public:
  NetworkTensor(TensorInfo described, Reporter reporter);
  ~NetworkTensor() override = default;

  const char* getName() const noexcept override { return info.name.c_str(); }
  nv::Dims getDimensions() const noexcept override {
    return reporter_.attempt(kInvalidDims, [&] { return to_dims(shape); });
  }
  void setDimensions(const nv::Dims& dims) noexcept override {
    reporter_.succeeds([&] { shape = from_dims(dims); });
  }
  nv::DataType getType() const noexcept override { return type; }
  void setType(nv::DataType wanted) noexcept override { type = wanted; }
  bool isShapeTensor() const noexcept override { return is_shape_tensor(info); }

  const TensorInfo info;
  /// As the caller has set them.
  Dims shape;
  nv::DataType type;

 private:
  Reporter reporter_;
};

class Network : public nv::INetworkDefinition {
 public:
  explicit Network(nv::NetworkDefinitionCreationFlags given) : flags(given) {}

  bool getFlag(nv::NetworkDefinitionCreationFlag flag) const noexcept override {
    return (flags & bit_of(flag)) != 0;
  }
  int32_t getNbInputs() const noexcept override { return static_cast<int32_t>(inputs.size()); }
  int32_t getNbOutputs() const noexcept override { return static_cast<int32_t>(outputs.size()); }
  nv::ITensor* getInput(int32_t index) const noexcept override {
    return index >= 0 && index < getNbInputs() ? &inputs[index] : nullptr;
  }
  nv::ITensor* getOutput(int32_t index) const noexcept override {
    return index >= 0 && index < getNbOutputs() ? &outputs[index] : nullptr;
  }
  int32_t getNbLayers() const noexcept override {
    return model ? static_cast<int32_t>(model->nodes().size()) : 0;
  }

  const nv::NetworkDefinitionCreationFlags flags;
  std::optional<OnnxModel> model;
  mutable std::deque<NetworkTensor> inputs;
  mutable std::deque<NetworkTensor> outputs;
};

}  // namespace burnish::compat
