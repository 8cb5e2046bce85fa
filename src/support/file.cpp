#include "support/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <system_error>

#include "support/error.h"
#include "support/fork.h"
#include "support/scope_exit.h"

namespace burnish {
namespace {

namespace fs = std::filesystem;

// How much of a mapped file is resident at once while it is being copied.
constexpr size_t kPortion = size_t{16} << 20U;

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  int get() const { return number_; }

 private:
  int number_;
};

std::set<std::string>& partial_files() {
  // Never destroyed, since another thread may abandon writes while the process exits.
  static auto* const files = new std::set<std::string>;
  return *files;
}

/// A new file that is deleted again unless it takes the place of another. Where the file system
/// allows, it has no name until it is whole, so that not even `kill -9` leaves it behind.
class PartialFile {
 public:
  PartialFile(std::string path, mode_t mode) : path_(std::move(path)), file_(create(path_, mode)) {}
  ~PartialFile() {
    const TableLock lock;
    if (!renamed_) unlink(path_.c_str());
    partial_files().erase(path_);
  }

  int descriptor() const { return file_.get(); }
  bool replace(const fs::path& target) {
    if (fsync(file_.get()) != 0) return false;
    const TableLock lock;
    const bool is_named =
        file_exists(path_) || linkat(AT_FDCWD, text("/proc/self/fd/{}", file_.get()).c_str(),
                                     AT_FDCWD, path_.c_str(), AT_SYMLINK_FOLLOW) == 0;
    return renamed_ = is_named && rename(path_.c_str(), target.c_str()) == 0;
  }

 private:
  static int create(const std::string& path, mode_t mode) {
    const TableLock lock;
    partial_files().insert(path);
    if (file_exists("/proc/self/fd")) {
      const fs::path folder = fs::path(path).parent_path() / ".";
      const int nameless = open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
      if (nameless >= 0) return nameless;
    }
    return open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
  }

  std::string path_;
  Descriptor file_;
  bool renamed_ = false;
};

std::string system_message() { return std::generic_category().message(errno); }

constexpr size_t kLargestFileToRead = size_t{64} << 20;

struct Mapping {
  std::string path;
  /// Null if nobody else can reach the file.
  std::shared_ptr<const Descriptor> file;
  struct stat status;
};

std::map<const char*, Mapping>& mappings() {
  // Never destroyed, since an engine in a global variable may outlive it.
  static auto* const all = new std::map<const char*, Mapping>;
  return *all;
}

std::optional<Bytes> map_whole(int descriptor, Mapping mapping) {
  const auto size = static_cast<size_t>(mapping.status.st_size);
  void* const address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) return std::nullopt;
  const std::shared_ptr<char> owner(static_cast<char*>(address), [size](char* mapped) {
    const TableLock lock;
    mappings().erase(mapped);
    munmap(mapped, size);
  });
  const TableLock lock;
  mappings().emplace(owner.get(), std::move(mapping));
  return Bytes(owner, {owner.get(), size});
}

/// The mapping that `bytes` lie in, and their offset in it.
std::optional<std::pair<Mapping, off_t>> find_mapping(std::string_view bytes) {
  const TableLock lock;
  for (const auto& [address, mapping] : mappings()) {
    if (bytes.data() >= address && bytes.data() < address + mapping.status.st_size)
      return std::pair(mapping, bytes.data() - address);
  }
  return std::nullopt;
}

/// Returns how many bytes there were.
std::optional<size_t> read_into(char* place, int descriptor, off_t offset, size_t size) {
  size_t filled = 0;
  while (filled < size) {
    const ssize_t count =
        pread(descriptor, place + filled, size - filled, offset + static_cast<off_t>(filled));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return std::nullopt;
    if (count > 0) filled += count;
  }
  return filled;
}

std::optional<Bytes> read_part(int descriptor, off_t offset, size_t size) {
  const auto owner = std::static_pointer_cast<char>(allocate_host(size));
  const std::optional<size_t> filled = read_into(owner.get(), descriptor, offset, size);
  return filled ? std::optional(Bytes(owner, {owner.get(), *filled})) : std::nullopt;
}

