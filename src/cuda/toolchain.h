// Loads NVRTC, cuBLASLt and cuDNN, all from one installation.
#pragma once

#include "cuda/installations.h"
#include "support/library.h"

namespace burnish::cuda {

class Toolchain {
 public:
  /// Throws an Error if no installation suits `gpu`.
  explicit Toolchain(const DeviceInfo& gpu);

  const SharedLibrary& nvrtc() const { return nvrtc_; }
  /// Each throws an Error if the library is missing, or was built for another CUDA.
  SharedLibrary open_cublas_lt() const;
  SharedLibrary open_cudnn() const;
  const Installation& installation() const { return installation_; }
  int major() const { return installation_.major; }

 private:
  Installation installation_;
  SharedLibrary nvrtc_;
};

}  // namespace burnish::cuda
