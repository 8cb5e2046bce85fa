#include "cuda/compiler.h"

#include <nvrtc.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "cuda/driver.h"
#include "cuda/kernel_cache.h"
#include "support/bytes.h"
#include "support/debug.h"
#include "support/error.h"
#include "support/file.h"
#include "support/log.h"
#include "support/record.h"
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
int has_passed(void* deadline, void* /*reserved*/) {
  return Deadline::clock::now() > *static_cast<const Deadline*>(deadline) ? 1 : 0;
}

std::vector<std::string> target_flags(const DeviceInfo& gpu, int cuda_major) {
  if (!gpu.is_acting())
    return {text("--gpu-architecture=sm_{}{}", gpu.sm, gpu.family().wgmma ? "a" : "")};
  // The family's PTX is assembled for the real GPU. Where NVRTC cannot write that PTX, or the GPU
  // cannot run it, the nearest stands in, and the kernels still take the family's branches.
  const int ptx = std::clamp(gpu.sm, oldest_sm_of_cuda(cuda_major), gpu.real_sm);
  return {text("--gpu-architecture=sm_{}", ptx),
          text("--ptxas-options=--gpu-name=sm_{}", gpu.real_sm),
          text("--define-macro=ACTING_ARCH={}0", gpu.sm)};
}

size_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace

Binary::~Binary() {
  if (module_ == nullptr) return;
  const auto scope = gpu_.enter();
  driver().cuModuleUnload(module_);
}

CUfunc_st* Binary::function(const char* name, int shared_bytes) {
  if (cubin_.empty()) throw Error("a generated kernel did not compile: " + failure_);
  if (shared_bytes > gpu_.info().shared_bytes)
    throw Error("a kernel needs more shared memory than the GPU has");
  if (!gpu_.is_present()) return nullptr;
  const auto scope = gpu_.enter();
  if (module_ == nullptr)
    check(driver().cuModuleLoadData(&module_, cubin_.data()), "load a kernel");
  CUfunction function = nullptr;
  check(driver().cuModuleGetFunction(&function, module_, name), "load a kernel");
  check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    shared_bytes),
        "reserve shared memory");
  return function;
}

Compiler::Compiler(Gpu gpu, const Toolchain& toolchain)
    : gpu_(std::move(gpu)), toolchain_(toolchain) {
  int major = 0;
  int minor = 0;
  Nvrtc{toolchain.nvrtc()}.nvrtcVersion(&major, &minor);
  version_ = text("NVRTC {}.{}", major, minor);
  flags_ = target_flags(gpu_.info(), major);
  flags_.insert(flags_.end(), {"--std=c++17", "--device-as-default-execution-space",
                               "--diag-suppress=177,550", "--ptxas-options=--warn-on-spills"});
  // Parsing the built-in headers is the part that threads cannot share, and this halves it.
  if (major * 100 + minor >= 1204) flags_.emplace_back("--minimal");
  // Newer versions would keep a second cache, through the driver.
  if (major * 100 + minor >= 1209) flags_.emplace_back("--no-cache");
  std::string context = version_ + join(flags_, " ");
  for (const KernelHeader& header : kHeaders) context += header.contents;
  context_ = digest(context);
}

std::shared_ptr<Binary> Compiler::request(std::string source) {
  const std::string key = digest(context_ + source);
  std::shared_ptr<Binary> binary = binaries_[key].lock();
  if (binary) return binary;
  binaries_[key] = binary = std::make_shared<Binary>(gpu_, std::move(source));
  if (const auto found = restored_.find(key); found != restored_.end())
    binary->cubin_ = found->second;
  return binary;
}

std::vector<Compiler::Entry> Compiler::pending() const {
  std::vector<Entry> entries;
  for (const auto& [key, weak] : binaries_) {
    std::shared_ptr<Binary> binary = weak.lock();
    if (binary && binary->cubin_.empty() && binary->failure_.empty())
      entries.emplace_back(key, std::move(binary));
  }
  return entries;
}

std::string Compiler::run_nvrtc(const std::string& source) const {
  const Nvrtc nvrtc{toolchain_.nvrtc()};
  std::vector<const char*> names;
  std::vector<const char*> contents;
  for (const KernelHeader& header : kHeaders) {
    names.push_back(header.name);
    contents.push_back(header.contents);
  }
  std::vector<const char*> flags;
  for (const std::string& flag : flags_) flags.push_back(flag.c_str());

  nvrtcProgram program = nullptr;
  if (nvrtc.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", kHeaders.size(),
                               contents.data(), names.data()) != NVRTC_SUCCESS) {
    throw Error("NVRTC cannot create a program");
  }
  const ScopeExit destroy{[&] { nvrtc.nvrtcDestroyProgram(&program); }};
  const double seconds = most_compile_seconds();
  Deadline deadline = Deadline::clock::now() + Deadline::duration(seconds);
  if (nvrtc.set_callback != nullptr) nvrtc.set_callback(program, has_passed, &deadline);
  const nvrtcResult result =
      nvrtc.nvrtcCompileProgram(program, static_cast<int>(flags.size()), flags.data());
  if (result != NVRTC_SUCCESS && Deadline::clock::now() > deadline) {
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

void Compiler::compile(const Progress& progress) {
  const std::vector<Entry> work = pending();
  if (work.empty()) return;
  log_at(Severity::verbose, "compiling {} kernels", work.size());
  std::atomic<size_t> next = 0;
  std::atomic<size_t> done = 0;
  const auto compile_next = [&] {
    const size_t position = next++;
    if (position >= work.size()) return false;
    const auto& [key, binary] = work[position];
    try {
      if (debug::dumping()) debug::dump(key.substr(0, 8) + ".cu", binary->source_);
      binary->cubin_ = find_cached_kernel(key);
      if (binary->cubin_.empty()) cache_kernel(key, binary->cubin_ = run_nvrtc(binary->source_));
    } catch (const std::exception& error) {
      binary->failure_ = error.what();
    }
    ++done;
    return true;
  };
  std::vector<std::jthread> helpers;
  for (size_t i = 1; i < std::min(usable_cores(), work.size()); ++i) {
    helpers.emplace_back([&, &log = current_log()](const std::stop_token& stop) {
      const LogScope logging(log);
      while (!stop.stop_requested() && compile_next()) {
      }
    });
  }
  do {
    if (progress) progress("Compiling kernels", done, work.size());
  } while (compile_next());
  for (std::jthread& helper : helpers) helper.join();
  if (progress) progress("Compiling kernels", work.size(), work.size());
  trim_kernel_cache();
}

std::string Compiler::save() const {
  RecordWriter out;
  for (const auto& [key, weak] : binaries_) {
    if (const auto binary = weak.lock()) {
      out.string(key);
      out.string(binary->cubin_);
    }
  }
  return out.bytes();
}

void Compiler::restore(std::string_view saved) {
  for (RecordReader in(saved); !in.done();) {
    std::string& cubin = restored_[std::string(in.string())];
    cubin = in.string();
  }
}

}  // namespace burnish::cuda
