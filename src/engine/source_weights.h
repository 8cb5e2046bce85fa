// The weights of an engine's source, by name.
#pragma once

#include "burnish/refit.h"
#include "engine/engine_file.h"
#include "onnx/weights.h"

namespace burnish {

/// It refers to `source`.
class SourceWeights {
 public:
  explicit SourceWeights(const EngineSource& source);
  SourceWeights(const SourceWeights&) = delete;
  SourceWeights& operator=(const SourceWeights&) = delete;

  const onnx::Model& model() const { return model_; }
  const std::vector<onnx::FoundWeight>& all() const { return all_; }
  /// Null if there is no such weight.
  const onnx::FoundWeight* find(const std::string& name) const;
  /// Throws an Error instead.
  const onnx::FoundWeight& at(const std::string& name) const;
  Weight read(const onnx::FoundWeight& weight) const;

  /// Raw data by name. A weight with none is left out of the result.
  using Changes = std::map<std::string, std::optional<Bytes>>;
  /// The source with those changes. It shares the other weights' memory.
  EngineSource changed(const Changes& changes) const;

 private:
  const EngineSource& source_;
  onnx::Model model_;
  std::vector<onnx::FoundWeight> all_;
  std::map<std::string, size_t> positions_;
};

/// The names of the weights that were stripped from it.
std::vector<std::string> missing_weights(const EngineSource& source);

/// "'a', 'b', 'c' and 5 more".
std::string some_names(const std::vector<std::string>& names);

}  // namespace burnish
