#include "cuda/installations.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <tuple>

#include "cuda/jetson.h"
#include "support/file.h"
#include "support/format.h"
#include "support/library.h"

namespace burnish::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int kOldestMajor = 12;
constexpr int kNewestMajor = 13;
constexpr const char* kCudnn = "libcudnn.so.9";
/// Where JetPack and other toolkits keep their libraries. One may hold other processors' too.
#ifdef __aarch64__
constexpr const char* kTargetFolders = "targets/{aarch64,sbsa}-linux/lib";
#else
constexpr const char* kTargetFolders = "targets/x86_64-linux/lib";
#endif

fs::path real_path(const fs::path& path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
}

/// What matches `pattern` under `folder`, whose own name may hold any character. Sorted.
std::vector<fs::path> matches(const fs::path& folder, std::string_view pattern) {
  std::string whole;
  for (const char letter : folder.string()) {
    if (std::string_view("*?[]{}\\").find(letter) != std::string_view::npos) whole += '\\';
    whole += letter;
  }
  glob_t found{};
  glob(text("{}/{}", whole, pattern).c_str(), GLOB_BRACE, nullptr, &found);
  std::vector<fs::path> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  std::error_code ignored;
  std::erase_if(paths, [&](const fs::path& path) { return !fs::exists(path, ignored); });
  std::ranges::sort(paths);
  return paths;
}

std::string file_in(const fs::path& folder, std::string_view name) {
  const std::vector<fs::path> found = matches(folder, name);
  return found.empty() ? "" : (real_path(found[0].parent_path()) / found[0].filename()).string();
}

int last_number(const fs::path& library) { return std::atoi(library.extension().c_str() + 1); }

/// The libraries in this process whose names give CUDA's major version, each with that version.
using Loaded = std::map<fs::path, int>;

Loaded loaded_libraries() {
  Loaded loaded;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* into) {
        const fs::path path = info->dlpi_name;
        const std::string name = path.filename();
        for (const std::string_view stem : {"libnvrtc.so", "libcublasLt.so", "libcudart.so"}) {
          if (!name.starts_with(stem)) continue;
          const int major = name == stem ? 0 : std::atoi(name.c_str() + stem.size() + 1);
          static_cast<Loaded*>(into)->emplace(real_path(path), major);
        }
        return 0;
      },
      &loaded);
  return loaded;
}

/// The Python environments, or other prefixes, that the tool or the package is installed in.
std::vector<fs::path> own_roots() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&own_roots), &self);
  const fs::path library = self.dli_fname != nullptr ? self.dli_fname : "";
  if (library.filename().string().starts_with("libburnish")) {
    // The package is PREFIX/lib/python3.x/site-packages/burnish.
    const fs::path packages = real_path(library).parent_path().parent_path();
    return {packages / "nvidia", packages.parent_path().parent_path()};
  }
  const fs::path prefix = real_path("/proc/self/exe").parent_path().parent_path();
  std::vector<fs::path> roots = matches(prefix, "lib/python3*/{site,dist}-packages/nvidia");
  roots.push_back(prefix / "lib");
  return roots;
}

/// Where the system's loader looks.
std::vector<fs::path> system_folders() {
  std::vector<fs::path> folders = matches("/usr", "{lib,lib64,lib/*-linux-gnu}");
  std::string line;
  for (std::istringstream list(environment_variable("LD_LIBRARY_PATH"));
       std::getline(list, line, ':');) {
    if (!line.empty()) folders.emplace_back(line);
  }
  for (const fs::path& settings : matches("/etc/ld.so.conf.d", "*.conf")) {
    for (std::ifstream file(settings); std::getline(file, line);) {
      if (line.starts_with('/')) folders.emplace_back(line);
    }
  }
  std::ranges::sort(folders);
  return folders;
}

// NVIDIA's wheels give each library a folder of its own under `nvidia`.
Installation installation_of(const fs::path& nvrtc) {
  const fs::path folder = nvrtc.parent_path();
  Installation found{nvrtc.string(), last_number(nvrtc)};
  for (const fs::path& builtins : matches(folder, text("libnvrtc-builtins.so.{}.*", found.major))) {
    const std::string version = builtins.filename().string().substr(sizeof "libnvrtc-builtins.so");
    found.minor = std::max(found.minor, std::atoi(version.c_str() + version.find('.') + 1));
  }
  const std::string cublas_lt = text("libcublasLt.so.{}", found.major);
  found.cublas_lt = file_in(folder, cublas_lt);
  found.cudnn = file_in(folder, kCudnn);
  const fs::path wheels = folder.parent_path().parent_path();
  if (wheels.filename() != "nvidia") return found;
  if (found.cublas_lt.empty()) found.cublas_lt = file_in(wheels / "cublas/lib", cublas_lt);
  // The cuDNN wheels for CUDA 12 and 13 unpack into the same folder.
  if (!matches(wheels.parent_path(), text("nvidia_cudnn_cu{}-*", found.major)).empty()) {
    found.cudnn = file_in(wheels / "cudnn/lib", kCudnn);
  }
  return found;
}

