#include "burnish/interop.h"

#include "cuda/device.h"
#include "cuda/driver.h"
#include "engine/engine_impl.h"
#include "engine/source.h"
#include "plan/timing_cache.h"
#include "support/names.h"
#include "support/scope_exit.h"

namespace burnish {
namespace {

struct Queue {
  CUcontext context;
  CUstream stream;
};

/// Later work of `second` waits for the work that `first` has now.
void order(const Queue& first, const Queue& second) {
  constexpr std::string_view kAction = "order the run with a stream of another CUDA context";
  const cuda::Driver& cu = cuda::driver();
  const cuda::Gpu::Scope in_first(first.context);
  CUevent event = nullptr;
  cuda::check(cu.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), kAction);
  const ScopeExit destroy{[&] { cu.cuEventDestroy(event); }};
  cuda::check(cu.cuEventRecord(event, first.stream), kAction);
  const cuda::Gpu::Scope in_second(second.context);
  cuda::check(cu.cuStreamWaitEvent(second.stream, event, 0), kAction);
}

void start_in_current_context(Context& context, void* stream, const auto& start) {
  if (stream == nullptr) stream = CU_STREAM_LEGACY;
  if (context.stream() == nullptr) return start(stream);

  const cuda::Driver& cu = cuda::driver();
  Queue ours{nullptr, CU_STREAM_LEGACY};
  Queue theirs{nullptr, static_cast<CUstream>(stream)};
  cu.cuStreamGetCtx(static_cast<CUstream>(context.stream()), &ours.context);
  cu.cuCtxGetCurrent(&theirs.context);
  if (theirs.context != nullptr && theirs.context != ours.context)
    cu.cuStreamGetCtx(theirs.stream, &theirs.context);
  if (theirs.context == nullptr || theirs.context == ours.context ||
      cuda::green_context_of(theirs.stream, ours.context) != nullptr) {
    return start(stream);
  }

  // Kernels cannot be launched on another context's stream, as PyCUDA's is, but events cross over.
  order(theirs, ours);
  start(ours.stream);
  order(ours, theirs);
}

}  // namespace

Device current_device() {
  const std::optional<int> gpu = cuda::current_gpu();
  return gpu ? Device{Device::Kind::gpu, *gpu} : Device{Device::Kind::cpu};
}

void enqueue_in_current_context(Context& context, void* stream) {
  start_in_current_context(context, stream, [&](void* chosen) { context.enqueue(chosen); });
}

void run_in_current_context(Context& context, void* stream) {
  start_in_current_context(context, stream, [&](void* chosen) { context.run(chosen); });
}

std::vector<double> profile_in_current_context(Context& context, void* stream) {
  std::vector<double> times;
  start_in_current_context(context, stream, [&](void* chosen) { times = context.profile(chosen); });
  return times;
}

void record_in_current_context(const Context& context, void* event, void* stream) {
  if (context.stream() == nullptr) return;
  const cuda::Driver& cu = cuda::driver();
  CUcontext current = nullptr;
  cu.cuCtxGetCurrent(&current);
  // The thread may not have called CUDA yet.
  if (current == nullptr) cu.cuStreamGetCtx(static_cast<CUstream>(context.stream()), &current);
  const cuda::Gpu::Scope scope(current);
  cuda::check(cu.cuEventRecord(static_cast<CUevent>(event), static_cast<CUstream>(stream)),
              "record the caller's event");
}

BuildOptions build_options(const Engine& engine) {
  return Engine::Impl::of(engine).state()->file.source.options;
}

std::optional<std::string> best_match(const std::vector<std::string>& patterns,
                                      const std::string& name) {
  std::map<std::string, std::string> entries;
  for (const std::string& pattern : patterns) entries[pattern] = pattern;
  const std::string* found = find_named(entries, name);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

std::vector<std::string> model_files(const std::string& onnx_path) {
  std::vector<std::string> paths;
  try {
    for (const NamedFile& file : files_of_model(map_file(onnx_path, "model"), onnx_path))
      paths.push_back(file.path);
  } catch (const Error&) {
    return {real_path(onnx_path)};
  }
  return paths;
}

std::string merge_timing_caches(std::string_view older, std::string_view newer) {
  TimingCache merged;
  for (const std::string_view contents : {older, newer}) {
    try {
      if (!contents.empty()) merged.merge(TimingCache::parse(contents));
    } catch (const Error&) {
      throw Error("the timing cache is damaged, or is not burnish's", "start an empty one");
    }
  }
  return merged.serialize();
}

}  // namespace burnish
