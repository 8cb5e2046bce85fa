// Layers that rearrange elements, or read sizes.
#include <algorithm>

#include "nvinfer/network/emitter.h"

namespace burnish::compat {
namespace {

Term permuted(const Term& x, const nv::Permutation& permutation) {
  const int64_t skipped = x.emitter().batch_axes();
  Dims order = axes_up_to(x.rank());
  for (int64_t i = skipped; i < std::min<int64_t>(x.rank(), nv::Dims::MAX_DIMS + skipped); ++i)
    order[i] = permutation.order[i - skipped] + skipped;
  if (std::ranges::is_permutation(order, axes_up_to(x.rank()))) return x.transposed(order);
  throw Error("a transpose of it is no order of " + std::to_string(x.rank() - skipped) + " axes");
}

Terms lower_shuffle(Emitter& c, const nv::IShuffleLayer& layer) {
  Term x = permuted(c.input(0), layer.getFirstTranspose());
  Term target;
  if (c.optional_input(1)) {
    if (c.batch_axes() > 0) throw Error("a shape can be its input only with an explicit batch");
    target = c.index_input(1);
  } else if (layer.getReshapeDimensions().nbDims >= 0) {
    Dims sizes = from_dims(layer.getReshapeDimensions());
    sizes.insert(sizes.begin(), c.batch_axes(), 0);
    target = c.integers(sizes);
  }
  const bool copies_zeros = layer.getZeroIsPlaceholder() || c.batch_axes() > 0;
  if (target) x = copies_zeros ? x.with("Reshape", target) : x.reshaped(target);
  return {permuted(x, layer.getSecondTranspose())};
}

Terms lower_concatenation(Emitter& c, const nv::IConcatenationLayer& /*layer*/) {
  Terms parts = promoted(c.inputs_of_one_rank());
  for (Term& part : parts) part = c.with_batch(part);
  const int64_t rank = parts[0].rank();
  const auto given = c.layer().find<int32_t>("Axis");
  return {c.emit("Concat", parts, {{"axis", given ? c.axis(*given, rank) : c.channel_axis(rank)}})};
}

Terms lower_padding(Emitter& c, const nv::IPaddingLayer& layer) {
  const Term x = c.input(0);
  Dims pads;
  for (const nv::Dims& side : {layer.getPrePaddingNd(), layer.getPostPaddingNd()}) {
    const Dims amounts = from_dims(side);
    if (side.nbDims != layer.getPrePaddingNd().nbDims || side.nbDims > x.rank() - c.batch_axes())
      throw Error("its paddings differ in length, or are for more axes than its input has");
    pads.resize(pads.size() + x.rank() - amounts.size());
    pads.insert(pads.end(), amounts.begin(), amounts.end());
  }
  return {x.with("Pad", c.integers(pads))};
}

Terms lower_shape(Emitter& c, const nv::IShapeLayer& /*layer*/) {
  const bool is_narrow = c.layer().network.reporter().api8();
  return {c.input(0).apply("Shape").to(is_narrow ? DataType::i32 : DataType::i64)};
}

Dims constant_axes(Emitter& c, int64_t rank_without) {
  auto axes = c.index_input(1).known();
  if (!axes) throw Error("its axes must be constants");
  const bool adds = c.layer().kind.type == nv::LayerType::kUNSQUEEZE;
  for (int64_t& axis : *axes) axis = c.axis(axis, rank_without + (adds ? std::ssize(*axes) : 0));
  return *axes;
}

Terms lower_squeeze(Emitter& c, const nv::ISqueezeLayer& /*layer*/) {
  return {c.input(0).squeezed(constant_axes(c, c.input(0).rank()))};
}

Terms lower_unsqueeze(Emitter& c, const nv::IUnsqueezeLayer& /*layer*/) {
  return {c.input(0).unsqueezed(constant_axes(c, c.input(0).rank()))};
}

Terms lower_assertion(Emitter& c, const nv::IAssertionLayer& layer) {
  const Term holds = c.input(0);
  if (holds.type() != DataType::boolean) throw Error("its condition must be of booleans");
  const Term flat = holds.to(DataType::i64).reshaped(Dims{-1});
  Term faults = c.integer(0);
  for (int64_t i = 0; i < flat.fixed_size(0); ++i) faults = faults + (c.integer(1) - flat.at(0, i));
  c.require_none(faults, layer.getMessage());
  return {};
}

}  // namespace
}  // namespace burnish::compat

namespace nvinfer1 {

using namespace burnish::compat;  // NOLINT(google-build-using-namespace)

IShuffleLayer* INetworkDefinition::addShuffle(ITensor& input) noexcept {
  constexpr LayerKind kKind{
      .type = LayerType::kSHUFFLE, .label = "Shuffle", .most_inputs = 2, .shape_inputs = 0b10};
  return add_layer<lower_shuffle>(*this, kKind, {&input});
}

IConcatenationLayer* INetworkDefinition::addConcatenation(ITensor* const* inputs,
                                                          int32_t count) noexcept {
  return add_layer<lower_concatenation>(*this, {LayerType::kCONCATENATION, "Concatenation"},
                                        tensors_in(inputs, count));
}

IPaddingLayer* INetworkDefinition::addPaddingNd(ITensor& input, const Dims& before,
                                                const Dims& after) noexcept {
  return add_layer<lower_padding>(*this, {LayerType::kPADDING, "Padding"}, {&input},
                                  [&](auto& layer) {
                                    layer.setPrePaddingNd(before);
                                    layer.setPostPaddingNd(after);
                                  });
}

IShapeLayer* INetworkDefinition::addShape(ITensor& input) noexcept {
  return add_layer<lower_shape>(*this, with_explicit_batch({LayerType::kSHAPE, "Shape"}), {&input});
}

ISqueezeLayer* INetworkDefinition::addSqueeze(ITensor& input, ITensor& axes) noexcept {
  constexpr LayerKind kKind{.type = LayerType::kSQUEEZE, .label = "Squeeze", .shape_inputs = 0b10};
  return add_layer<lower_squeeze>(*this, kKind, {&input, &axes});
}

IUnsqueezeLayer* INetworkDefinition::addUnsqueeze(ITensor& input, ITensor& axes) noexcept {
  constexpr LayerKind kKind{
      .type = LayerType::kUNSQUEEZE, .label = "Unsqueeze", .shape_inputs = 0b10};
  return add_layer<lower_unsqueeze>(*this, kKind, {&input, &axes});
}

IAssertionLayer* INetworkDefinition::addAssertion(ITensor& condition,
                                                  const char* message) noexcept {
  constexpr LayerKind kKind{
      .type = LayerType::kASSERTION, .label = "Assertion", .shape_inputs = 0b1, .outputs = 0};
  return add_layer<lower_assertion>(*this, with_explicit_batch(kKind), {&condition},
                                    [&](auto& layer) { layer.setMessage(message); });
}

}  // namespace nvinfer1
