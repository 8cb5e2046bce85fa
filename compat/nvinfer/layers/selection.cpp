// Layers that pick elements, or place them.
#include <algorithm>
#include <cmath>

#include "nvinfer/network/emitter.h"

namespace burnish::compat {
namespace {

/// The values, and their positions. Of equal ones, the earlier comes first.
Terms top(const Term& x, const Term& count, int64_t axis, bool largest) {
  Emitter& c = x.emitter();
  return c.emit_all("TopK", {x, c.list({count})}, {{"axis", axis}, {"largest", int64_t{largest}}},
                    2);
}

Term scalar_size(Emitter& c, size_t index) { return c.index_input(index).reshaped(Dims()); }

Terms lower_top_k(Emitter& c, const nv::ITopKLayer& layer) {
  require_up_to(layer.getOperation(), nv::TopKOperation::kMIN);
  const Term x = c.input(0);
  const Term count = c.optional_input(1) ? scalar_size(c, 1) : c.integer(layer.getK());
  const Terms found = top(x, count, c.only_axis(layer.getReduceAxes(), x.rank()),
                          layer.getOperation() == nv::TopKOperation::kMAX);
  return {found[0], found[1].to(element_of(layer.getIndicesType()))};
}

Terms lower_non_zero(Emitter& c, const nv::INonZeroLayer& layer) {
  return {c.input(0).apply("NonZero").to(element_of(layer.getIndicesType()))};
}

/// All but an image's `limit` best scores become ones that no threshold lets through.
Term only_best(const Term& scores, int64_t limit) {
  Emitter& c = scores.emitter();
  const Dims dims = scores.dims();
  if (dims[1] >= 0 && dims[2] >= 0 && dims[1] * dims[2] <= limit) return scores;
  const Term count = scores.size(1) * scores.size(2);
  const Term flat = scores.reshaped(c.list({scores.size(0), count}));
  const Terms best = top(flat, count.with("Min", c.integer(limit)), 1, true);
  const Term none = flat.like(-INFINITY).with("Expand", flat.shape());
  return c.emit("ScatterElements", {none, best[1], best[0]}, {{"axis", int64_t{1}}})
      .reshaped(scores.shape());
}

// Each image and class is given to ONNX's operator as an image of one class.
Terms lower_nms(Emitter& c, const nv::INMSLayer& layer) {
  require_up_to(layer.getBoundingBoxFormat(), nv::BoundingBoxFormat::kCENTER_SIZES);
  Term boxes = c.input(0).to(DataType::f32);
  if (c.input(1).rank() != 3 || boxes.rank() < 3 || boxes.rank() > 4)
    throw Error("it needs scores of rank 3, and boxes of rank 3 or 4");
  const Term scores = only_best(c.input(1).to(DataType::f32), layer.getTopKBoxLimit());
  const Term count = scores.size(1);
  const Term classes = scores.size(2);
  const Term lists = scores.size(0) * classes;
  boxes = boxes.rank() == 3 ? boxes.unsqueezed({1}) : boxes.moved(2, 1);
  boxes = boxes.with("Expand", c.list({scores.size(0), classes, count, c.integer(4)}));
  const Term by_list = scores.moved(2, 1).reshaped(c.list({lists, c.integer(1), count}));
  const auto threshold = [&](size_t index) {
    const Term given = c.optional_input(index);
    return (given ? given.to(DataType::f32) : c.number(DataType::f32, 0)).reshaped(Dims{1});
  };
  const bool is_centred = layer.getBoundingBoxFormat() == nv::BoundingBoxFormat::kCENTER_SIZES;
  const Term kept = c.emit("NonMaxSuppression",
                           {boxes.reshaped(c.list({lists, count, c.integer(4)})), by_list,
                            c.list({scalar_size(c, 2)}), threshold(3), threshold(4)},
                           {{"center_point_box", int64_t{is_centred}}});

  const Term total = kept.size(0);
  const Term by_score = kept.taken(0, top(by_list.with("GatherND", kept), total, 0, true)[1]);
  const Term sorted = by_score.taken(0, top(by_score.at(1, 0) / classes, total, 0, false)[1]);
  const Term list = sorted.at(1, 0).unsqueezed({1});
  const Term rows =
      c.emit("Concat", {list / classes, list.with("Mod", classes), sorted.at(1, 2).unsqueezed({1})},
             {{"axis", int64_t{1}}});
  return {rows.to(element_of(layer.getIndicesType())), total.to(DataType::i32)};
}

/// Indices that cannot fail, and which of the given ones were in range.
struct SafeIndices {
  SafeIndices(const Term& given, const Term& sizes) : indices(given) {
    if (given.is_constant()) return;
    const Term wide = given.to(DataType::i64);
    indices = wide.clamped(sizes.apply("Neg"), sizes - 1);
    valid = indices.with("Equal", wide);
  }

