"""Products, convolutions and attention at odd sizes, with each kind of epilogue."""

import ml_dtypes
import numpy as np
import pytest

import burnish
from graphs import Graph
from support import check_against_onnxruntime, model_from_text, run_onnxruntime

PRECISIONS = {
    "fp32": ({}, 1e-5),
    "tf32": ({"tf32": True}, 2e-3),
    "fp16": ({"fp16": True}, 3e-3),
    "bf16": ({"bf16": True}, 2e-2),
}

# Each turns `p` into `y`. The bias is `b`, and `r` is an input of p's shape.
EPILOGUES = {
    "plain": "y = Identity(p)",
    "bias_relu": "s = Add(p, b) y = Relu(s)",
    "residual": "s = Add(p, b) t = Add(s, r) y = Relu(t)",
    "gelu": "s = Add(p, b) y = Gelu(s)",
    "gated": "s = Sigmoid(p) t = Mul(s, r) y = Transpose(t)",
    "halved": "y = Cast<to=10>(p)",
}


def normal(rng, *shape, scale=1.0):
    return (rng.standard_normal(shape) * scale).astype(np.float32)


def declare(inputs):
    return ", ".join(f"float[{','.join(map(str, x.shape))}] {name}" for name, x in inputs.items())


def check(body, inputs, weights, device, precision, level=4):
    options, tolerance = PRECISIONS[precision]
    model = model_from_text(f"g ({declare(inputs)}) => (y) {{ {body} }}", weights)
    return check_against_onnxruntime(
        model, device, inputs, rel_l2=tolerance, optimization_level=level, **options
    )


@pytest.mark.parametrize(
    ("m", "k", "n", "epilogue", "precision"),
    [
        (128, 768, 768, "residual", "fp16"),
        (1, 8, 1, "plain", "fp16"),
        (3, 2048, 1000, "bias_relu", "fp16"),
        (4, 768, 1001, "residual", "fp32"),
        (197, 72, 40, "gelu", "bf16"),
        (65, 24, 33, "gated", "fp16"),
        (50, 33, 17, "bias_relu", "fp16"),
        (130, 100, 96, "residual", "tf32"),
        (130, 100, 96, "gelu", "fp32"),
        (70, 16, 64, "plain", "bf16"),
        # Rows start at every offset within a vector, and their last run is short.
        (75, 32, 141, "halved", "fp16"),
        (75, 32, 70, "halved", "fp16"),
        (75, 32, 3, "halved", "fp16"),
    ],
)
def test_product(device, rng, m, k, n, epilogue, precision):
    inputs = {"x": normal(rng, m, k), "r": normal(rng, m, n)}
    weights = {"w": normal(rng, k, n, scale=k**-0.5), "b": normal(rng, n)}
    check(f"p = MatMul(x, w) {EPILOGUES[epilogue]}", inputs, weights, device, precision)


@pytest.mark.parametrize(("m", "k", "n"), [(9001, 448, 640), (40000, 64, 256), (6301, 1024, 768)])
def test_product_with_more_tiles_than_the_gpu_holds(gpu, rng, m, k, n):
    inputs = {"x": normal(rng, m, k), "r": normal(rng, m, n)}
    weights = {"w": normal(rng, k, n, scale=k**-0.5), "b": normal(rng, n)}
    check(f"p = MatMul(x, w) {EPILOGUES['residual']}", inputs, weights, gpu, "fp16", level=5)


def test_product_with_weights_that_outgrow_the_cache(gpu, rng):
    """Its tiles are taken in bands of rows, of which the last is short."""
    weights = {"w": normal(rng, 1024, 8300, scale=1 / 32)}
    check("y = MatMul(x, w)", {"x": normal(rng, 2400, 1024)}, weights, gpu, "fp16", level=1)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    ("left", "right"),
    [((2, 3, 33, 64), (2, 3, 64, 32)), ((5, 1, 20, 16), (3, 16, 50)), ((2, 7, 5), (2, 5, 3))],
)
def test_batched_product(device, rng, left, right, precision):
    inputs = {"x": normal(rng, *left), "z": normal(rng, *right)}
    check("y = MatMul(x, z)", inputs, {}, device, precision)


