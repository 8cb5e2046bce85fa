"""A callee, with as many programs as its calls have needed."""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from burnish._engine import Engine
from burnish._error import Error
from burnish.torch._checksums import Checksums
from burnish.torch._export import export
from burnish.torch._program import COMPILING, Binding, Outdated, Program, Range
from burnish.torch._runner import Family, Layout, Runner, beside_the_capture
from burnish.torch._settings import Refusal, Settings
from burnish.torch._signature import (
    Axis,
    Leaf,
    Likeness,
    Modes,
    Repeat,
    checked_leaf,
    current_modes,
    describe_all,
    leaf_of,
)
from burnish.torch._trace import Callee
from burnish.torch._weights import Held, forget_snapshots, read

# Each holds a copy of the weights. The one that was chosen longest ago goes first.
_MOST_PROGRAMS = 8
_MOST_CALLS = 4096
_MOST_TRACES_IN_A_ROW = 12
_MOST_CHECKS_IN_A_ROW = 4
_LARGEST_INTEGER = 2**31 - 1

# The least, opt and greatest shape.
ShapeRange = Sequence[Sequence[int]]


class _Call(NamedTuple):
    """What is known for one exact signature."""

    program: Program
    shapes: Sequence[Any]
    values: Sequence[Any]


class _Shortcut(NamedTuple):
    """For a call like the last two, on a GPU. It saves most of the work before the run starts."""

    # It is out of date once the function has other `_calls`.
    calls: dict[Any, Any]
    structure: Any
    modes: tuple[Any, ...]
    operands: Likeness
    call: _Call
    binding: Binding
    runner: Runner
    layout: Layout


class Surroundings(Protocol):
    """All else that a callee reads."""

    def is_unchanged(self) -> bool:
        """Whether the callee still does what it did. If not, calls raise Outdated."""

    def held(self) -> list[Held]:
        """The tensors whose values that rests on."""


class _NoSurroundings:
    def is_unchanged(self) -> bool:
        return True

    def held(self) -> list[Held]:
        return []


def _is_capturing() -> bool:
    return bool(torch.cuda.is_initialized() and torch._C._cuda_isCurrentStreamCapturing())


def _refuse_in_a_capture() -> None:
    if _is_capturing():
        cause = "an engine cannot be built while a CUDA graph is captured"
        raise Error(cause, "make one call like this before the capture")