  /// `gathered`, with zeros for the others. It has `trailing` more axes after theirs.
  Term zeroed(const Term& gathered, int64_t trailing) const {
    if (!valid) return gathered;
    Dims added = axes_up_to(valid.rank() + trailing);
    added.erase(added.begin(), added.begin() + valid.rank());
    const Term mask = valid.unsqueezed(added);
    if (gathered.type() == DataType::boolean) return gathered.with("And", mask);
    return gathered.emitter().where(mask, gathered, gathered.like(0));
  }

  Term indices;
  Term valid;
};

Term gather_tuples(const Term& data, const Term& tuples, int64_t batch) {
  Emitter& c = data.emitter();
  const int64_t last = c.axis(-1, tuples.rank());
  const int64_t depth = tuples.fixed_size(last);
  if (batch < 0 || batch + depth > data.rank()) throw Error("its indices name too many axes");
  Terms sizes;
  for (int64_t i = 0; i < depth; ++i) sizes.push_back(data.size(batch + i));
  SafeIndices safe(tuples, c.list(sizes));
  if (safe.valid)
    safe.valid =
        safe.valid.to(DataType::i32).reduced("ReduceMin", {last}, false).to(DataType::boolean);
  return safe.zeroed(data.with("GatherND", safe.indices.to(DataType::i64), {{"batch_dims", batch}}),
                     data.rank() - batch - depth);
}

/// Each item of the first axis has indices of its own.
Term gather_for_each(const Term& data, const Term& indices, int64_t axis) {
  if (axis == 0 || indices.rank() == 0)
    throw Error("its first axis cannot be both shared and indexed");
  const auto spread = [](const Term& x, const Term& like) {
    Terms sizes(x.rank(), x.emitter().integer(1));
    sizes[0] = like.size(0);
    return x.with("Expand", x.emitter().list(sizes));
  };
  const Term tuples = spread(indices, data).unsqueezed({indices.rank()});
  Term y = gather_tuples(spread(data, indices).moved(axis, 1), tuples, 1);
  for (int64_t i = 1; i < axis; ++i) y = y.moved(indices.rank() + i - 1, i);
  return y;
}

// An index that is out of range gives 0, unless it is a constant: then it is an error.
Terms lower_gather(Emitter& c, const nv::IGatherLayer& layer) {
  require_up_to(layer.getMode(), nv::GatherMode::kND);
  const Term data = c.input(0);
  Term indices = c.input(1);
  if (indices.is_float()) throw Error("its indices must be integers", "add a cast layer");
  const int64_t shared = layer.getNbElementWiseDims() + c.batch_axes();
  if (layer.getMode() == nv::GatherMode::kND)
    return {gather_tuples(c.with_batch(data), c.with_batch(indices), shared)};
  const int64_t axis = c.axis(layer.getGatherAxis(), data.rank());
  if (layer.getMode() == nv::GatherMode::kELEMENT) {
    if (layer.getNbElementWiseDims() != 0) throw Error("with kELEMENT, it can share no axes");
    const SafeIndices safe(c.with_batch(indices), data.size(axis));
    return {
        safe.zeroed(c.with_batch(data).with("GatherElements", safe.indices, {{"axis", axis}}), 0)};
  }
  if (shared < 0 || shared > 1) throw Error("it can share at most one axis with its indices");
  if (shared == 1 && (axis == 0 || indices.rank() == 0 || indices.dims()[0] != 1))
    return {gather_for_each(data, indices, axis)};
  if (shared == 1) indices = indices.squeezed({0});
  const SafeIndices safe(indices, data.size(axis));
  return {safe.zeroed(data.taken(axis, safe.indices), data.rank() - axis - 1)};
}

Terms lower_scatter(Emitter& c, const nv::IScatterLayer& layer) {
  const Terms values = promoted({c.input(0), c.input(2)});
  const char* const op_type = chosen(layer.getMode(), {"ScatterElements", "ScatterND"});
  Attributes attributes;
  if (layer.getMode() == nv::ScatterMode::kELEMENT) attributes["axis"] = int64_t{layer.getAxis()};
  return {c.emit(op_type, {values[0], c.index_input(1), values[1]}, attributes)};
}

Terms lower_one_hot(Emitter& c, const nv::IOneHotLayer& layer) {
  return {c.emit("OneHot", {c.index_input(0), c.index_input(2), c.input(1)},
                 {{"axis", int64_t{layer.getAxis()}}})};
}

// ONNX's operator takes the two axes first.
Terms lower_reverse_sequence(Emitter& c, const nv::IReverseSequenceLayer& layer) {
  const Term x = c.input(0);
  Dims order{c.axis(layer.getSequenceAxis(), x.rank()), c.axis(layer.getBatchAxis(), x.rank())};
  if (order[0] == order[1]) throw Error("its batch and its sequences have the same axis");
  for (const int64_t axis : axes_up_to(x.rank())) {
    if (axis != order[0] && axis != order[1]) order.push_back(axis);
  }
  Dims back(order.size());
  for (int64_t i = 0; i < x.rank(); ++i) back[order[i]] = i;
  return {x.transposed(order).with("ReverseSequence", c.index_input(1)).transposed(back)};
}

}  // namespace
}  // namespace burnish::compat

