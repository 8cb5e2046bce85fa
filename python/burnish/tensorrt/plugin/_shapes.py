"""Sizes as formulas. They are kept as trees, since a builder lasts for only one call."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, SupportsIndex

from burnish.tensorrt._bindings import DimensionOperation, IDimensionExpr, IExprBuilder

_ARITHMETIC: dict[DimensionOperation, Callable[[int, int], int]] = {
    DimensionOperation.SUM: operator.add,
    DimensionOperation.PROD: operator.mul,
    DimensionOperation.MAX: max,
    DimensionOperation.MIN: min,
    DimensionOperation.SUB: operator.sub,
    DimensionOperation.EQUAL: operator.eq,
    DimensionOperation.LESS: operator.lt,
    DimensionOperation.FLOOR_DIV: operator.floordiv,
    DimensionOperation.CEIL_DIV: lambda a, b: -(-a // b),
}


def _binary(operation: DimensionOperation, swapped: bool = False) -> Callable[..., Any]:
    def apply(a: ShapeExpr | int, b: ShapeExpr | int) -> ShapeExpr:
        left, right = (ShapeExpr(b), ShapeExpr(a)) if swapped else (ShapeExpr(a), ShapeExpr(b))
        if left.is_constant and right.is_constant:
            return ShapeExpr(_ARITHMETIC[operation](left.constant_value(), right.constant_value()))
        result = ShapeExpr()
        result._formula = (operation, left, right)
        return result

    return apply


class ShapeExpr:
    def __init__(self, value: ShapeExpr | SupportsIndex | None = None) -> None:
        # A number, an operation with its operands, or a key for the leaves that `build` is given.
        self._formula: object
        if isinstance(value, ShapeExpr):
            self._formula = value._formula
        else:
            self._formula = object() if value is None else int(operator.index(value))

    @property
    def is_constant(self) -> bool:
        return isinstance(self._formula, int)

    def constant_value(self) -> int:
        if not isinstance(self._formula, int):
            raise ValueError("this size is known only at run time")
        return self._formula

    def __bool__(self) -> bool:
        return bool(self.constant_value())

    def bind(self, leaves: dict[object, IDimensionExpr], size: IDimensionExpr) -> None:
        leaves[self._formula] = size

    def build(self, builder: IExprBuilder, leaves: dict[object, IDimensionExpr]) -> IDimensionExpr:
        if isinstance(self._formula, int):
            return builder.constant(self._formula)
        if isinstance(self._formula, tuple):
            operation, *operands = self._formula
            return builder.operation(operation, *(x.build(builder, leaves) for x in operands))
        if self._formula not in leaves:
            raise ValueError("a size is not set, or is that of a size tensor that is not returned")
        return leaves[self._formula]

    __add__ = __radd__ = _binary(DimensionOperation.SUM)
    __mul__ = __rmul__ = _binary(DimensionOperation.PROD)
    __sub__ = _binary(DimensionOperation.SUB)
    __rsub__ = _binary(DimensionOperation.SUB, swapped=True)
    __floordiv__ = _binary(DimensionOperation.FLOOR_DIV)
    __rfloordiv__ = _binary(DimensionOperation.FLOOR_DIV, swapped=True)
    __lt__ = _binary(DimensionOperation.LESS)
    __gt__ = _binary(DimensionOperation.LESS, swapped=True)
    __eq__ = _binary(DimensionOperation.EQUAL)
    __hash__ = object.__hash__


cdiv = _binary(DimensionOperation.CEIL_DIV)
maximum = _binary(DimensionOperation.MAX)
minimum = _binary(DimensionOperation.MIN)


class ShapeExprs(list[Any]):
    """Each item is a ShapeExpr or an integer. An integer for `sizes` gives that many to be set."""

    def __init__(self, sizes: int | Iterable[ShapeExpr | int] = 0) -> None:
        super().__init__(map(ShapeExpr, [None] * sizes if isinstance(sizes, int) else sizes))

    @classmethod
    def from_tuple(cls, shape_exprs: Iterable[ShapeExpr | int]) -> ShapeExprs:
        return cls(shape_exprs)

    def numel(self) -> ShapeExpr:
        return ShapeExpr(math.prod(self))


class Shape(list[int]):
    """Where a size is -1, `min`, `opt` and `max` give its range."""

    min: tuple[int, ...]
    opt: tuple[int, ...]
    max: tuple[int, ...]

    def numel(self) -> int:
        if self.is_dynamic:
            raise ValueError("the shape is known only at run time")
        return math.prod(self)

    @property
    def is_dynamic(self) -> bool:
        return -1 in self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Iterable) and tuple(self) == tuple(other)
