// What a machine offers the CUDA back end, for reports. Nothing here throws.
#pragma once

#include <optional>

#include "cuda/installations.h"

namespace burnish::cuda {

struct LibraryReport {
  std::string name;
  std::string version;
  std::string path;
  /// Why it is not used, if it is not.
  std::string fault;
};

struct GpuReport {
  DeviceInfo info;
  std::optional<Error> fault;
};

struct Survey {
  /// As in DeviceInfo; 0 if there is no driver.
  int driver_version = 0;
  /// Why no GPU can be seen.
  std::optional<Error> driver_fault;
  std::vector<GpuReport> gpus;
  std::vector<Verdict> installations;
  /// Those of the chosen installation, which are loaded to be asked their versions.
  std::vector<LibraryReport> libraries;
  /// Why no installation is chosen.
  std::optional<Error> toolchain_fault;
};

/// Installations are judged for GPU `index`, if that is usable.
Survey survey(int index);

}  // namespace burnish::cuda
