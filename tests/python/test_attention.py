"""Attention's kernels under masks, with shared heads, and with biases of two terms."""

import logging
import re

import numpy as np
import pytest

import burnish
from graphs import Graph
from support import (
    assert_outputs_match,
    fuses_attention,
    gpu_family,
    model_from_text,
    run_onnxruntime,
)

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


def assert_tactic_where_it_applies(engine, tactic, precision):
    applies = fuses_attention(engine.device, precision)
    applies &= tactic != "wgmma_attention" or gpu_family(engine.device) == 90
    assert any("attention" in layer.tactic for layer in engine.layers) == applies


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
        assert_tactic_where_it_applies(engine, tactic, precision)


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
    if fuses_attention(device):
        assert engine.arena_bytes < 3 * count * count * 4


@pytest.mark.parametrize(("height", "width"), [(16, 16), (7, 9)])
def test_a_bias_by_row_and_by_column(rounding_device, rng, height, width):
    check_bias_by_row_and_by_column(height, width, rounding_device, "fp16", rng)


def test_a_bias_by_row_and_by_column_on_the_cpu(rng):
    check_bias_by_row_and_by_column(9, 11, "cpu", "fp32", rng)


def exact_in_fp16(feed):
    return {name: x.astype(np.float16).astype(np.float32) for name, x in feed.items()}


CAUSAL_MASKS = {
    "by_position": "seen = LessOrEqual(key, query) biased = Where(seen, s, lowest)",
    "by_hiding": "unseen = Less(query, key) m = Where(unseen, lowest, zero) biased = Add(s, m)",
    "by_trilu": """ones = Expand(yes, square) seen = Trilu<upper=0>(ones)
        m = Where(seen, zero, lowest) biased = Add(s, m)""",
    # As PyTorch's exporter spells is_causal.
    "by_zeros": """ones = Expand(one, square) kept = Trilu<upper=0>(ones) unseen = Equal(kept, zero)
        m = Where(unseen, lowest, zero) biased = Add(s, m)""",
    "by_cast": """ones = Expand(one, square) kept = Trilu<upper=0>(ones) seen = Cast<to=9>(kept)
        biased = Where(seen, s, lowest)""",
    "with_padding": """seen = LessOrEqual(key, query) causal = Where(seen, zero, lowest)
        m = Where(used, causal, lowest) biased = Add(s, m)""",
}


@pytest.mark.parametrize("count", [555, 640])
@pytest.mark.parametrize("kind", CAUSAL_MASKS)
def test_a_causal_mask_takes_little_memory(rounding_device, rng, caplog, kind, count):
    feed = exact_in_fp16(heads_of(rng, 1, 1, 1, count, count, 16))
    seen = np.tri(count, dtype=bool)
    if kind == "with_padding":
        # The first queries then see nothing.
        feed["padding"] = (np.arange(count) % 100 > 4).astype(np.float32)
        seen &= feed["padding"] > 0
    constants = {
        "first": np.array(0),
        "end": np.array(count),
        "step": np.array(1),
        "column": np.array([-1, 1]),
        "square": np.array([count, count]),
        "yes": np.array(True),
        "zero": np.float32(0),
        "one": np.float32(1),
        "lowest": LOWEST,
    }
    bias = "key = Range(first, end, step) query = Reshape(key, column) "
    bias += "used = Greater(padding, zero) " * ("padding" in feed) + CAUSAL_MASKS[kind]
    with caplog.at_level(logging.INFO, "burnish"):
        engine = build(feed, 1, bias, rounding_device, "fp16", constants)
    assert_close(engine.run(feed)["y"], expected(feed, 1, np.where(seen, 0, LOWEST)), "fp16")
    if rounding_device != "reference" and fuses_attention(rounding_device):
        # Only a real GPU says what its weights take.
        weights = re.findall(r"Device memory: (\S+) MiB of weights", caplog.text)
        held = engine.arena_bytes + sum(map(float, weights)) * 2**20
        assert held < count**2 * (2.5 if "padding" in feed else 0.5)


@pytest.mark.parametrize(("diagonal", "fill"), [(0, -65504), (-70, LOWEST), (-70, -65504)])
@pytest.mark.parametrize("tactic", ["wgmma_attention", "mma_attention"])
def test_a_causal_mask_with_a_finite_fill(gpu, rng, monkeypatch, tactic, diagonal, fill):
    """Below the diagonal the first queries see nothing, and then the fill's value counts."""
    monkeypatch.setenv("BURNISH_TACTICS", tactic)
    feed = exact_in_fp16(heads_of(rng, 1, 16, 4, 555, 555, 64))
    constants = {"square": np.array([555, 555]), "diagonal": np.array(diagonal)}
    constants |= {"zero": np.float32(0), "one": np.float32(1), "fill": np.float32(fill)}
    bias = """ones = Expand(one, square) kept = Trilu<upper=0>(ones, diagonal)
        unseen = Equal(kept, zero) m = Where(unseen, fill, zero) biased = Add(s, m)"""
    engine = build(feed, 4, bias, gpu, "fp16", constants)
    mask = np.where(np.tri(555, k=diagonal, dtype=bool), 0, constants["fill"])
    assert_close(engine.run(feed)["y"], expected(feed, 4, mask), "fp16")
    assert_tactic_where_it_applies(engine, tactic, "fp16")


