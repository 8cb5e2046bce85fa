"""The back end of torch.compile: each stretch of a graph that can be taken is a Function."""

import itertools
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx

from burnish._error import Error
from burnish.torch import _fx
from burnish.torch._export import export
from burnish.torch._function import Function
from burnish.torch._program import COMPILING, Outdated, Program
from burnish.torch._runner import Family
from burnish.torch._settings import NEEDS_GRADIENTS, TRANSFORMED, Refusal, Settings
from burnish.torch._signature import flatten, is_transformed, unflatten
from burnish.torch._trace import Callee

_LEVELS_OF_MODES = {
    "default": 3,
    "reduce-overhead": 3,
    "max-autotune": 5,
    "max-autotune-no-cudagraphs": 5,
}
# By Dynamo's number for a Python function, which has a graph for each set of its guards.
_families: "weakref.WeakValueDictionary[Any, Family]" = weakref.WeakValueDictionary()


def _picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return lambda args: tuple(args[position] for position in positions)


class _Piece:
    """A GraphModule with no effect on PyTorch's modes. Calling it may raise a Refusal."""

    def __init__(self, module: fx.GraphModule, settings: Settings, family: Family) -> None:
        self.module = module
        inputs = list(module.graph.find_nodes(op="placeholder"))
        self._weights = [i for i, node in enumerate(inputs) if _fx.is_weight(node)]
        self._others = [i for i, node in enumerate(inputs) if not _fx.is_weight(node)]
        self._pick_weights, self._pick_others = _picker(self._weights), _picker(self._others)
        self._source = _fx.source_of(module)
        varying = _fx.varying_axes([inputs[i] for i in self._others])
        self._function = Function(self.callee, settings, family, varying=varying)

    def callee(self, structure: Any, count: int) -> Callee:
        def call(operands: Sequence[Any]) -> Any:
            given = [*unflatten(operands[:count], structure)[0], *operands[count:]]
            by_position = dict(zip([*self._others, *self._weights], given, strict=True))
            return self.module.forward(*(by_position[i] for i in range(len(given))))

        names = [f"input{i}" for i in range(count)] + [f"weight{i}" for i in self._weights]
        source = self._source and f"{self._source} {structure} {self._weights}"
        return Callee(self.module, call, names, source)

    def __call__(self, args: Sequence[Any]) -> Any:
        weights = self._pick_weights(args)
        leaves, structure = flatten(self._pick_others(args), {})
        if is_transformed():
            raise TRANSFORMED.with_traceback(None)
        if torch.is_grad_enabled():
            tensors = (each for each in (*leaves, *weights) if isinstance(each, Tensor))
            if any(tensor.requires_grad for tensor in tensors):
                raise NEEDS_GRADIENTS.with_traceback(None)
        try:
            return self._function(structure, leaves, weights)
        except Outdated:
            self._function.forget_programs()
            return self._function(structure, leaves, weights)


