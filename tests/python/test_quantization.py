"""Explicit quantization: each 8-bit kernel against exact arithmetic, and Q/DQ placed at random."""

import logging

import ml_dtypes
import numpy as np
import pytest

import burnish
from graphs import Graph
from support import (
    assert_outputs_match,
    fuses_attention,
    gpu_family,
    multiplies_bytes,
    run_onnxruntime,
)

FP8 = ml_dtypes.float8_e4m3fn


def steps(rng, shape, dtype=np.int8):
    if dtype is FP8:
        return (rng.standard_normal(shape) * 60).clip(-448, 448).astype(FP8)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def build_and_count(model, device, caplog, **options):
    """The engine, and the build's line about 8-bit layers."""
    with caplog.at_level(logging.DEBUG, "burnish"):
        engine = burnish.build(model, device=device, tf32=False, **options)
    return engine, next(line for line in caplog.messages if line.endswith("run in 8 bits"))


def all_of(count, device, on_cpu=None):
    """`on_cpu` is for a processor that multiplies bytes, if that takes fewer than all."""
    taken = count if device != "cpu" or on_cpu is None else on_cpu
    return f"{taken * multiplies_bytes(device)} of {count} matrix layers run in 8 bits"


def multiplies_fp8(device):
    """By what the driver says of a GPU, and not the build."""
    if not isinstance(device, int):
        return device == "reference"
    return gpu_family(device) >= 89


def assert_within_a_step(got, real, dtype):
    limits = np.iinfo(dtype)
    want = np.rint(real).clip(limits.min, limits.max)
    assert (got.dtype, got.shape) == (dtype, want.shape)
    assert len(np.unique(want)) > 50
    off = np.abs(got - want)
    assert off.max() <= 1
    assert off.mean() < 0.01


