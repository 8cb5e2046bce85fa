"""Sorts, scans, scatters and selections, at the sizes where a GPU changes its method."""

import ml_dtypes
import numpy as np
import pytest

import burnish
from support import assert_outputs_match, model_from_text
from test_composites import one_node, random_boxes, suppressed

f32 = np.float32


def awkward(rng, dtype, *shape):
    """Many ties, and the extremes of the type."""
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(dtype)
        x = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        special = np.array([limits.min, limits.max, 0, 1], dtype)
    else:
        x = rng.normal(size=shape).astype(dtype)
        special = np.array([np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, 1, 1e-7]).astype(dtype)
    return np.where(rng.random(shape) < 0.002, rng.choice(special, shape), x)


def first_in_order(x, count, largest):
    comparable = x.astype(f32) if x.dtype == ml_dtypes.bfloat16 else x
    ranks = np.unique(comparable, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if largest else ranks, kind="stable")[..., :count]


@pytest.mark.parametrize(
    ("dtype", "largest"),
    [
        (f32, 1),
        (f32, 0),
        (np.float16, 1),
        (ml_dtypes.bfloat16, 0),
        (np.float64, 0),
        (np.int8, 1),
        (np.int32, 0),
        (np.int64, 1),
        (np.uint64, 0),
    ],
)
def test_any_number_of_the_first_in_rows_of_any_length(planned_device, rng, dtype, largest):
    inputs = {"x": (dtype, [None, None]), "k": np.array([1])}
    engine = burnish.build(
        one_node("TopK", inputs, outputs=2, largest=largest), device=planned_device
    )
    sizes = [(1, 1, 1), (3, 0, 0), (0, 5, 2), (5, 33, 33), (2, 2049, 7), (3, 9001, 9001)]
    for rows, length, k in [*sizes, (1, 40001, 50), (2, 33000, 2048), (1, 33000, 4097)]:
        x = awkward(rng, dtype, rows, length)
        got = engine.run({"x": x, "k": np.array([k])})
        np.testing.assert_array_equal(got["y1"], first_in_order(x, k, largest))


@pytest.mark.parametrize(
    ("rows", "length", "k"),
    [(1, 70001, 300), (2, 40000, 4096), (140, 1000, 5), (3, 2048, 2048), (1, 20000, 20000)],
)
def test_equals_keep_their_order(planned_device, rng, rows, length, k):
    model = one_node("TopK", {"x": (f32, [rows, length])}, {"k": np.array([k])}, outputs=2)
    engine = burnish.build(model, device=planned_device)
    for x in (
        np.ones((rows, length)),
        rng.integers(0, 3, (rows, length)),
        1 + rng.integers(0, 900, (rows, length)) * 2.0**-23,
    ):
        np.testing.assert_array_equal(engine.run({"x": f32(x)})["y1"], first_in_order(x, k, True))


@pytest.mark.parametrize("dtype", [f32, np.int64])
@pytest.mark.parametrize("axis", [0, 1])
def test_running_sums_of_few_long_rows_and_many_short(planned_device, rng, dtype, axis):
    model = one_node("CumSum", {"x": (dtype, [None, None])}, {"axis": np.array(axis)})
    engine = burnish.build(model, device=planned_device)
    for shape in [(1, 1), (0, 4), (1, 50001), (4097, 3), (3, 4097), (300, 257), (20001, 1)]:
        x = rng.integers(-9, 10, shape).astype(dtype)
        assert_outputs_match(engine.run({"x": x}), {"y0": x.cumsum(axis, dtype)}, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [f32, np.float16, np.int64])
def test_running_sums_of_rows_that_are_whole_vectors(planned_device, rng, dtype):
    x = rng.integers(-1, 2, (2, 9000)).astype(dtype)
    engine = burnish.build(
        one_node("CumSum", {"x": x}, {"axis": np.array(1)}), device=planned_device
    )
    assert_outputs_match(engine.run({"x": x}), {"y0": x.cumsum(1, dtype)}, rtol=0, atol=0)


def test_nonzero_of_long_masks(planned_device, rng):
    engine = burnish.build(one_node("NonZero", {"x": (bool, [None])}), device=planned_device)
    for length in (4095, 4096, 4097, 250_003):
        for chance in (0, 0.01, 1):
            x = rng.random(length) < chance
            assert_outputs_match(engine.run({"x": x}), {"y0": np.array(x.nonzero())})


def scattered(data, at, updates, reduction):
    result = data.copy()
    if reduction == "none":
        result[at] = updates
    else:
        {"add": np.add, "mul": np.multiply, "max": np.maximum}[reduction].at(result, at, updates)
    return result


