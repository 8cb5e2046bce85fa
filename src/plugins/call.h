// A user's operator, as instructions.
#pragma once

#include "ir/builder.h"
#include "ir/custom_op.h"

namespace burnish {

using BoundOps = std::vector<std::shared_ptr<const BoundOp>>;

struct PluginSite {
  OpNode node;
  /// Tells it from the model's other nodes, which may have its name.
  std::string first_output;
  std::vector<Value> inputs;
  /// The elements of the inputs that only decide sizes.
  std::vector<Shape> shape_values;
  /// What an engine has saved, if this is one's model.
  const SavedOps* saved = nullptr;
  /// If given, the operator is added here if an engine must save it.
  BoundOps* to_save = nullptr;
};

/// Converts the inputs as the operator asks, calls it, and gives all its outputs.
std::vector<Value> call_plugin(PluginSite site, Builder& b);

/// Configures those that no kernel has. A load imports every node, even one that is then dropped.
SavedOps save_ops(const BoundOps& ops);

}  // namespace burnish
