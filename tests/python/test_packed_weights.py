"""Products and lookups that read weights of 4 or 8 bits as they lie."""

import json
import logging
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import burnish
from graphs import Graph
from quantized_nodes import Case, Chooser
from quantized_nodes.blocks import block_weights
from quantized_nodes.case import by_element, packed, real
from support import assert_outputs_match, model_from_text, run_tool

PRECISIONS = {
    "fp32": ({"tf32": False}, 1e-5),
    "fp16": ({"fp16": True}, 1.5e-3),
    "bf16": ({"bf16": True}, 1e-2),
}


@pytest.fixture
def build(caplog):
    """Builds an engine, and checks how many of its products read packed weights."""

    def build(model, device, packed_products, **options):
        caplog.clear()
        with caplog.at_level(logging.INFO, "burnish"):
            engine = burnish.build(model, device=device, **options)
        counts = [int(line.split()[0]) for line in caplog.messages if "read them packed" in line]
        assert sum(counts[:1]) == packed_products
        return engine

    return build


def check(engine, feed, want, tolerance):
    (got,) = engine.run(feed).values()
    assert_outputs_match({"y": got}, {"y": want.astype(got.dtype)}, rel_l2=tolerance)


def n_bits(depth, columns, block, bits, zeros=None, dtype=np.float32, **attributes):
    """A MatMulNBits with a bias and any number of rows, and a function for what it should give."""
    c = Chooser("packed", depth + columns)
    codes, weights, scales = block_weights(c, columns, depth, block, bits)
    scales, bias = scales.astype(dtype), c.floats([columns], dtype)
    points = c.rng.integers(0, 2**bits, scales.shape)
    points, given = {
        None: (np.full_like(points, 2 ** (bits - 1)), None),
        "bytes": (points, packed(points, bits)),
        "floats": (points + 0.5, (points + 0.5).astype(dtype)),
    }[zeros]
    matrix = real(codes, by_element(scales, block, depth), by_element(points, block, depth))
    operands = c.floats([1, depth], dtype), weights, scales, given, None, bias
    attributes.update(K=depth, N=columns, bits=bits, block_size=block)
    return Case("MatMulNBits", *operands, **attributes).model(True), lambda x: x @ matrix.T + bias


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "block", "bits", "zeros", "precision"),
    [
        (1, 2048, 200, 32, 4, None, "fp16"),
        (1, 576, 33, 32, 4, "bytes", "bf16"),
        (2, 4480, 40, 128, 4, "bytes", "fp16"),
        (3, 384, 50, 16, 4, "floats", "fp16"),
        (4, 1040, 17, 16, 8, "bytes", "fp16"),
        (7, 256, 64, 64, 8, None, "bf16"),
        (13, 200, 72, 32, 2, None, "fp16"),
        (37, 320, 100, 32, 4, None, "bf16"),
        (300, 256, 136, 32, 4, "bytes", "fp16"),
        (1, 1184, 24, 32, 4, "bytes", "fp32"),
        (6, 96, 9, 16, 8, "floats", "fp32"),
        (70, 128, 65, 16, 4, None, "fp32"),
    ],
)
def test_product(flow_device, build, rng, rows, depth, columns, block, bits, zeros, precision):
    model, expected = n_bits(depth, columns, block, bits, zeros)
    options, tolerance = PRECISIONS[precision]
    shapes = {"x0": [(1, depth), (rows, depth), (2 * rows + 1, depth)]}
    engine = build(model, flow_device, 1, shapes=shapes, optimization_level=2, **options)
    for count in {1, rows, 2 * rows + 1}:
        x = rng.standard_normal((count, depth), np.float32)
        check(engine, {"x0": x}, expected(x), tolerance)


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "block", "bits", "zeros", "precision"),
    [
        (700, 1056, 1000, 32, 4, None, "fp16"),
        (40, 288, 7, 32, 4, "bytes", "bf16"),
        (130, 1920, 333, 128, 8, "bytes", "fp16"),
        (65, 608, 136, 32, 8, "floats", "bf16"),
    ],
)
@pytest.mark.parametrize("tactic", ["packed_wgmma", "unpacking"])
def test_many_rows(
    gpu, build, monkeypatch, rng, tactic, rows, depth, columns, block, bits, zeros, precision
):
    monkeypatch.setenv("BURNISH_TACTICS", tactic)
    model, expected = n_bits(depth, columns, block, bits, zeros)
    options, tolerance = PRECISIONS[precision]
    x = rng.standard_normal((rows, depth), np.float32)
    level = 5 if tactic == "packed_wgmma" else 2
    engine = build(model, gpu, 1, shapes={"x0": x.shape}, optimization_level=level, **options)
    check(engine, {"x0": x}, expected(x), tolerance)


