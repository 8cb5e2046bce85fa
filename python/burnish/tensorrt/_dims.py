"""Shapes, as Python sequences."""

import math
import operator
from collections.abc import Iterable
from typing import Any, ClassVar

__all__ = ["Dims", "Dims2", "Dims3", "Dims4", "DimsHW", "volume"]


class Dims(list[int]):
    """A shape, in which -1 is a size that is not known. It stands in for a tuple."""

    __slots__ = ()
    MAX_DIMS = 8
    _RANK: ClassVar[int | None] = None

    def __init__(self, *sizes: Any, **named: Any) -> None:
        sizes = (*sizes, *(named[name] for name in sorted(named)))
        given = sizes[0] if len(sizes) == 1 and isinstance(sizes[0], Iterable) else sizes
        super().__init__(map(operator.index, given if sizes else [0] * (self._RANK or 0)))
        if self._RANK not in (None, len(self)):
            raise ValueError(f"{type(self).__name__} takes {self._RANK} sizes, not {len(self)}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __add__(self, other: Any) -> Any:
        return (*self, *other)

    def __radd__(self, other: Any) -> Any:
        return other + type(other)(self)

    def __repr__(self) -> str:
        return repr(tuple(self))


class Dims2(Dims):
    _RANK = 2


class Dims3(Dims):
    _RANK = 3


class Dims4(Dims):
    _RANK = 4


class DimsHW(Dims2):
    h = property(lambda self: self[0], lambda self, size: self.__setitem__(0, size))
    w = property(lambda self: self[1], lambda self, size: self.__setitem__(1, size))


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)
