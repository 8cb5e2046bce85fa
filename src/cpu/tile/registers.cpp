#include <algorithm>

#include "cpu/tile/program.h"

namespace burnish::cpu {

std::vector<Local> locals_read(const TileProgram& program, const Instruction& instruction) {
  using Code = Instruction::Code;
  std::vector<Local> locals(instruction.args.begin(), instruction.args.end());
  if (instruction.code == Code::load || instruction.code == Code::store) {
    const Access& access = program.accesses[instruction.first];
    locals.insert(locals.end(), {access.start, access.offsets, access.row_guard, access.guard});
  }
  std::erase_if(locals, [](Local local) { return local.varies == Varies::never; });
  return locals;
}

void assign_registers(TileProgram& program) {
  using Code = Instruction::Code;
  std::vector<Instruction>& instructions = program.instructions;
  const auto count = static_cast<int>(instructions.size());
  std::vector<int> defined_at(program.initial.size());
  std::vector<int> last_use(count);
  int loop = kNone;
  for (int at = 0; at < count; ++at) {
    const Instruction& instruction = instructions[at];
    if (instruction.code == Code::begin_loop) loop = at;
    if (instruction.code == Code::end_loop) loop = kNone;
    if (instruction.result.exists()) defined_at[instruction.result.id] = at;
    last_use[at] = at;
    for (const Local local : locals_read(program, instruction)) {
      // What comes from before a loop is needed again on each turn.
      const int definition = defined_at[local.id];
      last_use[definition] = definition < loop ? instructions[loop].last : at;
    }
  }

  // A chain goes through all its members for each block, so what one touches lasts throughout.
  for (int at = 0; at < count; ++at) {
    if (instructions[at].code != Code::chain) continue;
    const Chain& chain = program.chains[instructions[at].first];
    for (const Chain::Step& step : chain.steps) {
      if (step.operand.varies == Varies::never) continue;
      int& until = last_use[defined_at[step.operand.id]];
      until = std::max(until, at + static_cast<int>(chain.members));
    }
  }

  std::vector<int> busy_until;
  for (int at = 0; at < count; ++at) {
    Instruction& instruction = instructions[at];
    if (!instruction.result.exists() || instruction.result.varies == Varies::never) continue;
    auto free = std::ranges::find_if(busy_until, [&](int until) { return until < at; });
    if (free == busy_until.end()) free = busy_until.emplace(free);
    *free = last_use[at];
    instruction.holder = static_cast<int>(free - busy_until.begin());
  }
  program.registers = static_cast<int>(busy_until.size());
}

}  // namespace burnish::cpu
