// The primitives by family. Each fills `out`, which has the result's type and shape.
#pragma once

#include <span>

#include "ir/ops.h"

namespace burnish::reference {

using Operands = std::span<const Tensor>;

void move_elements(const Op& op, Operands in, Tensor& out);
void scatter(const Scatter& op, Operands in, Tensor& out);

void matmul(Operands in, Tensor& out);
void packed_matmul(const PackedMatMul& op, Operands in, Tensor& out);
void conv(const Conv& op, Operands in, Tensor& out);
void attention(const Attention& op, Operands in, Tensor& out);

}  // namespace burnish::reference
