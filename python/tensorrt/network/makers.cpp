// The methods of a network that add layers.
#include "layers.h"

namespace burnish::python {
namespace {

using N = nv::INetworkDefinition;

/// What Python gives for a parameter.
template <class Parameter>
using Given =
    std::conditional_t<std::is_same_v<Parameter, nv::Weights>, GivenWeights,
                       std::conditional_t<std::is_same_v<Parameter, bool>, Truth, Parameter>>;

template <class Argument>
decltype(auto) passed(N& network, Argument& argument) {
  if constexpr (std::is_same_v<Argument, GivenWeights>) {
    return kept_by(network, argument);
  } else {
    return (argument);
  }
}

template <class Layer, class... Parameters>
auto as_maker(Layer* (N::*add)(Parameters...) noexcept) {
  return [add](N& self, Given<Parameters>... arguments) {
    return or_raise([&] { return (self.*add)(passed(self, arguments)...); });
  };
}

template <auto kAdd, class... Names>
void def_maker(nb::class_<N>& network, const char* name, const Names&... names) {
  network.def(name, as_maker(kAdd), names..., kPartOfSelf);
}

template <class Layer, class... Parameters>
using Maker = Layer* (N::*)(Parameters...) noexcept;

/// Both forms of a method whose last parameter is a type, and may be left out.
template <class Layer, class First, class Second>
void def_typed_maker(nb::class_<N>& network, const char* name, const char* first,
                     const char* second, Maker<Layer, First, Second> plain,
                     Maker<Layer, First, Second, nv::DataType> typed) {
  network.def(name, as_maker(plain), nb::arg(first), nb::arg(second), kPartOfSelf)
      .def(name, as_maker(typed), nb::arg(first), nb::arg(second), "output_type"_a, kPartOfSelf);
}

}  // namespace

void bind_layer_makers(nb::class_<N>& network) {
  using Tensors = std::vector<nv::ITensor*>;
  using Tensor = nv::ITensor&;
  def_maker<&N::addActivation>(network, "add_activation", "input"_a, "type"_a);
  def_maker<&N::addElementWise>(network, "add_elementwise", "input1"_a, "input2"_a, "op"_a);
  def_maker<&N::addUnary>(network, "add_unary", "input"_a, "op"_a);
  def_maker<&N::addCast>(network, "add_cast", "input"_a, "to_type"_a);
  def_maker<&N::addIdentity>(network, "add_identity", "input"_a);
  def_maker<&N::addParametricReLU>(network, "add_parametric_relu", "input"_a, "slopes"_a);
  def_maker<&N::addSelect>(network, "add_select", "condition"_a, "then_input"_a, "else_input"_a);
  def_maker<&N::addPoolingNd>(network, "add_pooling_nd", "input"_a, "type"_a, "window_size"_a);
  def_maker<&N::addPaddingNd>(network, "add_padding_nd", "input"_a, "pre_padding"_a,
                              "post_padding"_a);
  // TensorRT 10 has dropped this name, but torch2trt calls it whatever the version.
  def_maker<&N::addPaddingNd>(network, "add_padding", "input"_a, "pre_padding"_a, "post_padding"_a);
  def_maker<&N::addMatrixMultiply>(network, "add_matrix_multiply", "input0"_a, "op0"_a, "input1"_a,
                                   "op1"_a);
  def_maker<&N::addReduce>(network, "add_reduce", "input"_a, "op"_a, "axes"_a, "keep_dims"_a);
  def_maker<&N::addCumulative>(network, "add_cumulative", "input"_a, "axis"_a, "op"_a,
                               "exclusive"_a, "reverse"_a);
  def_maker<&N::addSoftMax>(network, "add_softmax", "input"_a);
  def_maker<&N::addRaggedSoftMax>(network, "add_ragged_softmax", "input"_a, "bounds"_a);
  def_maker<&N::addLRN>(network, "add_lrn", "input"_a, "window"_a, "alpha"_a, "beta"_a, "k"_a);
  def_maker<&N::addNormalization>(network, "add_normalization", "input"_a, "scale"_a, "bias"_a,
                                  "axesMask"_a);
  def_maker<&N::addNormalizationV2>(network, "add_normalization_v2", "input"_a, "scale"_a, "bias"_a,
                                    "axesMask"_a);
  def_maker<&N::addTopK>(network, "add_topk", "input"_a, "op"_a, "k"_a, "axes"_a,
                         "indices_type"_a = nv::DataType::kINT32);
  def_maker<&N::addNonZero>(network, "add_non_zero", "input"_a,
                            "indices_type"_a = nv::DataType::kINT32);
  def_maker<&N::addNMS>(network, "add_nms", "boxes"_a, "scores"_a, "max_output_boxes_per_class"_a,
                        "indices_type"_a = nv::DataType::kINT32);
  def_maker<&N::addGather>(network, "add_gather", "input"_a, "indices"_a, "axis"_a);
  def_maker<&N::addGatherV2>(network, "add_gather_v2", "input"_a, "indices"_a, "mode"_a);
  def_maker<&N::addScatter>(network, "add_scatter", "data"_a, "indices"_a, "updates"_a, "mode"_a);
  def_maker<&N::addOneHot>(network, "add_one_hot", "indices"_a, "values"_a, "depth"_a, "axis"_a);
  def_maker<&N::addReverseSequence>(network, "add_reverse_sequence", "input"_a, "sequence_lens"_a);
  def_maker<&N::addShuffle>(network, "add_shuffle", "input"_a);
  def_maker<&N::addSlice>(network, "add_slice", "input"_a, "start"_a, "shape"_a, "stride"_a);
  def_maker<&N::addShape>(network, "add_shape", "input"_a);
  def_maker<&N::addSqueeze>(network, "add_squeeze", "input"_a, "axes"_a);
  def_maker<&N::addUnsqueeze>(network, "add_unsqueeze", "input"_a, "axes"_a);
  def_maker<&N::addAssertion>(network, "add_assertion", "condition"_a, "message"_a);
  def_maker<&N::addResize>(network, "add_resize", "input"_a);
  def_maker<&N::addGridSample>(network, "add_grid_sample", "input"_a, "grid"_a);
  def_maker<&N::addConstant>(network, "add_constant", "shape"_a, "weights"_a);
  def_maker<&N::addScale>(network, "add_scale", "input"_a, "mode"_a, "shift"_a = nb::none(),
                          "scale"_a = nb::none(), "power"_a = nb::none());
  def_maker<&N::addConvolutionNd>(network, "add_convolution_nd", "input"_a, "num_output_maps"_a,
                                  "kernel_shape"_a, "kernel"_a.none(), "bias"_a = nb::none());
  def_maker<&N::addDeconvolutionNd>(network, "add_deconvolution_nd", "input"_a, "num_output_maps"_a,
                                    "kernel_shape"_a, "kernel"_a.none(), "bias"_a = nb::none());
  def_maker<&N::addScaleNd>(
      network, "add_scale_nd", "input"_a, "mode"_a, "shift"_a = nb::none(), "scale"_a = nb::none(),
      "power"_a = nb::none(), "channel_axis"_a,
      nb::sig("def add_scale_nd(self, input: ITensor, mode: ScaleMode, shift: Weights | "
              "numpy.typing.NDArray[typing.Any] | None = None, scale: Weights | "
              "numpy.typing.NDArray[typing.Any] | None = None, power: Weights | "
              "numpy.typing.NDArray[typing.Any] | None = None, channel_axis: int = ...) -> "
              "IScaleLayer"));
  def_maker<&N::addDynamicQuantize>(network, "add_dynamic_quantize", "input"_a, "axis"_a,
                                    "block_size"_a, "output_type"_a, "scale_type"_a);
  def_maker<&N::addDynamicQuantizeV2>(network, "add_dynamic_quantize_v2", "input"_a,
                                      "block_shape"_a, "output_type"_a, "scale_type"_a);
  def_maker<&N::addLoop>(network, "add_loop");
  def_maker<&N::addIfConditional>(network, "add_if_conditional");
  def_maker<&N::addAttention>(network, "add_attention", "query"_a, "key"_a, "value"_a, "norm_op"_a,
                              "causal"_a);
  def_maker<&N::addAttentionV2>(network, "add_attention_v2", "query"_a, "key"_a, "value"_a,
                                "norm_op"_a, "causal_kind"_a);
  def_maker<&N::addRotaryEmbedding>(network, "add_rotary_embedding", "input"_a, "cos_cache"_a,
                                    "sin_cache"_a, "interleaved"_a, "rotary_embedding_dim"_a);
  def_maker<&N::addKVCacheUpdate>(network, "add_kv_cache_update", "cache"_a, "update"_a,
                                  "write_indices"_a, "cache_mode"_a);
  def_maker<&N::addMoE>(network, "add_moe", "hidden_states"_a, "selected_experts_for_tokens"_a,
                        "scores_for_selected_experts"_a);
  def_typed_maker<nv::IFillLayer, const nv::Dims&, nv::FillOperation>(
      network, "add_fill", "shape", "op", &N::addFill, &N::addFill);
  def_typed_maker<nv::IQuantizeLayer, Tensor, Tensor>(network, "add_quantize", "input", "scale",
                                                      &N::addQuantize, &N::addQuantize);
  def_typed_maker<nv::IDequantizeLayer, Tensor, Tensor>(network, "add_dequantize", "input", "scale",
                                                        &N::addDequantize, &N::addDequantize);
  network.def(
      "add_concatenation",
      [](N& self, const Tensors& inputs) {
        return raising<&N::addConcatenation>(self, inputs.data(),
                                             static_cast<int32_t>(inputs.size()));
      },
      "inputs"_a, kPartOfSelf);
  network.def(
      "add_einsum",
      [](N& self, const Tensors& inputs, const char* equation) {
        return raising<&N::addEinsum>(self, inputs.data(), static_cast<int32_t>(inputs.size()),
                                      equation);
      },
      "inputs"_a, "equation"_a, kPartOfSelf);
  if (!api8()) return;
  def_maker<&N::addConvolutionNd>(network, "add_convolution", "input"_a, "num_output_maps"_a,
                                  "kernel_shape"_a, "kernel"_a.none(), "bias"_a = nb::none());
  def_maker<&N::addDeconvolutionNd>(network, "add_deconvolution", "input"_a, "num_output_maps"_a,
                                    "kernel_shape"_a, "kernel"_a.none(), "bias"_a = nb::none());
  def_maker<&N::addPoolingNd>(network, "add_pooling", "input"_a, "type"_a, "window_size"_a);
  def_maker<&N::addRNNv2>(network, "add_rnn_v2", "input"_a, "layer_count"_a, "hidden_size"_a,
                          "max_seq_length"_a, "op"_a);
  def_maker<&N::addFullyConnected>(network, "add_fully_connected", "input"_a, "num_outputs"_a,
                                   "kernel"_a.none(), "bias"_a = nb::none());
}

}  // namespace burnish::python
