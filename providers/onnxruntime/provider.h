#pragma once

#include <mutex>

#include "partition.h"
#include "settings.h"

namespace burnish::provider {

constexpr const char* kProviderName = "BurnishExecutionProvider";

/// The provider of one session.
class Provider : public ort::Provider {
 public:
  explicit Provider(Settings settings);

 private:
  void claim_nodes(const Graph& graph, ort::FusionInfo* claims);
  void check_profiles() const;
  void report_once();

  Settings settings_;
  bool has_compiled_ = false;
  /// The names of all values that were offered.
  std::set<std::string> value_names_;
  /// What the main graph leaves to other providers. onnxruntime offers it again after it has
  /// inlined functions, so only the last word is reported, as the first run starts.
  std::string leftovers_;
  std::once_flag reported_;
};

}  // namespace burnish::provider
