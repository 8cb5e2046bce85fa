"""What plugins in Python derive from, and the values that they are given.

A V3 plugin derives from four of these at once, which bound classes would not allow.
"""

from __future__ import annotations

import abc
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from burnish.tensorrt import _bindings
from burnish.tensorrt._bindings import (
    DataType,
    DynamicPluginTensorDesc,
    IDimensionExpr,
    IExprBuilder,
    IPluginResourceContext,
    PluginCapabilityType,
    PluginFieldType,
    PluginTensorDesc,
    TensorRTPhase,
)

__all__ = [
    "DimsExprs",
    "IPluginCapability",
    "IPluginCreator",
    "IPluginCreatorInterface",
    "IPluginCreatorV3One",
    "IPluginResource",
    "IPluginV2",
    "IPluginV2DynamicExt",
    "IPluginV2DynamicExtBase",
    "IPluginV2Ext",
    "IPluginV3",
    "IPluginV3OneBuild",
    "IPluginV3OneBuildV2",
    "IPluginV3OneCore",
    "IPluginV3OneRuntime",
    "PluginField",
    "PluginFieldCollection",
    "PluginFieldCollection_",
]

_NUMBERS: dict[PluginFieldType, np.dtype[Any]] = {
    PluginFieldType[name.upper()]: np.dtype(name)
    for name in ("float16", "float32", "float64", "int8", "int16", "int32", "int64")
}
_ELEMENTS: dict[PluginFieldType, np.dtype[Any]] = {
    **_NUMBERS,
    PluginFieldType.CHAR: np.dtype(np.int8),
    PluginFieldType.BF16: np.dtype(np.uint16),
    PluginFieldType.DIMS: np.dtype([("rank", np.int32), ("sizes", np.int64, 8)], align=True),
}


def _elements(name: str, data: Any, kind: PluginFieldType) -> npt.NDArray[Any]:
    dtype = _ELEMENTS.get(kind, np.dtype(np.uint8))
    if isinstance(data, str):
        data = data.encode()
    if isinstance(data, bytes | bytearray):
        return np.frombuffer(data, dtype).copy()
    given = np.asarray(data).ravel()
    if given.dtype.kind == "U":
        given = np.char.encode(given)
    if kind not in _NUMBERS:
        return np.frombuffer(given.tobytes(), dtype).copy()
    # TensorRT would read the same bits as the other type.
    if (given.dtype.kind == "f") != (dtype.kind == "f") and given.any():
        raise TypeError(f"the field {name!r} is {kind.name}, but its data is {given.dtype}")
    converted = given.astype(dtype)
    if dtype.kind == "i" and not np.array_equal(converted, given):
        raise OverflowError(f"the data of the field {name!r} does not fit in {kind.name}")
    return converted


class PluginField:
    """A named array. Its numbers are converted to `type`, which an array may also imply."""

    def __init__(
        self, name: str = "", data: Any = None, type: PluginFieldType = PluginFieldType.UNKNOWN
    ) -> None:
        if type == PluginFieldType.UNKNOWN and isinstance(data, np.ndarray | np.generic):
            type = next((kind for kind, own in _NUMBERS.items() if own == data.dtype), type)
        self.name = name
        self.type = type
        self._given = data
        _ = self.data

    @property
    def data(self) -> npt.NDArray[Any] | None:
        return None if self._given is None else _elements(self.name, self._given, self.type)

    @data.setter
    def data(self, data: Any) -> None:
        self._given = data

    @property
    def size(self) -> int:
        data = self.data
        packed = self.type in (PluginFieldType.INT4, PluginFieldType.FP4)
        return 0 if data is None else data.size * (2 if packed else 1)


class PluginFieldCollection(list[PluginField]):
    pass


PluginFieldCollection_ = PluginFieldCollection


class DimsExprs(list[IDimensionExpr | None]):
    """A copy of a shape, or as many sizes, yet to be set, as an integer says."""

    def __init__(self, sizes: int | Iterable[IDimensionExpr | None] = 0) -> None:
        super().__init__([None] * sizes if isinstance(sizes, int) else sizes)


def _missing(owner: object, method: str) -> NotImplementedError:
    return NotImplementedError(f"{type(owner).__name__} must define {method}")


class _Interface(metaclass=abc.ABCMeta):  # noqa: B024
    """Plugins and creators that are written in C++ count as instances too."""


class IPluginV2(_Interface):
    plugin_type = ""
    plugin_version = ""
    plugin_namespace = ""
    num_outputs = 0


class IPluginV2Ext(IPluginV2):
    pass


class IPluginV2DynamicExtBase(IPluginV2Ext):
    pass


