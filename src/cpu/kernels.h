// The CPU's kernels for regions with an anchor. For those with none, see tile/kernel.h.
#pragma once

#include "backend/backend.h"
#include "cpu/simd/instruction_set.h"

namespace burnish::cpu {

/// For a region anchored by a MatMul or a Conv with an f32 or i32 result, whose inputs have
/// strides. `winograd` allows that method at the sizes where it pays.
std::unique_ptr<Kernel> make_matrix_kernel(const Region& region, InstructionSet set, bool winograd);

/// For a region anchored by a PackedMatMul, whose inputs have strides.
std::unique_ptr<Kernel> make_packed_kernel(const Region& region, InstructionSet set);

/// For a region anchored by a MatMul of f64, whose inputs have strides.
std::unique_ptr<Kernel> make_double_kernel(const Region& region, InstructionSet set);

/// For Attention in f32, whose queries, keys and values have plain rows, and whose spans strides.
std::unique_ptr<Kernel> make_attention_kernel(const Region& region, InstructionSet set);
/// Whether it has strides, the last of which is 1.
bool has_plain_rows(const View& view);

/// Whether the anchor's second input is a constant that nothing else in the region reads.
bool owns_weights(const Region& region);

/// For Scatter, Scan and ArgSort, whose elements depend on one another. Their inputs have strides.
std::unique_ptr<Kernel> make_ordered_kernel(const Region& region, InstructionSet set);
std::unique_ptr<Kernel> make_scatter_kernel(const Region& region, InstructionSet set);

/// For a composite whose inputs are row-major.
std::unique_ptr<Kernel> make_composite_kernel(const Region& region, InstructionSet set);

/// Throws an Error if oneDNN cannot be had.
void load_onednn();

/// For an f32 product or convolution with fixed weights and a row-major input, of whose sizes only
/// the first may be symbolic.
std::unique_ptr<Kernel> make_onednn_kernel(const Region& region, InstructionSet set);

}  // namespace burnish::cpu