@pytest.mark.parametrize(
    ("reduction", "dtype", "width"),
    [
        ("add", f32, 8),
        ("add", f32, None),
        ("add", np.int64, 1),
        ("max", np.float16, 16),
        ("mul", np.int32, 3),
        ("none", f32, 4),
        ("none", np.uint8, None),
    ],
)
def test_many_updates_to_few_rows(planned_device, rng, reduction, dtype, width):
    rows = (dtype, [None, width])
    inputs = {"x": rows, "at": (np.int64, [None, 1]), "updates": rows}
    engine = burnish.build(
        one_node("ScatterND", inputs, reduction=reduction), device=planned_device
    )
    for targets, count in [
        (3, 0),
        (1, 1),
        (7, 300),
        (1, 8192),
        (256, 2049),
        (3, 20000),
        (70000, 99),
    ]:
        x, updates = (
            (rng.integers(-4, 4, (n, width or 5)) * 2 + 1).astype(dtype) for n in (targets, count)
        )
        at = rng.integers(-targets, targets, count)
        feed = {"x": x, "at": at[:, None], "updates": updates}
        want = scattered(x, at, updates, reduction)
        assert_outputs_match(engine.run(feed), {"y0": want}, rtol=0, atol=0)
    at[-1] = targets
    with pytest.raises(burnish.Error, match=r"(?s)node 'it'.*out of range"):
        engine.run(feed)


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_indices_that_are_spread_over_other_axes(planned_device, rng, reduction, axis):
    x = rng.integers(-9, 9, (5, 6, 8)).astype(f32)
    shape = [4, 6, 8]
    shape[axis] = 200
    updates = rng.integers(-9, 9, shape).astype(f32)
    at = rng.integers(0, 5, [200 if each == axis else 1 for each in range(3)])
    model = model_from_text(
        f"""g (float[5,6,8] x, int64{list(at.shape)} at, float{shape} updates) => (y) {{
            all = Expand(at, shape)
            y = ScatterElements <axis = {axis}, reduction = "{reduction}"> (x, all, updates)
        }}""",
        {"shape": np.array(shape)},
    )
    places = list(np.indices(shape))
    places[axis] = np.broadcast_to(at, shape)
    got = burnish.build(model, device=planned_device).run({"x": x, "at": at, "updates": updates})
    assert_outputs_match(got, {"y": scattered(x, tuple(places), updates, reduction)})


@pytest.mark.parametrize("width", [1, 4])
def test_updates_that_seldom_meet_apply_in_order(planned_device, rng, width):
    x, updates = (rng.normal(size=(n, width)).astype(f32) for n in (6000, 9000))
    feed = {"x": x, "at": rng.integers(10, 6000, (9000, 1)), "updates": updates}
    engine = burnish.build(one_node("ScatterND", feed, reduction="add"), device=planned_device)
    for row, crowd in enumerate([0, 16, 17, 63]):
        feed["at"][row::100][:crowd] = row
        want = scattered(x, feed["at"][:, 0], updates, "add")
        assert_outputs_match(engine.run(feed), {"y0": want}, rtol=0, atol=0)


def test_a_scatter_gives_the_same_bits_on_every_run(planned_device, rng):
    feed = {
        "x": np.zeros(50, f32),
        "at": rng.geometric(0.3, 30000) % 50,
        "updates": rng.normal(size=30000).astype(f32),
    }
    engine = burnish.build(
        one_node("ScatterElements", feed, reduction="add"), device=planned_device
    )
    first = engine.run(feed)
    want = np.bincount(feed["at"], feed["updates"], 50).astype(f32)
    assert_outputs_match(first, {"y0": want}, rel_l2=1e-5)
    for _ in range(3):
        assert engine.run(feed)["y0"].tobytes() == first["y0"].tobytes()


def test_suppression_of_long_lists(planned_device, rng):
    inputs = {"boxes": (f32, [None, None, 4]), "scores": (f32, [None] * 3), "limit": np.array([1])}
    weights = {"overlap": f32([0.5]), "least": f32([0.2])}
    engine = burnish.build(one_node("NonMaxSuppression", inputs, weights), device=planned_device)
    for classes, count, limit, extent in [
        (1, 2500, 2500, 30),
        (2, 1537, 600, 200),
        (2, 1024, 1024, 1),
        (1, 1300, 512, 40),
        (70, 520, 520, 3),
    ]:
        boxes = random_boxes(rng, 1, count) + f32(np.tile(rng.integers(0, extent, (count, 2)), 2))
        scores = rng.random((1, classes, count), f32).round(2)
        scores[rng.random(scores.shape) < 0.01] = np.nan
        scores[:, 2:] *= 0.21
        got = engine.run({"boxes": boxes, "scores": scores, "limit": np.array([limit])})
        assert_outputs_match(got, {"y0": suppressed(boxes, scores, limit, 0.5, f32(0.2))})
