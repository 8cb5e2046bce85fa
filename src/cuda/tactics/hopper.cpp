#include "cuda/tactics/hopper.h"

#include <algorithm>
#include <bit>

#include "cuda/driver.h"

namespace burnish::cuda {
namespace {

// Drivers may set bit 85 wrongly for a small tensor that is not dense, and copies then fault now
// and again. NVIDIA's own libraries clear it.
EncodedMap mended(const CUtensorMap& map, uint64_t span_bytes) {
  auto encoded = std::bit_cast<EncodedMap>(map);
  if (span_bytes < 128 << 10) encoded.opaque[1] &= ~(uint64_t{1} << 21);
  return encoded;
}

/// An asm statement needs each register by name, so an instruction is written out for each width.
struct WgmmaSpelling {
  WgmmaSpelling(DataType type, int64_t columns)
      : integer(type == DataType::i8), count(columns / 2) {
    const std::string operand = integer                    ? "s8"
                                : type == DataType::f32    ? "tf32"
                                : type == DataType::f8e4m3 ? "e4m3"
                                                           : std::string(name_of(type));
    types = text("{0}.{1}.{1}", integer ? "s32" : "f32", operand);
    parameter = text("{} (&sums)[{}]", integer ? "i32" : "f32", count);
    for (int64_t i = 0; i < count; ++i) {
      registers += text("{}%{}", i > 0 ? ", " : "", i);
      constraints += text("{}\"+{}\"(sums[{}])", i > 0 ? ", " : "", integer ? 'r' : 'f', i);
    }
  }

  bool integer;
  /// Of the sums, which are the statement's first operands.
  int64_t count;
  std::string types;
  std::string parameter;
  std::string registers;
  std::string constraints;
};

}  // namespace

EncodedMap TensorMap::encode(const Launch& launch) const {
  const auto element = static_cast<int64_t>(size_of(type));
  std::array<cuuint64_t, 5> sizes{};
  std::array<cuuint64_t, 5> strides{};
  std::array<cuuint32_t, 5> box{};
  uint64_t span_bytes = element;
  for (size_t i = 0; i < axes.size(); ++i) {
    sizes.at(i) = axes[i].size.evaluate(launch.symbols);
    strides.at(i) = std::max<int64_t>(axes[i].stride.evaluate(launch.symbols) * element, 16);
    box.at(i) = axes[i].box;
    span_bytes += (sizes.at(i) - 1) * (i == 0 ? element : strides.at(i));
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
          "describe a matrix to TMA");
    return mended(map, span_bytes);
  }
  const auto corner = [&](const std::array<Size, 3>& shifts) {
    return map_items(shifts, [&](const Size& shift) {
      return static_cast<int>(shift.evaluate(launch.symbols));
    });
  };
  std::array<cuuint32_t, 5> steps = box;
  steps[0] = 1;
  check(driver().cuTensorMapEncodeIm2col(
            &map, kind, axes.size(), address, sizes.data(), &strides[1], corner(lower).data(),
            corner(upper).data(), box[0], pixels, steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describe an image to TMA");
  return mended(map, span_bytes);
}

void Feed::add_axis(const Size& size, const Size& stride, int64_t box, const Size& coordinate) {
  map.axes.push_back({size, stride, box});
  at.push_back(coordinate);
}

void Feed::add_batch_axes(const View& view, const MatrixShape& shape) {
  const Index index = shape.batch_index();
  for (auto axis = std::ssize(index) - 1; axis >= 0; --axis) {
    const Size stride = stride_of(view, axis);
    const Size moves = minimum(stride, 1);
    if (stride != 0) add_axis(select(moves, view.dim(axis), 1), stride, 1, index[axis] * moves);
  }
}

std::string Feed::locator(const Syntax& syntax, std::string_view name,
                          std::string_view parameters) const {
  const auto list = [&](const Index& values) {
    return join(values, ", ",
                [&](const Size& value) { return text("int({})", syntax.size(value)); });
  };
  return text(
      "  static INLINE Coordinates {}(const Arguments& a, {}) {{ return {{{{{}}}, {{{}}}}}; }}\n",
      name, parameters, list(at), list(tap));
}

Size tile_variable(int id) { return Size::variable(AtomKind::index, id, 1 << 30); }

Size stride_of(const View& view, int64_t axis) { return view.stride(axis).value_or(0); }

bool suits_tma(const View& view, int64_t batch_axes) {
  constexpr int64_t kMostBatchAxes = 3;
  const auto strides = view.strides();
  for (int64_t axis = 0; strides && axis < view.rank(); ++axis) {
    const Size& stride = (*strides)[axis];
    // A size that may be 1 in a broadcast has a stride with a minimum in it.
    const bool may_repeat = view.dim(axis) != 1 &&
                            (stride == 0 || (stride.range().min < 1 && stride.uses(AtomKind::min)));
    if (!provably_nonnegative(stride) || (axis >= batch_axes && may_repeat)) return false;
  }
  return strides && batch_axes <= kMostBatchAxes;
}

std::string wgmma_function(std::string_view name, DataType type, int64_t columns,
                           bool left_in_registers, bool may_transpose) {
  const WgmmaSpelling sums(type, columns);
  const char* options = sums.integer         ? ""
                        : size_of(type) != 2 ? ", 1, 1"
                        : left_in_registers  ? (may_transpose ? ", 1, 1, 1" : ", 1, 1, 0")
                                             : ", 1, 1, 0, 0";
  const int64_t count = sums.count;
  const std::string left =
      left_in_registers ? text("{{%{}, %{}, %{}, %{}}}", count + 1, count + 2, count + 3, count + 4)
                        : text("%{}", count + 1);
  return text(
      "  template <bool kAdds = true>\n"
      "  static INLINE void {}({}, {}, u64 right) {{\n"
      "    asm volatile(\"wgmma.mma_async.sync.aligned.m64n{}k{}.{} {{{}}}, {}, %{}, %{}{};\"\n"
      "                 : {} : \"l\"(right), {}, \"n\"(int(kAdds)));\n  }}\n",
      name, sums.parameter, left_in_registers ? "const u32 (&left)[4]" : "u64 left", columns,
      32 / size_of(type), sums.types, sums.registers, left, count,
      count + (left_in_registers ? 5 : 2), options, sums.constraints,
      left_in_registers ? R"("r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]))"
                        : R"("l"(left))");
}

std::string sparse_wgmma_function(std::string_view name, DataType type, int64_t columns) {
  const WgmmaSpelling sums(type, columns);
  return text(
      "  static INLINE void {}({}, u64 left, u64 right, u32 places) {{\n"
      "    asm volatile(\"wgmma.mma_async.sp.sync.aligned.m64n{}k{}.{} {{{}}}, %{}, %{}, %{}, 0, "
      "1{};\"\n"
      "                 : {} : \"l\"(left), \"l\"(right), \"r\"(places));\n  }}\n",
      name, sums.parameter, columns, 64 / size_of(type), sums.types, sums.registers, sums.count,
      sums.count + 1, sums.count + 2, sums.integer ? "" : ", 1, 1, 0, 0", sums.constraints);
}

}  // namespace burnish::cuda
