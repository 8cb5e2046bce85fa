#pragma once

#include "catalog.h"
#include "nvinfer/engine.h"

namespace burnish::compat {

class Refitter : public Reporting<nv::IRefitter> {
 public:
  /// Throws an Error if the engine is not refittable.
  Refitter(const CudaEngine& engine, Reporter reporter);

  const WeightCatalog& catalog() const { return catalog_; }
  /// The weights that follow others in the engine, and are not set here.
  std::set<std::string> copies() const;
  /// Sets weights that are already as the model has them.
  void set_from_model(const NamedWeights& weights);

  int32_t getAllWeights(int32_t size, const char** names) noexcept override;
  int32_t getMissingWeights(int32_t size, const char** names) noexcept override;
  nv::Weights getWeightsPrototype(const char* name) const noexcept override;
  bool setNamedWeights(const char* name, nv::Weights weights,
                       nv::TensorLocation location) noexcept override;
  nv::Weights getNamedWeights(const char* name) const noexcept override;
  nv::TensorLocation getWeightsLocation(const char* name) const noexcept override;
  bool unsetNamedWeights(const char* name) noexcept override;

  int32_t getAll(int32_t size, const char** layers, nv::WeightsRole* roles) noexcept override;
  int32_t getMissing(int32_t size, const char** layers, nv::WeightsRole* roles) noexcept override;
  bool setWeights(const char* layer, nv::WeightsRole role, nv::Weights weights) noexcept override;

  int32_t getTensorsWithDynamicRange(int32_t size, const char** names) const noexcept override;
  bool setDynamicRange(const char* tensor, float min, float max) noexcept override;
  float getDynamicRangeMax(const char* tensor) const noexcept override;

  bool refitCudaEngineAsync(cudaStream_t stream) noexcept override;
  nv::ILogger* getLogger() const noexcept override { return &reporter().logger(); }

 private:
  struct Given {
    nv::Weights weights;
    nv::TensorLocation location = nv::TensorLocation::kHOST;
    /// If it came from a model, and not from the caller.
    std::optional<Weight> from_model;
  };

  /// Throws an Error if they are not set.
  const Given& given(const char* name) const;
  float scale_of(const char* tensor) const;
  bool is_missing(const std::string& name) const;
  int32_t list_names(bool only_missing, int32_t size, const char** names) const;
  int32_t list_layers(bool only_missing, int32_t size, const char** layers,
                      nv::WeightsRole* roles) const;

  Engine engine_;
  /// The engine's, so that its names outlive this object.
  const WeightCatalog& catalog_;
  std::map<std::string, Given> given_;
  std::set<std::string> missing_;
  std::map<std::string, float> scales_;
  std::map<std::string, float> new_scales_;
};

/// TensorRT's weights as the model has them: widened, or with each element under 8 bits in a byte.
Weight as_model_has_it(const WeightInfo& info, const nv::Weights& weights, Location location);

}  // namespace burnish::compat
