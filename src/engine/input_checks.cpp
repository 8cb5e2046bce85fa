#include "engine/input_checks.h"

#include "ir/tensor.h"
#include "support/error.h"
#include "support/format.h"

namespace burnish {

bool lies_within(const Dims& shape, const ShapeRange& range) {
  bool fits = shape.size() == range.min.size();
  for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
    fits =
        shape[axis] >= range.min[axis] && (range.max[axis] < 0 || shape[axis] <= range.max[axis]);
  }
  return fits;
}

void check_shape(const TensorInfo& input, const Dims& shape) {
  const ShapeRange& range = input.range;
  if (!lies_within(shape, range)) {
    const std::string most =
        join(range.max, "x", [](int64_t size) { return size < 0 ? "any" : std::to_string(size); });
    throw Error(text("input '{}' has the shape {}, outside the engine's profile: {}", input.name,
                     format_dims(shape),
                     range.min == range.max ? format_dims(range.min)
                                            : text("from {} to {}", format_dims(range.min), most)),
                "give a shape within it, or build again with other --minShapes and --maxShapes");
  }
}

void check_input(const TensorInfo& info, const TensorView& tensor) {
  if (tensor.type != info.type) {
    throw Error(text("input '{}' has the type {}, but the engine takes {}", info.name,
                     name_of(tensor.type), name_of(info.type)),
                text("convert it to {}", name_of(info.type)));
  }
  check_shape(info, tensor.shape);
  if (tensor.data == nullptr && count_of(tensor.shape) > 0) {
    throw Error(text("input '{}' has a null pointer", info.name), "give the address of its data");
  }
}

}  // namespace burnish