class Function:
    """Calls raise a Refusal before they have any effect, if they cannot be taken."""

    def __init__(
        self,
        callee_for: Callable[[Any, int], Callee],
        settings: Settings,
        family: Family,
        shapes: Mapping[str, ShapeRange] | None = None,
        varying: set[Axis] | None = None,
        surroundings: Surroundings | None = None,
    ) -> None:
        """
        Args:
            callee_for: Takes the structure of a call, and how many leaves it has.
            shapes: The ranges that the user gave, by the names of leaves.
            varying: Axes that are known to vary.
        """
        self._callee_for, self._settings, self._family = callee_for, settings, family
        self._shapes, self._known_to_vary = shapes or {}, varying or set()
        self._surroundings = surroundings or _NoSurroundings()
        self._is_unchanged = self._surroundings.is_unchanged
        self._calls: dict[Any, _Call | Refusal] = {}
        # A kind is a signature without its sizes.
        self._programs: list[tuple[Any, Program]] = []
        self._seen: dict[Any, tuple[list[Leaf], set[Axis]]] = {}
        self._failures: Counter[Any] = Counter()
        self._last_refusal = Refusal("")
        self._traces_in_a_row = 0
        self._previous: _Call | None = None
        self._shortcut: _Shortcut | None = None
        self._latest: tuple[Any, list[Leaf]] | None = None

    @property
    def engines(self) -> list[Engine]:
        bindings = (each for _, program in self._programs for each in program.bindings.values())
        return [binding.runner.engine for binding in bindings if binding.runner]

    def forget_programs(self) -> None:
        self._calls, self._programs = {}, []
        self._previous = self._shortcut = None
        self._failures.clear()

    def __call__(self, structure: Any, leaves: Sequence[Any], given: Sequence[Tensor] = ()) -> Any:
        """`given` are the weights, if the callee does not have them itself."""
        self._family.raise_earlier_error()
        modes, calls, shortcut = current_modes(), self._calls, self._shortcut
        if shortcut:
            is_alike = shortcut.structure == structure and shortcut.modes == modes
            if is_alike and shortcut.calls is calls and (results := self._repeat(shortcut, leaves)):
                return results[0]
            self._shortcut = None
        key = structure, modes, *describe_all(leaves)
        call = calls.get(key)
        if call is None:
            call = self._prepare(key, given)
        elif type(call) is _Call:
            self._traces_in_a_row = 0
        if isinstance(call, Refusal):
            raise call.with_traceback(None) if self._is_unchanged() else Outdated
        program = call.program
        weights = [*given, *program.graph.lifted] if given else program.graph.lifted
        binding = program.binding_for(given)
        operands = [*leaves, *weights]
        if program.has_effects:
            program.check_aliases(operands)
        binding.calls += 1
        outputs, runner = None, binding.runner
        if runner and runner.would_queue(call.shapes):
            program.check_weights(weights, binding.loose)
            outputs = self._run_and_check(call, binding, runner, operands, weights)
            may_repeat = call is self._previous and not (given or program.has_effects)
            if outputs and may_repeat and (layout := runner.layout_of(operands, call.shapes)):
                read = [*range(len(leaves)), *(len(leaves) + each for each in binding.loose)]
                known = Likeness(operands, read), call, binding, runner, layout
                self._shortcut = _Shortcut(calls, structure, modes, *known)
        self._previous = call
        if outputs is None:
            try:
                outputs = self._check_and_run(call, binding, operands, weights)
            except Refusal as refusal:
                self._reject(program, refusal)
                raise
        return program.finish(operands, outputs, call.values)

    def _repeat(self, shortcut: _Shortcut, leaves: Sequence[Any]) -> tuple[Any] | None:
        """What the call returns, if the shortcut serves."""
        _, _, _, likeness, call, binding, runner, layout = shortcut
        program = call.program
        weights = program.graph.lifted
        operands = [*leaves, *weights]
        if not (
            binding.runner is runner
            and likeness.holds(operands)
            and torch._C._cuda_getDevice() == program.gpu
            and runner.would_queue(call.shapes)
        ):
            return None
        outputs = self._run_and_check(call, binding, runner, operands, weights, layout)
        if outputs is None:
            return None
        binding.calls += 1
        return (program.finish(operands, outputs, call.values),)

    def _run_and_check(
        self,
        call: _Call,
        binding: Binding,
        runner: Runner,
        operands: Sequence[Any],
        weights: list[Tensor],
        layout: Layout | None = None,
    ) -> list[Tensor] | None:
        """The checks take as long as a small model does, so they are made while the GPU works."""
        checksums = binding.checksums
        if not checksums.are_in_place():
            return None
        stream = torch._C._cuda_getCurrentRawStream(call.program.gpu)
        was_idle = checksums.before_run(stream)
        if layout:
            outputs = runner.repeat(layout, operands, stream)
        else:
            outputs = runner.run(operands, call.shapes)
        seems_current = binding.holds(weights) and self._is_unchanged()
        if seems_current and checksums.after_run(stream, outputs, was_idle):
            return outputs
        runner.take_back(operands, call.shapes)
        self._family.raise_earlier_error()
        return None

    def _check_and_run(
        self, call: _Call, binding: Binding, operands: Sequence[Any], weights: list[Tensor]
    ) -> list[Tensor]:
        program = call.program
        is_capturing = program.gpu is not None and _is_capturing()
        for _ in range(_MOST_CHECKS_IN_A_ROW):
            runner = binding.runner
            if not (runner and self._is_unchanged() and binding.holds(weights)):
                with COMPILING:
                    if not self._is_unchanged():
                        raise Outdated
                    if not program.graph.outputs:
                        return []
                    runner = self._bring_up_to_date(program, binding, weights)
            if binding.checksums.hold(is_capturing):
                program.check_weights(weights, binding.loose)
                if is_capturing:
                    return runner.capture(operands, call.shapes, binding.checksums)
                return runner.run(operands, call.shapes)
            forget_snapshots()
            self._family.raise_earlier_error()
        raise Refusal("its weights are being written while it runs")

    def _bring_up_to_date(
        self, program: Program, binding: Binding, weights: Sequence[Tensor]
    ) -> Runner:
        with beside_the_capture(program.gpu) if _is_capturing() else contextlib.nullcontext():
            program.update_snapshots(binding, weights, self._settings)
        held = [(weights[position], taken) for position, taken in binding.frozen.items()]
        held = [*held, *self._surroundings.held()] if self._settings.check_weights else []
        if not binding.checksums.serve_for(held):
            _refuse_in_a_capture()
            binding.checksums = Checksums(held, program.gpu)
            self._family.add(binding.checksums)
        if binding.runner is None:
            _refuse_in_a_capture()
            binding.runner = program.make_runner(binding, self._settings, self._family)
        return binding.runner

    def _reject(self, program: Program, refusal: Refusal) -> None:
        with COMPILING:
            for kind, _ in (each for each in self._programs if each[1] is program):
                self._failures[kind] += 1
            self._last_refusal = refusal
            self._programs = [each for each in self._programs if each[1] is not program]
            self._calls = {
                key: refusal if isinstance(call, _Call) and call.program is program else call
                for key, call in self._calls.items()
            }

    def _prepare(self, key: tuple[Any, ...], given: Sequence[Tensor]) -> _Call | Refusal:
        leaves = [checked_leaf(*each) for each in key[2:]]
        sizes = [leaf.sizes for leaf in leaves]
        kind = *key[:2], *((leaf.kind, leaf.detail, len(leaf.sizes)) for leaf in leaves)
        with COMPILING:
            found = (p for k, p in self._programs if k == kind and p.allows(sizes))
            call: _Call | Refusal
            try:
                if program := next(found, None):
                    self._traces_in_a_row = 0
                else:
                    program = self._add_program(kind, leaves, given)
                self._programs.remove((kind, program))
                self._programs.append((kind, program))
                call = _Call(program, *program.evaluate(sizes))
                self._latest = kind, leaves
            except Refusal as refusal:
                call = self._last_refusal = refusal
            if len(self._calls) >= _MOST_CALLS:
                self._calls = {}
            self._calls[key] = call
            return call

    def _add_program(self, kind: Any, leaves: list[Leaf], given: Sequence[Tensor]) -> Program:
        if not self._is_unchanged():
            raise Outdated
        # One failure may come of bad shapes. After two, tracing again would only cost time.
        if self._failures[kind] >= 2:
            raise self._last_refusal
        if self._traces_in_a_row >= _MOST_TRACES_IN_A_ROW:
            raise Refusal(
                "each call has needed an engine of its own", "pass what varies as tensors"
            )
        _refuse_in_a_capture()
        callee = self._callee_for(kind[0], len(leaves))
        self._traces_in_a_row += 1
        first, varying = self._seen.setdefault(kind, (leaves, set(self._known_to_vary)))
        varying |= {axis for axis, size in _axes(leaves) if size != first[axis[0]].sizes[axis[1]]}
        try:
            program = self._export(callee, kind, leaves, given, keeps_views=True)
        except Refusal:
            self._failures[kind] += 1
            raise
        self._programs.append((kind, program))
        if len(self._programs) > _MOST_PROGRAMS:
            del self._programs[0]
            self._calls = {}
        return program

    def _export(
        self,
        callee: Callee,
        kind: Any,
        leaves: list[Leaf],
        given: Sequence[Tensor],
        keeps_views: bool,
    ) -> Program:
        """With sizes that vary, if that works, and otherwise for these sizes alone."""
        tf32 = self._settings.tf32
        tf32 = Modes(*kind[1]).products == "tf32" if tf32 is None else tf32

        def program_for(examples: list[Leaf], ranges: Mapping[Axis, Range]) -> Program:
            operands = [*examples, *map(leaf_of, given)]
            graph = export(callee, operands, set(ranges), self._settings, keeps_views)
            return Program(graph, examples, given, ranges, tf32)

        ranges = self._ranges(callee.names, leaves, self._seen[kind][1])
        if ranges:
            # An example of size 1 would be taken for one that broadcasts.
            examples = _resized(leaves, {axis: max(r[1], 2) for axis, r in ranges.items()})
            try:
                program = program_for(examples, ranges)
                if program.allows([leaf.sizes for leaf in leaves]):
                    return program
            except Refusal:
                pass
        return program_for(leaves, {})

    def _ranges(
        self, names: Sequence[str], leaves: Sequence[Leaf], varying: set[Axis]
    ) -> dict[Axis, Range]:
        ranges: dict[Axis, Range] = {}
        for (position, axis), size in _axes(leaves):
            leaf, given = leaves[position], self._shapes.get(names[position])
            if given and leaf.is_tensor and len(given[0]) != len(leaf.sizes):
                cause = f"the shapes for {names[position]!r} have {len(given[0])} axes"
                raise Error(f"{cause}, but it has {len(leaf.sizes)}")
            if given and leaf.is_tensor and given[0][axis] <= size <= given[2][axis]:
                if given[0][axis] < given[2][axis]:
                    ranges[position, axis] = given[0][axis], given[1][axis], given[2][axis]
            elif (position, axis) in varying and 0 < size <= _LARGEST_INTEGER:
                ranges[position, axis] = 1, size, None if leaf.is_tensor else _LARGEST_INTEGER
        return ranges

    def whole_engine(self) -> Engine:
        """For calls like the latest new one: an engine that holds every weight as it now is."""
        if self._latest is None:
            raise Error("the module has not been compiled yet", "call it once, or give examples")
        kind, leaves = self._latest
        # A saved engine has an input for each argument.
        leaves = [leaves[each.detail] if each.kind is Repeat else each for each in leaves]
        if kind[1] != current_modes():
            cause = "autocast or the precision of products is not as it was in the latest call"
            raise Error(cause, "save the engine under the same settings")
        with COMPILING:
            if not self._is_unchanged():
                self.forget_programs()
            callee = self._callee_for(kind[0], len(leaves))
            program = self._export(callee, kind, leaves, (), keeps_views=False)
            program.require_all_of(self._ranges(callee.names, leaves, self._seen[kind][1]))
            data = dict(enumerate(map(read, program.graph.lifted)))
            return program.build(data, self._settings)


def _axes(leaves: Sequence[Leaf]) -> list[tuple[Axis, int]]:
    return [
        ((i, axis), size) for i, leaf in enumerate(leaves) for axis, size in enumerate(leaf.sizes)
    ]


def _resized(leaves: Sequence[Leaf], sizes: Mapping[Axis, int]) -> list[Leaf]:
    return [
        leaf._replace(sizes=tuple(sizes.get((i, axis), s) for axis, s in enumerate(leaf.sizes)))
        for i, leaf in enumerate(leaves)
    ]
