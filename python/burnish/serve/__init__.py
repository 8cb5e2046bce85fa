"""Serves engines on Ray Serve. `python -m burnish.serve` is the command `burnish serve`."""

import importlib.util
from typing import TYPE_CHECKING, Any

from burnish import Error

if TYPE_CHECKING:
    from burnish.serve._replica import Engines

__all__ = ["Engines"]


def _require_ray() -> None:
    if not all(map(importlib.util.find_spec, ("psutil", "ray", "starlette", "uvicorn", "uvloop"))):
        raise Error("Ray Serve is not installed", "pip install 'burnish[serve]'")


# Ray reads its settings when it is imported, and the command must choose them first.
def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _require_ray()
    return getattr(importlib.import_module("burnish.serve._replica"), name)
