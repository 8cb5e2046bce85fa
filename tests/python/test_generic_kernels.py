"""Work large enough for a GPU's generic kernels to split it, cut it into pieces or share gathers.

In a strict build the tuner fails if any schedule that it times disagrees with the first.
"""

import re

import numpy as np
import onnx
import pytest

import burnish
from support import assert_outputs_match, check_against_onnxruntime, model_from_text, run_tool


def floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def dims(shape):
    return ",".join(map(str, shape))


def tactics(engine):
    return " ".join(layer.tactic for layer in engine.layers)


@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [
        ((1 << 21,), (0,), np.float32),
        ((3, 700001), (1,), np.float32),
        ((100003, 3), (0,), np.float32),
        ((60001, 40), (0,), np.float16),
        ((2, 30001, 7), (1,), np.float64),
        ((20001, 6, 10), (0, 2), np.float32),
        ((50000, 33), (0,), np.int64),
    ],
)
def test_long_sums_are_split_and_exact(gpu, rng, shape, axes, dtype):
    name = {"float32": "float", "float64": "double"}.get(dtype.__name__, dtype.__name__)
    model = model_from_text(
        f"g ({name}[{dims(shape)}] x) => (sum, most) "
        "{ sum = ReduceSum(x, axes) most = ReduceMax(x, axes) }",
        {"axes": np.array(axes)},
    )
    # Sums of small whole numbers are exact in any order, so one term too few would show.
    x = rng.integers(-3, 4, shape).astype(dtype)
    x.flat[-1] = 9
    want = {
        "sum": x.sum(axes, np.float64, keepdims=True).astype(dtype),
        "most": x.max(axes, keepdims=True),
    }
    untimed = burnish.build(model, device=gpu, optimization_level=0)
    assert "split_blocks" in tactics(untimed)
    for engine in (untimed, burnish.build(model, device=gpu)):
        assert_outputs_match(engine.run({"x": x}), want, rtol=0, atol=0)


def test_a_split_sum_has_the_same_bits_on_every_run(gpu, rng):
    engine = burnish.build(
        model_from_text("g (float[3000001] x) => (y) { y = ReduceSum(x) }"), device=gpu
    )
    x = floats(rng, 3000001)
    sums = {engine.run({"x": x})["y"].item() for _ in range(8)}
    assert list(sums) == [pytest.approx(x.sum(dtype=np.float64), abs=0.01)]


@pytest.mark.parametrize("hint", [None, ((1, 0), (1, 400000), (40, 400000))])
@pytest.mark.parametrize("axis", [0, 1])
def test_passes_over_rows_of_any_length(planned_device, rng, axis, hint):
    model = model_from_text(
        f"""g (float[a,b] x) => (shares, first) {{
            shares = Softmax <axis = {axis}> (x)
            first = ArgMax <axis = {axis}> (x)
        }}"""
    )
    order = 1 if axis else -1
    shapes = {"x": tuple(each[::order] for each in hint)} if hint else None
    engine = burnish.build(model, device=planned_device, shapes=shapes, optimization_level=1)
    for shape in ((1, 400000), (5, 250001), (40, 3), (1, 1), (33, 2000)):
        x = floats(rng, *shape[::order]).round(1)  # The maximum occurs several times.
        powers = np.exp(x.astype(np.float64))
        want = {
            "shares": (powers / powers.sum(axis, keepdims=True)).astype(np.float32),
            "first": x.argmax(axis, keepdims=True),
        }
        assert_outputs_match(engine.run({"x": x}), want, rtol=2e-4, atol=0)


def test_a_nan_reaches_the_result_of_a_split_row(gpu, rng):
    model = model_from_text(
        """g (float[2,500000] x) => (most, first) {
            most = ReduceMax(x, axes)
            first = ArgMax <axis = 1> (x)
        }""",
        {"axes": np.array([1])},
    )
    x = floats(rng, 2, 500000)
    x[1, 345678] = np.nan
    want = {"most": x.max(1, keepdims=True), "first": x.argmax(1, keepdims=True)}
    assert_outputs_match(burnish.build(model, device=gpu).run({"x": x}), want)


