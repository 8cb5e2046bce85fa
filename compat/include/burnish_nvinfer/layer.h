// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// Tensors of a network, and what all layers share. Both belong to their network.
#pragma once

#include "../NvInferLegacyDims.h"
#include "layer_enums.h"

namespace burnish {
namespace compat {
struct Layer;
}
}  // namespace burnish

namespace nvinfer1 {

class INetworkDefinition;

class BURNISH_NVINFER_API ITensor : public INoCopy {
 public:
  void setName(const char* name) noexcept;
  const char* getName() const noexcept;
  /// Only for an input.
  void setDimensions(const Dims64& dims) noexcept;
  Dims getDimensions() const noexcept { return impl::toDims(dimensions()); }
  void setDimensionName(int32_t axis, const char* name) noexcept;
  const char* getDimensionName(int32_t axis) const noexcept;
  /// It counts while the tensor is an input or an output.
  void setType(DataType type) noexcept;
  DataType getType() const noexcept;
  void setAllowedFormats(TensorFormats formats) noexcept;
  TensorFormats getAllowedFormats() const noexcept;
  void setLocation(TensorLocation location) noexcept;
  TensorLocation getLocation() const noexcept;
  /// True is refused where there is an implicit batch, and otherwise means nothing.
  void setBroadcastAcrossBatch(bool broadcasts) noexcept;
  bool getBroadcastAcrossBatch() const noexcept { return false; }

  bool setDynamicRange(float min, float max) noexcept;
  bool dynamicRangeIsSet() const noexcept;
  void resetDynamicRange() noexcept;
  float getDynamicRangeMin() const noexcept;
  float getDynamicRangeMax() const noexcept;

  bool isNetworkInput() const noexcept;
  bool isNetworkOutput() const noexcept;
  bool isShapeTensor() const noexcept;
  bool isExecutionTensor() const noexcept { return true; }

 protected:
  ITensor() = default;
  ~ITensor() override = default;

 private:
  Dims64 dimensions() const noexcept;
};

/// Its subclasses add no data. They keep their settings here, by name, so a layer that came from an
/// ONNX node may be cast to the class of its type.
class BURNISH_NVINFER_API ILayer : public INoCopy {
 public:
  explicit ILayer(burnish::compat::Layer& layer) noexcept : layer_(layer) {}
  ~ILayer() override = default;

  LayerType getType() const noexcept;
  void setName(const char* name) noexcept;
  const char* getName() const noexcept;
  void setMetadata(const char* metadata) noexcept;
  const char* getMetadata() const noexcept;

  int32_t getNbInputs() const noexcept;
  ITensor* getInput(int32_t index) const noexcept;
  void setInput(int32_t index, ITensor& tensor) noexcept;
  int32_t getNbOutputs() const noexcept;
  ITensor* getOutput(int32_t index) const noexcept;

  /// These count only under a builder flag for precision constraints.
  void setPrecision(DataType type) noexcept;
  DataType getPrecision() const noexcept;
  bool precisionIsSet() const noexcept;
  void resetPrecision() noexcept;
  void setOutputType(int32_t index, DataType type) noexcept;
  DataType getOutputType(int32_t index) const noexcept;
  bool outputTypeIsSet(int32_t index) const noexcept;
  void resetOutputType(int32_t index) noexcept;

  /// Only 1 is accepted: an engine runs on one device.
  bool setNbRanks(int32_t count) noexcept;
  int32_t getNbRanks() const noexcept { return 1; }

  // These two are burnish's own.
  INetworkDefinition& getNetwork() const noexcept;
  burnish::compat::Layer& implementation() const noexcept { return layer_; }

 protected:
  template <class Value>
  Value get(const char* key, Value value) const noexcept {
    read(key, &value, sizeof value);
    return value;
  }
  template <class Value>
  bool set(const char* key, const Value& value) noexcept {
    return write(key, &value, sizeof value);
  }
  const char* getText(const char* key) const noexcept;
  bool setText(const char* key, const char* text) noexcept;
  bool isSet(const char* key) const noexcept;
  /// Null leaves the input out.
  bool setOptionalInput(int32_t index, ITensor* tensor) noexcept;
  /// Reports that `what` is not valid unless it `holds`, and returns that.
  bool accepts(bool holds, const char* what) const noexcept;
  /// The third axis from the end of input 0, or else its first.
  int32_t channelAxis() const noexcept;
  static Dims unknownDims() noexcept { return Dims{-1, {}}; }

 private:
  void read(const char* key, void* value, std::size_t size) const noexcept;
  bool write(const char* key, const void* value, std::size_t size) noexcept;

  burnish::compat::Layer& layer_;
};

// A shape is kept as the library reads it.
template <>
inline Dims32 ILayer::get(const char* key, Dims32 value) const noexcept {
  return impl::narrowed(get<Dims64>(key, value));
}
template <>
inline bool ILayer::set(const char* key, const Dims32& value) noexcept {
  return set<Dims64>(key, value);
}

}  // namespace nvinfer1

/// Defines setName and getName. What follows the name is the value until one is set.
#define BURNISH_SETTING(Type, Name, ...)                            \
  void set##Name(const Type& value) noexcept { set(#Name, value); } \
  Type get##Name() const noexcept { return get<Type>(#Name, __VA_ARGS__); }

/// The same, with a setter that refuses a `value` unless it is `valid`, and says whether it did.
#define BURNISH_CHECKED_SETTING(Type, Name, initial, valid) \
  bool set##Name(const Type& value) noexcept {              \
    return accepts(valid, #Name) && set(#Name, value);      \
  }                                                         \
  Type get##Name() const noexcept { return get<Type>(#Name, initial); }

/// One that an input may stand in for. Setting it drops the input, and while the input is there it
/// reads as `unknown`.
#define BURNISH_SETTING_OR_INPUT(Type, Name, input, unknown)                 \
  void set##Name(const Type& value) noexcept {                               \
    if (set(#Name, value)) setOptionalInput(input, nullptr);                 \
  }                                                                          \
  Type get##Name() const noexcept {                                          \
    return getInput(input) != nullptr ? unknown : get<Type>(#Name, unknown); \
  }

/// Defines setName and getName for an input that may be left out.
#define BURNISH_NAMED_INPUT(Name, index)                                                \
  bool set##Name(ITensor& tensor) noexcept { return setOptionalInput(index, &tensor); } \
  bool set##Name(ITensor* tensor) noexcept { return setOptionalInput(index, tensor); }  \
  ITensor* get##Name() const noexcept { return getInput(index); }

/// TensorRT 8's form of a setting that has Nd in its name.
#if BURNISH_NVINFER_8
#define BURNISH_SETTING_IN_2D(Name)                                      \
  void set##Name(const DimsHW& value) noexcept { set##Name##Nd(value); } \
  DimsHW get##Name() const noexcept { return DimsHW(get##Name##Nd().d[0], get##Name##Nd().d[1]); }
#else
#define BURNISH_SETTING_IN_2D(Name)
#endif

#define BURNISH_LAYER(Name, Base) \
  class Name : public Base {      \
   public:                        \
    using Base::Base;             \
  }
