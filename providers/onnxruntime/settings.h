#pragma once

#include <set>

#include "burnish/options.h"
#include "runtime.h"

namespace burnish::provider {

/// A session's options for this provider.
struct Settings {
  /// Its profiles are in `profiles`, since each engine takes only those of its own inputs.
  BuildOptions build;
  std::vector<Profile> profiles;
  std::string cache_folder;
  std::set<std::string> excluded_operators;
  /// A cudaStream_t, or null.
  void* stream = nullptr;
  /// Whether leaving a node to another provider is an error.
  bool whole_graph = false;
};

/// Throws an Error for an option that is unknown, or has a bad value. Loads the plugins named.
Settings read_settings(const ort::Strings& options);

}  // namespace burnish::provider
