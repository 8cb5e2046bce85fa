// Weights of a few bits, with a scale for each block, under float data. Their formulas depend only
// on constants, and passes/pack_weights.cpp has products read most of them as they lie.
#include "onnx/microsoft/quantized_formulas.h"

namespace burnish::onnx {
namespace {

/// Quantizers write scales and zero points flat or in rows, so only their number counts.
Expr in_rows(const Expr& x, const Size& rows, const Size& length, std::string_view what) {
  x.builder().require_equal(element_count(x.shape()), rows * length,
                            text("the numbers of its {} and of those that it needs", what));
  return x.reshaped({rows, length});
}

/// x times the transpose of `weights`, which are rounded to its type. It is not rounded itself.
Expr projected_by(const Expr& x, const Expr& weights) {
  require_float(x);
  return {x.builder(), x.builder().matmul(x, weights.to(x.element()).transposed({1, 0}))};
}

/// The attributes that MatMulNBits shares with its fused forms.
struct BlockFormat {
  static constexpr int64_t kEightBitAccuracy = 4;

  BlockFormat(Node& node, Builder& b)
      : depth(take_positive(node, "K")),
        bits(node.take("bits", int64_t{4})),
        block(take_block_size(node)),
        blocks(ceil_div(depth, block)) {
    if (bits < 2 || bits > 8) throw Error(text("its attribute 'bits' is {}, not 2 to 8", bits));
    // It allows less exact data, and never demands it.
    if (node.take("accuracy_level", int64_t{0}) != kEightBitAccuracy) return;
    SourceNode source = *b.origin();
    source.coarse = true;
    b.set_origin(std::make_shared<const SourceNode>(std::move(source)));
  }

  /// [columns, depth]. `groups` gives each position in a sum its block.
  Expr weights(const Size& columns, const Expr& bytes, const Expr& scales,
               const std::optional<Expr>& zero_points = {},
               const std::optional<Expr>& groups = {}) const {
    const auto by_element = [&](const Expr& parameter) {
      if (!groups) return for_each_in_block(parameter, 1, block, depth);
      const Expr flat = groups->flattened();
      flat.builder().require(flat.dim(0) - depth, "it has {} group indices, but needs {}",
                             {flat.dim(0), depth});
      return parameter.taken(1, flat.sliced(0, 0, depth));
    };
    Expr codes =
        unpacked(in_rows(bytes, columns, blocks * (block / 8) * bits, "weights' bytes"), bits);
    if (packing != 0) codes = from_cuda_order(codes, bits, packing == 1);
    return dequantized(codes.sliced(1, 0, depth),
                       by_element(in_rows(scales, columns, blocks, "scales")),
                       zero_points ? by_element(by_block(*zero_points, columns))
                                   : literal(bytes.builder(), DataType::u8, 1 << (bits - 1)));
  }

  Expr by_block(const Expr& zero_points, const Size& columns) const {
    if (is_float(zero_points.element()))
      return in_rows(zero_points, columns, blocks, "zero points");
    if (zero_points.element() != DataType::u8) throw Error("its zero points must be u8 or floats");
    const Expr rows =
        in_rows(zero_points, columns, ceil_div(blocks * bits, 8), "zero points' bytes");
    return unpacked(rows, bits).sliced(1, 0, blocks);
  }

  /// By the weights at `position`, and the scales and the bias that follow them.
  Expr project(Node& node, const Expr& x, const Size& columns, size_t position) const {
    Builder& b = x.builder();
    const Expr matrix =
        weights(columns, packed_input(node, b, position), input(node, b, position + 1));
    return with_bias(node, position + 2, projected_by(x, matrix));
  }

