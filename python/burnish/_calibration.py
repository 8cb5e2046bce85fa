"""Finding int8 scales from sample inputs."""

import math
import os
import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from burnish._engine import Engine, Inputs, Path, encode_path
from burnish._error import Error

_STEPS = 127
_BINS = 2048
_PERCENTILE = 99.99

Histogram = NDArray[np.float64]


def _percentile_bins(counts: Histogram) -> int:
    return int(np.searchsorted(counts.cumsum(), counts.sum() * _PERCENTILE / 100)) + 1


def _divergence(counts: Histogram, bins: int) -> float:
    """What is lost, in nats, by clipping to the first `bins` and merging them into int8's steps."""
    clipped = counts[:bins].copy()
    clipped[-1] += counts[bins:].sum()
    step = np.arange(bins) * (_STEPS + 1) // bins
    used = clipped > 0
    share = np.bincount(step, counts[:bins]) / np.maximum(np.bincount(step, used), 1)
    merged = share[step][used]
    if not merged.all():
        return math.inf
    exact = clipped[used] / clipped.sum()
    return float(np.sum(exact * np.log(exact * counts.sum() / merged)))


def _entropy_bins(counts: Histogram) -> int:
    # The spike of values near zero, as after a ReLU, would outweigh the shape of all the rest.
    smoothed = np.concatenate([counts[1:2], counts[1:]])
    return min(range(_BINS, _STEPS, -8), key=lambda bins: _divergence(smoothed, bins))


# By method: TensorRT's name for it, and how many bins of a histogram of magnitudes it keeps.
_METHODS: dict[str, tuple[str, Callable[[Histogram], int] | None]] = {
    "minmax": ("MinMaxCalibration", None),
    "entropy": ("EntropyCalibration2", _entropy_bins),
    "percentile": ("LegacyCalibration", _percentile_bins),
}


def check_request(feeds: Sequence[Inputs], method: str) -> None:
    if not feeds:
        raise Error("there are no inputs to calibrate on", "give a list of dicts of arrays")
    if method not in _METHODS:
        raise Error(f"{method!r} is not a way to calibrate", f"choose from {', '.join(_METHODS)}")


def _magnitudes(engine: Engine, feed: Inputs) -> dict[str, NDArray[Any]]:
    return {name: np.abs(value, out=value) for name, value in engine.run(feed).items()}


def find_scales(engine: Engine, feeds: Sequence[Inputs], method: str) -> dict[str, float]:
    """A scale for each output of an engine that was built for calibrating."""
    limits = {info.name: 0.0 for info in engine.outputs}
    for number, feed in enumerate(feeds):
        for name, values in _magnitudes(engine, feed).items():
            largest = float(values.max(initial=0))
            if not math.isfinite(largest):
                cause = f"calibration input {number} makes {name!r} reach {largest}"
                raise Error(cause, "calibrate on data that the model computes finite values for")
            limits[name] = max(limits[name], largest)

    choose = _METHODS[method][1]
    if choose is not None:
        counts = {name: np.zeros(_BINS) for name, limit in limits.items() if limit > 0}
        for feed in feeds:
            magnitudes = _magnitudes(engine, feed)
            for name, histogram in counts.items():
                histogram += np.histogram(magnitudes[name], _BINS, (0, limits[name]))[0]
        for name, histogram in counts.items():
            limits[name] *= choose(histogram) / _BINS
    return {name: limit / _STEPS for name, limit in limits.items()}


def write_cache(path: Path, scales: Mapping[str, float], method: str) -> None:
    """Writes TensorRT's calibration cache."""
    lines = [f"TRT-101600-{_METHODS[method][0]}"]
    lines += [f"{name}: {np.float32(scale).view(np.uint32):x}" for name, scale in scales.items()]
    target = pathlib.Path(os.fsdecode(encode_path(path)))
    draft = pathlib.Path(f"{target}.{os.getpid()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        cause = f"the calibration cache {str(target)!r} cannot be written: {error.strerror}"
        raise Error(cause, "choose another path") from None
