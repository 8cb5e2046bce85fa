#include "plugins/c_interface.h"

#include <map>

#include "ir/tensor.h"
#include "support/error.h"
#include "support/fork.h"
#include "support/lists.h"

namespace burnish {
namespace {

DataType plugin_type(int32_t number) {
  const auto type = data_type_numbered(number);
  if (!type)
    throw Error(text("its plugin names the unknown type {}", number), "correct the plugin");
  return *type;
}

BurnishAttribute view_of(const OpAttribute& attribute) {
  const char* name = attribute.name.c_str();
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&attribute.value))
    return {.name = name, .count = integers->size(), .integers = integers->data()};
  if (const auto* floats = std::get_if<std::vector<float>>(&attribute.value))
    return {.name = name, .count = floats->size(), .floats = floats->data()};
  if (const auto* words = std::get_if<std::string>(&attribute.value))
    return {.name = name, .count = words->size(), .text = words->c_str()};
  throw Error(text("its attribute '{}' is not integers, floats or a string", name),
              "give a plugin its tensors as inputs");
}

/// What a plugin's `describe` talks to. An exception must not pass through the plugin's C.
class CNode : public BurnishNode {
 public:
  CNode(std::span<const BurnishAttribute> attributes, OpDescription& description, size_t outputs)
      : BurnishNode{attributes.data(), attributes.size(), nullptr,    description.inputs.size(),
                    outputs,           on_constant,       on_combine, on_output},
        description_(description),
        outputs_(outputs) {
    for (const OpTensor& input : description.inputs) {
      const auto& shape = shapes_.emplace_back(
          map_items(input.shape, [](OpSize size) { return BurnishSize{size.handle}; }));
      inputs_.push_back(
          {static_cast<int32_t>(input.type), static_cast<int32_t>(shape.size()), shape.data()});
    }
    inputs = inputs_.data();
  }

  void ask(const BurnishPlugin& plugin) {
    if (const char* refusal = plugin.describe(this))
      throw Error(text("its plugin refuses it: {}", refusal), "correct the node");
    if (!fault_.empty()) throw Error("its plugin misdescribes it: " + fault_, "correct the plugin");
    const DataType given = description_.inputs[0].type;
    for (size_t i = 0; i < inputs_.size(); ++i)
      description_.inputs[i].type = plugin_type(inputs_[i].type);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const std::optional<Output>& set = outputs_[i];
      if (!set) throw Error(text("its plugin does not give output {}", i), "correct the node");
      OpOutput& output =
          description_.outputs.emplace_back(OpOutput{{plugin_type(set->type), set->shape}});
      // An output in the type that the first input was converted to is converted back.
      if (is_float(given) && output.type == description_.inputs[0].type)
        output.converted_to = given;
    }
  }

 private:
  struct Output {
    int32_t type = 0;
    std::vector<OpSize> shape;
  };

  static BurnishSize on_constant(BurnishNode* node, int64_t value) {
    return {static_cast<CNode*>(node)->description_.constant(value).handle};
  }

  static BurnishSize on_combine(BurnishNode* node, BurnishSize left, char symbol,
                                BurnishSize right) {
    using enum OpDescription::Operation;
    static const std::map<char, OpDescription::Operation> kOperations{
        {'+', add}, {'-', sub}, {'*', mul}, {'/', floor_div}, {'<', min}, {'>', max}};
    auto& self = static_cast<CNode&>(*node);
    if (const auto found = kOperations.find(symbol); found != kOperations.end())
      return {self.description_.combine({left.handle}, found->second, {right.handle}).handle};
    self.fault_ = text("'{}' is not an operation on sizes", symbol);
    return left;
  }

  static void on_output(BurnishNode* node, size_t index, BurnishTensorType given) {
    auto& self = static_cast<CNode&>(*node);
    if (index >= self.outputs_.size()) {
      self.fault_ = text("the node has no output {}", index);
      return;
    }
    Output& output = self.outputs_[index].emplace(Output{given.type});
    for (int32_t axis = 0; axis < given.rank; ++axis)
      output.shape.push_back({given.shape[axis].handle});
  }

  OpDescription& description_;
  std::vector<std::vector<BurnishSize>> shapes_;
  std::vector<BurnishTensorType> inputs_;
  std::vector<std::optional<Output>> outputs_;
  std::string fault_;
};

