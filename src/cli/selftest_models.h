// The models of `burnish selftest`: small, and between them using each kind of GPU kernel.
#pragma once

#include <random>

#include "burnish/network.h"

namespace burnish::cli {

/// A model with made-up weights, and inputs for it.
class Specimen {
 public:
  using Tensor = Network::Tensor;
  struct Input {
    std::string name;
    Dims shape;
    std::vector<float> values;
  };

  /// Normal values. With `dynamic`, the first axis may be from 1 to twice its size.
  Tensor input(const Dims& shape, bool dynamic = false);
  /// Normal values, scaled for a sum of `terms` products.
  Tensor weights(const Dims& shape, int64_t terms);
  Tensor scalar(float value);
  Tensor integers(const Dims& values);
  /// Rounded to multiples of `step` in an 8-bit type, by a Q/DQ pair.
  Tensor quantized(Tensor value, float step, DataType type);
  /// Its first output.
  Tensor add(const char* op, std::vector<Tensor> inputs, Network::Attributes attributes = {},
             size_t outputs = 1);
  /// With one output, "y".
  OnnxModel model(Tensor output);

  const std::vector<Input>& inputs() const { return inputs_; }
  const Profile& shapes() const { return shapes_; }

 private:
  std::vector<float> normal(const Dims& shape, float deviation);

  Network network_;
  std::mt19937 random_;
  std::vector<Input> inputs_;
  Profile shapes_;
};

struct SelfTest {
  std::string_view name;
  /// Returns the output.
  Specimen::Tensor (*write)(Specimen&);
  /// Of fp32, tf32, fp16 and bf16.
  std::vector<std::string_view> precisions;
};

const std::vector<SelfTest>& self_tests();

}  // namespace burnish::cli
