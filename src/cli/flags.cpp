#include "cli/flags.h"

#include <array>
#include <tuple>

#include "cli/values.h"
#include "support/error.h"

namespace burnish::cli {
namespace {

using Value = std::string_view;
using Accuracy = AccuracyOptions;
using Timing = TimingOptions;
using Report = ReportOptions;

/// A flag that stores its parsed value in a member of the options, or of one of their parts.
template <class Member, class Part>
auto store(Member Part::* member, auto parse) {
  return [=](Options& o, Value value) {
    std::get<Part&>(std::tie(o, o.build, o.accuracy, o.timing, o.report)).*member = parse(value);
  };
}

auto on(auto member) { return store(member, is_on); }
auto off(auto member) { return store(member, std::not_fn(is_on)); }
auto path(auto member) { return store(member, std::identity()); }
auto number(auto member, double least = 0) {
  return store(member, [=](Value value) { return parse_number(value, least); });
}
auto integer(auto member, int64_t least = 0, int64_t most = INT32_MAX) {
  return store(member, [=](Value value) { return parse_integer(value, least, most); });
}

// A flag may be repeated to name more inputs; for the same input the last one wins.
template <class Map>
void add_entries(Map& entries, Map added) {
  added.merge(entries);
  entries = std::move(added);
}

void set_pools(Options& options, Value value) {
  for (const auto& [pool, bytes] : parse_pools(value)) {
    if (pool == "workspace") {
      options.build.workspace = bytes;
    } else {
      options.warnings.push_back(text("the pool {} is ignored: only workspace exists", pool));
    }
  }
}

void set_verbosity(Options& options, Value value) {
  options.report.detailed_layers = value == "detailed" || value == "verbose";
  if (!options.report.detailed_layers && value != "layer_names_only" && value != "default" &&
      value != "none") {
    throw Error(text("there is no verbosity '{}'", value),
                "choose from layer_names_only, detailed and none");
  }
}

void check_platform(Options& /*options*/, Value value) {
  if (value == "SameAsBuild") return;
  throw Error(text("the platform '{}' is not supported: burnish runs only on Linux", value),
              "use SameAsBuild");
}

bool permits_sparsity(Value value) {
  if (value == "force")
    throw Error("burnish never alters weights", "prune the model, and give --sparsity=enable");
  if (value != "enable" && value != "disable")
    throw Error(text("there is no sparsity '{}'", value), "choose enable or disable");
  return value == "enable";
}

void set_constraints(Options& options, Value value) {
  if (value != "none" && value != "prefer" && value != "obey")
    throw Error(text("there is no constraint '{}'", value), "choose from none, prefer and obey");
  options.precision_constraints = value != "none";
}

template <class Option>
void read_option(BuildOptions& build, Option BuildOptions::* member, int64_t most, Value value) {
  Option& option = build.*member;
  if constexpr (std::is_same_v<Option, bool>) {
    option = member == &BuildOptions::sparse_weights ? permits_sparsity(value)
                                                     : is_on(value) != BuildOptions().*member;
  } else if constexpr (std::is_integral_v<Option>) {
    option = static_cast<Option>(parse_integer(value, 0, most));
  } else if constexpr (std::is_floating_point_v<Option>) {
    option = static_cast<Option>(parse_number(value, 0));
  } else if constexpr (std::is_same_v<Option, std::string>) {
    option = value;
  } else if constexpr (std::is_same_v<Option, std::optional<size_t>>) {
    option = parse_bytes(value);
  } else if constexpr (std::is_same_v<Option, std::vector<DataType>>) {
    std::tie(option, build.*formats_beside(member)) = parse_io_formats(value);
  } else if constexpr (std::is_same_v<Option, std::map<std::string, std::vector<DataType>>>) {
    add_entries(option, parse_layer_types(value));
  } else if constexpr (std::is_same_v<Option, std::map<std::string, DataType>>) {
    for (const auto& [layer, types] : parse_layer_types(value)) {
      if (types.size() > 1) throw Error(text("'{}' has several precisions", layer), "give it one");
      option[layer] = types[0];
    }
  } else {
    throw Error("no flag can give an option of this type", "add the type to read_option");
  }
}

/// The flags of `for_each_build_option`, and then `others`.
std::vector<Flag> with_build_options(const std::vector<Flag>& others) {
  std::vector<Flag> flags;
  for_each_build_option([&](auto member, const OptionInfo& info) {
    if (info.flag.empty()) return;
    const Value name = info.flag.substr(0, info.flag.find('='));
    flags.push_back(
        {name, name == info.flag ? "" : info.flag.substr(name.size() + 1), info.help,
         [=, most = info.most](Options& o, Value v) { read_option(o.build, member, most, v); }});
  });
  flags.insert(flags.end(), others.begin(), others.end());
  return flags;
}

void add_plugins(Options& options, Value value) { options.plugins.emplace_back(value); }

ShapeBounds& current_profile(Options& options) { return options.profiles[options.current_profile]; }
SampleFiles& current_sample(Options& options) { return options.samples[options.current_sample]; }

void start_profile(Options& options, Value value) {
  options.current_profile = parse_integer(value, 0);
  options.profiles.try_emplace(options.current_profile);
}

void start_sample(Options& options, Value value) {
  options.current_sample = parse_integer(value, 0);
  options.samples.try_emplace(options.current_sample);
}

void add_debug_tensors(Options& options, Value value) {
  for (std::string& name : parse_names(value)) options.debug_tensors.push_back(std::move(name));
}

void keep_on(Options& /*options*/, Value value) {
  if (!is_on(value)) throw Error("it cannot be turned off", "leave the flag out");
}

const auto kModelFlags = std::vector<Flag>({
    {"onnx", "FILE", "Build an engine from this ONNX model", path(&Options::onnx)},
    {"loadEngine", "FILE", "Load an engine instead of building one", path(&Options::load_engine)},
    {"saveEngine", "FILE", "Save the engine; an existing file is replaced only on success",
     path(&Options::save_engine)},
    {"refitFrom", "FILE", "Give the engine the weights of an ONNX model or a safetensors file",
     path(&Options::refit_file)},
    {"refitFromOnnx", "", "The same for the model of --onnx, with --loadEngine",
     on(&Options::refit)},
    {"refit", "", "Likewise; every engine can be refitted", on(&Options::refit)},
    {"timeRefit", "", "Time a refit with the weights that the engine has",
     on(&Options::time_refit)},
    {"dumpRefit", "", "Print the weights that a refit can replace", on(&Options::dump_refit)},
    {"stripWeights", "", "Save the engine without its weights, to be refitted after loading",
     on(&Options::strip_weights)},
    {"stripAllWeights", "", "The same as --stripWeights", on(&Options::strip_weights)},
    {"weightless", "", "The same as --stripWeights", on(&Options::strip_weights)},
    {"device", "N|cpu|reference", "Where to run (default: GPU 0 if usable, or else the CPU)",
     store(&BuildOptions::device, parse_device)},
    {"plugins", "FILE", "Load a library of plugins; may be repeated", add_plugins},
    {"staticPlugins", "FILE", "The same as --plugins", add_plugins},
    {"dynamicPlugins", "FILE", "The same as --plugins", add_plugins},
});

const auto kBuildFlags = with_build_options({
    {"minShapes", "NAME:1x3,...", "The smallest shapes that the engine takes",
     [](Options& o, Value v) { add_entries(current_profile(o).min, parse_shapes(v)); }},
    {"optShapes", "NAME:1x3,...", "The shapes that kernels are tuned for",
     [](Options& o, Value v) { add_entries(current_profile(o).opt, parse_shapes(v)); }},
    {"maxShapes", "NAME:1x3,...", "The largest shapes that the engine takes",
     [](Options& o, Value v) { add_entries(current_profile(o).max, parse_shapes(v)); }},
    {"profile", "N", "The three flags above, where they follow, are for profile N", start_profile},
    {"calib", "FILE", "Read the scales for --int8 from this calibration cache",
     path(&Options::calibration_cache)},
    {"best", "", "The same as --fp16 --int8", on(&Options::best)},
    {"fp8", "", "Follow the model's FP8 Q/DQ nodes (always so)", keep_on},
    {"int4", "", "Follow the model's INT4 Q/DQ nodes (always so)", keep_on},
    {"precisionConstraints", "MODE", "With none, ignore the types given by node (default obey)",
     set_constraints},
    {"stronglyTyped", "", "Follow the model's types, ignoring --fp16, --bf16 and --int8",
     on(&Options::strongly_typed)},
    {"memPoolSize", "workspace:SIZE", "The most scratch memory for one layer: 256, 512K, 1.5G",
     set_pools},
    {"noBuilderCache", "", "Time every layer afresh, and leave --timingCacheFile alone",
     off(&Options::builder_cache)},
    {"markDebug", "NAME,...", "Make these tensors outputs too, for --saveDebugTensors",
     add_debug_tensors},
    {"runtimePlatform", "SameAsBuild", "Accepted: an engine opens on any Linux machine",
     check_platform},
});

const auto kRunFlags = std::vector<Flag>({
    {"skipInference", "", "Stop once the engine is built or loaded", on(&Options::skip_inference)},
    {"buildOnly", "", "The same as --skipInference", on(&Options::skip_inference)},
    {"timeDeserialize", "", "The same, since loading is always timed",
     [](Options& o, Value v) { o.skip_inference |= is_on(v); }},
    {"getPlanVersionOnly", "", "Print the releases and devices that an engine has plans for",
     on(&Options::engine_version)},
    {"useProfile", "N", "The profile to run (default 0)", integer(&Timing::profile)},
    {"shapes", "NAME:1x3,...", "The shapes to run, and to build for if no range is given",
     [](Options& o, Value v) { add_entries(o.run_shapes, parse_shapes(v)); }},
    {"loadInputs", "NAME:FILE,...", "Read inputs from raw files (default: random values)",
     [](Options& o, Value v) { add_entries(current_sample(o).inputs, parse_named_files(v)); }},
    {"warmUp", "MS", "Run this long before timing (default 200)", number(&Timing::warm_up_ms)},
    {"duration", "SECONDS", "Time for at least this long (default 3; -1 never stops)",
     number(&Timing::duration_s, -1)},
    {"iterations", "N", "Time at least this many inferences (default 10)",
     integer(&Timing::iterations)},
    {"idleTime", "MS", "Sleep this long between inferences", number(&Timing::idle_ms)},
    {"sleepTime", "MS", "Sleep this long before the first inference", number(&Timing::delay_ms)},
    {"infStreams", "N", "Run this many contexts side by side (default 1)",
     integer(&Timing::streams, 1, 256)},
    {"streams", "N", "The same as --infStreams", integer(&Timing::streams, 1, 256)},
    {"threads", "", "Drive each context from a thread of its own", on(&Timing::threads)},
    {"noDataTransfers", "", "Leave inputs and outputs on the device", off(&Timing::data_transfers)},
    {"includeDataTransfers", "", "Copy them for each inference (the default)",
     on(&Timing::data_transfers)},
    {"exposeDMA", "", "Finish each inference and its copies before starting the next",
     off(&Timing::overlap)},
    {"useCudaGraph", "", "Replay CUDA graphs (the default)", on(&Timing::cuda_graphs)},
    {"noCudaGraph", "", "Launch each kernel directly", off(&Timing::cuda_graphs)},
    {"useSpinWait", "", "Keep a core busy while waiting for the GPU (the default)",
     on(&Timing::spin)},
    {"noSpinWait", "", "Sleep through most of each wait", off(&Timing::spin)},
    {"separateProfileRun", "", "Profile layers after the timed run (always so)", keep_on},
});

const auto kAccuracyFlags = std::vector<Flag>({
    {"loadRefOutputs", "NAME:FILE,...", "Fail unless the outputs match these raw files",
     [](Options& o, Value v) { add_entries(current_sample(o).outputs, parse_named_files(v)); }},
    {"refPair", "N", "--loadInputs and --loadRefOutputs, where they follow, are pair N",
     start_sample},
    {"accuracyAlgorithm", "LOSS", "l0 (the default), l1, l2, lInf or cos",
     store(&Accuracy::loss, parse_loss)},
    {"accuracyThreshold", "X", "The most loss that passes (default 0, for l0 only)",
     number(&Accuracy::threshold)},
    {"atol", "X", "l0 is the share of values off by over atol + rtol * |reference|",
     number(&Accuracy::atol)},
    {"rtol", "X", "Both are 1e-5 by default", number(&Accuracy::rtol)},
});

const auto kReportFlags = std::vector<Flag>({
    {"avgRuns", "N", "Print averages over this many inferences (default 10)",
     integer(&Report::average_runs, 1)},
    {"percentile", "P,...", "The percentiles to print (default 90,95,99)",
     store(&Report::percentiles, parse_percentiles)},
    {"dumpOutput", "", "Print the outputs", on(&Report::dump_output)},
    {"dumpRawBindingsToFile", "", "Write each input and output to NAME.ROLE.SIZES.TYPE.raw here",
     on(&Report::dump_raw)},
    {"saveDebugTensors", "NAME:FILE,...", "Write tensors of --markDebug as raw values",
     [](Options& o, Value v) { add_entries(o.report.tensor_files, parse_named_files(v)); }},
    {"dumpProfile", "", "Print each layer's time", on(&Report::dump_profile)},
    {"dumpLayerInfo", "", "Print the layers", on(&Report::dump_layers)},
    {"dumpOptimizationProfile", "", "Print each profile's ranges of shapes (always so)", keep_on},
    {"profilingVerbosity", "LEVEL", "With detailed, layer information has tensors and tactics",
     set_verbosity},
    {"exportTimes", "FILE", "Write each inference's times as JSON",
     [](Options& o, Value v) {
       o.report.times_file = v;
       o.timing.keeps_every_time = true;
     }},
    {"exportOutput", "FILE", "Write the outputs as JSON", path(&Report::output_file)},
    {"exportProfile", "FILE", "Write each layer's time as JSON", path(&Report::profile_file)},
    {"exportLayerInfo", "FILE", "Write the layers as JSON", path(&Report::layers_file)},
    {"verbose", "", "Log each step of the build", on(&Options::verbose)},
    {"version", "", "Print the version and this tool's path", on(&Options::version)},
    {"help", "", "Print this text (also -h)", on(&Options::help)},
});

const auto kGroups = std::to_array<FlagGroup>({
    {"Model and device", kModelFlags},
    {"Building", kBuildFlags, true},
    {"Running", kRunFlags},
    {"Checking accuracy", kAccuracyFlags},
    {"Reporting", kReportFlags},
});

using enum ForeignFlags::Treatment;

constexpr auto kForeignFlags = std::to_array<ForeignFlags>({
    {ignored,
     "tacticSources avgTiming minTiming maxTactics heuristic preview maxAuxStreams directIO "
     "noCompilationCache errorOnTimingCacheMiss tilingOptimizationLevel "
     "l2LimitForTiling decomposableAttentions pluginInstanceNorm pi nativeInstanceNorm ni "
     "monitorMemory tempdir tempfileControls",
     "it steers TensorRT's builder"},
    {ignored,
     "versionCompatible vc hardwareCompatibilityLevel excludeLeanRuntime useRuntime "
     "ignoreParsedPluginLibs leanDLLPath",
     "every engine opens on any device, in this release and later ones"},
    {ignored,
     "allocationStrategy persistentCacheRatio useManagedMemory allowGPUFallback nvtxMode "
     "asyncFileReader",
     "it steers TensorRT's runtime"},
    {ignored, "explicitBatch explicitPrecision", "that is how ONNX models always are"},
    {ignored, "minShapesCalib optShapesCalib maxShapesCalib calibProfile",
     "the tool reads calibration caches, and burnish.build makes them"},
    {refused, "setPluginsToSerialize", "an engine holds no plugin's code; load it with --plugins"},
    {refused,
     "useDLACore buildDLAStandalone layerDeviceTypes adjustForDLA reportCapabilityDLA "
     "uint8AsymmetricQuantizationDLA",
     "there is no DLA back end"},
    {refused,
     "safe consistency restricted safetyPlugins dumpKernelText cpuOnly remoteAutoTuningConfig",
     "there is no safety-certified runtime"},
    {refused, "deploy model output uff uffInput uffNHWC batch maxBatch",
     "only ONNX models are read, and their batch size is set with --shapes"},
    {refused, "allowWeightStreaming weightStreamingBudget", "weights cannot be streamed"},
    {refused, "distributiveIndependence", "rows may be summed in different orders"},
    {refused, "enablePluginOverride", "a plugin cannot replace one of ONNX's operators"},
    {refused, "tuneBuildRoute* setBuildRoute tuning* saveAllEngines dryRun continue",
     "there are no build routes: each layer is tuned, as --builderOptimizationLevel says"},
    {refused, "markUnfusedTensorsAsDebugTensors saveAllDebugTensors",
     "name the tensors with --markDebug, or have burnish verify find the wrong one"},
});

}  // namespace

std::span<const FlagGroup> flag_groups() { return kGroups; }
std::span<const ForeignFlags> foreign_flags() { return kForeignFlags; }

}  // namespace burnish::cli
