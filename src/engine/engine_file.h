// The engine file. docs/engine-file.md describes the format, which every later release must read.
#pragma once

#include <map>
#include <set>
#include <string>

#include "burnish/burnish.h"
#include "support/file.h"

namespace burnish {

/// Stretches of files: by the location that the model names, and then by offset.
using ExternalParts = std::map<std::string, std::map<size_t, Bytes>>;

/// What lasts: enough to build the engine again for any device.
struct EngineSource {
  Bytes model;
  ExternalParts external;
  /// Without the progress callback. `for_each_build_option` says which are saved.
  BuildOptions options;
  /// The user's plugins that it calls.
  std::set<std::string> plugins;
  /// What those that have state keep: see SavedOps.
  std::map<std::string, std::string> plugin_states;
  /// The files that this process built it from, which saving must spare. They are not saved.
  std::vector<NamedFile> origins;
  /// For calibration's trials, and never saved: each run gives the scales, as a last input.
  bool scales_are_input = false;
};

/// What makes loading fast on one target.
struct SavedPlan {
  Bytes choices;
  Bytes binaries;
  /// For people: the versions of the CUDA libraries that it was made with. Empty for the CPU.
  std::string toolchain;
};

struct EngineFile {
  EngineSource source;
  std::map<std::string, SavedPlan> plans;
};

/// The options section: named lists of integers, so that a release can add some.
std::string serialize_options(const BuildOptions& options);
/// Throws an Error for an option that this release lacks.
BuildOptions parse_saved_options(std::string_view bytes);

void write_engine_file(const std::string& path, const EngineFile& engine);
std::vector<std::byte> serialize_engine_file(const EngineFile& engine);
/// The result refers into `file`. Throws an Error if any part is damaged.
EngineFile parse_engine_file(const Bytes& file);

}  // namespace burnish
