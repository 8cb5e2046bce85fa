// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// V2 plugins whose shapes are fixed but for the first axis. That is the batch: they are told its
// size in `enqueue`, and all their shapes leave it out. A status of 0 means success.
#pragma once

#include "NvInferPluginBase.h"

namespace nvinfer1 {

using PluginFormat = TensorFormat;

struct PluginTensorDesc {
  Dims dims;
  DataType type;
  TensorFormat format;
  float scale;
};

static constexpr int32_t kPLUGIN_VERSION_PYTHON_BIT = 64;

enum class PluginVersion : uint8_t {
  kV2,
  kV2_EXT,
  kV2_IOEXT,
  kV2_DYNAMICEXT,
  kV2_DYNAMICEXT_PYTHON = kV2_DYNAMICEXT + kPLUGIN_VERSION_PYTHON_BIT,
};

enum class PluginCreatorVersion : int32_t { kV1, kV1_PYTHON = kPLUGIN_VERSION_PYTHON_BIT };

namespace impl {
/// The top byte of a plugin's version tells which interface it has.
constexpr int32_t versionOf(PluginVersion kind) noexcept {
  return static_cast<int32_t>(static_cast<int32_t>(kind) * (1 << 24) + NV_TENSORRT_VERSION);
}
}  // namespace impl

/// It is freed with `destroy`. Its inputs and outputs all have one type.
class IPluginV2 {
 public:
  virtual ~IPluginV2() = default;
  virtual int32_t getTensorRTVersion() const noexcept {
    return impl::versionOf(PluginVersion::kV2);
  }
  BURNISH_TELLS_ITS_DIMS

  virtual const char* getPluginType() const noexcept = 0;
  virtual const char* getPluginVersion() const noexcept = 0;
  virtual const char* getPluginNamespace() const noexcept = 0;
  virtual void setPluginNamespace(const char* name_space) noexcept = 0;

  virtual int32_t getNbOutputs() const noexcept = 0;
  // The versions' results differ in size, so each has its own place in the virtual table.
#if NV_TENSORRT_MAJOR == 8
  virtual Dims64 outputDimensions64(int32_t, const Dims64*, int32_t) noexcept { return {-1, {}}; }
#endif
  virtual Dims getOutputDimensions(int32_t output, const Dims* inputs,
                                   int32_t input_count) noexcept = 0;
#if NV_TENSORRT_MAJOR != 8
  virtual Dims32 outputDimensions32(int32_t, const Dims32*, int32_t) noexcept { return {-1, {}}; }
#endif
  virtual bool supportsFormat(DataType type, PluginFormat format) const noexcept = 0;
  virtual void configureWithFormat(const Dims* inputs, int32_t input_count, const Dims* outputs,
                                   int32_t output_count, DataType type, PluginFormat format,
                                   int32_t largest_batch) noexcept = 0;
  virtual size_t getWorkspaceSize(int32_t largest_batch) const noexcept = 0;

  virtual int32_t initialize() noexcept = 0;
  virtual int32_t enqueue(int32_t batch, const void* const* inputs, void* const* outputs,
                          void* workspace, cudaStream_t stream) noexcept = 0;
  virtual void terminate() noexcept = 0;

  virtual size_t getSerializationSize() const noexcept = 0;
  virtual void serialize(void* buffer) const noexcept = 0;
  virtual IPluginV2* clone() const noexcept = 0;
  virtual void destroy() noexcept = 0;
};

/// Its outputs may have types of their own.
class IPluginV2Ext : public IPluginV2 {
 public:
  virtual DataType getOutputDataType(int32_t output, const DataType* inputs,
                                     int32_t input_count) const noexcept = 0;
  /// Neither of these is asked: an input of one sample is always repeated over the batch.
  virtual bool isOutputBroadcastAcrossBatch(int32_t output, const bool* inputs_are_broadcast,
                                            int32_t input_count) const noexcept = 0;
  virtual bool canBroadcastInputAcrossBatch(int32_t input) const noexcept = 0;
  virtual void configurePlugin(const Dims* inputs, int32_t input_count, const Dims* outputs,
                               int32_t output_count, const DataType* input_types,
                               const DataType* output_types, const bool* inputs_are_broadcast,
                               const bool* outputs_are_broadcast, PluginFormat float_format,
                               int32_t largest_batch) noexcept = 0;

  /// A handle is null unless the plugin's own library is linked to that of the handle.
  virtual void attachToContext(cudnnContext*, cublasContext*, IGpuAllocator*) noexcept {}
  virtual void detachFromContext() noexcept {}
  IPluginV2Ext* clone() const noexcept override = 0;

 protected:
  int32_t getTensorRTVersion() const noexcept override {
    return impl::versionOf(PluginVersion::kV2_EXT);
  }
  void configureWithFormat(const Dims*, int32_t, const Dims*, int32_t, DataType, PluginFormat,
                           int32_t) noexcept override {}
};

// Each interface below replaces functions of its base by others of the same name.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Woverloaded-virtual"

/// Each of its tensors may have a type and a format of its own.
class IPluginV2IOExt : public IPluginV2Ext {
 public:
  /// `tensors` has the inputs and then the outputs. Those after `position` are not settled yet.
  virtual bool supportsFormatCombination(int32_t position, const PluginTensorDesc* tensors,
                                         int32_t input_count,
                                         int32_t output_count) const noexcept = 0;
  virtual void configurePlugin(const PluginTensorDesc* inputs, int32_t input_count,
                               const PluginTensorDesc* outputs, int32_t output_count) noexcept = 0;

 protected:
  int32_t getTensorRTVersion() const noexcept override {
    return impl::versionOf(PluginVersion::kV2_IOEXT);
  }

 private:
  bool supportsFormat(DataType, PluginFormat) const noexcept final { return false; }
  void configurePlugin(const Dims*, int32_t, const Dims*, int32_t, const DataType*, const DataType*,
                       const bool*, const bool*, PluginFormat, int32_t) noexcept final {}
};

#pragma GCC diagnostic pop

/// Makes V2 plugins of one name and version.
class IPluginCreator : public IPluginCreatorInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"PLUGIN CREATOR_V1", 1, 0}; }
#if BURNISH_NVINFER_8
  int32_t getTensorRTVersion() const noexcept { return NV_TENSORRT_VERSION; }
#endif

  virtual const char* getPluginName() const noexcept = 0;
  virtual const char* getPluginVersion() const noexcept = 0;
  virtual const char* getPluginNamespace() const noexcept = 0;
  virtual void setPluginNamespace(const char* name_space) noexcept = 0;

  /// The attributes of an ONNX node that it takes.
  virtual const PluginFieldCollection* getFieldNames() noexcept = 0;
  virtual IPluginV2* createPlugin(const char* layer,
                                  const PluginFieldCollection* fields) noexcept = 0;
  virtual IPluginV2* deserializePlugin(const char* layer, const void* data,
                                       size_t bytes) noexcept = 0;
};

namespace v_1_0 {
using nvinfer1::IPluginCreator;
}

}  // namespace nvinfer1
