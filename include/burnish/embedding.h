// For frameworks that hand parts of their own graphs to burnish.
#pragma once

#include "burnish/burnish.h"

namespace burnish {

/// An ONNX model whose external data is in memory, so that its weights need not be copied into it.
struct ModelInMemory {
  std::string onnx;
  /// By the `location` that the model gives.
  std::map<std::string, std::span<const std::byte>> data;
  /// Keeps `data` alive and unchanged. Without it, a build takes a copy.
  std::shared_ptr<const void> owner;
};

/// Throws an Error if the model has an operator that is not supported. It looks at no type or
/// shape.
BURNISH_API void check_operators(std::string_view onnx_model);

/// Throws the Error that a build would meet in importing the model. It needs no device.
BURNISH_API void check_import(const ModelInMemory& model);

/// Builds with the tactic choices that the engine cache has for this graph, and adds the new ones.
/// They do not depend on `data`. The cache is in `folder`, or by default among the user's caches.
BURNISH_API Engine build_cached(const ModelInMemory& model, BuildOptions options,
                                const std::string& folder = {});

/// What a framework keeps in that cache, such as a graph that was costly to export. `key` holds all
/// that it depends on, and may be long. An entry that is missing or damaged is empty.
BURNISH_API std::string find_in_engine_cache(std::string_view key, const std::string& folder = {});
BURNISH_API void add_to_engine_cache(std::string_view key, std::string_view contents,
                                     const std::string& folder = {});

/// Has the context's next run wait for the work that a cudaStream_t holds when that run is queued.
/// Null is the default stream.
BURNISH_API void run_after(Context& context, void* stream);

/// Has later runs end by copying the outputs that have no buffer of the caller's to host memory,
/// where `Context::output` and `keep_output` then find them. `enqueue` waits for those copies.
BURNISH_API void bring_outputs_to_host(Context& context, bool enabled);

/// Where this user's caches are. Empty if they are turned off.
BURNISH_API std::string user_cache_folder();

/// How many GPUs the driver shows: 0 if there is no driver.
BURNISH_API int gpu_count();

/// Memory of one GPU, in its primary context. Any thread may use it.
class BURNISH_API GpuMemory {
 public:
  /// Throws an Error that says why, if the GPU cannot be used.
  explicit GpuMemory(int gpu);

  std::shared_ptr<void> allocate(size_t bytes) const;
  /// Either side may be host memory. It copies on a cudaStream_t, where null is the default stream,
  /// and waits for that.
  void copy(void* to, const void* from, size_t bytes, void* stream = nullptr) const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace burnish
