// TensorRT 8's recurrent layer, as one of ONNX's recurrent operators for each of its layers.
#include "nvinfer/network/emitter.h"

namespace burnish::compat {
namespace {

std::string gate_key(nv::WeightsRole role, int32_t layer, nv::RNNGateType gate, bool on_input) {
  return std::to_string(static_cast<int>(role)) + (on_input ? "W" : "R") + std::to_string(layer) +
         "/" + std::to_string(static_cast<int>(gate));
}

/// In ONNX's order.
std::vector<nv::RNNGateType> gates_of(nv::RNNOperation operation) {
  using enum nv::RNNGateType;
  if (operation == nv::RNNOperation::kLSTM) return {kINPUT, kOUTPUT, kFORGET, kCELL};
  if (operation == nv::RNNOperation::kGRU) return {kUPDATE, kRESET, kHIDDEN};
  return {kINPUT};
}

Term concatenated(const Terms& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : parts[0].emitter().emit("Concat", parts, {{"axis", axis}});
}

class RecurrentLowering {
 public:
  RecurrentLowering(Emitter& c, const nv::IRNNv2Layer& layer)
      : c_(c),
        layer_(layer),
        x_(c.input(0)),
        size_(layer.getHiddenSize()),
        directions_(layer.getDirection() == nv::RNNDirection::kBIDIRECTION ? 2 : 1) {
    const size_t outputs = layer.getOperation() == nv::RNNOperation::kLSTM ? 3 : 2;
    if (outputs < c.layer().outputs.size())
      throw Error("it was added as an LSTM, and must stay one");
    if (outputs == 2 && c.optional_input(2)) throw Error("only an LSTM takes a cell state");
    if (layer.getLayerCount() < 1 || size_ < 1) throw Error("it needs a layer, and a hidden size");
    if (x_.rank() - c.batch_axes() < 2 || x_.fixed_size(x_.rank() - 2) != layer.getMaxSeqLength())
      throw Error("its input's last axes must be its longest sequence, and the features");
    for (int64_t axis = 0; axis < x_.rank() - 2; ++axis) leading_.push_back(x_.size(axis));
  }

  Terms lower() {
    const Term lengths = c_.optional_input(3)
                             ? c_.with_batch(c_.input(3)).to(DataType::i32).reshaped(Dims{-1})
                             : Term();
    const bool is_lstm = layer_.getOperation() == nv::RNNOperation::kLSTM;
    Term steps = by_item(x_);
    std::array<Terms, 2> states;
    for (int32_t level = 0; level < layer_.getLayerCount(); ++level) {
      const Terms results = c_.emit_all(
          chosen(layer_.getOperation(), {"RNN", "RNN", "LSTM", "GRU"}),
          {steps, matrices(level, true, steps.fixed_size(2)), matrices(level, false, size_),
           biases(level), lengths, first_state(1, level), first_state(2, level)},
          attributes(), is_lstm ? 3 : 2);
      steps = results[0].moved(1, 2).reshaped(Dims{0, 0, directions_ * size_});
      for (size_t i = 1; i < results.size(); ++i) states[i - 1].push_back(results[i]);
    }
    Terms outputs{restored(steps), restored(concatenated(states[0], 0))};
    if (is_lstm) outputs.push_back(restored(concatenated(states[1], 0)));
    return outputs;
  }

 private:
  /// From [leading..., a, b] to [a, item, b], and back.
  Term by_item(const Term& x) const {
    if (x.rank() != x_.rank()) throw Error("its states and its input differ in rank");
    return c_.with_batch(x)
        .reshaped(Dims{-1, x.fixed_size(x.rank() - 2), x.fixed_size(x.rank() - 1)})
        .moved(0, 1);
  }

  Term restored(const Term& x) const {
    Terms sizes = leading_;
    sizes.insert(sizes.end(), {x.size(0), x.size(2)});
    return x.moved(1, 0).reshaped(c_.list(sizes));
  }

  Term first_state(size_t input, int64_t level) const {
    if (!c_.optional_input(input)) return {};
    const Term all = by_item(c_.input(input).to(x_.type()));
    if (all.fixed_size(0) != directions_ * layer_.getLayerCount())
      throw Error("it needs a first state for each layer and direction");
    return all.sliced(0, c_.integer(level * directions_), c_.integer((level + 1) * directions_));
  }

