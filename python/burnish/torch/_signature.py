"""All that an engine depends on in a call, apart from weights and the contents of tensors."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils import _pytree as pytree

from burnish.torch._settings import Refusal

TYPE_NAMES = {
    torch.bool: "bool",
    torch.uint8: "u8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.float8_e4m3fn: "f8e4m3",
    torch.float8_e5m2: "f8e5m2",
}
PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
# What cannot change without being replaced.
CONSTANTS = (type(None), int, float, str, bytes, enum.Enum, torch.dtype, torch.device, torch.Size)
_FLAT = {*PLAIN_TENSORS, type(None), bool, int, float, str}

# An axis of a leaf, by their positions. An integer counts as a leaf with one axis, of that size.
Axis = tuple[int, int]


class Repeat:
    """The kind of a leaf that is the very tensor that an earlier one is, as `is` would tell."""


class Leaf(NamedTuple):
    """An argument, or a part of a nested one."""

    # A dtype for a tensor, and otherwise a Python type.
    kind: Any
    # A tensor's device, a constant's value, or the position of what is repeated.
    detail: Any
    sizes: tuple[int, ...] = ()

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.kind, torch.dtype)

    def example(self) -> Any:
        """A value like it. Tracing never reads a tensor's contents."""
        if self.is_tensor:
            return torch.empty(self.sizes, dtype=self.kind, device=self.detail)
        if self.kind is float:
            return float.fromhex(self.detail)
        return self.sizes[0] if self.kind is int else self.detail


def flatten(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Sequence[Any], Any]:
    """The leaves, and a structure for `unflatten`. Most calls are spared pytree, which is slow."""
    leaves = (*args, *kwargs.values())
    if _FLAT.issuperset(map(type, leaves)):
        return leaves, tuple(kwargs)
    nested, structure = pytree.tree_flatten((args, kwargs))
    return nested, structure


def unflatten(leaves: Sequence[Any], structure: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if type(structure) is not tuple:
        args, kwargs = pytree.tree_unflatten(leaves, structure)
        return args, kwargs
    count = len(leaves) - len(structure)
    return tuple(leaves[:count]), dict(zip(structure, leaves[count:], strict=True))


def describe(value: Any) -> tuple[Any, ...]:
    """The fields of its Leaf, as a plain tuple, which is quicker to make."""
    kind = type(value)
    if kind in PLAIN_TENSORS and value.layout is torch.strided:
        return value.dtype, value.device, value.shape
    if kind is int:
        return int, None, (value,)
    if kind is float:
        # NaN is unequal to itself, and -0.0 equal to 0.0.
        return float, value.hex(), ()
    if isinstance(value, CONSTANTS):
        return kind, value, ()
    what = f"a {value.layout} tensor" if kind in PLAIN_TENSORS else f"a {kind.__name__}"
    raise Refusal(f"it is given {what}, which an engine cannot take")


def describe_all(values: Sequence[Any]) -> list[tuple[Any, ...]]:
    described = list(map(describe, values))
    if len(values) > 1:
        firsts: dict[int, int] = {}
        for position, value in enumerate(values):
            if type(value) in PLAIN_TENSORS:
                first = firsts.setdefault(id(value), position)
                if first < position:
                    described[position] = Repeat, first, ()
    return described


class Likeness:
    """Tells quickly that values are like these, down to their strides. It keeps no tensor."""

    def __init__(self, values: Sequence[Any], positions: Sequence[int]) -> None:
        """Only those at `positions` count."""
        self._count = len(values)
        self._tensors = [i for i in positions if type(values[i]) in PLAIN_TENSORS]
        self._constants = [
            (i, values[i]) for i in positions if type(values[i]) not in PLAIN_TENSORS
        ]
        # It fails if two are one tensor.
        self._check = torch._C._dynamo.guards.TensorGuards(
            *(values[i] for i in self._tensors), dynamic_dims_sizes=None, dynamic_dims_strides=None
        ).check

    def holds(self, values: Sequence[Any]) -> bool:
        if len(values) != self._count:
            return False
        for position, constant in self._constants:
            if values[position] is not constant:
                return False
        return bool(self._check(*map(values.__getitem__, self._tensors)))


def leaf_of(value: Any) -> Leaf:
    return checked_leaf(*describe(value))


def checked_leaf(kind: Any, detail: Any, sizes: Sequence[int]) -> Leaf:
    if isinstance(kind, torch.dtype):
        if kind not in TYPE_NAMES:
            raise Refusal(f"it has a tensor of {kind}")
        if detail.type not in ("cpu", "cuda"):
            raise Refusal(f"it has a tensor on the device '{detail}'")
    return Leaf(kind, detail, tuple(sizes))


def is_transformed() -> bool:
    """Whether PyTorch's operators now do more than compute their values, as an engine would not."""
    return bool(
        forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
    )


class Modes(NamedTuple):
    """PyTorch's settings that decide precision."""

    autocast: tuple[Any, ...]
    default_type: Any
    products: str


def current_modes() -> tuple[Any, ...]:
    """The fields of Modes."""
    autocast: tuple[Any, ...] = ()
    if torch._C._is_any_autocast_enabled():
        kinds = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
        autocast = tuple((kind, torch.get_autocast_dtype(kind)) for kind in kinds)
    products = torch._C._get_fp32_precision_getter("cuda", "matmul")
    return autocast, torch.get_default_dtype(), products
