// The types and formats of an engine's inputs and outputs, where they differ from the model's.
#pragma once

#include "burnish/options.h"
#include "ir/formula.h"

namespace burnish::onnx {

/// One side of the model: its inputs, or its outputs.
class Boundary {
 public:
  enum class Side : uint8_t { inputs, outputs };

  /// With `in_float`, as for calibration, int8 and the formats are left out.
  Boundary(Side side, size_t count, const BuildOptions& options, bool in_float);

  /// Adds the next input's parameter, and returns the model's tensor. `input` gets the shape of the
  /// buffer.
  Value read(Input& input, DataType own, Builder& b);
  /// What the next output's buffer holds.
  Value write(const std::string& name, const Expr& output);

  const std::vector<Layout>& layouts() const { return layouts_; }
  /// The model's tensors that are to be int8 here, and so need scales.
  const std::map<std::string, Value>& quantized() const { return quantized_; }

 private:
  DataType next_type(DataType own) const;
  Format next_format(const std::string& name, const Shape& shape) const;
  const Layout& add_layout(const std::string& name, const Shape& shape, bool quantizes);

  std::string_view role_;
  size_t count_;
  const BuildOptions& options_;
  const std::vector<DataType>& types_;
  const std::vector<Format>& formats_;
  bool in_float_;
  std::vector<Layout> layouts_;
  std::map<std::string, Value> quantized_;
};

}  // namespace burnish::onnx
