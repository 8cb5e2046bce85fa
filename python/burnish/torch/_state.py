"""The Python side of a module, which a trace takes to be constant."""

import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules import module as module_file
from torch.utils import _pytree as pytree

from burnish import _native
from burnish.torch._settings import Refusal
from burnish.torch._signature import CONSTANTS

_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_GLOBAL_HOOKS = (module_file._global_forward_hooks, module_file._global_forward_pre_hooks)
_HOLDERS = ("_parameters", "_buffers", "_modules", *_HOOKS)
# What every module has, and which has no say in what it computes.
_IDLE = set(vars(torch.nn.Module())) - {*_HOLDERS}
# Their hooks change only arguments and results, or the module.
_TRUSTED_HOOKS = ("torch.", "transformers.", "peft.")
_DEEPEST = 3
_OPAQUE = (Tensor, type, types.ModuleType, types.FunctionType, types.MethodType)


def _containers(value: Any, seen: set[int], depth: int) -> Iterator[Any]:
    """The dicts, lists, sets and arrays through which `value` could change.

    Those of a configuration count, and those of a module that a plain list holds.
    """
    if id(value) in seen or depth > _DEEPEST or isinstance(value, _OPAQUE):
        return
    seen.add(id(value))
    if isinstance(value, dict | list | set | np.ndarray):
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
    else:
        yield from _containers(getattr(value, "__dict__", None), seen, depth)


def _are_alike(old: Any, new: Any) -> bool:
    """Equality would not do: 1 equals 1.0, and a tensor equals any other with the same values."""
    (olds, old_form), (news, new_form) = pytree.tree_flatten(old), pytree.tree_flatten(new)
    return old_form == new_form and all(
        a is b or (isinstance(a, CONSTANTS) and type(a) is type(b) and repr(a) == repr(b))
        for a, b in zip(olds, news, strict=True)
    )


def _value_of(container: Any) -> Any:
    return {*container} if isinstance(container, set) else (container.shape, container.tobytes())


class State:
    def __init__(self, root: torch.nn.Module) -> None:
        containers = [*_GLOBAL_HOOKS, *_containers(root, set(), 0)]
        self._notes = _native.note_contents([c for c in containers if isinstance(c, dict | list)])
        self._others = [each for each in containers if not isinstance(each, dict | list)]
        self._values = list(map(_value_of, self._others))

    def is_unchanged(self) -> bool:
        return _native.contents_are_as_noted(self._notes, _are_alike) and (
            not self._others or self._values == list(map(_value_of, self._others))
        )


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
        for hooks in () if module is root else (*map(vars(module).get, _HOOKS), *_GLOBAL_HOOKS):
            for hook in hooks.values():
                if not str(getattr(hook, "__module__", "")).startswith(_TRUSTED_HOOKS):
                    raise Refusal(f"its part {name!r} has a hook")
