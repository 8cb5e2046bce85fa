#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "support/bytes.h"

namespace burnish {

/// A whole regular file: mapped if it is large, and otherwise read. `role` names it in errors:
/// "model", "engine".
Bytes map_file(const std::string& path, std::string_view role);
/// The same bytes, safe from whatever happens to the file that they came from. Mapped ones move to
/// a temporary file with no name, or to memory if there is no room for that.
Bytes detach_from_file(const Bytes& bytes);
/// As memcpy does. If `bytes` lie in a mapped file that has since been written to, it throws an
/// Error.
void copy_unchanged(std::string_view bytes, char* into);
/// If `bytes` lie in a mapped file, they stop taking up the process's memory until next read.
void release_pages(std::string_view bytes);
/// The same value as `checksum`, releasing pages as it goes.
uint64_t checksum_and_release(std::string_view bytes);

/// Writes `parts` end to end. Readers see the old file or the new one, even after a crash.
/// Missing folders are created, and a file that is replaced keeps its mode.
void write_file(const std::string& path, std::span<const std::string_view> parts);
void write_file(const std::string& path, std::string_view contents);

/// Calls `update`, which may read and replace the file, while no other call for it can. A missing
/// file is first made, empty.
void with_file_locked(const std::string& path, const std::function<void()>& update);

struct NamedFile {
  /// For errors: "the model".
  std::string role;
  std::string path;
};

/// Whether both paths lead to one regular file, or will once it is written.
bool is_same_file(const std::string& first, const std::string& second);
/// Throws an Error if writing `path` would replace one of `kept`.
void check_spares(const std::string& path, std::span<const NamedFile> kept);
/// Throws the Error that `write_file` would, if it can be foreseen. It changes nothing.
void check_writable(const std::string& path);
/// For a process that is about to exit: deletes half-written files, and blocks all further writes.
void abandon_writes();

/// The value of an environment variable. Empty if it is not set.
std::string environment_variable(const char* name);

bool file_exists(const std::string& path);
/// Absolute, and with no links as far as it exists.
std::string real_path(const std::string& path);

}  // namespace burnish
