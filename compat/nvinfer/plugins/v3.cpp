// The V3 interface.
#include <cstring>

#include "nvinfer/plugins/adapters.h"
#include "nvinfer/plugins/fields.h"
#include "nvinfer/plugins/registry.h"
#include "nvinfer/plugins/tensors.h"

namespace burnish::compat {
namespace {

/// A state is its kind, the tactic, and the fields.
constexpr size_t kV3StateHeader = 1 + sizeof(int32_t);

nv::IPluginV3OneRuntime& runtime_of(nv::IPluginV3& plugin) {
  return capability_of<nv::IPluginV3OneRuntime>(plugin, nv::PluginCapabilityType::kRUNTIME);
}

class V3Runner final : public OpRunner {
 public:
  V3Runner(const PluginOp& op, std::shared_ptr<nv::IPluginV3> source, int32_t tactic,
           const OpRanges& ranges)
      : op_(op),
        source_(std::move(source)),
        plugin_(attached()),
        runtime_(runtime_of(*plugin_)),
        tactic_(tactic),
        descs_(ranges) {}

  void run(const OpCall& call) override {
    const PlainDescs& all = descs_.plain;
    if (descs_.update(call)) {
      op_.check(runtime_.setTactic(tactic_), "setTactic");
      op_.check(
          runtime_.onShapeChange(all.inputs(), all.input_count, all.outputs(), all.output_count()),
          "onShapeChange");
      descs_.was_told();
    }
    op_.check(
        runtime_.enqueue(all.inputs(), all.outputs(), descs_.inputs.data(), descs_.outputs.data(),
                         call.workspace, static_cast<cudaStream_t>(call.stream.value_or(nullptr))),
        "enqueue");
  }

 private:
  nv::IPluginV3* attached() {
    auto* made = op_.require(runtime_of(*source_).attachToContext(&resources_), "attachToContext");
    if (made != source_.get()) return made;
    throw Error("a plugin gave itself from attachToContext", "have it give a clone");
  }

  const PluginOp& op_;
  PluginResources resources_;
  /// The two may share what does not change.
  std::shared_ptr<nv::IPluginV3> source_;
  V3Pointer plugin_;
  nv::IPluginV3OneRuntime& runtime_;
  int32_t tactic_;
  CallDescs descs_;
};

class V3Op final : public PluginOp {
 public:
  V3Op(const OpNode& node, const void* code) : PluginOp(node, code) {}

  /// A plugin may keep pointers into what it was made from.
  FieldList fields;
  std::shared_ptr<nv::IPluginV3> building;
  /// In an engine that was loaded: what each context's plugin comes from.
  std::shared_ptr<nv::IPluginV3> restored;

  void describe(OpDescription& description) override {
    nv::IPluginV3OneBuild& plugin = build();
    const int32_t count = checked_output_count(plugin.getNbOutputs());
    const auto output_types = [&](const Types& given) {
      Types types(count);
      check(plugin.getOutputDataTypes(types.data(), count, given.data(),
                                      static_cast<int32_t>(given.size())),
            "getOutputDataTypes");
      return types;
    };
    // In TensorRT's order, since a plugin may keep the types for its shapes.
    output_types(input_types(description));
    ExprBuilder builder(description);
    const std::vector<nv::DimsExprs> inputs = builder.inputs();
    const std::vector<nv::DimsExprs> values = builder.shape_inputs();
    std::vector<nv::DimsExprs> outputs(count);
    check(
        plugin.getOutputShapes(inputs.data(), static_cast<int32_t>(inputs.size()), values.data(),
                               static_cast<int32_t>(values.size()), outputs.data(), count, builder),
        "getOutputShapes");
    for (const nv::DimsExprs& shape : outputs) builder.add_output(shape);

    const auto supports = [&](int32_t position, const DynamicDescs& all) {
      return plugin.supportsFormatCombination(position, all.data(), all.input_count, count);
    };
    negotiate_formats(description, {output_types, supports});
    for (int32_t i = 0; i < count && plugin.getInterfaceInfo().major >= 2; ++i) {
      const int32_t input = static_cast<nv::IPluginV3OneBuildV2&>(plugin).getAliasedInput(i);
      if (input >= 0) description.outputs[i].overwrites = input;
    }
  }

