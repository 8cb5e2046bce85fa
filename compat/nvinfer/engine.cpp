#include "engine.h"

#include <algorithm>

#include "burnish/interop.h"
#include "formats.h"
#include "profile.h"
#include "refit/catalog.h"

namespace burnish::compat {

CudaEngine::CudaEngine(Engine engine, Reporter reporter, nv::IGpuAllocator* allocator)
    : Reporting(std::move(reporter)), engine_(std::move(engine)), allocator_(allocator) {
  for (const std::string& label : build_options(engine_).labels) {
    if (label.starts_with(kNameLabel)) name_ = label.substr(kNameLabel.size());
    // To TensorRT 10's calls, that batch is an axis like any other.
    if (label == kImplicitBatchLabel) implicit_batch_ = this->reporter().api8();
  }
  for (const TensorInfo& input : engine_.inputs()) add_tensor(with_model_shapes(input));
  for (const TensorInfo& output : engine_.outputs()) add_tensor(with_model_shapes(output));
  for (size_t profile = 0; profile < engine_.profile_count(); ++profile) add_profile(profile);
}

void CudaEngine::add_tensor(const TensorInfo& info) {
  if (position_of(info.name.c_str()) < tensors_.size()) {
    throw Error("'" + info.name + "' is both an input and an output, and cannot have two addresses",
                "put an Identity node between them, or use burnish's own interface");
  }
  const std::optional<nv::DataType> type = to_type(info.type);
  if (!type || info.shape.size() > nv::Dims::MAX_DIMS || (implicit_batch_ && info.shape.empty())) {
    throw Error(
        "tensor '" + info.name + "' is " + std::string(name_of(info.type)) + " of rank " +
            std::to_string(info.shape.size()) + ", which TensorRT's interface cannot describe",
        "build the engine with other input or output types, or use burnish's own interface");
  }
  // Programs of that time give such a tensor int32 data, without asking.
  if (info.type == DataType::i64 && reporter().api8()) {
    throw Error("tensor '" + info.name + "' is int64, which TensorRT 8 lacks",
                "build the engine under `as-tensorrt --api=8` too, where it becomes int32");
  }
  tensors_.push_back({info, describe_format(info.layout.format, *type)});
}

void CudaEngine::add_profile(size_t profile) {
  using enum nv::OptProfileSelector;
  const std::string suffix = profile == 0 ? "" : " [profile " + std::to_string(profile) + "]";
  for (const Tensor& tensor : tensors_) binding_names_.push_back(tensor.info.name + suffix);
  for (const TensorInfo& input : engine_.inputs(profile)) {
    if (!is_shape_tensor(input)) continue;
    for (const nv::OptProfileSelector selector : {kMIN, kOPT, kMAX}) {
      const Dims& values = selected(*input.values, selector);
      values_[{input.name, profile, selector}] = {values, to_int32(values)};
    }
  }
}

size_t CudaEngine::position_of(const char* name) const {
  const auto is_named = [&](const Tensor& tensor) {
    return name != nullptr && tensor.info.name == name;
  };
  return std::ranges::find_if(tensors_, is_named) - tensors_.begin();
}

const CudaEngine::Tensor& CudaEngine::find(const char* name) const {
  const size_t position = position_of(name);
  if (position < tensors_.size()) return tensors_[position];
  std::string names;
  for (const Tensor& tensor : tensors_)
    names += (names.empty() ? "'" : ", '") + tensor.info.name + "'";
  throw Error("the engine has no tensor named '" + checked_name(name) + "'",
              "its tensors are " + names);
}

TensorInfo CudaEngine::find_input(const char* name, int32_t profile) const {
  if (getTensorIOMode(name) != nv::TensorIOMode::kINPUT)
    throw Error("the engine has no input named '" + checked_name(name) + "'");
  if (profile < 0 || profile >= getNbOptimizationProfiles())
    throw Error("the engine has no profile " + std::to_string(profile));
  return with_model_shapes(engine_.inputs(profile)[position_of(name)]);
}

const CudaEngine::Values* CudaEngine::find_values(const char* name, int32_t profile,
                                                  nv::OptProfileSelector selector) const {
  return reporter().attempt<const Values*>(nullptr, [&] {
    const auto found = values_.find({find_input(name, profile).name, profile, selector});
    return found != values_.end() ? &found->second : nullptr;
  });
}

nv::Dims CudaEngine::shown(const Dims& shape) const {
  return to_dims({shape.begin() + (implicit_batch_ ? 1 : 0), shape.end()});
}

int32_t CudaEngine::getNbLayers() const noexcept {
  return static_cast<int32_t>(engine_.layers().size()) * getNbOptimizationProfiles();
}

const char* CudaEngine::getIOTensorName(int32_t index) const noexcept {
  return index >= 0 && index < getNbIOTensors() ? tensors_[index].info.name.c_str() : nullptr;
}

nv::TensorIOMode CudaEngine::getTensorIOMode(const char* name) const noexcept {
  using enum nv::TensorIOMode;
  const size_t position = position_of(name);
  return position < engine_.inputs().size() ? kINPUT : position < tensors_.size() ? kOUTPUT : kNONE;
}

nv::Dims CudaEngine::tensorShape(const char* name) const noexcept {
  return reporter().attempt(kInvalidDims, [&] { return shown(find(name).info.shape); });
}

nv::DataType CudaEngine::getTensorDataType(const char* name) const noexcept {
  return reporter().attempt(nv::DataType::kFLOAT,
                            [&] { return to_type(find(name).info.type).value(); });
}

bool CudaEngine::isShapeInferenceIO(const char* name) const noexcept {
  return reporter().attempt(false, [&] { return is_shape_tensor(find(name).info); });
}

nv::TensorFormat CudaEngine::getTensorFormat(const char* name, int32_t /*profile*/) const noexcept {
  return reporter().attempt(nv::TensorFormat::kLINEAR, [&] {
    return static_cast<nv::TensorFormat>(find(name).info.layout.format);
  });
}

const char* CudaEngine::getTensorFormatDesc(const char* name, int32_t /*profile*/) const noexcept {
  return reporter().attempt<const char*>(nullptr,
                                         [&] { return find(name).format_description.c_str(); });
}

int32_t CudaEngine::getTensorVectorizedDim(const char* name, int32_t /*profile*/) const noexcept {
  return reporter().attempt(-1, [&] {
    const TensorInfo& info = find(name).info;
    return vectorized_axis(info.layout.format, shown(info.shape).nbDims);
  });
}

int32_t CudaEngine::getTensorBytesPerComponent(const char* name, int32_t profile) const noexcept {
  return getTensorVectorizedDim(name, profile) < 0 ? -1 : bits_of(getTensorDataType(name)) / 8;
}

int32_t CudaEngine::getTensorComponentsPerElement(const char* name,
                                                  int32_t profile) const noexcept {
  return getTensorVectorizedDim(name, profile) < 0 ? -1
                                                   : info_of(find(name).info.layout.format).lanes;
}

int32_t CudaEngine::getNbOptimizationProfiles() const noexcept {
  return static_cast<int32_t>(engine_.profile_count());
}

nv::Dims CudaEngine::profileShape(const char* name, int32_t profile,
                                  nv::OptProfileSelector selector) const noexcept {
  return reporter().attempt(kInvalidDims, [&] {
    const TensorInfo input = find_input(name, profile);
    return shown(selected(input.range, selector));
  });
}

const int32_t* CudaEngine::getProfileTensorValues(const char* name, int32_t profile,
                                                  nv::OptProfileSelector selector) const noexcept {
  const Values* const values = find_values(name, profile, selector);
  return values != nullptr ? values->narrow.data() : nullptr;
}

const int64_t* CudaEngine::getProfileTensorValuesV2(
    const char* name, int32_t profile, nv::OptProfileSelector selector) const noexcept {
  const Values* const values = find_values(name, profile, selector);
  return values != nullptr ? values->wide.data() : nullptr;
}

int64_t CudaEngine::getDeviceMemorySizeV2() const noexcept {
  return static_cast<int64_t>(engine_.arena_bytes());
}

nv::IExecutionContext* CudaEngine::createExecutionContext(
    nv::ExecutionContextAllocationStrategy strategy) noexcept {
  return reporter().attempt<nv::IExecutionContext*>(
      nullptr, [&] { return make_context(*this, strategy); }, nv::ErrorCode::kFAILED_ALLOCATION);
}

nv::IExecutionContext* CudaEngine::createExecutionContext(nv::IRuntimeConfig* config) noexcept {
  return createExecutionContext(config != nullptr
                                    ? config->getExecutionContextAllocationStrategy()
                                    : nv::ExecutionContextAllocationStrategy::kSTATIC);
}

nv::IRuntimeConfig* CudaEngine::createRuntimeConfig() noexcept {
  return new (std::nothrow) nv::IRuntimeConfig();
}

nv::IHostMemory* CudaEngine::serialize() const noexcept {
  return reporter().attempt<nv::IHostMemory*>(
      nullptr, [&] { return make_host_memory(engine_.serialize()); });
}

nv::ISerializationConfig* CudaEngine::createSerializationConfig() noexcept {
  return new (std::nothrow) nv::ISerializationConfig();
}

nv::IHostMemory* CudaEngine::serializeWithConfig(nv::ISerializationConfig& config) const noexcept {
  return config.getFlag(nv::SerializationFlag::kEXCLUDE_WEIGHTS) ? serialize_stripped()
                                                                 : serialize();
}

const WeightCatalog& CudaEngine::weights() const {
  std::call_once(cataloguing_, [&] {
    weights_ = std::make_shared<const WeightCatalog>(engine_, reporter().api8());
  });
  return *weights_;
}

bool CudaEngine::isRefittable() const noexcept {
  return reporter().attempt(false, [&] { return weights().is_refittable(); });
}

nv::IHostMemory* CudaEngine::serialize_stripped() const noexcept {
  return reporter().attempt<nv::IHostMemory*>(nullptr, [&] {
    if (!weights().is_refittable())
      throw Error("only a refittable engine can be stripped", "build it with the flag REFIT");
    return make_host_memory(burnish::serialize_stripped(engine_, weights().strippable()));
  });
}

bool CudaEngine::setWeightStreamingBudgetV2(int64_t /*bytes*/) noexcept {
  return reporter().refuse("weight streaming", "all weights stay on the device");
}

const char* CudaEngine::bindingName(int32_t binding) const noexcept {
  if (binding >= 0 && binding < std::ssize(binding_names_)) return binding_names_[binding].c_str();
  reporter().fail(Error("the engine has no binding " + std::to_string(binding),
                        "it has " + std::to_string(binding_names_.size())));
  return nullptr;
}

const char* CudaEngine::tensorOf(int32_t binding) const noexcept {
  return bindingName(binding) != nullptr ? getIOTensorName(binding % getNbIOTensors()) : nullptr;
}

int32_t CudaEngine::bindingIndex(const char* name) const noexcept {
  const auto found = std::ranges::find(binding_names_, name != nullptr ? name : "");
  if (found != binding_names_.end()) return static_cast<int32_t>(found - binding_names_.begin());
  reporter().succeeds([&] { find(name); });
  return -1;
}

int32_t CudaEngine::maxBatchSize() const noexcept {
  const bool has_batch = implicit_batch_ && !engine_.inputs().empty();
  return has_batch ? static_cast<int32_t>(engine_.inputs()[0].range.max[0]) : 1;
}

}  // namespace burnish::compat
