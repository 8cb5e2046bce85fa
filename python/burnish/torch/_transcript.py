"""Knowing a call that was traced before, as by an earlier process, without tracing it.

A transcript has each request that the call's Python made of PyTorch, with the answer. A rehearsal
runs that Python again, on stand-ins, and gives it those answers. If it makes the same requests and
returns the same, a trace would give the same graph. That takes a tenth of a trace's time, and none
of its imports.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch._export.utils import _compiling_state_context
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from burnish.torch._signature import Leaf, current_modes
from burnish.torch._state import has_plain_values
from burnish.torch._trace import Callee, Graph, operands_of, with_plain_shapes

_PLAIN = {type(None), type(...), bool, int, float, complex, str}
_PLAIN |= {torch.dtype, torch.device, torch.layout, torch.memory_format}
_PACKAGES_OF_PYTORCH = {"torch", "typing_extensions", *sys.stdlib_module_names}
_OPERATORS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)


class _Unscripted(Exception):
    """The call does something that the transcript does not, or cannot, say."""


@dataclass(frozen=True)
class _Numbered:
    """A tensor. The operands come first, then the weights, and then results as they are made."""

    number: int


class _Line(NamedTuple):
    request: str
    answer: Any


def _converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    """With `convert` applied to each part that is no plain constant."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind in (tuple, list, torch.Size) or kind.__module__ == "torch.return_types":
        return kind([_converted(each, convert) for each in value])
    if kind is dict:
        return {key: _converted(each, convert) for key, each in value.items()}
    if kind is slice:
        return slice(*_converted([value.start, value.stop, value.step], convert))
    return convert(value)


def _is_pytorchs(function: Any) -> bool:
    """Nothing but its name then decides what it does."""
    if isinstance(function, _OPERATORS):
        return str(function).startswith("aten.")
    # A wrapper has the `__module__` of what it wraps, and globals of its own.
    modules = (
        getattr(function, "__globals__", {}).get("__name__"),
        getattr(function, "__module__", None),
    )
    packages = {each.partition(".")[0] for each in modules if each}
    return packages <= _PACKAGES_OF_PYTORCH and not isinstance(function, functools.partial)


def _name_of(function: Any) -> str:
    if isinstance(function, _OPERATORS):
        return str(function)
    # The getter of an attribute has that as its owner.
    owner = getattr(getattr(function, "__self__", None), "__name__", "")
    names = (getattr(function, name, "") for name in ("__module__", "__qualname__", "__name__"))
    return " ".join(map(str, (owner, *names)))


def _weights_of(root: torch.nn.Module) -> dict[str, Tensor]:
    return dict(root.named_parameters(remove_duplicate=False)) | dict(
        root.named_buffers(remove_duplicate=False)
    )


def _names_by_id(weights: dict[str, Tensor]) -> dict[int, str]:
    return {id(tensor): name for name, tensor in weights.items()}


def setting_of(callee: Callee) -> str | None:
    """What else the answers rest on, beside the leaves. Nothing if text cannot say that."""
    weights = _weights_of(callee.root)
    # One of PyTorch's functions may call another, which a program may have replaced.
    functions = [
        (name, each)
        for owner in (torch, torch.nn.functional, Tensor)
        for name, each in vars(owner).items()
        if callable(each) and not isinstance(each, type)
    ]
    if (
        torch._C._len_torch_function_stack()
        or not all(map(has_plain_values, weights.values()))
        or not all(_is_pytorchs(each) for _, each in functions)
    ):
        return None
    renamed = [(name, _name_of(f)) for name, f in functions if getattr(f, "__name__", name) != name]
    layouts = [
        (name, x.dtype, x.device, x.shape, x.stride(), x.storage_offset(), x.requires_grad)
        for name, x in weights.items()
    ]
    names = _names_by_id(weights)
    ties = [names[id(each)] for each in weights.values()]
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    return repr((type(callee.root).__qualname__, callee.names, renamed, layouts, ties, gpu))


class _Listener(torch.overrides.TorchFunctionMode):
    """It puts a call's requests into words."""

    def __init__(self, callee: Callee) -> None:
        super().__init__()
        self._callee = callee
        self._tensors: list[Any] = []
        self._numbers: dict[int, _Numbered] = {}
        # The call may catch an exception.
        self._has_failed = False

    def _add(self, tensor: Any) -> _Numbered:
        self._tensors.append(tensor)
        return self._numbers.setdefault(id(tensor), _Numbered(len(self._tensors) - 1))

    def _refer(self, value: Any) -> Any:
        if isinstance(value, np.number):
            return f"{value.dtype} {value.item()!r}".encode()
        if not isinstance(value, Tensor) or id(value) not in self._numbers:
            raise _Unscripted
        return self._numbers[id(value)]

    def _words(self, name: str, arguments: Any) -> str:
        modes = current_modes(), torch.is_grad_enabled()
        return repr((name, _converted(arguments, self._refer), modes))

    def _request(self, function: Any, args: Any, kwargs: Any) -> str:
        if not _is_pytorchs(function):
            raise _Unscripted
        return self._words(_name_of(function), (args, kwargs))

    def _ending(self, returned: Any) -> tuple[str, Any]:
        """In words, and the structure of the results."""
        leaves, structure = pytree.tree_flatten(with_plain_shapes(returned))
        return self._words(str(structure), leaves), structure

    def _listen(self, operands: Sequence[Any]) -> Any:
        for each in (*operands, *_weights_of(self._callee.root).values()):
            self._add(each)
        with self:
            return self._callee.call(operands)


