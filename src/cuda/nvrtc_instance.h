// One loaded NVRTC, with the headers of kernels/.
#pragma once

#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>

#include "support/library.h"

namespace burnish::cuda {

class NvrtcInstance {
 public:
  explicit NvrtcInstance(SharedLibrary library) : library_(std::move(library)) {}

  /// An instance's threads take turns in its front end, for a seventh of each compilation. This
  /// loads its file again, from a copy in memory, until the result is dropped. Threads that have
  /// used the copy must end before that. Null if the system does not allow it.
  std::shared_ptr<const NvrtcInstance> copy() const;

  /// Major and minor.
  std::pair<int, int> version() const;
  /// Changes with any header that `source` includes, at whatever depth, and with no other.
  static std::string header_digests(std::string_view source);

  /// Returns the machine code. Throws an Error with the compiler's log, or if it was stopped.
  std::string compile(const std::string& source, std::span<const std::string> flags,
                      const std::stop_token& stop = {}) const;

 private:
  void start(std::span<const char* const> flags) const;

  SharedLibrary library_;
};

}  // namespace burnish::cuda