@pytest.mark.parametrize(
    ("image", "filters", "attributes", "epilogue", "precision"),
    [
        ((2, 64, 14, 14), (64, 64, 3, 3), "pads=[1,1,1,1]", "residual", "fp16"),
        ((1, 128, 9, 7), (96, 128, 1, 1), "strides=[2,2]", "bias_relu", "fp16"),
        ((3, 24, 11, 13), (40, 24, 3, 2), "pads=[2,0,1,3], dilations=[2,3]", "gelu", "bf16"),
        ((2, 20, 8, 8), (10, 20, 3, 3), "strides=[2,1]", "gated", "fp16"),
        ((2, 3, 37, 41), (64, 3, 7, 7), "pads=[3,3,3,3], strides=[2,2]", "bias_relu", "fp16"),
        ((1, 1, 12, 10), (8, 1, 3, 3), "pads=[1,1,1,1]", "plain", "tf32"),
        ((2, 3, 30, 28), (48, 3, 14, 14), "strides=[14,14]", "plain", "fp16"),
        ((2, 96, 8, 8), (96, 32, 1, 1), "group=3", "plain", "bf16"),
        ((1, 32, 9, 9), (16, 8, 3, 3), "group=4", "bias_relu", "fp16"),
        ((2, 48, 12, 12), (48, 1, 3, 3), "group=48, pads=[1,1,1,1]", "gelu", "bf16"),
        ((1, 6, 9, 9), (12, 1, 5, 5), "group=6, strides=[2,2]", "plain", "fp32"),
        ((2, 16, 50), (32, 16, 5), "pads=[2,2], strides=[3]", "bias_relu", "fp16"),
        ((1, 8, 5, 6, 7), (8, 8, 3, 3, 3), "pads=[1,1,1,1,1,1]", "residual", "fp16"),
        ((2, 16, 10, 10), (32, 16, 3, 3), "pads=[1,1,1,1]", "residual", "tf32"),
        ((2, 16, 10, 10), (32, 16, 3, 3), "pads=[1,1,1,1]", "residual", "fp32"),
        ((3, 3, 21, 17), (10, 3, 5, 5), "pads=[2,2,2,2], strides=[2,2]", "gelu", "fp32"),
        ((1, 3, 8, 12), (33, 3, 4, 4), "strides=[4,4]", "bias_relu", "fp32"),
        (
            (2, 3, 5, 13, 17),
            (32, 3, 3, 7, 7),
            "pads=[1,3,3,1,3,2], strides=[1,2,2]",
            "gelu",
            "fp16",
        ),
        ((1, 1, 5, 6, 7), (8, 1, 3, 3, 3), "pads=[1,1,1,1,1,1]", "plain", "tf32"),
        ((2, 1, 203), (40, 1, 10), "strides=[5]", "bias_relu", "bf16"),
        ((2, 3, 11, 13), (16, 3, 5, 3), "pads=[2,0,1,3], dilations=[2,3]", "plain", "fp16"),
    ],
)
def test_convolution(device, rng, image, filters, attributes, epilogue, precision):
    spatial = (1,) * (len(image) - 2)
    weights = {
        "w": normal(rng, *filters, scale=np.prod(filters[1:]) ** -0.5),
        "b": normal(rng, filters[0], *spatial),
    }
    body = f"p = Conv<{attributes}>(x, w) r = Neg(p) {EPILOGUES[epilogue]}"
    if epilogue == "residual":
        body = body.replace("Neg(p)", "Identity(x)" if image[1] == filters[0] else "Tanh(p)")
    check(body, {"x": normal(rng, *image)}, weights, device, precision)


