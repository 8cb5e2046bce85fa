// Finds NVRTC, cuBLASLt and cuDNN. All three come from one major version of CUDA.
#pragma once

#include <string>
#include <vector>

#include "support/library.h"

namespace burnish::cuda {

class Toolchain {
 public:
  /// Takes the newest NVRTC that the driver can run code from. Throws an Error if there is none.
  explicit Toolchain(int driver_version);

  const SharedLibrary& nvrtc() const { return nvrtc_; }
  /// Each throws an Error if the library is missing.
  SharedLibrary open_cublas_lt() const;
  SharedLibrary open_cudnn() const;
  int major() const { return major_; }

 private:
  SharedLibrary open_nvrtc(int driver_version);
  SharedLibrary open(const std::string& file) const;

  std::vector<std::string> folders_;
  int major_ = 0;
  SharedLibrary nvrtc_;
};

}  // namespace burnish::cuda
