#include "cuda/host_memory.h"

#include "cuda/driver.h"

namespace burnish::cuda {

bool is_pageable(const void* address) {
  // Unlike its singular form, this succeeds for an address that the driver does not know.
  static const auto describe =
      driver().library.function<decltype(::cuPointerGetAttributes)>("cuPointerGetAttributes");
  CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned type = 0;
  void* answer = &type;
  return describe(1, &asked, &answer, reinterpret_cast<CUdeviceptr>(address)) == CUDA_SUCCESS &&
         type == 0;
}

}  // namespace burnish::cuda
