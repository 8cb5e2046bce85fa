"""What a call leaves behind in its module.

An engine would leave nothing, so such a call is refused. PyTorch then makes it again, so whatever
the trace has changed is put back.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils import _pytree as pytree

from burnish.torch._contents import are_alike
from burnish.torch._settings import Refusal
from burnish.torch._signature import CONSTANTS
from burnish.torch._state import containers_of, has_plain_values, value_of


def _items(container: dict[Any, Any] | list[Any]) -> dict[Any, Any]:
    return dict(container if isinstance(container, dict) else enumerate(container))


def _comes_from(tensor: Tensor, weights: list[Tensor]) -> bool:
    """Whether the trace has computed it from nothing but these."""
    mode = get_proxy_mode()
    traced = mode.tracer.tensor_tracker if mode else {}
    if tensor not in traced:
        return False
    seen = {traced[each].proxy.node for each in weights if each in traced}
    waiting = [traced[tensor].proxy.node]
    while waiting:
        node = waiting.pop()
        # That brings in a literal, as `torch.tensor` makes.
        if node in seen or node.target is torch.ops.aten.lift_fresh_copy.default:
            continue
        if node.op != "call_function":
            return False
        seen.add(node)
        waiting += node.all_input_nodes
    return True


def _check(container: Any, old: dict[Any, Any], weights: list[Tensor]) -> None:
    if isinstance(container, list) and len(container) != len(old):
        raise Refusal("it changes the length of one of its own lists")
    for key, value in _items(container).items():
        if key in old and are_alike(old[key], value):
            continue
        tensors = (each for each in pytree.tree_leaves(value) if isinstance(each, Tensor))
        is_cache = all(_comes_from(each, weights) for each in tensors)
        if not is_cache or (key in old and isinstance(value, CONSTANTS)):
            raise Refusal(f"it changes its own attribute {key!r}")


def _put_back(container: Any, old: dict[Any, Any]) -> None:
    if isinstance(container, list):
        container[:] = old.values()
        return
    for key in container.keys() - old.keys():
        del container[key]
    for key, value in old.items():
        if key not in container or container[key] is not value:
            container[key] = value


@contextlib.contextmanager
def keeping_attributes(root: torch.nn.Module) -> Iterator[None]:
    """Surrounds the call within a trace. It may cache what it computes from weights, as many do."""
    before = [(each, _items(each)) for each in containers_of(root) if isinstance(each, dict | list)]
    weights = [*root.parameters(), *root.buffers()]
    try:
        yield
        kept = set(map(id, (*root.parameters(), *root.buffers())))
        weights = [each for each in weights if id(each) in kept]
        for container, old in before:
            _check(container, old, weights)
    finally:
        for container, old in before:
            _put_back(container, old)


@contextlib.contextmanager
def keeping_values(root: torch.nn.Module) -> Iterator[None]:
    """Surrounds a trace, which really writes to arrays, and to tensors that are not registered."""
    containers = list(containers_of(root))
    copies = [(each, each.copy()) for each in containers if isinstance(each, np.ndarray)]
    copies += [(each.data, each.data.clone()) for each in filter(has_plain_values, containers)]
    try:
        yield
    finally:
        written = [(each, copy) for each, copy in copies if value_of(each) != value_of(copy)]
        with torch.inference_mode():
            for each, copy in written:
                each[...] = copy
    if written:
        raise Refusal("it writes to one of its own arrays or tensors")
