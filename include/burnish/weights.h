// What a model says of the weights that a refit can replace.
#pragma once

#include <string>

#include "burnish/types.h"

namespace burnish {

/// An input of a node.
struct WeightUse {
  std::string node;
  std::string op_type;
  size_t position = 0;
};

struct WeightInfo {
  enum class Kind : uint8_t {
    initializer,
    /// The tensor of a Constant node, named by its output.
    constant,
    /// An Identity of another weight, as exporters write for equal ones. It follows that weight
    /// until it is given values of its own.
    copy,
  };

  /// Where subgraphs repeat a name, the later ones end in #2, #3 and so on.
  std::string name;
  DataType type = DataType::f32;
  Dims shape;
  Kind kind = Kind::initializer;
  /// Whether it can be left out of a file: it is too large to be a list of sizes or scales.
  bool strippable = false;
  /// Whether it was. The engine cannot run until a refit has given all of those.
  bool missing = false;
  /// For a copy, the name of the weight that it follows.
  std::string follows;
  /// In the graph that holds it.
  std::vector<WeightUse> uses;
};

}  // namespace burnish
