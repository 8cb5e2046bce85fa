#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "fusion/fuse.h"
#include "fusion/lowering.h"

namespace burnish {
namespace {

constexpr int64_t kAlignment = 16;

/// A stretch of the loop that a copy joins its parts along.
struct Piece {
  int64_t start = 0;
  int64_t length = 0;
  /// The operand that it copies, and the offset, over the copy's own loops, if it is a plain load.
  int operand = -1;
  Size offset;
};

/// A buffer of rows of `width`, moved into another whose rows are `pitch` apart.
struct Move {
  int from = 0;
  int to = 0;
  Size start;
  Size width;
  Size pitch;

  Size apply(const Size& offset) const {
    return start + offset + (floor_div(offset, width) * (pitch - width));
  }
};

bool is_copy(const ComputeStep& step) {
  const Region& region = step.region;
  return !step.on_host && !step.copied && !region.anchor && region.reduced.empty() &&
         region.stores.size() == 1 &&
         region.stores[0].offset == linearize(region.index_variables(), region.outer) &&
         region.operands[region.stores[0].operand].elements == element_count(region.outer);
}

/// The one loop that the guards test, and the positions along it at which they change.
std::optional<std::pair<int, std::set<int64_t>>> find_joints(const Region& region) {
  std::optional<int> axis;
  std::set<int64_t> joints{0};
  for (const Node& node : region.nodes) {
    for (const Size& guard : node.guards) {
      const Size rising = guard - guard.constant_term();
      const Size falling = -rising;
      const Atom* atom = rising.as_atom() != nullptr ? rising.as_atom() : falling.as_atom();
      if (atom == nullptr || atom->kind != AtomKind::index) continue;
      if (axis.value_or(atom->id) != atom->id) return std::nullopt;
      axis = atom->id;
      joints.insert(rising.as_atom() != nullptr ? -guard.constant_term()
                                                : guard.constant_term() + 1);
    }
  }
  const auto extent = axis ? region.outer[*axis].constant() : std::nullopt;
  if (!extent || *joints.begin() < 0 || *joints.rbegin() > *extent) return std::nullopt;
  joints.insert(*extent);
  return std::pair(*axis, joints);
}

Region part_of(const Region& region, int axis, const Piece& piece) {
  Region part{.operands = region.operands, .outer = region.outer};
  part.outer[axis] = piece.length;
  Index index = part.index_variables();
  index[axis] = index[axis] + piece.start;
  RegionBuilder(part).inline_program(region, index);
  return part;
}

// Parts that were split from one tensor, and are joined again, make one piece.
std::vector<Piece> find_pieces(const Region& region, int axis, const std::set<int64_t>& joints) {
  std::vector<Piece> pieces;
  for (auto end = std::next(joints.begin()); end != joints.end(); ++end) {
    Piece piece{*std::prev(end), *end - *std::prev(end)};
    const Region part = part_of(region, axis, piece);
    const Node& last = part.nodes[part.stores[0].node];
    const bool casts_to_itself =
        last.kind == Node::Kind::cast && part.nodes[last.args[0]].type == last.type;
    const Node& stored = casts_to_itself ? part.nodes[last.args[0]] : last;
    if (stored.kind == Node::Kind::load && stored.guards.empty()) {
      Index index = region.index_variables();
      index[axis] = index[axis] - piece.start;
      piece.operand = stored.operand;
      piece.offset = stored.expression.substitute(AtomKind::index, index);
    }
    if (!pieces.empty() && piece.operand >= 0 && pieces.back().operand == piece.operand &&
        pieces.back().offset == piece.offset) {
      pieces.back().length += piece.length;
    } else {
      pieces.push_back(piece);
    }
  }
  return pieces;
}

int count_divisions(const Size& size) {
  return size.count_atoms([](const Atom& atom) { return atom.kind == AtomKind::div; });
}

class ConcatWriter {
 public:
  ConcatWriter(Program& program, const ViewFilter& accepts)
      : program_(program), accepts_(accepts), fixed_(buffers_of_control_steps(program)) {}

  void run() {
    std::vector<bool> gone(program_.steps.size());
    for (size_t i = 0; i < gone.size(); ++i) note_user(i);
    for (size_t i = 0; i < gone.size(); ++i) {
      auto* step = std::get_if<ComputeStep>(&program_.steps[i]);
      if (step == nullptr) run_start_ = i + 1;
      gone[i] = step != nullptr && is_copy(*step) && elide(*step);
    }
    erase(gone);
  }

 private:
  void note_user(size_t position) {
    const auto* step = std::get_if<ComputeStep>(&program_.steps[position]);
    if (step == nullptr) return;
    for (const int buffer : step->buffers) users_[buffer].insert(position);
    if (step->copied) fixed_.insert(step->buffers.begin(), step->buffers.end());
  }

  /// Returns whether nothing is left of the copy.
  bool elide(ComputeStep& copy) {
    const auto joints = find_joints(copy.region);
    if (!joints) return false;
    const int axis = joints->first;
    std::map<size_t, ComputeStep> changed;
    std::vector<Piece> left;
    for (const Piece& piece : find_pieces(copy.region, axis, joints->second)) {
      const auto move = plan_move(copy, axis, piece);
      if (move && apply(*move, copy, changed)) continue;
      if (!left.empty() && left.back().start + left.back().length == piece.start) {
        left.back().length += piece.length;
      } else {
        left.push_back(piece);
      }
    }
    // A kernel for each of several pieces could cost more than it saves.
    if (changed.empty() || left.size() > 1) return false;
    for (auto& [position, step] : changed) {
      program_.steps[position] = std::move(step);
      note_user(position);
    }
    if (left.empty()) {
      copy = {};
      return true;
    }
    copy.region = part_of(copy.region, axis, left[0]);
    drop_unused_operands(copy);
    return false;
  }

