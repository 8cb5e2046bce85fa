// The second half of fusion: a step for each group and each stored value, and their layouts.
#include "fusion/fuse.h"

#include <algorithm>

#include "fusion/branches.h"
#include "fusion/groups.h"
#include "fusion/lowering.h"
#include "fusion/row_writes.h"
#include "fusion/wide_concats.h"
#include "ir/builder.h"
#include "support/debug.h"

namespace burnish {
namespace {

/// The layout of `value` under which `view`, a chain of transparent values over it, is row-major.
Size preferred_layout(Value value, Value view) {
  Size layout = row_major_offset(view.shape());
  for (; view != value; view = view.operand(0)) {
    if (!is_view(view.op())) continue;
    const Shape& from = view.operand(0).shape();
    layout = layout.substitute(AtomKind::axis,
                               result_index(view.op(), from, variables(AtomKind::axis, from)));
  }
  return layout;
}

class Fuser {
 public:
  Fuser(const Module& module, const ViewFilter& accepts, bool for_gpu)
      : block_(module.body),
        accepts_(accepts),
        for_gpu_(for_gpu),
        grouping_(group_values(block_, for_gpu)) {}

  Program run() {
    for (const Value input : block_.parameters) {
      program_.inputs.push_back(new_buffer(Buffer::Kind::input, input.element(), input));
      memory_.placements[input] = {program_.inputs.back(), row_major_offset(input.shape())};
    }
    for (const Value result : block_.results) {
      program_.outputs.push_back(new_buffer(Buffer::Kind::output, result.element(), result));
      unwritten_.emplace(result, program_.outputs.back());
    }
    emit_all(true);
    emit_all(false);
    for (size_t i = 0; i < block_.results.size(); ++i) {
      const Value result = block_.results[i];
      if (std::ranges::find(written_, program_.outputs[i]) == written_.end()) {
        emit_pointwise(result, identity_axes(result.rank()), program_.outputs[i]);
      }
    }
    if (!debug::skips_pass("concats")) write_into_concats(program_, accepts_);
    return std::move(program_);
  }

 private:
  const FusionInfo& info(Value value) const { return grouping_.values.at(value); }

  // Each stored value that is in no group follows the last group that it needs.
  void emit_all(bool constants) {
    std::vector<std::vector<Value>> after(grouping_.groups.size() + 1);
    for_each_instruction(block_, [&](const Instruction& instruction) {
      if (is_any<Parameter, Constant, ReadSize, Check, If, Loop>(instruction.op)) return;
      const FusionInfo& its = info(Value(&instruction));
      if (its.stored && its.group == FusionInfo::kNone && its.constant == constants) {
        after[its.after_group + 1].emplace_back(&instruction);
      }
    });
    for (size_t i = 0; i < after.size(); ++i) {
      if (i > 0) {
        const Group& group = grouping_.groups[i - 1];
        const bool constant = !group.members.empty() && info(group.members[0]).constant;
        if (constant == constants) emit_group(group);
      }
      for (const Value value : after[i]) emit_alone(value);
    }
  }

  int new_buffer(Buffer::Kind kind, DataType type, Value value) {
    return memory_.add({kind, type, element_count(value.shape()), {}, value.type().on_host});
  }

  int private_buffer(Value value, DataType type) {
    const bool prepared = info(value).constant && !value.type().on_host;
    return new_buffer(prepared ? Buffer::Kind::prepared : Buffer::Kind::temporary, type, value);
  }

  bool becomes_result(Value value) const {
    const FusionInfo& its = info(value);
    return its.prefers_result && !its.constant && unwritten_.contains(its.preferred_view);
  }

  /// A result's own buffer serves only a value that is stored in its preferred layout.
  int buffer_for(Value value, bool as_preferred) {
    if (!as_preferred || !becomes_result(value)) {
      return private_buffer(value, value.instruction().storage.value_or(value.element()));
    }
    return written_.emplace_back(unwritten_.extract(info(value).preferred_view).mapped());
  }

  void append(ComputeStep step, int written_buffer) {
    step.id = step_count_++;
    if (program_.buffers[written_buffer].is_constant()) {
      program_.preparation.push_back(std::move(step));
    } else {
      program_.steps.emplace_back(std::move(step));
    }
  }

