#include "cuda/driver.h"

#include "cuda/jetson.h"
#include "support/error.h"
#include "support/fork.h"

namespace burnish::cuda {

const Driver& driver() {
  static const Driver loaded = [] {
    try {
      return Driver();
    } catch (const Error& error) {
      throw Error(text("there is no NVIDIA driver for CUDA 12 or later ({})", error.cause()),
                  jetson_driver_remedy().value_or("install driver 525 or later") +
                      ", or pass --device=cpu");
    }
  }();
  return loaded;
}

void check(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return;
  const char* message = nullptr;
  driver().cuGetErrorString(result, &message);
  if (result == CUDA_ERROR_NOT_INITIALIZED && fork_depth() > 0) {
    throw Error(text("cannot {}: this process is a fork of one that had started CUDA", action),
                "use the GPU only after forking, or start workers with the 'spawn' method");
  }
  throw Error(text("cannot {}: {} (CUDA error {})", action,
                   message != nullptr ? message : "unknown error", static_cast<int>(result)),
              result == CUDA_ERROR_OUT_OF_MEMORY
                  ? "use smaller shapes, or free some GPU memory"
                  : "check the GPU with nvidia-smi, and any pointers and streams passed in");
}

}  // namespace burnish::cuda