  Size depth;
  int64_t bits;
  int64_t block;
  Size blocks;
  /// 1 for the order of onnxruntime's kernels for sm_80, and 2 for sm_90.
  int64_t packing = 0;
};

Outputs matmul_n_bits(Node& node, Builder& b) {
  const Expr x = input_from_rank(node, b, 0, 1);
  BlockFormat format(node, b);
  format.packing = node.take("weight_prepacked", int64_t{0});
  if (format.packing < 0 || format.packing > 2)
    throw Error(text("its attribute 'weight_prepacked' is {}, not 0, 1 or 2", format.packing));
  const Size columns = take_positive(node, "N");
  const Expr bytes = packed_input(node, b, 1);
  const Expr scales = input(node, b, 2);
  const auto zero_points = optional_input(node, b, 3);
  const auto groups = optional_input(node, b, 4);
  b.require_equal(x.dim(-1), format.depth, "its input's last size and its attribute 'K'");
  // Empty weights stand for a projection that was left out.
  const Expr y = element_count(bytes.shape()) == 0
                     ? literal(b, compute_type(x.element()), 0)
                           .spread(joined(dims_between(x, 0, x.rank() - 1), {columns}))
                     : projected_by(x, format.weights(columns, bytes, scales, zero_points, groups));
  return with_bias(node, 5, y).to(x.element());
}

/// The start of the fused forms: an optional skip connection, then an optional RMS norm.
struct NormalizedSum {
  NormalizedSum(Node& node, Builder& b, float epsilon)
      : sum(input_from_rank(node, b, 0, 1)), normalized(sum) {
    if (const auto skip = optional_input(node, b, 1)) sum = sum + skip->spread(sum.shape());
    epsilon = node.take("epsilon", epsilon);
    const auto scale = node.optional_input(2);
    normalized =
        scale ? standard(node, b, "RMSNormalization", {sum, *scale}, {{"epsilon", {}, epsilon}})
              : sum;
  }

