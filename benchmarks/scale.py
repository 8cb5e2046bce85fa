"""How the CPU build copes with very many nodes, and with weights beyond protobuf's 2 GB."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import burnish

NODES_PER_LAYER = 5


def _model(nodes: list[onnx.NodeProto], weights: list[TensorProto], width: int) -> onnx.ModelProto:
    inputs = [helper.make_tensor_value_info("x0", TensorProto.FLOAT, ["rows", width])]
    outputs = [onnx.ValueInfoProto(name=nodes[-1].output[0])]
    graph = helper.make_graph(nodes, "scale", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def build_seconds(node_count: int) -> float:
    """Processor time to build a stack of narrow residual layers."""
    width = 16
    rng = np.random.default_rng(0)
    nodes, weights = [], []
    for i in range(node_count // NODES_PER_LAYER):
        weights += [
            numpy_helper.from_array(rng.standard_normal((width, width), np.float32), f"w{i}"),
            numpy_helper.from_array(rng.standard_normal(width, np.float32), f"b{i}"),
        ]
        nodes += [
            helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"]),
            helper.make_node("Add", [f"p{i}", f"b{i}"], [f"q{i}"]),
            helper.make_node("Tanh", [f"q{i}"], [f"r{i}"]),
            helper.make_node("Add", [f"r{i}", f"x{i}"], [f"s{i}"]),
            helper.make_node("Softmax", [f"s{i}"], [f"x{i + 1}"]),
        ]
    model = _model(nodes, weights, width).SerializeToString()
    start = time.process_time()
    engine = burnish.build(model, device="cpu")
    seconds = time.process_time() - start
    engine.run({"x0": np.ones((1, width), np.float32)})
    return seconds


def check_large_weights(gigabytes: int, folder: Path) -> None:
    """Builds, saves, loads and runs a chain of products whose weights lie in one external file."""
    width = 4096
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((width, width), np.float32) / 64
    x = rng.standard_normal((1, width), np.float32)
    expected = x.astype(np.float64)
    nodes, weights = [], []
    with (folder / "weights.bin").open("wb") as data:
        for i in range(gigabytes * 2**30 // matrix.nbytes):
            weight = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=matrix.shape)
            weight.data_location = TensorProto.EXTERNAL
            weight.external_data.add(key="location", value="weights.bin")
            weight.external_data.add(key="offset", value=str(data.tell()))
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]))
            matrix = np.roll(matrix, 1, axis=0)
            matrix.tofile(data)
            expected = expected @ matrix
    (folder / "model.onnx").write_bytes(_model(nodes, weights, width).SerializeToString())

    start = time.perf_counter()
    burnish.build(folder / "model.onnx", device="cpu").save(folder / "model.engine")
    saved = time.perf_counter()
    (folder / "weights.bin").unlink()
    (got,) = burnish.load(folder / "model.engine", device="cpu").run({"x0": x}).values()
    error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{gigabytes} GiB of weights: built and saved in {saved - start:.1f} s, "
        f"loaded and run in {time.perf_counter() - saved:.1f} s, "
        f"relative error {error:.1e}, peak memory {peak:.1f} GiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000, help="also builds ten times as many")
    parser.add_argument("--gigabytes", type=int, default=3, help="needs twice as much disk")
    args = parser.parse_args()
    if args.gigabytes:
        with tempfile.TemporaryDirectory() as folder:
            check_large_weights(args.gigabytes, Path(folder))
    if args.nodes:
        small, large = build_seconds(args.nodes), build_seconds(10 * args.nodes)
        print(f"{args.nodes} nodes: {small:.2f} s; ten times as many: {large:.2f} s", end="")
        print(f" ({large / small:.1f}x)")


if __name__ == "__main__":
    main()
