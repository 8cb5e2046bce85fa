#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace burnish {

/// The folder of this user's caches. Empty if they are turned off.
std::string cache_folder();

/// The files of one extension in a folder, named by digests. A failure costs time, and nothing
/// else. Any number of processes may share it.
struct DiskCache {
  /// Empty for no cache.
  std::string folder;
  std::string_view extension;
  /// For messages: "cached kernel".
  std::string_view role;
  uintmax_t most_bytes = 0;

  /// Where an entry lies. Asking counts as a use of it.
  std::string use(std::string_view key) const;
  /// What `store` was given, or an empty string.
  std::string find(std::string_view key) const;
  void store(std::string_view key, std::string_view contents) const;
  /// Deletes the entries that were used longest ago, down to `most_bytes`.
  void trim() const;
};

}  // namespace burnish
