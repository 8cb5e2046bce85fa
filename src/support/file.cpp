#include "support/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "support/error.h"

namespace burnish {
namespace {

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

std::string system_message() { return std::generic_category().message(errno); }

bool write_parts(int descriptor, std::span<const std::string_view> parts) {
  if (descriptor < 0) return false;
  for (std::string_view part : parts) {
    while (!part.empty()) {
      const ssize_t written = write(descriptor, part.data(), part.size());
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) part.remove_prefix(written);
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
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) throw failure(system_message());
  if (!S_ISREG(status.st_mode)) throw failure("it is not a regular file");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (address == MAP_FAILED) throw failure(system_message());
  return {std::shared_ptr<void>(address, [size](void* mapped) { munmap(mapped, size); }),
          {static_cast<const char*>(address), size}};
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

  static std::atomic<int> serial = 0;
  const std::string temporary = text("{}.{}-{}.partial", target.string(), getpid(), serial++);
  const Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!write_parts(file.get(), parts) || fsync(file.get()) != 0 ||
      rename(temporary.c_str(), target.c_str()) != 0) {
    const int reason = errno;
    unlink(temporary.c_str());
    errno = reason;
    throw write_error(path);
  }
}

void write_file(const std::string& path, std::string_view contents) {
  write_file(path, std::span(&contents, 1));
}

bool file_exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

}  // namespace burnish
