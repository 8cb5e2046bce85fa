#include "nvinfer/plugins/built_in.h"

#include <algorithm>
#include <cstring>
#include <sstream>

#include "nvinfer/plugins/registry.h"
#include "nvinfer/plugins/surroundings.h"

namespace burnish::compat {
namespace {

struct BuiltInKind {
  BuiltInKind(const BuiltInRow& of, char digit) : row(of), version(1, digit) {
    std::istringstream words(row.fields);
    for (std::string word; words >> word;) {
      using enum nv::PluginFieldType;
      const auto type = word.ends_with(":f") ? kFLOAT32 : word.ends_with(":s") ? kCHAR : kINT32;
      declared.add({word.substr(0, word.find(':')).c_str(), nullptr, type, 1});
    }
  }

  const BuiltInRow& row;
  std::string version;
  FieldList declared;
};

/// What a built-in plugin of either interface is.
struct BuiltInSettings {
  BuiltInSettings() = default;
  BuiltInSettings(const BuiltInKind& of, const nv::PluginFieldCollection* given)
      : kind(&of), outputs(of.row.outputs) {
    FieldList kept;
    for (nv::PluginField field : fields_of(given)) {
      const std::string name = checked_name(field.name);
      if (name == "plugin_version" || name == "plugin_namespace") continue;
      // A plugin reads a field as the type that it declares, so programs may leave that out.
      for (const nv::PluginField& known : fields_of(of.declared.get())) {
        if (field.type == nv::PluginFieldType::kUNKNOWN && name == known.name)
          field = {field.name, field.data, known.type, 1};
      }
      const OpAttribute attribute = attribute_of(field);
      std::erase_if(attributes, [&](const OpAttribute& other) { return other.name == name; });
      attributes.push_back(attribute);
      const auto* integers = std::get_if<std::vector<int64_t>>(&attribute.value);
      if (name == "return_index" && integers != nullptr && integers->at(0) != 0) ++outputs;
      const auto* words = std::get_if<std::string>(&attribute.value);
      field.length = words != nullptr ? static_cast<int>(words->size()) : std::max(field.length, 1);
      kept.add(field);
    }
    fields = std::make_shared<const FieldList>(std::move(kept));
  }

  const BuiltInKind* kind = nullptr;
  int32_t outputs = 0;
  std::vector<OpAttribute> attributes;
  std::shared_ptr<const FieldList> fields;
};

int32_t only_as_layer() {
  plugin_reporter().refuse("calling a built-in plugin", "it has no code of its own",
                           "add it to a network");
  return -1;
}

class BuiltInV2 final : public nv::IPluginV2DynamicExt {
 public:
  explicit BuiltInV2(BuiltInSettings given = {}) : settings(std::move(given)) {}

  const char* getPluginType() const noexcept override { return settings.kind->row.name; }
  const char* getPluginVersion() const noexcept override { return settings.kind->version.c_str(); }
  const char* getPluginNamespace() const noexcept override { return name_space_.c_str(); }
  void setPluginNamespace(const char* name_space) noexcept override {
    name_space_ = name_space != nullptr ? name_space : "";
  }
  int32_t getNbOutputs() const noexcept override { return settings.outputs; }

  size_t getSerializationSize() const noexcept override {
    return settings.fields->serialize().size();
  }
  void serialize(void* buffer) const noexcept override {
    std::ranges::copy(settings.fields->serialize(), static_cast<char*>(buffer));
  }
  BuiltInV2* clone() const noexcept override { return new BuiltInV2(*this); }
  void destroy() noexcept override { delete this; }
  int32_t initialize() noexcept override { return 0; }
  void terminate() noexcept override {}

  nv::DimsExprs getOutputDimensions(int32_t, const nv::DimsExprs*, int32_t,
                                    nv::IExprBuilder&) noexcept override {
    return {only_as_layer(), {}};
  }
  nv::DataType getOutputDataType(int32_t, const nv::DataType*, int32_t) const noexcept override {
    return static_cast<nv::DataType>(only_as_layer());
  }
  bool supportsFormatCombination(int32_t, const nv::PluginTensorDesc*, int32_t,
                                 int32_t) noexcept override {
    return only_as_layer() == 0;
  }
  void configurePlugin(const nv::DynamicPluginTensorDesc*, int32_t,
                       const nv::DynamicPluginTensorDesc*, int32_t) noexcept override {}
  size_t getWorkspaceSize(const nv::PluginTensorDesc*, int32_t, const nv::PluginTensorDesc*,
                          int32_t) const noexcept override {
    return 0;
  }
  int32_t enqueue(const nv::PluginTensorDesc*, const nv::PluginTensorDesc*, const void* const*,
                  void* const*, void*, cudaStream_t) noexcept override {
    return only_as_layer();
  }