@pytest.mark.parametrize("columns", [2000, 1411])
def test_weights_too_large_to_unpack_at_once(gpu, build, monkeypatch, rng, columns):
    monkeypatch.setenv("BURNISH_TACTICS", "unpacking")
    model, expected = n_bits(2048, columns, 32, 4, dtype=np.float16)
    x = rng.standard_normal((300, 2048)).astype(np.float16)
    engine = build(model, gpu, 1, shapes={"x0": x.shape}, workspace=2**21, optimization_level=2)
    assert engine.layers[-1].tactic.startswith("unpacking")
    assert engine.arena_bytes < 2048 * columns * 2
    check(engine, {"x0": x}, expected(x.astype(np.float64)), 1.5e-3)


@pytest.mark.parametrize("bits", [4, 8])
def test_data_is_rounded_only_where_the_model_allows(build, rng, bits):
    x = rng.standard_normal((9, 128), np.float32) * np.logspace(-20, 20, 9, dtype="f")[:, None]
    groups = x.reshape(9, -1, 32).astype(np.float64)
    step = np.abs(groups).max(2, keepdims=True) / 127
    coarse = (np.round(groups / step) * step).reshape(x.shape)
    flags = Path("/proc/cpuinfo").read_text()
    can_round = "avx512_vnni" in flags or (bits == 4 and "avx2" in flags)
    for level, tf32 in [(4, True), (4, False), (0, True)]:
        model, expected = n_bits(128, 48, 32, bits, "bytes", accuracy_level=level)
        engine = build(model, "cpu", 1, tf32=tf32)
        got = engine.run({"x0": x})["y0"]
        want = expected(coarse if level == 4 and tf32 and can_round else x)
        assert (np.linalg.norm(got - want, axis=1) < 1e-5 * np.linalg.norm(want, axis=1)).all()
        for spoiler in (np.nan, np.inf):
            spoilt = x.copy()
            spoilt[4, 77] = spoiler
            finite = np.isfinite(engine.run({"x0": spoilt})["y0"])
            assert not finite[4].any() and np.delete(finite, 4, 0).all()


