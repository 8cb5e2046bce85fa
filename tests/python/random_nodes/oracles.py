"""What other implementations make of a drawn node."""

from itertools import product

import ml_dtypes
import numpy as np
from onnx import helper, shape_inference
from onnx.reference import ReferenceEvaluator

from support import model_from_nodes, run_onnxruntime

from .draw import is_float
from .formulas import FORMULAS, by_formula

F32, F64, I64 = map(np.dtype, (np.float32, np.float64, np.int64))
# Whatever the type, ONNX's evaluator does part of these in f32.
ROUNDED_BY_ONNX = {"DeformConv", "GroupNormalization", "LayerNormalization", "Resize"}
# onnxruntime crashes if an input of these is empty or a scalar.
FRAGILE = {"Einsum", "ReduceL2", "ReduceLogSum", "ReduceSumSquare", "Unique"}


def model_of(draw, inputs, constants=(), opset=None):
    weights = {name: draw.inputs[name] for name in constants}
    return model_from_nodes([draw.proto], inputs, draw.proto.output, weights, opset or draw.opset)


def output_types(draw):
    """By the schema, or else by inference: an attribute may choose them."""
    inferred = shape_inference.infer_shapes(model_of(draw, draw.inputs)).graph.output
    formals = [
        draw.schema.outputs[min(i, len(draw.schema.outputs) - 1)] for i in range(len(inferred))
    ]
    return [
        np.dtype(helper.tensor_dtype_to_np_dtype(number)) if number else draw.types[formal.type_str]
        for formal, number in zip(
            formals, (o.type.tensor_type.elem_type for o in inferred), strict=True
        )
    ]


def by_onnxruntime(model, feed):
    return run_onnxruntime(model, feed).values()


def by_onnx(model, feed):
    return ReferenceEvaluator(model).run(None, feed)


def attempts(draw):
    """Oracles, each with an opset and with types for the inputs whose own it may lack."""
    singles = {name: F32 for name, x in draw.inputs.items() if is_float(x.dtype)}
    data = [n for i, n in enumerate(draw.proto.input) if draw.formal_type(i) == draw.formal_type(0)]
    stand_ins = [{}, singles | dict.fromkeys(data, F32)]
    if data and not is_float(draw.dtype(0)):
        stand_ins.append(singles | dict.fromkeys(data, I64))
    degenerate = any(x.size == 0 or x.ndim == 0 for x in draw.inputs.values())
    oracles = [by_onnx] if degenerate and draw.op in FRAGILE else [by_onnxruntime, by_onnx]
    for types, oracle in product(stand_ins, oracles):
        yield oracle, types, draw.opset
    if draw.opset == 22:  # It only added bf16, and onnxruntime lacks some of its operators.
        yield by_onnxruntime, singles, 21


def answers(draw):
    """Yields the name of each oracle that can run the node, its results, and their precision.

    Each has faults of its own, so they do not always agree.
    """
    if draw.op in FORMULAS:
        # A norm's statistics are as precise as its input, whatever the type of its other outputs.
        single = draw.op.endswith("Normalization") and draw.dtype(0) != F64
        yield "the formula", by_formula(draw), F32 if single else F64
        return
    for oracle, types, opset in attempts(draw):
        feed = {name: x.astype(types.get(name, x.dtype)) for name, x in draw.inputs.items()}
        try:
            results = oracle(model_of(draw, feed, opset=opset), feed)
        except Exception:  # They report what they lack with exceptions of every kind.
            continue
        typed = [np.asarray(y).astype(t) for y, t in zip(results, output_types(draw), strict=True)]
        single = F32 in types.values() or (oracle is by_onnx and draw.op in ROUNDED_BY_ONNX)
        yield oracle.__name__, typed, F32 if single else F64


def agree(got, want, precision):
    """Integers must be equal. Floats may be a few roundings of the largest finite one apart."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if not is_float(got.dtype):
        return np.array_equal(got, want)
    ours, theirs = got.astype(F64), want.astype(F64)
    tolerance = {1: 0, 2: 2 * float(ml_dtypes.finfo(got.dtype).eps), 4: 2e-5, 8: 1e-11}
    error = tolerance[min(got.itemsize, precision.itemsize)]
    largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    return np.allclose(
        ours, theirs, rtol=error, atol=error * np.clip(largest, 1e-3, 64), equal_nan=True
    )
