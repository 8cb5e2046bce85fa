#include "cli/describe.h"

#include "burnish/interop.h"
#include "engine/foreign_files.h"
#include "engine/option_flags.h"
#include "onnx/inputs.h"
#include "onnx/operators.h"
#include "support/error.h"
#include "support/file.h"

namespace burnish::cli {
namespace {

std::string show_sizes(const Dims& dims) {
  if (dims.empty()) return "scalar";
  return join(dims, "x", [](int64_t size) { return size < 0 ? "?" : std::to_string(size); });
}

std::string show_range(const ShapeRange& range) {
  return text("min {}, opt {}, max {}", show_sizes(range.min), show_sizes(range.opt),
              show_sizes(range.max));
}

std::string show_layout(const TensorInfo& info) {
  const Layout& layout = info.layout;
  std::string shown = layout.scale != 0 ? text(", scale {:g}", layout.scale) : "";
  if (layout.format == Format::chw) return shown;
  return text(", which is {} in the format {}{}", show_sizes(layout.model_shape(info.shape)),
              info_of(layout.format).name, shown);
}

std::string describe(const TensorInfo& info, std::string_view role) {
  const ShapeRange& range = info.values ? *info.values : info.range;
  const bool takes_any = info.values && range.max[0] == kUnbounded;
  const bool has_range = role != "Output" && !takes_any && (info.values || range.min != range.max);
  return text("{} {}: {} {}{}{}", role, info.name, name_of(info.type),
              show_sizes(role != "Output" && info.range.min == info.range.max ? info.range.opt
                                                                              : info.shape),
              has_range ? text(" ({}{})", info.values ? "values: " : "", show_range(range)) : "",
              show_layout(info));
}

std::string describe(const onnx::ValueInfo& info, std::string_view role) {
  const auto show = [](const onnx::Dimension& size) {
    if (size.value && *size.value >= 0) return std::to_string(*size.value);
    return std::string(size.name.empty() ? "?" : size.name);
  };
  const auto type = data_type_numbered(info.element_type);
  return text("{} {}: {}{}{}", role, info.name,
              info.kind == onnx::ValueInfo::Kind::sequence ? "sequence of " : "",
              type ? name_of(*type) : "unknown type",
              info.shape ? text(" [{}]", join(*info.shape, ", ", show)) : "");
}

void count_operators(const onnx::Graph& graph, std::map<std::string_view, int64_t>& counts) {
  for (const onnx::NodeProto& node : graph.nodes) {
    ++counts[node.op_type];
    for (const onnx::Attribute& attribute : node.attributes) {
      if (const auto* body = std::get_if<std::shared_ptr<const onnx::Graph>>(&attribute.value))
        count_operators(**body, counts);
    }
  }
}

std::string describe_support(const onnx::Model& model) {
  try {
    onnx::require_supported(model);
    return "Every operator is supported";
  } catch (const Error& error) {
    return text("It cannot be built as it is: {}", error.cause());
  }
}

}  // namespace

double mebibytes(size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

onnx::Model read_model(const Bytes& file, const std::string& path) {
  try {
    refuse_foreign_model(file.view());
    return onnx::parse_model(file.view());
  } catch (const Error& error) {
    throw Error(error.cause(), error.remedy(), text("'{}' cannot be read as a model", path));
  }
}

EngineFile read_engine_file(const std::string& path) {
  const Bytes file = map_file(path, "engine");
  try {
    return parse_engine_file(file);
  } catch (const Error& error) {
    throw Error(error.cause(),
                error.remedy().empty() ? "copy the engine again, or rebuild it" : error.remedy(),
                text("the engine '{}' cannot be read", path));
  }
}

Lines describe_model(const onnx::Model& model) {
  Lines lines{"Opsets: " + join(model.opsets, ", ", [](const auto& entry) {
                return text("{} {}", entry.first.empty() ? "ai.onnx" : entry.first, entry.second);
              })};
  for (const onnx::ValueInfo* input : onnx::fed_inputs(model.graph))
    lines.push_back(describe(*input, "Input"));
  for (const onnx::ValueInfo& output : model.graph.outputs)
    lines.push_back(describe(output, "Output"));
  lines.push_back(text("Nodes: {}; initializers: {}; functions: {}", model.graph.nodes.size(),
                       model.graph.initializers.size(), model.functions.size()));
  std::map<std::string_view, int64_t> counts;
  count_operators(model.graph, counts);
  lines.push_back("Operators, with those of subgraphs: " +
                  join(counts, ", ",
                       [](const auto& entry) { return text("{} {}", entry.first, entry.second); }));
  lines.push_back(describe_support(model));
  return lines;
}

Lines describe_source(const EngineSource& source) {
  const BuildOptions& options = source.options;
  // The level is always shown, and what goes by name has lines of its own.
  BuildOptions rest = options;
  rest.optimization_level = BuildOptions().optimization_level;
  rest.layer_precisions.clear();
  rest.layer_output_types.clear();
  rest.shapes.clear();
  rest.more_profiles.clear();
  Lines lines{text("Built with: --builderOptimizationLevel={}", options.optimization_level)};
  for (const std::string& flag : build_flags(rest)) lines[0] += " " + flag;
  if (options.int8) lines.push_back(text("Calibrated tensors: {}", options.scales.size()));
  for (const auto& [node, type] : options.layer_precisions)
    lines.push_back(text("Precision of {}: {}", node, flag_name_of(type)));
  for (const auto& [node, types] : options.layer_output_types)
    lines.push_back(text("Output types of {}: {}", node, join(types, "+", flag_name_of)));
  for (size_t i = 0; i <= options.more_profiles.size(); ++i) {
    for (const auto& [name, range] : i == 0 ? options.shapes : options.more_profiles[i - 1])
      lines.push_back(text("Profile {} of {}: {}", i, name, show_range(range)));
  }
  if (!options.outputs.empty()) lines.push_back("Chosen outputs: " + join(options.outputs, ", "));
  if (!source.plugins.empty()) lines.push_back("Plugins: " + join(source.plugins, ", "));
  return lines;
}

Lines describe_plans(const EngineFile& file) {
  Lines lines;
  for (const auto& [target, plan] : file.plans) {
    lines.push_back("Plan for " + target);
    if (!plan.toolchain.empty()) lines.push_back("  made with " + plan.toolchain);
  }
  if (lines.empty()) lines.emplace_back("It has no plan, so one is made when it is loaded");
  return lines;
}

Lines describe_engine(const Engine& engine) {
  Lines lines;
  for (size_t profile = 0; profile < engine.profile_count(); ++profile) {
    const std::string role =
        engine.profile_count() > 1 ? text("Profile {}, input", profile) : "Input";
    for (const TensorInfo& input : engine.inputs(profile)) lines.push_back(describe(input, role));
  }
  for (const TensorInfo& output : engine.outputs()) lines.push_back(describe(output, "Output"));
  lines.push_back(text("Layers: {}; activation memory: {:g} MiB", engine.layers().size(),
                       mebibytes(engine.arena_bytes())));
  return lines;
}

}  // namespace burnish::cli
