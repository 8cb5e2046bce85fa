#include <algorithm>
#include <filesystem>
#include <fstream>

#include "burnish/network.h"
#include "parsed_layers.h"
#include "parser_errors.h"

namespace burnish::compat {
namespace {

using Code = nvonnxparser::ErrorCode;

// The program may change its folder before it builds.
std::string absolute_path(const char* path) {
  return path != nullptr && *path != '\0' ? std::filesystem::absolute(path).string() : "";
}

class Parser : public ListingErrors<nvonnxparser::IParser> {
 public:
  Parser(Definition& network, nv::ILogger& logger)
      : ListingErrors(Reporter(logger)), network_(network) {}

  bool parse(const void* model, size_t size, const char* path) noexcept override {
    return loadModelProto(model, size, path) && parseModelProto();
  }

  bool parseFromFile(const char* path, int /*verbosity*/) noexcept override {
    if (load([&] { return OnnxModel::read(absolute_path(checked_name(path).c_str())); }))
      return parseModelProto();
    if (last_error().description.find("not supported") == std::string::npos) return false;
    std::ifstream file(path, std::ios::binary);
    const std::string contents{std::istreambuf_iterator<char>(file), {}};
    find_unsupported(contents.data(), contents.size());
    return false;
  }

  bool loadModelProto(const void* model, size_t size, const char* path) noexcept override {
    if (load([&] { return OnnxModel::read(bytes_at(model, size), absolute_path(path)); }))
      return true;
    find_unsupported(model, size);
    return false;
  }

  bool loadInitializer(const char* name, const void* data, size_t size) noexcept override {
    return succeeds(Code::kINVALID_VALUE, [&] {
      const std::vector<Declaration>& all = loaded().initializers();
      const auto found = std::ranges::find(all, checked_name(name), &Declaration::name);
      if (found == all.end())
        throw Error(std::string("the model has no initializer '") + name + "'");
      if (const size_t needed = packed_size(found->type, *found->shape);
          size != needed || (data == nullptr && size > 0)) {
        throw Error("initializer '" + found->name + "' needs " + std::to_string(needed) +
                    " bytes, but was given " + std::to_string(data != nullptr ? size : 0));
      }
      replacements_[name] = {static_cast<const char*>(data), size};
    });
  }

  bool parseModelProto() noexcept override {
    const bool parsed = succeeds(Code::kINVALID_GRAPH, [&] {
      const auto initializers = add_parsed_layers(network_, loaded());
      for (const auto& [name, bytes] : replacements_) initializers.at(name)->loaded.emplace(bytes);
      network_.edited |= !replacements_.empty();
      network_.rewired |= !replacements_.empty();
    });
    model_.reset();
    replacements_.clear();
    return parsed;
  }

  bool supportsModelV2(const void* model, size_t size, const char* path) noexcept override {
    unsupported_.clear();
    node_count_ = 0;
    const size_t first = network_.layers.size();
    is_whole_ = parse(model, size, path) && all_layers_import(first);
    subgraphs_.clear();
    for (size_t i = 0; i < node_count_; ++i) {
      if (unsupported_.contains(i)) continue;
      if (i == 0 || unsupported_.contains(i - 1)) subgraphs_.emplace_back();
      subgraphs_.back().push_back(static_cast<int64_t>(i));
    }
    return is_whole_;
  }

  bool supportsModel(const void* model, size_t size, SubGraphCollection_t& subgraphs,
                     const char* path) noexcept override {
    supportsModelV2(model, size, path);
    for (const Dims& nodes : subgraphs_)
      subgraphs.emplace_back(std::vector<size_t>(nodes.begin(), nodes.end()), is_whole_);
    return is_whole_;
  }

  int64_t getNbSubgraphs() noexcept override { return std::ssize(subgraphs_); }
  bool isSubgraphSupported(int64_t index) noexcept override {
    return has_subgraph(index) && is_whole_;
  }
  int64_t* getSubgraphNodes(int64_t index, int64_t& count) noexcept override {
    count = has_subgraph(index) ? std::ssize(subgraphs_[index]) : 0;
    return count > 0 ? subgraphs_[index].data() : nullptr;
  }
  bool supportsOperator(const char* name) const noexcept override {
    return name != nullptr && supports_operator(name);
  }