@pytest.mark.parametrize(
    ("image", "filters", "attributes", "precision"),
    [
        ((9, 64, 61, 67), (192, 64, 3, 3), "pads=[1,1,1,1]", "fp16"),
        ((5, 32, 90, 77), (40, 32, 2, 3), "pads=[0,3,2,1], dilations=[1,2], strides=[2,1]", "bf16"),
        ((5, 16, 77, 90), (32, 16, 5, 2), "pads=[2,1,4,0], dilations=[3,1], strides=[1,2]", "fp16"),
        ((7, 3, 150, 170), (64, 3, 7, 7), "pads=[3,3,3,3], strides=[2,2]", "fp16"),
        ((3, 128, 100, 99), (128, 64, 3, 3), "group=2", "fp16"),
        ((2, 32, 13, 35, 31), (64, 32, 3, 3, 3), "pads=[1,1,1,1,1,1]", "fp16"),
        ((3, 72, 21, 30, 41), (32, 72, 2, 3, 2), "pads=[0,2,1,3,1,0], strides=[2,1,2]", "bf16"),
        ((2, 8, 20, 30, 25), (40, 8, 3, 1, 2), "pads=[4,0,1,2,0,0], dilations=[3,1,2]", "tf32"),
        ((3, 40, 20001), (24, 40, 7), "pads=[9,9], dilations=[3]", "tf32"),
    ],
)
def test_convolution_with_more_tiles_than_the_gpu_holds(
    gpu, rng, image, filters, attributes, precision
):
    weights = {"w": normal(rng, *filters, scale=np.prod(filters[1:]) ** -0.5)}
    body = f"p = Conv<{attributes}>(x, w) y = Relu(p)"
    check(body, {"x": normal(rng, *image)}, weights, gpu, precision, level=5)


@pytest.mark.parametrize(
    ("op", "data", "weights"),
    [
        ("MatMul", (3, 8192), (8192, 40)),
        ("MatMul", (130, 16384), (16384, 96)),
        ("MatMul", (5000, 2048), (2048, 1536)),
        ("Conv", (2, 512, 12, 12), (64, 512, 3, 3)),
        ("Conv", (9, 64, 61, 67), (192, 64, 3, 3)),
    ],
)
def test_a_deep_fp8_sum_of_positive_values_loses_nothing(gpu, rng, op, data, weights):
    """Tensor cores truncate, so a sum that is left to them falls short by up to 13%."""
    fp8 = ml_dtypes.float8_e4m3fn
    x, w = (rng.uniform(0, 2, shape).astype(fp8) for shape in (data, weights))
    g, exact = Graph(), Graph()
    y = g.add(op, g.dequantize("x", 1, dtype=fp8), g.dequantize(w, 1, dtype=fp8))
    engine = burnish.build(g.model({"x": x}, y), device=gpu, optimization_level=4)
    feed = {"x": x.astype(np.float32)}
    [want] = run_onnxruntime(exact.model(feed, exact.add(op, "x", w.astype("f"))), feed).values()
    assert np.linalg.norm(engine.run({"x": x})[y] - want) <= 1e-3 * np.linalg.norm(want)


def test_one_engine_serves_every_size_of_image(device, rng):
    model = model_from_text(
        """g (float[n,3,h,w] x) => (y) {
            stem = Conv<pads=[1,1,1,1], strides=[2,2]>(x, a)
            inner = Conv<pads=[1,1,1,1], strides=[2,2]>(stem, b)
            same = Conv<pads=[1,1,1,1]>(inner, b)
            wide = Conv(same, c) shortcut = Conv<strides=[2,2]>(stem, d)
            y = Add(wide, shortcut) }""",
        {"a": normal(rng, 32, 3, 3, 3), "b": normal(rng, 32, 32, 3, 3, scale=0.1)}
        | {name: normal(rng, 64, 32, 1, 1) for name in "cd"},
    )
    sizes = [(1, 1, 1), (2, 64, 64), (3, 150, 7), (4, 255, 256)]
    feeds = [{"x": normal(rng, n, 3, h, w)} for n, h, w in sizes]
    shapes = {"x": ((1, 3, 1, 1), (2, 3, 64, 64), (4, 3, 256, 256))}
    check_against_onnxruntime(model, device, *feeds, rel_l2=3e-3, fp16=True, shapes=shapes)


ATTENTION = """
    t = Transpose<perm=[0,1,3,2]>(k) p = MatMul(q, t) s = Mul(p, scale) {mask}
    w = Softmax(masked) y = MatMul(w, v)
"""


