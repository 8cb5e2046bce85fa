// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// Engines, and what describes them.
#pragma once

#include "builder_enums.h"

namespace nvinfer1 {

class IExecutionContext;

enum class OptProfileSelector : int32_t { kMIN, kOPT, kMAX };
BURNISH_ENUM_MAX(OptProfileSelector, kMAX)

enum class ExecutionContextAllocationStrategy : int32_t {
  kSTATIC,
  kON_PROFILE_CHANGE,
  kUSER_MANAGED
};
BURNISH_ENUM_MAX(ExecutionContextAllocationStrategy, kUSER_MANAGED)

enum class SerializationFlag : int32_t { kEXCLUDE_WEIGHTS, kEXCLUDE_LEAN_RUNTIME, kINCLUDE_REFIT };
BURNISH_ENUM_MAX(SerializationFlag, kINCLUDE_REFIT)
using SerializationFlags = uint32_t;

enum class EngineStat : int32_t { kTOTAL_WEIGHTS_SIZE, kSTRIPPED_WEIGHTS_SIZE };
BURNISH_ENUM_MAX(EngineStat, kSTRIPPED_WEIGHTS_SIZE)

enum class LayerInformationFormat : int32_t { kONELINE, kJSON };
BURNISH_ENUM_MAX(LayerInformationFormat, kJSON)

namespace impl {
/// A flag's place in a mask of flags.
template <class Flag>
constexpr uint32_t bitOf(Flag flag) noexcept {
  return static_cast<uint32_t>(flag) < 32 ? 1U << static_cast<uint32_t>(flag) : 0;
}

/// For a setter that cannot fail.
template <class Value>
bool keep(Value& setting, Value value) noexcept {
  setting = value;
  return true;
}
}  // namespace impl

class ISerializationConfig : public INoCopy {
 public:
  ~ISerializationConfig() override = default;
  bool setFlags(SerializationFlags flags) noexcept { return impl::keep(flags_, flags); }
  SerializationFlags getFlags() const noexcept { return flags_; }
  bool setFlag(SerializationFlag flag) noexcept { return setFlags(flags_ | impl::bitOf(flag)); }
  bool clearFlag(SerializationFlag flag) noexcept { return setFlags(flags_ & ~impl::bitOf(flag)); }
  bool getFlag(SerializationFlag flag) const noexcept { return (flags_ & impl::bitOf(flag)) != 0; }

 private:
  SerializationFlags flags_ = 0;
};

class IRuntimeConfig : public INoCopy {
 public:
  using Strategy = ExecutionContextAllocationStrategy;
  ~IRuntimeConfig() override = default;
  void setExecutionContextAllocationStrategy(Strategy strategy) noexcept { strategy_ = strategy; }
  Strategy getExecutionContextAllocationStrategy() const noexcept { return strategy_; }

 private:
  Strategy strategy_ = Strategy::kSTATIC;
};

/// A text lasts until the next call. Its shapes are the opt ones, whatever the context holds.
class IEngineInspector : public INoCopy {
 public:
  ~IEngineInspector() override = default;
  virtual bool setExecutionContext(const IExecutionContext* context) noexcept = 0;
  virtual const IExecutionContext* getExecutionContext() const noexcept = 0;
  virtual const char* getLayerInformation(int32_t layer,
                                          LayerInformationFormat format) const noexcept = 0;
  virtual const char* getEngineInformation(LayerInformationFormat format) const noexcept = 0;
  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;
};

/// Its tensors are the inputs and then the outputs. It must outlive the use of its contexts.
class ICudaEngine : public INoCopy {
 public:
  ~ICudaEngine() override = default;
  virtual const char* getName() const noexcept = 0;
  /// Each profile counts them again.
  virtual int32_t getNbLayers() const noexcept = 0;
  virtual int64_t getEngineStat(EngineStat stat) const noexcept = 0;
  virtual IEngineInspector* createEngineInspector() const noexcept = 0;
  virtual bool isRefittable() const noexcept = 0;
  virtual bool hasImplicitBatchDimension() const noexcept = 0;
  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;