// Unlike a copy in memory, its pages can be released once the weights are packed or on the GPU.
std::optional<Bytes> copy_to_nameless_file(int source, off_t offset, size_t size) {
  // Not /tmp, which is often in memory.
  const char* const chosen = std::getenv("TMPDIR");
  const char* const folder = chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
  const Descriptor copy(open(folder, O_RDWR | O_TMPFILE | O_EXCL | O_CLOEXEC, 0600));
  struct statvfs disk{};
  rlimit largest{};
  // It must leave room for others, and for saving the engine.
  if (copy.get() < 0 || fstatvfs(copy.get(), &disk) != 0 ||
      disk.f_bavail * disk.f_frsize < 3 * size || getrlimit(RLIMIT_FSIZE, &largest) != 0 ||
      largest.rlim_cur < size) {
    return std::nullopt;
  }
  for (size_t left = size; left > 0;) {
    const ssize_t count = sendfile(copy.get(), source, &offset, left);
    if (count == 0 || (count < 0 && errno != EINTR)) return std::nullopt;
    if (count > 0) left -= count;
  }
  Mapping mapping{};
  if (fstat(copy.get(), &mapping.status) != 0) return std::nullopt;
  return map_whole(copy.get(), std::move(mapping));
}

void check_unchanged(int descriptor, const struct stat& then, const std::string& path) {
  struct stat now{};
  if (fstat(descriptor, &now) != 0 || now.st_size != then.st_size ||
      now.st_mtim.tv_sec != then.st_mtim.tv_sec || now.st_mtim.tv_nsec != then.st_mtim.tv_nsec) {
    throw Error(text("'{}' was written to while it was being read", path),
                "try again once it is whole");
  }
}

// What the old file's group was allowed is not for another group.
void copy_permissions(const struct stat& old, int descriptor) {
  const bool has_group = fchown(descriptor, old.st_uid, old.st_gid) == 0 ||
                         fchown(descriptor, static_cast<uid_t>(-1), old.st_gid) == 0;
  const mode_t as_for_others = (old.st_mode & 0707U) | ((old.st_mode & 07U) << 3U);
  fchmod(descriptor, old.st_mode & (has_group ? 0777U : as_for_others));
}

bool write_parts(int descriptor, std::span<const std::string_view> parts) {
  if (descriptor < 0) return false;
  for (std::string_view part : parts) {
    while (!part.empty()) {
      const ssize_t written = write(descriptor, part.data(), std::min(part.size(), kPortion));
      if (written < 0 && errno != EINTR) return false;
      if (written <= 0) continue;
      release_pages(part.substr(0, written));
      part.remove_prefix(written);
    }
  }
  return true;
}

Error write_error(const std::string& path) {
  return Error(text("cannot write '{}': {}", path, system_message()),
               "check the path, its permissions and the free disk space");
}

}  // namespace

Bytes map_file(const std::string& path, std::string_view role) {
  const auto failure = [&](const std::string& reason) {
    return Error(text("cannot read the {} '{}': {}", role, path, reason),
                 "check the path and its permissions");
  };
  const auto file =
      std::make_shared<const Descriptor>(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file->get() < 0 || fstat(file->get(), &status) != 0) throw failure(system_message());
  if (!S_ISREG(status.st_mode)) throw failure("it is not a regular file");
  const auto size = static_cast<size_t>(status.st_size);
  const std::optional<Bytes> bytes = size > kLargestFileToRead
                                         ? map_whole(file->get(), {path, file, status})
                                         : read_part(file->get(), 0, size);
  if (!bytes) throw failure(system_message());
  check_unchanged(file->get(), status, path);
  return *bytes;
}

Bytes detach_from_file(const Bytes& bytes) {
  const auto found = find_mapping(bytes.view());
  if (!found || !found->first.file) return bytes;
  const auto& [mapping, offset] = *found;
  const int source = mapping.file->get();
  std::optional<Bytes> copy;
  if (bytes.size() > kLargestFileToRead) copy = copy_to_nameless_file(source, offset, bytes.size());
  if (!copy) copy = read_part(source, offset, bytes.size());
  if (!copy) throw Error(text("cannot read '{}': {}", mapping.path, system_message()));
  check_unchanged(source, mapping.status, mapping.path);
  return *copy;
}

// Reading the mapping itself would end the process, if the file had been cut short.
void copy_unchanged(std::string_view bytes, char* into) {
  const auto found = find_mapping(bytes);
  if (!found || !found->first.file) {
    std::ranges::copy(bytes, into);
    return;
  }
  const auto& [mapping, offset] = *found;
  if (!read_into(into, mapping.file->get(), offset, bytes.size()))
    throw Error(text("cannot read '{}': {}", mapping.path, system_message()));
  check_unchanged(mapping.file->get(), mapping.status, mapping.path);
}

