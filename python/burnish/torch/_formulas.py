"""A trace's symbolic sizes, as Python source in `x`: the sizes of each leaf of a call."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

Sizes = Sequence[Sequence[int]]


def function_of(source: str) -> Callable[[Sizes], Any]:
    function: Callable[[Sizes], Any] = eval(f"lambda x: {source}", {})
    if function.__code__.co_names:
        # It imports SymPy, which a call that was not traced has no other use for.
        from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

        function.__globals__.update(SYMPY_INTERP, math=math, torch=torch)
    return function


def listed(sources: Sequence[str | None]) -> str:
    return "(" + "".join(f"{source}, " for source in sources) + ")"