@pytest.mark.parametrize(
    ("queries", "keys", "depth", "width", "masked", "precision"),
    [
        (128, 128, 64, 64, True, "fp16"),
        (197, 197, 64, 64, False, "bf16"),
        (1, 1, 8, 8, False, "fp16"),
        (17, 300, 40, 24, True, "fp16"),
        (70, 33, 160, 256, False, "fp16"),
        (130, 150, 40, 168, False, "bf16"),
        (130, 150, 40, 24, True, "tf32"),
        (33, 70, 13, 5, False, "fp16"),
        (1, 77, 64, 64, True, "fp32"),
        (3, 130, 10, 7, False, "fp32"),
    ],
)
def test_attention(device, rng, queries, keys, depth, width, masked, precision):
    inputs = {
        "q": normal(rng, 2, 3, queries, depth),
        "k": normal(rng, 2, 3, keys, depth),
        "v": normal(rng, 2, 3, keys, width),
    }
    if masked:
        hidden = rng.random((2, 1, queries, keys)) < 0.3
        # A whole leading block of keys is hidden from one query, and only the last is sure to show.
        hidden[0, 0, 0, :-1], hidden[..., -1] = True, False
        inputs["m"] = np.where(hidden, -np.inf, normal(rng, *hidden.shape)).astype(np.float32)
    body = ATTENTION.format(mask="masked = Add(s, m)" if masked else "masked = Identity(s)")
    check(body, inputs, {"scale": np.float32(depth**-0.5)}, device, precision)


def test_one_engine_serves_every_length(device, rng):
    model = model_from_text(
        """g (float[n,s,64] x) => (y) {
            q = MatMul(x, a) k = MatMul(x, b) v = MatMul(x, c) t = Transpose<perm=[0,2,1]>(k)
            p = MatMul(q, t) w = Softmax(p) y = MatMul(w, v) }""",
        {name: normal(rng, 64, 32, scale=0.05) for name in "abc"},
    )
    feeds = [{"x": normal(rng, n, s, 64)} for n, s in [(1, 1), (3, 65), (2, 300), (1, 1)]]
    shapes = {"x": ((1, 1, 64), (2, 64, 64), (4, 512, 64))}
    check_against_onnxruntime(model, device, *feeds, rel_l2=3e-3, fp16=True, shapes=shapes)


@pytest.mark.parametrize("groups", [4, 20])
def test_group_norm_of_an_image_far_from_zero(device, rng, groups):
    body = """p = Conv(x, w) s = Add(p, offset) g = Reshape(s, grouped)
        n = InstanceNormalization(g, ones, zeros) r = Reshape(n, shape) y = Conv(r, v)"""
    weights = {
        "w": normal(rng, 20, 8, 1, 1),
        "v": normal(rng, 8, 20, 1, 1),
        "offset": np.float32(300),
        "grouped": np.array([2, groups, -1]),
        "shape": np.array([2, 20, 48, 48]),
        "ones": np.ones(groups, np.float32),
        "zeros": np.zeros(groups, np.float32),
    }
    model = model_from_text(f"g (float[2,8,48,48] x) => (y) {{ {body} }}", weights)
    check_against_onnxruntime(model, device, {"x": normal(rng, 2, 8, 48, 48)}, rel_l2=2e-4)


def test_a_large_table_that_feeds_no_product_stays_exact(device, rng):
    model = model_from_text(
        "g (int64[5] ids) => (y, z) { x = Gather(t, ids) y = MatMul(x, w) z = Gather(u, ids) }",
        {"t": normal(rng, 1 << 14, 64), "u": normal(rng, 1 << 14, 64), "w": normal(rng, 64, 8)},
    )
    inputs = {"ids": np.array([0, 5, -1, 77, 5])}
    engine = check_against_onnxruntime(model, device, inputs, rel_l2=3e-3, fp16=True)
    exact = run_onnxruntime(model, inputs)["z"]
    np.testing.assert_array_equal(engine.run(inputs)["z"], exact)


@pytest.mark.parametrize(
    ("m", "k", "n", "precision"),
    [
        (1, 8192, 2048, "fp16"),
        (7, 4104, 1001, "bf16"),
        (13, 576, 72, "fp16"),
        (1, 14336, 64, "fp16"),
    ],
)
def test_few_rows_of_any_depth(gpu, rng, monkeypatch, m, k, n, precision):
    monkeypatch.setenv("BURNISH_TACTICS", "few_rows")
    inputs = {"x": normal(rng, m, k), "r": normal(rng, m, n)}
    weights = {"w": normal(rng, k, n, scale=k**-0.5), "b": normal(rng, n)}
    body = f"p = MatMul(x, w) {EPILOGUES['residual']}"
    check(body, inputs, weights, gpu, precision)
    untimed = check(body, inputs, weights, gpu, precision, level=0)
    assert any(layer.tactic.startswith("few_rows") for layer in untimed.layers)