  virtual int32_t getNbIOTensors() const noexcept = 0;
  virtual const char* getIOTensorName(int32_t index) const noexcept = 0;
  virtual TensorIOMode getTensorIOMode(const char* name) const noexcept = 0;
  Dims getTensorShape(const char* name) const noexcept { return impl::toDims(tensorShape(name)); }
  virtual DataType getTensorDataType(const char* name) const noexcept = 0;
  virtual bool isShapeInferenceIO(const char* name) const noexcept = 0;
  TensorLocation getTensorLocation(const char* name) const noexcept {
    return isShapeInferenceIO(name) ? TensorLocation::kHOST : TensorLocation::kDEVICE;
  }

  virtual TensorFormat getTensorFormat(const char* name, int32_t profile = 0) const noexcept = 0;
  virtual const char* getTensorFormatDesc(const char* name, int32_t profile = 0) const noexcept = 0;
  /// These three are -1 unless the format is vectorized.
  virtual int32_t getTensorVectorizedDim(const char* name, int32_t profile = 0) const noexcept = 0;
  virtual int32_t getTensorBytesPerComponent(const char* name,
                                             int32_t profile = 0) const noexcept = 0;
  virtual int32_t getTensorComponentsPerElement(const char* name,
                                                int32_t profile = 0) const noexcept = 0;

  virtual int32_t getNbOptimizationProfiles() const noexcept = 0;
  /// A size with no bound has -1 for its max.
  Dims getProfileShape(const char* name, int32_t profile,
                       OptProfileSelector selector) const noexcept {
    return impl::toDims(profileShape(name, profile, selector));
  }
  /// Null unless `isShapeInferenceIO` holds.
  virtual const int32_t* getProfileTensorValues(const char* name, int32_t profile,
                                                OptProfileSelector selector) const noexcept = 0;
  virtual const int64_t* getProfileTensorValuesV2(const char* name, int32_t profile,
                                                  OptProfileSelector selector) const noexcept = 0;

  /// It is enough for any profile.
  virtual int64_t getDeviceMemorySizeV2() const noexcept = 0;
  int64_t getDeviceMemorySizeForProfileV2(int32_t /*profile*/) const noexcept {
    return getDeviceMemorySizeV2();
  }
  std::size_t getDeviceMemorySize() const noexcept {
    return static_cast<std::size_t>(getDeviceMemorySizeV2());
  }
  std::size_t getDeviceMemorySizeForProfile(int32_t /*profile*/) const noexcept {
    return getDeviceMemorySize();
  }

  virtual IExecutionContext* createExecutionContext(
      ExecutionContextAllocationStrategy strategy =
          ExecutionContextAllocationStrategy::kSTATIC) noexcept = 0;
  virtual IExecutionContext* createExecutionContext(IRuntimeConfig* config) noexcept = 0;
  IExecutionContext* createExecutionContextWithoutDeviceMemory() noexcept {
    return createExecutionContext(ExecutionContextAllocationStrategy::kUSER_MANAGED);
  }
  virtual IRuntimeConfig* createRuntimeConfig() noexcept = 0;

  virtual IHostMemory* serialize() const noexcept = 0;
  virtual ISerializationConfig* createSerializationConfig() noexcept = 0;
  virtual IHostMemory* serializeWithConfig(ISerializationConfig& config) const noexcept = 0;

  /// Weights are never streamed, so setting a budget fails.
  virtual bool setWeightStreamingBudgetV2(int64_t bytes) noexcept = 0;
  bool setWeightStreamingBudget(int64_t bytes) noexcept {
    return setWeightStreamingBudgetV2(bytes);
  }
  int64_t getWeightStreamingBudget() const noexcept { return 0; }
  int64_t getWeightStreamingBudgetV2() const noexcept { return 0; }
  int64_t getMinimumWeightStreamingBudget() const noexcept { return 0; }
  int64_t getWeightStreamingAutomaticBudget() const noexcept { return 0; }
  int64_t getWeightStreamingScratchMemorySize() const noexcept { return 0; }
  int64_t getStreamableWeightsSize() const noexcept { return 0; }

