"""The enumerations, with the numbers of TensorRT 10.16."""

import enum


class _Numbered(enum.Enum):
    """It converts to an integer, but equals none: callers look up mixed kinds in one dict."""

    def __index__(self) -> int:
        return int(self.value)


class DataType(_Numbered):
    FLOAT = 0
    HALF = 1
    INT8 = 2
    INT32 = 3
    BOOL = 4
    UINT8 = 5
    FP8 = 6
    BF16 = 7
    INT64 = 8
    INT4 = 9
    FP4 = 10

    @property
    def itemsize(self) -> float:
        return (4, 2, 1, 4, 1, 1, 1, 2, 8, 0.5, 0.5)[self]


class BuilderFlag(_Numbered):
    FP16 = 0
    INT8 = 1
    DEBUG = 2
    GPU_FALLBACK = 3
    REFIT = 4
    DISABLE_TIMING_CACHE = 5
    TF32 = 6
    SPARSE_WEIGHTS = 7
    SAFETY_SCOPE = 8
    OBEY_PRECISION_CONSTRAINTS = 9
    PREFER_PRECISION_CONSTRAINTS = 10
    DIRECT_IO = 11
    REJECT_EMPTY_ALGORITHMS = 12
    VERSION_COMPATIBLE = 13
    EXCLUDE_LEAN_RUNTIME = 14
    FP8 = 15
    ERROR_ON_TIMING_CACHE_MISS = 16
    BF16 = 17
    DISABLE_COMPILATION_CACHE = 18
    STRIP_PLAN = 19
    REFIT_IDENTICAL = 20
    WEIGHT_STREAMING = 21
    INT4 = 22


class NetworkDefinitionCreationFlag(_Numbered):
    EXPLICIT_BATCH = 0
    STRONGLY_TYPED = 1


class OnnxParserFlag(_Numbered):
    NATIVE_INSTANCENORM = 0


class ErrorCode(_Numbered):
    SUCCESS = 0
    INTERNAL_ERROR = 1
    MEM_ALLOC_FAILED = 2
    MODEL_DESERIALIZE_FAILED = 3
    INVALID_VALUE = 4
    INVALID_GRAPH = 5
    INVALID_NODE = 6
    UNSUPPORTED_GRAPH = 7
    UNSUPPORTED_NODE = 8


class TensorIOMode(_Numbered):
    NONE = 0
    INPUT = 1
    OUTPUT = 2


class TensorLocation(_Numbered):
    DEVICE = 0
    HOST = 1


class TensorFormat(_Numbered):
    """Engines take and give only LINEAR."""

    LINEAR = 0
    CHW2 = 1
    HWC8 = 2
    CHW4 = 3
    CHW16 = 4
    CHW32 = 5
    DHWC8 = 6
    CDHW32 = 7
    HWC = 8


class DeviceType(_Numbered):
    GPU = 0
    DLA = 1


class MemoryPoolType(_Numbered):
    WORKSPACE = 0


class ProfilingVerbosity(_Numbered):
    LAYER_NAMES_ONLY = 0
    NONE = 1
    DETAILED = 2


class LayerInformationFormat(_Numbered):
    ONELINE = 0
    JSON = 1


class ExecutionContextAllocationStrategy(_Numbered):
    STATIC = 0
    ON_PROFILE_CHANGE = 1
    USER_MANAGED = 2


class CalibrationAlgoType(_Numbered):
    LEGACY_CALIBRATION = 0
    ENTROPY_CALIBRATION = 1
    ENTROPY_CALIBRATION_2 = 2
    MINMAX_CALIBRATION = 3


class TacticSource(_Numbered):
    CUBLAS = 0
    CUBLAS_LT = 1
    CUDNN = 2
    EDGE_MASK_CONVOLUTIONS = 3
    JIT_CONVOLUTIONS = 4


class PreviewFeature(_Numbered):
    PROFILE_SHARING_0806 = 0


class HardwareCompatibilityLevel(_Numbered):
    NONE = 0
    AMPERE_PLUS = 1
    SAME_COMPUTE_CAPABILITY = 2
