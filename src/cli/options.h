// What the command line asks for.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "burnish/burnish.h"

namespace burnish::cli {

using NamedShapes = std::map<std::string, Dims>;
using NamedFiles = std::map<std::string, std::string>;

/// One profile, as its flags give it.
struct ShapeBounds {
  NamedShapes min;
  NamedShapes opt;
  NamedShapes max;
};

/// Inputs, and the outputs that they should give.
struct SampleFiles {
  NamedFiles inputs;
  NamedFiles outputs;
};

struct AccuracyOptions {
  enum class Loss : uint8_t { l0, l1, l2, l_inf, cosine };
  Loss loss = Loss::l0;
  std::optional<double> threshold;
  std::optional<double> atol;
  std::optional<double> rtol;

  bool operator==(const AccuracyOptions&) const = default;
};

struct TimingOptions {
  double warm_up_ms = 200;
  /// Negative: never stop.
  double duration_s = 3;
  int64_t iterations = 10;
  double idle_ms = 0;
  double delay_ms = 0;
  size_t profile = 0;
  int64_t streams = 1;
  bool threads = false;
  bool data_transfers = true;
  /// Whether an inference may be queued before the last has finished.
  bool overlap = true;
  bool cuda_graphs = true;
  bool spin = true;
  /// Otherwise a long run keeps the times of an even sample of its inferences.
  bool keeps_every_time = false;
};

struct ReportOptions {
  int64_t average_runs = 10;
  std::vector<double> percentiles{90, 95, 99};
  bool dump_output = false;
  bool dump_raw = false;
  bool dump_profile = false;
  bool dump_layers = false;
  bool detailed_layers = false;
  std::string times_file;
  std::string output_file;
  std::string profile_file;
  std::string layers_file;
  std::string page_file;
  NamedFiles tensor_files;

  bool uses_outputs() const {
    return dump_output || dump_raw || !output_file.empty() || !tensor_files.empty();
  }
  bool operator==(const ReportOptions&) const = default;
};

struct Options {
  std::string onnx;
  std::string load_engine;
  std::string save_engine;
  /// An ONNX model or a safetensors file.
  std::string refit_file;
  bool refit = false;
  bool time_refit = false;
  bool dump_refit = false;
  bool strip_weights = false;
  BuildOptions build;
  /// The flags for building that were given, without their values.
  std::vector<std::string> build_flags;
  /// By number. Flags add to `current_profile`, which is that of the last --profile.
  std::map<int64_t, ShapeBounds> profiles;
  int64_t current_profile = 0;
  std::vector<std::string> debug_tensors;
  bool builder_cache = true;
  bool strongly_typed = false;
  bool precision_constraints = true;
  bool best = false;
  std::string calibration_cache;
  std::vector<std::string> plugins;

  bool skip_inference = false;
  NamedShapes run_shapes;
  /// By number, as for `profiles`.
  std::map<int64_t, SampleFiles> samples;
  int64_t current_sample = 0;
  AccuracyOptions accuracy;
  TimingOptions timing;
  ReportOptions report;

  bool verbose = false;
  bool help = false;
  bool version = false;
  bool engine_version = false;
  /// About flags that were accepted but change nothing, or not what they seem to.
  std::vector<std::string> warnings;
};

/// The one that is timed. It has no files if none were given.
SampleFiles first_sample(const Options& options);
bool has_references(const Options& options);

/// Throws an Error if an engine with `count` profiles has none of this number.
void check_profile(size_t profile, size_t count);

/// Throws an Error that names every flag at fault.
Options parse_options(std::span<const std::string> arguments);
/// The same, for a command that is told its model in another way.
Options parse_options_without_model(std::span<const std::string> arguments);
/// Whether `word` is a flag that is followed or ignored, and not one that is unknown or refused.
bool is_accepted_flag(std::string_view word);
std::string describe_flags();

}  // namespace burnish::cli
