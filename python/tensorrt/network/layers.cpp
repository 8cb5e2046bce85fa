// The classes of layers. Most are only a list of settings.
#include "layers.h"

#include <nanobind/stl/variant.h>

namespace burnish::python {
namespace {

using AnyLayer = nb::class_<nv::ILayer>;

nb::object as_array(const nv::Weights& weights) {
  const bool has_numpy_type = compat::from_type(weights.type).has_value();
  return has_numpy_type ? to_numpy(weights) : copy_weights(weights);
}

// Its accessors are taken as ILayer's, so that it is compiled once for each type of value.
template <class Value, class Result>
void def_layer_setting(nb::handle type, const char* name, Value (nv::ILayer::*get)() const noexcept,
                       Result (nv::ILayer::*set)(const Value&) noexcept) {
  const auto read = [get](const nv::ILayer& self) {
    return or_raise([&] { return (self.*get)(); });
  };
  if constexpr (std::is_same_v<Value, nv::Weights>) {
    nb::borrow<AnyLayer>(type).def_prop_rw(
        name, [read](const nv::ILayer& self) { return as_array(read(self)); },
        [set](nv::ILayer& self, GivenWeights given) {
          or_raise([&] { (self.*set)(kept_by(self.getNetwork(), given)); });
        },
        nb::for_setter(nb::arg("value").none()));
  } else {
    using Given = std::conditional_t<std::is_same_v<Value, bool>, Truth, Value>;
    nb::borrow<AnyLayer>(type).def_prop_rw(name, read, [set](nv::ILayer& self, const Given& value) {
      or_raise([&] { (self.*set)(value); });
    });
  }
}

template <class Class, class Value, class Result>
void def_setting(nb::handle type, const char* name, Value (Class::*get)() const noexcept,
                 Result (Class::*set)(const Value&) noexcept) {
  def_layer_setting(type, name, static_cast<Value (nv::ILayer::*)() const noexcept>(get),
                    static_cast<Result (nv::ILayer::*)(const Value&) noexcept>(set));
}

template <class Class>
using Settings = std::initializer_list<void (*)(nb::handle type, const Class* layer)>;

/// A property in a list of Settings, from getName and setName.
#define SETTING(property, Name)                                         \
  []<class Owner>(nb::handle owner, const Owner*) {                     \
    def_setting(owner, property, &Owner::get##Name, &Owner::set##Name); \
  }

template <class Class, class Base>
void add_settings(nb::class_<Class, Base>& type, Settings<std::type_identity_t<Class>> settings) {
  for (const auto define : settings) define(type, nullptr);
}

template <class Class, class Base = nv::ILayer>
nb::class_<Class, Base> layer_class(nb::module_& module, const char* name,
                                    Settings<Class> settings = {}) {
  auto type = define_class<Class, Base>(module, name);
  add_settings(type, settings);
  return type;
}

void bind_plain_layers(nb::module_& module) {
  layer_class<nv::IActivationLayer>(
      module, "IActivationLayer",
      {SETTING("type", ActivationType), SETTING("alpha", Alpha), SETTING("beta", Beta)});
  layer_class<nv::IElementWiseLayer>(module, "IElementWiseLayer", {SETTING("op", Operation)});
  layer_class<nv::IUnaryLayer>(module, "IUnaryLayer", {SETTING("op", Operation)});
  layer_class<nv::IScaleLayer>(
      module, "IScaleLayer",
      {SETTING("mode", Mode), SETTING("shift", Shift), SETTING("scale", Scale),
       SETTING("power", Power), SETTING("channel_axis", ChannelAxis)});
  layer_class<nv::ICastLayer>(module, "ICastLayer", {SETTING("to_type", ToType)});
  layer_class<nv::IReduceLayer>(module, "IReduceLayer",
                                {SETTING("op", Operation), SETTING("axes", ReduceAxes),
                                 SETTING("keep_dims", KeepDimensions)});
  layer_class<nv::ICumulativeLayer>(
      module, "ICumulativeLayer",
      {SETTING("op", Operation), SETTING("exclusive", Exclusive), SETTING("reverse", Reverse)});
  layer_class<nv::ISoftMaxLayer>(module, "ISoftMaxLayer", {SETTING("axes", Axes)});
  layer_class<nv::ILRNLayer>(module, "ILRNLayer",
                             {SETTING("window_size", WindowSize), SETTING("alpha", Alpha),
                              SETTING("beta", Beta), SETTING("k", K)});
  layer_class<nv::ITopKLayer>(module, "ITopKLayer",
                              {SETTING("op", Operation), SETTING("k", K),
                               SETTING("axes", ReduceAxes), SETTING("indices_type", IndicesType)});
  layer_class<nv::INonZeroLayer>(module, "INonZeroLayer", {SETTING("indices_type", IndicesType)});
  layer_class<nv::INMSLayer>(
      module, "INMSLayer",
      {SETTING("bounding_box_format", BoundingBoxFormat), SETTING("topk_box_limit", TopKBoxLimit),
       SETTING("indices_type", IndicesType)});
  layer_class<nv::IGatherLayer>(
      module, "IGatherLayer",
      {SETTING("axis", GatherAxis), SETTING("num_elementwise_dims", NbElementWiseDims),
       SETTING("mode", Mode)});
  layer_class<nv::IScatterLayer>(module, "IScatterLayer",
                                 {SETTING("axis", Axis), SETTING("mode", Mode)});
  layer_class<nv::IOneHotLayer>(module, "IOneHotLayer", {SETTING("axis", Axis)});
  layer_class<nv::IReverseSequenceLayer>(
      module, "IReverseSequenceLayer",
      {SETTING("batch_axis", BatchAxis), SETTING("sequence_axis", SequenceAxis)});
  layer_class<nv::IShuffleLayer>(
      module, "IShuffleLayer",
      {SETTING("first_transpose", FirstTranspose), SETTING("reshape_dims", ReshapeDimensions),
       SETTING("second_transpose", SecondTranspose),
       SETTING("zero_is_placeholder", ZeroIsPlaceholder)});
  layer_class<nv::ISliceLayer>(
      module, "ISliceLayer",
      {SETTING("start", Start), SETTING("shape", Size), SETTING("stride", Stride),
       SETTING("axes", Axes), SETTING("mode", Mode)});
  layer_class<nv::IConcatenationLayer>(module, "IConcatenationLayer", {SETTING("axis", Axis)});
  layer_class<nv::IGridSampleLayer>(
      module, "IGridSampleLayer",
      {SETTING("interpolation_mode", InterpolationMode), SETTING("align_corners", AlignCorners),
       SETTING("sample_mode", SampleMode)});
  layer_class<nv::IConstantLayer>(module, "IConstantLayer",
                                  {SETTING("weights", Weights), SETTING("shape", Dimensions)});
  layer_class<nv::IQuantizeLayer>(
      module, "IQuantizeLayer",
      {SETTING("axis", Axis), SETTING("block_shape", BlockShape), SETTING("to_type", ToType)});
  layer_class<nv::IDequantizeLayer>(
      module, "IDequantizeLayer",
      {SETTING("axis", Axis), SETTING("block_shape", BlockShape), SETTING("to_type", ToType)});
  layer_class<nv::IDynamicQuantizeLayer>(
      module, "IDynamicQuantizeLayer",
      {SETTING("axis", Axis), SETTING("block_size", BlockSize), SETTING("block_shape", BlockShape),
       SETTING("to_type", ToType), SETTING("scale_type", ScaleType)});
  layer_class<nv::IRotaryEmbeddingLayer>(
      module, "IRotaryEmbeddingLayer",
      {SETTING("interleaved", Interleaved), SETTING("rotary_embedding_dim", RotaryEmbeddingDim)});
  layer_class<nv::IIdentityLayer>(module, "IIdentityLayer");
  layer_class<nv::IParametricReLULayer>(module, "IParametricReLULayer");
  layer_class<nv::ISelectLayer>(module, "ISelectLayer");
  layer_class<nv::IRaggedSoftMaxLayer>(module, "IRaggedSoftMaxLayer");
  layer_class<nv::IShapeLayer>(module, "IShapeLayer");
  layer_class<nv::ISqueezeLayer>(module, "ISqueezeLayer");
  layer_class<nv::IUnsqueezeLayer>(module, "IUnsqueezeLayer");
  layer_class<nv::IDistCollectiveLayer>(module, "IDistCollectiveLayer");
}

template <class Class>
auto window_class(nb::module_& module, const char* name, Settings<Class> own) {
  auto type = layer_class<Class>(module, name, own);
  add_settings(type, {SETTING("stride_nd", StrideNd), SETTING("pre_padding", PrePadding),
                      SETTING("post_padding", PostPadding), SETTING("padding_nd", PaddingNd),
                      SETTING("padding_mode", PaddingMode)});
  if (api8()) add_settings(type, {SETTING("stride", StrideNd), SETTING("padding", PaddingNd)});
  return type;
}

template <class Class>
void bind_filter(nb::module_& module, const char* name) {
  auto type = window_class<Class>(module, name, {});
  add_settings(type, {SETTING("num_output_maps", NbOutputMaps), SETTING("num_groups", NbGroups),
                      SETTING("kernel_size_nd", KernelSizeNd), SETTING("dilation_nd", DilationNd),
                      SETTING("kernel", KernelWeights), SETTING("bias", BiasWeights)});
  if (api8())
    add_settings(type, {SETTING("kernel_size", KernelSizeNd), SETTING("dilation", DilationNd)});
}

void bind_image_layers(nb::module_& module) {
  bind_filter<nv::IConvolutionLayer>(module, "IConvolutionLayer");
  bind_filter<nv::IDeconvolutionLayer>(module, "IDeconvolutionLayer");
  auto pooling = window_class<nv::IPoolingLayer>(module, "IPoolingLayer", {});
  add_settings(pooling, {SETTING("type", PoolingType), SETTING("window_size_nd", WindowSizeNd),
                         SETTING("blend_factor", BlendFactor),
                         SETTING("average_count_excludes_padding", AverageCountExcludesPadding)});
  auto padding = layer_class<nv::IPaddingLayer>(
      module, "IPaddingLayer",
      {SETTING("pre_padding_nd", PrePaddingNd), SETTING("post_padding_nd", PostPaddingNd)});
  auto resize = layer_class<nv::IResizeLayer>(
      module, "IResizeLayer",
      {SETTING("shape", OutputDimensions), SETTING("resize_mode", ResizeMode),
       SETTING("coordinate_transformation", CoordinateTransformation),
       SETTING("selector_for_single_pixel", SelectorForSinglePixel),
       SETTING("nearest_rounding", NearestRounding), SETTING("exclude_outside", ExcludeOutside),
       SETTING("cubic_coeff", CubicCoeff)});
  resize.def_prop_rw(
      "scales",
      [](const nv::IResizeLayer& self) {
        std::vector<float> scales(
            std::max(or_raise([&] { return self.getScales(0, nullptr); }), 0));
        self.getScales(static_cast<int32_t>(scales.size()), scales.data());
        return scales;
      },
      [](nv::IResizeLayer& self, const std::vector<float>& scales) {
        or_raise([&] { self.setScales(scales.data(), static_cast<int32_t>(scales.size())); });
      });
  if (!api8()) return;
  add_settings(pooling, {SETTING("window_size", WindowSizeNd)});
  add_settings(padding,
               {SETTING("pre_padding", PrePaddingNd), SETTING("post_padding", PostPaddingNd)});
  add_settings(resize, {SETTING("align_corners", AlignCorners)});
  layer_class<nv::IFullyConnectedLayer>(
      module, "IFullyConnectedLayer",
      {SETTING("num_output_channels", NbOutputChannels), SETTING("kernel", KernelWeights),
       SETTING("bias", BiasWeights)});
}

template <auto GetReal, auto GetInteger, auto SetReal, auto SetInteger>
void def_fill_parameter(nb::class_<nv::IFillLayer, nv::ILayer>& type, const char* name) {
  using Number = std::variant<int64_t, double>;
  type.def_prop_rw(
      name,
      [](const nv::IFillLayer& self) {
        return or_raise([&] {
          return self.isAlphaBetaInt64() ? Number((self.*GetInteger)()) : Number((self.*GetReal)());
        });
      },
      [](nv::IFillLayer& self, const nb::typed<nb::object, double>& value) {
        or_raise([&] {
          if (PyIndex_Check(value.ptr()) != 0) return (self.*SetInteger)(nb::cast<int64_t>(value));
          (self.*SetReal)(nb::cast<double>(nb::float_(value)));
        });
      });
}

void bind_other_layers(nb::module_& module) {
  using Fill = nv::IFillLayer;
  auto fill = layer_class<nv::IFillLayer>(
      module, "IFillLayer",
      {SETTING("shape", Dimensions), SETTING("operation", Operation), SETTING("to_type", ToType)});
  fill.def("is_alpha_beta_int64", &Fill::isAlphaBetaInt64);
  def_fill_parameter<&Fill::getAlpha, &Fill::getAlphaInt64, &Fill::setAlpha, &Fill::setAlphaInt64>(
      fill, "alpha");
  def_fill_parameter<&Fill::getBeta, &Fill::getBetaInt64, &Fill::setBeta, &Fill::setBetaInt64>(
      fill, "beta");

  auto product = layer_class<nv::IMatrixMultiplyLayer>(module, "IMatrixMultiplyLayer");
  for (const int32_t side : {0, 1}) {
    product.def_prop_rw(
        side == 0 ? "op0" : "op1",
        [side](const nv::IMatrixMultiplyLayer& self) {
          return or_raise([&] { return self.getOperation(side); });
        },
        [side](nv::IMatrixMultiplyLayer& self, nv::MatrixOperation operation) {
          or_raise([&] { self.setOperation(side, operation); });
        });
  }
  layer_class<nv::INormalizationLayer>(
      module, "INormalizationLayer",
      {SETTING("epsilon", Epsilon), SETTING("axes", Axes), SETTING("num_groups", NbGroups),
       SETTING("compute_precision", ComputePrecision)})
      .def_prop_ro("is_v2", &nv::INormalizationLayer::isV2);
  auto einsum = layer_class<nv::IEinsumLayer>(module, "IEinsumLayer");
  def_text<&nv::IEinsumLayer::getEquation, &nv::IEinsumLayer::setEquation>(einsum, "equation");
  auto assertion = layer_class<nv::IAssertionLayer>(module, "IAssertionLayer");
  def_text<&nv::IAssertionLayer::getMessage, &nv::IAssertionLayer::setMessage>(assertion,
                                                                               "message");
}

void bind_control_flow(nb::module_& module) {
  auto loop = define_class<nv::ILoop>(module, "ILoop");
  layer_class<nv::ILoopBoundaryLayer>(module, "ILoopBoundaryLayer")
      .def_prop_ro("loop", &nv::ILoopBoundaryLayer::getLoop);
  layer_class<nv::IRecurrenceLayer, nv::ILoopBoundaryLayer>(module, "IRecurrenceLayer");
  layer_class<nv::IIteratorLayer, nv::ILoopBoundaryLayer>(
      module, "IIteratorLayer", {SETTING("axis", Axis), SETTING("reverse", Reverse)});
  layer_class<nv::ITripLimitLayer, nv::ILoopBoundaryLayer>(module, "ITripLimitLayer")
      .def_prop_ro("kind", &nv::ITripLimitLayer::getTripLimit);
  layer_class<nv::ILoopOutputLayer, nv::ILoopBoundaryLayer>(module, "ILoopOutputLayer",
                                                            {SETTING("axis", Axis)})
      .def_prop_ro("kind", raising<&nv::ILoopOutputLayer::getLoopOutput>);
  def_text<&nv::ILoop::getName, &nv::ILoop::setName>(loop, "name");
  loop.def("add_recurrence", raising<&nv::ILoop::addRecurrence>, "initial_value"_a, kPartOfSelf)
      .def("add_trip_limit", raising<&nv::ILoop::addTripLimit>, "tensor"_a, "kind"_a, kPartOfSelf)
      .def("add_loop_output", raising<&nv::ILoop::addLoopOutput>, "tensor"_a, "kind"_a,
           "axis"_a = 0, kPartOfSelf)
      .def(
          "add_iterator",
          [](nv::ILoop& self, nv::ITensor& tensor, int32_t axis, Truth reverse) {
            return raising<&nv::ILoop::addIterator>(self, tensor, axis, reverse);
          },
          "tensor"_a, "axis"_a = 0, "reverse"_a = false, kPartOfSelf);

  using Boundary = nv::IIfConditionalBoundaryLayer;
  auto conditional = define_class<nv::IIfConditional>(module, "IIfConditional");
  layer_class<Boundary>(module, "IIfConditionalBoundaryLayer")
      .def_prop_ro("conditional", &Boundary::getConditional);
  layer_class<nv::IConditionLayer, Boundary>(module, "IConditionLayer");
  layer_class<nv::IIfConditionalInputLayer, Boundary>(module, "IIfConditionalInputLayer");
  layer_class<nv::IIfConditionalOutputLayer, Boundary>(module, "IIfConditionalOutputLayer");
  def_text<&nv::IIfConditional::getName, &nv::IIfConditional::setName>(conditional, "name");
  conditional
      .def("set_condition", raising<&nv::IIfConditional::setCondition>, "condition"_a, kPartOfSelf)
      .def("add_input", raising<&nv::IIfConditional::addInput>, "input"_a, kPartOfSelf)
      .def("add_output", raising<&nv::IIfConditional::addOutput>, "true_subgraph_output"_a,
           "false_subgraph_output"_a, kPartOfSelf);
}

/// An input that may be None.
template <class Class>
void def_named_input(Class& type, const char* name,
                     nv::ITensor* (Class::Type::*get)() const noexcept,
                     bool (Class::Type::*set)(nv::ITensor*) noexcept) {
  type.def_prop_rw(
      name, get,
      [set](typename Class::Type& self, nv::ITensor* tensor) {
        or_raise([&] { (self.*set)(tensor); });
      },
      nb::for_setter(nb::arg("value").none()));
}

void bind_attention(nb::module_& module) {
  using A = nv::IAttention;
  auto type = define_class<A>(module, "IAttention");
  def_named_input(type, "mask", &A::getMask, &A::setMask);
  def_named_input(type, "normalization_quantize_scale", &A::getNormalizationQuantizeScale,
                  &A::setNormalizationQuantizeScale);
  def_named_input(type, "query_lengths", &A::getQueryLengths, &A::setQueryLengths);
  def_named_input(type, "key_value_lengths", &A::getKeyValueLengths, &A::setKeyValueLengths);
  type.def_prop_rw("norm_op", &A::getNormalizationOperation, raising<&A::setNormalizationOperation>)
      .def_prop_rw("causal", &A::getCausal, [](A& self, Truth causal) { self.setCausal(causal); })
      .def_prop_rw("causal_kind", &A::getCausalKind, raising<&A::setCausalKind>)
      .def_prop_rw("query_form", &A::getQueryForm, raising<&A::setQueryForm>)
      .def_prop_rw("key_value_form", &A::getKeyValueForm, raising<&A::setKeyValueForm>)
      .def_prop_rw("decomposable", &A::getDecomposable,
                   [](A& self, Truth may) { self.setDecomposable(may); })
      .def_prop_rw("normalization_quantize_to_type", &A::getNormalizationQuantizeToType,
                   raising<&A::setNormalizationQuantizeToType>)
      .def_prop_rw(
          "name", [](const A& self) { return lenient_str(self.getName()); }, &A::setName)
      .def_prop_rw(
          "metadata", [](const A& self) { return lenient_str(self.getMetadata()); },
          &A::setMetadata)
      .def_prop_rw(
          "num_ranks", [](const A& self) { return self.getNbRanks(); },
          [](A& self, int32_t count) { or_raise([&] { self.setNbRanks(count); }); })
      .def_prop_ro("num_inputs", [](const A& self) { return self.getNbInputs(); })
      .def_prop_ro("num_outputs", [](const A& self) { return self.getNbOutputs(); })
      .def(
          "get_input", [](const A& self, int32_t index) { return self.getInput(index); }, "index"_a,
          kPartOfSelf)
      .def("set_input", raising<&A::setInput>, "index"_a, "tensor"_a)
      .def("get_output", &A::getOutput, "index"_a, kPartOfSelf);

  using Boundary = nv::IAttentionBoundaryLayer;
  layer_class<Boundary>(module, "IAttentionBoundaryLayer")
      .def_prop_ro("attention", &Boundary::getAttention);
  layer_class<nv::IAttentionInputLayer, Boundary>(module, "IAttentionInputLayer");
  layer_class<nv::IAttentionOutputLayer, Boundary>(module, "IAttentionOutputLayer");

  using Cache = nv::IKVCacheUpdateLayer;
  auto cache = layer_class<nv::IKVCacheUpdateLayer>(
      module, "IKVCacheUpdateLayer",
      {SETTING("cache_mode", CacheMode), SETTING("update_form", UpdateForm)});
  def_named_input(cache, "update_lengths", &Cache::getUpdateLengths, &Cache::setUpdateLengths);

  using Experts = nv::IMoELayer;
  layer_class<nv::IMoELayer>(module, "IMoELayer",
                             {SETTING("activation_type", ActivationType),
                              SETTING("quantization_to_type", QuantizationToType),
                              SETTING("quantization_block_shape", QuantizationBlockShape),
                              SETTING("dyn_q_output_scale_type", DynQOutputScaleType),
                              SETTING("swiglu_param_limit", SwigluParamLimit),
                              SETTING("swiglu_param_alpha", SwigluParamAlpha),
                              SETTING("swiglu_param_beta", SwigluParamBeta)})
      .def("set_gated_weights", raising<&Experts::setGatedWeights>, "fc_gate_weights"_a,
           "fc_up_weights"_a, "fc_down_weights"_a, "activation_type"_a)
      .def("set_gated_biases", raising<&Experts::setGatedBiases>, "fc_gate_biases"_a,
           "fc_up_biases"_a, "fc_down_biases"_a)
      .def("set_quantization_static", raising<&Experts::setQuantizationStatic>,
           "fc_down_activation_scale"_a, "data_type"_a)
      .def("set_quantization_dynamic_dbl_q", raising<&Experts::setQuantizationDynamicDblQ>,
           "fc_down_activation_dbl_q_scale"_a, "data_type"_a, "block_shape"_a,
           "dyn_q_output_scale_type"_a)
      .def("set_swiglu_params", raising<&Experts::setSwigluParams>, "limit"_a, "alpha"_a, "beta"_a);
}

template <auto Get, auto Set>
void def_gate_weights(nb::class_<nv::IRNNv2Layer, nv::ILayer>& type, const char* get,
                      const char* set, const char* keyword) {
  type.def(
      get,
      [](const nv::IRNNv2Layer& self, int32_t layer, nv::RNNGateType gate, Truth on_input) {
        return as_array((self.*Get)(layer, gate, on_input));
      },
      "layer_index"_a, "gate"_a, "is_w"_a);
  type.def(
      set,
      [](nv::IRNNv2Layer& self, int32_t layer, nv::RNNGateType gate, Truth on_input,
         GivenWeights given) {
        raising<Set>(self, layer, gate, on_input, kept_by(self.getNetwork(), given));
      },
      "layer_index"_a, "gate"_a, "is_w"_a, nb::arg(keyword));
}

void bind_recurrent(nb::module_& module) {
  using R = nv::IRNNv2Layer;
  auto type = layer_class<R>(module, "IRNNv2Layer",
                             {SETTING("op", Operation), SETTING("input_mode", InputMode),
                              SETTING("direction", Direction)});
  type.def_prop_ro("num_layers", &R::getLayerCount)
      .def_prop_ro("hidden_size", &R::getHiddenSize)
      .def_prop_ro("max_seq_length", &R::getMaxSeqLength)
      .def_prop_ro("data_length", &R::getDataLength);
  def_named_input(type, "hidden_state", &R::getHiddenState, &R::setHiddenState);
  def_named_input(type, "cell_state", &R::getCellState, &R::setCellState);
  def_named_input(type, "seq_lengths", &R::getSequenceLengths, &R::setSequenceLengths);
  def_gate_weights<&R::getWeightsForGate, &R::setWeightsForGate>(type, "get_weights_for_gate",
                                                                 "set_weights_for_gate", "weights");
  def_gate_weights<&R::getBiasForGate, &R::setBiasForGate>(type, "get_bias_for_gate",
                                                           "set_bias_for_gate", "bias");
}

#undef SETTING

}  // namespace

void bind_layers(nb::module_& module) {
  bind_plain_layers(module);
  bind_image_layers(module);
  bind_other_layers(module);
  bind_control_flow(module);
  bind_attention(module);
  if (api8()) bind_recurrent(module);
}

}  // namespace burnish::python
