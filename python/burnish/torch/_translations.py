"""The operators that PyTorch's ONNX exporter would turn into something with other values.

Each gets a translation of ours, or is refused for the arguments that the exporter gets wrong.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from onnxscript import ir, opset23 as op
from torch import fx

from burnish.torch._aliases import arguments_of
from burnish.torch._quirks import nodes_of
from burnish.torch._settings import Refusal

aten = torch.ops.aten
_FAR_OUT_OF_RANGE = 2**31 - 1


def _from_the_start(indices: Any) -> Any:
    """ONNX counts a negative index from the end, where these operators of PyTorch refuse it."""
    zero, far = (op.CastLike(op.Constant(value_int=n), indices) for n in (0, _FAR_OUT_OF_RANGE))
    return op.Where(op.Less(indices, zero), far, indices)


def _embedding(
    weight: Any,
    indices: Any,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    return op.Gather(weight, _from_the_start(indices))


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """ONNX's operator takes four axes, and pads a short mask where PyTorch broadcasts it."""
    rank = len(query.shape)
    if not rank == len(key.shape) == len(value.shape) <= 4:
        raise Refusal("scaled_dot_product_attention has more than four axes, or mixed ranks")
    added = op.Constant(value_ints=list(range(4 - rank))) if rank < 4 else None
    if attn_mask is not None:
        rows, columns = (op.Shape(each, start=-2, end=-1) for each in (query, key))
        attn_mask = op.Expand(attn_mask, op.Concat(rows, columns, axis=0))
    if added is not None:
        query, key, value = (op.Unsqueeze(each, added) for each in (query, key, value))
    result = op.Attention(query, key, value, attn_mask, scale=scale, is_causal=int(is_causal))[0]
    return result if added is None else op.Squeeze(result, added)


def _like(value: float, tensor: Any) -> Any:
    return op.CastLike(op.Constant(value=ir.tensor(value, ir.DataType.DOUBLE)), tensor)