  /// These are the same for every engine, whatever its build asked for.
  const char* getAliasedInputTensor(const char* /*name*/) const noexcept { return nullptr; }
  bool isDebugTensor(const char* /*name*/) const noexcept { return false; }
  int32_t getNbAuxStreams() const noexcept { return 0; }
  TacticSources getTacticSources() const noexcept { return (1U << EnumMax<TacticSource>()) - 1; }
  EngineCapability getEngineCapability() const noexcept { return EngineCapability::kSTANDARD; }
  ProfilingVerbosity getProfilingVerbosity() const noexcept {
    return ProfilingVerbosity::kDETAILED;
  }
  HardwareCompatibilityLevel getHardwareCompatibilityLevel() const noexcept {
    return HardwareCompatibilityLevel::kNONE;
  }

#if BURNISH_NVINFER_8
  /// Each profile has a binding for each tensor. From the second, names end as in " [profile 1]".
  int32_t getNbBindings() const noexcept { return getNbIOTensors() * getNbOptimizationProfiles(); }
  const char* getBindingName(int32_t binding) const noexcept { return bindingName(binding); }
  int32_t getBindingIndex(const char* name) const noexcept { return bindingIndex(name); }
  bool bindingIsInput(int32_t binding) const noexcept {
    return getTensorIOMode(tensorOf(binding)) == TensorIOMode::kINPUT;
  }
  bool isShapeBinding(int32_t binding) const noexcept {
    return isShapeInferenceIO(tensorOf(binding));
  }
  bool isExecutionBinding(int32_t binding) const noexcept { return !isShapeBinding(binding); }
  Dims getBindingDimensions(int32_t binding) const noexcept {
    return getTensorShape(tensorOf(binding));
  }
  DataType getBindingDataType(int32_t binding) const noexcept {
    return getTensorDataType(tensorOf(binding));
  }
  TensorLocation getLocation(int32_t binding) const noexcept {
    return getTensorLocation(tensorOf(binding));
  }
  TensorFormat getBindingFormat(int32_t binding) const noexcept {
    return getTensorFormat(tensorOf(binding));
  }
  const char* getBindingFormatDesc(int32_t binding) const noexcept {
    return getTensorFormatDesc(tensorOf(binding));
  }
  int32_t getBindingVectorizedDim(int32_t binding) const noexcept {
    return getTensorVectorizedDim(tensorOf(binding));
  }
  int32_t getBindingBytesPerComponent(int32_t binding) const noexcept {
    return getTensorBytesPerComponent(tensorOf(binding));
  }
  int32_t getBindingComponentsPerElement(int32_t binding) const noexcept {
    return getTensorComponentsPerElement(tensorOf(binding));
  }
  Dims getProfileDimensions(int32_t binding, int32_t profile,
                            OptProfileSelector selector) const noexcept {
    return getProfileShape(tensorOf(binding), profile, selector);
  }
  const int32_t* getProfileShapeValues(int32_t profile, int32_t binding,
                                       OptProfileSelector selector) const noexcept {
    return getProfileTensorValues(tensorOf(binding), profile, selector);
  }
  int32_t getMaxBatchSize() const noexcept { return maxBatchSize(); }
  void destroy() noexcept { delete this; }
#endif

  /// burnish's own: the tensor behind a binding of TensorRT 8, or null.
  virtual const char* tensorOf(int32_t binding) const noexcept = 0;

 protected:
  virtual Dims64 tensorShape(const char* name) const noexcept = 0;
  virtual Dims64 profileShape(const char* name, int32_t profile,
                              OptProfileSelector selector) const noexcept = 0;
  virtual const char* bindingName(int32_t binding) const noexcept = 0;
  virtual int32_t bindingIndex(const char* name) const noexcept = 0;
  virtual int32_t maxBatchSize() const noexcept = 0;
};

}  // namespace nvinfer1
