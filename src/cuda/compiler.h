// Turns generated source into loaded kernels, through NVRTC and two caches: the binaries that an
// engine file carries, and a folder on disk.
#pragma once

#include <future>
#include <map>
#include <memory>
#include <string>

#include "burnish/options.h"
#include "cuda/device.h"
#include "cuda/nvrtc_instance.h"
#include "cuda/toolchain.h"

struct CUmod_st;
struct CUfunc_st;

namespace burnish::cuda {

/// One translation unit.
class Binary {
 public:
  Binary(Gpu gpu, std::string source) : gpu_(std::move(gpu)), source_(std::move(source)) {}
  Binary(const Binary&) = delete;
  Binary& operator=(const Binary&) = delete;
  ~Binary();

  /// Waits if it is being compiled. Throws an Error with the compiler's log if that failed. Null if
  /// the GPU is not there.
  CUfunc_st* function(const char* name, int shared_bytes);

 private:
  friend class Compiler;
  bool is_pending() const;

  Gpu gpu_;
  std::string source_;
  /// Once this is valid, the next two belong to another thread until it is ready.
  std::future<void> compiled_;
  std::string cubin_;
  std::string failure_;
  CUmod_st* module_ = nullptr;
};

class Compiler {
 public:
  Compiler(Gpu gpu, const Toolchain& toolchain);

  /// "NVRTC 13.0".
  const std::string& version() const { return version_; }

  /// `source` may include the headers of kernels/.
  std::shared_ptr<Binary> request(std::string source);
  bool has_pending() const { return !pending().empty(); }
  /// Until the result is dropped, other threads compile what is pending, and then each request.
  std::shared_ptr<void> compile_ahead();
  /// Returns when nothing is pending.
  void compile(const Progress& progress);

  std::string save() const;
  void restore(std::string_view saved);

 private:
  class Workers;
  using Entry = std::pair<std::string, std::shared_ptr<Binary>>;
  std::vector<Entry> pending() const;

  Gpu gpu_;
  NvrtcInstance nvrtc_;
  std::string version_;
  std::vector<std::string> flags_;
  /// A digest of all that the result depends on, but for the source and its headers.
  std::string context_;
  std::map<std::string, std::weak_ptr<Binary>> binaries_;
  std::map<std::string, std::string, std::less<>> restored_;
  std::weak_ptr<Workers> workers_;
};

}  // namespace burnish::cuda
