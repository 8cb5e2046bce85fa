// What the command line asks for.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "burnish/burnish.h"

namespace burnish::cli {

using NamedShapes = std::map<std::string, Dims>;

struct TimingOptions {
  double warm_up_ms = 200;
  /// Negative: never stop.
  double duration_s = 3;
  int64_t iterations = 10;
  double idle_ms = 0;
  int64_t streams = 1;
  bool threads = false;
  bool data_transfers = true;
  /// Whether an inference may be queued before the last has finished.
  bool overlap = true;
  bool cuda_graphs = true;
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

  bool operator==(const ReportOptions&) const = default;
};

struct Options {
  std::string onnx;
  std::string load_engine;
  std::string save_engine;
  BuildOptions build;
  NamedShapes min_shapes;
  NamedShapes opt_shapes;
  NamedShapes max_shapes;
  bool strongly_typed = false;
  bool precision_constraints = false;
  std::string calibration_cache;
  std::vector<std::string> plugins;

  bool skip_inference = false;
  NamedShapes run_shapes;
  std::map<std::string, std::string> input_files;
  TimingOptions timing;
  ReportOptions report;

  bool verbose = false;
  bool help = false;
  bool version = false;
  /// About flags that were accepted but change nothing, or not what they seem to.
  std::vector<std::string> warnings;
};

/// Throws an Error that names every flag at fault.
Options parse_options(std::span<const std::string> arguments);
std::string describe_flags();

}  // namespace burnish::cli
