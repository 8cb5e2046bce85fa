// Networks, and the parser that fills them.
#include "network.h"

#include <NvOnnxParser.h>

#include <algorithm>

#include "lowering.h"

namespace burnish::compat {
namespace {

// A type that the interface lacks is converted at the engine's boundary.
nv::DataType nearest_type(DataType type) {
  return to_type(type).value_or(name_of(type).starts_with('f') ? nv::DataType::kFLOAT
                                                               : nv::DataType::kINT64);
}

/// Nothing if the model's own will do.
std::vector<DataType> boundary_types(const std::deque<NetworkTensor>& tensors) {
  std::vector<DataType> types;
  bool changed = false;
  for (const NetworkTensor& tensor : tensors) {
    const std::optional<DataType> type = from_type(tensor.type);
    if (!type)
      throw Error("tensor '" + tensor.info.name + "' cannot have 4 bits", "use a wider type");
    types.push_back(*type);
    changed = changed || *type != tensor.info.type;
  }
  return changed ? types : std::vector<DataType>();
}

Profile with_fixed_shapes(Profile profile, const Network& network) {
  for (const NetworkTensor& input : network.inputs) {
    if (input.shape != input.info.shape && std::ranges::count(input.shape, -1) == 0)
      profile.try_emplace(input.info.name, ShapeRange{input.shape, input.shape, input.shape});
  }
  return profile;
}

class ParserError : public nvonnxparser::IParserError {
 public:
  explicit ParserError(std::string description) : description_(std::move(description)) {}
  ~ParserError() override = default;
  const char* desc() const noexcept override { return description_.c_str(); }

 private:
  std::string description_;
};

class Parser : public nvonnxparser::IParser {
 public:
  Parser(Network& network, nv::ILogger& logger) : network_(network), reporter_(logger) {}

  bool parse(const void* model, size_t size, const char* path) noexcept override {
    const std::span contents(static_cast<const std::byte*>(model), model != nullptr ? size : 0);
    return fill([&] { return OnnxModel::read(contents, path != nullptr ? path : ""); });
  }

  bool parseFromFile(const char* path, int /*verbosity*/) noexcept override {
    return fill([&] { return OnnxModel::read(checked_name(path)); });
  }

  int getNbErrors() const noexcept override { return static_cast<int>(errors_.size()); }
  const nvonnxparser::IParserError* getError(int index) const noexcept override {
    return index >= 0 && index < getNbErrors() ? &errors_[index] : nullptr;
  }
  void clearErrors() noexcept override { errors_.clear(); }

 private:
  bool fill(const std::function<OnnxModel()>& read) {
    try {
      if (network_.model) throw Error("the network already holds a model", "create one for each");
      const OnnxModel& model = network_.model.emplace(read());
      for (const TensorInfo& input : model.inputs()) network_.inputs.emplace_back(input, reporter_);
      for (const TensorInfo& output : model.outputs())
        network_.outputs.emplace_back(output, reporter_);
      return true;
    } catch (const std::exception& error) {
      reporter_.say(Level::kERROR, errors_.emplace_back(error.what()).desc());
      return false;
    }
  }

  Network& network_;
  Reporter reporter_;
  std::deque<ParserError> errors_;
};

}  // namespace

NetworkTensor::NetworkTensor(TensorInfo described, Reporter reporter)
    : info(std::move(described)),
      shape(info.shape),
      type(nearest_type(info.type)),
      reporter_(reporter) {}

nv::INetworkDefinition* make_network(nv::IBuilder& /*builder*/, Reporter /*reporter*/,
                                     nv::NetworkDefinitionCreationFlags flags) {
  return new Network(flags);
}

OnnxModel lower_network(const nv::INetworkDefinition& definition,
                        const nv::IBuilderConfig& /*config*/, BuildOptions& options) {
  const auto& network = static_cast<const Network&>(definition);
  if (!network.model) throw Error("the network is empty", "parse an ONNX model into it");
  options.input_types = boundary_types(network.inputs);
  options.output_types = boundary_types(network.outputs);
  options.shapes = with_fixed_shapes(options.shapes, network);
  for (Profile& profile : options.more_profiles) profile = with_fixed_shapes(profile, network);
  return *network.model;
}

}  // namespace burnish::compat

nvonnxparser::IParser* nvonnxparser::createParser(nvinfer1::INetworkDefinition& network,
                                                  nvinfer1::ILogger& logger) noexcept {
  using burnish::compat::Network;
  return new (std::nothrow) burnish::compat::Parser(static_cast<Network&>(network), logger);
}
