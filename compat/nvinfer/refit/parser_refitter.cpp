// Setting a refitter's weights from an ONNX model.
#include "nvinfer/network/parser_errors.h"
#include "refitter.h"

namespace burnish::compat {
namespace {

class ParserRefitter : public ListingErrors<nvonnxparser::IParserRefitter> {
  static constexpr auto kFailed = nvonnxparser::ErrorCode::kREFIT_FAILED;

 public:
  ParserRefitter(Refitter& refitter, Reporter reporter)
      : ListingErrors(std::move(reporter)), refitter_(refitter) {}

  bool refitFromFile(const char* path) noexcept override {
    return succeeds(kFailed, [&] { set(read_weight_file(checked_name(path))); });
  }

  bool refitFromBytes(const void* model, size_t size, const char* path) noexcept override {
    return succeeds(kFailed, [&] {
      set(read_weight_file(bytes_at(model, size), path != nullptr ? path : ""));
    });
  }

  bool loadModelProto(const void* model, size_t size, const char* path) noexcept override {
    return succeeds(kFailed, [&] {
      const std::span<const std::byte> bytes = bytes_at(model, size);
      loaded_ = {{bytes.begin(), bytes.end()}, path != nullptr ? path : ""};
    });
  }

  bool loadInitializer(const char* name, const void* data, size_t size) noexcept override {
    return succeeds(kFailed, [&] {
      Loaded& model = loaded();
      const WeightCatalog::Entry& entry = refitter_.catalog().at(checked_name(name));
      const WeightInfo& info = entry.info;
      nv::Weights weights = entry.prototype;
      const bool is_packed = bits_of(weights.type) < 8;
      const auto needed = static_cast<size_t>(is_packed ? packed_bytes(weights.type, weights.count)
                                                        : weights.count * size_of(info.type));
      if (bytes_at(data, size).size() != needed) {
        throw Error("initializer '" + info.name + "' takes " + std::to_string(needed) +
                    " bytes, but is given " + std::to_string(size));
      }
      weights.values = data;
      model.initializers[info.name] = is_packed ? as_model_has_it(info, weights, Location::host)
                                                : Weight{{info.type, info.shape, data}};
    });
  }

  bool refitModelProto() noexcept override {
    return succeeds(kFailed, [&] {
      NamedWeights weights = loaded().initializers;
      std::set<std::string> given;
      for (const auto& entry : weights) given.insert(entry.first);
      weights.merge(read_weight_file(loaded().model, loaded().path, given));
      set(weights);
    });
  }

 private:
  struct Loaded {
    std::vector<std::byte> model;
    std::string path;
    NamedWeights initializers;
  };

  Loaded& loaded() {
    if (!loaded_) throw Error("no model is loaded", "call loadModelProto first");
    return *loaded_;
  }

  /// Sets all of them, or none.
  void set(const NamedWeights& weights) {
    constexpr const char* kRemedy = "export it as the engine's model was, or build a new engine";
    const WeightCatalog& catalog = refitter_.catalog();
    const std::set<std::string> copies = refitter_.copies();
    NamedWeights known;
    for (const auto& [name, weight] : weights) {
      const WeightCatalog::Entry* entry = catalog.find(name);
      if (entry == nullptr && catalog.is_whole_model() && to_type(weight.tensor.type))
        throw Error("the model has the weights '" + name + "', which the engine lacks", kRemedy);
      if (entry == nullptr) continue;
      const WeightInfo& info = entry->info;
      if (weight.tensor.type != info.type || weight.tensor.shape != info.shape)
        throw Error("the weights '" + name + "' differ from the engine's in type or shape",
                    kRemedy);
      const auto followed = weights.find(info.follows);
      const bool is_still_a_copy = copies.contains(name) && followed != weights.end() &&
                                   followed->second.tensor.data == weight.tensor.data;
      if (!is_still_a_copy) known.emplace(name, weight);
    }
    for (const WeightCatalog::Entry& entry : catalog.entries()) {
      if (entry.is_listed && !entry.is_hand_made && !weights.contains(entry.info.name))
        throw Error("the model lacks the engine's weights '" + entry.info.name + "'", kRemedy);
    }
    refitter_.set_from_model(known);
  }

  Refitter& refitter_;
  std::optional<Loaded> loaded_;
};

}  // namespace
}  // namespace burnish::compat

nvonnxparser::IParserRefitter* nvonnxparser::createParserRefitter(
    nvinfer1::IRefitter& refitter, nvinfer1::ILogger& logger) noexcept {
  using namespace burnish::compat;  // NOLINT(google-build-using-namespace)
  return new (std::nothrow) ParserRefitter(static_cast<Refitter&>(refitter), Reporter(logger));
}

void* createNvOnnxParserRefitter_INTERNAL(void* refitter, void* logger,
                                          int32_t /*version*/) noexcept {
  if (refitter == nullptr || logger == nullptr) return nullptr;
  return nvonnxparser::createParserRefitter(*static_cast<nvinfer1::IRefitter*>(refitter),
                                            *static_cast<nvinfer1::ILogger*>(logger));
}
