// Finds the runs of a tile program that one pass over a tile can do.
#include <algorithm>

#include "cpu/tile/program.h"

namespace burnish::cpu {
namespace {

class ChainLinker {
 public:
  ChainLinker(TileProgram& program, Varies extent)
      : program_(program), extent_(extent), readers_(program.initial.size()) {
    for (const Instruction& instruction : program.instructions) {
      for (const Local local : locals_read(program, instruction)) ++readers_[local.id];
    }
  }

  // Members wait until something else needs one, so that loads do not come between them.
  void run() {
    for (const Instruction& instruction : std::exchange(program_.instructions, {})) {
      if (instruction.link != Op::none && instruction.result.varies == extent_) {
        if (waiting_.size() == kMostMembers) end_chain();
        waiting_.push_back(instruction);
        continue;
      }
      if (needs_waiting(instruction)) end_chain();
      program_.instructions.push_back(instruction);
    }
    end_chain();
  }

 private:
  using Op = Link::Op;
  using Code = Instruction::Code;
  /// Each may need a load and a store as well.
  static constexpr size_t kMostMembers = kMostLinks / 3;

  bool needs_waiting(const Instruction& instruction) const {
    if (instruction.code == Code::begin_loop || instruction.code == Code::end_loop) return true;
    return std::ranges::any_of(locals_read(program_, instruction), [&](Local local) {
      return std::ranges::any_of(
          waiting_, [&](const Instruction& member) { return member.result.id == local.id; });
    });
  }

  static bool commutes(Op op) {
    return op == Op::add || op == Op::mul || op == Op::add_words || op == Op::mul_words;
  }

  /// Which of its arguments a member has in hand from the one before it.
  std::optional<size_t> argument_in_hand(size_t member) const {
    if (member == 0 || member == waiting_.size() || waiting_[member - 1].link == Op::store_u8)
      return std::nullopt;
    const Instruction& instruction = waiting_[member];
    const int previous = waiting_[member - 1].result.id;
    if (instruction.args[0].id == previous) return 0;
    if (instruction.args[1].id == previous && commutes(instruction.link)) return 1;
    return std::nullopt;
  }

  void add_steps(size_t member, Chain& chain) const {
    const Instruction& instruction = waiting_[member];
    const auto add = [&](Op op, Local operand) { chain.steps.push_back({op, operand, member}); };
    const Op op = instruction.link;
    const auto in_hand = argument_in_hand(member);
    if (op == Op::load_i8 || op == Op::load_u8) {
      add(op, instruction.args[0]);
    } else {
      if (!in_hand) add(Op::load, instruction.args[0]);
      if (op == Op::store_u8) return add(op, instruction.result);
      add(op, instruction.args[in_hand == 1 ? 0 : 1]);
    }
    const int served = argument_in_hand(member + 1) ? 1 : 0;
    if (instruction.first != kNone || readers_[instruction.result.id] > served)
      add(Op::store, instruction.result);
  }

  void end_chain() {
    if (waiting_.size() > 1) {
      program_.instructions.push_back({.code = Code::chain,
                                       .result = {kNone, extent_},
                                       .first = static_cast<int>(program_.chains.size())});
      Chain& chain = program_.chains.emplace_back(Chain{.members = waiting_.size()});
      for (size_t member = 0; member < waiting_.size(); ++member) add_steps(member, chain);
    }
    program_.instructions.insert(program_.instructions.end(), waiting_.begin(), waiting_.end());
    waiting_.clear();
  }

  TileProgram& program_;
  Varies extent_;
  /// How often each local is read.
  std::vector<int> readers_;
  std::vector<Instruction> waiting_;
};

void measure_passes(TileProgram& program, Varies extent) {
  using Code = Instruction::Code;
  for (const Instruction& each : program.instructions) {
    if (each.result.varies != extent) continue;
    if (each.result.exists()) program.widest = std::max<int>(program.widest, each.result.width);
    if (each.code != Code::place && each.code != Code::anchor) ++program.passes;
  }
  for (const Chain& chain : program.chains) program.passes -= static_cast<int>(chain.members);
}

// Loops do not nest.
void pair_loops(std::vector<Instruction>& instructions) {
  int begin = kNone;
  for (int at = 0; at < std::ssize(instructions); ++at) {
    if (instructions[at].code == Instruction::Code::begin_loop) begin = at;
    if (instructions[at].code != Instruction::Code::end_loop) continue;
    instructions[begin].last = at;
    instructions[at].first = begin;
  }
}

}  // namespace

void link_chains(TileProgram& program, TileAxes axes, InstructionSet set) {
  program.run_chain = chain_routine(set);
  if (axes.column == kNone) return;
  if (program.run_chain != nullptr) ChainLinker(program, axes.whole()).run();
  measure_passes(program, axes.whole());
  pair_loops(program.instructions);
}

}  // namespace burnish::cpu
