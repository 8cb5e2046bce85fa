// Recurrence: the host side of kernels/recurrence.cuh and kernels/mma_recurrence.cuh.
#include "ir/composites/recurrence.h"

#include <algorithm>
#include <bit>

#include "cuda/composites/composites.h"
#include "cuda/composites/kernels.h"
#include "cuda/composites/writer.h"

namespace burnish::cuda {
namespace {

/// A tile of sums, and the depth that a warp multiplies at once.
constexpr int64_t kTileSequences = 16;
constexpr int64_t kTileUnits = 8;
constexpr int64_t kChunkBytes = 64;

/// As in kernels/recurrence.cuh.
struct RecurrencePass {
  int64_t first = 0;
  int64_t end = 0;
  int64_t shares = 1;
  void* copies = nullptr;
  void* updates = nullptr;
};

struct RecurrenceSizes {
  explicit RecurrenceSizes(const Region& region)
      : op(std::get<Recurrence>(anchor_of(region).op)),
        weights(anchor_of(region).inputs[1]),
        steps(anchor_of(region).inputs[2].dim(0)),
        batch(region.outer[1]),
        hidden(weights.dim(2)),
        directions(RecurrenceForm(op).directions),
        operand_bytes(static_cast<int64_t>(size_of(weights.type))),
        turns_per_step(op.gates == 3 && !op.resets_last ? 2 : 1) {}

  Recurrence op;
  View weights;
  Size steps;
  Size batch;
  Size hidden;
  int64_t directions;
  int64_t operand_bytes;
  int64_t turns_per_step;
};

void add_cell(CompositeWriter& writer, const Recurrence& op, DataType type) {
  const auto number = [&](double value) { return literal(type, make_scalar(type, value)); };
  const int64_t functions = RecurrenceForm(op).functions;
  const auto call = [&](int64_t i) {
    return text("activation::{}(x, {}, {})", kActivationKinds.at(op.activations[i]).name,
                number(op.parameters.number(2 * i)), number(op.parameters.number((2 * i) + 1)));
  };
  std::string body;
  for (int64_t i = 0; i < functions; ++i) {
    const std::string first = call(i);
    const std::string last = call(std::ssize(op.activations) - functions + i);
    body += text("    if (function == {}) return {};\n", i,
                 first == last ? first : text("direction == 0 ? {} : {}", first, last));
  }
  writer.type("Number", stored_type(type));
  writer.add(text(
      "  static INLINE Number activation(int direction, int function, Number x) {{\n"
      "{}    return x;\n  }}\n"
      "  static INLINE Number clipped(Number x) {{ return {}; }}\n",
      body,
      op.clips ? text("fn::min(fn::max(x, {}), {})", number(-op.clip), number(op.clip)) : "x"));
  writer.constant("kGates", op.gates);
  writer.flag("kReverses", op.reverses);
  writer.flag("kCouplesGates", op.couples_gates);
  writer.flag("kHasPeepholes", op.has_peepholes);
}

/// What comes before the turns. Returns a function that launches it, and gives their pass.
auto add_beginning(CompositeWriter& writer, const Region& region, const Size& pitch) {
  const RecurrenceSizes sizes(region);
  const RecurrenceForm form(sizes.op);
  const std::vector<View>& in = anchor_of(region).inputs;
  const View result = result_of(region);
  const Size padded_batch = ceil_div(sizes.batch, kTileSequences) * kTileSequences;
  add_cell(writer, sizes.op, result.type);
  writer.type("Operand", stored_type(sizes.weights.type));
  writer.constant("kDirections", sizes.directions);
  writer.constant("kTurnsPerStep", sizes.turns_per_step);
  writer.size("steps", sizes.steps);
  writer.size("batch", sizes.batch);
  writer.size("padded_batch", padded_batch);
  writer.size("hidden", sizes.hidden);
  writer.size("pitch", pitch);
  writer.add_address("result", result);
  writer.add_address("weights", sizes.weights);
  writer.add_element("first_output", in[0]);
  writer.add_element("projected", in[2]);
  writer.add_element("bias", in[3]);
  if (form.memory) writer.add_element("first_memory", in[*form.memory]);
  if (form.peepholes) writer.add_element("peephole", in[*form.peepholes]);
  if (form.lengths) {
    writer.add_element("length", in[*form.lengths]);
  } else {
    writer.function("length", 1, "steps(a)");
  }

  const Entry begin = writer.entry("begin_recurrence", 256, "RecurrencePass");
  const Size padded = padded_batch * pitch * sizes.directions;
  const ScratchPart copies = writer.scratch(padded * (2 * sizes.operand_bytes));
  const ScratchPart updates =
      writer.scratch(padded * size_of(result.type) * (sizes.turns_per_step - 1));
  return [=](const GeneratedKernel& kernel, const Launch& launch) {
    const RecurrencePass pass{.end = sizes.steps.evaluate(launch.symbols) * sizes.turns_per_step,
                              .copies = copies.in(launch),
                              .updates = updates.in(launch)};
    begin.start_threads(kernel, launch, padded.evaluate(launch.symbols), pass);
    return pass;
  };
}

void start_each_turn(const GeneratedKernel& kernel, const Launch& launch, const Entry& entry,
                     int64_t blocks, RecurrencePass pass) {
  for (const int64_t turns = pass.end; pass.first < turns; ++pass.first) {
    pass.end = pass.first + 1;
    entry.start(kernel, launch, blocks, pass);
  }
}

struct RecurrenceTiling {
  int64_t tiles = 0;
  int64_t parts = 0;
  /// Whether one launch takes all the turns.
  bool together = false;

