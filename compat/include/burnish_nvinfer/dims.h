// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// Shapes. `Dims` has 32-bit sizes in TensorRT 8, and 64-bit ones in 10. The library takes and gives
// only Dims64, so a Dims32 converts itself on the way in, and inline getters convert on the way
// out. What a program implements is asked `hasDims32`, and is then given its own kind.
#pragma once

#include <cstdint>

#include "../NvInferVersion.h"

#define BURNISH_NVINFER_API __attribute__((visibility("default")))

/// Marks what differs between the versions but would have one symbol, since a process may hold
/// both.
#if NV_TENSORRT_MAJOR == 8
#define BURNISH_BY_VERSION __attribute__((abi_tag("trt8")))
#else
#define BURNISH_BY_VERSION
#endif

#define BURNISH_TELLS_ITS_DIMS \
  BURNISH_BY_VERSION virtual bool hasDims32() const noexcept { return NV_TENSORRT_MAJOR == 8; }

namespace nvinfer1 {

/// A size that is not known is -1. So is `nbDims`, after a failure.
class Dims64 {
 public:
  BURNISH_NVINFER_API static constexpr int32_t MAX_DIMS = 8;
  int32_t nbDims;
  int64_t d[MAX_DIMS];
};

// The tag passes to the symbol of each function that returns one.
class __attribute__((abi_tag("trt8"))) Dims32 {
 public:
  BURNISH_NVINFER_API static constexpr int32_t MAX_DIMS = 8;
  int32_t nbDims;
  int32_t d[MAX_DIMS];

  operator Dims64() const noexcept {
    Dims64 wide{nbDims, {}};
    for (int32_t i = 0; i < nbDims && i < MAX_DIMS; ++i) wide.d[i] = d[i];
    return wide;
  }
};

namespace impl {
/// A size that does not fit is a failure, of which `getLogger` hears.
BURNISH_NVINFER_API Dims32 narrowed(const Dims64& dims) noexcept;
}  // namespace impl

#if NV_TENSORRT_MAJOR == 8
using Dims = Dims32;
namespace impl {
using Size = int32_t;
inline Dims toDims(const Dims64& dims) noexcept { return narrowed(dims); }
}  // namespace impl
#else
using Dims = Dims64;
namespace impl {
using Size = int64_t;
inline Dims toDims(const Dims64& dims) noexcept { return dims; }
}  // namespace impl
#endif

}  // namespace nvinfer1
