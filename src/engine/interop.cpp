#include "burnish/interop.h"

#include "plan/timing_cache.h"
#include "support/library.h"

namespace burnish {

Device current_device() {
  try {
    // Not cuda::driver(), which refuses old drivers: their GPU must get that refusal, not the CPU.
    static const SharedLibrary driver({"libcuda.so.1"});
    int count = 0;
    if (driver.function<int(unsigned)>("cuInit")(0) != 0 ||
        driver.function<int(int*)>("cuDeviceGetCount")(&count) != 0 || count == 0) {
      return {Device::Kind::cpu};
    }
    int index = 0;
    return {Device::Kind::gpu,
            driver.function<int(int*)>("cuCtxGetDevice")(&index) == 0 ? index : 0};
  } catch (const Error&) {
    return {Device::Kind::cpu};
  }
}

std::string merge_timing_caches(std::string_view older, std::string_view newer) {
  TimingCache merged;
  for (const std::string_view contents : {older, newer}) {
    try {
      if (!contents.empty()) merged.merge(TimingCache::parse(contents));
    } catch (const Error&) {
      throw Error("the timing cache is damaged, or is not burnish's", "start an empty one");
    }
  }
  return merged.serialize();
}

}  // namespace burnish
