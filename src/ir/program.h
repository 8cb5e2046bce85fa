// A module after fusion: steps over flat buffers, with no tactic chosen yet.
#pragma once

#include <variant>

#include "ir/region.h"

namespace burnish {

struct Buffer {
  enum class Kind : uint8_t {
    input,
    output,
    weight,    // a constant as the model gives it
    prepared,  // computed once from constants
    temporary,
  };
  Kind kind = Kind::temporary;
  DataType type = DataType::f32;
  Size elements;
  Tensor weight;

  bool is_constant() const { return kind == Kind::weight || kind == Kind::prepared; }
  Size bytes() const { return elements * static_cast<int64_t>(size_of(type)); }
};

struct ComputeStep {
  /// Numbers the program's compute steps from 0, preparation included.
  int id = 0;
  Region region;
  /// The buffer of each operand of the region.
  std::vector<int> buffers;
  /// The ONNX nodes that it computes.
  std::vector<Origin> origins;

  std::string name() const;
};

struct ReadSizeStep {
  ReadSize read;
  int buffer = 0;
  Size offset;
  Origin origin;
};

struct CheckStep {
  Check check;
  Origin origin;
};

using Step = std::variant<ComputeStep, ReadSizeStep, CheckStep>;

struct Program {
  std::vector<Buffer> buffers;
  /// Steps that compute the prepared buffers, each after those it needs.
  std::vector<ComputeStep> preparation;
  std::vector<Step> steps;
  /// The buffers of the module's inputs and outputs, which are row-major.
  std::vector<int> inputs;
  std::vector<int> outputs;

  /// The compute steps of a run, in order.
  std::vector<const ComputeStep*> layers() const;
  std::string str() const;
};

}  // namespace burnish
