// Operators that are one primitive function, or nearly.
#include <array>

#include "onnx/operators.h"

namespace burnish::onnx {
namespace {

template <Fn kFn>
Outputs binary(Node& node, Builder& b) {
  return b.map(kFn, {node.input(0), node.input(1)});
}

Outputs relu(Node& node, Builder& b) {
  return b.max(node.input(0), b.scalar_like(node.input(0), 0));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Add", 7, binary<Fn::add>},
    {"Div", 7, binary<Fn::div>},
    {"Mul", 7, binary<Fn::mul>},
    {"Relu", 6, relu},
    {"Sub", 7, binary<Fn::sub>},
});

}  // namespace

std::span<const Operator> elementwise_operators() { return kOperators; }

}  // namespace burnish::onnx
