// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// A network. Each `add` returns null after a failure. Weights are not copied until the build.
#pragma once

#include "attention.h"
#include "builder_enums.h"
#include "control_flow.h"
#include "layers.h"
#include "layers_8.h"

namespace nvinfer1 {

class IBuilder;

class BURNISH_NVINFER_API INetworkDefinition : public INoCopy {
 public:
  ~INetworkDefinition() override = default;

  void setName(const char* name) noexcept;
  const char* getName() const noexcept;
  NetworkDefinitionCreationFlags getFlags() const noexcept;
  bool getFlag(NetworkDefinitionCreationFlag flag) const noexcept;
  bool hasImplicitBatchDimension() const noexcept;
  IBuilder& getBuilder() const noexcept;
  virtual void setErrorRecorder(IErrorRecorder* recorder) noexcept = 0;
  virtual IErrorRecorder* getErrorRecorder() const noexcept = 0;
  /// This one is burnish's own. It writes the model that a build would be given.
  bool saveAsOnnx(const char* path) const noexcept;

  // Tensors

  ITensor* addInput(const char* name, DataType type, const Dims64& dims) noexcept;
  int32_t getNbInputs() const noexcept;
  ITensor* getInput(int32_t index) const noexcept;
  int32_t getNbOutputs() const noexcept;
  ITensor* getOutput(int32_t index) const noexcept;
  void markOutput(ITensor& tensor) noexcept;
  void unmarkOutput(ITensor& tensor) noexcept;
  /// It becomes an output like any other.
  bool markOutputForShapes(ITensor& tensor) noexcept;
  bool unmarkOutputForShapes(ITensor& tensor) noexcept;
  void removeTensor(ITensor& tensor) noexcept;

  /// Marking fails, since contexts take no debug listener.
  bool markDebug(ITensor& tensor) noexcept;
  bool markUnfusedTensorsAsDebugTensors() noexcept;
  bool unmarkDebug(ITensor& /*tensor*/) noexcept { return true; }
  bool unmarkUnfusedTensorsAsDebugTensors() noexcept { return true; }
  bool isDebugTensor(const ITensor& /*tensor*/) const noexcept { return false; }

  // Weights

  bool setWeightsName(Weights weights, const char* name) noexcept;
  bool markWeightsRefittable(const char* name) noexcept;
  bool unmarkWeightsRefittable(const char* name) noexcept;
  bool areWeightsMarkedRefittable(const char* name) const noexcept;

  // Layers. A parsed model has one for each node of its main graph.

  int32_t getNbLayers() const noexcept;
  ILayer* getLayer(int32_t index) const noexcept;

  IConvolutionLayer* addConvolutionNd(ITensor& input, int64_t outputMaps, const Dims64& window,
                                      Weights kernel, Weights bias) noexcept;
  IDeconvolutionLayer* addDeconvolutionNd(ITensor& input, int64_t outputMaps, Dims64 window,
                                          Weights kernel, Weights bias) noexcept;
  IPoolingLayer* addPoolingNd(ITensor& input, PoolingType type, const Dims64& window) noexcept;

  IActivationLayer* addActivation(ITensor& input, ActivationType type) noexcept;
  IElementWiseLayer* addElementWise(ITensor& left, ITensor& right,
                                    ElementWiseOperation operation) noexcept;
  IUnaryLayer* addUnary(ITensor& input, UnaryOperation operation) noexcept;
  IScaleLayer* addScale(ITensor& input, ScaleMode mode, Weights shift, Weights scale,
                        Weights power) noexcept;
  IScaleLayer* addScaleNd(ITensor& input, ScaleMode mode, Weights shift, Weights scale,
                          Weights power, int32_t channelAxis) noexcept;
  ICastLayer* addCast(ITensor& input, DataType type) noexcept;
  IIdentityLayer* addIdentity(ITensor& input) noexcept;
  IParametricReLULayer* addParametricReLU(ITensor& input, ITensor& slopes) noexcept;
  ISelectLayer* addSelect(ITensor& condition, ITensor& ifTrue, ITensor& ifFalse) noexcept;

  IMatrixMultiplyLayer* addMatrixMultiply(ITensor& left, MatrixOperation onLeft, ITensor& right,
                                          MatrixOperation onRight) noexcept;
  IEinsumLayer* addEinsum(ITensor* const* inputs, int32_t count, const char* equation) noexcept;
  IReduceLayer* addReduce(ITensor& input, ReduceOperation operation, uint32_t axes,
                          bool keepsAxes) noexcept;
  ICumulativeLayer* addCumulative(ITensor& input, ITensor& axis, CumulativeOperation operation,
                                  bool exclusive, bool reverse) noexcept;
  ISoftMaxLayer* addSoftMax(ITensor& input) noexcept;
  IRaggedSoftMaxLayer* addRaggedSoftMax(ITensor& input, ITensor& lengths) noexcept;
  ILRNLayer* addLRN(ITensor& input, int64_t window, float alpha, float beta, float k) noexcept;
  /// With groups, the first has a scale and a bias for each group, and the second for each channel.
  INormalizationLayer* addNormalization(ITensor& input, ITensor& scale, ITensor& bias,
                                        uint32_t axes) noexcept;
  INormalizationLayer* addNormalizationV2(ITensor& input, ITensor& scale, ITensor& bias,
                                          uint32_t axes) noexcept;

