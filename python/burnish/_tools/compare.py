"""Whether values are right, and how wrong they are."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from burnish._tools.graph import Graph, Values, with_nested
from burnish._tools.settings import Settings, is_float


@dataclass(frozen=True)
class Precision:
    name: str
    #: What a whole model's results are usually within.
    rtol: float
    #: The relative error of one layer's arithmetic.
    rounding: float


FP32 = Precision("fp32", 1e-4, 2**-21)
TF32 = Precision("TF32", 1e-2, 2**-11)
FP16 = Precision("fp16", 2e-2, 2**-11)
BF16 = Precision("bf16", 1.5e-1, 2**-8)
EIGHT_BITS = Precision("8-bit", 2.5e-1, 2**-8)
_BY_TYPE = {"f16": FP16, "bf16": BF16, "f8e4m3": EIGHT_BITS}
_NARROW_TYPES = {TensorProto.FLOAT16: "f16", TensorProto.BFLOAT16: "bf16"}
_QUANTIZING = ("QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul")


def precision_of(graph: Graph, settings: Settings, nodes: Iterable[int] | None = None) -> Precision:
    """The coarsest that the model, or these nodes of it, will meet."""
    chosen = list(range(len(graph.nodes)) if nodes is None else nodes)
    operators = (node.op_type for node in with_nested(graph.nodes[i] for i in chosen))
    if (
        settings.int8
        or settings.weight_bits
        or any(name.endswith(_QUANTIZING) for name in operators)
    ):
        return EIGHT_BITS
    names = {name for i in chosen for name in graph.reads[i] + graph.writes[i]}
    own = {graph.declared[name].type.tensor_type.elem_type for name in names & set(graph.declared)}
    types = [
        *(name for number, name in _NARROW_TYPES.items() if number in own),
        *settings.input_types,
        *settings.output_types,
        *settings.layer_precisions.values(),
        *(each for several in settings.layer_output_types.values() for each in several),
        "f16" if settings.fp16 else "bf16" if settings.bf16 else "f32",
    ]
    widest = TF32 if settings.tf32 else FP32
    return max((_BY_TYPE.get(name, widest) for name in types), key=lambda each: each.rtol)


def ordinary(values: NDArray[Any]) -> NDArray[np.float64]:
    """The finite values, less those so far below the rest that they must be a mask's."""
    finite = values.astype(np.float64)
    finite = finite[np.isfinite(finite)]
    kept: NDArray[np.float64] = finite[finite > -1000 * finite.max(initial=1)]
    return kept if kept.size else finite


def usual_size(values: NDArray[Any]) -> float:
    """The root mean square, or 1 for a tensor of zeros."""
    kept = ordinary(values)
    largest = float(np.abs(kept).max(initial=0))
    return largest * math.sqrt(np.mean(np.square(kept / largest))) if largest else 1.0


@dataclass(frozen=True)
class Difference:
    tensor: str
    #: The worst error, in units of what is allowed. For integers, it grows with how many differ.
    excess: float
    mean_excess: float
    summary: str
    #: Whether it has an infinity or a NaN where a number is expected.
    is_lost: bool = False

    @property
    def passes(self) -> bool:
        return self.excess <= 1


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    #: If None, `rtol` times the usual size of the tensor's values.
    atol: float | None = None

    def __str__(self) -> str:
        atol = f"{self.rtol:g} * rms" if self.atol is None else f"{self.atol:g}"
        return f"{atol} + {self.rtol:g} * |expected|"

    def compare(self, name: str, got: NDArray[Any], want: NDArray[Any]) -> Difference:
        if got.shape != want.shape:
            summary = f"its shape is {got.shape}, not {want.shape}"
            return Difference(name, math.inf, math.inf, summary)
        if not is_float(got.dtype):
            wrong = int(np.count_nonzero(got != want))
            summary = f"{wrong} of {want.size} values differ"
            return Difference(name, 2.0 * wrong, wrong / max(want.size, 1), summary)
        atol = self.rtol * usual_size(want) if self.atol is None else self.atol
        ours, theirs = got.astype(np.float64).ravel(), want.astype(np.float64).ravel()
        same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        ours, theirs = ours[~same], theirs[~same]
        with np.errstate(all="ignore"):
            errors = np.abs(ours - theirs)
            excess = errors / (atol + self.rtol * np.abs(theirs))
        excess[np.isnan(excess)] = math.inf
        worst = float(excess.max(initial=0))
        lost = int(np.count_nonzero(~np.isfinite(ours) & np.isfinite(theirs)))
        if lost:
            summary = f"{lost} of {want.size} values are inf or NaN"
        elif worst <= 1:
            summary = f"the largest error is {errors.max(initial=0):.3g}"
        else:
            at = excess.argmax()
            summary = f"{np.count_nonzero(excess > 1)} of {want.size} values are off; "
            summary += f"the worst is {ours[at]:.7g}, for {theirs[at]:.7g}"
        return Difference(name, worst, float(np.sum(excess / want.size)), summary, lost > 0)

    def compare_all(self, got: Values, want: Values) -> list[Difference]:
        return [self.compare(name, got[name], want[name]) for name in got if name in want]


def tolerance_for(precision: Precision, rtol: float | None, atol: float | None) -> Tolerance:
    return Tolerance(precision.rtol if rtol is None else rtol, atol)


def worst_of(differences: Iterable[Difference]) -> Difference:
    nothing = Difference("", 0, 0, "it is empty")
    return max(differences, key=lambda each: each.excess, default=nothing)
