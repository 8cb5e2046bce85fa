// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// Plugins whose shapes are formulas: V2's last interface, and V3. A status of 0 means success.
#pragma once

#include <limits>

#include "../NvInferRuntimePlugin.h"

namespace nvinfer1 {

enum class DimensionOperation : int32_t {
  kSUM,
  kPROD,
  kMAX,
  kMIN,
  kSUB,
  kEQUAL,
  kLESS,
  kFLOOR_DIV,
  kCEIL_DIV,
};
BURNISH_ENUM_MAX(DimensionOperation, kCEIL_DIV)

/// It lasts only as long as the call that it is given to or made in.
class IDimensionExpr : public INoCopy {
 public:
  virtual bool isConstant() const noexcept = 0;
  /// The least number of its type, unless it is a constant that fits.
  BURNISH_BY_VERSION impl::Size getConstantValue() const noexcept {
    const auto value = static_cast<impl::Size>(constantValue());
    return value == constantValue() ? value : std::numeric_limits<impl::Size>::min();
  }
  virtual bool isSizeTensor() const noexcept = 0;

 protected:
  ~IDimensionExpr() override = default;
  virtual int64_t constantValue() const noexcept = 0;
};

class IExprBuilder : public INoCopy {
 public:
  virtual const IDimensionExpr* constant(int64_t value) noexcept = 0;
  virtual const IDimensionExpr* operation(DimensionOperation operation, const IDimensionExpr& left,
                                          const IDimensionExpr& right) noexcept = 0;
  /// The size that the plugin will write to `output`, an integer scalar.
  virtual const IDimensionExpr* declareSizeTensor(int32_t output, const IDimensionExpr& opt,
                                                  const IDimensionExpr& most) noexcept = 0;

 protected:
  ~IExprBuilder() override = default;
};

class DimsExprs {
 public:
  int32_t nbDims;
  const IDimensionExpr* d[Dims::MAX_DIMS];
};

/// The bounds cover all of an engine's profiles.
struct DynamicPluginTensorDesc {
  PluginTensorDesc desc;
  Dims min;
  Dims max;
  Dims opt;
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Woverloaded-virtual"

class IPluginV2DynamicExt : public IPluginV2Ext {
 public:
  static constexpr int32_t kFORMAT_COMBINATION_LIMIT = 100;

  virtual DimsExprs getOutputDimensions(int32_t output, const DimsExprs* inputs,
                                        int32_t input_count, IExprBuilder& builder) noexcept = 0;
  /// `tensors` has the inputs and then the outputs. Those after `position` are not settled yet.
  virtual bool supportsFormatCombination(int32_t position, const PluginTensorDesc* tensors,
                                         int32_t input_count, int32_t output_count) noexcept = 0;
  /// Called by the build, and by each context whenever the shapes have changed.
  virtual void configurePlugin(const DynamicPluginTensorDesc* inputs, int32_t input_count,
                               const DynamicPluginTensorDesc* outputs,
                               int32_t output_count) noexcept = 0;
  virtual size_t getWorkspaceSize(const PluginTensorDesc* inputs, int32_t input_count,
                                  const PluginTensorDesc* outputs,
                                  int32_t output_count) const noexcept = 0;
  virtual int32_t enqueue(const PluginTensorDesc* inputs, const PluginTensorDesc* outputs,
                          const void* const* input_data, void* const* output_data, void* workspace,
                          cudaStream_t stream) noexcept = 0;
  IPluginV2DynamicExt* clone() const noexcept override = 0;

 protected:
  int32_t getTensorRTVersion() const noexcept override {
    return impl::versionOf(PluginVersion::kV2_DYNAMICEXT);
  }

 private:
  Dims getOutputDimensions(int32_t, const Dims*, int32_t) noexcept final { return {-1, {}}; }
  bool supportsFormat(DataType, PluginFormat) const noexcept final { return false; }
  bool isOutputBroadcastAcrossBatch(int32_t, const bool*, int32_t) const noexcept final {
    return false;
  }
  bool canBroadcastInputAcrossBatch(int32_t) const noexcept final { return false; }
  void configurePlugin(const Dims*, int32_t, const Dims*, int32_t, const DataType*, const DataType*,
                       const bool*, const bool*, PluginFormat, int32_t) noexcept final {}
  size_t getWorkspaceSize(int32_t) const noexcept final { return 0; }
  int32_t enqueue(int32_t, const void* const*, void* const*, void*, cudaStream_t) noexcept final {
    return -1;
  }
};

#pragma GCC diagnostic pop

class IPluginV3OneCore : public IPluginCapability {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"PLUGIN_V3ONE_CORE", 1, 0}; }
  virtual const char* getPluginName() const noexcept = 0;
  virtual const char* getPluginVersion() const noexcept = 0;
  virtual const char* getPluginNamespace() const noexcept = 0;
};

