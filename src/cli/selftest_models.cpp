#include "cli/selftest_models.h"

#include <cmath>
#include <numeric>

#include "support/format.h"

namespace burnish::cli {
namespace {

using Ref = Specimen::Tensor;

Ref padded_convolution(Specimen& s, Ref x, Ref filter, int64_t stride = 1, int64_t groups = 1) {
  return s.add("Conv", {x, filter},
               {{"pads", Dims(4, 1)}, {"strides", Dims(2, stride)}, {"group", groups}});
}

Ref convolution_specimen(Specimen& s) {
  Ref x = padded_convolution(s, s.input({2, 3, 45, 51}), s.weights({64, 3, 3, 3}, 27), 2);
  x = s.add("Relu", {x});
  x = s.add("Add", {x, padded_convolution(s, x, s.weights({64, 64, 3, 3}, 576))});
  x = padded_convolution(s, x, s.weights({64, 1, 3, 3}, 9), 1, 64);
  return s.add("MaxPool", {x}, {{"kernel_shape", Dims(2, 2)}, {"strides", Dims(2, 2)}});
}

Ref dynamic_specimen(Specimen& s) {
  return padded_convolution(s, s.input({3, 32, 14, 14}, true), s.weights({40, 32, 3, 3}, 288));
}

Ref product_specimen(Specimen& s) {
  const Ref x = s.input({333, 264});
  const Ref product = s.add("MatMul", {x, s.weights({264, 264}, 264)});
  const Ref sum = s.add("Add", {x, s.add("Tanh", {s.add("Add", {product, s.weights({264}, 1)})})});
  return s.add("LayerNormalization", {sum, s.weights({264}, 1)});
}

Ref few_rows_specimen(Specimen& s) {
  return s.add("MatMul", {s.input({3, 2048}), s.weights({2048, 200}, 2048)});
}

Ref attention_specimen(Specimen& s) {
  const Ref queries = s.input({6, 150, 64});
  const Ref keys = s.add("Transpose", {s.input({6, 197, 64})}, {{"perm", Dims{0, 2, 1}}});
  const Ref scores = s.add("Mul", {s.add("MatMul", {queries, keys}), s.scalar(0.125F)});
  const Ref shares = s.add("Softmax", {s.add("Add", {scores, s.input({150, 197})})});
  return s.add("MatMul", {shares, s.input({6, 197, 64})});
}

/// Its sums are deep and of one sign, so tensor cores that keep too few bits fall short.
template <DataType kType>
Ref eight_bit_specimen(Specimen& s) {
  const auto operand = [&](Ref value) {
    return s.quantized(s.add("Abs", {value}), 0.03125F, kType);
  };
  return s.add("MatMul", {operand(s.input({130, 4096})), operand(s.weights({4096, 96}, 1))});
}

Ref recurrent_specimen(Specimen& s) {
  return s.add("LSTM",
               {s.input({9, 5, 64}), s.weights({1, 256, 64}, 64), s.weights({1, 256, 64}, 64)},
               {{"hidden_size", int64_t{64}}});
}

Ref selection_specimen(Specimen& s) {
  const Ref best = s.add("TopK", {s.input({4, 30000}), s.integers({100})}, {}, 2);
  return s.add("CumSum", {best, s.add("Squeeze", {s.integers({1})})});
}

}  // namespace

std::vector<float> Specimen::normal(const Dims& shape, float deviation) {
  std::vector<float> values(std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
  std::normal_distribution<float> distribution(0, deviation);
  for (float& value : values) value = distribution(random_);
  return values;
}

Ref Specimen::input(const Dims& shape, bool dynamic) {
  const std::string name = text("x{}", inputs_.size());
  inputs_.push_back({name, shape, normal(shape, 1)});
  Dims declared = shape;
  if (dynamic) {
    declared[0] = -1;
    ShapeRange& range = shapes_[name] = {shape, shape, shape};
    range.min[0] = 1;
    range.max[0] *= 2;
  }
  return network_.add_input({name, DataType::f32, declared});
}

Ref Specimen::weights(const Dims& shape, int64_t terms) {
  const std::vector<float> values = normal(shape, 1 / std::sqrt(static_cast<float>(terms)));
  return network_.add_constant({DataType::f32, shape, values.data()}, true);
}

Ref Specimen::scalar(float value) {
  return network_.add_constant({DataType::f32, {}, &value}, true);
}

Ref Specimen::integers(const Dims& values) {
  return network_.add_constant({DataType::i64, {std::ssize(values)}, values.data()}, true);
}

Ref Specimen::quantized(Ref value, float step, DataType type) {
  const uint8_t zero_bits = 0;
  const Ref zero = network_.add_constant({type, {}, &zero_bits}, true);
  const Ref scale = scalar(step);
  return add("DequantizeLinear", {add("QuantizeLinear", {value, scale, zero}), scale, zero});
}

Ref Specimen::add(const char* op, std::vector<Ref> inputs, Network::Attributes attributes,
                  size_t outputs) {
  constexpr int64_t kOpset = 19;
  return network_.add_node({.op_type = op,
                            .inputs = std::move(inputs),
                            .attributes = std::move(attributes),
                            .outputs = outputs,
                            .name = network_.new_node_name(op),
                            .since = kOpset})[0];
}

OnnxModel Specimen::model(Ref output) {
  network_.add_output(output, {"y"});
  return network_.model();
}

const std::vector<SelfTest>& self_tests() {
  static const std::vector<SelfTest> tests{
      {"product", product_specimen, {"fp32", "tf32", "fp16", "bf16"}},
      {"few-rows", few_rows_specimen, {"fp16"}},
      {"convolution", convolution_specimen, {"fp32", "fp16"}},
      {"dynamic", dynamic_specimen, {"fp16"}},
      {"attention", attention_specimen, {"tf32", "fp16"}},
      {"int8", eight_bit_specimen<DataType::i8>, {"fp32"}},
      {"fp8", eight_bit_specimen<DataType::f8e4m3>, {"fp32"}},
      {"recurrent", recurrent_specimen, {"fp16"}},
      {"selection", selection_specimen, {"fp32"}},
  };
  return tests;
}

}  // namespace burnish::cli