  Fields fields() { return {{"tiles", &tiles}, {"parts", &parts}, {"together", &together}}; }

  int64_t unit_blocks(int64_t hidden) const { return ceil_div(hidden, tiles * kTileUnits); }
  int64_t own_chunks(const RecurrenceSizes& sizes) const {
    return ceil_div(sizes.hidden.constant_term() * sizes.operand_bytes, kChunkBytes * parts);
  }
  /// Each chunk of each gate takes 4 registers, of 128.
  bool holds_weights(const RecurrenceSizes& sizes) const {
    return own_chunks(sizes) * sizes.op.gates <= 16;
  }
};

Candidates<RecurrenceTiling> recurrence_tilings(const Target& target, const Region& region) {
  constexpr int64_t kMostWarps = 16;
  constexpr int64_t kLargestCluster = 8;
  constexpr int64_t kMostHidden = 1 << 14;
  if (region.anchored_by<Recurrence>() == nullptr || !target.info().family().mma) return {};
  const RecurrenceSizes sizes(region);
  const int64_t hidden = sizes.hidden.constant().value_or(0);
  if (size_of(sizes.weights.type) == 1 || !suits_tensor_cores(sizes.weights.type, target.options))
    return {.declined = "tensor cores may not multiply its type"};
  if (hidden == 0 || hidden > kMostHidden)
    return {.declined = "its hidden size is not fixed, or is too large"};
  const int64_t chunks = ceil_div(hidden * sizes.operand_bytes, kChunkBytes);
  const int64_t all_tiles = ceil_div(hidden, kTileUnits);
  Candidates<RecurrenceTiling> tilings;
  const auto add = [&](int64_t tiles, int64_t warps, bool together) {
    // As few parts as leave each the same number of chunks.
    const int64_t each = ceil_div(chunks, std::max<int64_t>(warps / tiles, 1));
    RecurrenceTiling tiling{tiles, ceil_div(chunks, each), together};
    const bool is_new =
        std::ranges::count(tilings.all, config_of(tiling), config_of<RecurrenceTiling>) == 0;
    if (tiles <= kMostWarps && is_new && (!together || tiling.holds_weights(sizes)))
      tilings.all.push_back(tiling);
  };
  if (target.info().family().wgmma) add(ceil_div(all_tiles, kLargestCluster), kMostWarps, true);
  add(all_tiles, kMostWarps, true);
  add(1, RecurrenceTiling{1, 8}.holds_weights(sizes) ? 8 : kMostWarps, false);
  if (all_tiles >= 16) add(2, kMostWarps, false);
  if (all_tiles >= 16 && sizes.batch.range().max > 2 * kTileSequences) add(4, kMostWarps, false);
  return tilings;
}

Offer offer_recurrence(const Target& target, const Region& region) {
  return recurrence_tilings(target, region).offer();
}

std::unique_ptr<Kernel> make_recurrence(Target& target, const Region& region,
                                        const Config& config) {
  const RecurrenceTiling tiling = recurrence_tilings(target, region).find(config);
  const RecurrenceSizes sizes(region);
  const int64_t hidden = sizes.hidden.constant_term();
  const int64_t unit_blocks = tiling.unit_blocks(hidden);
  CompositeWriter writer(target, region);
  const auto begin =
      add_beginning(writer, region,
                    tiling.own_chunks(sizes) * tiling.parts * (kChunkBytes / sizes.operand_bytes));
  writer.constant("kHidden", hidden);
  writer.constant("kTiles", tiling.tiles);
  writer.constant("kParts", tiling.parts);
  writer.constant("kOwnChunks", tiling.own_chunks(sizes));
  writer.constant("kUnitBlocks", unit_blocks);
  writer.flag("kTogether", tiling.together);
  writer.flag("kHoldsWeights", tiling.holds_weights(sizes));
  writer.flag("kConstantWeights", region.operands[sizes.weights.operand].constant);
  writer.flag("kAlignedWeights",
              has_aligned_rows(sizes.weights, -1) && hidden * sizes.operand_bytes % 16 == 0);
  Entry turns = writer.entry("mma_turns", static_cast<int>(32 * tiling.tiles * tiling.parts),
                             "RecurrencePass");
  if (tiling.together) turns.cluster = static_cast<int>(unit_blocks);

  const int64_t blocks_per_share = unit_blocks * sizes.directions;
  // A share that takes several tiles of the batch fetches its weights only once.
  const int64_t most_shares =
      std::max<int64_t>(writer.multiprocessors() * 512 / (blocks_per_share * turns.threads), 1);
  const auto run = [=](const GeneratedKernel& kernel, const Launch& launch) {
    RecurrencePass pass = begin(kernel, launch);
    pass.shares = ceil_div(sizes.batch.evaluate(launch.symbols), kTileSequences);
    if (tiling.together) return turns.start(kernel, launch, blocks_per_share * pass.shares, pass);
    pass.shares = std::min(pass.shares, most_shares);
    start_each_turn(kernel, launch, turns, blocks_per_share * pass.shares, pass);
  };
  return writer.finish("mma_recurrence.cuh", run);
}

}  // namespace

std::unique_ptr<Kernel> kernel_for(const Recurrence& /*op*/, Target& target, const Region& region) {
  constexpr int kThreads = 256;
  const RecurrenceSizes sizes(region);
  const auto sequences = static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(sizes.batch.range().max, 1, 8))));
  CompositeWriter writer(target, region);
  const auto begin = add_beginning(writer, region, sizes.hidden);
  writer.constant("kSequences", sequences);
  const Entry turn = writer.entry("plain_turn", kThreads, "RecurrencePass");
  const Size warps = ceil_div(sizes.batch, sequences) * sizes.directions * sizes.hidden;
  return writer.finish("recurrence.cuh", [=](const GeneratedKernel& kernel, const Launch& launch) {
    start_each_turn(kernel, launch, turn, ceil_div(warps.evaluate(launch.symbols), kThreads / 32),
                    begin(kernel, launch));
  });
}

std::unique_ptr<Tactic> make_mma_recurrence_tactic(Target& target) {
  return std::make_unique<PlainTactic<Target&, offer_recurrence, make_recurrence>>("mma_recurrence",
                                                                                   target);
}

}  // namespace burnish::cuda
