// Giving an engine other weights, without tuning it again.
#pragma once

#include <set>

#include "burnish/burnish.h"
#include "burnish/weights.h"

namespace burnish {

struct Weight {
  TensorView tensor;
  Location location = Location::host;
  /// In what the library returns, this keeps the data alive.
  std::shared_ptr<const void> owner;
};

using NamedWeights = std::map<std::string, Weight>;

struct RefitOptions {
  /// In place of `BuildOptions::scales`. An engine that has scales needs them, since its own were
  /// found for other weights.
  std::optional<std::map<std::string, float>> scales;
  /// Weights on the device are read after the work on this cudaStream_t. Null is the default one.
  void* stream = nullptr;
  Progress progress;
};

/// In the model's order.
BURNISH_API std::vector<WeightInfo> list_weights(const Engine& engine);
/// The values that the engine has for these, in host memory.
BURNISH_API NamedWeights read_weights(const Engine& engine, const std::vector<std::string>& names);

/// The weights of an ONNX model or a safetensors file.
BURNISH_API NamedWeights read_weight_file(const std::string& path);
/// The bytes are copied. External data is looked for beside `path`, if that is given. The
/// weights in `skipped` are not read.
BURNISH_API NamedWeights read_weight_file(std::span<const std::byte> contents,
                                          const std::string& path = {},
                                          const std::set<std::string>& skipped = {});

/// Makes `engine`, and its copies, what a build with these weights would give. They are copied, and
/// the others stay. After an Error, such as for a wrong name, shape or type, nothing has changed.
///
/// Other threads may be running: each run has all of the old weights or all of the new, and a
/// context lets go of the old ones at its next run. But a CUDA graph that the caller has captured
/// gets the new ones in place, so no run may be under way if there is such a graph.
BURNISH_API void refit(const Engine& engine, const NamedWeights& weights,
                       const RefitOptions& options = {});
/// From a safetensors file, or from an ONNX model with the same layers, which replaces the
/// engine's.
BURNISH_API void refit_from_file(const Engine& engine, const std::string& path,
                                 const RefitOptions& options = {});
/// The same from a file's contents, which are copied. A model cannot refer to external data.
BURNISH_API void refit_from_file(const Engine& engine, std::span<const std::byte> contents,
                                 const RefitOptions& options = {});

/// `Engine::save` and `Engine::serialize`, without the weights named. They must be strippable.
BURNISH_API void save_stripped(const Engine& engine, const std::string& path,
                               const std::vector<std::string>& names);
BURNISH_API std::vector<std::byte> serialize_stripped(const Engine& engine,
                                                      const std::vector<std::string>& names);

}  // namespace burnish
