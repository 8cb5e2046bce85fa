#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <set>
#include <utility>

#include "burnish/model.h"
#include "cli/accuracy.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/describe.h"
#include "cli/destinations.h"
#include "cli/inputs.h"
#include "cli/refit.h"
#include "cli/report.h"
#include "cli/scales.h"
#include "cli/values.h"
#include "engine/front_end.h"
#include "ir/scalar.h"
#include "support/error.h"
#include "support/file.h"

namespace burnish::cli {
namespace {

// Not getrusage, which also counts what the parent process held when it started this one.
double peak_mebibytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  size_t kibibytes = 0;
  status >> kibibytes;
  return mebibytes(kibibytes << 10);
}

std::vector<std::string> outputs_with(const std::vector<std::string>& extra,
                                      const std::string& path) {
  const Bytes file = map_file(path, "model");
  std::vector<std::string> names;
  const onnx::Model model = read_model(file, path);
  for (const onnx::ValueInfo& output : model.graph.outputs) names.emplace_back(output.name);
  for (const std::string& name : extra) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

/// Programs for TensorRT 8, which lacks int64, give and take int32 in its place.
void narrow_boundary_for_tensorrt_8(const std::string& path, BuildOptions& build) {
  const char* const api = std::getenv("BURNISH_TENSORRT_API");
  if (api == nullptr || std::string_view(api) != "8") return;
  const OnnxModel model = OnnxModel::read(path);
  const auto narrow = [](const std::vector<TensorInfo>& tensors, std::vector<DataType>& types) {
    if (std::ranges::count(tensors, DataType::i64, &TensorInfo::type) == 0) return;
    // A single float type stands for every float. Any other list is the user's own choice.
    if (types.size() > 1 || (types.size() == 1 && !is_float(types[0]))) return;
    const std::vector<DataType> asked = std::exchange(types, {});
    for (const TensorInfo& tensor : tensors) {
      const DataType own = tensor.type == DataType::i64 ? DataType::i32 : tensor.type;
      types.push_back(!asked.empty() && is_float(own) ? asked[0] : own);
    }
  };
  narrow(model.inputs(), build.input_types);
  narrow(build.outputs.empty() ? model.outputs() : model.describe(build.outputs),
         build.output_types);
}

Engine obtain_engine(const Options& options, Device device) {
  const Clock::time_point start = Clock::now();
  if (!options.load_engine.empty()) {
    Engine engine =
        Engine::load(options.load_engine, {.device = device, .progress = progress_bar()});
    say("Engine deserialized in {:g} sec.", seconds_since(start));
    return engine;
  }
  BuildOptions build = options.build;
  build.scales = scales_for(options);
  if (!options.debug_tensors.empty())
    build.outputs = outputs_with(options.debug_tensors, options.onnx);
  narrow_boundary_for_tensorrt_8(options.onnx, build);
  build.device = device;
  build.progress = progress_bar();
  Engine engine = Engine::build(options.onnx, build);
  say("Engine built in {:g} sec.", seconds_since(start));
  return engine;
}

std::vector<NamedFile> raw_files(const std::vector<TensorInfo>& infos,
                                 std::span<const Tensor> tensors, std::string_view role) {
  std::vector<NamedFile> files;
  std::set<std::string> stems;
  for (size_t i = 0; i < tensors.size(); ++i) {
    std::string stem = infos[i].name;
    std::ranges::replace_if(
        stem,
        [](unsigned char letter) {
          return std::isalnum(letter) == 0 &&
                 std::string_view("-.,").find(letter) == std::string_view::npos;
        },
        '_');
    while (!stems.insert(stem).second) stem += '_';
    files.push_back({text("{} {}", role, infos[i].name),
                     text("{}.{}.{}.{}.raw", stem, role, join(tensors[i].dims(), "."),
                          flag_name_of(tensors[i].type()))});
  }
  return files;
}

void write_raw_files(const Engine& engine, const Options& options, std::span<const Tensor> inputs,
                     std::span<const Tensor> outputs) {
  std::vector<NamedFile> files = raw_files(engine.outputs(), outputs, "output");
  std::vector<Tensor> tensors(outputs.begin(), outputs.end());
  const std::vector<NamedFile> input_files = raw_files(engine.inputs(), inputs, "input");
  const NamedFiles loaded = first_sample(options).inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    // An input that came from an earlier dump is there already.
    const std::string* source = find_named(loaded, engine.inputs()[i].name);
    if (source != nullptr && is_same_file(*source, input_files[i].path)) continue;
    files.push_back(input_files[i]);
    tensors.push_back(inputs[i]);
  }
  check_destinations(files_read(options), files);
  check_destinations(files_written(options), files);
  for (size_t i = 0; i < files.size(); ++i) {
    write_file(files[i].path, tensors[i].bytes().view());
    say("Wrote {} to {}", files[i].role, files[i].path);
  }
}

/// Returns the layers' times, if they were asked for.
std::optional<LayerProfile> run(const Engine& engine, Backend& backend, const Options& options) {
  const ReportOptions& report = options.report;
  const bool profiles =
      report.dump_profile || !report.profile_file.empty() || !report.page_file.empty();
  const std::vector<Tensor> inputs = make_inputs(engine, options, first_sample(options).inputs);
  say("Starting inference");
  const Measurements measurements = measure(engine, backend, inputs, options.timing, profiles);
  print_summary(measurements, options);
  if (report.dump_output) print_outputs(engine, measurements.outputs);
  if (report.dump_raw) write_raw_files(engine, options, inputs, measurements.outputs);
  for (const auto& [name, path] : report.tensor_files) {
    write_file(path, measurements.outputs[output_position(engine, name)].bytes().view());
    say("Wrote tensor {} to {}", name, path);
  }
  if (!report.times_file.empty()) write_file(report.times_file, times_json(measurements.times));
  if (!report.output_file.empty()) {
    write_file(report.output_file, outputs_json(engine, measurements.outputs));
  }
  if (!profiles) return std::nullopt;
  LayerProfile profile = summarize_profile(engine, measurements);
  if (report.dump_profile) {
    print_profile(profile);
    print_limits(engine, inputs, profile);
  }
  if (!report.profile_file.empty()) write_file(report.profile_file, profile_json(profile));
  return profile;
}

bool wants_results(const ReportOptions& report) {
  return report.uses_outputs() || report.dump_profile || !report.times_file.empty() ||
         !report.profile_file.empty();
}

}  // namespace

