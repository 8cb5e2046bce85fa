#include "burnish/embedding.h"

#include <unistd.h>

#include <charconv>
#include <filesystem>

#include "cuda/device.h"
#include "cuda/driver.h"
#include "engine/engine_impl.h"
#include "engine/source.h"
#include "onnx/operators.h"
#include "support/code_digest.h"
#include "support/disk_cache.h"
#include "support/file.h"
#include "support/log.h"

namespace burnish {
namespace {

uintmax_t engine_cache_bound() {
  constexpr uintmax_t kUsualBytes = uintmax_t{256} << 20;
  const std::string given = environment_variable("BURNISH_ENGINE_CACHE_BYTES");
  if (given.empty()) return kUsualBytes;
  uintmax_t bytes = 0;
  const char* const end = given.data() + given.size();
  const auto [stop, failure] = std::from_chars(given.data(), end, bytes);
  if (failure == std::errc() && stop == end) return bytes;
  throw Error(text("BURNISH_ENGINE_CACHE_BYTES is '{}'", given), "give a number of bytes");
}

DiskCache engine_cache(std::string folder) {
  if (folder.empty() && !cache_folder().empty()) folder = cache_folder() + "/engines";
  return {std::move(folder), ".burnish-cache", "cached graph", engine_cache_bound()};
}

bool can_write_in(const std::string& folder) {
  std::error_code failure;
  std::filesystem::create_directories(folder, failure);
  return access(folder.c_str(), W_OK) == 0;
}

EngineSource source_in_memory(const ModelInMemory& model, bool may_borrow) {
  EngineSource source{Bytes(model.onnx)};
  for (const auto& [location, bytes] : model.data) {
    const std::string_view view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    source.external[location][0] =
        may_borrow || model.owner ? Bytes(model.owner, view) : copy_bytes(bytes);
  }
  return source;
}

}  // namespace

void check_operators(std::string_view onnx_model) {
  onnx::require_supported(onnx::parse_model(onnx_model));
}

void check_import(const ModelInMemory& model) {
  const EngineSource source = source_in_memory(model, /*may_borrow=*/true);
  onnx::ModelSource imported = model_of(source);
  imported.trusts_names = true;
  reporting_exhaustion([&] {
    try {
      onnx::import_model(imported, {});
    } catch (const onnx::Question&) {
      onnx::import_interface(imported, {});
    }
  });
}

Engine build_cached(const ModelInMemory& model, BuildOptions options, const std::string& folder) {
  const DiskCache cache = engine_cache(folder);
  if (!cache.folder.empty() && options.timing_cache.empty()) {
    if (can_write_in(cache.folder)) {
      // Each release has files of its own, so that those of older ones grow old and go.
      options.timing_cache = cache.use(digest(text("choices {} {}", code_digest(), model.onnx)));
    } else if (!folder.empty()) {
      throw Error(text("the cache folder '{}' cannot be written", folder), "choose another");
    }
  }
  Engine engine = build_engine(source_in_memory(model, /*may_borrow=*/false), {}, options);
  cache.trim();
  return engine;
}

std::string find_in_engine_cache(std::string_view key, const std::string& folder) {
  return engine_cache(folder).find(digest(key));
}

void add_to_engine_cache(std::string_view key, std::string_view contents,
                         const std::string& folder) {
  const DiskCache cache = engine_cache(folder);
  cache.store(digest(key), contents);
  cache.trim();
}

std::string user_cache_folder() { return cache_folder(); }

int gpu_count() {
  // An old driver's GPU is counted, so that using it says what is wrong.
  if (!cuda::current_gpu()) return 0;
  int count = 0;
  cuda::AnyDriver().cuDeviceGetCount(&count);
  return count;
}

struct GpuMemory::Impl {
  cuda::Gpu gpu;
};

GpuMemory::GpuMemory(int gpu) : impl_(std::make_shared<const Impl>(Impl{cuda::Gpu(gpu)})) {}

std::shared_ptr<void> GpuMemory::allocate(size_t bytes) const { return impl_->gpu.allocate(bytes); }

void GpuMemory::copy(void* to, const void* from, size_t bytes, void* stream) const {
  if (bytes == 0) return;
  const cuda::Driver& cu = cuda::driver();
  const cuda::Gpu::Scope scope = impl_->gpu.enter();
  auto* const queue = stream != nullptr ? static_cast<CUstream>(stream) : CU_STREAM_LEGACY;
  cuda::check(cu.cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(to),
                               reinterpret_cast<CUdeviceptr>(from), bytes, queue),
              "copy a tensor");
  cuda::check(cu.cuStreamSynchronize(queue), "copy a tensor");
}

}  // namespace burnish
