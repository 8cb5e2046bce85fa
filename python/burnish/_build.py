"""The two ways to an engine."""

import logging
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from burnish import _calibration, _log, _native, _tensors
from burnish._engine import Device, Engine, Inputs, ModelProto, Path, encode_path, encode_source
from burnish._error import Error
from burnish._files import check_spares

Shape = Sequence[int]
Profile = Mapping[str, Shape | tuple[Shape, Shape, Shape]]
Progress = Callable[[str, int, int], None]


def checked_device(device: Device | None) -> Device | None:
    if device is None or device in ("cpu", "reference"):
        return device
    if isinstance(device, int | np.integer) and 0 <= device < 2**31:
        return int(device)
    raise Error(f"{device!r} is not a device", 'give a GPU\'s number, "cpu" or "reference"')


def _shape_range(name: str, given: Any) -> list[list[int]]:
    try:
        is_range = len(given) == 3 and all(np.ndim(shape) == 1 for shape in given)
        shapes = given if is_range else [given] * 3
        return [[int(np.int64(operator.index(size))) for size in shape] for shape in shapes]
    except (TypeError, ValueError, OverflowError):
        cause = f"the shapes for {name!r} are {given!r}"
        raise Error(cause, "give one shape, or three: (min, opt, max)") from None


def shape_ranges(profile: Profile) -> dict[str, list[list[int]]]:
    if not isinstance(profile, Mapping):
        raise Error(f"{profile!r} is not a profile", "give a dict of shapes by input name")
    return {name: _shape_range(name, given) for name, given in profile.items()}


def _type_names(types: DTypeLike | Sequence[DTypeLike] | None) -> list[str]:
    if types is None:
        return []
    several: Sequence[Any] = types if isinstance(types, list | tuple) else [types]
    return [_tensors.type_name(each) for each in several]


