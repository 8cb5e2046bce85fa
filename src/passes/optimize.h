// The table of passes, and running those that apply.
#pragma once

#include <span>
#include <string_view>

#include "passes/passes.h"

namespace burnish {

/// What a pass may need of the device, the options or the model.
enum class Need : uint8_t {
  attention,
  pooling,
  tensor_cores,
  product_statistics,
  fp8_scores,
  sparsity,
  device_memory,
  host_memory,
  narrowing,
  quantization,
  wide_arithmetic
};

struct Pass {
  std::string_view name;
  std::string_view summary;
  void (*run)(Module& module, const PassOptions& options);
  /// It applies where all of these are met.
  std::vector<Need> needs;
  /// Whether later stages rely on it, so that it cannot be skipped.
  bool required = false;
};

/// In the order that they run.
std::span<const Pass> all_passes();
/// Throws an Error that lists the names, if none is exactly `name`.
const Pass& find_pass(std::string_view name);

/// For running passes by hand: a device that can do everything, at fp16, bf16, tf32 or fp32.
PassOptions options_for_precision(std::string_view precision);

/// Runs each pass that applies, except those in BURNISH_SKIP_PASSES.
void optimize(Module& module, const PassOptions& options);

/// Warns if the opt shapes of the inputs are among those that cannot run.
void warn_if_opt_shapes_fail(const Module& module);

}  // namespace burnish
