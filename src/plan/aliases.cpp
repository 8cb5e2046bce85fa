// Results that lie in the memory of what they update, so that nothing is copied.
#include <algorithm>
#include <map>

#include "ir/control_steps.h"
#include "plan/plan.h"

namespace burnish {
namespace {

/// By buffer: the positions of the compute steps that name it, in order.
std::map<int, std::vector<size_t>> find_users(const Program& program) {
  std::map<int, std::vector<size_t>> users;
  for (size_t position = 0; position < program.steps.size(); ++position) {
    const auto* step = std::get_if<ComputeStep>(&program.steps[position]);
    if (step == nullptr) continue;
    for (const int buffer : step->buffers) users[buffer].push_back(position);
  }
  return users;
}

bool writes_buffer(const ComputeStep& step, int buffer) {
  for (size_t i = 0; i < step.buffers.size(); ++i) {
    if (step.buffers[i] == buffer && step.region.operands[i].written) return true;
  }
  return false;
}

/// The buffers that an overflow of fp16 may have left wrong.
std::set<int> spoilt_by_overflow(const Program& program) {
  std::set<int> spoilt;
  for (const Step& each : program.steps) {
    const auto* step = std::get_if<ComputeStep>(&each);
    if (step == nullptr) {
      if (!spoilt.empty() && !std::holds_alternative<CheckStep>(each))
        spoilt.merge(buffers_of_control_steps(program));
      continue;
    }
    const auto is_spoilt = [&](int buffer) { return spoilt.contains(buffer); };
    const auto is_checked = [](const Store& store) { return store.overflow != nullptr; };
    if (std::ranges::none_of(step->buffers, is_spoilt) &&
        std::ranges::none_of(step->region.stores, is_checked))
      continue;
    for (const int buffer : step->buffers) {
      if (writes_buffer(*step, buffer)) spoilt.insert(buffer);
    }
  }
  return spoilt;
}

/// Whether the step only replaces elements, and an overflow cannot change which.
bool replaces_fixed_places(const ComputeStep& step, const std::set<int>& spoilt) {
  const Region& region = step.region;
  const auto is_spoilt = [&](int operand) { return spoilt.contains(step.buffers[operand]); };
  if (const auto* scatter = region.anchored_by<Scatter>()) {
    return scatter->combine == Fn::select &&
           std::ranges::none_of(std::span(anchor_of(region).inputs).subspan(2), is_spoilt,
                                &View::operand);
  }
  std::vector<bool> unsure;
  for (const Node& node : region.nodes) {
    bool own = node.kind == Node::Kind::load && is_spoilt(node.operand);
    for_each_needed(node, [&](int id) { own = own || unsure[id]; });
    if (own && node.kind == Node::Kind::subscript) return false;
    unsure.push_back(own);
  }
  return true;
}

}  // namespace

void update_temporaries_in_place(Plan& plan) {
  Program& program = plan.program;
  const std::set<int> fixed = buffers_of_control_steps(program);
  auto users = find_users(program);
  size_t run_start = 0;
  for (size_t position = 0; position < program.steps.size(); ++position) {
    const auto* step = std::get_if<ComputeStep>(&program.steps[position]);
    if (step == nullptr) run_start = position + 1;
    const auto data = step != nullptr ? plan.overwritable_buffer(*step) : std::nullopt;
    if (!data || fixed.contains(*data)) continue;
    const int result = step->buffers[step->region.stores[0].operand];
    const Buffer& old = program.buffers[*data];
    if (old.kind != Buffer::Kind::temporary || old.on_host || program.buffers[result].on_host ||
        users[*data].front() < run_start || users[*data].back() > position ||
        users[result].front() < position) {
      continue;
    }
    for (const size_t user : users[*data]) {
      auto& earlier = std::get<ComputeStep>(program.steps[user]);
      std::ranges::replace(earlier.buffers, *data, result);
      if (earlier.copied == data) earlier.copied = result;
    }
    users[result].insert(users[result].begin(), users[*data].begin(), users[*data].end());
  }
}

void find_aliases(Plan& plan) {
  const Program& program = plan.program;
  const std::set<int> fixed = buffers_of_control_steps(program);
  const std::set<int> spoilt = spoilt_by_overflow(program);
  auto users = find_users(program);
  const auto step_at = [&](size_t position) -> const ComputeStep& {
    return std::get<ComputeStep>(program.steps[position]);
  };
  for (const int output : program.outputs) {
    std::optional<Alias>& alias = plan.aliases.emplace_back();
    const std::vector<size_t>& steps = users[output];
    const auto data = steps.empty() ? std::nullopt : plan.overwritable_buffer(step_at(steps[0]));
    const auto input = std::ranges::find(program.inputs, data);
    if (input == program.inputs.end() || fixed.contains(*input) || users[*input].back() > steps[0])
      continue;
    // A second run would find the first one's updates, so nothing may read before the last of them.
    const auto first_reader = std::ranges::find_if_not(steps, [&](size_t position) {
      return writes_buffer(step_at(position), output) &&
             replaces_fixed_places(step_at(position), spoilt);
    });
    const bool is_idempotent =
        users[*input].size() == 1 && std::none_of(first_reader, steps.end(), [&](size_t position) {
          return writes_buffer(step_at(position), output);
        });
    alias = {static_cast<size_t>(input - program.inputs.begin()), spoilt.empty() || is_idempotent};
  }
}

}  // namespace burnish
