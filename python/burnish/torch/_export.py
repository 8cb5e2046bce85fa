"""From a call to a Graph, by way of the engine cache."""

import contextlib
import functools
import gc
import hashlib
import importlib.metadata
import os
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from burnish import _native
from burnish._error import Error
from burnish._quiet import quietly
from burnish.torch._aliases import arguments_of
from burnish.torch._formulas import function_of
from burnish.torch._quirks import export_modes, nodes_of
from burnish.torch._settings import Refusal, Settings
from burnish.torch._signature import Axis, Leaf, current_modes
from burnish.torch._trace import Callee, Graph, Trace
from burnish.torch._transcript import Scribe, Transcript, setting_of


@functools.cache
def _versions() -> str:
    try:
        exporter = importlib.metadata.version("onnxscript")
    except importlib.metadata.PackageNotFoundError:
        remedy = 'pip install "burnish[torch]"'
        raise Error("compiling PyTorch's modules needs onnxscript", remedy) from None
    ours = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return f"{torch.__version__} {exporter} {hashlib.sha256(ours).hexdigest()}"


def _check_operator(node: Any) -> None:
    """Refuses what the exporter would translate to something that means less."""
    operator, given = node.target, arguments_of(node)
    trains = given.get("train", given.get("training", given.get("use_input_stats")))
    if trains and given.get("running_mean") is not None:
        raise Refusal(f"{operator} updates its statistics", "call eval() on the module")
    # Layers that may be dropped in training often draw a number that inference never reads.
    is_read = node.users or operator._schema.is_mutable
    if is_read and torch.Tag.nondeterministic_seeded in operator.tags:
        chances = [given[name] for name in ("dropout_p", "dropout") if name in given]
        chances += [given["p"]] if "dropout" in operator.__name__ else []
        if trains is not False and (not chances or any(chances)):
            raise Refusal(f"{operator} draws from PyTorch's random numbers")
    if operator.__name__.startswith("as_strided"):
        raise Refusal(f"{operator} depends on how PyTorch lays tensors out")
    if operator.__name__.startswith("_assert_async"):
        raise Refusal("it asserts something of a tensor's values")


def holds(graph: Graph, leaves: Sequence[Leaf]) -> bool:
    sizes = [leaf.sizes for leaf in leaves]
    return bool(function_of(" and ".join(f"({each})" for each in graph.guards) or "True")(sizes))


def _translate(trace: Trace, embeds: bool) -> tuple[bytes, list[str]]:
    """The model, and the guards that decomposing its operators adds."""
    from burnish.torch import _onnx  # It takes a second, which a hit in the cache saves.

    for node in nodes_of(trace.program):
        if isinstance(node.target, torch._ops.OpOverload):
            _check_operator(node)
    model = _onnx.translate(trace, {} if embeds else trace.lifted)
    return model, list(trace.formulas.guards())


class _Entry:
    def __init__(self, settings: Settings, *content: object) -> None:
        self._folder = os.fsencode(settings.cache_folder)
        self._key = repr((_versions(), current_modes()[:2], content)).encode()

    def find(self) -> Any:
        found = _native.find_in_engine_cache(self._key, self._folder)
        return pickle.loads(found) if found else None

    def store(self, value: object) -> None:
        _native.add_to_engine_cache(self._key, pickle.dumps(value), self._folder)


def _from_source(
    callee: Callee, leaves: Sequence[Leaf], varying: set[Axis], settings: Settings
) -> Graph:
    entry = _Entry(settings, callee.source, leaves, sorted(varying))
    graph: Graph | None = entry.find()
    if graph is None:
        trace = Trace(callee, leaves, varying, keeps_views=True)
        graph = trace.graph
        if graph.outputs:
            graph.model, guards = _translate(trace, embeds=True)
            graph.guards += guards
        entry.store(graph)
    return graph


def _from_trace(trace: Trace, leaves: Sequence[Leaf], settings: Settings) -> Graph:
    graph = trace.graph
    if not graph.outputs:
        return graph
    entry = _Entry(settings, trace.text())
    traced_guards = graph.guards
    found = entry.find()
    if found is not None:
        graph.model, graph.guards = found[0], traced_guards + found[1]
    if found is None or not holds(graph, leaves):
        found = _translate(trace, embeds=False)
        entry.store(found)
        graph.model, graph.guards = found[0], traced_guards + found[1]
    for name, tensor in trace.lifted.items():
        graph.inputs[name] = len(leaves) + len(graph.lifted)
        graph.lifted.append(tensor)
    return graph


def _from_transcript(callee: Callee, leaves: Sequence[Leaf], settings: Settings) -> Graph:
    if (setting := setting_of(callee)) is None:
        return _from_trace(Trace(callee, leaves, set(), keeps_views=True), leaves, settings)
    entry = _Entry(settings, setting, leaves)
    known: Transcript | None = entry.find()
    if known and (graph := known.rehearse(callee, leaves)):
        return graph
    scribe = Scribe(callee)
    trace = Trace(replace(callee, call=scribe.call), leaves, set(), keeps_views=True)
    graph = _from_trace(trace, leaves, settings)
    if transcript := scribe.transcript(graph):
        entry.store(transcript)
    return graph


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """They would take a fifth of an export's time, and find little."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def export(
    callee: Callee,
    leaves: Sequence[Leaf],
    varying: set[Axis],
    settings: Settings,
    keeps_views: bool = True,
) -> Graph:
    """Raises a Refusal if it cannot. Without `keeps_views`, each returned tensor is an output."""
    _versions()
    try:
        with _without_collections(), callee.around_tracing(), quietly(), export_modes():
            if callee.source is not None:
                return _from_source(callee, leaves, varying, settings)
            if keeps_views and not varying:
                return _from_transcript(callee, leaves, settings)
            return _from_trace(Trace(callee, leaves, varying, keeps_views), leaves, settings)
    except Exception as error:
        raise Refusal.of(error, "it cannot be exported") from error
