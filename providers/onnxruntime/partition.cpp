#include "partition.h"

#include <algorithm>
#include <ranges>

namespace burnish::provider {
namespace {

using Failure = std::optional<std::string>;

Failure failure_of(const auto& check) {
  try {
    check();
    return std::nullopt;
  } catch (const Error& error) {
    return error.cause();
  }
}

/// Types under a byte are packed in onnxruntime's tensors, and not in ours.
bool can_cross(const Declaration& value) {
  using enum DataType;
  constexpr DataType kTypes[] = {f32,     u8,     i8,         u16,    i16,        i32,
                                 i64,     f16,    f64,        u32,    u64,        bf16,
                                 boolean, f8e4m3, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f8e8m0};
  return std::ranges::count(kTypes, static_cast<DataType>(value.type)) > 0;
}

class Partitioner {
 public:
  Partitioner(const Graph& graph, const std::set<std::string>& excluded) : graph_(graph) {
    for (size_t position = 0; position < graph.nodes.size(); ++position) {
      const Node& node = graph.nodes[position];
      for (const std::string& output : node.outputs) producers_[output] = position;
      if (node.is_taken) continue;
      if (excluded.contains(node.op_type)) {
        left_[position] = "the options exclude its operator";
      } else if (!node.obstacle.empty()) {
        left_[position] = node.obstacle;
      } else if (const Failure failure = operator_failure(position)) {
        left_[position] = *failure;
      }
    }
  }

  Partition finish() {
    // onnxruntime offers a body before the node that holds it, which is better taken whole.
    if (graph_.is_nested && left_.empty()) return {};
    for (;;) {
      std::vector<Group> groups = form_groups();
      const size_t left_before = left_.size();
      for (const Group& group : groups) {
        if (sound_.contains(group)) continue;
        if (check_boundary(group) && check_contents(group)) sound_.insert(group);
      }
      if (left_.size() == left_before) return {std::move(groups), left_};
    }
  }

 private:
  bool is_ours(size_t position) const {
    return !graph_.nodes[position].is_taken && !left_.contains(position);
  }

  Failure operator_failure(size_t position) const {
    const Node& node = graph_.nodes[position];
    std::string model;
    if (Failure failure =
            failure_of([&] { model = Fragment(graph_, {position}, {}).with_inputs({}).onnx; }))
      return failure;
    if (!failure_of([&] { check_operators(model); })) return std::nullopt;
    return "burnish has no " + node.op_type +
           " of this domain and opset, or lacks an operator in it";
  }

  /// A node's stage is the most times that a path to it returns to us from another provider.
  std::vector<Group> form_groups() const {
    const size_t count = graph_.nodes.size();
    std::vector<size_t> stages(count);
    std::vector<bool> is_constant(count);
    for (size_t position = 0; position < count; ++position) {
      is_constant[position] = is_ours(position);
      for (const std::string& input : graph_.nodes[position].inputs) {
        const auto from = producers_.find(input);
        if (from == producers_.end()) {
          is_constant[position] = is_constant[position] && graph_.constants.contains(input);
          continue;
        }
        is_constant[position] = is_constant[position] && is_constant[from->second];
        stages[position] =
            std::max(stages[position], stages[from->second] + (is_ours(from->second) ? 0 : 1));
      }
    }
    // Work on weights alone, such as dequantizing them, belongs with its first reader.
    std::map<size_t, size_t> first_read;
    for (size_t position = count; position-- > 0;) {
      if (is_constant[position] && first_read.contains(position))
        stages[position] = first_read[position];
      for (const std::string& input : graph_.nodes[position].inputs) {
        const auto from = producers_.find(input);
        if (from == producers_.end()) continue;
        size_t& first = first_read.try_emplace(from->second, stages[position]).first->second;
        first = std::min(first, stages[position]);
      }
    }
    std::map<size_t, Group> by_stage;
    for (size_t position = 0; position < count; ++position) {
      if (is_ours(position)) by_stage[stages[position]].push_back(position);
    }
    const auto groups = std::views::values(by_stage);
    return {groups.begin(), groups.end()};
  }

  bool check_boundary(const Group& group) {
    const std::vector<Declaration> outputs = graph_.outputs_of(group);
    if (outputs.empty()) {
      for (const size_t position : group) left_[position] = "nothing reads its results";
      return false;
    }
    std::set<std::string> blocked;
    for (const auto& side : {graph_.inputs_of(group), outputs}) {
      for (const Declaration& value : side) {
        if (!can_cross(value)) blocked.insert(value.name);
      }
    }
    for (const size_t position : group) {
      const Node& node = graph_.nodes[position];
      for (const auto* names : {&node.inputs, &node.outputs}) {
        for (const std::string& name : *names) {
          if (blocked.contains(name))
            left_[position] =
                "'" + name + "' is not a tensor of a type that an engine can exchange";
        }
      }
    }
    return blocked.empty();
  }

  // Ranks that only a run will tell are guessed, since most nodes either take several or none.
  Failure import_failure(const Group& group, std::span<const Declaration> outputs) const {
    constexpr size_t kMostGuessedRank = 5;
    const Fragment fragment(graph_, group, outputs);
    const std::vector<Declaration> declared = graph_.inputs_of(group);
    Failure first;
    for (size_t rank = 0; rank <= kMostGuessedRank; ++rank) {
      std::vector<Declaration> inputs = declared;
      for (Declaration& input : inputs) input.shape = input.shape.value_or(Dims(rank, -1));
      const Failure failure = failure_of([&] { check_import(fragment.with_inputs(inputs)); });
      if (!failure || inputs == declared) return failure;
      if (!first) first = failure;
    }
    return first;
  }

  bool check_contents(const Group& group) {
    const std::vector<Declaration> outputs = graph_.outputs_of(group);
    const Failure whole = import_failure(group, outputs);
    if (!whole) return true;
    const auto failure_up_to = [&](size_t position) {
      return import_failure({group.begin(), std::ranges::upper_bound(group, position)}, {});
    };
    const auto guilty = std::ranges::partition_point(
        group, [&](size_t position) { return !failure_up_to(position); });
    if (guilty != group.end()) {
      left_[*guilty] = failure_up_to(*guilty).value_or(*whole);
      return false;
    }
    const auto output = std::ranges::find_if(outputs, [&](const Declaration& each) {
      return import_failure(group, {&each, 1}).has_value();
    });
    left_[output != outputs.end() ? producers_.at(output->name) : group.back()] = *whole;
    return false;
  }

  const Graph& graph_;
  std::map<std::string, size_t> producers_;
  std::map<size_t, std::string> left_;
  std::set<Group> sound_;
};

}  // namespace

Partition partition(const Graph& graph, const std::set<std::string>& excluded) {
  return Partitioner(graph, excluded).finish();
}

}  // namespace burnish::provider