// Loading a library to ask it would take a good part of a second. A toolkit has the version in
// the file's name, and a wheel in the name of its record.
std::string installed_version(const fs::path& library, std::string_view wheel) {
  const fs::path packages = real_path(library.parent_path() / "../../..");
  if (const auto records = matches(packages, text("{}-*.dist-info", wheel));
      records.size() == 1 && library.string().starts_with((packages / "nvidia").string())) {
    const std::string name = records[0].stem();
    return name.substr(name.find('-') + 1);
  }
  constexpr std::string_view kSuffix = ".so.";
  std::string name = real_path(library).filename();
  if (name.find(kSuffix) == std::string::npos) name = library.filename();
  return name.substr(name.find(kSuffix) + kSuffix.size());
}

/// The path of the cuDNN that the process holds, if it has one.
std::string loaded_cudnn() {
  void* const handle = dlopen(kCudnn, RTLD_NOW | RTLD_NOLOAD);
  const link_map* map = nullptr;
  const bool found = handle != nullptr && dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0;
  return found ? file_in(fs::path(map->l_name).parent_path(), kCudnn) : "";
}

std::string unsuitability(const Installation& installation, const DeviceInfo& gpu) {
  if (installation.major < kOldestMajor || installation.major > kNewestMajor) {
    return text("only CUDA {} and {} are supported", kOldestMajor, kNewestMajor);
  }
  if (gpu.driver_version != 0 && installation.major > gpu.driver_version / 1000) {
    return text("it needs driver {} or later, and this driver is for CUDA {}",
                installation.major == kOldestMajor ? 525 : 580, format_version(gpu.driver_version));
  }
  const int sm = gpu.hardware_sm();
  if (sm != 0 && sm < oldest_sm_of_cuda(installation.major))
    return text("sm_{} needs CUDA {}", sm, kOldestMajor);
  const auto [major, minor] = family_of(sm).first_cuda;
  if (std::pair(installation.major, installation.minor) < std::pair(major, minor)) {
    return text("sm_{} needs CUDA {}.{} or later", sm, major, minor);
  }
  return "";
}

// The table of families cannot know of GPUs that are newer than burnish, or that NVRTC has dropped.
bool lacks_target(const Installation& installation, int sm) {
  try {
    const SharedLibrary nvrtc(installation.nvrtc);
    int count = 0;
    nvrtc.function<int(int*)>("nvrtcGetNumSupportedArchs")(&count);
    std::vector<int> targets(count);
    nvrtc.function<int(int*)>("nvrtcGetSupportedArchs")(targets.data());
    return std::ranges::count(targets, sm) == 0;
  } catch (const Error&) {
    return false;  // Toolchain reports a library that is broken.
  }
}

auto merit(const Installation& one) {
  return std::tuple(one.in_use, one.major_in_use, one.beside_burnish, !one.cublas_lt.empty(),
                    one.major, one.minor, !one.cudnn.empty());
}

std::string inferiority(const Installation& loser, const Installation& winner) {
  if (winner.in_use != loser.in_use) return "the process has already loaded the chosen one";
  if (winner.major_in_use != loser.major_in_use) {
    return text("the process has already loaded a library of CUDA {}", winner.major);
  }
  if (winner.beside_burnish != loser.beside_burnish) {
    return "the chosen one was installed beside burnish";
  }
  if (winner.cublas_lt.empty() != loser.cublas_lt.empty()) return "it has no cuBLASLt";
  if (winner.major != loser.major || winner.minor != loser.minor) return "it is older";
  if (winner.cudnn.empty() != loser.cudnn.empty()) return "it has no cuDNN";
  return "it is no better, and its path sorts later";
}

}  // namespace

std::string Installation::describe() const {
  return text("CUDA {}.{} in {}", major, minor, fs::path(nvrtc).parent_path().string());
}

std::string Installation::versions() const {
  std::string all = text("NVRTC {}.{}", major, minor);
  if (!cublas_lt.empty()) {
    const char* const wheel = major == kOldestMajor ? "nvidia_cublas_cu12" : "nvidia_cublas";
    all += ", cuBLASLt " + installed_version(cublas_lt, wheel);
  }
  const std::string loaded = loaded_cudnn();
  if (const std::string& used = loaded.empty() ? cudnn : loaded; !used.empty())
    all += ", cuDNN " + installed_version(used, text("nvidia_cudnn_cu{}", major));
  return all;
}

BadPin::BadPin(std::string cause)
    : Error(std::move(cause), "correct BURNISH_CUDA_HOME, or unset it",
            text("BURNISH_CUDA_HOME, '{}', cannot be used", pinned_folder())) {}

