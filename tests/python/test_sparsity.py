"""Weights that are 2:4: finding them, and their kernel. Small integers keep every sum exact."""

import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import burnish
from graphs import Graph
from support import assert_outputs_match, run_onnxruntime, run_tool
from test_folded_norms import Layers

EXACT = {"rtol": 0, "atol": 0}


def integers(rng, *shape):
    return rng.integers(-3, 4, shape).astype(np.float32)


def pruned(weights, axis):
    """Keeps the two largest of each four along `axis`."""
    last = np.moveaxis(weights, axis, -1)
    groups = last.reshape(-1, 4)
    kept = np.abs(groups).argsort(1).argsort(1) >= 2
    return np.ascontiguousarray(np.moveaxis((groups * kept).reshape(last.shape), -1, axis))


def operands(g, x, weights, precision):
    if precision != "int8":
        return x, weights
    return g.pair(x, 0.5), g.dequantize(weights.astype(np.int8) * 16, 1 / 16)


def dense_layer(rng, rows, depth, columns, precision="fp16"):
    """The model has a bias, a residual and an activation."""
    g = Graph()
    weights = pruned(integers(rng, depth, columns), 0)
    product = g.add("MatMul", *operands(g, "x", weights, precision))
    y = g.add("Relu", g.add("Add", g.add("Add", product, integers(rng, columns)), "r"))
    return g.model({"x": (np.float32, [rows, depth]), "r": (np.float32, [rows, columns])}, y)


def feed_for(rng, model, rows=None):
    shapes = {x.name: x.type.tensor_type.shape.dim for x in model.graph.input}
    return {x: integers(rng, *(d.dim_value or rows for d in dims)) for x, dims in shapes.items()}


def build(model, device, precision="fp16", level=2, **options):
    options |= {"bf16" if precision == "bf16" else "fp16": True, "optimization_level": level}
    return burnish.build(model, device=device, sparse_weights=True, **options)


def sparse_layers(engine):
    return sum(layer.tactic.startswith("sparse_wgmma") for layer in engine.layers)


def check(engine, model, feed):
    assert_outputs_match(engine.run(feed), run_onnxruntime(model, feed), **EXACT)


@pytest.fixture
def sparse_gpu(hopper, monkeypatch):
    """With no dense rival, and no race against the generic tactic."""
    monkeypatch.setenv("BURNISH_UNTIMED", "1")
    monkeypatch.setenv("BURNISH_TACTICS", "sparse_wgmma")
    return hopper


@pytest.fixture
def count_found(caplog):
    """Builds for the reference, and gives the counts of 2:4 layers and of all."""

    def count(model, **options):
        caplog.clear()
        with caplog.at_level(logging.INFO, "burnish"):
            build(model, "reference", **options)
        (line,) = (line for line in caplog.messages if line.endswith("have 2:4 weights"))
        return int(line.split()[0]), int(line.split()[2])

    return count


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "precision", "level"),
    [
        (1, 40, 1, "fp16", 2),
        (67, 72, 33, "bf16", 2),
        (130, 80, 136, "int8", 2),
        (197, 584, 300, "fp16", 5),
        (333, 1168, 264, "int8", 2),
    ],
)
def test_product(sparse_gpu, rng, rows, depth, columns, precision, level):
    model = dense_layer(rng, rows, depth, columns, precision)
    engine = build(model, sparse_gpu, precision, level)
    assert sparse_layers(engine) == 1
    check(engine, model, feed_for(rng, model))


@pytest.mark.parametrize(
    ("image", "filters", "attributes", "precision"),
    [
        ((2, 64, 9, 7), (136, 64, 1, 1), {}, "fp16"),
        ((3, 72, 11, 13), (40, 72, 3, 2), {"pads": [2, 0, 1, 3], "strides": [2, 1]}, "bf16"),
        ((2, 144, 9, 9), (130, 144, 3, 3), {"pads": [1] * 4}, "int8"),
        ((1, 48, 4, 5, 6), (24, 48, 2, 3, 1), {"dilations": [2, 1, 1]}, "fp16"),
    ],
)
def test_convolution(sparse_gpu, rng, image, filters, attributes, precision):
    g = Graph()
    weights = pruned(integers(rng, *filters), 1)
    y = g.add("Relu", g.add("Conv", *operands(g, "x", weights, precision), **attributes))
    model = g.model({"x": (np.float32, image)}, y)
    engine = build(model, sparse_gpu, precision)
    assert sparse_layers(engine) == 1
    check(engine, model, feed_for(rng, model))


def test_any_number_of_rows_and_a_saved_engine(sparse_gpu, rng):
    model = dense_layer(rng, "n", 64, 40)
    shapes = {x: ((1, width), (90, width), (900, width)) for x, width in [("x", 64), ("r", 40)]}
    built = build(model, sparse_gpu, level=1, shapes=shapes)
    engine = burnish.load(built.serialize(), device=sparse_gpu, allow_replan=False)
    assert sparse_layers(engine) == 1
    for rows in (1, 90, 257, 900):
        check(engine, model, feed_for(rng, model, rows))


