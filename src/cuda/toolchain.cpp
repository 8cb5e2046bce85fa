#include "cuda/toolchain.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "support/error.h"

namespace burnish::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int kOldestMajor = 12;
constexpr int kNewestMajor = 13;

void add_installation(const fs::path& root, std::vector<std::string>& folders) {
  for (const char* folder :
       {"lib64", "lib", "cu13/lib", "cuda_nvrtc/lib", "cublas/lib", "cudnn/lib"}) {
    std::error_code ignored;
    if (fs::is_directory(root / folder, ignored)) folders.push_back((root / folder / "").string());
  }
}

// An empty folder stands for the system's own search.
std::vector<std::string> search_folders() {
  std::vector<std::string> folders;
  if (const char* pin = std::getenv("BURNISH_CUDA_HOME"); pin != nullptr && *pin != '\0') {
    add_installation(pin, folders);
    if (folders.empty())
      throw Error(text("BURNISH_CUDA_HOME, '{}', has no folder of libraries", pin),
                  "correct it, or unset it");
    return folders;
  }
  // NVIDIA's wheels lie beside the package that holds this library.
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&search_folders), &self) != 0 && self.dli_fname != nullptr) {
    std::error_code ignored;
    fs::path folder = fs::weakly_canonical(self.dli_fname, ignored).parent_path();
    for (int level = 0; level < 2; ++level)
      add_installation((folder = folder.parent_path()) / "nvidia", folders);
  }
  folders.emplace_back();
  if (const char* home = std::getenv("CUDA_HOME")) add_installation(home, folders);
  add_installation("/usr/local/cuda", folders);
  return folders;
}

}  // namespace

Toolchain::Toolchain(int driver_version)
    : folders_(search_folders()), nvrtc_(open_nvrtc(driver_version)) {}

SharedLibrary Toolchain::open_nvrtc(int driver_version) {
  const int newest = std::min(driver_version / 1000, kNewestMajor);
  for (major_ = newest; major_ >= kOldestMajor; --major_) {
    try {
      return open(text("libnvrtc.so.{}", major_));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): an older one may be there
    }
  }
  throw Error(
      text("no NVRTC for CUDA {} was found", newest > kOldestMajor ? "12 or 13" : "12"),
      "install the CUDA toolkit or NVIDIA's nvidia-cuda-nvrtc wheel, or set BURNISH_CUDA_HOME");
}

SharedLibrary Toolchain::open(const std::string& file) const {
  // A second copy of a library that the process has loaded would mix their parts.
  if (dlopen(file.c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr) return SharedLibrary({file});
  std::vector<std::string> paths;
  paths.reserve(folders_.size());
  for (const std::string& folder : folders_) paths.push_back(folder + file);
  return SharedLibrary(paths);
}

SharedLibrary Toolchain::open_cublas_lt() const { return open(text("libcublasLt.so.{}", major_)); }
SharedLibrary Toolchain::open_cudnn() const { return open("libcudnn.so.9"); }

}  // namespace burnish::cuda
