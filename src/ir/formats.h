// Between a row-major tensor and a buffer that holds it in a Format.
#pragma once

#include "burnish/formats.h"
#include "ir/formula.h"

namespace burnish {

/// Negative if a tensor of this rank has too few axes.
int64_t channel_axis(const FormatInfo& format, size_t rank);

Shape shape_of_buffer(Format format, const Shape& in_model);
/// The padding is zeros.
Expr to_buffer(Format format, Expr x);
Expr from_buffer(Format format, const Expr& buffer, const Shape& in_model);

}  // namespace burnish