class CPlugin : public CustomOp {
 public:
  CPlugin(const BurnishPlugin& plugin, OpNode node)
      : plugin_(plugin),
        node_(std::move(node)),
        attributes_(map_items(node_.attributes, view_of)) {}

  bool is_pure() const override { return true; }

  std::optional<Error> refusal(bool on_gpu) const override {
    if (on_gpu ? plugin_.run_cuda != nullptr : plugin_.run_cpu != nullptr) return std::nullopt;
    return Error(text("the plugin {} has no {} function", node_.identity, on_gpu ? "CUDA" : "CPU"),
                 on_gpu ? "run it on the CPU" : "run it on a GPU");
  }

  void describe(OpDescription& description) override {
    CNode(attributes_, description, node_.output_count).ask(plugin_);
  }

  std::unique_ptr<OpRunner> attach(const OpRanges& /*ranges*/,
                                   const OpSetup& /*setup*/) const override {
    return std::make_unique<Runner>(*this);
  }

 private:
  struct Runner : OpRunner {
    explicit Runner(const CPlugin& owner) : op(owner) {}
    void run(const OpCall& call) override { op.run(call); }
    const CPlugin& op;
  };

  void run(const OpCall& given) const {
    const auto tensor = [](const OpCall::Argument& x) {
      return BurnishTensor{static_cast<int32_t>(x.type), static_cast<int32_t>(x.shape.size()),
                           x.shape.data(), x.data};
    };
    const auto inputs = map_items(given.inputs, tensor);
    const auto outputs = map_items(given.outputs, tensor);
    const BurnishCall call{attributes_.data(), attributes_.size(), inputs.data(),
                           inputs.size(),      outputs.data(),     outputs.size()};
    const char* fault =
        given.stream ? plugin_.run_cuda(&call, *given.stream) : plugin_.run_cpu(&call);
    if (fault == nullptr) return;
    throw Error(text("the plugin {} failed: {}", node_.identity, fault),
                "give it inputs that it takes");
  }

  const BurnishPlugin& plugin_;
  OpNode node_;
  std::vector<BurnishAttribute> attributes_;
};

class CPlugins final : public OpProvider {
 public:
  using Table = std::map<std::string, const BurnishPlugin*>;

  static CPlugins& get() {
    static CPlugins only;
    return only;
  }

  void add(Table added) {
    const TableLock lock;
    for (const auto& [identity, plugin] : added) {
      const auto known = plugins_.find(identity);
      if (known == plugins_.end() || known->second == plugin) continue;
      throw Error(text("another library has already given {}", identity), "load only one of them");
    }
    plugins_.merge(added);
  }

  bool provides(const std::string& identity) const override {
    const TableLock lock;
    return plugins_.contains(identity);
  }

  std::unique_ptr<CustomOp> create(const OpNode& node) const override {
    const TableLock lock;
    return std::make_unique<CPlugin>(*plugins_.at(node.identity), node);
  }

 private:
  Table plugins_;
};

}  // namespace

const OpProvider& c_plugins() { return CPlugins::get(); }

void register_c_plugins(const BurnishPluginList* list) {
  if (list == nullptr) throw Error("it gives no list of plugins", "correct burnish_plugins");
  if (list->abi != BURNISH_PLUGIN_ABI) {
    throw Error(text("it was built for version {} of the plugin ABI, and this release has {}",
                     list->abi, BURNISH_PLUGIN_ABI),
                "build it again with this release's burnish/plugin.h");
  }
  CPlugins::Table added;
  for (const BurnishPlugin& plugin : std::span(list->plugins, list->count)) {
    if (plugin.name == nullptr || plugin.describe == nullptr ||
        (plugin.run_cpu == nullptr && plugin.run_cuda == nullptr)) {
      throw Error("one of its plugins is incomplete",
                  "give each a name, describe, and run_cpu or run_cuda");
    }
    added[plugin_identity(plugin.name, plugin.version != nullptr ? plugin.version : "1",
                          plugin.name_space != nullptr ? plugin.name_space : "")] = &plugin;
  }
  CPlugins::get().add(std::move(added));
}

}  // namespace burnish
