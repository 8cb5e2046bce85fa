"""Gives a decoder whose caches grow by Concat caches of a fixed capacity instead.

The model is only wrapped, in standard operators: each cache is cut to its length on the way in, and
filled up again on the way out. The compiler recognises that, and updates it in place.
"""

from collections.abc import Iterator, Mapping, Sequence

import onnx
from onnx import TensorProto, helper

from burnish._error import Error

LENGTH = "cache_length"
_FIRST_OPSET = 13


def fix_caches(
    model: onnx.ModelProto, caches: Mapping[str, str], masks: Sequence[str] = ()
) -> None:
    """Edits `model`, which keeps its names and gains the input `cache_length`, of one int64.

    That says how many slots are filled before a run, and the new tokens take the next ones. They
    are counted along axis 1 of the first input that is neither a cache nor a mask.

    Args:
        model: Its weights need not be loaded.
        caches: Each growing input, and its output. They grow along their last axis but one, which
            comes to have the size `capacity`.
        masks: Inputs whose last axis covers the past and the new tokens. It too becomes `capacity`.
    """
    graph = model.graph
    inputs = {info.name: info for info in graph.input}
    outputs = {info.name: info for info in graph.output}
    tokens = next((name for name in inputs if name not in caches and name not in masks), None)
    _check(model, [*caches, *masks], list(caches.values()))
    if tokens is None:
        raise Error("the model has no input for its new tokens", "give a decoder")

    inner = {name: f"{name}/in_use" for name in [*caches, *masks, *caches.values()]}
    _rename(graph, inner)
    before = [
        *_size_of(tokens, 1, "cache/new"),
        *_size_of(next(iter(caches)), -2, "cache/capacity"),
        _node("Add", [LENGTH, "cache/new"], ["cache/filled"]),
        _node("Sub", ["cache/capacity", "cache/filled"], ["cache/free"]),
        _node("Concat", [LENGTH, "cache/new", "cache/free"], ["cache/parts"], axis=0),
        _node("Concat", ["cache/filled", "cache/free"], ["cache/halves"], axis=0),
    ]
    after = []
    for mask in masks:
        before.append(
            _node("Split", [mask, "cache/halves"], [inner[mask], f"{mask}/free"], axis=-1)
        )
        _name_axis(inputs[mask], -1)
    for past, present in caches.items():
        parts = [inner[past], f"{past}/new", f"{past}/free"]
        before.append(_node("Split", [past, "cache/parts"], parts, axis=-2))
        # This refuses a model that drops old tokens, as some do outside a sliding window.
        whole = f"{present}/grown_by_the_new_tokens"
        after.append(_node("Split", [inner[present], "cache/filled"], [whole], axis=-2))
        after.append(_node("Concat", [whole, parts[2]], [present], axis=-2))
        _name_axis(inputs[past], -2)
        outputs[present].type.CopyFrom(inputs[past].type)

    for position, node in enumerate(before):
        graph.node.insert(position, node)
    graph.node.extend(after)
    graph.input.append(helper.make_tensor_value_info(LENGTH, TensorProto.INT64, [1]))


def _check(model: onnx.ModelProto, inputs: list[str], outputs: list[str]) -> None:
    opset = max(
        (use.version for use in model.opset_import if use.domain in ("", "ai.onnx")), default=0
    )
    if opset < _FIRST_OPSET:
        raise Error(f"the model has opset {opset}", f"export it with opset {_FIRST_OPSET} or later")
    ranks = {info.name: len(info.type.tensor_type.shape.dim) for info in model.graph.input}
    if LENGTH in ranks:
        raise Error(f"the model already has an input {LENGTH!r}", "give it as it was exported")
    known = {info.name for info in model.graph.output}
    missing = [name for name in inputs if ranks.get(name, 0) < 2]
    missing += [name for name in outputs if name not in known]
    if missing or not outputs:
        cause = (
            f"the model has no cache or mask named {missing[0]!r}"
            if missing
            else "no cache is named"
        )
        raise Error(cause, "name inputs that have a declared shape, and their outputs")


def _node(kind: str, inputs: list[str], outputs: list[str], **attributes: int) -> onnx.NodeProto:
    node = helper.make_node(kind, inputs, outputs, outputs[0])
    node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    return node


def _size_of(tensor: str, axis: int, name: str) -> Iterator[onnx.NodeProto]:
    position = helper.make_tensor("", TensorProto.INT64, [1], [axis])
    yield helper.make_node("Constant", [], [f"{name}/axis"], value=position)
    yield _node("Shape", [tensor], [f"{name}/shape"])
    yield _node("Gather", [f"{name}/shape", f"{name}/axis"], [name])


def _name_axis(info: onnx.ValueInfoProto, axis: int) -> None:
    info.type.tensor_type.shape.dim[axis].dim_param = "capacity"


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """In nodes and their bodies, but not among the graph's own inputs and outputs."""
    for info in graph.value_info:
        info.name = names.get(info.name, info.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, names)
                for info in attribute.g.output:
                    info.name = names.get(info.name, info.name)
