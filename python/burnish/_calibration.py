"""Finding int8 scales from sample inputs."""

import os
import pathlib
from collections.abc import Sequence

from burnish import _native
from burnish._engine import Engine, Inputs, Path, encode_path
from burnish._error import Error
from burnish._tensors import DEFAULT_STREAM

# In the order of burnish::CalibrationMethod.
METHODS = ("minmax", "entropy", "percentile")


def check_request(feeds: Sequence[Inputs], method: str) -> None:
    if not feeds:
        raise Error("there are no inputs to calibrate on", "give a list of dicts of arrays")
    if method not in METHODS:
        raise Error(f"{method!r} is not a way to calibrate", f"choose from {', '.join(METHODS)}")


def find_scales(engine: Engine, feeds: Sequence[Inputs], method: str) -> dict[str, float]:
    """A scale for each output of an engine that was built for calibrating."""
    batches = (engine._batch(feed, DEFAULT_STREAM) for feed in feeds)
    return _native.calibrate(engine._native, lambda: next(batches, None), METHODS.index(method))


def write_cache(path: Path, scales: dict[str, float], method: str) -> None:
    """Writes TensorRT's calibration cache."""
    target = pathlib.Path(os.fsdecode(encode_path(path)))
    draft = pathlib.Path(f"{target}.{os.getpid()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(_native.format_calibration_cache(scales, METHODS.index(method)))
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        cause = f"the calibration cache {str(target)!r} cannot be written: {error.strerror}"
        raise Error(cause, "choose another path") from None
