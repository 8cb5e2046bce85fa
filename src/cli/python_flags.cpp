#include "cli/python_flags.h"

#include "cli/python_command.h"
#include "cli/report.h"
#include "support/error.h"

namespace burnish::cli {
namespace {

// Values as JSON.
std::string show(const std::string& value) { return json_string(value); }
std::string show(DataType type) { return json_string(name_of(type)); }
std::string show(const ShapeRange& range) {
  return text("[[{}], [{}], [{}]]", join(range.min, ", "), join(range.opt, ", "),
              join(range.max, ", "));
}
std::string show(int64_t number) { return std::to_string(number); }

template <class Number>
std::string show(const std::optional<Number>& number) {
  return number ? text("{}", *number) : "null";
}

template <class Value>
std::string show(const std::vector<Value>& values) {
  return text("[{}]", join(values, ", ", [](const Value& value) { return show(value); }));
}

template <class Value>
std::string show(const std::map<std::string, Value>& entries) {
  const auto show_entry = [](const auto& entry) {
    return show(entry.first) + ": " + show(entry.second);
  };
  return text("{{{}}}", join(entries, ", ", show_entry));
}

std::string show(Device device) {
  switch (device.kind) {
    case Device::Kind::gpu: return std::to_string(device.index);
    case Device::Kind::cpu: return R"("cpu")";
    case Device::Kind::reference: return R"("reference")";
    case Device::Kind::automatic: break;
  }
  return "null";
}

std::string record(const std::vector<std::pair<std::string_view, std::string>>& fields) {
  const auto show_field = [](const auto& field) {
    return text(R"("{}": {})", field.first, field.second);
  };
  return text("{{{}}}", join(fields, ", ", show_field));
}

/// The arguments of burnish.build, for the profile that is to be run.
std::string build_arguments(const Options& options) {
  const BuildOptions& build = options.build;
  const size_t profile = options.timing.profile;
  return record({
      {"fp16", text("{}", build.fp16)},
      {"bf16", text("{}", build.bf16)},
      {"tf32", text("{}", build.tf32)},
      {"int8", text("{}", build.int8)},
      {"calibration_cache",
       options.calibration_cache.empty() ? "null" : show(options.calibration_cache)},
      {"layer_precisions", show(build.layer_precisions)},
      {"layer_output_types", show(build.layer_output_types)},
      {"shapes", show(profile == 0 ? build.shapes : build.more_profiles[profile - 1])},
      {"input_types", show(build.input_types)},
      {"output_types", show(build.output_types)},
      {"workspace", show(build.workspace)},
      {"optimization_level", show(build.optimization_level)},
      {"device", show(build.device)},
      {"timing_cache", show(build.timing_cache)},
  });
}

std::string parsed_flags(std::span<const std::string> flags) {
  Options options = parse_options_without_model(flags);
  if (!options.load_engine.empty()) {
    throw Error("this command builds parts of a model, so it cannot start from --loadEngine",
                "give the ONNX model, and the flags that burnish inspect shows for the engine");
  }
  if (options.samples.size() > 1)
    throw Error("this command takes one set of inputs", "run it once for each --refPair");
  if (!options.save_engine.empty() || !options.debug_tensors.empty() ||
      options.accuracy.threshold || options.report != ReportOptions()) {
    options.warnings.emplace_back(
        "this command saves no engine and times nothing, so it ignores the flags for "
        "those, for reports, and --accuracyThreshold");
  }
  const SampleFiles sample =
      options.samples.empty() ? SampleFiles() : options.samples.begin()->second;
  return record({
      {"model", show(options.onnx)},
      {"build", build_arguments(options)},
      {"plugins", show(options.plugins)},
      {"run_shapes", show(options.run_shapes)},
      {"input_files", show(sample.inputs)},
      {"output_files", show(sample.outputs)},
      {"atol", show(options.accuracy.atol)},
      {"rtol", show(options.accuracy.rtol)},
      {"verbose", text("{}", options.verbose)},
      {"warnings", show(options.warnings)},
  });
}

}  // namespace

void run_python_with_flags(const std::string& module, std::span<const std::string> arguments) {
  std::vector<std::string> flags;
  std::vector<std::string> others;
  bool has_ended = false;
  for (const std::string& word : arguments) {
    has_ended = has_ended || word == "--";
    (!has_ended && word != "--help" && is_accepted_flag(word) ? flags : others).push_back(word);
  }
  others.insert(others.begin(), "--parsed=" + parsed_flags(flags));
  run_python(module, others);
}

}  // namespace burnish::cli