  Expr sum;
  Expr normalized;
};

Outputs matmul_n_bits_qkv(Node& node, Builder& b) {
  const BlockFormat format(node, b);
  const NormalizedSum x(node, b, 1e-6F);
  const auto part = [&](std::string_view columns, size_t position) {
    return format.project(node, x.normalized, take_positive(node, columns), position)
        .to(x.sum.element());
  };
  return {part("Nq", 3), part("Nkv", 6), part("Nkv", 9), x.sum};
}

Outputs matmul_n_bits_mlp(Node& node, Builder& b) {
  const BlockFormat format(node, b);
  const NormalizedSum x(node, b, 1e-5F);
  const Size columns = take_positive(node, "N");
  node.take_choice("activation", {"silu"});
  const Expr gate = format.project(node, x.normalized, columns, 3);
  const Expr y = gate * gate.apply(Fn::sigmoid) * format.project(node, x.normalized, columns, 6);
  return {y.to(x.sum.element()), x.sum};
}

// The values of bitsandbytes' two kinds of code: a float, and quantiles of the normal distribution.
constexpr std::array<float, 16> kBnbFloat4{
    0,     1.0F / 192,  2.0F / 3,  1,  1.0F / 3,  0.5F,  1.0F / 6,  0.25F,
    -0.0F, -1.0F / 192, -2.0F / 3, -1, -1.0F / 3, -0.5F, -1.0F / 6, -0.25F};
constexpr std::array<float, 16> kBnbNormalFloat4{
    -1,           -0.6961928F,  -0.52507305F, -0.3949175F,
    -0.28444138F, -0.18477343F, -0.09105004F, 0,
    0.0795803F,   0.1609302F,   0.2461123F,   0.33791524F,
    0.44070983F,  0.562617F,    0.72295684F,  1};

Outputs matmul_bnb4(Node& node, Builder& b) {
  const Expr x = input(node, b, 0);
  const Size rows = take_positive(node, "N");
  const Size depth = take_positive(node, "K");
  const Size count = rows * depth;
  // It only keeps onnxruntime from choosing a kernel that has no gradient.
  node.take("training_mode", false);
  const auto is_normal = node.take<bool>("quant_type");
  const Expr pairs = in_rows(packed_input(node, b, 1), ceil_div(count, 2), 1, "weights' bytes");
  // The first of each pair is in the high bits.
  const Expr codes = unpacked(pairs, 4).reversed(1).flattened().sliced(0, 0, count);
  const Expr values = float_constants(b, is_normal ? kBnbNormalFloat4 : kBnbFloat4).taken(0, codes);
  const Expr scales =
      for_each_in_block(input(node, b, 2).flattened(), 0, take_block_size(node), count);
  const Expr weights = dequantized(values, scales).reshaped({rows, depth});
  return projected_by(x, node.take("transB", true) ? weights : weights.transposed({1, 0}))
      .to(x.element());
}

Outputs matmul_block_fp8(Node& node, Builder& b) {
  Expr x = input(node, b, 0);
  const Expr codes = input(node, b, 1, 2);
  const Expr scales = for_each_in_block(input(node, b, 2, 2), 1,
                                        take_positive(node, "block_size", 128), codes.dim(1));
  if (node.optional_input(3)) {
    const Expr scale = scalar_input(node, b, 3).to(DataType::f32);
    x = dequantized(saturate(x.to(DataType::f32) / scale, DataType::f8e4m3), scale).to(x.element());
  }
  return with_bias(node, 4, projected_by(x, dequantized(codes, scales))).to(x.element());
}

Outputs matmul_block_fp4(Node& node, Builder& b) {
  const Expr x = input(node, b, 0);
  const Expr values = decoded(unpacked(packed_input(node, b, 1, 2), 4), DataType::f4e2m1);
  const Expr scales = decoded(packed_input(node, b, 2, 2), DataType::f8e4m3) *
                      scalar_input(node, b, 3).to(DataType::f32);
  // The definition gives the data's scale no effect.
  node.optional_input(4);
  const Expr weights = dequantized(
      values, for_each_in_block(scales, 1, take_positive(node, "block_size", 16), values.dim(1)));
  return with_bias(node, 5, projected_by(x, weights)).to(x.element());
}

// Only the rows that are looked up are unpacked, so the table stays small.
Outputs gather_block_quantized(Node& node, Builder& b) {
  const Expr data = input_from_rank(node, b, 0, 1);
  const DataType type = data.element();
  if (bit_width(type) > 8 || type == DataType::boolean)
    throw Error(text("it is not defined on {}", name_of(type)));
  const int64_t axis = normalize_axis(node.take("gather_axis", int64_t{0}), data.rank());
  const int64_t blocked = normalize_axis(node.take("quantize_axis", int64_t{1}), data.rank());
  const int64_t bits = node.take("bits", int64_t{4});
  if (is_integer(type) &&
      (type == DataType::u8 ? bits != 2 && bits != 4 && bits != 8 : bits != bit_width(type)))
    throw Error(text("its attribute 'bits' is {}, which does not suit {}", bits, name_of(type)));
  const int64_t per_byte = type == DataType::u8 ? 8 / bits : 1;
  if (per_byte > 1 && (blocked != data.rank() - 1 || blocked == axis))
    throw Error("packed bytes must have their blocks on the last axis, and be gathered on another");
  const Size length = data.dim(blocked) * per_byte;
  const bool one_block = is_float(type) && node.take("block_size", int64_t{128}) == 0;
  const Size block = one_block ? maximum(length, 1) : take_block_size(node, 128);

  const Expr given = from_start(input(node, b, 1), data.dim(axis));
  const Expr exists = (given >= 0) & (given < data.dim(axis));
  const Expr index = where(exists, given, 0);
  const auto rows_of = [&](const Expr& table, const Expr& at) {
    const Expr rows = table.taken(axis, at);
    return per_byte > 1 && table.element() == DataType::u8 ? unpacked(rows, bits) : rows;
  };
  const auto parameter = [&](size_t position, int64_t per_element) {
    const Size blocks = ceil_div(length, block);
    Shape shape = data.shape();
    shape[blocked] = ceil_div(blocks, per_element);
    const Expr table = input(node, b, position, data.rank());
    b.require_equal(table.dim(blocked), shape[blocked],
                    text("the blocks of its input {} and of its data", position));
    if (blocked == axis) return rows_of(table.spread(shape), index / block);
    const int64_t along = blocked < axis ? blocked : blocked + index.rank() - 1;
    return for_each_in_block(rows_of(table.spread(shape), index).sliced(along, 0, blocks), along,
                             block, length);
  };
  std::optional<Expr> zero_point;
  if (node.optional_input(3)) {
    if (is_float(type) || node.input(3).element() != type)
      throw Error("its zero points must be integers of its data's type");
    zero_point = parameter(3, per_byte);
  } else if (type == DataType::u8) {
    zero_point = literal(b, type, 1 << (bits - 1));
  }
  require_float(node.input(2));
  const Expr y = dequantized(rows_of(data, index), parameter(2, 1), zero_point);
  // By the definition, an index out of range gives zeros.
  const Expr mask = exists.reshaped(joined(exists.shape(), Shape(data.rank() - 1 - axis, 1)));
  return where(mask, y, 0).to(node.input(2).element());
}

}  // namespace

const OperatorTable kBlockQuantizedOperators = {
    {"GatherBlockQuantized", 1, gather_block_quantized},
    {"MatMulBlockQuantizedFp4Weight", 1, matmul_block_fp4},
    {"MatMulBlockQuantizedFp8Weight", 1, matmul_block_fp8},
    {"MatMulBnb4", 1, matmul_bnb4},
    {"MatMulNBits", 1, matmul_n_bits},
    {"MatMulNBitsMlp", 1, matmul_n_bits_mlp},
    {"MatMulNBitsQkv", 1, matmul_n_bits_qkv},
};

}  // namespace burnish::onnx
