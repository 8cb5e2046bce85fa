"""Attention whose queries, keys and values the model quantizes to FP8."""

import logging
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import burnish
from graphs import Graph
from support import assert_outputs_match, model_from_text, run_onnxruntime

FP8 = ml_dtypes.float8_e4m3fn
# Tensor cores keep about 14 bits of an FP8 sum, so a score is off by about 0.001.
TOLERANCE = 5e-3


def attend(g, queries, keys, values, depth, mask=None, weight_scale=None):
    """Keys come transposed."""
    heads = [g.pair(x, 0.01, dtype=FP8) for x in (queries, keys, values)]
    scores = g.add("Mul", g.add("MatMul", *heads[:2]), np.float32(depth**-0.5))
    weights = g.add("Softmax", scores if mask is None else g.add("Add", scores, mask))
    if weight_scale is not None:
        weights = g.pair(weights, weight_scale, dtype=FP8)
    return g.add("MatMul", weights, heads[2])


def plain_attention(rng, heads, queries, keys, depth, width, causal=False):
    sizes = {"q": (queries, depth), "k": (keys, depth), "v": (keys, width)}
    feed = {x: rng.standard_normal((1, heads, *size), np.float32) for x, size in sizes.items()}
    g = Graph()
    mask = np.triu(np.full((queries, keys), -np.inf, np.float32), 1) if causal else None
    y = attend(g, "q", g.add("Transpose", "k", perm=[0, 1, 3, 2]), "v", depth, mask)
    return g.model(feed, y), feed


def build_counting(model, device, caplog, **options):
    """The engine, and how many layers run in 8 bits."""
    with caplog.at_level(logging.INFO, "burnish"):
        engine = burnish.build(model, device=device, **options)
    (line,) = (line for line in caplog.messages if line.endswith("run in 8 bits"))
    return engine, int(line.split()[0])


@pytest.mark.parametrize(
    ("sizes", "causal", "precision", "tolerance"),
    [
        ((1, 257, 259, 96, 24), False, "fp16", TOLERANCE),
        ((2, 300, 300, 80, 80), True, "bf16", 1e-2),
        ((1, 261, 530, 128, 128), False, "tf32", TOLERANCE),
    ],
)
def test_odd_sizes(hopper_device, rng, caplog, sizes, causal, precision, tolerance):
    model, feed = plain_attention(rng, *sizes, causal)
    options = {precision: True, "optimization_level": 2}
    engine, count = build_counting(model, hopper_device, caplog, **options)
    assert count == 1
    assert hopper_device == "cpu" or engine.layers[-1].tactic.startswith("wgmma_attention")
    assert_outputs_match(engine.run(feed), run_onnxruntime(model, feed), rel_l2=tolerance)


def test_a_model_in_float16(hopper_device, rng, caplog):
    body = "".join(
        f"{x}8 = QuantizeLinear({x}, s, z) d{x} = DequantizeLinear({x}8, s, z) " for x in "qkv"
    )
    body += "t = Transpose<perm=[0,2,1]>(dk) p = MatMul(dq, t) w = Softmax(p) y = MatMul(w, dv)"
    inputs = ", ".join(f"float16[2,256,80] {x}" for x in "qkv")
    scale = np.float16(2**-7)
    model = model_from_text(f"g ({inputs}) => (y) {{ {body} }}", {"s": scale, "z": FP8(0)})
    feed = {
        x: (rng.standard_normal((2, 256, 80)) * 32).astype(FP8).astype("e") * scale for x in "qkv"
    }
    engine, count = build_counting(model, hopper_device, caplog, optimization_level=1)
    assert count == 1
    q, k, v = (x.astype(np.float64) for x in feed.values())
    weights = np.exp(q @ k.transpose(0, 2, 1))
    want = weights / weights.sum(2, keepdims=True) @ v
    assert_outputs_match(engine.run(feed), {"y": want.astype(np.float16)}, rel_l2=TOLERANCE)


def test_four_contexts_with_long_sequences(hopper, rng, caplog):
    model, feed = plain_attention(rng, 20, 1100, 1031, 128, 128)
    engine, count = build_counting(model, hopper, caplog, fp16=True, optimization_level=2)
    assert count == 1
    want = run_onnxruntime(model, feed)

    def run_often(_):
        for _ in range(3):
            assert_outputs_match(engine.run(feed), want, rel_l2=TOLERANCE)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(run_often, range(4)))


def test_a_layer_with_any_number_of_tokens(hopper_device, rng, caplog):
    """Its weights have a Q/DQ pair, which does not round them, so onnxruntime's differ a little."""
    g = Graph()
    x = g.pair("x", 0.01, dtype=FP8)

    def heads(perm):
        weights = g.dequantize(
            (rng.standard_normal((64, 160)) * 50).astype(FP8), 1 / 400, dtype=FP8
        )
        split = g.add("Reshape", g.add("MatMul", x, weights), np.array([2, -1, 2, 80]))
        return g.add("Transpose", split, perm=perm)

    parts = heads([0, 2, 1, 3]), heads([0, 2, 3, 1]), heads([0, 2, 1, 3])
    y = attend(g, *parts, 80, weight_scale=0.1 / 448)
    model = g.model({"x": (np.float32, [2, "n", 64])}, y)
    shapes = {"x": ((2, 1, 64), (2, 256, 64), (2, 300, 64))}
    options = {"fp16": True, "shapes": shapes, "optimization_level": 1}
    engine, count = build_counting(model, hopper_device, caplog, **options)
    assert count == 4
    for tokens in (1, 7, 258):
        feed = {"x": rng.standard_normal((2, tokens, 64), np.float32)}
        assert_outputs_match(engine.run(feed), run_onnxruntime(model, feed), rel_l2=0.05)