  OpSetup configure(const OpRanges& ranges) override {
    const DynamicDescs all = bounded_descs(ranges);
    nv::IPluginV3OneBuild& plugin = build();
    check(plugin.configurePlugin(all.inputs(), all.input_count, all.outputs(), all.output_count()),
          "configurePlugin");
    std::vector<int32_t> tactics(std::max(plugin.getNbTactics(), 0));
    if (!tactics.empty()) {
      check(plugin.getValidTactics(tactics.data(), static_cast<int32_t>(tactics.size())),
            "getValidTactics");
    }
    const int32_t tactic = tactics.empty() ? 0 : tactics[0];
    check(runtime_of(*building).setTactic(tactic), "setTactic");
    const size_t workspace =
        plugin.getWorkspaceSize(all.inputs(), all.input_count, all.outputs(), all.output_count());
    OpSetup setup{state_of(*building, tactic), checked_size(workspace, "getWorkspaceSize")};
    building.reset();
    return setup;
  }

  std::unique_ptr<OpRunner> attach(const OpRanges& ranges, const OpSetup& setup) const override {
    auto source = restored ? restored : restore_v3(identity_, layer_, setup.state);
    int32_t tactic = 0;
    std::memcpy(&tactic, &setup.state[1], sizeof tactic);
    return std::make_unique<V3Runner>(*this, std::move(source), tactic, ranges);
  }

 private:
  nv::IPluginV3OneBuild& build() const {
    return capability_of<nv::IPluginV3OneBuild>(*building, nv::PluginCapabilityType::kBUILD);
  }
};

}  // namespace

std::string state_of(nv::IPluginV3& plugin, int32_t tactic) {
  const nv::PluginFieldCollection* fields = runtime_of(plugin).getFieldsToSerialize();
  if (fields == nullptr) {
    throw Error("its plugin gave nothing from getFieldsToSerialize",
                "have it give a collection, even an empty one");
  }
  return kV3State + std::string(reinterpret_cast<const char*>(&tactic), sizeof tactic) +
         FieldList(fields).serialize();
}

std::shared_ptr<nv::IPluginV3> restore_v3(const std::string& identity, const std::string& layer,
                                          std::string_view state) {
  nv::IPluginCreatorV3One* creator = require_creator(identity, state).v3();
  if (state.size() < kV3StateHeader) throw Error("the saved state of its plugin is cut short");
  auto fields = std::make_shared<FieldList>(FieldList::deserialize(state.substr(kV3StateHeader)));
  if (auto* made =
          creator->createPlugin(lasting_text(layer), fields->get(), nv::TensorRTPhase::kRUNTIME))
    return {made, [fields](const nv::IPluginV3* plugin) { delete plugin; }};
  throw Error("the plugin " + identity + " gave nothing from createPlugin, for its saved fields",
              "load the library that the engine was built with");
}

std::unique_ptr<CustomOp> make_v3_op(const OpNode& node, std::shared_ptr<nv::IPluginV3> plugin) {
  auto op = std::make_unique<V3Op>(node, plugin.get());
  op->building = std::move(plugin);
  return op;
}

std::unique_ptr<CustomOp> make_v3_op(const OpNode& node, nv::IPluginCreatorV3One& creator) {
  auto op = std::make_unique<V3Op>(node, &creator);
  if (node.state) {
    op->restored = restore_v3(node.identity, node.name, *node.state);
  } else {
    op->fields = FieldList::from_node(node, creator.getFieldNames());
    op->building =
        op->require(V3Pointer(creator.createPlugin(lasting_text(node.name), op->fields.get(),
                                                   nv::TensorRTPhase::kBUILD)),
                    "createPlugin");
  }
  return op;
}

}  // namespace burnish::compat
