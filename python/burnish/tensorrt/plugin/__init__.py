"""Plugins that are defined by decorated functions. Each becomes a V3 plugin in Python."""

from burnish.tensorrt.plugin._combinations import AutoTuneCombination
from burnish.tensorrt.plugin._definitions import autotune, impl, op, register
from burnish.tensorrt.plugin._shapes import (
    Shape,
    ShapeExpr,
    ShapeExprs,
    cdiv,
    maximum as max,
    minimum as min,
)
from burnish.tensorrt.plugin._tensors import (
    SizeTensorDesc,
    Tensor,
    TensorDesc,
    from_shape_expr,
    size_tensor,
)

__all__ = [
    "AutoTuneCombination",
    "Shape",
    "ShapeExpr",
    "ShapeExprs",
    "SizeTensorDesc",
    "Tensor",
    "TensorDesc",
    "autotune",
    "cdiv",
    "from_shape_expr",
    "impl",
    "max",
    "min",
    "op",
    "register",
    "size_tensor",
]
