// Replacing an engine's weights.
#pragma once

#include "runtime.h"

extern "C" BURNISH_NVINFER_API void* createInferRefitter_INTERNAL(void* engine, void* logger,
                                                                  int32_t version) noexcept;

namespace nvinfer1 {

/// It collects pointers to weights, and reads them at each refit until they are unset. A refit that
/// fails leaves the engine as it was. The engine must outlive it.
///
/// Each call that lists names returns how many there are, and writes at most `size` of them.
class IRefitter : public INoCopy {
 public:
  ~IRefitter() override = default;

  virtual int32_t getAllWeights(int32_t size, const char** names) noexcept = 0;
  /// Only a stripped engine lacks any: weights that were folded together can be set one by one.
  virtual int32_t getMissingWeights(int32_t size, const char** names) noexcept = 0;
  /// With no values. The count is -1 if there are no such weights.
  virtual Weights getWeightsPrototype(const char* name) const noexcept = 0;

  virtual bool setNamedWeights(const char* name, Weights weights,
                               TensorLocation location) noexcept = 0;
  bool setNamedWeights(const char* name, Weights weights) noexcept {
    return setNamedWeights(name, weights, TensorLocation::kHOST);
  }
  virtual Weights getNamedWeights(const char* name) const noexcept = 0;
  virtual TensorLocation getWeightsLocation(const char* name) const noexcept = 0;
  virtual bool unsetNamedWeights(const char* name) noexcept = 0;

  /// The same by layer and role. In a parsed model, a convolution has a kKERNEL and a kBIAS, and
  /// any other weights are the kCONSTANT of a layer with their own name.
  virtual int32_t getAll(int32_t size, const char** layers, WeightsRole* roles) noexcept = 0;
  virtual int32_t getMissing(int32_t size, const char** layers, WeightsRole* roles) noexcept = 0;
  virtual bool setWeights(const char* layer, WeightsRole role, Weights weights) noexcept = 0;

  /// Of an int8 engine with no Q/DQ nodes. Those that are not set stay as they are.
  virtual int32_t getTensorsWithDynamicRange(int32_t size, const char** names) const noexcept = 0;
  virtual bool setDynamicRange(const char* tensor, float min, float max) noexcept = 0;
  virtual float getDynamicRangeMax(const char* tensor) const noexcept = 0;
  float getDynamicRangeMin(const char* tensor) const noexcept {
    return -getDynamicRangeMax(tensor);
  }

  /// Weights on the device are read after the stream's work. The refit is finished on return.
  virtual bool refitCudaEngineAsync(cudaStream_t stream) noexcept = 0;
  bool refitCudaEngine() noexcept { return refitCudaEngineAsync(nullptr); }

  virtual ILogger* getLogger() const noexcept = 0;
  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;

  /// These are kept, but change nothing.
  bool setMaxThreads(int32_t count) noexcept {
    if (count > 0) threads_ = count;
    return count > 0;
  }
  int32_t getMaxThreads() const noexcept { return threads_; }
  void setWeightsValidation(bool validates) noexcept { validates_ = validates; }
  bool getWeightsValidation() const noexcept { return validates_; }

#if BURNISH_NVINFER_8
  void destroy() noexcept { delete this; }
#endif

 private:
  int32_t threads_ = 1;
  bool validates_ = true;
};

/// Null if the engine is not refittable.
static inline IRefitter* createInferRefitter(ICudaEngine& engine, ILogger& logger) noexcept {
  return static_cast<IRefitter*>(
      createInferRefitter_INTERNAL(&engine, &logger, NV_TENSORRT_VERSION));
}

}  // namespace nvinfer1
