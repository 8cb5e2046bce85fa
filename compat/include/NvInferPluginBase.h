// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// What plugins of every kind share.
#pragma once

#include "NvInferRuntimeBase.h"

namespace nvinfer1 {

enum class PluginFieldType : int32_t {
  kFLOAT16,
  kFLOAT32,
  kFLOAT64,
  kINT8,
  kINT16,
  kINT32,
  kCHAR,
  kDIMS,
  kUNKNOWN,
  kBF16,
  kINT64,
  kFP8,
  kINT4,
  kFP4,
};
BURNISH_ENUM_MAX(PluginFieldType, kFP4)

/// `length` counts elements, or bytes if the type is kUNKNOWN.
class PluginField {
 public:
  PluginField(const char* called = nullptr, const void* elements = nullptr,
              PluginFieldType of_type = PluginFieldType::kUNKNOWN, int32_t count = 0) noexcept
      : name(called), data(elements), type(of_type), length(count) {}

  const char* name;
  const void* data;
  PluginFieldType type;
  int32_t length;
};

struct PluginFieldCollection {
  // With initializers, it would be no aggregate in C++11.
#if __cplusplus >= 201402L
  int32_t nbFields = 0;
  const PluginField* fields = nullptr;
#else
  int32_t nbFields;
  const PluginField* fields;
#endif
};

enum class TensorRTPhase : int32_t { kBUILD, kRUNTIME };
BURNISH_ENUM_MAX(TensorRTPhase, kRUNTIME)

enum class PluginCapabilityType : int32_t { kCORE, kBUILD, kRUNTIME };
BURNISH_ENUM_MAX(PluginCapabilityType, kRUNTIME)

class IPluginCapability : public IVersionedInterface {};

/// Something that plugins share through the registry.
class IPluginResource : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"IPluginResource", 1, 0}; }
  virtual int32_t release() noexcept = 0;
  virtual IPluginResource* clone() noexcept = 0;
};

class IPluginCreatorInterface : public IVersionedInterface {
 private:
  // This puts the text into every library that defines a creator. The loader looks for it, since a
  // library made with NVIDIA's headers lays its classes out otherwise.
  virtual const char* burnishMark() const noexcept { return "burnish's plugin interface"; }
};

/// It is freed with `delete`.
class IPluginV3 : public IVersionedInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"PLUGIN", 1, 0}; }
  virtual IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept = 0;
  virtual IPluginV3* clone() noexcept = 0;
};

namespace v_1_0 {
using nvinfer1::IPluginCapability;
using nvinfer1::IPluginCreatorInterface;
using nvinfer1::IPluginResource;
using nvinfer1::IPluginV3;
}  // namespace v_1_0

}  // namespace nvinfer1
