"""A plugin's attributes as fields, by their annotations."""

import typing
from typing import Any

import numpy as np

from burnish.tensorrt._bindings import PluginFieldType
from burnish.tensorrt._plugins import PluginField

_SCALARS: dict[Any, Any] = {int: np.int64, float: np.float64, bool: np.bool_}
_TEXTS: dict[Any, PluginFieldType] = {str: PluginFieldType.CHAR, bytes: PluginFieldType.UNKNOWN}


def _dtype(annotation: Any) -> np.dtype[Any]:
    element = _SCALARS.get(annotation)
    # NDArray[T] stands for ndarray[shape, dtype[T]], which only some releases of NumPy spell out.
    if getattr(typing.get_origin(annotation), "__name__", None) in ("ndarray", "NDArray"):
        element = annotation
        while typing.get_args(element):
            element = typing.get_args(element)[-1]
    if element is None:
        raise TypeError(
            f"an attribute cannot be {annotation}: use int, float, bool, str, bytes or NDArray[T]"
        )
    dtype: np.dtype[Any] = np.dtype(element)
    return dtype


def to_field(name: str, annotation: Any, value: Any = None) -> PluginField:
    """With no value, it only declares the attribute."""
    if annotation in _TEXTS:
        return PluginField(name, value, _TEXTS[annotation])
    dtype = _dtype(annotation)
    kind = PluginFieldType.INT8 if dtype.kind == "b" else PluginFieldType[dtype.name.upper()]
    as_floats = value is not None and dtype.kind == "f"
    return PluginField(name, np.asarray(value, dtype) if as_floats else value, kind)


def from_field(annotation: Any, field: PluginField) -> Any:
    data = np.asarray(field.data)
    if annotation in _TEXTS:
        return data.tobytes() if annotation is bytes else data.tobytes().rstrip(b"\0").decode()
    numbers = data.astype(_dtype(annotation))
    return numbers.item() if annotation in _SCALARS else numbers
