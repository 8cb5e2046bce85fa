"""PyTorch's ONNX exporter, asked for a model whose weights are inputs."""

from collections.abc import Collection
from typing import Any

import torch
from onnxscript import ir, opset23 as op

from burnish.torch._settings import Refusal
from burnish.torch._trace import Trace

aten = torch.ops.aten
_FAR_OUT_OF_RANGE = 2**31 - 1


def _from_the_start(indices: Any) -> Any:
    """ONNX counts a negative index from the end, where these operators of PyTorch refuse it."""
    zero, far = (op.CastLike(op.Constant(value_int=n), indices) for n in (0, _FAR_OUT_OF_RANGE))
    return op.Where(op.Less(indices, zero), far, indices)


def _embedding(
    weight: Any,
    indices: Any,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    return op.Gather(weight, _from_the_start(indices))


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """ONNX's operator takes four axes, and pads a short mask where PyTorch broadcasts it."""
    rank = len(query.shape)
    if not rank == len(key.shape) == len(value.shape) <= 4:
        raise Refusal("scaled_dot_product_attention has more than four axes, or mixed ranks")
    added = op.Constant(value_ints=list(range(4 - rank))) if rank < 4 else None
    if attn_mask is not None:
        rows, columns = (op.Shape(each, start=-2, end=-1) for each in (query, key))
        attn_mask = op.Expand(attn_mask, op.Concat(rows, columns, axis=0))
    if added is not None:
        query, key, value = (op.Unsqueeze(each, added) for each in (query, key, value))
    result = op.Attention(query, key, value, attn_mask, scale=scale, is_causal=int(is_causal))[0]
    return result if added is None else op.Squeeze(result, added)


_TRANSLATIONS = {
    aten.embedding.default: _embedding,
    aten.scaled_dot_product_attention.default: _attention,
}


def translate(trace: Trace, weights: Collection[str]) -> bytes:
    """The initializers named in `weights` become inputs."""
    exported = torch.onnx.export(
        trace.program,
        dynamo=True,
        opset_version=op.version,
        optimize=False,
        verbose=False,
        custom_translation_table=_TRANSLATIONS,
    )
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
