// An image that is read at positions which are themselves data, as by GridSample, gets its channels
// last. Neighbouring threads may read far apart, and a GPU then takes as long for one element as
// for a whole vector of channels.
#include <algorithm>

#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"

namespace burnish {
namespace {

constexpr int64_t kLeastChannels = 8;

std::optional<Value> with_channels_last(Value value, Rewriter& b) {
  const auto* gather = value.as<Gather>();
  if (gather == nullptr) return std::nullopt;
  const Value image = value.operand(0);
  const auto indices = std::span(value.instruction().operands).subspan(1);
  const int64_t last = image.rank() - 1;
  const int64_t channel = last - std::ssize(indices);
  if (indices.size() < 2 || channel < 0 ||
      gather->from != joined(identity_axes(channel + 1), Axes(indices.size(), kIndexed)))
    return std::nullopt;
  // A Resize's indices each follow one axis, so neighbours read neighbours.
  const auto is_scattered = [&](Value index) {
    const Shape& varying = before_broadcast(index).shape();
    return !is_constant(index) && varying[channel] == 1 &&
           std::count(varying.begin() + channel, varying.end(), 1) + 2 <= value.rank() - channel;
  };
  // The copy must cost less than the reads that it serves.
  const bool is_read_densely =
      element_count(value.shape()).opt() * b.uses(image) >= element_count(image.shape()).opt();
  if (!image.dim(channel).divisible_by(4) || image.dim(channel).opt() < kLeastChannels ||
      !is_read_densely || !std::ranges::all_of(indices, is_scattered))
    return std::nullopt;
  std::vector<Value> operands = value.instruction().operands;
  operands[0] = b.move_axis(b.emit(Stored{}, {b.move_axis(image, channel, last)}), last, channel);
  return b.emit(*gather, std::move(operands));
}

}  // namespace

void lay_out_sampled_images(Module& module) { rewrite(module, with_channels_last); }

}  // namespace burnish