class IPluginV2DynamicExt(IPluginV2DynamicExtBase):
    def get_output_datatype(self, index: int, input_types: list[DataType]) -> DataType:
        raise _missing(self, "get_output_datatype")

    def get_output_dimensions(
        self, output_index: int, inputs: list[DimsExprs], expr_builder: IExprBuilder
    ) -> DimsExprs:
        raise _missing(self, "get_output_dimensions")

    def supports_format_combination(
        self, pos: int, in_out: list[PluginTensorDesc], num_inputs: int
    ) -> bool:
        raise _missing(self, "supports_format_combination")

    def configure_plugin(
        self, inputs: list[DynamicPluginTensorDesc], outputs: list[DynamicPluginTensorDesc]
    ) -> None:
        pass

    def get_workspace_size(
        self, inputs: list[PluginTensorDesc], outputs: list[PluginTensorDesc]
    ) -> int:
        return 0

    def initialize(self) -> int | None:
        return 0

    def enqueue(
        self,
        input_desc: list[PluginTensorDesc],
        output_desc: list[PluginTensorDesc],
        inputs: list[int],
        outputs: list[int],
        workspace: int,
        stream: int,
    ) -> None:
        raise _missing(self, "enqueue")

    def terminate(self) -> None:
        pass

    def serialize(self) -> bytes | str:
        raise _missing(self, "serialize")

    def clone(self) -> IPluginV2DynamicExt:
        raise _missing(self, "clone")

    def destroy(self) -> None:
        pass


class IPluginCapability(_Interface):
    pass


class IPluginV3(_Interface):
    def get_capability_interface(self, type: PluginCapabilityType) -> IPluginCapability | None:
        raise _missing(self, "get_capability_interface")

    def clone(self) -> IPluginV3:
        raise _missing(self, "clone")

    def destroy(self) -> None:
        pass


class IPluginV3OneCore(IPluginCapability):
    plugin_name = ""
    plugin_version = ""
    plugin_namespace = ""


class IPluginV3OneBuild(IPluginCapability):
    DEFAULT_FORMAT_COMBINATION_LIMIT = 100

    num_outputs = 0
    format_combination_limit = DEFAULT_FORMAT_COMBINATION_LIMIT
    metadata_string: str | None = None
    timing_cache_id: str | None = None

    def get_output_data_types(self, input_types: list[DataType]) -> Sequence[DataType]:
        raise _missing(self, "get_output_data_types")

    def get_output_shapes(
        self, inputs: list[DimsExprs], shape_inputs: list[DimsExprs], expr_builder: IExprBuilder
    ) -> Sequence[DimsExprs]:
        raise _missing(self, "get_output_shapes")

    def supports_format_combination(
        self, pos: int, in_out: list[DynamicPluginTensorDesc], num_inputs: int
    ) -> bool:
        raise _missing(self, "supports_format_combination")

    def configure_plugin(
        self, inputs: list[DynamicPluginTensorDesc], outputs: list[DynamicPluginTensorDesc]
    ) -> None:
        pass

    def get_workspace_size(
        self, inputs: list[DynamicPluginTensorDesc], outputs: list[DynamicPluginTensorDesc]
    ) -> int:
        return 0

    def get_valid_tactics(self) -> Sequence[int]:
        """The first is the one that runs."""
        return []


class IPluginV3OneBuildV2(IPluginV3OneBuild):
    def get_aliased_input(self, output_index: int) -> int:
        return -1


class IPluginV3OneRuntime(IPluginCapability):
    def get_fields_to_serialize(self) -> Iterable[PluginField]:
        raise _missing(self, "get_fields_to_serialize")

    def attach_to_context(self, resource_context: IPluginResourceContext) -> IPluginV3:
        raise _missing(self, "attach_to_context")

    def set_tactic(self, tactic: int) -> None:
        pass

    def on_shape_change(
        self, inputs: list[PluginTensorDesc], outputs: list[PluginTensorDesc]
    ) -> None:
        pass

    def enqueue(
        self,
        input_desc: list[PluginTensorDesc],
        output_desc: list[PluginTensorDesc],
        inputs: list[int],
        outputs: list[int],
        workspace: int,
        stream: int,
    ) -> None:
        raise _missing(self, "enqueue")


class IPluginCreatorInterface(_Interface):
    name = ""
    plugin_version = ""
    plugin_namespace = ""
    field_names: Sequence[PluginField] = ()


class IPluginCreator(IPluginCreatorInterface):
    def create_plugin(self, name: str, field_collection: PluginFieldCollection) -> IPluginV2:
        raise _missing(self, "create_plugin")

    def deserialize_plugin(self, name: str, serialized_plugin: bytes) -> IPluginV2:
        raise _missing(self, "deserialize_plugin")


class IPluginCreatorV3One(IPluginCreatorInterface):
    def create_plugin(
        self, name: str, field_collection: PluginFieldCollection, phase: TensorRTPhase
    ) -> IPluginV3:
        raise _missing(self, "create_plugin")


class IPluginResource(_Interface):
    def clone(self) -> IPluginResource:
        raise _missing(self, "clone")

    def release(self) -> None:
        raise _missing(self, "release")


IPluginV2Ext.register(_bindings._NativePluginV2)
IPluginV3.register(_bindings._NativePluginV3)
IPluginCreator.register(_bindings._NativeCreator)
IPluginCreatorV3One.register(_bindings._NativeCreatorV3)
