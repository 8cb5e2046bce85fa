// Fused attention: on tensor cores, and with a block for each query.
#include <algorithm>

#include "cuda/codegen/epilogue.h"
#include "cuda/tactics/tactics.h"
#include "support/error.h"

namespace burnish::cuda {
namespace {

/// The pointer to row i1 of matrix i0 of an input: to its element i2, or to its first.
void add_accessor(ProblemWriter& problem, const Syntax& syntax, const Region& region,
                  const char* name, size_t input, bool by_element) {
  const std::vector<View>& inputs = anchor_of(region).inputs;
  if (input >= inputs.size()) return;
  const View& view = inputs[input];
  Index index = MatrixShape(region).batch_index();
  index.push_back(Size::variable(AtomKind::index, 1, view.dim(-2)));
  index.push_back(by_element ? Size::variable(AtomKind::index, 2, view.dim(-1)) : 0);
  problem.function(name, by_element ? 3 : 2, syntax.address(view, index));
}

ProblemWriter describe(const Region& region, const Syntax& syntax, int64_t warps, bool by_element) {
  const Anchor& anchor = anchor_of(region);
  const auto& op = std::get<Attention>(anchor.op);
  ProblemWriter problem(syntax);
  problem.type("Operand", stored_type(anchor.inputs[0].type));
  problem.constant("kWarps", warps);
  problem.constant("kDepth", anchor.inputs[0].dim(-1).constant_term());
  problem.constant("kWidth", anchor.inputs[2].dim(-1).constant_term());
  problem.flag("kHasBias", anchor.inputs.size() > 3);
  problem.flag("kNanToZero", op.nan_to_zero);
  problem.add(
      text("  static constexpr f32 kScale = {};\n", literal(DataType::f32, {.f = op.scale})));
  problem.size("keys", anchor.inputs[1].dim(-2));
  add_accessor(problem, syntax, region, "query", 0, by_element);
  add_accessor(problem, syntax, region, "key", 1, by_element);
  add_accessor(problem, syntax, region, "value", 2, by_element);
  add_accessor(problem, syntax, region, "bias", 3, true);
  problem.add(write_epilogue(region, syntax).members);
  return problem;
}

struct Tiling {
  int64_t warps = 0;
  int64_t keys = 0;
  int64_t stages = 0;

  int shared_bytes(const Anchor& anchor) const {
    const auto pitch = [](const View& view) {
      return (ceil_div(view.dim(-1).constant_term(), 16) * 32) + 16;
    };
    return static_cast<int>((16 * warps * pitch(anchor.inputs[0])) +
                            (stages * keys * (pitch(anchor.inputs[1]) + pitch(anchor.inputs[2]))));
  }
};

class AttentionTactic : public Tactic {
 public:
  explicit AttentionTactic(Target& target) : target_(target) {}

  std::string_view name() const override { return "attention"; }

  Offer offer(const Region& region) override {
    if (region.anchored_by<Attention>() == nullptr) return {};
    const Anchor& anchor = anchor_of(region);
    if (target_.info().sm < 80) return Offer::decline("it needs sm_80");
    if (size_of(anchor.inputs[0].type) != 2) return Offer::decline("its operands are not 16-bit");
    for (const View& view : std::span(anchor.inputs).first(3)) {
      if (!has_aligned_rows(view, -1) || !view.dim(-1).divisible_by(8))
        return Offer::decline("its heads are not whole 16-byte runs");
    }
    const MatrixShape shape(region);
    const int64_t longest = anchor.inputs[1].dim(-2).range().max;
    const bool few_blocks =
        shape.batches.usual() * ceil_div(shape.rows.usual(), 64) < target_.info().multiprocessors;
    const std::vector<Tiling> for_latency{
        {2, 64, 4}, {4, 64, 4}, {2, 128, 2}, {1, 64, 4}, {4, 32, 2}};
    const std::vector<Tiling> for_throughput{{4, 64, 2}, {8, 64, 2}, {4, 32, 3},
                                             {8, 32, 4}, {7, 32, 4}, {4, 16, 2}};
    Offer offer;
    for (Tiling tiling : few_blocks ? for_latency : for_throughput) {
      if (longest < kUnbounded)
        tiling.stages = std::clamp<int64_t>(ceil_div(longest, tiling.keys), 1, tiling.stages);
      const bool fits = tiling.shared_bytes(anchor) <= target_.info().shared_bytes &&
                        tiling.keys + (anchor.inputs[2].dim(-1).constant_term() / 2) <= 192;
      if (fits && offer.configs.size() < target_.shortlist(5))
        offer.configs.push_back({tiling.warps, tiling.keys, tiling.stages});
    }
    return offer;
  }

  std::unique_ptr<Kernel> make(const Region& region, const Config& config) override {
    const Tiling tiling{config.at(0), config.at(1), config.at(2)};
    const Syntax syntax(region);
    ProblemWriter problem = describe(region, syntax, tiling.warps, false);
    problem.constant("kKeys", tiling.keys);
    problem.constant("kStages", tiling.stages);
    problem.flag("kWholeBlocks", anchor_of(region).inputs[1].dim(-2).divisible_by(tiling.keys));
    const auto threads = static_cast<int>(32 * tiling.warps);
    const MatrixShape shape(region);
    const std::string entry =
        entry_point("run", threads, 0, "TensorCoreAttention<Problem, Arguments>(a, shared).run();");
    return make_plain_kernel(target_, region, problem.source("attention.cuh", entry),
                             shape.batches * ceil_div(shape.rows, 16 * tiling.warps), threads,
                             tiling.shared_bytes(anchor_of(region)));
  }

 private:
  Target& target_;
};

}  // namespace

std::unique_ptr<Tactic> make_attention_tactic(Target& target) {
  return std::make_unique<AttentionTactic>(target);
}

std::unique_ptr<Kernel> make_row_attention(Target& target, const Region& region) {
  constexpr int kWarps = 8;
  const Syntax syntax(region);
  const MatrixShape shape(region);
  const std::string source =
      describe(region, syntax, kWarps, true)
          .source("attention_rows.cuh",
                  entry_point("run", 32 * kWarps, 0, "attend_one_query<Problem>(a);"));
  return make_plain_kernel(target, region, source, shape.batches * shape.rows, 32 * kWarps);
}

}  // namespace burnish::cuda