@pytest.mark.parametrize("size", ["96,128", "101,103", "h,w"])
@pytest.mark.parametrize("groups", [4, 24])
def test_norms_of_large_channels_last_images(flow_device, rng, size, groups):
    model = model_from_text(
        f"""g (float[1,{size},24] x) => (y) {{
            image = Transpose <perm = [0, 3, 1, 2]> (x)
            shape = Shape(image)
            grouped = Reshape(image, groups)
            normal = InstanceNormalization(grouped, scale, bias)
            whole = Reshape(normal, shape)
            y = Transpose <perm = [0, 2, 3, 1]> (whole)
        }}""",
        {
            "groups": np.array([1, groups, -1]),
            "scale": floats(rng, groups),
            "bias": floats(rng, groups),
        },
    )
    sizes = [(75, 90), (1, 3)] if size == "h,w" else [map(int, size.split(","))]
    # A mean far from 0 would make E[x^2] - E[x]^2 cancel.
    feeds = [{"x": floats(rng, 1, *each, 24) + 30} for each in sizes]
    if flow_device != "reference":
        check_against_onnxruntime(model, flow_device, *feeds, rel_l2=2e-4)


def test_a_concat_of_resized_images(gpu, rng):
    model = model_from_text(
        """g (float[1,16,16,96] a, float[1,32,32,64] b, float[1,128,128,96] c) => (y) {
            a2 = Resize <mode = "linear"> (a, , , sizes_a)
            b2 = Resize <mode = "linear"> (b, , , sizes_b)
            y = Concat <axis = 3> (a2, b2, c)
        }""",
        {"sizes_a": np.array([1, 128, 128, 96]), "sizes_b": np.array([1, 128, 128, 64])},
    )
    shapes = {"a": (1, 16, 16, 96), "b": (1, 32, 32, 64), "c": (1, 128, 128, 96)}
    check_against_onnxruntime(model, gpu, {k: floats(rng, *shape) for k, shape in shapes.items()})


@pytest.mark.parametrize("channels", [3, 16])
def test_channels_share_the_positions_that_they_are_sampled_at(gpu, rng, channels):
    model = model_from_text(
        f"g (float[2,{channels},40,50] x, float[2,120,100,2] grid) => (y) "
        "{ y = GridSample(x, grid) }"
    )
    feed = {"x": floats(rng, 2, channels, 40, 50), "grid": floats(rng, 2, 120, 100, 2)}
    for level in (0, 3):
        check_against_onnxruntime(model, gpu, feed, atol=1e-4, optimization_level=level)


@pytest.mark.parametrize("shape", [(701, 999), ("a", "b")])
def test_elementwise_work_whose_sizes_allow_no_vectors(gpu, rng, shape):
    model = model_from_text(
        f"g (float[{dims(shape)}] x, int64[{shape[1]}] at) => (y) "
        "{ taken = Gather <axis = 1> (x, at) y = Add(taken, x) }"
    )
    sizes = [(701, 999), (1, 1), (3, 343)] if shape[0] == "a" else [shape]
    feeds = [{"x": floats(rng, a, b), "at": rng.integers(-b, b, b)} for a, b in sizes]
    engine = check_against_onnxruntime(model, gpu, *feeds, optimization_level=0)
    assert "strided" in tactics(engine)
    feeds[0]["at"][-1] = 999
    with pytest.raises(burnish.Error, match="out of range"):
        engine.run(feeds[0])


def test_the_profile_gives_each_layer_its_limit(gpu, tmp_path):
    model = model_from_text(
        """g (float[n,2048] x, float[2048,2048] w, int64[n] at) => (y, z) {
            [product] y = MatMul(x, w)
            [rows] z = Gather(w, at)
        }"""
    )
    onnx.save(model, tmp_path / "m.onnx")

    def limits(rows):
        flags = [f"--device={gpu}", "--duration=0", "--warmUp=0", "--dumpProfile"]
        shapes = f"--shapes=x:{rows}x2048,at:{rows}"
        log = run_tool("--loadEngine=e", shapes, *flags, cwd=tmp_path).stdout
        found = re.findall(r"([\d.]+) +[\d.]+ +(memory|arithmetic) +(\w+)\n", log)
        return {name: (float(ms), bound) for ms, bound, name in found}

    burnish.build(model, device=gpu, optimization_level=0).save(tmp_path / "e")
    few, many, most = limits(1), limits(8192), limits(16384)
    assert (few["product"][1], many["product"][1]) == ("memory", "arithmetic")
    assert most["product"][0] == pytest.approx(2 * many["product"][0], rel=0.02)
    # One row is read, and not the table. Later each of its rows counts once.
    assert few["rows"] == (0, "memory")
    assert many["rows"][0] == pytest.approx(5 * few["product"][0], rel=0.05)
