"""One exported graph, and its engines for the weights that it has been called with."""

import math
import os
import threading
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.utils import _pytree as pytree

from burnish import _native
from burnish._engine import Engine
from burnish._error import Error
from burnish.torch import _weights
from burnish.torch._checksums import Checksums
from burnish.torch._formulas import function_of, listed
from burnish.torch._runner import Family, Runner
from burnish.torch._settings import Refusal, Settings
from burnish.torch._signature import TYPE_NAMES, Axis, Leaf, leaf_of
from burnish.torch._trace import Graph

# Tracing swaps a module's weights for fakes, and changes settings of the whole process.
COMPILING = threading.RLock()
# A weight that changes again within this many calls becomes an input of the engine.
_RESTLESS_CALLS = 16
# Past this many sets of weights, further ones share an engine that takes them all as inputs.
_MOST_BINDINGS = 64
# A larger table is read where it lies, since a run reads few of its rows and a checksum all.
_MOST_BYTES_OF_A_TABLE = 2**21
_UNBOUNDED = 2**63 - 1
# How many sizes of a range are tried before an engine is saved.
_FAR = 4096

# The least, opt and greatest size. None is no bound.
Range = tuple[int, int, int | None]


class Outdated(Exception):
    """The module is no longer what was traced."""


@dataclass(eq=False)
class Binding:
    """An engine, with the weights that it holds. Positions are among the weights."""

    runner: Runner | None = None
    frozen: dict[int, _weights.Snapshot] = field(default_factory=dict)
    watch: _weights.Watch | None = None
    checksums: Checksums = field(default_factory=lambda: Checksums([], None))
    # The other weights, which are inputs of the engine.
    loose: list[int] = field(default_factory=list)
    # How many calls there had been when each last changed.
    changed_at: dict[int, int] = field(default_factory=dict)
    calls: int = 0

    def holds(self, weights: list[Tensor]) -> bool:
        frozen = weights.copy()
        for position in reversed(self.loose):
            del frozen[position]
        return self.watch is not None and self.watch.is_undisturbed(frozen)


