// What a layer's lowering is written with.
#pragma once

#include "translation.h"

namespace burnish::compat {

using Attributes = Network::Attributes;

/// A tensor of the ONNX graph. It may be empty, for an input that is left out.
class Term {
 public:
  Term() = default;
  Term(Emitter& emitter, Network::Tensor id) : emitter_(&emitter), id_(id) {}

  explicit operator bool() const { return id_ != Network::Tensor::none; }
  Network::Tensor id() const { return id_; }
  Emitter& emitter() const { return *emitter_; }

  DataType type() const { return described().type; }
  bool is_float() const;
  /// -1 where a size is not fixed.
  Dims dims() const { return described().shape; }
  int64_t rank() const { return std::ssize(dims()); }
  /// Throws an Error if the size is not fixed.
  int64_t fixed_size(int64_t axis) const;
  /// Its elements, if they are a few integers that are the same in every run.
  std::optional<Dims> known() const;
  /// Whether it has such, for a caller that does not rely on what they are.
  bool is_constant() const;

  /// An i64 vector, and an i64 scalar.
  Term shape() const;
  Term size(int64_t axis) const;
  /// A scalar of its type.
  Term like(double value) const;

  Term apply(const std::string& op_type, Attributes attributes = {}) const;
  Term with(const std::string& op_type, const Term& other, Attributes attributes = {}) const;
  Term to(DataType type) const;
  /// As in ONNX, a 0 copies a size, and a -1 takes what is left.
  Term reshaped(const Dims& dims) const;
  /// To exactly these sizes.
  Term reshaped(const Term& sizes) const;
  Term transposed(const Dims& order) const;
  Term moved(int64_t from, int64_t to) const;
  Term squeezed(const Dims& axes) const;
  Term unsqueezed(const Dims& axes) const;
  /// A vector as a tensor of `rank` axes, of which it lies along one.
  Term along(int64_t axis, int64_t rank) const;
  Term reduced(const std::string& op_type, const Dims& axes, bool keeps_axes) const;
  Term taken(int64_t axis, const Term& indices) const;
  /// With the axis dropped.
  Term at(int64_t axis, int64_t index) const;
  /// The bounds are i64 scalars.
  Term sliced(int64_t axis, const Term& start, const Term& end, int64_t step = 1) const;
  Term padded(int64_t axis, const Term& before, const Term& after, const Term& fill) const;
  Term clamped(const Term& low, const Term& high) const;

 private:
  TensorInfo described() const;
  Term on_axes(const std::string& op_type, const Dims& axes, int64_t first_with_input,
               Attributes attributes) const;

  Emitter* emitter_ = nullptr;
  Network::Tensor id_ = Network::Tensor::none;
};

// Sums and products of integer scalars that are known are worked out at once.
Term operator+(const Term& a, const Term& b);
Term operator-(const Term& a, const Term& b);
Term operator*(const Term& a, const Term& b);
Term operator/(const Term& a, const Term& b);
inline Term operator+(const Term& a, double b) { return a + a.like(b); }
inline Term operator-(const Term& a, double b) { return a - a.like(b); }
inline Term operator*(const Term& a, double b) { return b == 1 ? a : a * a.like(b); }

std::vector<Network::Tensor> ids_of(const Terms& terms);
/// In the widest of their types. Throws an Error if they are of different kinds.
Terms promoted(Terms terms);
/// 0, 1, ... `count` - 1.
Dims axes_up_to(int64_t count);

/// Adds one layer's nodes to one graph.
class Emitter {
 public:
  Emitter(Translation& translation, const Layer& layer, Network::Graph graph)
      : translation_(translation), layer_(layer), graph_(graph) {}

  Translation& translation() const { return translation_; }
  const Layer& layer() const { return layer_; }
  Network::Graph graph() const { return graph_; }

