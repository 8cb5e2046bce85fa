#include "plan/plan.h"

#include <algorithm>

#include "plan/arena.h"
#include "support/error.h"
#include "support/log.h"

namespace burnish {
namespace {

std::vector<const ComputeStep*> all_steps(const Program& program) {
  std::vector<const ComputeStep*> steps;
  for (const ComputeStep& step : program.preparation) steps.push_back(&step);
  for (const ComputeStep* step : program.layers()) steps.push_back(step);
  return steps;
}

void add_scratch_buffers(Plan& plan) {
  std::vector<Buffer>& buffers = plan.program.buffers;
  plan.scratch.resize(plan.tuning.steps.size());
  for (const ComputeStep* step : plan.program.layers()) {
    const Size bytes = plan.tuning.steps[step->id].kernel->scratch_bytes();
    if (bytes == 0) continue;
    plan.scratch[step->id] = static_cast<int>(buffers.size());
    buffers.push_back({Buffer::Kind::temporary, DataType::u8, bytes});
  }
}

void lay_out_memory(Plan& plan) {
  // A bound this large is no real one: it comes from multiplying loose ranges.
  constexpr int64_t kLargestPlanned = int64_t{1} << 36;
  const Program& program = plan.program;
  std::vector<Lifetime> lifetimes;
  std::map<int, size_t> lifetime_of;
  int position = 0;
  const auto use = [&](int buffer) {
    const int64_t bytes = program.buffers[buffer].bytes().range().max;
    if (program.buffers[buffer].kind != Buffer::Kind::temporary || bytes > kLargestPlanned) return;
    const auto [entry, fresh] = lifetime_of.try_emplace(buffer, lifetimes.size());
    if (fresh) lifetimes.push_back({static_cast<size_t>(std::max<int64_t>(bytes, 0)), position});
    lifetimes[entry->second].last = position;
  };
  for (const Step& step : program.steps) {
    if (const auto* read = std::get_if<ReadSizeStep>(&step)) use(read->buffer);
    if (const auto* compute = std::get_if<ComputeStep>(&step)) {
      for (const int buffer : compute->buffers) use(buffer);
      if (const auto scratch = plan.scratch[compute->id]) use(*scratch);
    }
    ++position;
  }
  const ArenaLayout layout = lay_out_arena(lifetimes);
  plan.arena_offsets.resize(program.buffers.size());
  for (const auto& [buffer, item] : lifetime_of) plan.arena_offsets[buffer] = layout.offsets[item];
  plan.arena_bytes = layout.bytes;
  log_at(Severity::verbose, "the arena takes {} bytes; at most {} are live at once", layout.bytes,
         layout.peak_live_bytes);
}

}  // namespace

Plan make_plan(Program program, std::shared_ptr<Backend> backend, const TuningRequest& request) {
  Plan plan{std::move(backend), std::move(program)};
  plan.tuning =
      tune(all_steps(plan.program), plan.program.preparation.size(), *plan.backend, request);
  add_scratch_buffers(plan);
  lay_out_memory(plan);
  prepare_weights(plan);
  return plan;
}

void raise_fault(const Plan& plan, int64_t fault) {
  if (fault == 0) return;
  for (const ComputeStep* step : all_steps(plan.program)) {
    if (fault >> 32 != fault_base(step->id) >> 32) continue;
    // A kernel may have renumbered the nodes, so fall back on the first that can fault.
    const Region& region = step->region;
    const auto id = static_cast<size_t>(fault - fault_base(step->id));
    const auto faults = [](const Node& node) { return node.kind == Node::Kind::subscript; };
    if (id < region.nodes.size() && faults(region.nodes[id]))
      throw index_error(region.nodes[id].origin);
    const auto first = std::ranges::find_if(region.nodes, faults);
    if (first != region.nodes.end()) throw index_error(first->origin);
    throw index_error(region.anchor ? region.anchor->origin : nullptr);
  }
  internal_error("a kernel reported an unknown fault");
}

}  // namespace burnish
