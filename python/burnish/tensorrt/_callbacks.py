"""The classes that a program derives from, to be called as engines are built, loaded and run.

An exception in a method stops that work, and is raised by the call that began it. One in a logger
is only printed.
"""

import sys
import time
from collections.abc import Sequence
from typing import NoReturn, TypeVar

from burnish.tensorrt import _bindings
from burnish.tensorrt._bindings import CalibrationAlgoType, ErrorCodeTRT, SeekPosition
from burnish.tensorrt._dims import Dims

__all__ = [
    "IErrorRecorder",
    "IGpuAllocator",
    "IGpuAsyncAllocator",
    "IInt8Calibrator",
    "IInt8EntropyCalibrator",
    "IInt8EntropyCalibrator2",
    "IInt8LegacyCalibrator",
    "IInt8MinMaxCalibrator",
    "ILogger",
    "IOutputAllocator",
    "IProfiler",
    "IProgressMonitor",
    "IStreamReader",
    "IStreamReaderV2",
    "IStreamWriter",
    "Logger",
    "Profiler",
]

_Self = TypeVar("_Self")


def _undefined(instance: object, method: str) -> NoReturn:
    raise NotImplementedError(f"{type(instance).__name__} must define {method}")


class ILogger:
    Severity = _bindings.Severity
    INTERNAL_ERROR = Severity.INTERNAL_ERROR
    ERROR = Severity.ERROR
    WARNING = Severity.WARNING
    INFO = Severity.INFO
    VERBOSE = Severity.VERBOSE

    def log(self, severity: _bindings.Severity, msg: str) -> None:
        _undefined(self, "log(severity, msg)")

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class Logger(ILogger):
    """Prints messages up to `min_severity`: errors and warnings to stderr, others to stdout."""

    def __init__(self, min_severity: _bindings.Severity = ILogger.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: _bindings.Severity, msg: str) -> None:
        if severity <= self.min_severity:
            line = f"[{time.strftime('%m/%d/%Y-%H:%M:%S')}] [{'FEWIV'[severity]}] {msg}"
            print(line, file=sys.stderr if severity <= self.WARNING else sys.stdout, flush=True)


class IErrorRecorder:
    """Only `report_error` is called. The logger hears of each error too, and at full length."""

    MAX_DESC_LENGTH = 127

    def report_error(self, val: ErrorCodeTRT, desc: str) -> bool:
        _undefined(self, "report_error(val, desc)")

    def num_errors(self) -> int:
        _undefined(self, "num_errors()")

    def get_error_code(self, error_idx: int) -> ErrorCodeTRT:
        _undefined(self, "get_error_code(error_idx)")

    def get_error_desc(self, error_idx: int) -> str:
        _undefined(self, "get_error_desc(error_idx)")

    def has_overflowed(self) -> bool:
        _undefined(self, "has_overflowed()")

    def clear(self) -> None:
        _undefined(self, "clear()")


class IProgressMonitor:
    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        pass

    def step_complete(self, phase_name: str, step: int) -> bool:
        """False stops the build."""
        return True

    def phase_finish(self, phase_name: str) -> None:
        pass


class IInt8Calibrator:
    """Subclass one of its kinds, and define `get_batch`."""

    def get_algorithm(self) -> CalibrationAlgoType:
        return CalibrationAlgoType.ENTROPY_CALIBRATION_2

    def get_batch_size(self) -> int:
        return 1

    def get_batch(self, names: list[str]) -> Sequence[int] | None:
        """An address for each input, which holds its opt shape; None at the end."""
        _undefined(self, "get_batch(names)")

    def read_calibration_cache(self) -> bytes | None:
        return None

    def write_calibration_cache(self, cache: memoryview) -> None:
        pass


class IInt8EntropyCalibrator2(IInt8Calibrator):
    pass


class IInt8EntropyCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> CalibrationAlgoType:
        return CalibrationAlgoType.ENTROPY_CALIBRATION


class IInt8MinMaxCalibrator(IInt8Calibrator):
    def get_algorithm(self) -> CalibrationAlgoType:
        return CalibrationAlgoType.MINMAX_CALIBRATION


class IInt8LegacyCalibrator(IInt8Calibrator):
    """It keeps the 99.99th percentile, whatever `get_quantile` says."""

    def get_algorithm(self) -> CalibrationAlgoType:
        return CalibrationAlgoType.LEGACY_CALIBRATION


class IStreamReader:
    def read(self, size: int) -> bytes:
        _undefined(self, "read(size)")


class IStreamReaderV2:
    def read(self, num_bytes: int, stream: int) -> bytes:
        _undefined(self, "read(num_bytes, stream)")

    def seek(self, offset: int, where: SeekPosition) -> bool:
        _undefined(self, "seek(offset, where)")


class IStreamWriter:
    def write(self, data: bytes) -> int:
        """Returns how many bytes it has taken."""
        _undefined(self, "write(data)")


class IGpuAllocator:
    """Define either way to allocate, and either way to deallocate."""

    def allocate(self, size: int, alignment: int, flags: int) -> int | None:
        _undefined(self, "allocate(size, alignment, flags)")

    def reallocate(self, address: int, alignment: int, new_size: int) -> int | None:
        return None

    def deallocate(self, memory: int) -> bool:
        _undefined(self, "deallocate(memory)")

    def allocate_async(self, size: int, alignment: int, flags: int, stream: int) -> int | None:
        return self.allocate(size, alignment, flags)

    def deallocate_async(self, memory: int, stream: int) -> bool:
        return self.deallocate(memory)


class IGpuAsyncAllocator(IGpuAllocator):
    pass


class IOutputAllocator:
    """Define `notify_shape`, and either way to reallocate."""

    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
        _undefined(self, "reallocate_output(tensor_name, memory, size, alignment)")

    def reallocate_output_async(
        self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> int:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    def notify_shape(self, tensor_name: str, shape: Dims) -> None:
        pass


class IProfiler:
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        _undefined(self, "report_layer_time(layer_name, ms)")


class Profiler(IProfiler):
    def report_layer_time(self, layer_name: str, ms: float) -> None:
        print(f"{layer_name}: {ms:g}ms")
