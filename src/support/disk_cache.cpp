#include "support/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "support/error.h"
#include "support/file.h"
#include "support/log.h"

namespace burnish {

std::string cache_folder() {
  if (const char* chosen = std::getenv("BURNISH_CACHE_DIR")) return chosen;
  const std::string caches = environment_variable("XDG_CACHE_HOME");
  if (!caches.empty()) return caches + "/burnish";
  const char* home = std::getenv("HOME");
  return home != nullptr ? text("{}/.cache/burnish", home) : "";
}

std::string DiskCache::use(std::string_view key) const {
  std::string path = text("{}/{}{}", folder, key, extension);
  // Only the time of access: another process that is reading it would take the other for a write.
  const std::array<timespec, 2> times{{{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}}};
  utimensat(AT_FDCWD, path.c_str(), times.data(), 0);
  return path;
}

std::string DiskCache::find(std::string_view key) const {
  if (folder.empty()) return {};
  const std::string path = use(key);
  if (!file_exists(path)) return {};
  try {
    const Bytes file = map_file(path, role);
    const std::string_view contents = file.view().substr(std::min(file.size(), digest({}).size()));
    if (!file.view().starts_with(digest(contents))) throw Error("its checksum is wrong");
    return std::string(contents);
  } catch (const Error& error) {
    log_at(Severity::warning, "ignoring the {} '{}': {}", role, path, error.cause());
    return {};
  }
}

void DiskCache::store(std::string_view key, std::string_view contents) const {
  if (folder.empty()) return;
  try {
    const std::string sum = digest(contents);
    write_file(use(key), std::array<std::string_view, 2>{sum, contents});
  } catch (const Error& error) {
    log_at(Severity::verbose, "a {} was not written: {}", role, error.cause());
  }
}

void DiskCache::trim() const {
  namespace fs = std::filesystem;
  std::vector<std::tuple<std::pair<time_t, int64_t>, uintmax_t, fs::path>> entries;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator();
       at.increment(error)) {
    struct stat status{};
    if (stat(at->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    // A process that was killed may have left half an entry, under a longer name.
    const std::string name = at->path().filename();
    const bool is_half = name.ends_with(".partial") && name.find(extension) != std::string::npos;
    const std::pair used(status.st_atim.tv_sec, status.st_atim.tv_nsec);
    if (name.ends_with(extension) || is_half)
      entries.emplace_back(used, status.st_size, at->path());
  }
  std::ranges::sort(entries, std::greater());
  uintmax_t total = 0;
  for (const auto& [time, bytes, path] : entries) {
    total += bytes;
    if (total > most_bytes) fs::remove(path, error);
  }
}

}  // namespace burnish