  std::optional<Move> plan_move(const ComputeStep& copy, int axis, const Piece& piece) const {
    if (piece.operand < 0) return std::nullopt;
    const Region& region = copy.region;
    const Size inner = element_count(std::span(region.outer).subspan(axis + 1));
    const Move move{copy.buffers[piece.operand], copy.buffers[region.stores[0].operand],
                    inner * piece.start, inner * piece.length, inner * region.outer[axis]};
    const Buffer& from = program_.buffers[move.from];
    const Buffer& to = program_.buffers[move.to];
    if (from.kind != Buffer::Kind::temporary || from.type != to.type || from.on_host ||
        to.on_host || fixed_.contains(move.from)) {
      return std::nullopt;
    }
    Shape shape = region.outer;
    shape[axis] = piece.length;
    Index index = region.index_variables();
    index[axis] = piece.length == 1 ? 0 : index[axis] - piece.start;
    const int64_t unit = kAlignment / static_cast<int64_t>(size_of(from.type));
    const auto reads = [&](const Node& node) {
      return node.kind == Node::Kind::load && node.operand == piece.operand;
    };
    const auto reads_elsewhere = [&](int64_t start, int64_t end) {
      return start < end &&
             std::ranges::any_of(part_of(region, axis, {start, end - start}).nodes, reads);
    };
    const bool movable =
        from.elements == element_count(shape) && piece.offset == linearize(index, shape) &&
        move.start.divisible_by(unit) && move.pitch.divisible_by(unit) &&
        !reads_elsewhere(0, piece.start) &&
        !reads_elsewhere(piece.start + piece.length, region.outer[axis].constant_term());
    return movable ? std::optional(move) : std::nullopt;
  }

  /// Adds to `changed` every step that uses the buffer, or none if one of them cannot follow it.
  bool apply(const Move& move, const ComputeStep& copy, std::map<size_t, ComputeStep>& changed) {
    std::map<size_t, ComputeStep> moved;
    for (const size_t i : users_[move.from]) {
      const auto& step = std::get<ComputeStep>(program_.steps[i]);
      if (&step == &copy || std::ranges::count(step.buffers, move.from) == 0) continue;
      // Before the last jump or size, the joined buffer may not be needed, or have no size yet.
      if (i < run_start_) return false;
      if (!follow(move, moved[i] = changed.contains(i) ? changed[i] : step)) return false;
    }
    for (auto& [position, step] : moved) changed[position] = std::move(step);
    return true;
  }

  bool follow(const Move& move, ComputeStep& step) const {
    Region& region = step.region;
    bool simple = !region.anchor || is_sum_of_products(region.anchor->op) ||
                  is_any<Pooling>(region.anchor->op);
    const auto relocate = [&](int operand, Size& offset) {
      if (step.buffers[operand] != move.from) return false;
      const int divisions = count_divisions(offset);
      offset = move.apply(offset);
      simple = simple && count_divisions(offset) <= divisions;
      return true;
    };
    for (Node& node : region.nodes) {
      if (node.kind == Node::Kind::load) relocate(node.operand, node.expression);
    }
    for (Store& store : region.stores) {
      if (!relocate(store.operand, store.offset) || !region.anchored_by<Pooling>()) continue;
      const Size offset =
          store.offset.substitute(AtomKind::index, variables(AtomKind::axis, region.outer));
      simple =
          simple && accepts_(region.anchor->op, 1, {0, DataType::f32, region.outer, offset}, false);
    }
    for (size_t i = 0; region.anchor && i < region.anchor->inputs.size(); ++i) {
      View& view = region.anchor->inputs[i];
      if (relocate(view.operand, view.offset)) {
        simple = simple && accepts_(region.anchor->op, i, view, false);
      }
    }
    for (size_t i = 0; i < step.buffers.size(); ++i) {
      if (step.buffers[i] != move.from) continue;
      step.buffers[i] = move.to;
      region.operands[i].elements = program_.buffers[move.to].elements;
    }
    return simple;
  }

  void erase(const std::vector<bool>& gone) {
    std::vector<Step> kept;
    std::vector<int> new_position;
    for (size_t i = 0; i <= gone.size(); ++i) {
      new_position.push_back(static_cast<int>(kept.size()));
      if (i < gone.size() && !gone[i]) kept.push_back(std::move(program_.steps[i]));
    }
    replace_steps(program_, std::move(kept), new_position);
  }

  Program& program_;
  const ViewFilter& accepts_;
  /// Buffers whose layout a control step relies on, or a copy that may be left out.
  std::set<int> fixed_;
  /// By buffer: the positions of the compute steps that use it, or once did.
  std::map<int, std::set<size_t>> users_;
  /// Where the present run of compute steps starts.
  size_t run_start_ = 0;
};

}  // namespace

void write_into_concats(Program& program, const ViewFilter& accepts) {
  ConcatWriter(program, accepts).run();
}

}  // namespace burnish
