#include "support/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <set>
#include <system_error>

#include "support/error.h"

namespace burnish {
namespace {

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

struct PartialFiles {
  std::mutex mutex;
  std::set<std::string> paths;
};

PartialFiles& partial_files() {
  // Never destroyed, since another thread may abandon writes while the process exits.
  static auto* const files = new PartialFiles;
  return *files;
}

/// A new file that is deleted again unless it takes the place of another. Where the file system
/// allows, it has no name until it is whole, so that not even `kill -9` leaves it behind.
class PartialFile {
 public:
  explicit PartialFile(std::string path) : path_(std::move(path)), file_(create(path_)) {}
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile() {
    const std::lock_guard lock(partial_files().mutex);
    if (!renamed_) unlink(path_.c_str());
    partial_files().paths.erase(path_);
  }

  int descriptor() const { return file_.get(); }
  bool replace(const std::filesystem::path& target) {
    if (fsync(file_.get()) != 0) return false;
    const std::lock_guard lock(partial_files().mutex);
    const bool is_named =
        file_exists(path_) || linkat(AT_FDCWD, text("/proc/self/fd/{}", file_.get()).c_str(),
                                     AT_FDCWD, path_.c_str(), AT_SYMLINK_FOLLOW) == 0;
    return renamed_ = is_named && rename(path_.c_str(), target.c_str()) == 0;
  }

 private:
  static int create(const std::string& path) {
    const std::lock_guard lock(partial_files().mutex);
    partial_files().paths.insert(path);
    if (file_exists("/proc/self/fd")) {
      const std::filesystem::path folder = std::filesystem::path(path).parent_path() / ".";
      const int nameless = open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
      if (nameless >= 0) return nameless;
    }
    return open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  }

  std::string path_;
  Descriptor file_;
  bool renamed_ = false;
};

std::string system_message() { return std::generic_category().message(errno); }

constexpr size_t kLargestFileToRead = size_t{64} << 20;

struct Mapping {
  std::string path;
  std::shared_ptr<const Descriptor> file;
  struct stat status;
};

struct Mappings {
  std::mutex mutex;
  std::map<const char*, Mapping> by_address;
};

Mappings& mappings() {
  // Never destroyed, since an engine in a global variable may outlive it.
  static auto* const all = new Mappings;
  return *all;
}

std::optional<Bytes> map_whole(Mapping mapping) {
  const auto size = static_cast<size_t>(mapping.status.st_size);
  void* const address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, mapping.file->get(), 0);
  if (address == MAP_FAILED) return std::nullopt;
  const std::shared_ptr<char> owner(static_cast<char*>(address), [size](char* mapped) {
    const std::lock_guard lock(mappings().mutex);
    mappings().by_address.erase(mapped);
    munmap(mapped, size);
  });
  const std::lock_guard lock(mappings().mutex);
  mappings().by_address.emplace(owner.get(), std::move(mapping));
  return Bytes(owner, {owner.get(), size});
}

std::optional<Bytes> read_whole(int descriptor, size_t size) {
  const auto owner = std::static_pointer_cast<char>(allocate_host(size));
  size_t filled = 0;
  while (filled < size) {
    const ssize_t count = read(descriptor, owner.get() + filled, size - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return std::nullopt;
    if (count > 0) filled += count;
  }
  return Bytes(owner, {owner.get(), filled});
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
  const std::optional<Bytes> bytes =
      size > kLargestFileToRead ? map_whole({path, file, status}) : read_whole(file->get(), size);
  if (!bytes) throw failure(system_message());
  return *bytes;
}

void release_pages(std::string_view bytes) {
  const std::lock_guard lock(mappings().mutex);
  for (const auto& [address, mapping] : mappings().by_address) {
    if (bytes.data() < address || bytes.data() >= address + mapping.status.st_size) continue;
    const size_t lead = (bytes.data() - address) % sysconf(_SC_PAGESIZE);
    madvise(const_cast<char*>(bytes.data() - lead), lead + bytes.size(), MADV_DONTNEED);
  }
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

void check_unchanged(std::string_view bytes) {
  const std::lock_guard lock(mappings().mutex);
  for (const auto& [address, mapping] : mappings().by_address) {
    const struct stat& then = mapping.status;
    if (bytes.data() < address || bytes.data() >= address + then.st_size) continue;
    struct stat now{};
    if (fstat(mapping.file->get(), &now) != 0 || now.st_size != then.st_size ||
        now.st_mtim.tv_sec != then.st_mtim.tv_sec || now.st_mtim.tv_nsec != then.st_mtim.tv_nsec) {
      throw Error(text("'{}' was overwritten while the engine still needed it", mapping.path),
                  "build or load again; replace a file that is in use by renaming another over it");
    }
  }
}

void write_file(const std::string& path, std::span<const std::string_view> parts) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (fs::is_other(path, ignored)) {
    // A device or a pipe must be written to, not replaced.
    const Descriptor special(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (!write_parts(special.get(), parts)) throw write_error(path);
    return;
  }
  const fs::path resolved = fs::weakly_canonical(path, ignored);
  const fs::path target = resolved.empty() ? fs::path(path) : resolved;
  fs::create_directories(target.parent_path(), ignored);

  // Not the process's number, which is the same in containers that share a folder.
  std::random_device random;
  PartialFile file(text("{}.{:08x}{:08x}.partial", target.string(), random(), random()));
  if (!write_parts(file.descriptor(), parts) || !file.replace(target)) throw write_error(path);
}

void write_file(const std::string& path, std::string_view contents) {
  write_file(path, std::span(&contents, 1));
}

void check_writable(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (fs::is_other(path, ignored)) return;
  fs::path folder = fs::weakly_canonical(fs::absolute(path, ignored), ignored).parent_path();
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
  partial_files().mutex.lock();
  for (const std::string& path : partial_files().paths) unlink(path.c_str());
}

bool file_exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

}  // namespace burnish
