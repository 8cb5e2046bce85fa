// burnish's stand-in for a header of TensorRT. It is not NVIDIA's, and holds none of their code.
//
// The layers that compute. docs/networks.md says where they depart from TensorRT's.
#pragma once

#include "layer.h"

namespace nvinfer1 {

// Windows

/// What convolutions, deconvolutions and pooling share. TensorRT has no such class.
class IWindowLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(Dims, StrideNd, Dims{})
  BURNISH_SETTING(Dims, PrePadding, Dims{})
  BURNISH_SETTING(Dims, PostPadding, Dims{})
  BURNISH_SETTING(PaddingMode, PaddingMode, PaddingMode::kEXPLICIT_ROUND_DOWN)
  void setPaddingNd(const Dims& padding) noexcept {
    setPrePadding(padding);
    setPostPadding(padding);
  }
  Dims getPaddingNd() const noexcept { return getPrePadding(); }
  BURNISH_SETTING_IN_2D(Stride)
  BURNISH_SETTING_IN_2D(Padding)
};

/// What convolutions and deconvolutions share. Inputs 1 and 2 may stand for empty weights.
class IFilterLayer : public IWindowLayer {
 public:
  using IWindowLayer::IWindowLayer;
  BURNISH_SETTING(int64_t, NbOutputMaps, 0)
  BURNISH_SETTING(int64_t, NbGroups, 1)
  BURNISH_SETTING(Dims, KernelSizeNd, Dims{})
  BURNISH_SETTING(Dims, DilationNd, Dims{})
  BURNISH_SETTING(Weights, KernelWeights, Weights{})
  BURNISH_SETTING(Weights, BiasWeights, Weights{})
  BURNISH_SETTING_IN_2D(KernelSize)
  BURNISH_SETTING_IN_2D(Dilation)
};

BURNISH_LAYER(IConvolutionLayer, IFilterLayer);
BURNISH_LAYER(IDeconvolutionLayer, IFilterLayer);

class IPoolingLayer : public IWindowLayer {
 public:
  using IWindowLayer::IWindowLayer;
  BURNISH_SETTING(PoolingType, PoolingType, PoolingType::kMAX)
  BURNISH_SETTING(Dims, WindowSizeNd, Dims{})
  BURNISH_SETTING(float, BlendFactor, 0)
  BURNISH_SETTING(bool, AverageCountExcludesPadding, true)
  BURNISH_SETTING_IN_2D(WindowSize)
};

// Elementwise work

class BURNISH_NVINFER_API IActivationLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(ActivationType, ActivationType, ActivationType::kRELU)
  BURNISH_SETTING(float, Alpha, usualParameter(0))
  BURNISH_SETTING(float, Beta, usualParameter(1))

 private:
  float usualParameter(int32_t index) const noexcept;
};

class IElementWiseLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(ElementWiseOperation, Operation, ElementWiseOperation::kSUM)
};

class IUnaryLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(UnaryOperation, Operation, UnaryOperation::kEXP)
};

class IScaleLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(ScaleMode, Mode, ScaleMode::kUNIFORM)
  BURNISH_SETTING(Weights, Shift, Weights{})
  BURNISH_SETTING(Weights, Scale, Weights{})
  BURNISH_SETTING(Weights, Power, Weights{})
  BURNISH_SETTING(int32_t, ChannelAxis, isSet("ChannelAxis") ? 0 : channelAxis())
};

class ICastLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(DataType, ToType, DataType::kFLOAT)
};

BURNISH_LAYER(IIdentityLayer, ILayer);
BURNISH_LAYER(IParametricReLULayer, ILayer);
BURNISH_LAYER(ISelectLayer, ILayer);

// Products and reductions

class IMatrixMultiplyLayer : public ILayer {
 public:
  using ILayer::ILayer;
  void setOperation(int32_t index, MatrixOperation operation) noexcept {
    if (accepts(index == 0 || index == 1, "operand's number")) set(key(index), operation);
  }
  MatrixOperation getOperation(int32_t index) const noexcept {
    return get(key(index), MatrixOperation::kNONE);
  }

 private:
  static const char* key(int32_t index) noexcept {
    return index == 0 ? "Operation0" : "Operation1";
  }
};

class IEinsumLayer : public ILayer {
 public:
  using ILayer::ILayer;
  bool setEquation(const char* equation) noexcept { return setText("Equation", equation); }
  const char* getEquation() const noexcept { return getText("Equation"); }
};

class IReduceLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(ReduceOperation, Operation, ReduceOperation::kSUM)
  BURNISH_SETTING(uint32_t, ReduceAxes, 0)
  BURNISH_SETTING(bool, KeepDimensions, false)
};

class ICumulativeLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_CHECKED_SETTING(CumulativeOperation, Operation, CumulativeOperation::kSUM,
                          value == CumulativeOperation::kSUM)
  BURNISH_SETTING(bool, Exclusive, false)
  BURNISH_SETTING(bool, Reverse, false)
};

class ISoftMaxLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(uint32_t, Axes, isSet("Axes") ? 0 : 1U << channelAxis())
};

BURNISH_LAYER(IRaggedSoftMaxLayer, ILayer);

class ILRNLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(int64_t, WindowSize, 1)
  BURNISH_SETTING(float, Alpha, 0)
  BURNISH_SETTING(float, Beta, 0)
  BURNISH_SETTING(float, K, 0)
};

class INormalizationLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(float, Epsilon, 1e-5F)
  BURNISH_SETTING(uint32_t, Axes, 0)
  BURNISH_SETTING(int64_t, NbGroups, 1)
  /// The statistics are in fp32 whatever this is.
  BURNISH_SETTING(DataType, ComputePrecision, DataType::kFLOAT)
  bool isV2() const noexcept { return isSet("V2"); }
};

// Selection

/// What the layers that give positions share.
class IIndexingLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_CHECKED_SETTING(DataType, IndicesType, DataType::kINT32,
                          value == DataType::kINT32 || value == DataType::kINT64)
};

class ITopKLayer : public IIndexingLayer {
 public:
  using IIndexingLayer::IIndexingLayer;
  BURNISH_SETTING(TopKOperation, Operation, TopKOperation::kMAX)
  BURNISH_SETTING_OR_INPUT(int32_t, K, 1, -1)
  BURNISH_SETTING(uint32_t, ReduceAxes, 0)
};

BURNISH_LAYER(INonZeroLayer, IIndexingLayer);

class INMSLayer : public IIndexingLayer {
 public:
  using IIndexingLayer::IIndexingLayer;
  BURNISH_SETTING(BoundingBoxFormat, BoundingBoxFormat, BoundingBoxFormat::kCORNER_PAIRS)
  BURNISH_SETTING(int32_t, TopKBoxLimit, 5000)
};

class IGatherLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(GatherMode, Mode, GatherMode::kDEFAULT)
  BURNISH_SETTING(int32_t, GatherAxis, 0)
  BURNISH_SETTING(int32_t, NbElementWiseDims, 0)
};

class IScatterLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(ScatterMode, Mode, ScatterMode::kELEMENT)
  BURNISH_SETTING(int32_t, Axis, 0)
};

class IOneHotLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(int32_t, Axis, 0)
};

class IReverseSequenceLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(int32_t, BatchAxis, 1)
  BURNISH_SETTING(int32_t, SequenceAxis, 0)
};

// Shapes

class IShuffleLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(Permutation, FirstTranspose, Permutation{{0, 1, 2, 3, 4, 5, 6, 7}})
  BURNISH_SETTING_OR_INPUT(Dims, ReshapeDimensions, 1, unknownDims())
  BURNISH_SETTING(Permutation, SecondTranspose, Permutation{{0, 1, 2, 3, 4, 5, 6, 7}})
  BURNISH_SETTING(bool, ZeroIsPlaceholder, true)
};

/// Input 4 is the value for SampleMode::kFILL.
class ISliceLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING_OR_INPUT(Dims, Start, 1, unknownDims())
  BURNISH_SETTING_OR_INPUT(Dims, Size, 2, unknownDims())
  BURNISH_SETTING_OR_INPUT(Dims, Stride, 3, unknownDims())
  BURNISH_SETTING_OR_INPUT(Dims, Axes, 5, unknownDims())
  BURNISH_SETTING(SampleMode, Mode, SampleMode::kSTRICT_BOUNDS)
};

class IConcatenationLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(int32_t, Axis, isSet("Axis") ? 0 : channelAxis())
};

class IPaddingLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(Dims, PrePaddingNd, Dims{})
  BURNISH_SETTING(Dims, PostPaddingNd, Dims{})
  BURNISH_SETTING_IN_2D(PrePadding)
  BURNISH_SETTING_IN_2D(PostPadding)
};

BURNISH_LAYER(IShapeLayer, ILayer);
BURNISH_LAYER(ISqueezeLayer, ILayer);
BURNISH_LAYER(IUnsqueezeLayer, ILayer);

class IAssertionLayer : public ILayer {
 public:
  using ILayer::ILayer;
  void setMessage(const char* message) noexcept { setText("Message", message); }
  const char* getMessage() const noexcept { return getText("Message"); }
};

