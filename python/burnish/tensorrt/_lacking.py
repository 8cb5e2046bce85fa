"""Classes of features that burnish lacks, so that a module which names one can be imported.

Nothing makes or takes them: the methods that would are absent.
"""

__all__ = [
    "IAlgorithm",
    "IAlgorithmContext",
    "IAlgorithmIOInfo",
    "IAlgorithmSelector",
    "IAlgorithmVariant",
    "IDebugListener",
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


class TimingCacheKey:
    pass


class TimingCacheValue:
    pass