  // Values take the axis order of the largest thing that they are computed from. That is how
  // channels-last data stays channels-last through operators that know nothing of it.
  Axes natural_order(Value value) {
    Lowering trial(memory_, value.shape());
    trial.lower(value, trial.region().index_variables());
    const Node* largest = nullptr;
    const bool gathers =
        std::ranges::count(trial.region().nodes, Node::Kind::subscript, &Node::kind) > 0;
    const auto priority = [&](const Node& node) {
      const Operand& operand = trial.region().operands[node.operand];
      const bool holds_indices =
          gathers && (operand.type == DataType::i64 || operand.type == DataType::i32);
      return std::tuple(!holds_indices, !operand.constant, operand.elements.opt());
    };
    for (const Node& node : trial.region().nodes) {
      if (node.kind != Node::Kind::load) continue;
      if (largest == nullptr || priority(node) > priority(*largest)) largest = &node;
    }
    Axes order = identity_axes(value.rank());
    if (largest == nullptr) return order;
    Dims strides;
    for (int axis = 0; axis < value.rank(); ++axis) {
      strides.push_back(std::abs(largest->expression.opt_stride(axis)));
    }
    Axes moving = order;
    std::erase_if(moving, [&](int64_t axis) { return strides[axis] == 0; });
    // A mask that is made from a vector of lengths is read along its rows, not along that vector.
    if (moving.size() == 1 && is_integer(largest->type)) return order;
    Axes sorted = moving;
    std::ranges::stable_sort(sorted, std::greater(), [&](int64_t axis) { return strides[axis]; });
    for (size_t i = 0; i < moving.size(); ++i) order[moving[i]] = sorted[i];
    if (!sorted.empty() && strides[sorted.back()] == 1) {
      std::erase(order, sorted.back());
      order.push_back(sorted.back());
    }
    return order;
  }

  /// Writes `value` to `buffer`, from `start` on, with its axes in `order`.
  void emit_pointwise(Value value, const Axes& order, int buffer, const Size& start = 0) {
    Lowering lowering(memory_, permuted(value.shape(), order));
    const Index loops = lowering.region().index_variables();
    lowering.store(value, permuted(loops, inverse(order)), buffer,
                   start + linearize(loops, lowering.region().outer), false);
    append(lowering.finish(), buffer);
  }

  void emit_append(Value concat) {
    const Axes order = appending_order(concat);
    const int buffer = private_buffer(concat, concat.element());
    program_.steps.emplace_back(
        ExtendStep{memory_.placements.at(concat.operand(0)).buffer, buffer});
    Size start = element_count(concat.operand(0).shape());
    for (const Value part : std::span(concat.instruction().operands).subspan(1)) {
      emit_pointwise(part, order, buffer, start);
      start = start + element_count(part.shape());
    }
    memory_.placements[concat] = {buffer, ordered_layout(concat.shape(), order)};
  }

  void emit_alone(Value value) {
    if (info(value).appends) return emit_append(value);
    const Value view = info(value).preferred_view;
    const bool by_parts = is_wide_concat(value);
    const Axes order = by_parts ? natural_order(value.operand(0))
                       : view   ? identity_axes(view.rank())
                                : natural_order(value);
    const Placement at{buffer_for(value, true),
                       view ? preferred_layout(value, view) : ordered_layout(value.shape(), order)};
    if (by_parts) {
      for (ComputeStep& step : write_parts(memory_, value, at, order))
        append(std::move(step), at.buffer);
    } else {
      emit_pointwise(view ? view : value, order, at.buffer);
    }
    memory_.placements[value] = at;
  }

  /// Where `value` already lies, if it is a plain view of memory of its own type.
  std::optional<Placement> find(Value value) {
    Lowering trial(memory_, {});
    const int id = trial.lower(value, variables(AtomKind::axis, value.shape()));
    const Node& node = trial.region().nodes[id];
    if (node.kind != Node::Kind::load || node.type != value.element() || !node.guards.empty() ||
        node.expression.uses(AtomKind::subscript)) {
      return std::nullopt;
    }
    return Placement{trial.buffer_of(node.operand), node.expression};
  }