  BuiltInSettings settings;

 private:
  std::string name_space_;
};

/// It has only its names, since nothing else of it can be called.
class BuiltInV3 final : public nv::IPluginV3, public nv::IPluginV3OneCore {
 public:
  explicit BuiltInV3(BuiltInSettings given = {}) : settings(std::move(given)) {}

  nv::IPluginCapability* getCapabilityInterface(nv::PluginCapabilityType type) noexcept override {
    return type == nv::PluginCapabilityType::kCORE ? this : nullptr;
  }
  nv::IPluginV3* clone() noexcept override { return new BuiltInV3(*this); }
  const char* getPluginName() const noexcept override { return settings.kind->row.name; }
  const char* getPluginVersion() const noexcept override { return settings.kind->version.c_str(); }
  const char* getPluginNamespace() const noexcept override { return ""; }

  BuiltInSettings settings;
};

template <class Interface, class Plugin>
class BuiltInCreator : public Interface {
 public:
  BuiltInCreator(const BuiltInRow& row, char version) : kind_(row, version) {}

  const char* getPluginName() const noexcept override { return kind_.row.name; }
  const char* getPluginVersion() const noexcept override { return kind_.version.c_str(); }
  const char* getPluginNamespace() const noexcept override { return ""; }
  const nv::PluginFieldCollection* getFieldNames() noexcept override {
    return kind_.declared.get();
  }

 protected:
  Plugin* make(const nv::PluginFieldCollection* fields) const noexcept {
    return plugin_reporter().attempt<Plugin*>(nullptr, [&] { return new Plugin({kind_, fields}); });
  }

 private:
  BuiltInKind kind_;
};

class BuiltInV2Creator final : public BuiltInCreator<nv::IPluginCreator, BuiltInV2> {
 public:
  using BuiltInCreator::BuiltInCreator;
  void setPluginNamespace(const char* /*name_space*/) noexcept override {}
  nv::IPluginV2* createPlugin(const char* /*layer*/,
                              const nv::PluginFieldCollection* fields) noexcept override {
    return make(fields);
  }
  nv::IPluginV2* deserializePlugin(const char* /*layer*/, const void* data,
                                   size_t bytes) noexcept override {
    return plugin_reporter().attempt<nv::IPluginV2*>(nullptr, [&] {
      return make(FieldList::deserialize({static_cast<const char*>(data), bytes}).get());
    });
  }
};

class BuiltInV3Creator final : public BuiltInCreator<nv::IPluginCreatorV3One, BuiltInV3> {
 public:
  using BuiltInCreator::BuiltInCreator;
  nv::IPluginV3* createPlugin(const char* /*layer*/, const nv::PluginFieldCollection* fields,
                              nv::TensorRTPhase /*phase*/) noexcept override {
    return make(fields);
  }
};

template <class Ours, class Interface>
const BuiltInSettings* settings_if(const Interface& plugin) {
  const Ours sample;
  if (virtual_table_of(&plugin) != virtual_table_of(static_cast<const Interface*>(&sample)))
    return nullptr;
  return &static_cast<const Ours&>(plugin).settings;
}

std::optional<BuiltInNode> node_of(const BuiltInSettings* settings) {
  if (settings == nullptr) return std::nullopt;
  return BuiltInNode{settings->attributes, settings->outputs};
}

}  // namespace

const std::map<std::string, nv::IPluginCreatorInterface*>& built_in_creators() {
  static const auto* const kAll = [] {
    auto* all = new std::map<std::string, nv::IPluginCreatorInterface*>;
    for (const BuiltInRow& row : built_in_rows()) {
      const size_t bar = row.versions.find('|');
      for (size_t i = 0; i < row.versions.size(); ++i) {
        if (i == bar) continue;
        const char version = row.versions[i];
        auto& creator = (*all)[plugin_identity(row.name, {version}, "")];
        if (i < bar) creator = new BuiltInV2Creator(row, version);
        if (i > bar) creator = new BuiltInV3Creator(row, version);
      }
    }
    return all;
  }();
  return *kAll;
}

std::optional<BuiltInNode> built_in_behind(const nv::IPluginV2& plugin) {
  return node_of(settings_if<BuiltInV2>(plugin));
}

std::optional<BuiltInNode> built_in_behind(const nv::IPluginV3& plugin) {
  return node_of(settings_if<BuiltInV3>(plugin));
}

}  // namespace burnish::compat