std::string format_version(int version) {
  return text("{}.{}", version / 1000, version % 1000 / 10);
}

std::string pinned_folder() { return environment_variable("BURNISH_CUDA_HOME"); }

std::vector<Installation> find_installations() {
  std::map<fs::path, Installation> by_file;
  const auto search = [&](const fs::path& root, bool beside_burnish) {
    const std::string folders =
        text(".,lib64,lib,cu[0-9][0-9]/lib,cuda_nvrtc/lib,{}", kTargetFolders);
    for (const fs::path& nvrtc : matches(root, "{" + folders + "}/libnvrtc.so.[0-9][0-9]")) {
      const auto [entry, is_new] =
          by_file.try_emplace(real_path(nvrtc.parent_path()) / nvrtc.filename());
      if (is_new) entry->second = installation_of(entry->first);
      entry->second.beside_burnish |= beside_burnish;
    }
  };
  const Loaded loaded = loaded_libraries();
  std::string system_cudnn;
  if (const std::string pin = pinned_folder(); !pin.empty()) {
    search(pin, false);
    if (by_file.empty()) throw BadPin("it holds no libnvrtc.so");
  } else {
    for (const fs::path& root : own_roots()) search(root, !root.string().starts_with("/usr/lib"));
    for (const fs::path& root : matches("", "{usr/local,opt}/cuda*")) search(root, false);
    if (const std::string home = environment_variable("CUDA_HOME"); !home.empty())
      search(home, false);
    for (const auto& [library, major] : loaded) {
      search(library.parent_path(), false);
      search(library.parent_path() / "../..", false);
    }
    for (const fs::path& folder : system_folders()) {
      search(folder, false);
      // cuDNN is packaged apart from the toolkits, for all of them to share.
      if (system_cudnn.empty() && file_in(folder, "libnvrtc.so.*").empty()) {
        system_cudnn = file_in(folder, kCudnn);
      }
    }
  }
  std::vector<Installation> found;
  for (auto& [file, installation] : by_file) {
    installation.in_use =
        loaded.contains(real_path(file)) ||
        (!installation.cublas_lt.empty() && loaded.contains(real_path(installation.cublas_lt)));
    for (const auto& [library, major] : loaded)
      installation.major_in_use |= major == installation.major;
    if (installation.cudnn.empty()) installation.cudnn = system_cudnn;
    found.push_back(std::move(installation));
  }
  return found;
}

std::vector<Verdict> judge(std::vector<Installation> installations, const DeviceInfo& gpu) {
  std::vector<Verdict> verdicts;
  for (Installation& installation : installations) {
    std::string objection = unsuitability(installation, gpu);
    verdicts.push_back({std::move(installation), std::move(objection)});
  }
  std::ranges::sort(verdicts, [](const Verdict& a, const Verdict& b) {
    return std::tuple(a.objection.empty(), merit(a.installation), b.installation.nvrtc) >
           std::tuple(b.objection.empty(), merit(b.installation), a.installation.nvrtc);
  });
  while (gpu.sm != 0 && !verdicts.empty() && verdicts[0].objection.empty() &&
         lacks_target(verdicts[0].installation, gpu.hardware_sm())) {
    verdicts[0].objection = text("its NVRTC cannot compile for sm_{}", gpu.hardware_sm());
    std::ranges::rotate(verdicts, verdicts.begin() + 1);
  }
  for (size_t i = 1; i < verdicts.size() && verdicts[i].objection.empty(); ++i) {
    verdicts[i].objection = inferiority(verdicts[i].installation, verdicts[0].installation);
  }
  return verdicts;
}

Installation choose_installation(const DeviceInfo& gpu) {
  const std::vector<Verdict> verdicts = judge(find_installations(), gpu);
  if (!verdicts.empty() && verdicts[0].objection.empty()) return verdicts[0].installation;
  const std::string cause = verdicts.empty()
                                ? "no CUDA installation with NVRTC was found"
                                : join(verdicts, "; ", [](const Verdict& verdict) {
                                    return text("{} is unsuitable: {}",
                                                verdict.installation.describe(), verdict.objection);
                                  });
  if (!pinned_folder().empty()) throw BadPin(cause);
  if (jetson_release())
    throw Error(cause, "install JetPack's libraries: sudo apt install nvidia-jetpack");
  const std::string older = "pip install nvidia-cuda-nvrtc-cu12 nvidia-cublas-cu12";
  // cuDNN has dropped these GPUs too.
  if (gpu.sm != 0 && gpu.hardware_sm() < oldest_sm_of_cuda(kNewestMajor)) throw Error(cause, older);
  throw Error(cause, gpu.driver_version != 0 && gpu.driver_version / 1000 < kNewestMajor
                         ? "update the driver, or " + older + " nvidia-cudnn-cu12"
                         : "install burnish with its [cuda] extra, or a CUDA toolkit");
}

}  // namespace burnish::cuda
