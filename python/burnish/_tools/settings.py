"""How an engine is built, carried over to the parts of its model and back into flags."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from onnx import helper

import burnish
from burnish import _native, _tensors
from burnish._calibration import method_number
from burnish._engine import encode_path
from burnish._tools.graph import Part

_Entry = TypeVar("_Entry")


def find_named(entries: Mapping[str, _Entry], name: str) -> _Entry | None:
    """The entry that the library would apply to `name`."""
    key = _native.best_match(list(entries), name)
    return None if key is None else entries[key]


def matches_any(pattern: str, names: Iterable[str]) -> bool:
    return any(_native.best_match([pattern], name) is not None for name in names)


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name


def asked_types(asked: list[str], own: Mapping[str, int]) -> dict[str, str]:
    """By tensor: what --inputIOFormats or --outputIOFormats makes it."""
    if len(asked) != 1 or len(own) == 1:
        return dict(zip(own, asked, strict=False))
    floats = is_float(_tensors.numpy_type(asked[0]))
    return {
        name: asked[0]
        for name, number in own.items()
        if number and is_float(helper.tensor_dtype_to_np_dtype(number)) == floats
    }


def _carry_types(asked: list[str], whole: Mapping[str, int], part: Mapping[str, int]) -> list[str]:
    by_name = asked_types(asked, whole)
    if by_name.keys().isdisjoint(part) or not all(part.values()):
        return []
    return [
        by_name.get(name) or _tensors.type_name(helper.tensor_dtype_to_np_dtype(number))
        for name, number in part.items()
    ]


@dataclass(frozen=True)
class Settings:
    """The arguments of `burnish.build`. Only those that the commands look at have fields."""

    fp16: bool = False
    bf16: bool = False
    tf32: bool = True
    int8: bool = False
    weight_bits: int = 0
    calibration_cache: str | None = None
    layer_precisions: dict[str, str] = field(default_factory=dict)
    layer_output_types: dict[str, list[str]] = field(default_factory=dict)
    shapes: dict[str, list[list[int]]] = field(default_factory=dict)
    input_types: list[str] = field(default_factory=list)
    output_types: list[str] = field(default_factory=list)
    device: burnish.Device | None = None
    others: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Settings":
        others = dict(arguments)
        own = {each.name: others.pop(each.name) for each in fields(cls) if each.name in others}
        return cls(**own, others=others)

    def _arguments(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "others"} | self.others

    def build(self, part: Part) -> burnish.Engine:
        return burnish.build(part.path, **self._arguments())

    def run(self, part: Part) -> dict[str, NDArray[Any]]:
        return run_engine(self.build(part), part)

    def on_device(self, device: burnish.Device) -> "Settings":
        """Without the types that `device` would not use."""
        narrows, is_gpu = device != "cpu", isinstance(device, int)
        return replace(
            self,
            device=device,
            fp16=self.fp16 and narrows,
            bf16=self.bf16 and narrows,
            tf32=self.tf32 and is_gpu,
        )

    def keeping_wide(self, names: Iterable[str]) -> "Settings":
        return replace(self, layer_precisions=self.layer_precisions | dict.fromkeys(names, "f32"))

    def for_part(self, whole: Part, part: Part) -> "Settings":
        """Without the names that `part` lacks, which would be errors."""

        def kept(entries: Mapping[str, _Entry]) -> dict[str, _Entry]:
            return {k: v for k, v in entries.items() if matches_any(k, part.node_names)}

        inputs = (name for name in part.input_types if name in whole.input_types)
        shapes = {name: find_named(self.shapes, name) for name in inputs}
        precisions = kept(self.layer_precisions)
        cache = self._cache_for(part)
        int8 = self.int8 and (cache is not None or self.calibration_cache is None)
        return replace(
            self,
            int8=int8,
            calibration_cache=cache,
            layer_precisions={k: v for k, v in precisions.items() if int8 or v != "i8"},
            layer_output_types=kept(self.layer_output_types),
            shapes={name: given for name, given in shapes.items() if given is not None},
            input_types=_carry_types(self.input_types, whole.input_types, part.input_types),
            output_types=_carry_types(self.output_types, whole.output_types, part.output_types),
        )

    def _cache_for(self, part: Part) -> str | None:
        if self.calibration_cache is None:
            return None
        scales = _native.read_calibration_cache(encode_path(self.calibration_cache))
        scales = {name: scale for name, scale in scales.items() if name in part.tensors}
        if not scales:
            return None
        path = part.path.with_suffix(".cache")
        _native.write_calibration_cache(encode_path(path), scales, method_number("entropy"))
        return str(path)

    def flags(self) -> list[str]:
        """The tool's flags that give these settings."""
        options = self._arguments()
        own = {"device": options.pop("device"), "calib": options.pop("calibration_cache")}
        flags = [f"--{name}={value}" for name, value in own.items() if value is not None]
        return flags + _native.BuildOptions(**options).flags()


def run_engine(engine: burnish.Engine, part: Part) -> dict[str, NDArray[Any]]:
    types = {info.name: info.dtype for info in engine.inputs}
    with np.errstate(over="ignore"):
        feeds = {name: part.feeds[name].astype(dtype, copy=False) for name, dtype in types.items()}
    return engine.run(feeds)
