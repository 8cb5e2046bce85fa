#pragma once

#include <string>
#include <string_view>

namespace burnish::cuda {

/// Compiled kernels on disk, shared between processes: in BURNISH_CACHE_DIR, or else burnish/ in
/// the user's cache folder. It only saves time, so no failure of it is an error.
class KernelCache {
 public:
  KernelCache();

  /// Empty if the entry is missing or damaged.
  std::string find(const std::string& key) const;
  void store(const std::string& key, std::string_view cubin) const;
  /// Removes the oldest entries if the folder has grown too large.
  void trim() const;

 private:
  /// Empty if there is no cache.
  std::string folder_;
};

}  // namespace burnish::cuda