  Placement copy(Value value, const Axes& order) {
    std::vector<Placement>& copies = copies_[value];
    const Size layout = ordered_layout(value.shape(), order);
    const auto found = std::ranges::find(copies, layout, &Placement::layout);
    if (found != copies.end()) return *found;
    const int buffer = private_buffer(value, value.element());
    emit_pointwise(value, order, buffer);
    if (!program_.buffers[buffer].is_constant()) copied_in_block_.back().push_back(value);
    return copies.emplace_back(Placement{buffer, layout});
  }

  /// Where `value` lies with its axes in `order`, from the start of a buffer.
  Placement whole(Value value, const Axes& order) {
    const auto found = find(value);
    return found && found->layout == ordered_layout(value.shape(), order) ? *found
                                                                          : copy(value, order);
  }

  void emit_stored(Value value) {
    const Value source = value.operand(0);
    const Axes order = identity_axes(value.rank());
    if (const auto* constant = source.as<Constant>(); constant != nullptr && source.rank() == 0 &&
                                                      !source.type().on_host &&
                                                      !value.type().on_host) {
      // Lowered, it would be a literal in the kernel's code.
      const int buffer = memory_.add({Buffer::Kind::weight, source.element(), 1, constant->value});
      memory_.placements[value] = {buffer, 0};
      return;
    }
    if (source.type().on_host == value.type().on_host) {
      memory_.placements[value] = whole(source, order);
      return;
    }
    // A kernel of the device's crosses over, either way. The host first does its own arithmetic.
    if (source.type().on_host) memory_.placements[value] = whole(source, order);
    const int buffer = private_buffer(value, value.element());
    emit_pointwise(value, order, buffer);
    memory_.placements[value] = {buffer, row_major_offset(value.shape())};
  }

  // A copy made within a body cannot be relied on outside it.
  void emit_branches(const Group& group) {
    branches_.emit(*group.head, group.part);
    if (group.part > 0) {
      for (const Value value : copied_in_block_.back()) copies_[value].pop_back();
      copied_in_block_.pop_back();
    }
    if (group.part < group.head->blocks.size()) copied_in_block_.emplace_back();
  }

  Placement anchor_input(const Instruction& anchor, size_t position) {
    const Value value = anchor.operands[position];
    const auto suits = [&](const Placement& at) {
      const View view{0, value.element(), value.shape(), at.layout};
      if (value.type().on_host) return view.is_row_major();
      return accepts_(anchor.op, position, view, program_.buffers[at.buffer].is_constant());
    };
    if (const auto found = find(value); found && suits(*found)) return *found;
    const auto order_for = [&](Value copied) {
      Axes order = identity_axes(copied.rank());
      if (!is_any<MatMul>(anchor.op) || position != 1) return order;
      // A back end that takes even weights by rows gains nothing from a copy that transposes.
      const View by_rows{0, copied.element(), copied.shape(), row_major_offset(copied.shape())};
      if (info(copied).constant || !accepts_(anchor.op, position, by_rows, /*constant=*/true) ||
          natural_order(copied).back() != order.back())
        std::iter_swap(order.end() - 2, order.end() - 1);
      return order;
    };
    if (value.as<Broadcast>() != nullptr) {
      const Value source = value.operand(0);
      Placement small = copy(source, order_for(source));
      small.layout = small.layout.substitute(
          AtomKind::axis,
          operand_index(value.op(), source.shape(), variables(AtomKind::axis, value.shape())));
      if (suits(small)) return small;
    }
    return copy(value, order_for(value));
  }

  void emit_group(const Group& group) {
    const Instruction& head = *group.head;
    const Value value(&head);
    if (const auto* check = value.as<Check>()) {
      program_.steps.emplace_back(CheckStep{*check, head.origin});
    } else if (const auto* read = value.as<ReadSize>()) {
      const auto found = find(head.operands[0]);
      const Placement at = found ? *found : copy(head.operands[0], {});
      program_.steps.emplace_back(ReadSizeStep{*read, at.buffer, at.layout, head.origin});
    } else if (value.as<Stored>() != nullptr) {
      emit_stored(value);
    } else if (is_control_flow(head.op)) {
      emit_branches(group);
    } else if (value.as<Reduce>() != nullptr) {
      emit_reduction(group);
    } else if (value.as<Scatter>() != nullptr) {
      emit_scatter(group);
    } else {
      emit_anchored(group);
    }
  }

