#include "cuda/tactics/tensor_map.h"

#include <algorithm>
#include <bit>

#include "cuda/driver.h"

namespace burnish::cuda {

EncodedMap TensorMap::encode(const Launch& launch) const {
  const auto element = static_cast<int64_t>(size_of(type));
  std::array<cuuint64_t, 5> sizes{};
  std::array<cuuint64_t, 5> strides{};
  std::array<cuuint32_t, 5> box{};
  for (size_t i = 0; i < axes.size(); ++i) {
    sizes.at(i) = axes[i].size.evaluate(launch.symbols);
    strides.at(i) = std::max<int64_t>(axes[i].stride.evaluate(launch.symbols) * element, 16);
    box.at(i) = axes[i].box;
  }
  void* address =
      static_cast<char*>(launch.operands[operand]) + (start.evaluate(launch.symbols) * element);
  // Copying f32 as TF32 rounds it, where the tensor cores would truncate.
  const CUtensorMapDataType kind = element == 4   ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                   : element == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                  : CU_TENSOR_MAP_DATA_TYPE_UINT8;
  const int64_t row_bytes = axes[0].box * element;
  const CUtensorMapSwizzle swizzle = row_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                       : CU_TENSOR_MAP_SWIZZLE_32B;
  CUtensorMap map;
  if (pixels == 0) {
    const std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};
    check(driver().cuTensorMapEncodeTiled(
              &map, kind, axes.size(), address, sizes.data(), &strides[1], box.data(), steps.data(),
              CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
              CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "describe a matrix to the copy engine");
    return std::bit_cast<EncodedMap>(map);
  }
  const auto corner = [&](const std::array<Size, 2>& shifts) {
    return std::array{static_cast<int>(shifts[0].evaluate(launch.symbols)),
                      static_cast<int>(shifts[1].evaluate(launch.symbols))};
  };
  const std::array<cuuint32_t, 4> steps{1, box[1], box[2], 1};
  check(driver().cuTensorMapEncodeIm2col(
            &map, kind, 4, address, sizes.data(), &strides[1], corner(lower).data(),
            corner(upper).data(), box[0], pixels, steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe an image to the copy engine");
  return std::bit_cast<EncodedMap>(map);
}

}  // namespace burnish::cuda