namespace nvinfer1 {

using namespace burnish::compat;  // NOLINT(google-build-using-namespace)

ITopKLayer* INetworkDefinition::addTopK(ITensor& input, TopKOperation operation, int32_t k,
                                        uint32_t axes, DataType indices) noexcept {
  constexpr LayerKind kKind{.type = LayerType::kTOPK,
                            .label = "TopK",
                            .most_inputs = 2,
                            .shape_inputs = 0b10,
                            .outputs = 2};
  return add_layer<lower_top_k>(*this, kKind, {&input}, [&](auto& layer) {
    layer.setOperation(operation);
    layer.setK(k);
    layer.setReduceAxes(axes);
    layer.setIndicesType(indices);
  });
}

INonZeroLayer* INetworkDefinition::addNonZero(ITensor& input, DataType indices) noexcept {
  return add_layer<lower_non_zero>(*this, with_explicit_batch({LayerType::kNON_ZERO, "NonZero"}),
                                   {&input}, [&](auto& layer) { layer.setIndicesType(indices); });
}

INMSLayer* INetworkDefinition::addNMS(ITensor& boxes, ITensor& scores, ITensor& mostForClass,
                                      DataType indices) noexcept {
  constexpr LayerKind kKind{
      .type = LayerType::kNMS, .label = "NMS", .most_inputs = 5, .outputs = 2};
  return add_layer<lower_nms>(*this, with_explicit_batch(kKind), {&boxes, &scores, &mostForClass},
                              [&](auto& layer) { layer.setIndicesType(indices); });
}

IGatherLayer* INetworkDefinition::addGather(ITensor& data, ITensor& indices,
                                            int32_t axis) noexcept {
  IGatherLayer* const layer = addGatherV2(data, indices, GatherMode::kDEFAULT);
  if (layer != nullptr) layer->setGatherAxis(axis);
  return layer;
}

IGatherLayer* INetworkDefinition::addGatherV2(ITensor& data, ITensor& indices,
                                              GatherMode mode) noexcept {
  return add_layer<lower_gather>(*this, {LayerType::kGATHER, "Gather"}, {&data, &indices},
                                 [&](auto& layer) { layer.setMode(mode); });
}

IScatterLayer* INetworkDefinition::addScatter(ITensor& data, ITensor& indices, ITensor& updates,
                                              ScatterMode mode) noexcept {
  return add_layer<lower_scatter>(*this, with_explicit_batch({LayerType::kSCATTER, "Scatter"}),
                                  {&data, &indices, &updates},
                                  [&](auto& layer) { layer.setMode(mode); });
}

IOneHotLayer* INetworkDefinition::addOneHot(ITensor& indices, ITensor& values, ITensor& depth,
                                            int32_t axis) noexcept {
  constexpr LayerKind kKind{.type = LayerType::kONE_HOT, .label = "OneHot", .shape_inputs = 0b100};
  return add_layer<lower_one_hot>(*this, with_explicit_batch(kKind), {&indices, &values, &depth},
                                  [&](auto& layer) { layer.setAxis(axis); });
}

IReverseSequenceLayer* INetworkDefinition::addReverseSequence(ITensor& input,
                                                              ITensor& lengths) noexcept {
  return add_layer<lower_reverse_sequence>(
      *this, with_explicit_batch({LayerType::kREVERSE_SEQUENCE, "ReverseSequence"}),
      {&input, &lengths});
}

}  // namespace nvinfer1
