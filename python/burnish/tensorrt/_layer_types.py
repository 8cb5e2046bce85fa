"""The kind of TensorRT layer that stands for each ONNX operator."""

from burnish.tensorrt._enums import _Numbered


class LayerType(_Numbered):
    CONVOLUTION = 0
    CAST = 1
    ACTIVATION = 2
    POOLING = 3
    LRN = 4
    SCALE = 5
    SOFTMAX = 6
    DECONVOLUTION = 7
    CONCATENATION = 8
    ELEMENTWISE = 9
    PLUGIN = 10
    UNARY = 11
    PADDING = 12
    SHUFFLE = 13
    REDUCE = 14
    TOPK = 15
    GATHER = 16
    MATRIX_MULTIPLY = 17
    RAGGED_SOFTMAX = 18
    CONSTANT = 19
    IDENTITY = 20
    PLUGIN_V2 = 21
    SLICE = 22
    SHAPE = 23
    PARAMETRIC_RELU = 24
    RESIZE = 25
    TRIP_LIMIT = 26
    RECURRENCE = 27
    ITERATOR = 28
    LOOP_OUTPUT = 29
    SELECT = 30
    FILL = 31
    QUANTIZE = 32
    DEQUANTIZE = 33
    CONDITION = 34
    CONDITIONAL_INPUT = 35
    CONDITIONAL_OUTPUT = 36
    SCATTER = 37
    EINSUM = 38
    ASSERTION = 39
    ONE_HOT = 40
    NON_ZERO = 41
    GRID_SAMPLE = 42
    NMS = 43
    REVERSE_SEQUENCE = 44
    NORMALIZATION = 45
    PLUGIN_V3 = 46
    SQUEEZE = 47
    UNSQUEEZE = 48
    CUMULATIVE = 49


_OPERATORS = {
    LayerType.CONVOLUTION: "Conv",
    LayerType.CAST: "Cast CastLike",
    LayerType.ACTIVATION: "Celu Clip Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu "
    "Sigmoid Softplus Softsign Tanh ThresholdedRelu",
    LayerType.POOLING: "AveragePool LpPool MaxPool",
    LayerType.LRN: "LRN",
    LayerType.SCALE: "BatchNormalization",
    LayerType.SOFTMAX: "LogSoftmax Softmax",
    LayerType.DECONVOLUTION: "ConvTranspose",
    LayerType.CONCATENATION: "Concat",
    LayerType.ELEMENTWISE: "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min "
    "Mod Mul Or Pow Sub Sum Xor",
    LayerType.UNARY: "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsInf IsNaN "
    "Log Neg Not Reciprocal Round Sign Sin Sinh Sqrt Tan",
    LayerType.SHUFFLE: "DepthToSpace Flatten Reshape SpaceToDepth Transpose",
    LayerType.REDUCE: "GlobalAveragePool GlobalLpPool GlobalMaxPool ReduceL1 ReduceL2 ReduceLogSum "
    "ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare",
    LayerType.TOPK: "ArgMax ArgMin TopK",
    LayerType.GATHER: "Gather GatherElements GatherND",
    LayerType.MATRIX_MULTIPLY: "Gemm MatMul",
    LayerType.CONSTANT: "Constant",
    LayerType.IDENTITY: "Dropout Identity",
    LayerType.SLICE: "Expand Pad Slice Split Tile",
    LayerType.SHAPE: "Shape Size",
    LayerType.PARAMETRIC_RELU: "PRelu",
    LayerType.RESIZE: "Resize Upsample",
    LayerType.LOOP_OUTPUT: "GRU LSTM Loop RNN Scan",
    LayerType.SELECT: "Trilu Where",
    LayerType.FILL: "ConstantOfShape RandomNormal RandomNormalLike RandomUniform RandomUniformLike "
    "Range",
    LayerType.QUANTIZE: "DynamicQuantizeLinear QuantizeLinear TRT_FP8QuantizeLinear "
    "TRT_INT4QuantizeLinear",
    LayerType.DEQUANTIZE: "DequantizeLinear TRT_FP8DequantizeLinear TRT_INT4DequantizeLinear",
    LayerType.CONDITIONAL_OUTPUT: "If",
    LayerType.SCATTER: "Scatter ScatterElements ScatterND",
    LayerType.EINSUM: "Einsum",
    LayerType.ONE_HOT: "OneHot",
    LayerType.NON_ZERO: "NonZero",
    LayerType.GRID_SAMPLE: "GridSample",
    LayerType.NMS: "NonMaxSuppression",
    LayerType.REVERSE_SEQUENCE: "ReverseSequence",
    LayerType.NORMALIZATION: "GroupNormalization InstanceNormalization LayerNormalization "
    "RMSNormalization",
    LayerType.SQUEEZE: "Squeeze",
    LayerType.UNSQUEEZE: "Unsqueeze",
    LayerType.CUMULATIVE: "CumSum",
}
_TYPES = {operator: kind for kind, names in _OPERATORS.items() for operator in names.split()}


def layer_type_of(operator: str) -> LayerType:
    return _TYPES.get(operator, LayerType.PLUGIN_V3)