class Program:
    def __init__(
        self,
        graph: Graph,
        leaves: Sequence[Leaf],
        weights: Sequence[Tensor],
        ranges: Mapping[Axis, Range],
        tf32: bool,
    ) -> None:
        self.graph = graph
        self._leaves, self._ranges, self._tf32 = leaves, ranges, tf32
        self._weights = list(map(leaf_of, [*weights, *graph.lifted]))
        devices = {leaf.detail for leaf in (*leaves, *self._weights) if leaf.is_tensor}
        devices |= {output.device for output in graph.outputs}
        gpus = {device.index for device in devices if device.type == "cuda"}
        if len(gpus) > 1:
            raise Refusal("it uses several GPUs")
        self.gpu: int | None = min(gpus, default=None)
        self._has_host_outputs = bool(gpus) and any(o.device.type == "cpu" for o in graph.outputs)
        self._shared = graph.written | {r.item for r in graph.results if r.source == "operand"}
        # Whether `check_aliases` and `finish` read the operands.
        self.has_effects = bool(self._shared)
        self.bindings: dict[Any, Binding] = {}
        self._bindings_made = 0
        self.allows = function_of(" and ".join(f"({each})" for each in self._guards()) or "True")
        shapes = listed([output.shape for output in graph.outputs])
        values = listed([result.formula for result in graph.results])
        # It gives the shapes of the outputs, and the values of the results' formulas.
        self.evaluate = function_of(listed([shapes, values]))
        self._is_one_tensor = graph.structure.is_leaf()

    def _guards(self) -> list[str]:
        guards = []
        for position, leaf in enumerate(self._leaves):
            for axis, size in enumerate(leaf.sizes):
                least, _, most = self._ranges.get((position, axis), (size, size, size))
                upper = "" if most is None else f" <= {most}"
                guards.append(f"{least} <= x[{position}][{axis}]{upper}")
        return guards + list(dict.fromkeys(self.graph.guards))

    def require_all_of(self, ranges: Mapping[Axis, Range]) -> None:
        """A saved engine has no guards, so they must hold for every size that it accepts.

        Sizes that must be equal are the exception, since the engine checks that where they meet.
        """
        remedy = "give `shapes` that one graph serves, or save a module that has seen one shape"
        if ranges != self._ranges:
            raise Error("the module cannot be exported with sizes that vary", remedy)
        traced = [list(leaf.sizes) for leaf in self._leaves]
        sizes_of_one: dict[Any, list[Axis]] = {}
        for (position, axis), (least, _, most) in ranges.items():
            sizes_of_one.setdefault((least, traced[position][axis], most), []).append(
                (position, axis)
            )
        for (least, _, most), axes in sizes_of_one.items():
            sizes = [list(each) for each in traced]
            for size in {*range(least, min(most or _FAR, least + _FAR) + 1), most or least}:
                for position, axis in axes:
                    sizes[position][axis] = size
                if not self.allows(sizes):
                    cause = f"the module does something else for the sizes {sizes}"
                    raise Error(f"{cause} than for {traced}", remedy)

    def check_aliases(self, operands: Sequence[Any]) -> None:
        """The trace had a contiguous tensor of its own for each operand."""
        tensors = operands if self.graph.updates else ()
        storages = Counter(id(o.untyped_storage()) for o in tensors if isinstance(o, Tensor))
        for position in self.graph.updates:
            if storages[id(operands[position].untyped_storage())] > 1:
                raise Refusal("it changes an argument that shares its memory with another")
        for operand in map(operands.__getitem__, self._shared):
            if isinstance(operand, Tensor) and not operand.is_contiguous():
                raise Refusal("it may change or return an argument that is not contiguous")

    def finish(self, operands: Sequence[Any], outputs: list[Tensor], values: Sequence[Any]) -> Any:
        graph = self.graph
        if self._has_host_outputs:
            outputs = [x.to(out.device) for x, out in zip(outputs, graph.outputs, strict=True)]
        for position, output in graph.updates.items():
            operands[position].copy_(outputs[output])
        results = []
        for (source, item, _), value in zip(graph.results, values, strict=True):
            if source == "formula" or source == "constant":
                results.append(item if value is None else value)
                continue
            base = outputs[item] if source == "output" else operands[item]
            if value is not None:
                base = base.as_strided(value[0], value[1], base.storage_offset() + value[2])
            results.append(base)
        if self._is_one_tensor:
            return results[0]
        return pytree.tree_unflatten(results, graph.structure)

    def binding_for(self, given: Sequence[Tensor]) -> Binding:
        """torch.compile gives one graph the weights of every module of a class."""
        key: Any = tuple(map(id, given))
        if (binding := self.bindings.get(key)) is None:
            self._bindings_made += 1
            if self._bindings_made > _MOST_BINDINGS:
                key = None
            elif given:
                weakref.finalize(given[0], _forget, weakref.ref(self), key)
            binding = self.bindings.setdefault(key, Binding())
        return binding

    def check_weights(self, weights: Sequence[Tensor], positions: Iterable[int]) -> None:
        for position in positions:
            tensor = weights[position]
            if (tensor.dtype, tensor.device, tensor.shape) != self._weights[position]:
                raise Outdated

    def _large_tables(self) -> set[int]:
        """The weights on its device that are only looked up in."""
        import onnx

        tables, others = set(), set()
        for node in onnx.ModelProto.FromString(self.graph.model).graph.node:
            count = int(node.op_type == "Gather")
            tables.update(node.input[:count])
            others.update(node.input[count:])
        positions = {self.graph.inputs.get(name, -1) for name in tables - others}
        return {
            i
            for i, leaf in enumerate(self._weights)
            if i + len(self._leaves) in positions
            and leaf.detail.index == self.gpu
            and math.prod(leaf.sizes) * leaf.kind.itemsize > _MOST_BYTES_OF_A_TABLE
        }

    def update_snapshots(
        self, binding: Binding, weights: Sequence[Tensor], settings: Settings
    ) -> None:
        """The binding's engine is dropped if they have changed."""
        self.check_weights(weights, range(len(weights)))
        if binding.watch is None:
            loose = {position - len(self._leaves) for position in self.graph.updates}
            loose |= self._large_tables() if settings.check_weights else set()
            is_shared = binding is self.bindings.get(None)
            candidates = [] if is_shared else [i for i in range(len(weights)) if i not in loose]
            _weights.move_out_of_files([weights[position] for position in candidates])
        else:
            candidates = list(binding.frozen)
        frozen = {}
        for position in candidates:
            earlier = binding.frozen.get(position)
            taken = _weights.snapshot(weights[position], earlier)
            if earlier is not None and taken is not earlier:
                last = binding.changed_at.get(position, -_RESTLESS_CALLS)
                binding.changed_at[position] = binding.calls
                # What has written it unseen may do so again, and could then spoil a queued call.
                if binding.calls - last < _RESTLESS_CALLS or binding.checksums.have_failed:
                    taken = None
            if taken is not None:
                frozen[position] = taken
        if frozen != binding.frozen:
            binding.runner = None
        binding.frozen = frozen
        binding.loose = [position for position in range(len(weights)) if position not in frozen]
        binding.watch = _weights.Watch([weights[position] for position in frozen])

    def check_import(self) -> None:
        try:
            _native.check_import(self.graph.model, {})
        except Error as error:
            raise Refusal.of(error, "its ONNX form cannot be imported") from error

    def make_runner(self, binding: Binding, settings: Settings, family: Family) -> Runner:
        data = {position: taken.data for position, taken in binding.frozen.items()}
        engine = self.build(data, settings)
        return Runner(engine, self.graph.inputs, self.graph.outputs, len(self._leaves), family)

    def build(self, data: Mapping[int, Any], settings: Settings) -> Engine:
        """`data` has the bytes of the weights that it is to hold, by position."""
        import onnx

        model = onnx.ModelProto.FromString(self.graph.model)
        held, shapes = {}, {}
        for declared in model.graph.input:
            name, tensor = declared.name, declared.type.tensor_type
            position = self.graph.inputs[name]
            if (weight := position - len(self._leaves)) in data:
                held[name] = data[weight]
                model.graph.initializer.add(
                    name=name,
                    data_type=tensor.elem_type,
                    dims=self._weights[weight].sizes,
                    data_location=onnx.TensorProto.EXTERNAL,
                    external_data=[{"key": "location", "value": name}],
                )
            elif weight < 0 and (profile := self._profile(position, tensor.shape.dim)):
                shapes[name] = profile
        options = _native.BuildOptions(
            fp16=settings.fp16,
            bf16=settings.bf16,
            tf32=self._tf32,
            sparse_weights=settings.sparse_weights,
            workspace=settings.workspace,
            optimization_level=settings.optimization_level,
            shapes=shapes,
        )
        folder = os.fsencode(settings.cache_folder)
        try:
            built = _native.build_cached(model.SerializeToString(), held, options, self.gpu, folder)
        except Error as error:
            raise Refusal.of(error, "its engine cannot be built") from error
        engine = Engine(built)
        for info, output in zip(engine.outputs, self.graph.outputs, strict=True):
            if info.type != TYPE_NAMES[output.dtype]:
                raise Refusal(f"its export gives {info.type} for a result of {output.dtype}")
        return engine

    def _profile(self, position: int, declared: Sequence[Any]) -> list[list[int]] | None:
        """For an integer, these are its values."""
        leaf = self._leaves[position]
        free = [not size.HasField("dim_value") for size in declared] if leaf.is_tensor else [True]
        ranges = [
            self._ranges[position, axis] if is_free else (size, size, size)
            for axis, (size, is_free) in enumerate(zip(leaf.sizes, free, strict=True))
        ]
        bounds = [[_UNBOUNDED if r[i] is None else r[i] for r in ranges] for i in range(3)]
        return bounds if any(free) else None  # type: ignore[return-value]


def _forget(program: "weakref.ref[Program]", key: Any) -> None:
    if (alive := program()) is not None:
        alive.bindings.pop(key, None)
