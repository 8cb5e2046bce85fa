"""Valid single nodes with random attributes, shapes and values, in any version and type."""

from . import arithmetic, layers, movement, quantization, sampling
from .draw import GENERATORS, Draw, type_count

__all__ = [
    "GENERATORS",
    "Draw",
    "arithmetic",
    "layers",
    "movement",
    "quantization",
    "sampling",
    "type_count",
]
