#pragma once

#include "burnish/model.h"
#include "engine/engine_file.h"

namespace burnish {

struct OnnxModel::Impl {
  std::string path;
  /// It holds the external data too, so the files may be deleted before the build.
  EngineSource source;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<OnnxNode> nodes;
  std::vector<Declaration> declared_inputs;
  std::vector<Declaration> initializers;
};

/// A model whose inputs and outputs are as it declares them: nothing is inferred.
std::shared_ptr<OnnxModel::Impl> read_declarations(EngineSource source);

}  // namespace burnish
