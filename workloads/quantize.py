"""Symmetric int8 or FP8 post-training quantization of an ONNX graph, in explicit Q/DQ form.

Placement follows NVIDIA's tools: a QuantizeLinear/DequantizeLinear pair stands before both operands
of Conv, Gemm and MatMul, weights stay float in the file, and biases and results are not quantized.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from workloads.cases import Feed, reference_session

_PRODUCTS = ("Conv", "Gemm", "MatMul")
_LARGEST: dict[int, int] = {TensorProto.INT8: 127, TensorProto.FLOAT8E4M3FN: 448}


@dataclass(frozen=True)
class Recipe:
    per_channel_weights: bool
    residuals: bool
    # The percentile of an activation's magnitudes that is kept; larger values saturate.
    percentile: float
    # Glob patterns over the names of nodes that stay in floating point.
    exclude: Sequence[str] = ()
    # FP8 needs a model of opset 19 or later.
    element: int = TensorProto.INT8


def quantize(serialized: bytes, recipe: Recipe, calibration: Feed) -> bytes:
    model = onnx.load_from_string(serialized)
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    operands = _product_operands(graph, recipe.exclude)
    if recipe.residuals:
        operands |= _skip_operands(graph)
    tensors = {graph.node[node].input[slot] for node, slot in operands}
    ranges = _measure(model, sorted(tensors - weights.keys()), calibration, recipe.percentile)

    nodes: list[NodeProto] = []
    dequantized: dict[str, str] = {}
    for index, node in enumerate(graph.node):
        for slot, name in enumerate(node.input):
            if (index, slot) not in operands:
                continue
            if name not in dequantized:
                if name in weights:
                    axis = _channel_axis(node) if recipe.per_channel_weights else None
                    limit = _weight_range(weights[name], axis)
                    nodes += _pair(graph, name, limit, axis, recipe.element)
                else:
                    nodes += _pair(graph, name, ranges[name], None, recipe.element)
                dequantized[name] = nodes[-1].output[0]
            node.input[slot] = dequantized[name]
        nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)
    return model.SerializeToString()


def _product_operands(graph: GraphProto, exclude: Sequence[str]) -> set[tuple[int, int]]:
    """The (node index, input slot) of each operand of a product that is not excluded."""
    products = {i: node.name for i, node in enumerate(graph.node) if node.op_type in _PRODUCTS}
    kept = set(products)
    for pattern in exclude:
        matches = {i for i, name in products.items() if fnmatchcase(name, pattern)}
        if not matches:
            raise ValueError(f"{pattern!r} excludes no node")
        kept -= matches
    return {(i, slot) for i in kept for slot in (0, 1)}


def _skip_operands(graph: GraphProto) -> set[tuple[int, int]]:
    """The skip input of each residual Add: the one with fewer weighted layers behind it."""
    weights = {tensor.name for tensor in graph.initializer}
    depth: dict[str, int] = {}
    found = set()
    for index, node in enumerate(graph.node):
        depths = [depth.get(name, 0) for name in node.input]
        if node.op_type == "Add" and min(depths) > 0 and depths[0] != depths[1]:
            found.add((index, depths.index(min(depths))))
        has_weights = not weights.isdisjoint(node.input)
        reached = 0 if node.op_type == "Shape" else max(depths, default=0) + has_weights
        depth.update(dict.fromkeys(node.output, reached))
    return found


def _measure(
    model: ModelProto, names: Sequence[str], feed: Feed, percentile: float
) -> dict[str, np.ndarray]:
    """Runs the float model on `feed` and returns the clipping range of each named tensor."""
    outputs = model.graph.output
    declared = [output.name for output in outputs]
    outputs.extend(helper.make_empty_tensor_value_info(n) for n in names if n not in declared)
    session = reference_session(model.SerializeToString())
    del outputs[len(declared) :]
    values = session.run(list(names), dict(feed))
    return {name: np.percentile(np.abs(value), percentile) for name, value in zip(names, values)}


def _channel_axis(node: NodeProto) -> int:
    """The axis of the node's weight that runs over output channels."""
    transposed = any(a.name == "transB" and a.i for a in node.attribute)
    return 0 if node.op_type == "Conv" or transposed else 1


def _weight_range(weight: TensorProto, axis: int | None) -> np.ndarray:
    magnitudes = np.abs(numpy_helper.to_array(weight))
    return magnitudes.max(axis=tuple(a for a in range(magnitudes.ndim) if a != axis))


def _pair(
    graph: GraphProto, name: str, limit: np.ndarray, axis: int | None, element: int
) -> list[NodeProto]:
    """Adds a scale and a zero point to `graph`; returns the Q and DQ nodes for tensor `name`."""
    scale = np.asarray(limit / _LARGEST[element], dtype=np.float32)
    parameters: dict[str, np.ndarray] = {
        f"{name}/scale": scale,
        f"{name}/zero_point": np.zeros(scale.shape, helper.tensor_dtype_to_np_dtype(element)),
    }
    graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in parameters.items())
    steps = (("QuantizeLinear", name, f"{name}/q"), ("DequantizeLinear", f"{name}/q", f"{name}/dq"))
    return [
        helper.make_node(op, [source, *parameters], [target], f"{name}/{op}", axis=axis)
        for op, source, target in steps
    ]
