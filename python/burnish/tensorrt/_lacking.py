"""Classes of features that burnish lacks, so that a module which names one can be imported.

Nothing makes or takes them: the methods that would are absent.
"""

import enum

__all__ = [
    "IAlgorithm",
    "IAlgorithmContext",
    "IAlgorithmIOInfo",
    "IAlgorithmSelector",
    "IAlgorithmVariant",
    "IDebugListener",
    "IPluginCreatorV3Quick",
    "IPluginV3QuickAOTBuild",
    "IPluginV3QuickBuild",
    "IPluginV3QuickCore",
    "IPluginV3QuickRuntime",
    "ISymExpr",
    "ISymExprs",
    "KernelLaunchParams",
    "PluginArgDataType",
    "PluginArgType",
    "QuickPluginCreationRequest",
    "TimingCacheKey",
    "TimingCacheValue",
]


class IAlgorithm:
    pass


class IAlgorithmContext:
    pass


class IAlgorithmIOInfo:
    pass


class IAlgorithmSelector:
    pass


class IAlgorithmVariant:
    pass


class IDebugListener:
    pass


class IPluginCreatorV3Quick:
    pass


class IPluginV3QuickAOTBuild:
    pass


class IPluginV3QuickBuild:
    pass


class IPluginV3QuickCore:
    pass


class IPluginV3QuickRuntime:
    pass


class ISymExpr:
    pass


class ISymExprs:
    pass


class KernelLaunchParams:
    pass


class PluginArgDataType(enum.Enum):
    INT8 = 0
    INT16 = 1
    INT32 = 2


class PluginArgType(enum.Enum):
    INT = 0


class QuickPluginCreationRequest(enum.Enum):
    UNKNOWN = 0
    PREFER_JIT = 1
    PREFER_AOT = 2
    STRICT_JIT = 3
    STRICT_AOT = 4


class TimingCacheKey:
    pass


class TimingCacheValue:
    pass
