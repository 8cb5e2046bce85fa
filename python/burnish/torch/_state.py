"""The Python side of a module, which a trace takes to be constant."""

import operator
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from burnish.torch._settings import Refusal

_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_HOLDERS = ("_parameters", "_buffers", "_modules", *_HOOKS)
# What every module has, and which has no say in what it computes.
_IDLE = set(vars(torch.nn.Module())) - {*_HOLDERS}
# Their hooks change only arguments and results, or the module.
_TRUSTED_HOOKS = ("torch.", "transformers.", "peft.")
_DEEPEST = 3


def _containers(value: Any, seen: set[int], depth: int) -> Iterator[Any]:
    """The dicts, lists and sets through which `value` could change, such as a configuration's."""
    if id(value) in seen or depth > _DEEPEST or isinstance(value, Tensor | torch.nn.Module):
        return
    seen.add(id(value))
    if isinstance(value, dict | list | set):
        yield value
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _containers(item, seen, depth + 1)
    elif not callable(value) and not isinstance(value, types.ModuleType):
        yield from _containers(getattr(value, "__dict__", None), seen, depth)


class State:
    """Every call asks `is_unchanged`, so that is a few loops which run in C."""

    def __init__(self, root: torch.nn.Module) -> None:
        seen: set[int] = set()
        containers = []
        for module in root.modules():
            containers.append(vars(module))
            for name, value in vars(module).items():
                # The caller runs the root's own hooks, around the engine.
                if name not in _IDLE and not (module is root and name in _HOOKS):
                    containers += _containers(value, seen, 1)
        self._empty = [each for each in containers if not each]
        self._filled = [each for each in containers if each]
        self._copies = [
            dict(each) if isinstance(each, dict) else each.copy() for each in self._filled
        ]
        # A tensor of one element can equal the one that it replaces.
        scalars: list[Any] = [
            (each, key, value)
            for each in self._filled
            if not isinstance(each, set)
            for key, value in (each.items() if isinstance(each, dict) else enumerate(each))
            if isinstance(value, Tensor) and value.numel() == 1
        ]
        self._holders, self._keys, self._scalars = ([x[i] for x in scalars] for i in range(3))

    def is_unchanged(self) -> bool:
        try:
            return (
                self._filled == self._copies
                and not any(self._empty)
                and all(
                    map(
                        operator.is_,
                        map(operator.getitem, self._holders, self._keys),
                        self._scalars,
                    )
                )
            )
        except (RuntimeError, ValueError):  # Two arrays were compared.
            return False


def numbers_in(root: torch.nn.Module) -> dict[str, Any]:
    return {
        f"{prefix}.{name}".removeprefix("."): value
        for prefix, module in root.named_modules()
        for name, value in vars(module).items()
        if type(value) in (int, float)
    }


def refuse_foreign_hooks(root: torch.nn.Module) -> None:
    """A hook that records something would run only once, as the module is traced."""
    for name, module in root.named_modules():
        for kind in _HOOKS if module is not root else ():
            for hook in getattr(module, kind).values():
                if not str(getattr(hook, "__module__", "")).startswith(_TRUSTED_HOOKS):
                    raise Refusal(f"its part {name!r} has a hook")
