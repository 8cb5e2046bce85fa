// For programs that are written to the conventions of CUDA's runtime and of TensorRT.
#pragma once

#include "burnish/burnish.h"

namespace burnish {

/// The GPU that the calling thread has made current, or else GPU 0. Only where the driver shows no
/// GPU at all is it the CPU, so a caller's device pointers are never taken for host memory.
BURNISH_API Device current_device();

/// `Context::enqueue`, on what `stream` means to CUDA's runtime: null is the default stream, and it
/// belongs to the thread's current CUDA context, which need not be the primary one.
BURNISH_API void enqueue_in_current_context(Context& context, void* stream);
/// The same for `Context::run`.
BURNISH_API void run_in_current_context(Context& context, void* stream);
BURNISH_API std::vector<double> profile_in_current_context(Context& context, void* stream);
/// Records a cudaEvent_t on that stream. On the CPU, where work is done at once, it does nothing.
BURNISH_API void record_in_current_context(const Context& context, void* event, void* stream);

/// Those that its file keeps.
BURNISH_API BuildOptions build_options(const Engine& engine);

/// A JSON object for each of `Engine::layers`, as in trtexec's detailed layer information.
BURNISH_API std::vector<std::string> layer_information(const Engine& engine);

/// The tool's flags for the options that an engine file keeps, where they are not the default.
/// `scales`, `calibrating`, `outputs` and `labels` have no flags.
BURNISH_API std::vector<std::string> build_flags(const BuildOptions& options);

/// Which key of an option applies to `name`: the same text, or else the longest of the patterns
/// that match it, in which one `*` stands for any text.
BURNISH_API std::optional<std::string> best_match(const std::vector<std::string>& patterns,
                                                  const std::string& name);

/// The real paths of a model and of its external data, for a tool that must not write over them.
/// A file that is not a model gives only itself.
BURNISH_API std::vector<std::string> model_files(const std::string& onnx_path);

/// The file that holds a model's external data of this `location`. Throws an Error if a build would
/// refuse to read it.
BURNISH_API std::string external_data_file(const std::string& onnx_path,
                                           const std::string& location);

/// For reading an engine from a stream that may go on after it: how long the file is at least, as
/// far as its `start` tells. It is whole, or is no engine, once that is the size of `start`.
BURNISH_API size_t least_engine_size(std::span<const std::byte> start);

/// The contents of a timing cache with the choices of both, where `newer` wins. Either may be
/// empty. Throws an Error if either is not burnish's.
BURNISH_API std::string merge_timing_caches(std::string_view older, std::string_view newer);

}  // namespace burnish