// Sampling

/// Of the output's sizes and the scales, the one that was set last counts.
class BURNISH_NVINFER_API IResizeLayer : public ILayer {
 public:
  using ILayer::ILayer;
  void setOutputDimensions(const Dims64& dims) noexcept;
  Dims getOutputDimensions() const noexcept { return get("OutputDimensions", unknownDims()); }
  void setScales(const float* scales, int32_t count) noexcept;
  /// Returns how many there are, or -1. They are copied only if that is `count`.
  int32_t getScales(int32_t count, float* scales) const noexcept;
  BURNISH_SETTING(InterpolationMode, ResizeMode, InterpolationMode::kNEAREST)
  BURNISH_SETTING(ResizeCoordinateTransformation, CoordinateTransformation,
                  ResizeCoordinateTransformation::kASYMMETRIC)
  BURNISH_SETTING(ResizeSelector, SelectorForSinglePixel, ResizeSelector::kFORMULA)
  BURNISH_SETTING(ResizeRoundMode, NearestRounding, ResizeRoundMode::kFLOOR)
  BURNISH_SETTING(float, CubicCoeff, -0.75F)
  BURNISH_SETTING(bool, ExcludeOutside, false)
#if BURNISH_NVINFER_8
  void setAlignCorners(const bool& aligns) noexcept {
    setCoordinateTransformation(aligns ? ResizeCoordinateTransformation::kALIGN_CORNERS
                                       : ResizeCoordinateTransformation::kASYMMETRIC);
  }
  bool getAlignCorners() const noexcept {
    return getCoordinateTransformation() == ResizeCoordinateTransformation::kALIGN_CORNERS;
  }
#endif
};

class IGridSampleLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(InterpolationMode, InterpolationMode, InterpolationMode::kLINEAR)
  BURNISH_SETTING(bool, AlignCorners, false)
  BURNISH_CHECKED_SETTING(SampleMode, SampleMode, SampleMode::kFILL,
                          value >= SampleMode::kCLAMP && value <= SampleMode::kREFLECT)
};

// Sources

class IConstantLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(Weights, Weights, Weights{})
  BURNISH_SETTING(Dims, Dimensions, Dims{})
};

class BURNISH_NVINFER_API IFillLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING_OR_INPUT(Dims, Dimensions, 0, unknownDims())
  BURNISH_SETTING(FillOperation, Operation, FillOperation::kLINSPACE)
  BURNISH_SETTING(DataType, ToType, DataType::kFLOAT)
  void setAlpha(double alpha) noexcept;
  void setBeta(double beta) noexcept;
  void setAlphaInt64(int64_t alpha) noexcept;
  void setBetaInt64(int64_t beta) noexcept;
  double getAlpha() const noexcept;
  double getBeta() const noexcept;
  int64_t getAlphaInt64() const noexcept;
  int64_t getBetaInt64() const noexcept;
  bool isAlphaBetaInt64() const noexcept;
};

// Quantization

/// What IQuantizeLayer and IDequantizeLayer share. Input 2 is the zero point.
class IScalingLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(int32_t, Axis, -1)
  BURNISH_CHECKED_SETTING(Dims, BlockShape, Dims{}, value.nbDims >= 0)
  BURNISH_SETTING(DataType, ToType,
                  getType() == LayerType::kQUANTIZE ? DataType::kINT8 : DataType::kFLOAT)
};

BURNISH_LAYER(IQuantizeLayer, IScalingLayer);
BURNISH_LAYER(IDequantizeLayer, IScalingLayer);

/// Input 1 is the scale of the scales.
class IDynamicQuantizeLayer : public ILayer {
 public:
  using ILayer::ILayer;
  BURNISH_SETTING(DataType, ToType, DataType::kFP4)
  BURNISH_SETTING(DataType, ScaleType, DataType::kFP8)
  BURNISH_SETTING(int32_t, Axis, -1)
  BURNISH_SETTING(int32_t, BlockSize, 16)
  BURNISH_SETTING(Dims, BlockShape, Dims{})
};

// Others

class IPluginV2;
class IPluginV3;

class BURNISH_NVINFER_API IPluginV2Layer : public ILayer {
 public:
  using ILayer::ILayer;
  IPluginV2& getPlugin() noexcept;
};

class BURNISH_NVINFER_API IPluginV3Layer : public ILayer {
 public:
  using ILayer::ILayer;
  IPluginV3& getPlugin() noexcept;
};

/// None can be made.
BURNISH_LAYER(IDistCollectiveLayer, ILayer);

}  // namespace nvinfer1