  Term value_of(const Tensor& tensor) { return {*this, translation_.value_of(tensor)}; }
  /// Throws an Error if the layer lacks it.
  Term input(size_t index) { return input_of(layer_, index); }
  Term input_of(const Layer& layer, size_t index);
  Term optional_input(size_t index);
  Terms inputs();
  /// All of them, which must have one rank.
  Terms inputs_of_one_rank();
  /// An input that holds sizes or positions, as i64.
  Term index_input(size_t index);

  Term emit(const std::string& op_type, const Terms& operands, Attributes attributes = {});
  Terms emit_all(const std::string& op_type, const Terms& operands, Attributes attributes,
                 size_t outputs, const std::string& domain = {});

  Term integer(int64_t value) { return constant({DataType::i64, {}, &value}); }
  Term integers(const Dims& values);
  Term number(DataType type, double value);
  /// It is copied.
  Term constant(const TensorView& value);
  /// Throws an Error unless there are as many as `shape` holds.
  Term weights(const nv::Weights& weights, nv::WeightsRole role, const Dims& shape);
  /// Scalars, as an i64 vector.
  Term list(const Terms& scalars);
  /// 0, 1, ... `count` - 1, as i64.
  Term positions(const Term& count);
  Term where(const Term& condition, const Term& if_true, const Term& if_false);
  /// Has a run fail, with `message`, unless the i64 scalar `faults` is 0.
  void require_none(const Term& faults, const std::string& message);

  // With an implicit batch, each term has a first axis that the program does not count. A
  // constant's has size 1.

  int64_t batch_axes() const { return layer_.network.hasImplicitBatchDimension() ? 1 : 0; }
  /// `x` with the batch's size along that axis.
  Term with_batch(const Term& x);
  /// The program's axis, which may count from the end, among those of a term of this rank.
  int64_t axis(int64_t given, int64_t rank) const;
  /// The same for each bit of a mask, and for a mask that must have one bit.
  Dims axes(uint32_t mask, int64_t rank) const;
  int64_t only_axis(uint32_t mask, int64_t rank) const;
  /// The third from the end, or else the program's first.
  int64_t channel_axis(int64_t rank) const { return std::max(rank - 3, batch_axes()); }

  /// What the program has asked for by setToType or setOutputType.
  std::optional<DataType> asked_type() const;

 private:
  Translation& translation_;
  const Layer& layer_;
  Network::Graph graph_;
  bool has_named_node_ = false;
};

[[noreturn]] void refuse_mode(int32_t number);

template <class Enum>
void require_up_to(Enum value, Enum last) {
  if (value < Enum() || value > last) refuse_mode(static_cast<int32_t>(value));
}

/// The entry for an enumerator. Throws an Error if there is none.
template <class Enum>
const char* chosen(Enum value, std::initializer_list<const char*> entries) {
  const auto number = static_cast<size_t>(value);
  if (number < entries.size() && entries.begin()[number] != nullptr) return entries.begin()[number];
  refuse_mode(static_cast<int32_t>(value));
}

/// `layer`, which may be null.
template <class Interface>
Interface* with_type(Interface* layer, nv::DataType type) {
  if (layer != nullptr) layer->setToType(type);
  return layer;
}

/// Adds a layer that `kLower` turns into nodes, and has `set_up` give it its first settings. Null
/// after a failure, which is reported.
template <auto kLower, class Interface = decltype(interface_of(kLower)),
          class SetUp = void (*)(Interface&)>
Interface* add_layer(
    nv::INetworkDefinition& network, const LayerKind& kind, const std::vector<nv::ITensor*>& inputs,
    SetUp set_up = [](Interface&) {}) {
  Layer* const layer = definition_of(network).try_add(kind, inputs);
  if (layer == nullptr) return nullptr;
  layer->lower = [](Emitter& c, const nv::ILayer& facade) {
    return kLower(c, static_cast<const Interface&>(facade));
  };
  layer->facade = std::make_unique<Interface>(*layer);
  auto* const facade = static_cast<Interface*>(layer->facade.get());
  set_up(*facade);
  return facade;
}

}  // namespace burnish::compat
