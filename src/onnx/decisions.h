// Where an input of the model decides the structure of the graph, such as the axes of a reduction,
// the importer asks for its value. The engine then imports the model again for each answer.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/size.h"

namespace burnish::onnx {

/// Thrown by the importer. The answer is a list of integers.
struct Question {
  /// It asks for the elements of this input, or else for the values of `sizes`.
  std::optional<size_t> input;
  /// These use only symbols that the shapes and values of inputs bind.
  Shape sizes;
  /// "the axes of node 'sum' (ReduceSum)".
  std::string subject;
};

struct Decision {
  Question question;
  std::vector<int64_t> answer;
};

}  // namespace burnish::onnx
