// The passes, from graph to graph. The table in optimize.cpp says what each does, and when.
#pragma once

#include <algorithm>
#include <optional>

#include "backend/capabilities.h"
#include "ir/graph.h"

namespace burnish {

struct Narrowing {
  /// f16 or bf16.
  DataType type = DataType::f16;
  /// The nodes whose values a run has found too large for it.
  std::vector<std::string> overflowed;

  bool overflowed_in(const Origin& origin) const {
    return origin && std::ranges::count(overflowed, origin->name) > 0;
  }
};

struct PassOptions {
  Capabilities device;
  /// Set if matrix work may be narrowed.
  std::optional<Narrowing> narrow;
  /// Whether f32 matrix work may use tensor cores.
  bool tf32 = false;
  /// See BuildOptions.
  int weight_bits = 0;
  bool sparse_weights = false;
};

/// Whether anything is converted from a type of 8 bits or fewer.
bool has_quantization(const Module& module);
/// Whether an output is an input with some of its elements replaced.
bool has_caches(const Module& module);

void widen_halves(Module& module);
void simplify(Module& module);
void fold_padding(Module& module);
void group_experts(Module& module);
void scatter_into_caches(Module& module, const PassOptions& options);
void recognize_attention(Module& module, const PassOptions& options);
void keep_lengths_on_device(Module& module);
void find_attention_structure(Module& module);
void compact_masks(Module& module);
void cut_caches_to_length(Module& module);
void multiply_scores_in_fp8(Module& module, const PassOptions& options);
/// Also logs how many matrix layers run in 8 bits, and why the others do not.
void quantize_products(Module& module, const PassOptions& options);
void shorten_requantization(Module& module);
void merge_quantized_products(Module& module);
void merge_products(Module& module);
void merge_sums(Module& module);
void split_gates(Module& module);
void compute_kept_rows(Module& module);
void pair_gates(Module& module);
void split_statistics(Module& module);
void recognize_pooling(Module& module);
void separate_windows(Module& module);
void lay_out_sampled_images(Module& module);
void decompose(Module& module, const PassOptions& options);
void narrow_matrix_work(Module& module, const PassOptions& options);
void pack_weights(Module& module, const PassOptions& options);
void fold_norms(Module& module, const PassOptions& options);
void narrow_tables(Module& module, const PassOptions& options);
void shape_convolutions(Module& module, const PassOptions& options);
void align_products(Module& module, const PassOptions& options);
void store_scales(Module& module);
void narrow_storage(Module& module, const PassOptions& options);
void mark_sparse_weights(Module& module);
void place_on_host(Module& module);

}  // namespace burnish