def convolve(x, filters, stride, pad, groups):
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, filters.shape[2:], (2, 3))
    parts = zip(
        np.split(windows[:, :, ::stride, ::stride], groups, 1),
        np.split(filters, groups),
        strict=True,
    )
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *part) for part in parts], 1)


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 0), (np.uint8, 117)])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(1, 256, 1000), (77, 48, 36), (200, 272, 96)]
)
def test_a_product_with_its_epilogue_is_exact(
    device, rng, caplog, rows, depth, columns, dtype, zero
):
    feed = {"x": steps(rng, (rows, depth), dtype), "skip": steps(rng, (rows, columns), dtype)}
    weights = steps(rng, (depth, columns))
    scales = (rng.uniform(0.5, 1, columns) / (74 * depth**0.5)).astype(np.float32)
    bias = rng.standard_normal(columns, np.float32)
    g = Graph()
    x = g.dequantize("x", 0.021, zero, dtype)
    y = g.add("Add", g.add("MatMul", x, g.dequantize(weights, scales, axis=1)), bias)
    y = g.add("Relu", g.add("Add", y, g.dequantize("skip", 0.013, zero, dtype)))
    y = g.quantize(y, 0.027, zero, dtype)

    engine, count = build_and_count(g.model(feed, y), device, caplog)
    assert count == all_of(1, device)
    real = {name: value.astype(np.float64) - zero for name, value in feed.items()}
    exact = real["x"] * 0.021 @ weights * scales + bias + real["skip"] * 0.013
    assert_within_a_step(engine.run(feed)[y], np.maximum(exact, 0) / 0.027 + zero, dtype)


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 0), (np.uint8, 140)])
@pytest.mark.parametrize(
    ("channels", "window", "stride", "groups"),
    [(64, 1, 1, 1), (32, 3, 1, 1), (48, 3, 2, 1), (3, 7, 2, 1), (20, 3, 1, 1), (64, 3, 1, 64)],
)
def test_a_convolution_is_exact(device, rng, caplog, channels, window, stride, groups, dtype, zero):
    feed = {"x": steps(rng, (2, channels, 11, 12), dtype)}
    filters = steps(rng, (64, channels // groups, window, window))
    scales = (rng.uniform(0.5, 1, 64) / (74 * filters[0].size ** 0.5)).astype(np.float32)
    bias = rng.standard_normal(64, np.float32)
    g = Graph()
    operands = g.dequantize("x", 0.021, zero, dtype), g.dequantize(filters, scales, axis=0), bias
    y = g.add("Conv", *operands, strides=[stride] * 2, pads=[window // 2] * 4, group=groups)
    y = g.quantize(y, 0.027, zero, dtype)

    engine, count = build_and_count(g.model(feed, y), device, caplog)
    assert count == all_of(1, device, on_cpu=int(groups == 1))
    sums = convolve(feed["x"].astype(np.float64) - zero, filters, stride, window // 2, groups)
    exact = sums * 0.021 * scales[:, None, None] + bias[:, None, None]
    assert_within_a_step(engine.run(feed)[y], exact / 0.027 + zero, dtype)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("zeros", [(), (40,)])
@pytest.mark.parametrize("depth", [64, 37])
def test_an_integer_product_with_two_zero_points_is_exact(device, rng, caplog, dtype, zeros, depth):
    feed = {"x": steps(rng, (3, 50, depth), np.uint8), "zero": np.array(117, np.uint8)}
    weights, weights_zero = steps(rng, (depth, 40), dtype), steps(rng, zeros, dtype)
    g = Graph()
    y = g.add("MatMulInteger", "x", weights, "zero", np.asarray(weights_zero))

    engine, count = build_and_count(g.model(feed, y), device, caplog)
    assert count == all_of(1, device)
    exact = (feed["x"].astype(np.int32) - 117) @ (weights.astype(np.int32) - weights_zero)
    np.testing.assert_array_equal(engine.run(feed)[y], exact)


@pytest.mark.parametrize("scale", [0.021, 1 - 2**-24, 3e-33, 7e30])
def test_an_input_is_quantized_exactly_on_each_side_of_a_tie(device, scale):
    ties = (np.arange(-136, 136, dtype=np.float32) + 0.5) * np.float32(scale)
    ties[:2] = -np.inf, np.inf
    x = np.stack([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
    g = Graph()
    y = g.quantize("x", scale)
    got = burnish.build(g.model({"x": x}, y), device=device, optimization_level=0).run({"x": x})[y]
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(got, np.rint(x / np.float32(scale)).clip(-128, 127))


def test_an_fp8_product_is_within_a_step(device, rng, caplog):
    feed = {"x": steps(rng, (130, 256), FP8)}
    weights = steps(rng, (256, 96), FP8)
    g = Graph()
    operands = g.dequantize("x", 0.02, dtype=FP8), g.dequantize(weights, 0.001, dtype=FP8)
    y = g.quantize(g.add("MatMul", *operands), 0.007, dtype=FP8)

    engine, count = build_and_count(g.model(feed, y), device, caplog)
    assert count == f"{int(multiplies_fp8(device))} of 1 matrix layers run in 8 bits"
    exact = feed["x"].astype(np.float64) @ weights.astype(np.float64) * (0.02 * 0.001 / 0.007)
    got = engine.run(feed)[y].astype(np.float64)
    # A step is an eighth of a value at most. Tensor cores keep about 14 bits of an FP8 sum.
    np.testing.assert_allclose(got, exact.clip(-448, 448), rtol=1 / 8, atol=0.5)


def test_int4_weights_in_blocks_are_multiplied_as_floats(device, rng, caplog):
    feed = {"x": rng.standard_normal((5, 64), np.float32)}
    weights = rng.integers(-8, 8, (64, 24))
    scales = rng.uniform(0.01, 0.1, (4, 24)).astype(np.float32)
    g = Graph()
    real = g.add("DequantizeLinear", weights.astype(ml_dtypes.int4), scales, axis=0, block_size=16)
    y = g.add("MatMul", "x", real)

    engine, count = build_and_count(g.model(feed, y), device, caplog)
    assert count == "0 of 1 matrix layers run in 8 bits"
    exact = feed["x"] @ (weights * scales.repeat(16, 0))
    np.testing.assert_allclose(engine.run(feed)[y], exact, atol=1e-5)


def quantized_weights(g, rng, shape, axis):
    weights = rng.standard_normal(shape, np.float32) * (shape[axis] / np.prod(shape)) ** 0.5
    others = tuple(a for a in range(len(shape)) if a != axis)
    return g.pair(weights.astype(np.float32), np.abs(weights).max(others) / 127, axis=axis)


def test_a_residual_network_takes_one_kernel_a_layer(device, rng, caplog, monkeypatch):
    monkeypatch.setenv("BURNISH_SKIP_PASSES", "chains")
    feed = {"x": rng.standard_normal((2, 32, 10, 10), np.float32)}
    g = Graph()

    def conv(x, window=1):
        filters = quantized_weights(g, rng, (32, 32, window, window), 0)
        return g.add(
            "Conv", x, filters, rng.standard_normal(32, np.float32), pads=[window // 2] * 4
        )

    x = g.add("Relu", conv(g.pair("x", 0.03)))
    x = g.pair(g.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 0.04)
    main = conv(g.pair(g.add("Relu", conv(x, 3)), 0.05))
    x = g.pair(g.add("Relu", g.add("Add", main, g.pair(conv(x), 0.06))), 0.07)
    y = g.add("Add", conv(x, 3), x)
    model = g.model(feed, y)

    engine, count = build_and_count(model, device, caplog)
    assert count == all_of(5, device)
    assert_outputs_match(engine.run(feed), run_onnxruntime(model, feed), rel_l2=0.005)
    if device == 0:
        assert len(engine.layers) == 7, "five convolutions, the pool and the input's conversion"


def test_quantized_attention_stays_fused(device, rng, caplog):
    feed = {"x": rng.standard_normal((2, 24, 64), np.float32)}
    g = Graph()
    x = g.pair("x", 0.03)

    def linear(x):
        product = g.add("MatMul", x, quantized_weights(g, rng, (64, 64), 1))
        return g.add("Add", rng.standard_normal(64, np.float32) / 8, product)

    def heads(scale, perm):
        split = g.add("Reshape", linear(x), np.array([2, 24, 2, 32]))
        return g.pair(g.add("Transpose", split, perm=perm), scale)

    scores = g.add("MatMul", heads(0.03, [0, 2, 1, 3]), heads(0.035, [0, 2, 3, 1]))
    weights = g.pair(g.add("Softmax", g.add("Mul", scores, np.float32(0.3))), 1 / 127)
    mixed = g.add(
        "Transpose", g.add("MatMul", weights, heads(0.04, [0, 2, 1, 3])), perm=[0, 2, 1, 3]
    )
    y = g.add("Add", linear(g.pair(g.add("Reshape", mixed, np.array([2, 24, 64])), 0.025)), x)
    model = g.model(feed, y)

    engine, count = build_and_count(model, device, caplog, fp16=True)
    assert_outputs_match(engine.run(feed), run_onnxruntime(model, feed), rel_l2=0.02)
    if not fuses_attention(device):
        assert count == "5 of 6 matrix layers run in 8 bits"
        return
    if device != "cpu":
        assert count == "4 of 5 matrix layers run in 8 bits"
        assert any("fused attention is faster" in line for line in caplog.messages)
    if device == 0:
        assert len(engine.layers) == 4, "Q, K and V share a kernel"


def test_attention_keeps_a_pair_that_clips_its_weights(device, rng):
    feed = {name: rng.standard_normal((2, 8, 16), np.float32) for name in "qkv"}
    g = Graph()
    scores = g.add("MatMul", "q", g.add("Transpose", "k", perm=[0, 2, 1]))
    model = g.model(feed, g.add("MatMul", g.pair(g.add("Softmax", scores), 0.25 / 127), "v"))
    got = burnish.build(model, device=device, fp16=True).run(feed)
    assert_outputs_match(got, run_onnxruntime(model, feed), rel_l2=0.01)


def random_pair(g, rng, x, channels=None):
    """Powers of two keep the arithmetic exact, so that no tie can fall differently."""
    dtype, zero = [(np.int8, 0), (np.int8, 0), (np.int8, -9), (np.uint8, 128), (np.uint8, 99)][
        rng.integers(5)
    ]
    if channels is not None and rng.random() < 0.15:
        return g.pair(x, 2.0 ** rng.integers(-5, -3, channels), zero, dtype, axis=1)
    return g.pair(x, 2.0 ** rng.integers(-5, -3), zero, dtype)


def random_step(g, rng, x, other):
    """Every tensor is [n, 32, 4, 32]."""

    def weights(*shape):
        values = (rng.integers(-3, 4, shape) / 16).astype(np.float32)
        return random_pair(g, rng, values) if rng.random() < 0.85 else values

    shift = (rng.integers(-4, 5, 32) / 4).astype(np.float32)
    choices = [
        lambda: g.add("Conv", x, weights(32, 32, 1, 1), shift),
        lambda: g.add("Conv", x, weights(32, 32, 3, 1), pads=[1, 0, 1, 0]),
        lambda: g.add("MatMul", x, weights(32, 32)),
        lambda: g.add("Add", g.add("MatMul", x, weights(32, 32)), other),
        lambda: g.add("Relu", x),
        lambda: g.add("Mul", x, shift),
        lambda: g.add("Sub", x, other),
        lambda: g.add("Transpose", x, perm=[0, 3, 2, 1]),
        lambda: g.add("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
        lambda: g.add("MaxPool", g.add("Concat", x, other, axis=2), kernel_shape=[5, 1]),
    ]
    return choices[rng.integers(len(choices))]()


@pytest.mark.parametrize("seed", range(24))
def test_any_placement_of_pairs_builds(device, seed):
    rng = np.random.default_rng(seed)
    feed = {"x": (rng.integers(-64, 64, (2, 32, 4, 32)) / 32).astype(np.float32)}
    g = Graph()
    values = ["x"]
    for _ in range(7):
        x = random_step(g, rng, values[-1], values[rng.integers(len(values))])
        while rng.random() < 0.65:
            x = random_pair(g, rng, x, 32)
        values.append(x)
    model = g.model({"x": (np.float32, ["n", 32, 4, 32])}, values[-1], values[rng.integers(1, 7)])
    engine = burnish.build(model, device=device, tf32=False, optimization_level=0)
    assert_outputs_match(engine.run(feed), run_onnxruntime(model, feed), rel_l2=1e-3)


@pytest.mark.parametrize("op", ["QuantizeLinear", "DequantizeLinear"])
@pytest.mark.parametrize("scale", [np.inf, np.nan, [0.5, np.inf, 0.5]])
def test_an_unusable_scale_is_refused(op, scale):
    g = Graph()
    y = g.scaled(op, "x", scale)
    model = g.model({"x": (np.float32 if op == "QuantizeLinear" else np.int8, [2, 3])}, y)
    with pytest.raises(burnish.Error, match=rf"(?s)node '{op}0'.*its scale is (inf|nan)"):
        burnish.build(model, device="cpu")


@pytest.mark.parametrize("seed", range(8))
def test_any_placement_of_pairs_and_plugins_builds(device, seed):
    def make(plugin):
        rng = np.random.default_rng(seed)
        g = Graph()
        x = "x"
        for _ in range(3):
            x = random_step(g, rng, random_pair(g, rng, x) if rng.random() < 0.7 else x, "x")
            operands = [random_pair(g, rng, x) if rng.random() < 0.4 else x]
            operands += list(rng.uniform(0.5, 1, (2, 32)).astype(np.float32))
            if plugin:
                x = g.add("NvLayerNormPlugin", *operands, np.float32(1e-3))
            else:
                x = g.add("LayerNormalization", *operands, epsilon=1e-3)
        g.nodes[-1].output[0] = "y"
        return g.model(feed, "y")

    feed = {"x": np.random.default_rng(seed).standard_normal((2, 32, 4, 32), np.float32)}
    engine = burnish.build(make(plugin=True), device=device, tf32=False, optimization_level=0)
    assert_outputs_match(engine.run(feed), run_onnxruntime(make(plugin=False), feed), rel_l2=0.005)
