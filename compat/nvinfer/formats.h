// TensorRT's interface gives a tensor the model's shape, whatever its format.
#pragma once

#include "common.h"

namespace burnish::compat {

/// With the model's shapes in place of the buffer's.
TensorInfo with_model_shapes(TensorInfo info);

/// LINEAR if it is allowed, or else the first. Throws an Error if only the DLA's are.
Format choose_format(nv::TensorFormats allowed, const std::string& tensor);

std::string describe_format(Format format, nv::DataType type);

/// -1 if the format has no vectors.
int32_t vectorized_axis(Format format, int32_t rank);

/// For each axis of the model's `shape`, counted in vectors. -1 where a size that it needs is.
Dims strides_in(const Layout& layout, const Dims& shape);

}  // namespace burnish::compat
