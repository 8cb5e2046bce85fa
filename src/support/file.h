#pragma once

#include <span>
#include <string>
#include <string_view>

#include "support/bytes.h"

namespace burnish {

/// A whole regular file: mapped if it is large, and otherwise read, which leaves the file free to
/// be overwritten. `role` names it in errors: "model", "engine".
Bytes map_file(const std::string& path, std::string_view role);
/// Throws an Error if `bytes` lie in a mapped file that has been written to since it was mapped.
void check_unchanged(std::string_view bytes);
/// If `bytes` lie in a mapped file, they stop taking up the process's memory until next read.
void release_pages(std::string_view bytes);
/// The same value as `checksum`, releasing pages as it goes.
uint64_t checksum_and_release(std::string_view bytes);

/// Writes `parts` end to end. Readers see the old file or the new one, even after a crash.
/// Missing folders are created.
void write_file(const std::string& path, std::span<const std::string_view> parts);
void write_file(const std::string& path, std::string_view contents);

/// Throws the Error that `write_file` would, if it can be foreseen. It changes nothing.
void check_writable(const std::string& path);
/// For a process that is about to exit: deletes half-written files, and blocks all further writes.
void abandon_writes();

bool file_exists(const std::string& path);

}  // namespace burnish
