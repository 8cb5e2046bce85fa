"""A plugin's tensors, as the build describes them and as a run hands them over."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from burnish.tensorrt._bindings import DataType, TensorFormat, nptype
from burnish.tensorrt.plugin._shapes import Shape, ShapeExpr, ShapeExprs


@dataclasses.dataclass(eq=False)
class TensorDesc:
    shape_expr: ShapeExprs
    dtype: DataType
    format: TensorFormat = TensorFormat.LINEAR
    scale: float = 1.0
    #: Only for an `autotune` function.
    shape: Shape | None = None
    _aliased: TensorDesc | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape_expr)

    @property
    def is_size_tensor(self) -> bool:
        return isinstance(self, SizeTensorDesc)

    @property
    def is_aliased(self) -> bool:
        return self._aliased is not None

    def like(self) -> TensorDesc:
        return TensorDesc(ShapeExprs(self.shape_expr), self.dtype)

    def aliased(self) -> TensorDesc:
        """An output that is this input, changed in place."""
        return dataclasses.replace(self.like(), _aliased=self)

    def get_aliased(self) -> TensorDesc | None:
        return self._aliased


class SizeTensorDesc(TensorDesc):
    """A scalar output, to which the plugin writes a size that other outputs have."""

    def __init__(self, opt: ShapeExpr | int, upper_bound: ShapeExpr | int) -> None:
        super().__init__(ShapeExprs(), DataType.INT32)
        self.opt = ShapeExpr(opt)
        self.upper_bound = ShapeExpr(upper_bound)
        self._size = ShapeExpr()

    def expr(self) -> ShapeExpr:
        return self._size


size_tensor = SizeTensorDesc


def from_shape_expr(shape_expr: Iterable[ShapeExpr | int], dtype: DataType) -> TensorDesc:
    return TensorDesc(ShapeExprs(shape_expr), dtype)


@dataclasses.dataclass(eq=False)
class Tensor:
    """Memory that is valid for one call. A size that the plugin will write is its upper bound."""

    data_ptr: int
    dtype: DataType
    shape: Shape
    format: TensorFormat
    scale: float
    _stream: int

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def numel(self) -> int:
        return self.shape.numel()

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        order = list(range(self.ndim))
        if self.format.name in ("HWC", "DHWC"):
            order.append(order.pop(-len(self.format.name)))
        elif self.format != TensorFormat.LINEAR:
            raise ValueError(f"a tensor in the format {self.format.name} has no strides")
        inner = [order[order.index(axis) + 1 :] for axis in range(self.ndim)]
        return tuple(math.prod(self.shape[axis] for axis in axes) for axes in inner)

    def aliased(self, shape: Iterable[int] | None = None) -> Tensor:
        """The same memory, with a shape of no more elements."""
        view = dataclasses.replace(self, shape=Shape(self.shape if shape is None else shape))
        if view.numel() > self.numel():
            raise ValueError(f"the shape {view.shape} does not fit in {self.shape}")
        return view

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        dtype = np.dtype(nptype(self.dtype))
        return {
            "version": 3,
            "data": (self.data_ptr, False),
            "typestr": dtype.str,
            "shape": tuple(self.shape),
            "strides": tuple(stride * dtype.itemsize for stride in self.strides),
            # The interface writes the default stream as 1.
            "stream": self._stream or 1,
        }
