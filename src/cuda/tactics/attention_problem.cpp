#include "cuda/tactics/attention_problem.h"

#include "support/format.h"

namespace burnish::cuda {
namespace {

/// Element `column` of row i1 of matrix i0.
Index in_row(const Region& region, const View& view, const Size& column) {
  return joined(MatrixShape(region).batch_index(),
                {Size::variable(AtomKind::index, 1, view.dim(-2)), column});
}

void add_accessor(ProblemWriter& problem, const Region& region, const char* name, const View& view,
                  bool by_element) {
  const Size column = by_element ? Size::variable(AtomKind::index, 2, view.dim(-1)) : 0;
  problem.function(name, by_element ? 3 : 2,
                   problem.syntax().address(view, in_row(region, view, column)));
}

/// The bias that an element of `term` stands for.
std::string as_bias(const View& term, const std::string& element) {
  return term.type == DataType::boolean ? text("({} ? fill(a) : 0)", element) : element;
}

std::string bias_at_key(const Syntax& syntax, const Region& region) {
  const AttentionExtras extras(region);
  if (extras.bias_terms.empty()) return "i2 < keys(a) - *span(a, i0, i1, 2) ? 0 : fill(a)";
  return join(extras.bias_terms, " + ", [&](const View& term) {
    const Size key = Size::variable(AtomKind::index, 2, term.dim(-1));
    return as_bias(term, text("load<1>({})[0]", syntax.address(term, in_row(region, term, key))));
  });
}

// The key comes as a block, a fragment of it, a lane's pair in that and a half of the pair. Offsets
// that divide it then simplify, and pairs can be loaded whole.
std::string term_in_block(const Syntax& syntax, const Region& region, const View& term,
                          int64_t keys) {
  const Shape extents{floor_div(term.dim(-1), keys), keys / 8, 4, 2};
  Index parts = variables(AtomKind::index, extents, 2);
  const auto at = [&](const Size& half) {
    parts.back() = half;
    return in_row(region, term, linearize(parts, extents));
  };
  const Size half = parts.back();
  const Size first = term.at(at(0));
  return first.divisible_by(2) && term.at(at(1)) - first == 1
             ? text("load<2>({})[i5]", syntax.address(term, at(0)))
             : text("load<1>({})[0]", syntax.address(term, at(half)));
}

std::string bias_in_block(const Syntax& syntax, const Region& region, int64_t keys) {
  const AttentionExtras extras(region);
  if (extras.bias_terms.empty())
    return text("bias(a, i0, i1, i2 * {} + i3 * 8 + i4 * 2 + i5)", keys);
  return join(extras.bias_terms, " + ", [&](const View& term) {
    return as_bias(term, term_in_block(syntax, region, term, keys));
  });
}

}  // namespace

AttentionExtras::AttentionExtras(const Region& region)
    : bias_terms(std::span(anchor_of(region).inputs).subspan(3)) {
  if (bias_terms.empty() || !is_integer(bias_terms.back().type)) return;
  spans = &bias_terms.back();
  bias_terms = bias_terms.first(bias_terms.size() - 1);
}

bool has_ceiling(const Region& region) { return region.anchored_by<Attention>()->ceiling < 1; }

int64_t head_size(const Region& region, size_t input) {
  return anchor_of(region).inputs[input].dim(-1).constant_term();
}

int64_t depth_bytes(const Region& region) {
  return head_size(region, 0) * static_cast<int64_t>(size_of(anchor_of(region).inputs[0].type));
}

void describe_attention(ProblemWriter& problem, const Region& region, int64_t warps,
                        bool by_element) {
  const Anchor& anchor = anchor_of(region);
  const auto& op = std::get<Attention>(anchor.op);
  const AttentionExtras extras(region);
  problem.type("Operand", stored_type(anchor.inputs[2].type));
  problem.constant("kWarps", warps);
  problem.constant("kDepth", head_size(region, 0));
  problem.constant("kWidth", head_size(region, 2));
  problem.flag("kHasBias", extras.has_bias());
  problem.flag("kNanToZero", op.nan_to_zero);
  problem.add(
      text("  static constexpr f32 kScale = {};\n", literal(DataType::f32, {.f = op.scale})));
  problem.add(
      text("  static constexpr f32 kCeiling = {};\n", literal(DataType::f32, {.f = op.ceiling})));
  problem.function("fill", 0, literal(DataType::f32, {.f = op.fill}));
  const std::string hiding = literal(DataType::f32, {.f = Attention::kHiding});
  problem.add(text("  static INLINE bool hides(f32 bias) {{ return {}; }}\n",
                   op.hides ? "bias <= " + hiding : "false"));
  problem.size("keys", anchor.inputs[1].dim(-2));
  add_accessor(problem, region, "query", anchor.inputs[0], by_element);
  add_accessor(problem, region, "key", anchor.inputs[1], by_element);
  add_accessor(problem, region, "value", anchor.inputs[2], by_element);
  if (extras.spans != nullptr) add_accessor(problem, region, "span", *extras.spans, true);
  if (extras.has_bias()) problem.function("bias", 3, bias_at_key(problem.syntax(), region));
  problem.add(write_epilogue(region, problem.syntax()).members);
}

void describe_tiled_attention(ProblemWriter& problem, const Region& region, int64_t warps,
                              int64_t keys, int64_t stages) {
  const AttentionExtras extras(region);
  const bool whole_blocks = anchor_of(region).inputs[1].dim(-2).divisible_by(keys);
  describe_attention(problem, region, warps, false);
  problem.constant("kKeys", keys);
  problem.constant("kStages", stages);
  problem.flag("kWholeBlocks", whole_blocks);
  problem.flag("kHasSpans", extras.spans != nullptr);
  problem.flag("kSpansVary", extras.spans_vary());
  const auto& op = std::get<Attention>(anchor_of(region).op);
  const bool cuts_rows = extras.spans != nullptr && extras.bias_terms.empty() && op.scale > 0;
  problem.flag("kCutsRows", cuts_rows);
  problem.flag("kFiniteFill", op.fill != -kInfinity);
  if (whole_blocks && extras.has_bias() && !cuts_rows)
    problem.function("bias_in_block", 6, bias_in_block(problem.syntax(), region, keys));
}

}  // namespace burnish::cuda