class IPluginV3OneBuild : public IPluginCapability {
 public:
  static constexpr int32_t kDEFAULT_FORMAT_COMBINATION_LIMIT = 100;

  InterfaceInfo getInterfaceInfo() const noexcept override { return {"PLUGIN_V3ONE_BUILD", 1, 0}; }
  virtual int32_t getNbOutputs() const noexcept = 0;
  virtual int32_t getOutputDataTypes(DataType* outputs, int32_t output_count,
                                     const DataType* inputs,
                                     int32_t input_count) const noexcept = 0;
  virtual int32_t getOutputShapes(const DimsExprs* inputs, int32_t input_count,
                                  const DimsExprs* shape_inputs, int32_t shape_input_count,
                                  DimsExprs* outputs, int32_t output_count,
                                  IExprBuilder& builder) noexcept = 0;
  /// `tensors` has the inputs and then the outputs. Those after `position` are not settled yet.
  virtual bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors,
                                         int32_t input_count, int32_t output_count) noexcept = 0;
  virtual int32_t configurePlugin(const DynamicPluginTensorDesc* inputs, int32_t input_count,
                                  const DynamicPluginTensorDesc* outputs,
                                  int32_t output_count) noexcept = 0;
  virtual size_t getWorkspaceSize(const DynamicPluginTensorDesc* /*inputs*/, int32_t,
                                  const DynamicPluginTensorDesc* /*outputs*/,
                                  int32_t) const noexcept {
    return 0;
  }

  /// The first tactic is the one that runs. Nothing is timed, so the three after it are not asked.
  virtual int32_t getNbTactics() noexcept { return 0; }
  virtual int32_t getValidTactics(int32_t* /*tactics*/, int32_t /*count*/) noexcept { return 0; }
  virtual const char* getTimingCacheID() noexcept { return nullptr; }
  virtual int32_t getFormatCombinationLimit() noexcept { return kDEFAULT_FORMAT_COMBINATION_LIMIT; }
  virtual const char* getMetadataString() noexcept { return nullptr; }
};

class IPluginV3OneBuildV2 : public IPluginV3OneBuild {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override { return {"PLUGIN_V3ONE_BUILD", 2, 0}; }
  /// The input that it changes in place to make this output, or -1. It is given a copy.
  virtual int32_t getAliasedInput(int32_t /*output*/) noexcept { return -1; }
};

class IPluginResourceContext {
 public:
  virtual ~IPluginResourceContext() = default;
  virtual IGpuAllocator* getGpuAllocator() const noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;
};

class IPluginV3OneRuntime : public IPluginCapability {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override {
    return {"PLUGIN_V3ONE_RUNTIME", 1, 0};
  }
  /// What the creator is given when the engine is loaded.
  virtual const PluginFieldCollection* getFieldsToSerialize() noexcept = 0;
  /// A new plugin, for one context.
  virtual IPluginV3* attachToContext(IPluginResourceContext* context) noexcept = 0;
  virtual int32_t setTactic(int32_t /*tactic*/) noexcept { return 0; }
  virtual int32_t onShapeChange(const PluginTensorDesc* inputs, int32_t input_count,
                                const PluginTensorDesc* outputs, int32_t output_count) noexcept = 0;
  virtual int32_t enqueue(const PluginTensorDesc* inputs, const PluginTensorDesc* outputs,
                          const void* const* input_data, void* const* output_data, void* workspace,
                          cudaStream_t stream) noexcept = 0;
};

/// Makes V3 plugins of one name and version.
class IPluginCreatorV3One : public IPluginCreatorInterface {
 public:
  InterfaceInfo getInterfaceInfo() const noexcept override {
    return {"PLUGIN CREATOR_V3ONE", 1, 0};
  }
  virtual const char* getPluginName() const noexcept = 0;
  virtual const char* getPluginVersion() const noexcept = 0;
  virtual const char* getPluginNamespace() const noexcept = 0;
  /// The attributes of an ONNX node that it takes.
  virtual const PluginFieldCollection* getFieldNames() noexcept = 0;
  virtual IPluginV3* createPlugin(const char* layer, const PluginFieldCollection* fields,
                                  TensorRTPhase phase) noexcept = 0;
};

namespace v_1_0 {
using nvinfer1::IPluginCreatorV3One;
using nvinfer1::IPluginV3OneBuild;
using nvinfer1::IPluginV3OneCore;
using nvinfer1::IPluginV3OneRuntime;
}  // namespace v_1_0
namespace v_2_0 {
using IPluginV3OneBuild = IPluginV3OneBuildV2;
}

}  // namespace nvinfer1
