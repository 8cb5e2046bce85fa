"""The built-in plugins against plain NumPy or ONNX's own operators."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import burnish
from graphs import Graph
from support import model_from_nodes


def run_node(op, device, feed, outputs=("y",), **attributes):
    node = helper.make_node(
        op, feed, outputs, domain="trt.plugins", plugin_version="1", **attributes
    )
    engine = burnish.build(model_from_nodes([node], feed, outputs), device=device, tf32=False)
    return list(engine.run(feed).values())


def test_tensorrts_fp8_pair(device, rng):
    feed = {"x": rng.standard_normal(200, np.float32) * 100}
    g = Graph()
    scale = np.float32(0.25)
    y = g.add("TRT_FP8DequantizeLinear", g.add("TRT_FP8QuantizeLinear", "x", scale), scale)
    want = (feed["x"] * 4).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn).astype(np.float32) / 4
    np.testing.assert_array_equal(burnish.build(g.model(feed, y), device=device).run(feed)[y], want)


def test_tensorrts_int4_pair(device, rng):
    feed = {"x": rng.standard_normal((8, 3), np.float32)}
    scales = 2 ** rng.integers(-3, 0, (2, 3)).astype(np.float32)
    g = Graph()
    steps = g.add("TRT_INT4QuantizeLinear", "x", scales, axis=0, block_size=4)
    y = g.add("TRT_INT4DequantizeLinear", steps, scales, axis=0, block_size=4)
    want = np.rint(feed["x"] / scales.repeat(4, 0)).clip(-8, 7) * scales.repeat(4, 0)
    np.testing.assert_array_equal(burnish.build(g.model(feed, y), device=device).run(feed)[y], want)


def test_modulated_deformable_convolution(device, rng):
    shapes = {"x": (2, 4, 7, 6), "offset": (2, 36, 4, 4), "mask": (2, 18, 4, 4), "w": (6, 2, 3, 3)}
    feed = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    feed["bias"] = rng.standard_normal(6, np.float32)
    geometry = {"stride": [2, 1], "padding": [1, 0], "dilation": [1, 1], "group": 2}
    (got,) = run_node("ModulatedDeformConv2d", device, feed, deformable_group=2, **geometry)

    geometry = {"strides": [2, 1], "pads": [1, 0, 1, 0], "group": 2, "offset_group": 2}
    node = helper.make_node("DeformConv", ["x", "w", "offset", "bias", "mask"], ["y"], **geometry)
    standard = burnish.build(model_from_nodes([node], feed, ["y"]), device="reference")
    np.testing.assert_allclose(got, standard.run(feed)["y"], atol=1e-4)


def test_multiscale_deformable_attention(device, rng):
    sizes, starts = np.array([[4, 5], [2, 3]], np.int32), np.array([0, 20], np.int32)
    values = rng.standard_normal((2, 26, 3, 8), np.float32)
    locations = rng.uniform(-0.3, 1.3, (2, 5, 3, 2, 4, 2)).astype(np.float32)
    weights = rng.random((2, 5, 3, 2, 4), np.float32)
    feed = {"v": values, "sizes": sizes, "starts": starts, "at": locations, "w": weights}
    (got,) = run_node("MultiscaleDeformableAttnPlugin_TRT", device, feed)

    want = np.zeros((2, 5, 3, 8))
    for n, q, head, level, point in np.ndindex(weights.shape):
        height, width = sizes[level]
        x, y = locations[n, q, head, level, point] * [width, height] - 0.5
        for row, column in np.ndindex(height, width):
            share = max(0, 1 - abs(x - column)) * max(0, 1 - abs(y - row))
            value = values[n, starts[level] + row * width + column, head]
            want[n, q, head] += weights[n, q, head, level, point] * share * value
    np.testing.assert_allclose(got, want, atol=1e-5)


def greedy_detections(corners, scores, agnostic):
    """(box, class) pairs: corners is [box, class, 4], and class 0 is the background."""

    def overlap(a, b):
        both = np.prod((np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0))
        return both / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - both)

    kept = []
    for pair in sorted(np.ndindex(scores.shape), key=lambda pair: -scores[pair]):
        rivals = [other for other in kept if agnostic or other[1] == pair[1]]
        clear = all(overlap(corners[pair], corners[other]) < 0.3 for other in rivals)
        if clear and pair[1] != 0 and scores[pair] >= 0.6:
            kept.append(pair)
    return kept[:12]


@pytest.mark.parametrize(
    ("centred", "anchored", "agnostic"), list(itertools.product([0, 1], repeat=3))[1:-1]
)
def test_efficient_nms(device, rng, centred, anchored, agnostic):
    centres, sizes = rng.uniform(0, 4, (30, 2)), rng.uniform(2, 4, (30, 2))
    coded = [centres, sizes] if centred else [centres - sizes / 2, centres + sizes / 2]
    anchors = np.concatenate(coded, -1)[None].astype(np.float32)
    shifts = rng.uniform(-0.3, 0.3, (2, 30, 1 if agnostic else 3, 4)).astype(np.float32)
    base = anchors[:, :, None]
    boxes = base + shifts
    if centred:
        middle = base[..., :2] + shifts[..., :2] * base[..., 2:]
        boxes = np.concatenate([middle, np.exp(shifts[..., 2:]) * base[..., 2:]], -1)
    logits = rng.standard_normal((2, 30, 3), np.float32) - np.float32([[[0]], [[1]]])
    given = shifts if anchored else boxes
    feed = {"boxes": given[:, :, 0] if agnostic else given, "scores": logits}
    if anchored:
        feed["anchors"] = anchors
    counts, got_boxes, got_scores, labels = run_node(
        "EfficientNMS_TRT",
        device,
        feed,
        ["count", "kept", "confidence", "label"],
        score_threshold=0.6,
        iou_threshold=0.3,
        max_output_boxes=12,
        background_class=0,
        score_activation=1,
        class_agnostic=agnostic,
        box_coding=centred,
    )

    assert (counts.dtype, counts.shape, labels.dtype) == (np.int32, (2, 1), np.int32)
    if centred:
        middle, half = boxes[..., :2], boxes[..., 2:] / 2
        boxes = np.concatenate([middle - half, middle + half], -1)
    for image, corners in enumerate(np.broadcast_to(boxes, (2, 30, 3, 4))):
        scores = 1 / (1 + np.exp(-logits[image]))
        kept = greedy_detections(corners, scores, agnostic)
        assert counts[image, 0] == len(kept) > 0
        want = np.zeros((12, 6))
        want[: len(kept)] = [[*corners[pair], scores[pair], pair[1]] for pair in kept]
        got = np.column_stack([got_boxes[image], got_scores[image], labels[image]])
        np.testing.assert_allclose(got, want, atol=1e-5)
