// An engine's layers, as text.
#include <nlohmann/json.hpp>

#include "burnish/interop.h"
#include "engine.h"
#include "refit/catalog.h"

namespace burnish::compat {
namespace {

using Json = nlohmann::ordered_json;

Json layers_of(const Engine& engine) {
  Json layers = Json::array();
  for (const std::string& layer : layer_information(engine)) layers.push_back(Json::parse(layer));
  return layers;
}

// Names come from the model, and need not be UTF-8.
std::string dumped(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string one_line(const Json& layer) {
  std::string line;
  for (const auto& [key, value] : layer.items())
    line += (line.empty() ? "" : ", ") + key + ": " +
            (value.is_string() ? value.get<std::string>() : dumped(value));
  return line + "\n";
}

class Inspector : public Reporting<nv::IEngineInspector> {
 public:
  explicit Inspector(const CudaEngine& engine)
      : Reporting(engine.reporter()), engine_(engine), layers_(layers_of(engine.engine())) {}

  bool setExecutionContext(const nv::IExecutionContext* context) noexcept override {
    if (context != nullptr && &context->getEngine() != &engine_)
      return reporter().fail(Error("the context is of another engine than the inspector's"));
    context_ = context;
    return true;
  }
  const nv::IExecutionContext* getExecutionContext() const noexcept override { return context_; }

  const char* getLayerInformation(int32_t index,
                                  nv::LayerInformationFormat format) const noexcept override {
    text_ = reporter().attempt(std::string(), [&] {
      if (index < 0 || index >= std::ssize(layers_) * engine_.getNbOptimizationProfiles())
        throw Error("the engine has no layer " + std::to_string(index));
      const Json& layer = layers_[index % layers_.size()];
      return format == nv::LayerInformationFormat::kJSON ? dumped(layer) : one_line(layer);
    });
    return text_.c_str();
  }

  const char* getEngineInformation(nv::LayerInformationFormat format) const noexcept override {
    text_ = reporter().attempt(std::string(), [&] {
      std::vector<std::string> names;
      for (int32_t i = 0; i < engine_.getNbIOTensors(); ++i)
        names.emplace_back(engine_.getIOTensorName(i));
      if (format == nv::LayerInformationFormat::kJSON)
        return dumped({{"Layers", layers_}, {"Bindings", names}}, 2);
      std::string lines = "Layers:\n";
      for (const Json& layer : layers_) lines += one_line(layer);
      lines += "\nBindings:\n";
      for (const std::string& name : names) lines += name + "\n";
      return lines;
    });
    return text_.c_str();
  }

 private:
  const CudaEngine& engine_;
  const nv::IExecutionContext* context_ = nullptr;
  Json layers_;
  mutable std::string text_;
};

}  // namespace

nv::IEngineInspector* CudaEngine::createEngineInspector() const noexcept {
  return reporter().attempt<nv::IEngineInspector*>(nullptr, [&] { return new Inspector(*this); });
}

int64_t CudaEngine::getEngineStat(nv::EngineStat stat) const noexcept {
  return reporter().attempt<int64_t>(-1, [&] {
    int64_t bytes = 0;
    if (stat != nv::EngineStat::kTOTAL_WEIGHTS_SIZE) {
      for (const WeightCatalog::Entry& entry : weights().entries()) {
        if (entry.info.strippable)
          bytes += packed_bytes(entry.prototype.type, entry.prototype.count);
      }
      return bytes;
    }
    for (const Json& layer : layers_of(engine_)) bytes += layer.at("WeightBytes").get<int64_t>();
    return bytes;
  });
}

}  // namespace burnish::compat