def check_ceiling(sizes, device, rng, precision="fp16", **options):
    """The first head's weights are all below the ceiling, and the others' largest far above."""
    if not fuses_attention(device, precision):
        pytest.skip("only fused attention has a ceiling")
    heads, queries, keys, depth = sizes
    feed = {
        name: rng.standard_normal((heads, count, depth), np.float32)
        for name, count in zip("qkv", (queries, keys, keys), strict=True)
    }
    feed["q"] *= (
        np.float32(depth**-0.5) * np.linspace(0.1, 3, heads, dtype=np.float32)[:, None, None]
    )
    feed = exact_in_fp16(feed)
    ceiling = min(3 / keys, 0.9)
    g = Graph()
    scores = g.add("MatMul", "q", g.add("Transpose", "k", perm=[0, 2, 1]))
    model = g.model(feed, g.add("MatMul", g.pair(g.add("Softmax", scores), ceiling / 127), "v"))
    engine = burnish.build(model, device=device, **{precision: True}, **options)
    weights = np.exp(feed["q"] @ feed["k"].swapaxes(1, 2))
    want = np.minimum(weights / weights.sum(-1, keepdims=True), ceiling) @ feed["v"]
    (got,) = engine.run(feed).values()
    assert_close(got[:, None], want[:, None], precision)
    return engine


@pytest.mark.parametrize("sizes", [(3, 9, 1, 8), (3, 1, 77, 16), (3, 70, 333, 16)])
def test_a_pair_that_clips_the_weights_is_a_ceiling(rounding_device, rng, sizes):
    check_ceiling(sizes, rounding_device, rng)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(
    ("tactic", "sizes", "precision"),
    [
        ("wgmma_attention", (3, 33, 17, 8), "fp16"),
        ("wgmma_attention", (80, 128, 128, 64), "fp16"),
        ("wgmma_attention", (40, 381, 555, 64), "fp16"),
        ("mma_attention", (3, 33, 17, 8), "fp16"),
        ("mma_attention", (40, 381, 555, 40), "tf32"),
    ],
)
def test_each_kernel_keeps_to_a_ceiling(gpu, rng, monkeypatch, tactic, sizes, precision, level):
    monkeypatch.setenv("BURNISH_TACTICS", tactic)
    engine = check_ceiling(sizes, gpu, rng, precision, optimization_level=level)
    assert_tactic_where_it_applies(engine, tactic, precision)


@pytest.mark.parametrize("slope", [0.02, 0.3, -0.3])
@pytest.mark.parametrize("start", [0, -300])
def test_scores_that_drift_along_a_long_row(gpu, rng, monkeypatch, slope, start):
    """The persistent kernel raises a row's maximum only once a score is well above it."""
    monkeypatch.setenv("BURNISH_TACTICS", "wgmma_attention")
    feed = heads_of(rng, 2, 12, 1, 900, 1000, 64)
    feed["q"][..., 0] = 8 * rng.integers(0, 2, (2, 12, 900))
    feed["k"][..., 0] = np.float16(start + slope * np.arange(1000))
    engine = build(feed, 1, "biased = Identity(s)", gpu, "fp16", optimization_level=0)
    assert_close(engine.run(feed)["y"], expected(feed, 1, 0), "fp16")


@pytest.mark.parametrize(
    ("tactic", "heads", "tokens", "depth"),
    [
        ("wgmma_attention", 1, 259, 24),
        ("wgmma_attention", 16, 531, 16),
        ("mma_attention", 1, 259, 24),
    ],
)
def test_a_mask_that_cuts_rows_hides_even_nan(gpu, rng, monkeypatch, tactic, heads, tokens, depth):
    monkeypatch.setenv("BURNISH_TACTICS", tactic)
    shape = (1, heads, tokens, depth)
    inputs = ", ".join(f"float16{list(shape)} {name}" for name in "qkv")
    model = model_from_text(
        f"g ({inputs}) => (y) {{ y = Attention<is_causal=1>(q, k, v) }}", opset=23
    )
    feed = {name: rng.standard_normal(shape).astype(np.float16) for name in "qkv"}
    want = run_onnxruntime(model, feed)["y"]
    feed["k"][..., -1, :] = np.nan
    got = burnish.build(model, device=gpu, optimization_level=2).run(feed)["y"]
    assert np.isnan(got[..., -1, :]).all()
    assert_outputs_match({"y": got[..., :-1, :]}, {"y": want[..., :-1, :]}, rel_l2=2e-3)