int build_and_run(const Options& options) {
  for (const std::string& warning : options.warnings) print_log(Severity::warning, warning);
  set_log_sink(print_log, options.verbose ? Severity::verbose : Severity::info);
  if (options.engine_version) {
    for (const std::string& line : describe_plans(read_engine_file(options.load_engine)))
      say("{}", line);
    return 0;
  }
  check_destinations(options);
  check_references_exist(options);

  // The CUDA libraries that a plugin brings with it have a say in the toolchain.
  for (const std::string& library : options.plugins) load_plugins(library);
  Device device = options.build.device;
  // Opening the device first keeps CUDA's own start out of the build and load times.
  const Clock::time_point start = Clock::now();
  const std::shared_ptr<Backend> backend = open_device(device, {});
  const std::string device_name =
      device.kind == Device::Kind::reference ? "the reference evaluator" : backend->description();
  say("Device: {}, opened in {:g} sec.", device_name, seconds_since(start));
  const Engine engine = obtain_engine(options, device);
  apply_refit_flags(engine, options);
  for (const std::string& line : describe_engine(engine)) say("{}", line);
  if (!options.save_engine.empty()) {
    save_as_asked(engine, options);
    say("Engine saved to {}", options.save_engine);
  }
  say("Peak host memory so far: {:.0f} MiB", peak_mebibytes());
  const ReportOptions& report = options.report;
  if (report.dump_layers) print_layers(engine, report.detailed_layers);
  if (!report.layers_file.empty()) {
    write_file(report.layers_file, layers_json(engine, report.detailed_layers));
  }

  check_profile(options.timing.profile, engine.profile_count());
  for (const auto& entry : report.tensor_files) output_position(engine, entry.first);
  const bool is_endless = options.timing.duration_s < 0;
  if (is_endless) check_accuracy(engine, options);
  std::optional<LayerProfile> profile;
  if (!options.skip_inference) {
    profile = run(engine, *backend, options);
  } else if (wants_results(report)) {
    print_log(Severity::warning,
              "inference is skipped, so there are no times or outputs to report");
  }
  if (!report.page_file.empty()) {
    const std::string& source = options.load_engine.empty() ? options.onnx : options.load_engine;
    write_file(report.page_file, page_html(engine, source, device_name, profile));
    say("Wrote the page {}", report.page_file);
  }
  if (!is_endless) check_accuracy(engine, options);
  return 0;
}

}  // namespace burnish::cli
