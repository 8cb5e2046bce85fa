// What an engine tells its caller about its inputs and outputs.
#pragma once

#include "engine/engine_file.h"
#include "ir/graph.h"
#include "onnx/import.h"
#include "plan/size_ranges.h"

namespace burnish {

struct Interface {
  /// The inputs, with the ranges of each profile. The module covers them all.
  std::vector<std::vector<TensorInfo>> profiles;
  std::vector<TensorInfo> outputs;
  using Positions = std::map<std::string, size_t, std::less<>>;
  Positions input_positions;
  Positions output_positions;

  /// Throws an Error if there is no such profile.
  const std::vector<TensorInfo>& inputs(size_t profile = 0) const;
  /// These throw an Error if there is no such tensor.
  size_t input_named(std::string_view name) const;
  size_t output_named(std::string_view name) const;
};

Interface describe_tensors(const Module& module, const EngineSource& source,
                           const onnx::Layouts& layouts = {});

/// The ranges and opt sizes of each profile, with no probes yet.
std::vector<SizeProfile> size_profiles(const Module& module, const Interface& tensors);

}  // namespace burnish