class Scribe(_Listener):
    """Its `call` stands in for the callee's, in a trace with no sizes that vary."""

    def __init__(self, callee: Callee) -> None:
        super().__init__(callee)
        self._lines: list[_Line] = []
        self._nodes: Any = ()
        self._nodes_explained = 0

    def call(self, operands: Sequence[Any]) -> Any:
        self._nodes = get_proxy_mode().tracer.graph.nodes
        self._nodes_explained = len(self._nodes)
        returned = self._listen(operands)
        with self._writing():
            self._lines.append(_Line(self._ending(returned)[0], None))
        return returned

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # Dynamo reads the branches of `torch.cond`, and could not read the rest of this.
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **(kwargs or {}))
        request = ""
        with self._writing():
            request = self._request(function, args, kwargs or {})
        try:
            result = function(*args, **(kwargs or {}))
        except BaseException:
            self._has_failed = True
            raise
        self._nodes_explained = len(self._nodes)
        # For that one, a trace returns its node.
        answer = None if function is torch._C._set_grad_enabled else result
        with self._writing():
            self._lines.append(_Line(request, _converted(answer, self._note_result)))
        return result

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        # TorchScript, autocast and C++ extensions reach the graph without making a request.
        self._has_failed |= len(self._nodes) != self._nodes_explained
        try:
            yield
        except _Unscripted:
            self._has_failed = True

    def _note_result(self, value: Any) -> _Numbered:
        if not isinstance(value, Tensor):
            raise _Unscripted
        return self._numbers.get(id(value)) or self._add(value)

    def transcript(self, graph: Graph) -> "Transcript | None":
        if self._has_failed:
            return None
        names = _names_by_id(_weights_of(self._callee.root))
        # Any other tensor was made from the constants of a request.
        lifted = [names.get(id(each)) or (each.cpu(), each.device) for each in graph.lifted]
        devices = [getattr(each, "device", None) for each in self._tensors]
        return Transcript(self._lines, devices, replace(graph, structure=None, lifted=[]), lifted)


class _NoOperators(TorchDispatchMode):
    def __init__(self, fail: Callable[[], None]) -> None:
        super().__init__()
        self._fail = fail

    def __torch_dispatch__(self, *request: Any, **keywords: Any) -> None:
        self._fail()


class _Rehearsal(_Listener):
    def __init__(self, callee: Callee, transcript: "Transcript") -> None:
        super().__init__(callee)
        self._lines, self._devices = iter(transcript.lines), transcript.devices
        self._blank = torch.empty(0, device="meta")
        torch._C._set_throw_on_mutable_data_ptr(self._blank)

    def structure(self, leaves: Sequence[Leaf]) -> Any:
        """Of the results. It raises if the call departs from the lines."""
        stand_ins = {i: self._stand_in() for i, leaf in enumerate(leaves) if leaf.is_tensor}
        with _compiling_state_context(), _NoOperators(self._fail):
            returned = self._listen(operands_of(leaves, stand_ins))
        ending, structure = self._ending(returned)
        self._answer(ending)
        return structure

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        try:
            if function == Tensor.device.__get__:
                return self._devices[self._refer(args[0]).number]
            answer = self._answer(self._request(function, args, kwargs or {}))
        except _Unscripted:
            self._fail()
        # The call can read that mode without a request.
        return function(*args) if function is torch._C._set_grad_enabled else answer

    def _fail(self) -> None:
        self._has_failed = True
        raise _Unscripted

    def _answer(self, request: str) -> Any:
        line = next(self._lines, None)
        if self._has_failed or line is None or line.request != request:
            raise _Unscripted
        return _converted(line.answer, self._tensor)

    def _stand_in(self) -> Tensor:
        return Tensor._make_subclass(Tensor, self._blank)

    def _tensor(self, tensor: _Numbered) -> Any:
        if tensor.number == len(self._tensors):
            self._add(self._stand_in())
        return self._tensors[tensor.number]


@dataclass(frozen=True)
class Transcript:
    # The last is what the call returns.
    lines: list[_Line]
    # Of each tensor. A trace's fakes tell theirs without a request.
    devices: list[Any]
    # It lacks its structure and its tensors.
    graph: Graph
    # For each of those, a weight's name, or else its values and its device.
    lifted: list[str | tuple[Tensor, Any]]

    def rehearse(self, callee: Callee, leaves: Sequence[Leaf]) -> Graph | None:
        """The call's graph, if it still does the same."""
        try:
            with torch.set_grad_enabled(torch.is_grad_enabled()):
                structure = _Rehearsal(callee, self).structure(leaves)
        except Exception:  # A trace will meet it again, if it is the callee's own.
            return None
        weights = _weights_of(callee.root)
        lifted = [weights[x] if isinstance(x, str) else x[0].to(x[1]) for x in self.lifted]
        return replace(self.graph, structure=structure, lifted=lifted)
