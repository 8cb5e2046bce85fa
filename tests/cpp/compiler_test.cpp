// NVRTC's time limit and the kernel cache. Neither needs a GPU.
#include "cuda/compiler.h"

#include <gtest/gtest.h>
#include <utime.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <thread>

#include "cuda/kernel_cache.h"
#include "scoped_variable.h"
#include "support/disk_cache.h"
#include "support/file.h"
#include "support/log.h"

namespace burnish::cuda {
namespace {

void make_old(const std::filesystem::path& path, time_t hours) {
  const time_t then = time(nullptr) - (hours * 3600);
  const utimbuf times{then, then};
  ASSERT_EQ(utime(path.c_str(), &times), 0);
}

class Compiling : public testing::Test {
 protected:
  Compiling() {
    std::string pattern = testing::TempDir() + "kernels XXXXXX";
    folder = mkdtemp(pattern.data());
    cache.emplace("BURNISH_CACHE_DIR", folder);
    set_log_sink([this](Severity, std::string_view message) { warnings += message; },
                 Severity::warning);
  }
  ~Compiling() override {
    set_log_sink({}, Severity::warning);
    unsetenv("BURNISH_COMPILE_SECONDS");
    std::filesystem::remove_all(folder);
  }

  /// Returns the machine code, or throws an Error.
  std::string compile() const {
    Compiler compiler(gpu, toolchain);
    const auto binary = compiler.request(R"(extern "C" __global__ void run(int* x) { *x = 1; })");
    compiler.compile({});
    binary->function("run", 0);
    return compiler.save();
  }