  const nv::ITensor* getLayerOutputTensor(const char* node, int64_t index) noexcept override {
    const auto found = std::ranges::find_if(network_.layers, [&](const Layer& layer) {
      return node != nullptr && layer.node && network_.parsed->nodes()[*layer.node].name == node;
    });
    return found != network_.layers.end() ? item_at(found->outputs, index) : nullptr;
  }

  void setFlags(nvonnxparser::OnnxParserFlags flags) noexcept override { flags_ = flags; }
  nvonnxparser::OnnxParserFlags getFlags() const noexcept override { return flags_; }

 private:
  bool load(const std::function<OnnxModel()>& read) {
    return succeeds(Code::kMODEL_DESERIALIZE_FAILED, [&] {
      if (network_.parsed || model_)
        throw Error("the network already holds a model", "create a network for each");
      if (network_.hasImplicitBatchDimension())
        throw Error("an ONNX model needs an explicit batch",
                    "create the network with kEXPLICIT_BATCH");
      if (getFlag(nvonnxparser::OnnxParserFlag::kENABLE_PLUGIN_OVERRIDE)) {
        throw Error(
            "kENABLE_PLUGIN_OVERRIDE is not supported: no plugin replaces ONNX's own operators",
            "put the plugin's nodes in another domain");
      }
      model_ = read();
    });
  }

  const OnnxModel& loaded() const {
    if (!model_) throw Error("no model is waiting to be parsed", "call loadModelProto first");
    return *model_;
  }

  bool has_subgraph(int64_t index) const {
    return (index >= 0 && index < std::ssize(subgraphs_)) ||
           reporter().fail(Error("there is no subgraph " + std::to_string(index)));
  }

  void blame(Code code, size_t position, const OnnxNode& node) {
    last_error().kind = code;
    last_error().position = static_cast<int>(position);
    last_error().culprit = node;
  }

  /// After a failure, which is laid to the first unsupported node if there is one.
  void find_unsupported(const void* model, size_t size) {
    try {
      size_t count = 0;
      const auto nodes = unsupported_nodes(bytes_at(model, size), count);
      if (nodes.empty()) return;
      node_count_ = count;
      for (const auto& entry : nodes) unsupported_.insert(entry.first);
      blame(Code::kUNSUPPORTED_NODE, nodes.begin()->first, nodes.begin()->second);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is damaged, as was said
    }
  }

  /// A node's attributes are read only as it is imported. A fault passes to all that follow it.
  bool all_layers_import(size_t first) {
    node_count_ = network_.layers.size() - first;
    network_.rewired = true;
    std::set<std::string> faults;
    for (size_t i = 0; i < node_count_; ++i) {
      try {
        for (const Tensor* output : network_.layers[first + i].outputs) {
          if (output != nullptr) network_.describe(*output);
        }
      } catch (const Error& error) {
        if (!faults.insert(error.what()).second) continue;
        succeeds(Code::kINVALID_NODE, [&] { throw error; });
        blame(Code::kINVALID_NODE, i, network_.parsed->nodes()[i]);
        unsupported_.insert(i);
      }
    }
    return faults.empty();
  }

  Definition& network_;
  nvonnxparser::OnnxParserFlags flags_ = bit_of(nvonnxparser::OnnxParserFlag::kNATIVE_INSTANCENORM);
  std::optional<OnnxModel> model_;
  std::map<std::string, std::string_view> replacements_;

  size_t node_count_ = 0;
  std::set<size_t> unsupported_;
  std::vector<Dims> subgraphs_;
  bool is_whole_ = false;
};

}  // namespace
}  // namespace burnish::compat

nvonnxparser::IParser* nvonnxparser::createParser(nvinfer1::INetworkDefinition& network,
                                                  nvinfer1::ILogger& logger) noexcept {
  return new (std::nothrow)
      burnish::compat::Parser(burnish::compat::definition_of(network), logger);
}

void* createNvOnnxParser_INTERNAL(void* network, void* logger, int /*version*/) noexcept {
  if (network == nullptr || logger == nullptr) return nullptr;
  return nvonnxparser::createParser(*static_cast<nvinfer1::INetworkDefinition*>(network),
                                    *static_cast<nvinfer1::ILogger*>(logger));
}