def _widened(formula: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch computes a function of 16-bit values in float32, and rounds once."""

    @functools.wraps(formula)
    def translation(*operands: Any) -> Any:
        if operands[0].dtype not in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16):
            return formula(*operands)
        wide = (op.Cast(each, to=ir.DataType.FLOAT) for each in operands)
        return op.CastLike(formula(*wide), operands[0])

    return translation


@_widened
def _log1p(self: Any) -> Any:
    half, one, two = (_like(n, self) for n in (0.5, 1, 2))
    near_zero = op.Mul(two, op.Atanh(op.Div(self, op.Add(two, self))))
    return op.Where(op.Less(op.Abs(self), half), near_zero, op.Log(op.Add(one, self)))


@_widened
def _expm1(self: Any) -> Any:
    one, two = _like(1, self), _like(2, self)
    near_zero = op.Mul(op.Mul(two, op.Sinh(op.Div(self, two))), op.Exp(op.Div(self, two)))
    return op.Where(op.Less(op.Abs(self), one), near_zero, op.Sub(op.Exp(self), one))


@_widened
def _log_sigmoid(self: Any) -> Any:
    return op.Neg(op.Softplus(op.Neg(self)))


@_widened
def _logaddexp(self: Any, other: Any) -> Any:
    # Two infinities of one sign have no difference.
    distance = op.Where(op.Equal(self, other), _like(0, self), op.Abs(op.Sub(self, other)))
    return op.Add(op.Max(self, other), op.Softplus(op.Neg(distance)))


@_widened
def _atan2(self: Any, other: Any) -> Any:
    zero, one = _like(0, other), _like(1, other)

    def is_negative(value: Any) -> Any:
        return op.Or(op.Less(value, zero), op.Less(op.Div(one, value), zero))

    rise, run = op.Abs(self), op.Abs(other)
    angle = op.Atan(op.Where(op.Equal(rise, run), op.Sign(rise), op.Div(rise, run)))
    angle = op.Where(is_negative(other), op.Sub(_like(math.pi, other), angle), angle)
    return op.Where(is_negative(self), op.Neg(angle), angle)


def _sign(self: Any) -> Any:
    if self.dtype == ir.DataType.BOOL:
        return op.Identity(self)
    return op.Where(op.Equal(self, self), op.Sign(self), _like(0, self))


def _baddbmm(self: Any, batch1: Any, batch2: Any, beta: float = 1.0, alpha: float = 1.0) -> Any:
    """With a `beta` of 0, `self` is often uninitialised."""
    product = op.MatMul(batch1, batch2)
    if alpha != 1:
        product = op.Mul(product, _like(alpha, product))
    if beta == 0:
        return product
    return op.Add(product, self if beta == 1 else op.Mul(self, _like(beta, self)))


# The exporter passes over one whose parameters are not named as the operator's are.
TRANSLATIONS = {
    aten.atan2.default: _atan2,
    aten.baddbmm.default: _baddbmm,
    aten.embedding.default: _embedding,
    aten.expm1.default: _expm1,
    aten.log1p.default: _log1p,
    aten.log_sigmoid.default: _log_sigmoid,
    aten.logaddexp.default: _logaddexp,
    aten.scaled_dot_product_attention.default: _attention,
    aten.sign.default: _sign,
    aten.special_expm1.default: _expm1,
}


def _has_scales(given: Mapping[str, Any]) -> bool:
    names = ("scales", "scales_d", "scales_h", "scales_w")
    return any(map(given.get, names)) and not given["align_corners"]


def _narrows_its_range(given: Mapping[str, Any]) -> bool:
    whole = torch.iinfo(given["dtype"])
    return (given["quant_min"], given["quant_max"]) != (whole.min, whole.max)


# By operators' names: whether the exporter is wrong, for arguments by name.
_MISTRANSLATED: dict[str, Callable[[Mapping[str, Any]], object]] = {
    name: is_wrong
    for names, is_wrong in [
        ("erfc special_erfc special_erfcx logaddexp2 logdet signbit", lambda _: True),
        ("hamming_window", lambda _: True),
        ("addbmm addmv", lambda given: given["beta"] == 0),
        ("allclose", lambda given: given["equal_nan"]),
        ("avg_pool2d avg_pool3d", lambda given: given["divisor_override"]),
        ("cross_entropy_loss", lambda given: given["label_smoothing"]),
        ("quantize_per_tensor", lambda given: "quant_min" in given and _narrows_its_range(given)),
        ("scatter_reduce", lambda given: given["reduce"] == "mean"),
        ("unique_consecutive", lambda given: given["return_inverse"] or given["return_counts"]),
        ("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", _has_scales),
        ("upsample_bicubic2d", _has_scales),
        (
            "_upsample_bilinear2d_aa _upsample_bicubic2d_aa",
            lambda given: (
                given["align_corners"] or _has_scales(given) or given.get("scale_factors")
            ),
        ),
    ]
    for name in names.split()
}


def check_translation(node: fx.Node) -> None:
    """For a node of the graph that the exporter has decomposed."""
    if isinstance(node.target, torch._ops.OpOverload):
        is_wrong = _MISTRANSLATED.get(node.target.overloadpacket.__name__)
        if is_wrong and is_wrong(arguments_of(node)):
            raise Refusal(f"the ONNX form of this {node.target} would give other values")


_SCALINGS = {
    aten.mul.Tensor: aten.mul.Tensor,
    aten.mul_.Tensor: aten.mul.Tensor,
    aten.div.Tensor: aten.div.Tensor,
    aten.div_.Tensor: aten.div.Tensor,
}


def _may_not_fit_in_half(factor: Any) -> bool:
    if isinstance(factor, int | float):
        half = torch.finfo(torch.float16)
        return factor != 0 and not half.tiny <= abs(factor) <= half.max
    value = factor.meta.get("val")
    if not isinstance(value, torch.Tensor):
        return True
    return value.ndim == 0 and value.is_cpu and value.dtype != torch.float16


def widen_scalings(program: Any) -> None:
    """PyTorch scales float16 by a number in float32. Rounded, `-1e9` would make NaN of a 0."""
    for node in [each for each in nodes_of(program) if each.target in _SCALINGS]:
        tensor, factor = node.args
        types = [getattr(each, "meta", {}).get("val") for each in (tensor, node)]
        if any(getattr(each, "dtype", None) != torch.float16 for each in types):
            continue
        if not _may_not_fit_in_half(factor):
            continue
        graph = node.graph
        with graph.inserting_before(node):
            wide = graph.call_function(aten._to_copy.default, (tensor,), {"dtype": torch.float32})
            wide = graph.call_function(_SCALINGS[node.target], (wide, factor))
        if node.target._schema.is_mutable:
            node.target, node.args = aten.copy_.default, (tensor, wide)
        else:
            node.target, node.args = aten._to_copy.default, (wide,)
            node.kwargs = {"dtype": torch.float16}
        graph.owning_module.recompile()
