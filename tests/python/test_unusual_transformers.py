"""Layers that the passes reshape before a GPU's fast kernels take them."""

import numpy as np
import pytest

from support import check_against_onnxruntime, model_from_text

PRECISIONS = pytest.mark.parametrize(
    ("options", "rel_l2"), [({}, 1e-5), ({"tf32": True}, 3e-3), ({"fp16": True}, 3e-3)], ids=str
)
ATTENTION = """g (float[n,3,t,32] q, float[n,3,t,32] k, float[n,1,t,t] mask) => (y) {{
    keys = Transpose <perm = [0, 1, 3, 2]> (k) raw = MatMul(q, keys) {}
    weights = Softmax(scores) y = MatMul(weights, k) }}"""


def heads(rng, tokens):
    q, k = rng.standard_normal((2, 2, 3, tokens, 32), np.float32) / 4
    return {"q": q, "k": k, "mask": rng.standard_normal((2, 1, tokens, tokens), np.float32)}


@PRECISIONS
@pytest.mark.parametrize("op", ["Mul", "Div"])
def test_a_temperature_for_each_head(flow_device, rng, op, options, rel_l2):
    graph = ATTENTION.format(f"warm = {op}(raw, heat) scores = Add(warm, mask)")
    model = model_from_text(graph, {"heat": np.float32([0.3, -1, 4]).reshape(3, 1, 1)})
    feeds = [heads(rng, tokens) for tokens in (3, 49)]
    check_against_onnxruntime(model, flow_device, *feeds, rel_l2=rel_l2, **options)


@PRECISIONS
def test_a_floor_under_masked_scores(flow_device, rng, options, rel_l2):
    graph = ATTENTION.format("masked = Add(raw, mask) scores = Max(masked, lowest)")
    model = model_from_text(graph, {"lowest": np.array(np.finfo(np.float32).min)})
    feed = heads(rng, 70)
    feed["mask"] = np.triu(np.full_like(feed["mask"], -np.inf), 1)
    # Left padding hides every key from the first rows, which the floor makes even.
    feed["mask"][1, ..., :5] = -np.inf
    check_against_onnxruntime(model, flow_device, feed, rel_l2=rel_l2, **options)


@PRECISIONS
def test_attention_with_its_channels_first(flow_device, rng, options, rel_l2):
    graph = """g (float[n,16,h,w] x) => (y) <int64[4] by_head = {0, 2, 64, -1},
            int64[3] parts = {16, 16, 32}> {
        all = Conv(x, filter) heads = Reshape(all, by_head)
        q, k, v = Split <axis = 2> (heads, parts)
        queries = Transpose <perm = [0, 1, 3, 2]> (q) scores = MatMul(queries, k)
        weights = Softmax(scores) turned = Transpose <perm = [0, 1, 3, 2]> (weights)
        y = MatMul(v, turned) }"""
    model = model_from_text(graph, {"filter": rng.standard_normal((128, 16, 1, 1), np.float32) / 8})
    feeds = [{"x": rng.standard_normal((2, 16, h, w), np.float32)} for h, w in [(1, 3), (13, 20)]]
    check_against_onnxruntime(model, flow_device, *feeds, rel_l2=rel_l2, **options)


@PRECISIONS
@pytest.mark.parametrize(("depth", "hidden"), [(180, 360), (33, 70)])
def test_layers_of_a_ragged_depth(flow_device, rng, depth, hidden, options, rel_l2):
    graph = f"""g (float[n,{depth}] x) => (y) {{ normal = LayerNormalization(x, gain)
        wide = MatMul(normal, up) active = Gelu(wide)
        back = MatMul(active, down) y = Add(x, back) }}"""
    shapes = {"gain": depth, "up": (depth, hidden), "down": (hidden, depth)}
    weights = {name: rng.standard_normal(shape, np.float32) / 4 for name, shape in shapes.items()}
    feeds = [{"x": rng.standard_normal((rows, depth), np.float32)} for rows in (1, 150)]
    model = model_from_text(graph, weights)
    check_against_onnxruntime(model, flow_device, *feeds, rel_l2=rel_l2, **options)
