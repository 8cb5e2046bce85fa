"""PyTorch's ONNX exporter, asked for a model whose weights are inputs."""

from collections.abc import Collection

import torch
from onnxscript import ir, opset23 as op

from burnish.torch._quirks import nodes_of
from burnish.torch._settings import Refusal
from burnish.torch._trace import Trace
from burnish.torch._translations import TRANSLATIONS, check_translation, widen_scalings


def translate(trace: Trace, weights: Collection[str]) -> bytes:
    """The initializers named in `weights` become inputs."""
    widen_scalings(trace.program)
    exported = torch.onnx.export(
        trace.program,
        dynamo=True,
        opset_version=op.version,
        optimize=False,
        verbose=False,
        custom_translation_table=TRANSLATIONS,
    )
    for operation in nodes_of(exported.exported_program):
        check_translation(operation)
    signature = exported.exported_program.graph_signature
    for name in (*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()):
        raise Refusal(f"it changes its own tensor {name.removeprefix('root.')!r}")
    if len(signature.user_inputs_to_mutate) > len(trace.graph.updates):
        raise Refusal("it changes an argument through `.data`")
    graph = exported.model.graph
    names = [*trace.graph.inputs, *(output.name for output in trace.graph.outputs)]
    for node in ir.traversal.RecursiveGraphIterator(graph):
        # They hold paths and line numbers, and the cache knows a graph by its bytes.
        node.metadata_props.clear()
        for value in node.outputs:
            value.metadata_props.clear()
            value.name = f"{value.name}'" if value.name in names else value.name
    for value, name in zip([*graph.inputs, *graph.outputs], names, strict=True):
        value.name = name
    for name, value in list(graph.initializers.items()):
        if name in weights or not value.uses():
            del graph.initializers[name]
        if name in weights:
            value.const_value = None
            graph.inputs.append(value)
    graph.metadata_props.clear()
    exported.model.metadata_props.clear()
    serialized: bytes = ir.to_proto(exported.model).SerializeToString()
    return serialized
