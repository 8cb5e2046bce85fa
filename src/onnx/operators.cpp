#include "onnx/operators.h"

#include <algorithm>

#include "onnx/scope.h"

namespace burnish::onnx {
namespace {

struct Sighting {
  std::string_view first_node;
  int count = 0;
};

void find_unsupported(const Model& model, const Graph& graph,
                      std::map<std::string, Sighting>& found) {
  for (const NodeProto& node : graph.nodes) {
    if (find_operator(model, node) == nullptr) {
      const std::string name = node.domain.empty()
                                   ? text("{} (opset {})", node.op_type, opset_of(model, node))
                                   : text("{} (domain {})", node.op_type, node.domain);
      ++found.try_emplace(name, Sighting{display_name(node)}).first->second.count;
    }
    for (const Attribute& attribute : node.attributes) {
      if (const auto* body = std::get_if<std::shared_ptr<const Graph>>(&attribute.value)) {
        find_unsupported(model, **body, found);
      }
    }
  }
}

}  // namespace

std::span<const Operator> all_operators() {
  static const std::vector<Operator> table = [] {
    std::vector<Operator> all;
    for (const auto family : {
             activation_operators(),
             cast_operators(),
             control_flow_operators(),
             recurrent_operators(),
             sequence_operators(),
             generator_operators(),
             indexing_operators(),
             normalization_operators(),
             pooling_operators(),
             reduction_operators(),
             resize_operators(),
             selection_operators(),
             shape_operators(),
             slicing_operators(),
             convolution_operators(),
             elementwise_operators(),
             linear_operators(),
         }) {
      all.insert(all.end(), family.begin(), family.end());
    }
    std::ranges::sort(all, {}, [](const Operator& op) { return std::pair(op.name, op.since); });
    return all;
  }();
  return table;
}

int64_t opset_of(const Model& model, const NodeProto& node) {
  const auto found = model.opsets.find(node.domain);
  return found == model.opsets.end() ? 0 : found->second;
}

const Operator* find_operator(const Model& model, const NodeProto& node) {
  const int64_t opset = opset_of(model, node);
  if (!node.domain.empty() || opset > kNewestOpset) return nullptr;
  const Operator* newest = nullptr;
  for (const Operator& op :
       std::ranges::equal_range(all_operators(), node.op_type, {}, &Operator::name)) {
    if (op.since <= opset) newest = &op;
  }
  return newest;
}

void require_supported(const Model& model) {
  std::map<std::string, Sighting> found;
  find_unsupported(model, model.graph, found);
  if (found.empty()) return;
  const std::string list = join(found, "", [](const auto& entry) {
    const Sighting& seen = entry.second;
    return text("\n    {}: node '{}'{}", entry.first, seen.first_node,
                seen.count > 1 ? text(" and {} more", seen.count - 1) : "");
  });
  throw Error(
      "these operators are not supported:" + list,
      text("export the model with standard operators, for an opset from 7 to {}", kNewestOpset));
}

}  // namespace burnish::onnx
