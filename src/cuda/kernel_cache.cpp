#include "cuda/kernel_cache.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "support/error.h"
#include "support/file.h"
#include "support/log.h"

namespace burnish::cuda {
namespace {

constexpr uintmax_t kMostBytes = uintmax_t{512} << 20;
constexpr const char* kExtension = ".kernel";

}  // namespace

KernelCache::KernelCache() {
  if (const char* chosen = std::getenv("BURNISH_CACHE_DIR")) {
    folder_ = chosen;
  } else if (const char* caches = std::getenv("XDG_CACHE_HOME");
             caches != nullptr && *caches != '\0') {
    folder_ = text("{}/burnish", caches);
  } else if (const char* home = std::getenv("HOME")) {
    folder_ = text("{}/.cache/burnish", home);
  }
}

std::string KernelCache::find(const std::string& key) const {
  const std::string path = text("{}/{}{}", folder_, key, kExtension);
  if (folder_.empty() || !file_exists(path)) return {};
  try {
    const Bytes file = map_file(path, "cached kernel");
    const std::string_view cubin = file.view().substr(std::min(file.size(), key.size()));
    if (!file.view().starts_with(digest(cubin))) throw Error("its checksum is wrong");
    return std::string(cubin);
  } catch (const Error& error) {
    log_at(Severity::warning, "ignoring the cached kernel '{}': {}", path, error.cause());
    return {};
  }
}

void KernelCache::store(const std::string& key, std::string_view cubin) const {
  if (folder_.empty()) return;
  try {
    const std::string sum = digest(cubin);
    write_file(text("{}/{}{}", folder_, key, kExtension),
               std::array<std::string_view, 2>{sum, cubin});
  } catch (const Error& error) {
    log_at(Severity::verbose, "a kernel was not cached: {}", error.cause());
  }
}

void KernelCache::trim() const {
  namespace fs = std::filesystem;
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> entries;
  std::error_code error;
  for (fs::directory_iterator at(folder_, error); !error && at != fs::directory_iterator();
       at.increment(error)) {
    std::error_code gone;
    const uintmax_t bytes = at->file_size(gone);
    // A process that was killed may have left half an entry, under a longer name.
    const std::string name = at->path().filename();
    const bool is_half = name.ends_with(".partial") && name.find(kExtension) != std::string::npos;
    if (!gone && (name.ends_with(kExtension) || is_half))
      entries.emplace_back(at->last_write_time(gone), bytes, at->path());
  }
  std::ranges::sort(entries, std::greater());
  uintmax_t total = 0;
  for (const auto& [time, bytes, path] : entries) {
    total += bytes;
    if (total > kMostBytes) fs::remove(path, error);
  }
}

}  // namespace burnish::cuda
