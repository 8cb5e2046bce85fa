"""Small files that ask for more than the limits allow.

Run as a script, it prints the time and the memory that the tool takes to refuse each.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support import TOOL, model_from_nodes, model_from_text

RELU = "g (float[2] x) => (y) { y = Relu(x) }"


def field(number, contents):
    """A protobuf field, for messages that the onnx package would not write, or only slowly."""
    header, size = bytearray([number << 3 | 2]), len(contents)
    while size >= 128:
        header.append(size % 128 + 128)
        size //= 128
    return bytes([*header, size]) + contents


def with_graph(graph):
    return model_from_text(RELU).SerializeToString() + field(7, graph)


def subgraphs(depth):
    graph = b""
    for _ in range(depth):
        graph = field(1, field(4, b"If") + field(5, field(6, graph)))
    return with_graph(graph)


def branching(depth, innermost):
    """Text for a node that gives r0, by way of Ifs within Ifs."""
    node = f"r{depth} = {innermost}"
    for level in reversed(range(depth)):
        taken = f"then_branch = t () => (r{level + 1}) {{ {node} }}"
        other = f"else_branch = e () => (e{level}) {{ e{level} = Neg(x) }}"
        node = f"r{level} = If(c) <{taken}, {other}>"
    return node


def functions(depth, body):
    """F0 calls F1, and so on. `body(callee)` is the text of the nodes that give r0."""
    text = "g (float[2] x, bool c) => (y) { y = local.F0(x, c) }"
    for level in range(depth):
        nodes = body(f"local.F{level + 1}") if level + 1 < depth else "r0 = Relu(x)"
        text += '<domain: "local", opset_import: ["": 21, "local": 1]>'
        text += f"F{level} (x, c) => (r0) {{ {nodes} }}"
    model = model_from_text(text)
    model.opset_import.add(domain="local", version=1)
    return model


def loops(depth):
    node = f"r{depth} = Neg(v{depth})"
    for level in reversed(range(depth)):
        inputs = f"i{level}, go{level}, v{level + 1}"
        body = f"b ({inputs}) => (go{level}, r{level + 1}) {{ {node} }}"
        node = f"r{level} = Loop(n, , v{level}) <body = {body}>"
    return model_from_text(f"g (float[2] v0, int64 n) => (r0) {{ {node} }}")


def one_node(op, *shapes, weights=(), **attributes):
    """Its first input is float, later ones are int64, and `weights` come last."""
    inputs = {f"x{i}": (np.int64 if i else np.float32, shape) for i, shape in enumerate(shapes)}
    constants = {f"w{i}": np.int64(values) for i, values in enumerate(weights)}
    node = helper.make_node(op, [*inputs, *constants], ["y"], **attributes)
    return model_from_nodes([node], inputs, ["y"], constants)


def with_initializer(*dims):
    model = model_from_text(RELU)
    model.graph.initializer.add(name="w", dims=dims, data_type=onnx.TensorProto.FLOAT)
    return model


def with_sparse(*dims):
    model = model_from_text(RELU)
    values, indices = np.float32([1]), np.int64([0])
    parts = numpy_helper.from_array(values, "w"), numpy_helper.from_array(indices)
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, dims))
    return model


def ngrams(skip):
    pool = {"pool_int64s": [1, 2], "ngram_counts": [0, 0], "ngram_indexes": [0], "mode": "TF"}
    lengths = {"min_gram_length": 2, "max_gram_length": 2, "max_skip_count": skip}
    return one_node("TfIdfVectorizer", ["n"], **pool, **lengths)


def product_of_sums(rank):
    nodes = "padded = Pad(x, pads) s = Shape(x) longer = Add(s, two) y = Reshape(padded, longer)"
    weights = {"pads": np.ones(2 * rank, np.int64), "two": np.int64(2)}
    return model_from_text(f"g (float[{','.join('?' * rank)}] x) => (y) {{ {nodes} }}", weights)


NESTING, NODES, AXES = "64 levels of nesting", "524288 nodes", "64 axes"
ELEMENTS = "1099511627776 elements"
# By name: what makes the model, and part of its refusal.
CASES = {
    "subgraphs": (lambda: subgraphs(10_000), NESTING),
    "calls": (lambda: functions(1000, lambda f: f"r0 = {f}(x, c)"), "more than 64 calls deep"),
    "subgraphs in calls": (lambda: functions(20, lambda f: branching(9, f"{f}(x, c)")), NESTING),
    "loops": (lambda: loops(20), "10 loops within loops"),
    "doubling calls": (lambda: functions(60, lambda f: f"t = {f}(x, c) r0 = {f}(t, c)"), NODES),
    "empty nodes": (lambda: with_graph(field(1, b"") * 10**7), NODES),
    "empty attributes": (lambda: with_graph(field(1, field(5, b"") * 10**7)), "2097152 inputs"),
    "rank of an input": (lambda: one_node("Relu", [1] * 100_000), AXES),
    "rank of a weight": (lambda: with_initializer(*[1] * 100_000), AXES),
    "rank of a result": (lambda: one_node("Gather", [1] * 40, [1] * 40), AXES),
    "Reshape": (lambda: one_node("Reshape", [1], [10**9]), AXES),
    "Expand": (lambda: one_node("Expand", [1], [10**9]), AXES),
    "Unsqueeze": (lambda: one_node("Unsqueeze", [1], weights=[range(100_000)]), AXES),
    "size of an input": (lambda: one_node("Relu", [2**21, 2**21]), ELEMENTS),
    "size of a result": (lambda: one_node("ConstantOfShape", weights=[[2**21] * 2]), ELEMENTS),
    "size of a weight": (lambda: with_initializer(2**21, 2**21), ELEMENTS),
    "weight with no data": (lambda: with_initializer(2**32), "needs 17179869184 bytes, but has 0"),
    "sizes that overflow": (lambda: with_initializer(0, 2**62, 2**62), "cannot have the shape"),
    "sparse weight": (lambda: with_sparse(2**16, 2**16), "268435456 elements in a sparse"),
    "n-grams": (lambda: ngrams(2**60), "1024 items"),
    "formula": (lambda: product_of_sums(40), "16384 factors"),
}


def contents_of(case):
    model = CASES[case][0]()
    return model if isinstance(model, bytes) else model.SerializeToString()


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        for case in CASES:
            path.write_bytes(contents_of(case))
            start = time.perf_counter()
            tool = subprocess.Popen(
                [TOOL, f"--onnx={path}", "--device=cpu"],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            _, status, usage = os.wait4(tool.pid, 0)
            seconds, busy = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
            # The peak is never below this script's own, which the tool inherits.
            figures = f"{seconds:.2f} s, {busy:.2f} s of CPU, at most {usage.ru_maxrss >> 10} MiB"
            print(f"{case:20} exit {os.waitstatus_to_exitcode(status)}, {figures}")


if __name__ == "__main__":
    main()