  ITopKLayer* addTopK(ITensor& input, TopKOperation operation, int32_t k, uint32_t axes,
                      DataType indices = DataType::kINT32) noexcept;
  INonZeroLayer* addNonZero(ITensor& input, DataType indices = DataType::kINT32) noexcept;
  INMSLayer* addNMS(ITensor& boxes, ITensor& scores, ITensor& mostForClass,
                    DataType indices = DataType::kINT32) noexcept;
  IGatherLayer* addGather(ITensor& data, ITensor& indices, int32_t axis) noexcept;
  IGatherLayer* addGatherV2(ITensor& data, ITensor& indices, GatherMode mode) noexcept;
  IScatterLayer* addScatter(ITensor& data, ITensor& indices, ITensor& updates,
                            ScatterMode mode) noexcept;
  IOneHotLayer* addOneHot(ITensor& indices, ITensor& values, ITensor& depth, int32_t axis) noexcept;
  IReverseSequenceLayer* addReverseSequence(ITensor& input, ITensor& lengths) noexcept;

  IShuffleLayer* addShuffle(ITensor& input) noexcept;
  ISliceLayer* addSlice(ITensor& input, const Dims64& start, const Dims64& size,
                        const Dims64& stride) noexcept;
  IConcatenationLayer* addConcatenation(ITensor* const* inputs, int32_t count) noexcept;
  IPaddingLayer* addPaddingNd(ITensor& input, const Dims64& before, const Dims64& after) noexcept;
  IShapeLayer* addShape(ITensor& input) noexcept;
  ISqueezeLayer* addSqueeze(ITensor& input, ITensor& axes) noexcept;
  IUnsqueezeLayer* addUnsqueeze(ITensor& input, ITensor& axes) noexcept;
  IAssertionLayer* addAssertion(ITensor& condition, const char* message) noexcept;

  IResizeLayer* addResize(ITensor& input) noexcept;
  IGridSampleLayer* addGridSample(ITensor& input, ITensor& grid) noexcept;

  IConstantLayer* addConstant(const Dims64& dims, Weights weights) noexcept;
  IFillLayer* addFill(const Dims64& dims, FillOperation operation) noexcept;
  IFillLayer* addFill(const Dims64& dims, FillOperation operation, DataType type) noexcept;

  IQuantizeLayer* addQuantize(ITensor& input, ITensor& scale) noexcept;
  IQuantizeLayer* addQuantize(ITensor& input, ITensor& scale, DataType type) noexcept;
  IDequantizeLayer* addDequantize(ITensor& input, ITensor& scale) noexcept;
  IDequantizeLayer* addDequantize(ITensor& input, ITensor& scale, DataType type) noexcept;
  IDynamicQuantizeLayer* addDynamicQuantize(ITensor& input, int32_t axis, int32_t blockSize,
                                            DataType type, DataType scaleType) noexcept;
  IDynamicQuantizeLayer* addDynamicQuantizeV2(ITensor& input, const Dims64& block, DataType type,
                                              DataType scaleType) noexcept;

  ILoop* addLoop() noexcept;
  IIfConditional* addIfConditional() noexcept;

  IAttention* addAttention(ITensor& query, ITensor& key, ITensor& value,
                           AttentionNormalizationOp operation, bool causal) noexcept;
  IAttention* addAttentionV2(ITensor& query, ITensor& key, ITensor& value,
                             AttentionNormalizationOp operation, CausalMaskKind causal) noexcept;
  IRotaryEmbeddingLayer* addRotaryEmbedding(ITensor& input, ITensor& cosines, ITensor& sines,
                                            bool interleaved, int32_t rotated) noexcept;
  IKVCacheUpdateLayer* addKVCacheUpdate(ITensor& cache, ITensor& update, ITensor& starts,
                                        KVCacheMode mode) noexcept;
  IMoELayer* addMoE(ITensor& input, ITensor& experts, ITensor& scores) noexcept;

  IPluginV2Layer* addPluginV2(ITensor* const* inputs, int32_t count, IPluginV2& plugin) noexcept;
  IPluginV3Layer* addPluginV3(ITensor* const* inputs, int32_t count, ITensor* const* shapeInputs,
                              int32_t shapeCount, IPluginV3& plugin) noexcept;
  /// It fails, since an engine runs on one device.
  IDistCollectiveLayer* addDistCollective(ITensor& input, CollectiveOperation operation,
                                          ReduceOperation reduction, int64_t root, int64_t* group,
                                          int64_t groupSize) noexcept;

#if BURNISH_NVINFER_8
  IFullyConnectedLayer* addFullyConnected(ITensor& input, int32_t outputs, Weights kernel,
                                          Weights bias) noexcept;
  IRNNv2Layer* addRNNv2(ITensor& input, int32_t layers, int32_t hiddenSize, int32_t steps,
                        RNNOperation operation) noexcept;
  IConvolutionLayer* addConvolution(ITensor& input, int32_t outputMaps, DimsHW window,
                                    Weights kernel, Weights bias) noexcept {
    return addConvolutionNd(input, outputMaps, window, kernel, bias);
  }
  IDeconvolutionLayer* addDeconvolution(ITensor& input, int32_t outputMaps, DimsHW window,
                                        Weights kernel, Weights bias) noexcept {
    return addDeconvolutionNd(input, outputMaps, window, kernel, bias);
  }
  IPoolingLayer* addPooling(ITensor& input, PoolingType type, DimsHW window) noexcept {
    return addPoolingNd(input, type, window);
  }
  IPaddingLayer* addPadding(ITensor& input, DimsHW before, DimsHW after) noexcept {
    return addPaddingNd(input, before, after);
  }
  bool hasExplicitPrecision() const noexcept { return false; }
  void destroy() noexcept { delete this; }
#endif

 protected:
  INetworkDefinition() = default;
};

}  // namespace nvinfer1
