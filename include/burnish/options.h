// How engines are built and loaded.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "burnish/formats.h"
#include "burnish/log.h"
#include "burnish/types.h"

namespace burnish {

/// Where an engine runs. `automatic` is GPU 0 if it is usable, or else the CPU.
struct Device {
  enum class Kind : uint8_t { automatic, gpu, cpu, reference };
  Kind kind = Kind::automatic;
  int index = 0;
};

/// Reports that `done` of `total` units of `phase` are finished. It may throw to stop the build.
using Progress = std::function<void(std::string_view phase, size_t done, size_t total)>;

/// Ranges of shapes by input name; one `*` in a name matches any text.
using Profile = std::map<std::string, ShapeRange>;

struct BuildOptions {
  /// Permits 16-bit matrix work on a GPU. With both, fp16 is used.
  bool fp16 = false;
  bool bf16 = false;
  bool tf32 = true;
  /// Quantizes a model that has no Q/DQ nodes. A layer with no scale stays in float.
  bool int8 = false;
  /// By tensor name: its largest magnitude that is kept, over 127.
  std::map<std::string, float> scales;
  /// Gives an engine whose outputs are the tensors that need scales, instead of the model's own.
  bool calibrating = false;
  /// By node name, which may have one `*`: what it multiplies in, and what its outputs round to.
  std::map<std::string, DataType> layer_precisions;
  std::map<std::string, std::vector<DataType>> layer_output_types;
  /// Profile 0.
  Profile shapes;
  /// Types of the engine's inputs and outputs, in order. A single entry applies to every float.
  /// With `int8`, a float tensor that has a scale may be int8.
  std::vector<DataType> input_types;
  std::vector<DataType> output_types;
  /// The most scratch memory, in bytes, that one tactic may use.
  std::optional<size_t> workspace;
  /// From 0 (time nothing) to 5 (time five times as many candidates as 3 does).
  int optimization_level = 3;

  Device device;
  /// A file of tactic choices: read if it exists, and updated after the build.
  std::string timing_cache;
  Progress progress;

  /// Profiles 1 and up. They share the weights, and kernels are tuned for each one's opt shapes.
  std::vector<Profile> more_profiles;
  /// If not empty, the tensors of the main graph that the engine gives in place of its outputs.
  std::vector<std::string> outputs;
  /// For the messages of this build, and later of the engine and its contexts.
  Log log;
  /// Notes of the caller's, which the engine file keeps. They change nothing in the engine.
  std::vector<std::string> labels;
  /// Formats of the inputs and outputs, in order. A single entry applies to all with enough axes.
  /// Profiles give the model's shapes, and the engine takes and reports those of its buffers.
  std::vector<Format> input_formats;
  std::vector<Format> output_formats;
  /// 8 or 4 quantizes the float weights of matrix products to so many bits. 0 leaves them.
  int weight_bits = 0;
  /// Permits sparse tensor cores for weights that have two zeros in every four. None is changed.
  bool sparse_weights = false;
};

struct LoadOptions {
  Device device;
  /// If false, an engine that has no plan for this device is an error, and nothing is compiled.
  bool allow_replan = true;
  Progress progress;
  /// As in BuildOptions.
  Log log;
};

/// How a member of BuildOptions appears in Python, in the tool and in an engine file.
struct OptionInfo {
  /// With `if_set`, an engine that keeps the default opens in releases that lack the option. So the
  /// default of such an option must never change.
  enum class Saved : uint8_t { if_set, always, never };

  std::string_view name;
  /// As --help shows it, if there is one. A switch gives the opposite of the default.
  std::string_view flag = {};
  std::string_view help = {};
  Saved saved = Saved::if_set;
  /// Its name in an engine file.
  std::string_view key = name;
  /// The greatest integer that the flag takes.
  int64_t most = INT32_MAX;
};

/// Calls `visit(member, info)` for each option, in the order of an engine file. The device and the
/// callbacks, which loading takes too, are left out.
template <class Visit>
void for_each_build_option(Visit visit) {
  using enum OptionInfo::Saved;
  using B = BuildOptions;
  const auto add = [&](auto member, const OptionInfo& info) { visit(member, info); };
  add(&B::fp16, {"fp16", "fp16", "Permit fp16 matrix work on a GPU", always});
  add(&B::bf16, {"bf16", "bf16", "Permit bf16 matrix work on a GPU", always});
  add(&B::tf32, {"tf32", "noTF32", "Keep fp32 matrix work in full precision", always});
  add(&B::optimization_level, {.name = "optimization_level",
                               .flag = "builderOptimizationLevel=N",
                               .help = "From 0 (time nothing) to 5 (time the most); default 3",
                               .saved = always,
                               .most = 5});
  add(&B::workspace, {"workspace", "workspace=SIZE", "The same as --memPoolSize=workspace:SIZE"});
  add(&B::input_types, {"input_types", "inputIOFormats=TYPE:FORMAT,...",
                        "Inputs in order, as fp16:hwc8; a single entry applies to all", always});
  add(&B::output_types,
      {"output_types", "outputIOFormats=TYPE:FORMAT,...", "Outputs, likewise", always});
  add(&B::input_formats, {"input_formats"});
  add(&B::output_formats, {"output_formats"});
  add(&B::shapes, {"shapes"});
  add(&B::more_profiles, {.name = "more_profiles", .key = "next_profile"});
  add(&B::outputs, {.name = "outputs", .key = "result"});
  add(&B::int8,
      {"int8", "int8", "Quantize a float model, with --calib; without it, only for timing"});
  add(&B::weight_bits,
      {"weight_bits", "weightBits=N", "Quantize the weights of matrix products to 8 or 4 bits"});
  add(&B::sparse_weights, {"sparse_weights", "sparsity=enable|disable",
                           "Permit sparse tensor cores for weights that are already 2:4"});
  add(&B::calibrating, {"calibrating"});
  add(&B::scales, {.name = "scales", .key = "scale"});
  add(&B::layer_precisions, {"layer_precisions", "layerPrecisions=NODE:TYPE,...",
                             "What these nodes multiply in", if_set, "precision"});
  add(&B::layer_output_types, {"layer_output_types", "layerOutputTypes=NODE:TYPE,...",
                               "What these nodes' outputs are rounded to", if_set, "outputs"});
  add(&B::labels, {.name = "labels", .key = "label"});
  add(&B::timing_cache, {"timing_cache", "timingCacheFile=FILE",
                         "Reuse the tactic choices in this file, and add to it", never});
}

}  // namespace burnish