  /// The buffer that the data of `scatter` may be taken to be, if that is its result's memory too.
  std::optional<int> data_buffer(Value scatter) {
    const Value data = scatter.operand(0);
    if (scatter.as<Scatter>()->clears && data.is(Fn::select)) {
      // A run gives the two one address only if they are of one size, so the padding is empty.
      const Value cache = data.operand(1).as<Pad>() ? data.operand(1).operand(0) : data.operand(1);
      if (cache.as<Parameter>() != nullptr) return memory_.placements.at(cache).buffer;
    }
    const auto found = find(data);
    const bool is_whole = found && found->layout == row_major_offset(data.shape()) &&
                          program_.buffers[found->buffer].elements == element_count(data.shape());
    return is_whole ? std::optional(found->buffer) : std::nullopt;
  }

  /// Writes the data of `scatter` to `buffer`, row-major, by a step that a run may leave out.
  Placement emit_scatter_data(Value scatter, int buffer) {
    const Value data = scatter.operand(0);
    const auto source = data_buffer(scatter);
    emit_pointwise(data, identity_axes(data.rank()), buffer);
    auto& step = std::get<ComputeStep>(program_.steps.back());
    if (std::ranges::count(step.buffers, source) > 0) step.copied = source;
    return {buffer, row_major_offset(data.shape())};
  }

  void emit_scatter(const Group& group) {
    const Value value(group.head);
    const Value data = value.operand(0);
    if (info(value).constant || value.type().on_host) return emit_anchored(group);
    const auto row_axis = for_gpu_ ? axis_of_consecutive_rows(value) : std::nullopt;
    if (!row_axis) {
      if (value.as<Scatter>()->clears && !info(data).constant && !memory_.placements.contains(data))
        memory_.placements[data] = emit_scatter_data(value, private_buffer(value, value.element()));
      return emit_anchored(group);
    }
    const Value view = info(value).preferred_view;
    const int buffer =
        buffer_for(value, view && preferred_layout(value, view) == row_major_offset(value.shape()));
    const Placement at = emit_scatter_data(value, buffer);
    append(write_rows(memory_, value, *row_axis, natural_order(value.operand(1)), buffer), buffer);
    memory_.placements[value] = at;
  }

  void emit_anchored(const Group& group) {
    const Instruction& head = *group.head;
    const Value result(&head);
    std::vector<Placement> inputs;
    for (size_t i = 0; i < head.operands.size(); ++i) inputs.push_back(anchor_input(head, i));
    const bool has_several = head.types.size() > 1;
    Size elements;
    for (size_t i = 0; has_several && i < head.types.size(); ++i)
      elements = elements + element_count(head.types[i].shape);
    Lowering lowering(memory_, has_several ? Shape{elements} : result.shape());
    Anchor anchor{head.op, {}, result.element(), head.origin};
    for (size_t i = 0; i < inputs.size(); ++i) {
      anchor.inputs.push_back({lowering.operand_for(inputs[i].buffer), head.operands[i].element(),
                               head.operands[i].shape(), inputs[i].layout});
    }
    if (head.sparse) {
      Operand& weights = lowering.region().operands[anchor.inputs[1].operand];
      weights.sparse = weights.constant;
    }
    lowering.region().anchor = std::move(anchor);
    if (has_several) return emit_anchor_outputs(group, lowering);
    emit_members(group, lowering, lowering.region().index_variables(),
                 identity_axes(result.rank()));
  }

  // A result that nothing reads is written too.
  void emit_anchor_outputs(const Group& group, Lowering& lowering) {
    for (const Value result : group.members) {
      const Size layout = row_major_offset(result.shape());
      const Value view = info(result).preferred_view;
      const int buffer = buffer_for(result, view && preferred_layout(result, view) == layout);
      lowering.add_anchor_output(result, buffer);
      memory_.placements[result] = {buffer, layout};
    }
    append(lowering.finish(), memory_.placements[group.members[0]].buffer);
  }

  void emit_reduction(const Group& group) {
    const Value source = group.head->operands[0];
    const Axes& axes = std::get<Reduce>(group.head->op).axes;
    const Axes order = natural_order(source);
    Axes loops = order;
    std::ranges::stable_partition(
        loops, [&](int64_t axis) { return std::ranges::count(axes, axis) == 0; });
    const Shape extents = permuted(source.shape(), loops);
    const auto split = extents.end() - std::ssize(axes);
    Lowering lowering(memory_, {extents.begin(), split}, {split, extents.end()});
    const Index domain = permuted(lowering.region().index_variables(), inverse(loops));
    lowering.set_domain(domain);
    emit_members(group, lowering, domain, order);
  }

