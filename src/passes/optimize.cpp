#include "passes/optimize.h"

#include <algorithm>
#include <functional>

#include "ir/text.h"
#include "support/debug.h"
#include "support/error.h"

namespace burnish {
namespace {

template <void (*kPass)(Module&)>
void plain(Module& module, const PassOptions& /*options*/) {
  kPass(module);
}

void check_skipped_names() {
  // These work on the fused program, and ask `skips_pass` themselves.
  std::vector<std::string_view> names{"concats", "fuse_launches", "chains",
                                      "waves",   "early_starts",  "neighbours"};
  for (const Pass& pass : all_passes()) {
    if (!pass.required) names.push_back(pass.name);
  }
  for (const std::string& name : debug::skipped_passes()) {
    if (std::ranges::count(names, name) > 0) continue;
    throw Error(text("BURNISH_SKIP_PASSES names '{}', which is not an optional pass", name),
                "choose from " + join(names, ", "));
  }
}

}  // namespace

std::span<const Pass> all_passes() {
  using enum Need;
  // clang-format off
  static const std::vector<Pass> kPasses{
      {"widen", "Keeps in f32 what the nodes of a 16-bit model hand to one another",
       plain<widen_halves>, {wide_arithmetic}},
      {"simplify", "Folds batch norms, uniform constants, and comparisons that ranges decide",
       plain<simplify>},
      {"padding", "Has a convolution add the zeros that a Pad before it does",
       plain<fold_padding>},
      {"experts", "Multiplies the rows that choose one matrix together, with no copy for each",
       plain<group_experts>},
      {"caches", "Makes the update of a cache a scatter, which can run in place",
       scatter_into_caches},
      {"attention", "Finds softmax(scale q k^T + bias) v, however it is spelled out",
       recognize_attention, {attention}},
      {"device_lengths", "Pads what grows with a cache to its capacity, and hides the rest",
       plain<keep_lengths_on_device>, {device_memory}},
      {"attention_structure", "Finds hidden keys, shared heads and biases of two small terms",
       plain<find_attention_structure>, {attention}},
      {"masks", "Holds a mask as the length of each row, or else as a byte for each key",
       plain<compact_masks>, {attention, device_memory}},
      {"used_keys", "Cuts a cache to the keys in use, where it costs nothing to ask how many",
       plain<cut_caches_to_length>, {attention, host_memory}},
      {"fp8_scores", "Has attention multiply queries and keys that are quantized to FP8 as they are",
       multiply_scores_in_fp8, {fp8_scores, quantization}},
      {"quantize", "Runs matrix work between Q/DQ nodes in 8 bits",
       quantize_products, {quantization}},
      {"requantize", "Moves quantization up to the 8-bit product before it, and folds its scale",
       plain<shorten_requantization>, {quantization}},
      {"merge_quantized", "Joins 8-bit products of one input, with their epilogues",
       plain<merge_quantized_products>, {quantization}},
      {"merge", "Joins products of one input, such as Q, K and V",
       plain<merge_products>, {tensor_cores}},
      {"sums", "Makes one convolution of the sum of two pointwise ones",
       plain<merge_sums>, {tensor_cores}},
      {"gates", "Splits a gated or partly activated product into several whose epilogues fuse",
       plain<split_gates>, {tensor_cores}},
      {"kept_rows", "Has the products before a slice of rows compute only those",
       plain<compute_kept_rows>},
      {"statistics", "Sums group and instance norms in two stages",
       plain<split_statistics>, {tensor_cores}},
      {"pooling", "Finds the sums and maxima of windows that overlap",
       plain<recognize_pooling>, {pooling}},
      {"windows", "Pools the large windows that are left an axis at a time",
       plain<separate_windows>},
      {"sampled_images", "Puts last the channels of an image that is read at scattered positions",
       plain<lay_out_sampled_images>, {device_memory}},
      {"decompose", "Spells out each softmax, and the composites that the device has no kernel for",
       decompose, {}, /*required=*/true},
      {"narrow", "Gives matrix work 16-bit operands",
       narrow_matrix_work, {narrowing}},
      {"pairs", "Interleaves the two products of a gate, so that one epilogue has both",
       plain<pair_gates>, {tensor_cores}},
      {"pack", "Has products and lookups read weights of 8 bits or fewer as they lie",
       pack_weights},
      {"norms", "Folds a layer norm or an RMS norm into the products before and after it",
       fold_norms, {product_statistics}},
      {"tables", "Keeps large embedding tables in 16 bits",
       narrow_tables, {narrowing}},
      {"convolutions", "Gives tensor cores aligned channels",
       shape_convolutions, {tensor_cores}},
      {"depths", "Gives tensor cores products of an aligned depth",
       align_products, {tensor_cores}},
      {"scales", "Has kernels load quantization scales, so that similar layers share a kernel",
       plain<store_scales>, {quantization, tensor_cores}},
      // These three annotate instructions. A rewrite would drop that, so none may follow.
      {"storage", "Marks the values that may be stored in 16 bits",
       narrow_storage, {narrowing}},
      {"sparsity", "Marks the products and convolutions whose weights are 2:4",
       plain<mark_sparse_weights>, {sparsity}},
      {"place_on_host", "Moves to the host the small work that decides sizes and control flow",
       plain<place_on_host>, {device_memory}, /*required=*/true},
  };
  // clang-format on
  return kPasses;
}

const Pass& find_pass(std::string_view name) {
  const auto found = std::ranges::find(all_passes(), name, &Pass::name);
  if (found != all_passes().end()) return *found;
  throw Error(text("there is no pass '{}'", name),
              "choose from " + join(all_passes(), ", ", std::mem_fn(&Pass::name)));
}

PassOptions options_for_precision(std::string_view precision) {
  if (precision == "fp16") return {Capabilities::all(), Narrowing{DataType::f16}, true};
  if (precision == "bf16") return {Capabilities::all(), Narrowing{DataType::bf16}, true};
  if (precision == "tf32" || precision == "fp32")
    return {Capabilities::all(), std::nullopt, precision == "tf32"};
  throw Error(text("there is no precision '{}'", precision), "choose fp16, bf16, tf32 or fp32");
}

void optimize(Module& module, const PassOptions& options) {
  check_skipped_names();
  // Asked only once, since `quantize` may leave no sign of it for the passes that follow.
  std::optional<bool> quantized;
  const auto is_met = [&](Need need) {
    switch (need) {
      case Need::attention: return options.device.attention;
      case Need::pooling: return options.device.runs(Pooling::kName);
      case Need::tensor_cores: return options.device.tensor_cores;
      case Need::product_statistics: return options.device.product_statistics;
      case Need::fp8_scores: return options.device.fp8_scores;
      case Need::sparsity: return options.sparse_weights && options.device.sparse_products;
      case Need::device_memory: return options.device.device_memory;
      case Need::host_memory: return !options.device.device_memory;
      case Need::narrowing: return options.narrow.has_value();
      case Need::wide_arithmetic:
        return !options.device.multiplies(DataType::f16) && !options.device.device_memory;
      case Need::quantization: break;
    }
    if (!quantized) quantized = has_quantization(module);
    return *quantized;
  };
  const auto finish = [&](std::string_view stage) {
    if (debug::dumping()) debug::dump(text("{}.ir", stage), print(module));
    if (debug::verifying()) verify_after(stage, module);
  };
  finish("import");
  for (const Pass& pass : all_passes()) {
    if (!std::ranges::all_of(pass.needs, is_met) || debug::skips_pass(pass.name)) continue;
    pass.run(module, options);
    finish(pass.name);
  }
}

}  // namespace burnish
