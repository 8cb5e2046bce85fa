"""Attention's kernels under masks, with shared heads, and with biases of two terms."""

import numpy as np
import pytest

import burnish
from support import model_from_text

LOWEST = np.finfo(np.float32).min
TOLERANCES = {"fp16": 3e-3, "bf16": 2e-2, "tf32": 2e-3, "fp32": 2e-6}

BODY = """
    wide_k = Expand(k, grouped) all_k = Reshape(wide_k, flat)
    wide_v = Expand(v, grouped) all_v = Reshape(wide_v, flat)
    t = Transpose<perm=[0,1,3,2]>(all_k) p = MatMul(q, t) s = Mul(p, scale)
    {bias} w = Softmax(biased) y = MatMul(w, all_v)
"""


def mask_of(kind, batch, queries, keys, rng):
    query, key = np.arange(keys - queries, keys)[:, None], np.arange(keys)
    lengths = rng.integers(1, keys + 1, (batch, 1, 1, 1))
    visible, fill = {
        "causal": (key <= query, -np.inf),
        "half_lowest": (key <= query, -65504),
        "window": (abs(key - query) < 150, LOWEST),
        "padded": (key < lengths, LOWEST),
        # The first queries see nothing, and so weigh all keys alike.
        "left_padded": ((key <= query) & (key >= keys - lengths), LOWEST),
        "holes": ((rng.random((queries, keys)) < 0.7) | (key == query), -np.inf),
        "soft": (key <= query, -3),
    }[kind]
    return np.array(np.where(visible, 0, fill), np.float32, ndmin=4)


def expected(feed, group, bias):
    k, v = (feed[name][:, :, 0].repeat(group, 1) for name in "kv")
    scores = feed["q"] @ k.swapaxes(2, 3) * np.float32(k.shape[-1] ** -0.5) + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def heads_of(rng, batch, heads, group, queries, keys, depth):
    shared = (batch, heads // group, 1, keys, depth)
    shapes = {"q": (batch, heads, queries, depth), "k": shared, "v": shared}
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def build(feed, group, bias, device, precision, weights=None, **options):
    batch, shared, _, keys, depth = feed["k"].shape
    inputs = ", ".join(f"float[{','.join(map(str, x.shape))}] {name}" for name, x in feed.items())
    constants = {
        "grouped": np.array([batch, shared, group, keys, depth]),
        "flat": np.array([batch, shared * group, keys, depth]),
        "scale": np.float32(depth**-0.5),
    }
    text = f"g ({inputs}) => (y) {{ {BODY.format(bias=bias)} }}"
    model = model_from_text(text, constants | (weights or {}))
    flags = {"tf32": False} if precision == "fp32" else {precision: True}
    return burnish.build(model, device=device, **flags, **options)


def assert_close(got, want, precision):
    errors = np.linalg.norm(got - want, axis=(1, 3)) / np.linalg.norm(want, axis=(1, 3))
    assert errors.max() <= TOLERANCES[precision]


def check_masks(kinds, sizes, device, precision, rng, **options):
    batch, _, group, queries, keys, _ = sizes
    feed = heads_of(rng, *sizes)
    engines = {}
    for kind in kinds:
        feed["m"] = mask = mask_of(kind, batch, queries, keys, rng)
        if mask.shape not in engines:
            engines[mask.shape] = build(
                feed, group, "biased = Add(s, m)", device, precision, **options
            )
        assert_close(engines[mask.shape].run(feed)["y"], expected(feed, group, mask), precision)
    return engines.values()


KINDS = ["causal", "half_lowest", "window", "padded", "left_padded", "holes", "soft"]


@pytest.mark.parametrize(("depth", "precision"), [(16, "fp16"), (10, "fp16"), (12, "tf32")])
def test_masks_of_every_kind(rounding_device, rng, depth, precision):
    check_masks(KINDS, (2, 4, 2, 70, 333, depth), rounding_device, precision, rng)


@pytest.mark.parametrize(
    "sizes", [(2, 4, 2, 70, 333, 16), (1, 2, 1, 300, 300, 10), (2, 6, 3, 2, 90, 72)]
)
def test_masks_of_every_kind_on_the_cpu(rng, sizes):
    batch, heads, _, queries, keys, _ = sizes
    for engine in check_masks(KINDS, sizes, "cpu", "fp32", rng):
        assert engine.arena_bytes < batch * heads * queries * keys * 4


@pytest.mark.parametrize(
    ("tactic", "sizes", "precision"),
    [
        ("wgmma_attention", (2, 16, 4, 640, 640, 64), "fp16"),
        ("wgmma_attention", (3, 12, 12, 555, 701, 128), "bf16"),
        ("wgmma_attention", (2, 9, 1, 500, 512, 72), "fp16"),
        ("wgmma_attention", (4, 8, 2, 384, 384, 64), "fp16"),
        ("wgmma_attention", (1, 2, 2, 300, 900, 200), "fp16"),
        ("mma_attention", (2, 16, 4, 384, 384, 40), "fp16"),
        ("mma_attention", (2, 12, 1, 381, 450, 64), "tf32"),
        ("mma_attention", (1, 2, 1, 100, 256, 256), "tf32"),
    ],
)
def test_each_kernel_skips_only_what_is_hidden(gpu, rng, monkeypatch, tactic, sizes, precision):
    monkeypatch.setenv("BURNISH_TACTICS", tactic)
    for engine in check_masks(KINDS, sizes, gpu, precision, rng, optimization_level=0):
        assert any("attention" in layer.tactic for layer in engine.layers)


@pytest.mark.parametrize(
    ("sizes", "masked"),
    [
        ((3, 12, 1, 1000, 1111, 64), False),
        ((2, 10, 5, 1024, 1024, 128), True),
        ((20, 12, 1, 197, 197, 64), False),
    ],
)
def test_more_tiles_than_the_gpu_holds(gpu, rng, sizes, masked):
    if masked:
        check_masks(["causal"], sizes, gpu, "fp16", rng, optimization_level=4)
        return
    feed = heads_of(rng, *sizes)
    engine = build(feed, sizes[2], "biased = Identity(s)", gpu, "fp16", optimization_level=4)
    assert_close(engine.run(feed)["y"], expected(feed, sizes[2], 0), "fp16")


def check_bias_by_row_and_by_column(height, width, device, precision, rng):
    count = height * width
    feed = heads_of(rng, 1, 3, 1, count, count, 16)
    feed["rows"] = rng.standard_normal((3, count, height, 1), np.float32)
    feed["columns"] = rng.standard_normal((3, count, 1, width), np.float32)
    square = np.array([1, 3, count, count])
    bias = "grid = Add(rows, columns) b = Reshape(grid, square) biased = Add(s, b)"
    engine = build(feed, 1, bias, device, precision, {"square": square})
    want = expected(feed, 1, (feed["rows"] + feed["columns"]).reshape(square))
    assert_close(engine.run(feed)["y"], want, precision)
    assert engine.arena_bytes < 3 * count * count * 4


@pytest.mark.parametrize(("height", "width"), [(16, 16), (7, 9)])
def test_a_bias_by_row_and_by_column(rounding_device, rng, height, width):
    check_bias_by_row_and_by_column(height, width, rounding_device, "fp16", rng)


def test_a_bias_by_row_and_by_column_on_the_cpu(rng):
    check_bias_by_row_and_by_column(9, 11, "cpu", "fp32", rng)
