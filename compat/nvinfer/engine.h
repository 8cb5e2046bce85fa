#pragma once

#include <map>
#include <mutex>

#include "common.h"

namespace burnish::compat {

// What an engine's file keeps for this interface, among its labels.
constexpr std::string_view kImplicitBatchLabel = "tensorrt.implicit_batch";
constexpr std::string_view kNameLabel = "tensorrt.name=";
constexpr std::string_view kDefaultEngineName = "Unnamed Network 0";

class WeightCatalog;

class CudaEngine : public Reporting<nv::ICudaEngine> {
 public:
  /// Throws an Error if TensorRT's interface cannot describe the engine's tensors. `allocator` may
  /// be null.
  CudaEngine(Engine engine, Reporter reporter, nv::IGpuAllocator* allocator);

  const Engine& engine() const { return engine_; }
  nv::IGpuAllocator* allocator() const { return allocator_; }
  const WeightCatalog& weights() const;
  /// Without the weights that a refit can give.
  nv::IHostMemory* serialize_stripped() const noexcept;
  /// A shape as the caller sees it, which is without an implicit batch.
  nv::Dims shown(const Dims& shape) const;

  const char* getName() const noexcept override { return name_.c_str(); }
  int32_t getNbLayers() const noexcept override;
  int64_t getEngineStat(nv::EngineStat stat) const noexcept override;
  nv::IEngineInspector* createEngineInspector() const noexcept override;
  bool isRefittable() const noexcept override;
  bool hasImplicitBatchDimension() const noexcept override { return implicit_batch_; }

  int32_t getNbIOTensors() const noexcept override { return static_cast<int32_t>(tensors_.size()); }
  const char* getIOTensorName(int32_t index) const noexcept override;
  nv::TensorIOMode getTensorIOMode(const char* name) const noexcept override;
  nv::Dims tensorShape(const char* name) const noexcept override;
  nv::DataType getTensorDataType(const char* name) const noexcept override;
  bool isShapeInferenceIO(const char* name) const noexcept override;

  nv::TensorFormat getTensorFormat(const char* name, int32_t profile) const noexcept override;
  const char* getTensorFormatDesc(const char* name, int32_t profile) const noexcept override;
  int32_t getTensorVectorizedDim(const char* name, int32_t profile) const noexcept override;
  int32_t getTensorBytesPerComponent(const char* name, int32_t profile) const noexcept override;
  int32_t getTensorComponentsPerElement(const char* name, int32_t profile) const noexcept override;

  int32_t getNbOptimizationProfiles() const noexcept override;
  nv::Dims profileShape(const char* name, int32_t profile,
                        nv::OptProfileSelector selector) const noexcept override;
  const int32_t* getProfileTensorValues(const char* name, int32_t profile,
                                        nv::OptProfileSelector selector) const noexcept override;
  const int64_t* getProfileTensorValuesV2(const char* name, int32_t profile,
                                          nv::OptProfileSelector selector) const noexcept override;

  int64_t getDeviceMemorySizeV2() const noexcept override;
  nv::IExecutionContext* createExecutionContext(
      nv::ExecutionContextAllocationStrategy strategy) noexcept override;
  nv::IExecutionContext* createExecutionContext(nv::IRuntimeConfig* config) noexcept override;
  nv::IRuntimeConfig* createRuntimeConfig() noexcept override;

  nv::IHostMemory* serialize() const noexcept override;
  nv::ISerializationConfig* createSerializationConfig() noexcept override;
  nv::IHostMemory* serializeWithConfig(nv::ISerializationConfig& config) const noexcept override;
  bool setWeightStreamingBudgetV2(int64_t bytes) noexcept override;

  const char* tensorOf(int32_t binding) const noexcept override;

 private:
  struct Tensor {
    /// With the model's shapes.
    TensorInfo info;
    std::string format_description;
  };
  struct Values {
    Dims wide;
    std::vector<int32_t> narrow;
  };

  const char* bindingName(int32_t binding) const noexcept override;
  int32_t bindingIndex(const char* name) const noexcept override;
  int32_t maxBatchSize() const noexcept override;

  void add_tensor(const TensorInfo& info);
  void add_profile(size_t profile);
  size_t position_of(const char* name) const;
  /// These throw an Error if there is no such tensor, or no such profile.
  const Tensor& find(const char* name) const;
  TensorInfo find_input(const char* name, int32_t profile) const;
  const Values* find_values(const char* name, int32_t profile,
                            nv::OptProfileSelector selector) const;

  Engine engine_;
  nv::IGpuAllocator* allocator_;
  std::string name_{kDefaultEngineName};
  bool implicit_batch_ = false;
  std::vector<Tensor> tensors_;
  std::vector<std::string> binding_names_;
  std::map<std::tuple<std::string, size_t, nv::OptProfileSelector>, Values> values_;
  mutable std::once_flag cataloguing_;
  mutable std::shared_ptr<const WeightCatalog> weights_;
};

nv::IExecutionContext* make_context(const CudaEngine& owner,
                                    nv::ExecutionContextAllocationStrategy strategy);

}  // namespace burnish::compat
