"""The Python side of a module, which a trace takes to be constant."""

import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules import module as module_file

from burnish.torch import _weights
from burnish.torch._contents import Contents
from burnish.torch._settings import Refusal
from burnish.torch._signature import PLAIN_TENSORS, TYPE_NAMES

_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_GLOBAL_HOOKS = (module_file._global_forward_hooks, module_file._global_forward_pre_hooks)
_HOLDERS = ("_parameters", "_buffers", "_modules", *_HOOKS)
# What every module has, and which has no say in what it computes.
_IDLE = set(vars(torch.nn.Module())) - {*_HOLDERS}
# Their hooks change only arguments and results, or the module.
_TRUSTED_HOOKS = ("torch.", "transformers.", "peft.")
_DEEPEST = 3
_OPAQUE = (type, types.ModuleType, types.FunctionType, types.MethodType)


def _containers(value: Any, seen: set[int], depth: int) -> Iterator[Any]:
    """The dicts, lists, sets, arrays and tensors through which `value` could change.

    Those of a configuration count, and those of a module that a plain list holds.
    """
    if id(value) in seen or depth > _DEEPEST or isinstance(value, _OPAQUE):
        return
    seen.add(id(value))
    if isinstance(value, dict | list | set | np.ndarray | Tensor):
        yield value
    if isinstance(value, torch.nn.Module):
        yield vars(value)
        for name, item in vars(value).items():
            # The caller runs the root's own hooks, around the engine.
            if name not in _IDLE and not (depth == 0 and name in _HOOKS):
                yield from _containers(item, seen, 1)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _containers(item, seen, depth + 1)
    elif not isinstance(value, Tensor):
        yield from _containers(getattr(value, "__dict__", None), seen, depth)


def containers_of(root: torch.nn.Module) -> Iterator[Any]:
    """Without its parameters and buffers."""
    return _containers(root, set(map(id, (*root.parameters(), *root.buffers()))), 0)


def value_of(container: Any) -> Any:
    if isinstance(container, set):
        return {*container}
    array = _weights.read(container) if isinstance(container, Tensor) else container
    return container.shape, array.tobytes()


def has_plain_values(tensor: Any) -> bool:
    is_dense = type(tensor) in PLAIN_TENSORS and tensor.layout is torch.strided
    return is_dense and tensor.dtype in TYPE_NAMES and tensor.device.type in ("cpu", "cuda")


class State:
    """It has the values of tensors that are no parameters or buffers, since a trace can read those.

    `float(self.scale)` is then a constant.
    """

    def __init__(self, root: torch.nn.Module) -> None:
        containers = [*_GLOBAL_HOOKS, *containers_of(root)]
        self._contents = Contents(containers)
        self._others: list[Any] = [c for c in containers if isinstance(c, set | np.ndarray)]
        self._tensors: list[Tensor] = []
        self._snapshots: list[_weights.Snapshot] = []
        for tensor in filter(has_plain_values, containers):
            if taken := _weights.snapshot(tensor):
                self._tensors.append(tensor)
                self._snapshots.append(taken)
            elif tensor.is_cpu:
                self._others.append(tensor)
        self._values = list(map(value_of, self._others))
        self._watch = _weights.Watch(self._tensors)

    def is_unchanged(self) -> bool:
        return (
            self._contents.are_unchanged()
            and (not self._others or self._values == list(map(value_of, self._others)))
            and (not self._tensors or self._tensors_are_unchanged())
        )

    def _tensors_are_unchanged(self) -> bool:
        if self._watch.is_undisturbed(self._tensors):
            return True
        for tensor, earlier in zip(self._tensors, self._snapshots, strict=True):
            if _weights.snapshot(tensor, earlier) is not earlier:
                return False
        self._watch = _weights.Watch(self._tensors)
        return True


def refuse_foreign_hooks(root: torch.nn.Module) -> None:
    """A hook that records something would run only once, as the module is traced."""
    for name, module in root.named_modules():
        for hooks in () if module is root else (*map(vars(module).get, _HOOKS), *_GLOBAL_HOOKS):
            for hook in hooks.values():
                if not str(getattr(hook, "__module__", "")).startswith(_TRUSTED_HOOKS):
                    raise Refusal(f"its part {name!r} has a hook")