def test_four_contexts_with_more_tiles_than_the_gpu_holds(sparse_gpu, rng):
    model = dense_layer(rng, 20011, 192, 776)
    engine = build(model, sparse_gpu, level=3)
    assert sparse_layers(engine) == 1
    feed = feed_for(rng, model)
    (want,) = run_onnxruntime(model, feed).values()

    def run_often(_):
        return all(np.array_equal(*engine.run(feed).values(), want) for _ in range(5))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(run_often, range(4)))


def encoder_layer(rng, rows):
    """Two norms between three products."""
    g = Layers(rng, 64)
    x = g.norm(g.dense("x", 64, 64))
    y = g.norm(g.add("Add", g.dense(x, 64, 64), x))
    y = g.dense(y, 64, 40)
    g.weights = {name: pruned(w, 0) if w.ndim == 2 else w for name, w in g.weights.items()}
    return g.model({"x": (np.float32, [rows, 64])}, y)


def test_norms_are_folded_only_where_rows_are_few(simulated_gpu, rng, caplog):
    with caplog.at_level(logging.INFO, "burnish"):
        for rows in (100, 4096):
            build(encoder_layer(rng, rows), "cpu", level=0)
    found = [line.split()[0] for line in caplog.messages if line.endswith("have 2:4 weights")]
    assert found == ["1", "3"]


def test_a_product_that_sums_its_rows_for_a_norm(sparse_gpu, rng):
    model = encoder_layer(rng, 100)
    engine = build(model, sparse_gpu)
    assert sparse_layers(engine) == 1
    feed = feed_for(rng, model)
    assert_outputs_match(engine.run(feed), run_onnxruntime(model, feed), rel_l2=3e-3)


def test_a_refit_may_bring_dense_weights(hopper_device, monkeypatch, rng):
    if hopper_device != "cpu":
        monkeypatch.setenv("BURNISH_TACTICS", "sparse_wgmma")
        monkeypatch.setenv("BURNISH_UNTIMED", "1")
    g = Graph()
    y = g.add("MatMul", "x", pruned(integers(rng, 64, 48), 0))
    feed = {"x": integers(rng, 70, 64)}
    engine = build(g.model(feed, y), hopper_device)
    almost = pruned(integers(rng, 64, 48), 0)
    almost[-4:, -1] = [1, 0, 2, 3]
    for weights, sparse in [(almost, False), (pruned(almost, 0), True)]:
        engine.refit({"w0": weights})
        assert sparse_layers(engine) == (sparse and hopper_device != "cpu")
        np.testing.assert_array_equal(engine.run(feed)[y], feed["x"] @ weights)


def test_a_chain_is_checked_against_sparse_steps(hopper, monkeypatch, rng):
    monkeypatch.setenv("BURNISH_TACTICS", "sparse_wgmma,chained_products")
    monkeypatch.setenv("BURNISH_UNTIMED", "1")
    g = Graph()
    x = g.add("Relu", g.add("MatMul", "x", pruned(integers(rng, 64, 128), 0)))
    y = g.add("MatMul", x, pruned(integers(rng, 128, 64), 0))
    model = g.model({"x": (np.float32, [900, 64])}, y)
    engine = build(model, hopper, level=1)
    assert engine.layers[-1].tactic.startswith("chained_products")
    check(engine, model, feed_for(rng, model))


def test_zeros_are_found_through_what_the_passes_do(count_found, rng):
    g = Graph()
    gains = [rng.uniform(0.5, 2, 16).astype(np.float32) for _ in range(4)]
    x = g.add("Conv", "x", pruned(integers(rng, 16, 16, 3, 3), 1))
    x = g.add("Flatten", g.add("Relu", g.add("BatchNormalization", x, *gains)))
    parts = [g.add("Gemm", x, pruned(integers(rng, 32, 64), 1), transB=1) for _ in "qkv"]
    found, products = count_found(g.model({"x": (np.float32, [40, 16, 4, 4])}, *parts))
    assert found == products >= 2


@pytest.mark.parametrize(("zero", "found"), [(0, 1), (3, 0)])
def test_quantized_weights_need_a_zero_point_of_0(count_found, rng, zero, found):
    g = Graph()
    codes = pruned(integers(rng, 64, 32), 0).astype(np.int8)
    y = g.add("MatMul", g.pair("x", 0.5), g.dequantize(codes, 0.1, zero))
    assert count_found(g.model({"x": (np.float32, [40, 64])}, y)) == (found, 1)


def test_float_weights_that_are_quantized_in_the_model(count_found, rng):
    g = Graph()
    weights = g.pair(pruned(integers(rng, 64, 32), 0), np.full(32, 0.1), axis=1)
    y = g.add("MatMul", g.pair("x", 0.5), weights)
    assert count_found(g.model({"x": (np.float32, [40, 64])}, y)) == (1, 1)


def test_the_flag_is_kept_in_the_engine(rng, tmp_path):
    (tmp_path / "m.onnx").write_bytes(dense_layer(rng, 3, 8, 8).SerializeToString())
    flags = ["--onnx=m.onnx", "--saveEngine=m.engine", "--sparsity=enable", "--skipInference"]
    assert "there are no sparse kernels" in run_tool(*flags, "--device=cpu", cwd=tmp_path).stdout
    assert "--sparsity=enable" in run_tool("inspect", tmp_path / "m.engine").stdout
