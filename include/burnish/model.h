// A model that has been read, but not yet built.
#pragma once

#include "burnish/burnish.h"

namespace burnish {

/// The newest opset that this release imports from a domain, or 0. ONNX's own has no name.
BURNISH_API int64_t newest_opset(std::string_view domain = {});

/// A node of the main graph.
struct OnnxNode {
  /// That of its first output, if the model gives it none.
  std::string name;
  std::string op_type;
  /// Tensors' names. One that is left out is empty.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// The main graph's tensors that its subgraphs read.
  std::vector<std::string> captured;
};

/// What a model states about a tensor.
struct Declaration {
  std::string name;
  DataType type = DataType::f32;
  /// -1 where a size is open. Nothing if the rank is too.
  std::optional<Dims> shape;
  /// By axis. One that is missing or empty has no name.
  std::vector<std::string> axis_names;
};

/// The positions of the main graph's nodes that use an operator which is not supported, with those
/// nodes. `count` is set to the number of all. Throws an Error if the model is damaged.
BURNISH_API std::map<size_t, OnnxNode> unsupported_nodes(std::span<const std::byte> onnx_model,
                                                         size_t& count);
/// Whether some opset, or some plugin that is built in, has an operator of this name.
BURNISH_API bool supports_operator(std::string_view op_type);

/// Copies share it, and any thread may use it.
class BURNISH_API OnnxModel {
 public:
  /// Throws an Error if the model is damaged, or has operators that are not supported.
  static OnnxModel read(const std::string& onnx_path);
  /// The bytes are copied. External data is looked for beside `onnx_path`, if that is given.
  static OnnxModel read(std::span<const std::byte> onnx_model, const std::string& onnx_path = {});

  /// As in an engine that is built without shapes. An undeclared shape has rank 0.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  const std::vector<OnnxNode>& nodes() const;
  const std::vector<Declaration>& declared_inputs() const;
  const std::vector<Declaration>& initializers() const;
  /// Infers the types and shapes of tensors of the main graph. Throws an Error if it cannot.
  std::vector<TensorInfo> describe(const std::vector<std::string>& tensors) const;

  Engine build(const BuildOptions& options = {}) const;

  struct Impl;

 private:
  friend class Network;
  explicit OnnxModel(std::shared_ptr<const Impl> impl);
  std::shared_ptr<const Impl> impl_;
};

}  // namespace burnish
