#include "refitter.h"

#include <algorithm>

#include "burnish/interop.h"
#include "nvinfer/enum_names.h"

namespace burnish::compat {
namespace {

constexpr nv::Weights kNoWeights{nv::DataType::kFLOAT, nullptr, 0};

template <class Element, class Get>
Weight converted(const WeightInfo& info, int64_t count, Get get) {
  const auto elements = std::make_shared<std::vector<Element>>(count);
  for (int64_t i = 0; i < count; ++i) (*elements)[i] = static_cast<Element>(get(i));
  return {{info.type, info.shape, elements->data()}, Location::host, elements};
}

bool needs_converting(const WeightInfo& info, nv::DataType type) {
  return bits_of(type) != 8 * static_cast<int>(size_of(info.type));
}

}  // namespace

Weight as_model_has_it(const WeightInfo& info, const nv::Weights& weights, Location location) {
  const auto& [type, values, count] = weights;
  if (!needs_converting(info, type)) return {{info.type, info.shape, values}, location};
  if (info.type == DataType::f64)
    return converted<double>(
        info, count, [&](int64_t i) { return static_cast<const float*>(weights.values)[i]; });
  if (info.type == DataType::i64)
    return converted<int64_t>(
        info, count, [&](int64_t i) { return static_cast<const int32_t*>(weights.values)[i]; });
  return converted<int8_t>(info, count, [&](int64_t i) {
    const int code = (static_cast<const uint8_t*>(weights.values)[i / 2] >> (i % 2 * 4)) & 15;
    return info.type == DataType::i4 && code > 7 ? code - 16 : code;
  });
}

Refitter::Refitter(const CudaEngine& engine, Reporter reporter)
    : Reporting(std::move(reporter)),
      engine_(engine.engine()),
      catalog_(engine.weights()),
      scales_(build_options(engine_).scales) {
  if (!catalog_.is_refittable())
    throw Error("the engine is not refittable", "build it with the flag REFIT");
  for (const WeightInfo& info : list_weights(engine_)) {
    if (info.missing) missing_.insert(info.name);
  }
}

std::set<std::string> Refitter::copies() const {
  std::set<std::string> names;
  for (const WeightInfo& info : list_weights(engine_)) {
    if (info.kind == WeightInfo::Kind::copy && !given_.contains(info.name)) names.insert(info.name);
  }
  return names;
}

void Refitter::set_from_model(const NamedWeights& weights) {
  for (const auto& [name, weight] : weights) {
    const WeightCatalog::Entry& entry = catalog_.at(name);
    nv::Weights shown = entry.prototype;
    if (!needs_converting(entry.info, shown.type)) shown.values = weight.tensor.data;
    given_[name] = {shown, nv::TensorLocation::kHOST, weight};
  }
}

bool Refitter::is_missing(const std::string& name) const {
  return missing_.contains(name) && !given_.contains(name);
}

int32_t Refitter::list_names(bool only_missing, int32_t size, const char** names) const {
  int32_t count = 0;
  for (const WeightCatalog::Entry& entry : catalog_.entries()) {
    if (only_missing ? !is_missing(entry.info.name) : !entry.is_listed) continue;
    if (count < size && names != nullptr) names[count] = entry.info.name.c_str();
    ++count;
  }
  return count;
}

int32_t Refitter::list_layers(bool only_missing, int32_t size, const char** layers,
                              nv::WeightsRole* roles) const {
  int32_t count = 0;
  for (const LayerWeights& use : catalog_.by_layer()) {
    if (only_missing && !is_missing(use.initializer)) continue;
    if (count < size && layers != nullptr) layers[count] = use.layer.c_str();
    if (count < size && roles != nullptr) roles[count] = use.role;
    ++count;
  }
  return count;
}

int32_t Refitter::getAllWeights(int32_t size, const char** names) noexcept {
  return list_names(false, size, names);
}
int32_t Refitter::getMissingWeights(int32_t size, const char** names) noexcept {
  return list_names(true, size, names);
}
int32_t Refitter::getAll(int32_t size, const char** layers, nv::WeightsRole* roles) noexcept {
  return list_layers(false, size, layers, roles);
}
int32_t Refitter::getMissing(int32_t size, const char** layers, nv::WeightsRole* roles) noexcept {
  return list_layers(true, size, layers, roles);
}

nv::Weights Refitter::getWeightsPrototype(const char* name) const noexcept {
  return reporter().attempt(nv::Weights{nv::DataType::kFLOAT, nullptr, -1},
                            [&] { return catalog_.at(checked_name(name)).prototype; });
}

bool Refitter::setNamedWeights(const char* name, nv::Weights weights,
                               nv::TensorLocation location) noexcept {
  return reporter().succeeds([&] {
    const WeightCatalog::Entry& entry = catalog_.at(checked_name(name));
    const std::string subject = "the weights '" + entry.info.name + "'";
    const auto show = [](const nv::Weights& each) {
      return std::to_string(each.count) + " of " + enum_name(each.type);
    };
    if (weights.type != entry.prototype.type || weights.count != entry.prototype.count) {
      throw Error(subject + " are given as " + show(weights) + ", but the engine has " +
                      show(entry.prototype),
                  "give the type and the count of getWeightsPrototype");
    }
    if (weights.values == nullptr && weights.count > 0)
      throw Error(subject + " have a null pointer", "give the address of their values");
    if (location == nv::TensorLocation::kDEVICE && needs_converting(entry.info, weights.type) &&
        engine_.device().kind == Device::Kind::gpu)
      throw Error(subject + " must be converted on the host", "give them in host memory");
    given_[entry.info.name] = {weights, location};
  });
}

bool Refitter::setWeights(const char* layer, nv::WeightsRole role, nv::Weights weights) noexcept {
  return reporter().attempt(false, [&] {
    const std::string name = checked_name(layer);
    for (const LayerWeights& use : catalog_.by_layer()) {
      if (use.layer == name && use.role == role)
        return setNamedWeights(use.initializer.c_str(), weights, nv::TensorLocation::kHOST);
    }
    throw Error(
        "the engine has no layer '" + name + "' with weights of the role " + enum_name(role),
        "use a layer and a role that getAll lists");
  });
}

const Refitter::Given& Refitter::given(const char* name) const {
  const auto found = given_.find(catalog_.at(checked_name(name)).info.name);
  if (found != given_.end()) return found->second;
  throw Error("the weights '" + checked_name(name) + "' are not set");
}

nv::Weights Refitter::getNamedWeights(const char* name) const noexcept {
  return reporter().attempt(kNoWeights, [&] { return given(name).weights; });
}

nv::TensorLocation Refitter::getWeightsLocation(const char* name) const noexcept {
  return reporter().attempt(nv::TensorLocation::kHOST, [&] { return given(name).location; });
}

bool Refitter::unsetNamedWeights(const char* name) noexcept {
  return name != nullptr && given_.erase(name) > 0;
}

int32_t Refitter::getTensorsWithDynamicRange(int32_t size, const char** names) const noexcept {
  int32_t count = 0;
  for (const auto& [tensor, scale] : scales_) {
    if (scale == 0) continue;
    if (count < size && names != nullptr) names[count] = tensor.c_str();
    ++count;
  }
  return count;
}

float Refitter::scale_of(const char* tensor) const {
  const std::string name = checked_name(tensor);
  for (const auto* scales : {&new_scales_, &scales_}) {
    if (const auto found = scales->find(name); found != scales->end()) return found->second;
  }
  throw Error("tensor '" + name + "' has no dynamic range",
              "use a name that getTensorsWithDynamicRange lists");
}

bool Refitter::setDynamicRange(const char* tensor, float min, float max) noexcept {
  return reporter().succeeds([&] {
    scale_of(tensor);
    const float scale = scale_of_range(tensor, min, max);
    new_scales_[tensor] = scale;
  });
}

float Refitter::getDynamicRangeMax(const char* tensor) const noexcept {
  return reporter().attempt(0.0F, [&] { return scale_of(tensor) * kLargestStep; });
}

bool Refitter::refitCudaEngineAsync(cudaStream_t stream) noexcept {
  return reporter().succeeds([&] {
    NamedWeights weights;
    for (const auto& [name, each] : given_) {
      const bool on_host = each.location == nv::TensorLocation::kHOST;
      weights[name] = each.from_model
                          ? *each.from_model
                          : as_model_has_it(catalog_.at(name).info, each.weights,
                                            on_host ? Location::host : Location::device);
    }
    std::map<std::string, float> scales = new_scales_;
    scales.merge(build_options(engine_).scales);
    if (!scales.empty() && new_scales_.empty() && missing_.empty()) {
      reporter().say(Level::kWARNING,
                     "the refit keeps the int8 ranges that were found for the old weights");
    }
    refit(engine_, weights, {scales, stream, [](auto...) { stop_if_wanted(); }});
    missing_.clear();
    // TensorRT 8 has no way to unset them, so its programs free weights once they have been used.
    if (reporter().api8()) given_.clear();
  });
}

}  // namespace burnish::compat

void* createInferRefitter_INTERNAL(void* engine, void* logger, int32_t version) noexcept {
  using namespace burnish::compat;  // NOLINT(google-build-using-namespace)
  if (engine == nullptr || logger == nullptr) return nullptr;
  const auto& owner = static_cast<const CudaEngine&>(*static_cast<nv::ICudaEngine*>(engine));
  Reporter reporter(*static_cast<nv::ILogger*>(logger), version);
  reporter.set_recorder(owner.getErrorRecorder());
  return reporter.attempt<nv::IRefitter*>(nullptr, [&] { return new Refitter(owner, reporter); });
}
