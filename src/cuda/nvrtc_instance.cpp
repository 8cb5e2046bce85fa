#include "cuda/nvrtc_instance.h"

#include <fcntl.h>
#include <nvrtc.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <set>

#include "cuda/driver.h"
#include "support/bytes.h"
#include "support/error.h"
#include "support/file.h"
#include "support/fork.h"
#include "support/lists.h"
#include "support/log.h"
#include "support/scope_exit.h"

namespace burnish::cuda {
namespace {

struct KernelHeader {
  const char* name;
  const char* contents;
};

constexpr std::array kHeaders = {
#include "kernel_headers.inc"
};

/// Positions in kHeaders.
std::vector<size_t> includes_of(std::string_view source) {
  std::vector<size_t> included;
  for (size_t i = 0; i < kHeaders.size(); ++i) {
    if (source.find(text("#include \"{}\"", kHeaders.at(i).name)) != std::string_view::npos)
      included.push_back(i);
  }
  return included;
}

std::string whole_text(const KernelHeader& header) {
  std::string all = header.contents;
  for (const size_t included : includes_of(all)) all += whole_text(kHeaders.at(included));
  return all;
}

struct Nvrtc {
  const SharedLibrary& library;
  BURNISH_FUNCTION(nvrtcVersion);
  BURNISH_FUNCTION(nvrtcCreateProgram);
  BURNISH_FUNCTION(nvrtcDestroyProgram);
  BURNISH_FUNCTION(nvrtcCompileProgram);
  BURNISH_FUNCTION(nvrtcGetProgramLogSize);
  BURNISH_FUNCTION(nvrtcGetProgramLog);
  BURNISH_FUNCTION(nvrtcGetCUBINSize);
  BURNISH_FUNCTION(nvrtcGetCUBIN);
  // Before 12.8 it cannot be stopped.
  using SetCallback = nvrtcResult(nvrtcProgram, int (*)(void*, void*), void*);
  SetCallback* set_callback = library.function_or_null<SetCallback>("nvrtcSetFlowCallback");
};

using Deadline = std::chrono::time_point<std::chrono::steady_clock, std::chrono::duration<double>>;

struct Patience {
  Deadline deadline;
  std::stop_token stop;
};

double most_compile_seconds() {
  const std::string given = environment_variable("BURNISH_COMPILE_SECONDS");
  if (given.empty()) return 300;
  char* end = nullptr;
  const double seconds = std::strtod(given.c_str(), &end);
  if (*end == '\0' && seconds > 0) return seconds;
  throw Error(text("BURNISH_COMPILE_SECONDS is '{}', which is not a positive number", given),
              "correct it, or unset it");
}

/// NVRTC asks this now and then, and ends the compilation if it is not 0.
int has_run_out(void* patience, void* /*reserved*/) {
  const auto& [deadline, stop] = *static_cast<const Patience*>(patience);
  return Deadline::clock::now() > deadline || stop.stop_requested() ? 1 : 0;
}

/// The paths of the libraries that have compiled something. It needs a TableLock.
std::set<std::string> started_libraries;

bool copy_file_to(int descriptor, const std::string& path) {
  const int source = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (source < 0) return false;
  ssize_t sent = 1;
  while (sent > 0) sent = sendfile(descriptor, source, nullptr, INT32_MAX);
  close(source);
  return sent == 0;
}

}  // namespace

// The loader knows a library by its inode, so no other name for the same file would do.
std::shared_ptr<const NvrtcInstance> NvrtcInstance::copy() const {
  const int file = memfd_create("nvrtc", MFD_CLOEXEC);
  if (file < 0) return nullptr;
  try {
    if (!copy_file_to(file, library_.path())) throw Error("its file cannot be copied");
    // The descriptor stays open, or another copy could get its name and be taken for this one.
    return {new NvrtcInstance(SharedLibrary(text("/proc/self/fd/{}", file))),
            [file](const NvrtcInstance* copied) {
              copied->library_.unload();
              const TableLock lock;
              started_libraries.erase(copied->library_.path());
              close(file);
              delete copied;
            }};
  } catch (const Error& error) {
    log_at(Severity::verbose, "NVRTC is not loaded a second time: {}", error.cause());
    close(file);
    return nullptr;
  }
}

std::pair<int, int> NvrtcInstance::version() const {
  std::pair version(0, 0);
  Nvrtc{library_}.nvrtcVersion(&version.first, &version.second);
  return version;
}

std::string NvrtcInstance::header_digests(std::string_view source) {
  static const auto digests =
      map_items(kHeaders, [](const KernelHeader& header) { return digest(whole_text(header)); });
  std::string all;
  for (const size_t included : includes_of(source)) all += digests[included];
  return all;
}

// During its first compilation a library has its own handlers for these signals, and it then puts
// the old ones back with other flags. Two at once could leave one's handlers in place for good.
void NvrtcInstance::start(std::span<const char* const> flags) const {
  static ForkSafeMutex starting;
  const std::lock_guard lock(starting.get());
  if (const TableLock table; !started_libraries.insert(library_.path()).second) return;
  constexpr std::array kSignals{SIGINT, SIGTERM, SIGXFSZ};
  std::array<struct sigaction, kSignals.size()> actions{};
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals.at(i), nullptr, &actions.at(i));
  const Nvrtc nvrtc{library_};
  nvrtcProgram program = nullptr;
  nvrtc.nvrtcCreateProgram(&program, "", "start.cu", 0, nullptr, nullptr);
  nvrtc.nvrtcCompileProgram(program, static_cast<int>(flags.size()), flags.data());
  nvrtc.nvrtcDestroyProgram(&program);
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals.at(i), &actions.at(i), nullptr);
}

std::string NvrtcInstance::compile(const std::string& source, std::span<const std::string> flags,
                                   const std::stop_token& stop) const {
  const Nvrtc nvrtc{library_};
  const auto names = map_items(kHeaders, [](const KernelHeader& each) { return each.name; });
  const auto contents = map_items(kHeaders, [](const KernelHeader& each) { return each.contents; });
  const auto options = map_items(flags, [](const std::string& flag) { return flag.c_str(); });
  start(options);

  nvrtcProgram program = nullptr;
  if (nvrtc.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", kHeaders.size(),
                               contents.data(), names.data()) != NVRTC_SUCCESS) {
    throw Error("NVRTC cannot create a program");
  }
  const ScopeExit destroy{[&] { nvrtc.nvrtcDestroyProgram(&program); }};
  const double seconds = most_compile_seconds();
  Patience patience{Deadline::clock::now() + Deadline::duration(seconds), stop};
  if (nvrtc.set_callback != nullptr) nvrtc.set_callback(program, has_run_out, &patience);
  const nvrtcResult result =
      nvrtc.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (result != NVRTC_SUCCESS && Deadline::clock::now() > patience.deadline) {
    throw Error(
        text("NVRTC was stopped after {:g} s, the BURNISH_COMPILE_SECONDS that one kernel may take",
             seconds));
  }
  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    get_size(program, &size);
    std::string bytes(size, '\0');
    get(program, bytes.data());
    return bytes;
  };
  std::string log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog);
  std::erase(log, '\0');
  if (result != NVRTC_SUCCESS)
    throw Error(text("NVRTC error {}\n{}", static_cast<int>(result), log));
  if (!log.empty()) log_at(Severity::verbose, "NVRTC says: {}", log);
  return fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN);
}

}  // namespace burnish::cuda
