// Group and instance norms sum over whole images: few sums, each very long, and strided in
// channels-last data. Here each is first taken over short runs of pixels, channel by channel, which
// reads neighbours together and fills a GPU; the partial results are then combined.
#include "ir/formula.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace burnish {
namespace {

constexpr int64_t kShortestSum = 2048;
constexpr int64_t kShortestRun = 8;

/// The image [n, channels, ...] that `x` is, or is a regrouping of, as [n, channels, runs, run].
std::optional<Value> as_runs_of_pixels(Value x, Builder& b) {
  const Value image = x.as<Reshape>() != nullptr ? x.operand(0) : x;
  if (image.rank() < 4 || image.dim(0) != x.dim(0) || !x.dim(1).is_constant() || x.dim(1) == 0 ||
      !image.dim(1).divisible_by(x.dim(1).constant_term())) {
    return std::nullopt;
  }
  const Size pixels = element_count(std::span(image.shape()).subspan(2));
  for (const int64_t run : {4 * kShortestRun, 2 * kShortestRun, kShortestRun}) {
    if (pixels.divisible_by(run))
      return b.reshape(image, {image.dim(0), image.dim(1), floor_div(pixels, run), run});
  }
  const Size& width = image.shape().back();
  if (width.range().max < kShortestRun) return std::nullopt;
  const Size lines = element_count(std::span(image.shape()).subspan(2, image.rank() - 3));
  return b.reshape(image, {image.dim(0), image.dim(1), lines, width});
}

// Groups of channels are read out of order unless they are split, so an image of any size counts.
bool is_long(Value x) {
  const Size length = element_count(std::span(x.shape()).subspan(2));
  return length.opt() >= kShortestSum ||
         (length.range().max == kUnbounded && x.as<Reshape>() != nullptr);
}

std::optional<Value> split_sum(Value value, Builder& b) {
  const auto* reduce = value.as<Reduce>();
  if (reduce == nullptr || reduce->fn != Fn::add || value.element() != DataType::f32)
    return std::nullopt;
  const Value x = value.operand(0);
  if (reduce->axes.front() != 2 || std::ssize(reduce->axes) != x.rank() - 2) return std::nullopt;

  const bool is_square = x.is(Fn::mul) && x.operand(0) == x.operand(1) && x.operand(0).is(Fn::sub);
  const Value centre = is_square ? x.operand(0).operand(1) : Value();
  const bool is_variance =
      is_square && centre.as<Broadcast>() != nullptr && centre.operand(0).shape() == value.shape();
  const Value image = is_variance ? x.operand(0).operand(0) : x;
  const auto runs = is_long(image) ? as_runs_of_pixels(image, b) : std::nullopt;
  if (!runs) return std::nullopt;
  const Size parts = floor_div(runs->dim(1), x.dim(1));
  const auto by_group = [&](Value partial) {
    return b.reshape(partial, {x.dim(0), x.dim(1), parts, runs->dim(2)});
  };
  const Value sums = b.reduce(Fn::add, *runs, {3});
  if (!is_variance) return b.reshape(b.reduce(Fn::add, by_group(sums), {2, 3}), value.shape());

  // Squares about each run's own mean, plus what its distance from the centre adds. Unlike
  // E[x^2] - E[x]^2, nothing here cancels.
  const Expr length = literal(b, DataType::f32, runs->dim(3));
  const Expr share = 1 / length.at_least(1);
  const Value within = b.sub(*runs, sums * share);
  const Value squares = by_group(b.reduce(Fn::add, b.mul(within, within), {3}));
  const Value expected = b.reshape(centre.operand(0), {x.dim(0), x.dim(1), 1, 1}) * length;
  const Value excess = b.sub(by_group(sums), expected);
  return b.reshape(b.reduce(Fn::add, b.add(squares, b.mul(excess, excess) * share), {2, 3}),
                   value.shape());
}

}  // namespace

void split_statistics(Module& module) { rewrite(module, split_sum); }

}  // namespace burnish