void release_pages(std::string_view bytes) {
  const auto found = find_mapping(bytes);
  if (!found) return;
  const size_t lead = found->second % sysconf(_SC_PAGESIZE);
  madvise(const_cast<char*>(bytes.data() - lead), lead + bytes.size(), MADV_DONTNEED);
}

uint64_t checksum_and_release(std::string_view bytes) {
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  for (size_t start = 0; start < bytes.size(); start += kPortion) {
    const std::string_view portion = bytes.substr(start, kPortion);
    XXH3_64bits_update(&state, portion.data(), portion.size());
    release_pages(portion);
  }
  return XXH3_64bits_digest(&state);
}

void write_file(const std::string& path, std::span<const std::string_view> parts) {
  std::error_code ignored;
  if (fs::is_other(path, ignored)) {
    // A device or a pipe must be written to, not replaced.
    const Descriptor special(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (!write_parts(special.get(), parts)) throw write_error(path);
    return;
  }
  const fs::path target = real_path(path);
  fs::create_directories(target.parent_path(), ignored);

  struct stat old{};
  const bool replaces = stat(target.c_str(), &old) == 0;
  // Not the process's number, which is the same in containers that share a folder.
  std::random_device random;
  PartialFile file(text("{}.{:08x}{:08x}.partial", target.string(), random(), random()),
                   replaces ? 0600 : 0666);
  if (replaces && file.descriptor() >= 0) copy_permissions(old, file.descriptor());
  if (!write_parts(file.descriptor(), parts) || !file.replace(target)) throw write_error(path);
}

void write_file(const std::string& path, std::string_view contents) {
  write_file(path, std::span(&contents, 1));
}

void with_file_locked(const std::string& path, const std::function<void()>& update) {
  std::error_code ignored;
  fs::create_directories(fs::path(path).parent_path(), ignored);
  while (true) {
    const Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (file.get() < 0) throw write_error(path);
    // On a file system that has no locks, this goes on without.
    if (flock(file.get(), LOCK_EX) != 0 && errno == EINTR) continue;
    // Closing it is not enough, if a child that was forked meanwhile has it open too.
    const ScopeExit unlock{[&] { flock(file.get(), LOCK_UN); }};
    struct stat locked{};
    struct stat named{};
    if (fstat(file.get(), &locked) != 0) throw write_error(path);
    // Whoever held the lock may have put another file in its place.
    if (stat(path.c_str(), &named) == 0 && named.st_ino == locked.st_ino) return update();
  }
}

bool is_same_file(const std::string& first, const std::string& second) {
  std::error_code ignored;
  if (first.empty() || second.empty() || fs::is_other(first, ignored)) return false;
  const std::string one = real_path(first);
  const std::string other = real_path(second);
  return one == other || fs::equivalent(one, other, ignored);
}

void check_spares(const std::string& path, std::span<const NamedFile> kept) {
  for (const NamedFile& file : kept) {
    if (!is_same_file(path, file.path)) continue;
    throw Error(text("writing '{}' would overwrite {}", path, file.role), "choose another path");
  }
}

void check_writable(const std::string& path) {
  std::error_code ignored;
  if (fs::is_other(path, ignored)) return;
  fs::path folder = fs::path(real_path(path)).parent_path();
  while (folder.has_relative_path() && !fs::exists(folder, ignored)) folder = folder.parent_path();
  if (fs::is_directory(path, ignored) || path.ends_with('/')) {
    errno = EISDIR;
  } else if (fs::is_regular_file(folder, ignored)) {
    errno = ENOTDIR;
  } else if (access(folder.c_str(), W_OK) == 0) {
    return;
  }
  throw write_error(path);
}

void abandon_writes() {
  // Never released, so that no other thread starts or finishes a file.
  [[maybe_unused]] static const auto* const lock = new TableLock;
  for (const std::string& path : partial_files()) unlink(path.c_str());
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool file_exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::string real_path(const std::string& path) {
  std::error_code ignored;
  const auto resolve = [&](const fs::path& each) { return fs::weakly_canonical(each, ignored); };
  // Twice, since `missing/../link` comes out of the first as `link`.
  const fs::path resolved = resolve(resolve(fs::absolute(path, ignored)));
  return resolved.empty() ? path : resolved.string();
}

}  // namespace burnish
