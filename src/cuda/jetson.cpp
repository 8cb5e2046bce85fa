#include "cuda/jetson.h"

#include <cstdio>
#include <filesystem>
#include <fstream>

#include "support/format.h"

namespace burnish::cuda {

std::optional<std::string> jetson_release() {
  std::ifstream file("/etc/nv_tegra_release");
  std::string line;
  std::getline(file, line);
  int major = 0;
  int minor = 0;
  int patch = 0;
  if (std::sscanf(line.c_str(), "# R%4d (release), REVISION: %4d.%4d", &major, &minor, &patch) < 2)
    return std::nullopt;
  return text("{}.{}.{}", major, minor, patch);
}

std::optional<std::string> jetson_driver_remedy() {
  constexpr int kReleaseOfJetPack6 = 36;
  const std::optional<std::string> release = jetson_release();
  if (release && std::stoi(*release) < kReleaseOfJetPack6)
    return "install JetPack 6 or later, or on a Xavier NVIDIA's upgrade package for CUDA 12";
  // The driver needs the libraries beside it, so loading it by its path would not do.
  for (const char* folder :
       {"/opt/nvidia/l4t-gpu-libs/nvgpu", "/opt/nvidia/l4t-gpu-libs/openrm",
        "/usr/lib/aarch64-linux-gnu/nvidia", "/usr/lib/aarch64-linux-gnu/tegra"}) {
    std::error_code ignored;
    if (std::filesystem::exists(text("{}/libcuda.so.1", folder), ignored))
      return text("add JetPack's {} to LD_LIBRARY_PATH", folder);
  }
  if (!release) return std::nullopt;
  return "install the package nvidia-l4t-cuda, and start a container with --runtime=nvidia";
}

}  // namespace burnish::cuda
