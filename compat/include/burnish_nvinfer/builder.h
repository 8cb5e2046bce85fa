// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
#pragma once

#include "builder_enums.h"
#include "calibration.h"
#include "runtime.h"

namespace nvinfer1 {

class INetworkDefinition;

/// It belongs to its builder.
class IOptimizationProfile {
 public:
  virtual bool setDimensions(const char* name, OptProfileSelector selector,
                             const Dims& dims) noexcept = 0;
  virtual Dims getDimensions(const char* name, OptProfileSelector selector) const noexcept = 0;
  virtual bool setShapeValues(const char* name, OptProfileSelector selector, const int32_t* values,
                              int32_t count) noexcept = 0;
  virtual bool setShapeValuesV2(const char* name, OptProfileSelector selector,
                                const int64_t* values, int32_t count) noexcept = 0;
  virtual bool isValid() const noexcept = 0;

 protected:
  virtual ~IOptimizationProfile() = default;
};

class IBuilderConfig {
 public:
  virtual ~IBuilderConfig() = default;
  virtual void setFlags(BuilderFlags flags) noexcept = 0;
  virtual BuilderFlags getFlags() const noexcept = 0;
  void setFlag(BuilderFlag flag) noexcept { setFlags(getFlags() | bit(flag)); }
  void clearFlag(BuilderFlag flag) noexcept { setFlags(getFlags() & ~bit(flag)); }
  bool getFlag(BuilderFlag flag) const noexcept { return (getFlags() & bit(flag)) != 0; }

  virtual void setMemoryPoolLimit(MemoryPoolType pool, std::size_t bytes) noexcept = 0;
  virtual std::size_t getMemoryPoolLimit(MemoryPoolType pool) const noexcept = 0;
  virtual void setBuilderOptimizationLevel(int32_t level) noexcept = 0;

  /// Returns its number, or -1 if it is not valid.
  virtual int32_t addOptimizationProfile(const IOptimizationProfile* profile) noexcept = 0;
  virtual int32_t getNbOptimizationProfiles() const noexcept = 0;

  virtual void setInt8Calibrator(IInt8Calibrator* calibrator) noexcept = 0;
  virtual bool setCalibrationProfile(const IOptimizationProfile* profile) noexcept = 0;

  /// These change nothing: tuning has its own stream, and engines always describe their layers.
  void setProfileStream(cudaStream_t /*stream*/) noexcept {}
  void setProfilingVerbosity(ProfilingVerbosity /*verbosity*/) noexcept {}

 private:
  static BuilderFlags bit(BuilderFlag flag) noexcept { return 1U << static_cast<uint32_t>(flag); }
};

/// It builds for the calling thread's current GPU, or for the CPU where there is none.
class IBuilder {
 public:
  virtual ~IBuilder() = default;
  virtual INetworkDefinition* createNetworkV2(NetworkDefinitionCreationFlags flags) noexcept = 0;
  virtual IBuilderConfig* createBuilderConfig() noexcept = 0;
  virtual IOptimizationProfile* createOptimizationProfile() noexcept = 0;
  virtual IHostMemory* buildSerializedNetwork(INetworkDefinition& network,
                                              IBuilderConfig& config) noexcept = 0;
  virtual ICudaEngine* buildEngineWithConfig(INetworkDefinition& network,
                                             IBuilderConfig& config) noexcept = 0;

  /// A flag only permits a type, so a program may set it on any device.
  bool platformHasFastFp16() const noexcept { return true; }
  bool platformHasFastInt8() const noexcept { return true; }
  bool platformHasTf32() const noexcept { return true; }
  int32_t getNbDLACores() const noexcept { return 0; }
};

BURNISH_NVINFER_API IBuilder* createInferBuilder(ILogger& logger) noexcept;

}  // namespace nvinfer1