def build(
    model: Path | bytes | ModelProto,
    *,
    fp16: bool = False,
    bf16: bool = False,
    tf32: bool = True,
    int8: bool = False,
    weight_bits: int = 0,
    sparse_weights: bool = False,
    calibration: Iterable[Inputs] | None = None,
    calibration_method: str = "percentile",
    calibration_tolerance: float | None = None,
    calibration_cache: Path | None = None,
    layer_precisions: Mapping[str, DTypeLike] | None = None,
    layer_output_types: Mapping[str, DTypeLike | Sequence[DTypeLike]] | None = None,
    shapes: Profile | None = None,
    more_profiles: Sequence[Profile] = (),
    outputs: Sequence[str] = (),
    input_types: DTypeLike | Sequence[DTypeLike] | None = None,
    output_types: DTypeLike | Sequence[DTypeLike] | None = None,
    input_formats: str | Sequence[str] = (),
    output_formats: str | Sequence[str] = (),
    workspace: int | None = None,
    optimization_level: int = 3,
    device: Device | None = None,
    timing_cache: Path | None = None,
    progress: Progress | None = None,
    logger: logging.Logger | None = None,
) -> Engine:
    """Compiles an ONNX model: a path, a file's contents, or an `onnx.ModelProto`.

    Args:
        fp16, bf16, tf32: Permit matrix work in these types on a GPU.
        int8: Quantize a model that has no Q/DQ nodes. With no scales, it stays in float.
        weight_bits: 8 or 4 quantizes the float weights of matrix products, with no calibration.
        sparse_weights: Permit sparse tensor cores for weights that have two zeros in every four.
        calibration: Sample inputs, each as for `Engine.run`, to find the int8 scales from.
        calibration_method: "percentile", "entropy" or "minmax".
        calibration_tolerance: The relative error that int8 may give the outputs on the samples,
            by default 0.07. The costliest layers stay in float to keep within it.
        calibration_cache: A file of scales: written if `calibration` is given, and otherwise read.
        layer_precisions, layer_output_types: By node name, which may have one `*`.
        shapes: By input name, one shape or (min, opt, max). Kernels are tuned at opt.
        more_profiles: Further `shapes`, for profiles 1 and up. They share the weights.
        outputs: Tensors of the main graph to give in place of the model's outputs.
        input_types, output_types: One type for every float tensor, or a list in the graph's order.
        input_formats, output_formats: Likewise, as "hwc" or "chw32". Arrays then have the shape of
            that format, and `shapes` stay the model's.
        workspace: The most scratch memory, in bytes, that one layer may use.
        optimization_level: From 0 (time nothing) to 5 (time five times as many as 3 does).
        device: A GPU's number, "cpu" or "reference". By default GPU 0 if usable, or else the CPU.
        timing_cache: A file of tactic choices, read if it exists and updated after the build.
        progress: Called with (phase, done, total). It may raise to stop the build.
        logger: Gets this engine's messages, now and as it runs, in place of the logger "burnish".
    """
    options = {k: v for k, v in locals().items() if k in _native.BuildOptions.names}
    source, is_path = encode_source(model)
    if workspace is not None and not 0 <= workspace < 2**63:
        raise Error(f"the workspace is {workspace} bytes", "give a size that is not negative")
    options.update(
        layer_precisions={k: _tensors.type_name(v) for k, v in (layer_precisions or {}).items()},
        layer_output_types={k: _type_names(v) for k, v in (layer_output_types or {}).items()},
        shapes=shape_ranges(shapes or {}),
        more_profiles=[shape_ranges(profile) for profile in more_profiles],
        outputs=[outputs] if isinstance(outputs, str) else outputs,
        input_types=_type_names(input_types),
        output_types=_type_names(output_types),
        input_formats=[input_formats] if isinstance(input_formats, str) else input_formats,
        output_formats=[output_formats] if isinstance(output_formats, str) else output_formats,
        workspace=None if workspace is None else int(workspace),
        timing_cache=encode_path(timing_cache or ""),
    )
    chosen, sink = checked_device(device), _log.sink_for(logger)

    def build_native(**changes: object) -> _native.Engine:
        changed = _native.BuildOptions(**options | changes)
        return _native.build(source, is_path, changed, chosen, progress, sink)

    if not int8 and (calibration is not None or calibration_cache is not None):
        raise Error("calibration has no effect without int8", "add int8=True")
    if calibration is None and calibration_tolerance is not None:
        raise Error("calibration_tolerance has no effect without samples", "give `calibration`")
    scales: dict[str, float] = {}
    if calibration is not None:
        feeds = [calibration] if isinstance(calibration, Mapping) else calibration
        method = _calibration.method_number(calibration_method)
        if calibration_cache is not None:
            sources = _native.model_files(source) if is_path else []
            check_spares(encode_path(calibration_cache), sources, "the model or its weights")
            check_spares(calibration_cache, filter(None, [timing_cache]), "the timing cache")
        scales = _calibration.find_scales(
            build_native, feeds, method, calibration_tolerance, progress
        )
        if calibration_cache is not None:
            _native.write_calibration_cache(encode_path(calibration_cache), scales, method)
    elif calibration_cache is not None:
        scales = _native.read_calibration_cache(encode_path(calibration_cache))
    return Engine(build_native(scales=scales), calibration_cache)


def load_plugins(path: Path) -> None:
    """Gives every later `build` and `load` the plugins in a library."""
    _native.load_plugins(encode_path(path))


def _is_contents(source: Any) -> bool:
    """Any buffer will do, such as an IHostMemory. Every engine holds a null byte, and no path."""
    if isinstance(source, bytes):
        return b"\0" in source
    try:
        return memoryview(source).contiguous
    except TypeError:
        return False


def load(
    path: Path | bytes | bytearray | memoryview,
    *,
    device: Device | None = None,
    allow_replan: bool = True,
    progress: Progress | None = None,
    logger: logging.Logger | None = None,
) -> Engine:
    """Opens a saved engine: a path, or a file's contents.

    One with no plan for `device` is planned again, with a warning, unless `allow_replan` is false.
    """
    how = checked_device(device), bool(allow_replan), progress, _log.sink_for(logger)
    source: Any = path
    opened = np.frombuffer(source, np.uint8) if _is_contents(source) else encode_path(source)
    return Engine(_native.load(opened, *how))
