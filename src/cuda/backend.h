#pragma once

#include <memory>

#include "cuda/device.h"
#include "plan/backend.h"

namespace burnish::cuda {

/// Throws an Error that says why, if GPU `index` cannot be used.
std::shared_ptr<Backend> make_backend(int index, const TacticOptions& options);

/// The versions of the CUDA libraries that `backend` uses. Empty if it is not of CUDA.
std::string toolchain_of(const Backend& backend);

/// For a GPU that is not there. Its tactics offer, make, compile and load; nothing can run.
std::shared_ptr<Backend> make_offline_backend(const DeviceInfo& info, const TacticOptions& options);

}  // namespace burnish::cuda