def dequantized(g, c, shape, axis, dtype, block=0, has_zeros=False, scale=0.02):
    """A DequantizeLinear with a scale for each block along `axis`, or else for each whole line."""
    codes = c.codes(shape, dtype)
    if block:
        blocks = [-(-size // block) if i == axis else size for i, size in enumerate(shape)]
        attributes = {"axis": axis, "block_size": block}
    else:
        blocks, attributes = [shape[1 - axis]], {"axis": 1 - axis}
    scales, zeros = c.scale(scale, blocks), c.codes(blocks, dtype, 0.5 * has_zeros + 0.13)

    def spread(x):
        if not block:
            return np.expand_dims(x, axis)
        return np.repeat(x, block, axis)[: shape[0], : shape[1]]

    operands = (codes, scales, zeros) if has_zeros else (codes, scales)
    matrix = real(codes, spread(scales), spread(zeros) if has_zeros else None)
    return g.add("DequantizeLinear", *operands, **attributes), matrix


@pytest.mark.parametrize(
    ("dtype", "block", "has_zeros", "axis", "is_packed"),
    [
        (ml_dtypes.int4, 32, False, 0, True),
        (ml_dtypes.int4, 48, True, 1, True),
        (ml_dtypes.uint4, 64, True, 0, True),
        (ml_dtypes.uint4, 16, False, 1, True),
        (np.int8, 0, False, 0, True),
        (np.int8, 32, True, 1, True),
        (np.uint8, 0, True, 1, True),
        (np.int8, 8, False, 0, False),
    ],
)
def test_dequantized_weights(flow_device, build, dtype, block, has_zeros, axis, is_packed):
    g, c = Graph(), Chooser("dequantized", block)
    shape = [40, 150] if axis else [150, 40]
    weights, matrix = dequantized(g, c, shape, axis, dtype, block, has_zeros)
    feed = {"x": c.floats([5, 150])}
    model = g.model(feed, g.add("Gemm", "x", weights, transB=axis))
    engine = build(model, flow_device, is_packed, fp16=True)
    check(engine, feed, feed["x"] @ (matrix.T if axis else matrix), 1.5e-3)


def test_scales_along_the_sum_are_left_alone(flow_device, build):
    g, c = Graph(), Chooser("along", 0)
    weights, matrix = dequantized(g, c, [64, 64], 1, np.int8)
    feed = {"x": c.floats([2, 64])}
    engine = build(g.model(feed, g.add("MatMul", "x", weights)), flow_device, 0, tf32=False)
    check(engine, feed, feed["x"] @ matrix, 1e-5)


@pytest.mark.parametrize("scale", [1e-7, 3e3])
def test_scales_that_fp16_cannot_hold(rounding_device, build, scale):
    g, c = Graph(), Chooser("extreme", 0)
    weights, matrix = dequantized(g, c, [64, 48], 0, np.int8, 32, scale=scale)
    feed = {"x": c.floats([2, 64])}
    model = g.model(feed, g.add("MatMul", "x", weights))
    engine = burnish.build(model, device=rounding_device, fp16=True, tf32=False)
    check(engine, feed, feed["x"] @ matrix, 1e-5)


def test_weights_in_a_branch_and_a_slice_that_moves(flow_device, build):
    g, c = Graph(), Chooser("branch", 0)
    _, matrix = dequantized(g, c, [64, 48], 0, ml_dtypes.int4, 32)
    text = """g (float[2,64] x, bool whole, int64[1] first) => (y) {
        w = DequantizeLinear<axis=0, block_size=32>(w0, w1)
        y = If(whole) <
            then_branch = a () => (p) { p = MatMul(x, w) },
            else_branch = b () => (q) {
                last = Add(first, width) part = Slice(w, first, last, axis)
                q = MatMul(x, part) }> }"""
    model = model_from_text(text, g.weights | {"width": np.int64([16]), "axis": np.int64([1])})
    engine, x = build(model, flow_device, 1, tf32=False), c.floats([2, 64])
    for whole, want in [(True, matrix), (False, matrix[:, 5:21])]:
        check(engine, {"x": x, "whole": np.array(whole), "first": np.int64([5])}, x @ want, 1e-5)


def test_merged_products_stay_packed(rounding_device, build):
    g, c = Graph(), Chooser("merged", 0)
    forms = [(ml_dtypes.int4, 32, False), (ml_dtypes.uint4, 64, True), (np.int8, 32, False)]
    parts = [dequantized(g, c, [128, 16], 0, *form) for form in forms]
    feed = {"x": c.floats([3, 128])}
    outputs = [g.add("Transpose", g.add("MatMul", "x", weights)) for weights, _ in parts]
    engine = build(g.model(feed, *outputs), rounding_device, 2, fp16=True)
    want = [(feed["x"] @ matrix).T.astype(np.float32) for _, matrix in parts]
    assert_outputs_match(engine.run(feed), dict(zip(outputs, want, strict=True)), rel_l2=1.5e-3)


def weight_bytes(model, tmp_path, *flags):
    """For each layer, how many bytes of weights it reads."""
    onnx.save(model, tmp_path / "m.onnx")
    layers = tmp_path / "layers.json"
    flags += f"--exportLayerInfo={layers}", "--profilingVerbosity=detailed", "--skipInference"
    run_tool(f"--onnx={tmp_path / 'm.onnx'}", "--device=cpu", *flags)
    return [layer["WeightBytes"] for layer in json.loads(layers.read_text())["Layers"]]


@pytest.mark.parametrize("op", ["Gather", "GatherBlockQuantized"])
def test_a_table_stays_packed(flow_device, op, tmp_path):
    g, c = Graph(), Chooser("table", 0)
    table, matrix = dequantized(g, c, [300, 127], 1, ml_dtypes.int4, 32, True)
    feed = {"ids": c.rng.integers(-300, 300, [2, 5])}
    if op == "Gather":
        rows = g.add(op, table, "ids")
    else:
        codes, *parameters = g.nodes.pop().input
        rows = g.add(op, codes, "ids", *parameters, block_size=32, domain="com.microsoft")
    model = g.model(feed, rows)
    model.opset_import.add(domain="com.microsoft", version=1)
    check(burnish.build(model, device=flow_device), feed, matrix[feed["ids"]], 1e-6)
    if flow_device == "cpu":
        assert sum(weight_bytes(model, tmp_path)) < 0.7 * matrix.size


def rounded(matrix, bits):
    """What `weight_bits` makes of a matrix whose rows are summed over, with bf16 scales."""
    middle, blocks = 2 ** (bits - 1), matrix.reshape(len(matrix), -1, 32)
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(2, keepdims=True), 2)
    scales = (extreme / -middle).astype(ml_dtypes.bfloat16).astype(np.float32)
    steps = np.round(blocks / np.where(scales == 0, 1, scales)).clip(-middle, middle - 1)
    return (steps * scales).reshape(matrix.shape)


def tied_model(c):
    """A lookup, a layer, and a product by the table again. Also the ids, and the two matrices."""
    g, table, layer = Graph(), c.floats([200, 64]), c.floats([64, 64]) / 8
    table[3, :32] = 0
    g.weights["table"] = table
    feed = {"ids": np.int64([[3, 199, 0]])}
    hidden = g.add("Tanh", g.add("MatMul", g.add("Gather", "table", "ids"), layer))
    return g.model(feed, g.add("MatMul", hidden, g.add("Transpose", "table"))), feed, table, layer


@pytest.mark.parametrize("bits", [4, 8])
def test_weight_bits(flow_device, build, bits):
    model, feed, table, layer = tied_model(Chooser("tied", 0))

    def expected(table, layer):
        return np.tanh(table[feed["ids"]] @ layer) @ table.T

    engine = build(model, flow_device, 2, weight_bits=bits, tf32=False)
    want = expected(rounded(table, bits), rounded(layer.T, bits).T)
    check(engine, feed, want, 1e-5)
    check(burnish.load(engine.serialize(), device=flow_device), feed, want, 1e-5)
    engine.refit({"table": -2 * table})
    check(engine, feed, expected(rounded(-2 * table, bits), rounded(layer.T, bits).T), 1e-5)
    fast = build(model, flow_device, 2, weight_bits=bits, fp16=True)
    check(fast, feed, expected(table, layer), 3 / 2**bits + 0.01)


def test_weight_bits_spares_a_layer_that_is_set_to_fp32(build):
    model, feed, table, layer = tied_model(Chooser("tied", 1))
    engine = build(model, "cpu", 1, weight_bits=4, tf32=False, layer_precisions={"MatMul4": "f4"})
    check(engine, feed, np.tanh(table[feed["ids"]] @ rounded(layer.T, 4).T) @ table.T, 1e-5)


@pytest.mark.usefixtures("simulated_gpu")
def test_four_bits_take_under_three_tenths_of_sixteen(tmp_path):
    model, _, table, layer = tied_model(Chooser("tied", 0))
    sizes = [size for size in weight_bytes(model, tmp_path, "--fp16", "--weightBits=4") if size]
    assert len(sizes) == 3
    for size, matrix in zip(sizes, [table, layer, table], strict=True):
        assert size < 0.3 * 2 * matrix.size


def test_weight_bits_that_cannot_apply(caplog):
    g = Graph()
    model = g.model({"x": np.ones(3, np.float32)}, g.add("Relu", "x"))
    with pytest.raises(burnish.Error, match="cannot be quantized to 3 bits"):
        burnish.build(model, device="cpu", weight_bits=3)
    burnish.build(model, device="cpu", weight_bits=4)
    assert "no matrix product whose weights can be packed" in caplog.text
