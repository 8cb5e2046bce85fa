#include "cuda/survey.h"

#include <functional>

#include "cuda/driver.h"
#include "cuda/toolchain.h"
#include "support/format.h"

namespace burnish::cuda {
namespace {

template <class Work>
std::optional<Error> fault_of(Work work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

void find_gpus(Survey& survey) {
  const Driver& cu = driver();
  check(cu.cuDriverGetVersion(&survey.driver_version), "describe the driver");
  check(cu.cuInit(0), "start CUDA");
  int count = 0;
  check(cu.cuDeviceGetCount(&count), "count the GPUs");
  for (int index = 0; index < count; ++index) {
    GpuReport& gpu = survey.gpus.emplace_back();
    gpu.fault = fault_of([&] { gpu.info = describe_gpu(index); });
  }
}

LibraryReport nvrtc_report(const SharedLibrary& library) {
  int major = 0;
  int minor = 0;
  library.function<int(int*, int*)>("nvrtcVersion")(&major, &minor);
  return {"NVRTC", text("{}.{}", major, minor), library.path()};
}

// Both libraries give 10000 * major + 100 * minor + patch.
LibraryReport optional_report(const char* name, const char* version_function,
                              const std::function<SharedLibrary()>& open) {
  LibraryReport report{name};
  const auto fault = fault_of([&] {
    const SharedLibrary library = open();
    const size_t version = library.function<size_t()>(version_function)();
    report.version = text("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
    report.path = library.path();
  });
  if (fault) report.fault = fault->cause();
  return report;
}

}  // namespace

Survey survey(int index) {
  Survey result;
  result.driver_fault = fault_of([&] { find_gpus(result); });
  DeviceInfo gpu{.driver_version = result.driver_version};
  if (index < std::ssize(result.gpus) && !result.gpus[index].fault) gpu = result.gpus[index].info;
  result.toolchain_fault = fault_of([&] {
    result.installations = judge(find_installations(), gpu);
    const Toolchain toolchain(gpu);
    result.libraries = {
        nvrtc_report(toolchain.nvrtc()),
        optional_report("cuBLASLt", "cublasLtGetVersion",
                        [&] { return toolchain.open_cublas_lt(); }),
        optional_report("cuDNN", "cudnnGetVersion", [&] { return toolchain.open_cudnn(); }),
    };
  });
  return result;
}

}  // namespace burnish::cuda