  std::optional<ScopedVariable> cache;
  std::filesystem::path folder;
  std::string warnings;
  Gpu gpu{DeviceInfo{"A100", 80}};
  Toolchain toolchain{gpu.info()};
};

TEST_F(Compiling, StopsAtItsTimeLimitUnlessTheKernelIsCached) {
  const Installation& cuda = toolchain.installation();
  if (std::pair(cuda.major, cuda.minor) < std::pair(12, 8)) GTEST_SKIP() << "NVRTC is too old";
  setenv("BURNISH_COMPILE_SECONDS", "1e-9", 1);
  try {
    compile();
    ADD_FAILURE() << "it compiled";
  } catch (const Error& error) {
    EXPECT_NE(error.cause().find("stopped after 1e-09 s"), std::string::npos) << error.cause();
  }
  unsetenv("BURNISH_COMPILE_SECONDS");
  const std::string code = compile();
  setenv("BURNISH_COMPILE_SECONDS", "1e-9", 1);
  EXPECT_EQ(compile(), code);
}

TEST_F(Compiling, IgnoresADamagedEntryWithAWarningAndMendsIt) {
  const std::string code = compile();
  std::filesystem::resize_file(*std::filesystem::directory_iterator(folder), 100);
  EXPECT_EQ(compile(), code);
  EXPECT_TRUE(std::exchange(warnings, "").starts_with("ignoring the cached kernel"));
  EXPECT_EQ(compile(), code);
  EXPECT_EQ(warnings, "");
}

TEST_F(Compiling, NeedsNoFolderThatItCanWrite) {
  write_file(folder / "file", "");
  setenv("BURNISH_CACHE_DIR", (folder / "file/kernels").c_str(), 1);
  EXPECT_NE(compile(), "");
  EXPECT_EQ(warnings, "");
}

TEST_F(Compiling, LogsFromEveryThreadWhereItsCallerDoes) {
  write_file(folder / "file", "");
  setenv("BURNISH_CACHE_DIR", (folder / "file/kernels").c_str(), 1);
  std::atomic<int> uncached = 0;
  const Log own{[&](Severity, std::string_view said) {
                  uncached += said.starts_with("a cached kernel was not written");
                },
                Severity::verbose};
  const LogScope logging(own);
  Compiler compiler(gpu, toolchain);
  std::vector<decltype(compiler.request(""))> binaries;
  for (const char* name : {"a", "b", "c", "d"})
    binaries.push_back(compiler.request(text("__global__ void {}() {{}}", name)));
  compiler.compile({});
  EXPECT_EQ(uncached, 4);
}

TEST_F(Compiling, CompilesEachRequestAheadAndWaitsWhereItIsLoaded) {
  Compiler compiler(gpu, toolchain);
  const auto earlier = compiler.request("__global__ void a() {}");
  const auto ahead = compiler.compile_ahead();
  const auto wrong = compiler.request("__global__ void b() { missing; }");
  const auto later = compiler.request("__global__ void c() {}");
  EXPECT_NO_THROW(later->function("c", 0));
  EXPECT_THROW(wrong->function("b", 0), Error);
  EXPECT_NO_THROW(earlier->function("a", 0));
  EXPECT_FALSE(compiler.has_pending());
}

TEST_F(Compiling, TakesUpAgainWhatWasCutShort) {
  Compiler compiler(gpu, toolchain);
  std::vector<std::shared_ptr<Binary>> binaries;
  for (const char* name : {"a", "b", "c", "d", "e", "f"})
    binaries.push_back(compiler.request(text("__global__ void {}() {{}}", name)));
  EXPECT_THROW(compiler.compile([](auto...) { throw Error("stop"); }), Error);
  compiler.compile({});
  for (const auto& binary : binaries) EXPECT_NO_THROW(binary->function("", 0));
}

TEST_F(Compiling, CopiesOfNvrtcGiveTheSameCodeAndLeaveSignalsAlone) {
  struct sigaction own{};
  own.sa_sigaction = [](int, siginfo_t*, void*) {};
  own.sa_flags = SA_SIGINFO;
  struct sigaction before{};
  sigaction(SIGTERM, &own, &before);
  const NvrtcInstance original(toolchain.nvrtc());
  const std::vector<std::string> flags{"--gpu-architecture=sm_80"};
  const std::string source = "__global__ void run(float* x) { *x = sinf(*x); }";
  const std::string expected = original.compile(source, flags);
  for (int round = 0; round < 2; ++round) {
    const std::array copies{original.copy(), original.copy()};
    std::vector<std::jthread> threads;
    for (const auto& copy : copies) {
      ASSERT_NE(copy, nullptr);
      threads.emplace_back([&] { EXPECT_EQ(copy->compile(source, flags), expected); });
    }
  }
  struct sigaction after{};
  sigaction(SIGTERM, &before, &after);
  EXPECT_EQ(after.sa_sigaction, own.sa_sigaction);
  EXPECT_EQ(after.sa_flags & (SA_SIGINFO | SA_RESTART), SA_SIGINFO);
}

TEST_F(Compiling, TrimsTheCacheToItsBoundAndLeavesOtherFiles) {
  for (const char* name : {"old.kernel", "notes.txt"}) {
    write_file(folder / name, "");
    std::filesystem::resize_file(folder / name, 512 << 20);
    make_old(folder / name, 1);
  }
  cache_kernel("00ff", "code");
  EXPECT_FALSE(file_exists(folder / "old.kernel"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 2);
}

TEST(DiskCaches, AUseKeepsAnEntryAndIsNoWrite) {
  const std::filesystem::path folder = testing::TempDir() + "used_entries";
  const DiskCache cache{folder, ".entry", "entry", 1500};
  for (const char* key : {"used", "newer"}) cache.store(key, std::string(1000, 'x'));
  make_old(folder / "used.entry", 2);
  make_old(folder / "newer.entry", 1);
  const auto written = std::filesystem::last_write_time(folder / "used.entry");
  cache.use("used");
  cache.trim();
  EXPECT_EQ(std::filesystem::last_write_time(folder / "used.entry"), written);
  EXPECT_FALSE(file_exists(folder / "newer.entry"));
  std::filesystem::remove_all(folder);
}

TEST(KernelKeys, FollowTheHeadersThatASourceIncludes) {
  const auto digests = [](const char* header) {
    return NvrtcInstance::header_digests(text("#include \"{}\"\n", header));
  };
  EXPECT_EQ(NvrtcInstance::header_digests("// scan.cuh"), "");
  EXPECT_NE(digests("scan.cuh"), "");
  EXPECT_NE(digests("scan.cuh"), digests("rows.cuh"));
}

}  // namespace
}  // namespace burnish::cuda