class _Graph:
    """It is first tried whole. Only if that fails are its nodes tried one by one."""

    def __init__(self, module: fx.GraphModule, settings: Settings, family: Family) -> None:
        self._module, self._settings, self._family = module, settings, family
        self._subject = _fx.current_place()
        self._run: Callable[..., Any] = self._first_run

    def __call__(self, *args: Any) -> Any:
        return self._run(*args)

    def _leave(self, refusal: Refusal) -> None:
        self._settings.leave(f"this part of {self._subject} is left to PyTorch", refusal)

    def _first_run(self, *args: Any) -> Any:
        with COMPILING:
            if self._run == self._first_run:
                _fx.prepare(self._module)
                nodes = _fx.operations(self._module)
                left = {node: why for node in nodes if (why := _fx.obstacle(node))}
                if any(map(_fx.depends_on_strides, nodes)):
                    self._leave(Refusal("it uses as_strided, so it depends on PyTorch's layouts"))
                    self._run = self._module.forward
                else:
                    self._run = self._split(self._module, left, may_search=True)
        return self._run(*args)

    def _split(
        self, module: fx.GraphModule, left: Mapping[fx.Node, str], may_search: bool
    ) -> Callable[..., Any]:
        if left:
            self._leave(Refusal(_describe(left)))
        kept = _fx.mode_changes(module, is_split=bool(left)) | left.keys()
        kept |= set(filter(_fx.reads_a_float, _fx.operations(module)))
        if not kept:
            return self._or_else(module, may_search)
        stretches = itertools.groupby(_fx.operations(module), kept.__contains__)
        ours = [list(nodes) for is_kept, nodes in stretches if not is_kept]
        ours = [nodes for nodes in ours if any(map(_fx.has_tensors, nodes))]
        return _fx.with_outlined(module, ours, lambda part: self._or_else(part, may_search))

    def _or_else(self, module: fx.GraphModule, may_search: bool) -> Callable[..., Any]:
        """Runs `module` in an engine, or else in as many parts as it takes."""
        piece = _Piece(module, self._settings, self._family)
        in_parts: Callable[..., Any] | None = None

        def run(*args: Any) -> Any:
            nonlocal in_parts, may_search
            if in_parts is not None:
                return in_parts(*args)
            try:
                return piece(args)
            except Refusal as refusal:
                if may_search and refusal not in (NEEDS_GRADIENTS, TRANSFORMED):
                    may_search = False
                    if left := self._search(module):
                        in_parts = self._split(module, left, may_search=False)
                        return in_parts(*args)
                self._leave(refusal)
            return module.forward(*args)

        return run

    def _search(self, module: fx.GraphModule) -> dict[fx.Node, str]:
        verdicts: dict[str, str | None] = {}
        left = {}
        with COMPILING:
            for node in _fx.operations(module):
                if not _fx.uses_tensors(node):
                    continue
                if (kind := _fx.kind_of(node)) not in verdicts:
                    verdicts[kind] = self._try_alone(module, node)
                if why := verdicts[kind]:
                    left[node] = why
        return left

    def _try_alone(self, module: fx.GraphModule, node: fx.Node) -> str | None:
        alone, inputs, _ = _fx.outline(module, [node], keeps_all=True)
        examples, structure = flatten(tuple(map(_fx.example_of, inputs)), {})

        def call(operands: Sequence[Any]) -> Any:
            return alone.forward(*unflatten(operands, structure)[0])

        names = [f"input{i}" for i in range(len(examples))]
        try:
            leaves = list(map(_fx.leaf_of_example, examples))
            graph = export(Callee(alone, call, names), leaves, set(), self._settings)
            if graph.outputs:
                Program(graph, leaves, (), {}, tf32=False).check_import()
        except Refusal as refusal:
            return refusal.cause
        return None


def _describe(left: Mapping[fx.Node, str]) -> str:
    by_operator: dict[str, list[str]] = {}
    for node, why in left.items():
        by_operator.setdefault(_fx.operator_name(node), []).append(why)
    return "\n          ".join(
        f"{name}{f' ({len(whys)} times)' if whys[1:] else ''}: {whys[0]}"
        for name, whys in by_operator.items()
    )


class Backend:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def __call__(self, module: fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
        _fx.mark_weights(module, examples)
        compiling = torch._guards.CompileContext.current_compile_id()
        family = _families.setdefault(compiling.frame_id, Family()) if compiling else Family()
        return _Graph(module, replace(self._settings, said=family.said), family).__call__


def backend(
    module: fx.GraphModule,
    examples: Sequence[Any],
    mode: str = "default",
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(backend="burnish")` calls. `options` are those of `burnish.compile`."""
    if mode not in _LEVELS_OF_MODES:
        raise Error(f"there is no mode {mode!r}", "the modes are " + ", ".join(_LEVELS_OF_MODES))
    settings = Settings.of({"optimization_level": _LEVELS_OF_MODES[mode], **(options or {})})
    return Backend(settings)(module, examples)