  /// [direction, gates' rows, ...].
  Term stacked(int32_t level, const std::function<Term(int32_t, nv::RNNGateType)>& part) const {
    Terms directions;
    for (int32_t direction = 0; direction < directions_; ++direction) {
      Terms gates;
      for (const nv::RNNGateType gate : gates_of(layer_.getOperation()))
        gates.push_back(part((level * directions_) + direction, gate).to(x_.type()));
      directions.push_back(concatenated(gates, 0).unsqueezed({0}));
    }
    return concatenated(directions, 0);
  }

  Term matrices(int32_t level, bool on_input, int64_t width) const {
    const bool skips = on_input && level == 0 && layer_.getInputMode() == nv::RNNInputMode::kSKIP;
    if (skips && width != size_) throw Error("with kSKIP, its input must be as wide as its state");
    return stacked(level, [&](int32_t number, nv::RNNGateType gate) {
      if (!skips)
        return c_.weights(layer_.getWeightsForGate(number, gate, on_input),
                          nv::WeightsRole::kKERNEL, {size_, width});
      const Term each = c_.positions(c_.integer(size_));
      return each.unsqueezed({1}).with("Equal", each);
    });
  }

  Term biases(int32_t level) const {
    const auto side = [&](bool on_input) {
      return stacked(level, [&](int32_t number, nv::RNNGateType gate) {
        const nv::Weights bias = layer_.getBiasForGate(number, gate, on_input);
        return bias.count == 0 ? x_.like(0).with("Expand", c_.integers({size_}))
                               : c_.weights(bias, nv::WeightsRole::kBIAS, {size_});
      });
    };
    return concatenated({side(true), side(false)}, 1);
  }

  Attributes attributes() const {
    Attributes all{{"hidden_size", size_},
                   {"direction", chosen(layer_.getDirection(), {"forward", "bidirectional"})}};
    if (layer_.getOperation() == nv::RNNOperation::kGRU) all["linear_before_reset"] = int64_t{1};
    if (layer_.getOperation() == nv::RNNOperation::kRELU)
      all["activations"] = std::vector<std::string>(directions_, "Relu");
    return all;
  }

  Emitter& c_;
  const nv::IRNNv2Layer& layer_;
  Term x_;
  int64_t size_;
  int32_t directions_;
  Terms leading_;
};

Terms lower_recurrent(Emitter& c, const nv::IRNNv2Layer& layer) {
  return RecurrentLowering(c, layer).lower();
}

}  // namespace
}  // namespace burnish::compat

namespace nvinfer1 {

using namespace burnish::compat;  // NOLINT(google-build-using-namespace)

int32_t IRNNv2Layer::getDataLength() const noexcept {
  const Dims dims = getInput(0) != nullptr ? getInput(0)->getDimensions() : unknownDims();
  return dims.nbDims > 0 ? static_cast<int32_t>(dims.d[dims.nbDims - 1]) : -1;
}

void IRNNv2Layer::setWeightsForGate(int32_t layer, RNNGateType gate, bool onInput,
                                    Weights weights) noexcept {
  set(gate_key(WeightsRole::kKERNEL, layer, gate, onInput).c_str(), weights);
}

Weights IRNNv2Layer::getWeightsForGate(int32_t layer, RNNGateType gate,
                                       bool onInput) const noexcept {
  return get(gate_key(WeightsRole::kKERNEL, layer, gate, onInput).c_str(), Weights{});
}

void IRNNv2Layer::setBiasForGate(int32_t layer, RNNGateType gate, bool onInput,
                                 Weights bias) noexcept {
  set(gate_key(WeightsRole::kBIAS, layer, gate, onInput).c_str(), bias);
}

Weights IRNNv2Layer::getBiasForGate(int32_t layer, RNNGateType gate, bool onInput) const noexcept {
  return get(gate_key(WeightsRole::kBIAS, layer, gate, onInput).c_str(), Weights{});
}

IRNNv2Layer* INetworkDefinition::addRNNv2(ITensor& input, int32_t layers, int32_t hiddenSize,
                                          int32_t steps, RNNOperation operation) noexcept {
  const LayerKind kind{.type = LayerType::kRNN_V2,
                       .label = "RNN",
                       .most_inputs = 4,
                       .outputs = operation == RNNOperation::kLSTM ? 3U : 2U};
  return add_layer<lower_recurrent>(*this, kind, {&input}, [&](auto& layer) {
    layer.implementation().store("LayerCount", layers);
    layer.implementation().store("HiddenSize", hiddenSize);
    layer.implementation().store("MaxSeqLength", steps);
    layer.setOperation(operation);
  });
}

}  // namespace nvinfer1
