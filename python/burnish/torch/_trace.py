"""Tracing a call with torch.export, and what must be done around the engine to finish it."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from burnish.torch._aliases import maybe_written
from burnish.torch._quirks import calling, nodes_of, settle_squeezes
from burnish.torch._settings import Refusal
from burnish.torch._signature import CONSTANTS, TYPE_NAMES, Axis, Leaf, Repeat

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True)
class Callee:
    """What is traced. `call` takes the leaves of a call and then its weights, and uses `root`."""

    root: torch.nn.Module
    call: Callable[[Sequence[Any]], Any]
    names: Sequence[str]
    # All that decides what it does, if text can say that. It then need not be traced again.
    source: str | None = None
    around_tracing: Callable[[], AbstractContextManager[None]] = nullcontext


class Output(NamedTuple):
    name: str
    dtype: Any
    device: Any
    # A formula, unless data decides it.
    shape: str | None


class Result(NamedTuple):
    """A leaf of what the call returns."""

    # "output" or "operand", with a position; or "constant", with the value; or "formula".
    source: str
    item: Any = None
    # The formula of a number, or of a view's sizes, strides and offset.
    formula: str | None = None


@dataclass
class Graph:
    """Operands are the leaves, then the weights that the call was given, and then `lifted`."""

    # The engine's inputs: operands' positions by name.
    inputs: dict[str, int]
    outputs: list[Output]
    results: list[Result]
    structure: Any
    # For each operand that the call changes, the output with its new value.
    updates: dict[int, int]
    # Those, and the operands that it might change if they had another layout.
    written: set[int]
    guards: list[str]
    # The tensors that the callee has of its own.
    lifted: list[Tensor] = field(default_factory=list)
    # ONNX, with an input for each weight.
    model: bytes = b""


def _storage(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def name_of_path(path: Sequence[Any], start: str = "") -> str:
    steps = (getattr(step, "key", getattr(step, "idx", getattr(step, "name", ""))) for step in path)
    return ".".join(filter(None, [start, *map(str, steps)]))


def with_plain_shapes(returned: Any) -> Any:
    return pytree.tree_map_only(torch.Size, tuple, returned)


def operands_of(leaves: Sequence[Leaf], values: Mapping[int, Any]) -> list[Any]:
    """`values` has the tensors, and the integers that vary, by position."""
    return [
        values[i] if i in values else values[x.detail] if x.kind is Repeat else x.example()
        for i, x in enumerate(leaves)
    ]


class _Recorder(torch.nn.Module):
    """Takes and returns only what an engine can, and notes the rest in `notes`."""

    def __init__(self, callee: Callee, leaves: Sequence[Leaf], passed: list[int], notes: "_Notes"):
        super().__init__()
        self.root = callee.root

        def record(given: Sequence[Any]) -> tuple[Tensor, ...]:
            operands = operands_of(leaves, dict(zip(passed, given, strict=True)))
            with calling(callee.root, bool(notes.varying)):
                return notes.take(operands, callee.call)

        # In a closure, since export puts back whatever changes among a module's attributes.
        self.record = record

    def forward(self, given: Sequence[Any]) -> tuple[Tensor, ...]:
        return self.record(given)


class _Notes:
    def __init__(self, varying: set[Axis], keeps_views: bool) -> None:
        self.varying, self.keeps_views = varying, keeps_views
        self.sizes: dict[Axis, Any] = {}
        self.outputs: list[tuple[str, Tensor]] = []
        self.results: list[tuple[str, Any, Any]] = []
        self.updates: dict[int, int] = {}
        self.structure: Any = None

    def take(self, operands: list[Any], call: Callable[[Sequence[Any]], Any]) -> tuple[Tensor, ...]:
        for leaf, axis in self.varying:
            value = operands[leaf]
            self.sizes[leaf, axis] = value.shape[axis] if isinstance(value, Tensor) else value
        tensors = {i: each for i, each in enumerate(operands) if isinstance(each, Tensor)}
        before = {i: (each._version, each.shape, each.stride()) for i, each in tensors.items()}
        returned = with_plain_shapes(call(operands))
        for position, tensor in tensors.items():
            if tensor._version == before[position][0]:
                continue
            if (tensor.shape, tensor.stride()) != before[position][1:]:
                raise Refusal("it changes the shape of an argument in place")
            self.updates[position] = self._add_output(f"updated.{position}", tensor)
        leaves, self.structure = pytree.tree_flatten(returned)
        names = self._names(returned, len(leaves))
        owners = {_storage(tensor): position for position, tensor in tensors.items()}
        distinct = {id(each): _storage(each) for each in leaves if isinstance(each, Tensor)}
        for name, leaf in zip(names, leaves, strict=True):
            if not isinstance(leaf, Tensor):
                self.results.append(self._number_or_constant(leaf))
            elif leaf.requires_grad:
                raise Refusal("it turns gradients on, and returns a tensor that has them")
            elif not self.keeps_views:
                self.outputs.append((name, leaf))
            elif (owner := owners.get(_storage(leaf))) is not None:
                self.results.append(("operand", owner, self._view(leaf, tensors[owner])))
            else:
                is_shared = operator.countOf(distinct.values(), _storage(leaf)) > 1
                base = leaf._base if is_shared and leaf._base is not None else leaf
                if is_shared and not base.is_contiguous():
                    raise Refusal("it returns several views of a tensor that is not contiguous")
                self.results.append(
                    ("output", self._add_output(name, base), self._view(leaf, base))
                )
        return tuple(tensor.clone() for _, tensor in self.outputs)

    @staticmethod
    def _names(returned: Any, count: int) -> list[str]:
        try:
            paths = [name_of_path(path) for path, _ in pytree.tree_flatten_with_path(returned)[0]]
        except ValueError:  # A container that has no names for its parts.
            paths = list(map(str, range(count)))
        return [path if path[:1].isalpha() else f"output{path}" for path in paths]

    @staticmethod
    def _number_or_constant(leaf: Any) -> tuple[str, Any, Any]:
        if isinstance(leaf, _SYMBOLIC):
            return "formula", None, leaf
        if isinstance(leaf, CONSTANTS):
            return "constant", leaf, None
        raise Refusal(f"it returns a {type(leaf).__name__}, which an engine cannot make")

    @staticmethod
    def _view(tensor: Tensor, base: Tensor) -> Any:
        if tensor is base:
            return None
        if tensor.dtype != base.dtype:
            raise Refusal("it returns a view of a tensor as another type")
        return tensor.shape, tensor.stride(), tensor.storage_offset() - base.storage_offset()

    def _add_output(self, name: str, tensor: Tensor) -> int:
        for position, (_, known) in enumerate(self.outputs):
            if known is tensor:
                return position
        self.outputs.append((name, tensor))
        return len(self.outputs) - 1


class Trace:
    """A Graph that lacks its model, with what that is made from."""

    def __init__(
        self, callee: Callee, leaves: Sequence[Leaf], varying: set[Axis], keeps_views: bool
    ) -> None:
        """`leaves` describes the call's weights too."""
        from burnish.torch._symbols import Formulas  # SymPy is slow to import.

        passed = [i for i, leaf in enumerate(leaves) if leaf.is_tensor or (i, 0) in varying]
        notes = _Notes(varying, keeps_views)
        automatic = torch.export.Dim.AUTO
        axes = [
            {axis: automatic for leaf, axis in varying if leaf == i}
            if leaves[i].is_tensor
            else automatic
            for i in passed
        ]
        recorder = _Recorder(callee, leaves, passed, notes)
        self.program = torch.export.export(
            recorder,
            ([leaves[i].example() for i in passed],),
            dynamic_shapes=(axes,) if varying else None,
            strict=False,
        )
        symbolic = {axis: s for axis, s in notes.sizes.items() if isinstance(s, torch.SymInt)}
        self.formulas = formulas = Formulas(symbolic)
        self._taken_names = set(callee.names)
        fixed = {axis: size for axis, size in notes.sizes.items() if axis not in symbolic}
        self.graph = Graph(
            inputs={callee.names[i]: i for i in passed},
            outputs=[self._output(name, tensor) for name, tensor in notes.outputs],
            results=[self._result(*each) for each in notes.results],
            structure=notes.structure,
            updates=notes.updates,
            written={*notes.updates, *(passed[i] for i in maybe_written(self.program))},
            guards=[f"x[{leaf}][{axis}] == {size}" for (leaf, axis), size in sorted(fixed.items())],
        )
        self.graph.guards += formulas.guards()
        self.graph.guards += settle_squeezes(self.program, formulas)
        # By the names of their initializers.
        self.lifted = dict(self._lifted(recorder))

    def _output(self, name: str, tensor: Tensor) -> Output:
        if tensor.dtype not in TYPE_NAMES:
            raise Refusal(f"it returns a tensor of {tensor.dtype}")
        while name in self._taken_names:
            name += "_"
        self._taken_names.add(name)
        return Output(name, tensor.dtype, tensor.device, self.formulas.of(tensor.shape))

    def _result(self, source: str, item: Any, sizes: Any) -> Result:
        if sizes is None:
            return Result(source, item)
        if (formula := self.formulas.of(sizes)) is None:
            raise Refusal("it returns a Python number or a view that depends on a tensor's values")
        return Result(source, item, formula)

    def _lifted(self, recorder: torch.nn.Module) -> Iterator[tuple[str, Tensor]]:
        program = self.program
        used = {node.name for node in program.graph.find_nodes(op="placeholder") if node.users}
        for spec in program.graph_signature.input_specs:
            if spec.target is None or spec.arg.name not in used:
                continue
            try:
                yield spec.target, operator.attrgetter(spec.target)(recorder)
            except AttributeError:
                yield spec.target, program.constants[spec.target]

    def text(self) -> str:
        """All that its ONNX form depends on."""
        parts = [repr((self.graph.inputs, self.graph.outputs, self.graph.guards, [*self.lifted]))]
        for node in nodes_of(self.program):
            parts.append(node.format_node())
            if node.op == "placeholder" and isinstance(value := node.meta.get("val"), Tensor):
                parts.append(f"{value.dtype} {value.device} {self.formulas.of(value.shape)}")
        return "\n".join(parts)