  /// `domain` has the region's variable for each axis of the group's domain, and `order` is how
  /// those axes lie in memory unless another layout is preferred.
  void emit_members(const Group& group, Lowering& lowering, const Index& domain,
                    const Axes& order) {
    std::unordered_map<Value, Size> layouts;
    for (const Value member : group.members) {
      lowering.add_member(member, index_of(member, domain));
      if (is_any<Reshape, Transpose>(member.op())) {
        const Value x = member.operand(0);
        layouts[member] = layouts.at(x).substitute(
            AtomKind::axis,
            operand_index(member.op(), x.shape(), variables(AtomKind::axis, member.shape())));
      } else if (is_elementwise(member.op())) {
        const auto& operands = member.instruction().operands;
        layouts[member] = layouts.at(*std::ranges::find_if(
            operands, [&](Value operand) { return layouts.contains(operand); }));
      } else if (member.as<Reduce>() != nullptr && lowering.region().anchor) {
        // The lanes of a warp write and read the sums of neighbouring rows.
        layouts[member] = ordered_layout(member.shape(), {1, 0, 2});
      } else {
        layouts[member] = ordered_layout(member.shape(), order);
      }
    }
    std::vector<std::pair<Value, Placement>> placed;
    for (const Value member : group.members) {
      if (!info(member).stored) continue;
      const Index index = index_of(member, domain);
      const bool as_preferred = takes_preferred_layout(group, member, layouts.at(member), index);
      const Size layout =
          as_preferred ? preferred_layout(member, info(member).preferred_view) : layouts.at(member);
      const int buffer = buffer_for(member, as_preferred);
      lowering.store(member, index, buffer, layout.substitute(AtomKind::axis, index),
                     info(member).per_element);
      placed.emplace_back(member, Placement{buffer, layout});
    }
    if (placed.empty()) return;
    append(lowering.finish(), placed[0].second.buffer);
    memory_.placements.insert(placed.begin(), placed.end());
  }

  Index index_of(Value member, const Index& domain) const {
    Index index = info(member).index;
    for (Size& position : index) position = position.substitute(AtomKind::index, domain);
    return index;
  }

  // It does if neighbours in the group's own order stay neighbours, or to write a result.
  bool takes_preferred_layout(const Group& group, Value member, const Size& own_layout,
                              const Index& index) const {
    if (!info(member).preferred_view) return false;
    const Size preferred =
        preferred_layout(member, info(member).preferred_view).substitute(AtomKind::axis, index);
    const Size own = own_layout.substitute(AtomKind::axis, index);
    if (preferred == own) return true;
    if (is_any<Scan>(group.head->op)) {
      const Size layout = preferred_layout(member, info(member).preferred_view);
      return accepts_(group.head->op, 1, {0, member.element(), member.shape(), layout}, false);
    }
    if (!is_matrix_work(group.head->op) && !is_any<Reduce>(group.head->op)) return false;
    const bool contiguous = own.all_leaves([&](const AtomPtr& atom) {
      const auto steps_by_one = [&](const Size& at) {
        return std::abs(at.opt_stride(atom->id)) == 1;
      };
      return atom->kind != AtomKind::index || !steps_by_one(own) || steps_by_one(preferred);
    });
    return contiguous || becomes_result(member);
  }

  const Block& block_;
  const ViewFilter& accepts_;
  bool for_gpu_;
  const Grouping grouping_;
  Program program_;
  Memory memory_{program_.buffers};
  std::unordered_map<Value, std::vector<Placement>> copies_;
  std::vector<std::vector<Value>> copied_in_block_{1};
  BranchEmitter branches_{program_, memory_, [this](Value value, const Axes& order) {
                            return whole(value, order).buffer;
                          }};
  /// Results whose buffer no step has taken, and the buffers that have been.
  std::unordered_map<Value, int> unwritten_;
  std::vector<int> written_;
  int step_count_ = 0;
};

}  // namespace

Program fuse(const Module& module, const ViewFilter& accepts, bool for_gpu) {
  return Fuser(module, accepts, for_gpu).run();
}

}  // namespace burnish
