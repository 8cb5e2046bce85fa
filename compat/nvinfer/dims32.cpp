#include "dims32.h"

#include <utility>

namespace burnish::compat {

nv::Dims32 narrowed(const nv::Dims& dims) {
  nv::Dims32 narrow{dims.nbDims, {}};
  for (int32_t i = 0; i < std::min(dims.nbDims, nv::Dims::MAX_DIMS); ++i) {
    if (!std::in_range<int32_t>(dims.d[i])) {
      throw Error("a size is " + std::to_string(dims.d[i]) + ", but TensorRT 8's have 32 bits",
                  "use smaller sizes, or compile the program without --api=8");
    }
    narrow.d[i] = static_cast<int32_t>(dims.d[i]);
  }
  return narrow;
}

TensorDesc32 narrowed(const nv::PluginTensorDesc& tensor) {
  return {narrowed(tensor.dims), tensor.type, tensor.format, tensor.scale};
}

DynamicTensorDesc32 narrowed(const nv::DynamicPluginTensorDesc& tensor) {
  return {narrowed(tensor.desc), narrowed(tensor.min), narrowed(tensor.max), narrowed(tensor.opt)};
}

}  // namespace burnish::compat

nvinfer1::Dims32 nvinfer1::impl::narrowed(const Dims64& dims) noexcept {
  return burnish::compat::Reporter(*getLogger()).attempt(Dims32{-1, {}}, [&] {
    return burnish::compat::narrowed(dims);
  });
}
