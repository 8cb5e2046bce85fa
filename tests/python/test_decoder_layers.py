"""What a decoder's layers are fused into: gates, kept rows, and the products of a step."""

import numpy as np
import pytest

import burnish
from chained_nets import assert_shares_the_gpu
from support import assert_outputs_match, check_against_onnxruntime, has_bf16, model_from_text

PRECISIONS = {
    "fp32": {"rel_l2": 1e-5},
    "fp16": {"rel_l2": 3e-3, "fp16": True},
    "bf16": {"rel_l2": 2e-2, "bf16": True},
}

GATES = {
    "swiglu": "g = MatMul(x, w) u = MatMul(x, v) s = Sigmoid(g) t = Mul(g, s) y = Mul(t, u)",
    "geglu": """p = MatMul(x, both) q = Add(p, bias) u, g = Split<axis=-1, num_outputs=2>(q)
                t = Gelu(g) y = Mul(u, t)""",
}


def normal(rng, *shape, scale=1.0):
    return (rng.standard_normal(shape) * scale).astype(np.float32)


def gate(rng, form, rows, depth, width, results="y"):
    w, v = normal(rng, 2, depth, width, scale=depth**-0.5)
    weights = {"w": w, "v": v}
    if form == "geglu":
        weights = {"both": np.hstack([w, v]), "bias": normal(rng, 2 * width)}
    graph = f"g (float[1,{rows},{depth}] x) => ({results}) {{ {GATES[form]} }}"
    return model_from_text(graph, weights), {"x": normal(rng, 1, rows, depth)}


@pytest.mark.parametrize(
    ("form", "rows", "depth", "width", "precision"),
    [
        ("swiglu", 1, 96, 132, "bf16"),
        ("swiglu", 5, 40, 72, "fp32"),
        ("geglu", 70, 64, 136, "bf16"),
    ],
)
def test_a_gate_is_one_product(rounding_device, rng, form, rows, depth, width, precision):
    model, feed = gate(rng, form, rows, depth, width)
    engine = check_against_onnxruntime(model, rounding_device, feed, **PRECISIONS[precision])
    if rounding_device != "reference":
        assert len(engine.layers) == (2 if precision == "bf16" and has_bf16(rounding_device) else 1)


def test_a_half_of_a_gate_may_be_a_result_too(rounding_device, rng):
    model, feed = gate(rng, "swiglu", 9, 48, 68, "y, u, t")
    check_against_onnxruntime(model, rounding_device, feed, **PRECISIONS["fp16"])


@pytest.mark.parametrize(
    ("tactic", "rows"),
    [("few_rows", 3), ("wgmma", 300), ("mma", 50), ("cublas", 40)],
)
def test_each_kernel_finishes_a_gate(gpu, rng, monkeypatch, tactic, rows):
    monkeypatch.setenv("BURNISH_TACTICS", tactic)
    model, feed = gate(rng, "swiglu", rows, 328, 1204)
    check_against_onnxruntime(model, gpu, feed, optimization_level=2, **PRECISIONS["fp16"])


@pytest.mark.parametrize("rows", [1, 40])
def test_a_gate_keeps_its_packed_weights(rounding_device, rng, monkeypatch, rows):
    model, feed = gate(rng, "swiglu", rows, 128, 68)
    options = {"device": rounding_device, "weight_bits": 4, "fp16": True, "tf32": False}
    paired = burnish.build(model, **options)
    monkeypatch.setenv("BURNISH_SKIP_PASSES", "pairs")
    apart = burnish.build(model, **options)
    assert_outputs_match(paired.run(feed), apart.run(feed), rel_l2=2e-3)
    if rounding_device != "reference":
        assert len(paired.layers) == len(apart.layers) - 1


@pytest.mark.parametrize(
    "keep",
    [
        "y = Gather<axis=1>(z, zero)",
        "y = Slice(z, last, end, one)",
        "y = Slice(z, one, three, one)",
    ],
    ids=["first", "last", "two"],
)
def test_only_the_rows_that_are_kept_are_computed(flow_device, rng, keep):
    weights = {"w": normal(rng, 16, 24), "v": normal(rng, 24, 16), "gain": normal(rng, 16)}
    weights |= {"zero": np.int64(0), "end": np.int64([2**62])}
    weights |= {"last": np.int64([-1]), "one": np.int64([1]), "three": np.int64([3])}
    model = model_from_text(
        f"""g (float[b,s,16] x) => (y) {{
            mixed = Softmax<axis=1>(x) normed = LayerNormalization(mixed, gain)
            p = MatMul(normed, w) t = Tanh(p) q = MatMul(t, v) z = Add(mixed, q) {keep}
        }}""",
        weights,
    )
    feeds = [{"x": normal(rng, *shape, 16)} for shape in [(3, 7), (1, 2), (2, 40)]]
    check_against_onnxruntime(model, flow_device, *feeds, rel_l2=1e-5)


@pytest.mark.parametrize(
    ("tactic", "norm", "rows", "depth", "bits"),
    [
        ("few_rows", "RMSNormalization", 2, 576, 0),
        ("packed_rows", "LayerNormalization", 1, 2048, 8),
    ],
)
def test_a_product_computes_the_norm_before_it(
    gpu, rng, monkeypatch, tactic, norm, rows, depth, bits
):
    monkeypatch.setenv("BURNISH_TACTICS", tactic)
    monkeypatch.setenv("BURNISH_UNTIMED", "1")
    model = model_from_text(
        f"g (float[n,{depth}] x) => (y) {{ normed = {norm}(x, gain) y = MatMul(normed, w) }}",
        {"w": normal(rng, depth, 200, scale=depth**-0.5), "gain": normal(rng, depth)},
        opset=23,
    )
    feeds = [{"x": normal(rng, count, depth) + 1} for count in (1, rows, 2 * rows + 1)]
    options = {"shapes": {"x": [feed["x"].shape for feed in feeds]}, "optimization_level": 1}
    options |= {"fp16": True, "rel_l2": 1e-2 if bits else 3e-3, "weight_bits": bits}
    engine = check_against_onnxruntime(model, gpu, *feeds, **options)
    assert len(engine.layers) == 1
    assert_shares_the_gpu(engine, feeds[1])


def test_the_last_row_of_any_number_is_at_most_one():
    """A generator reads longer runs of a prompt where it can tell this of the logits."""
    weights = {"last": np.int64([-1]), "end": np.int64([2**62])}
    model = model_from_text("g (float[n,4] x) => (y) { y = Slice(x, last, end) }", weights)
    assert burnish.build(model, device="cpu").outputs[0].max_shape == (1, 4)


def test_queries_are_scaled_in_the_kernel_that_writes_a_cache(distant_device, rng):
    model = model_from_text(
        """g (float[1,2,c,8] k, float[1,2,s,8] new, float[1,2,3,s,8] q, int64[1] at) => (k2, y) {
            k2 = TensorScatter(k, new, at) y = Add(q, q)
        }""",
        opset=24,
    )
    shapes = {"new": (1, 2, 2, 8), "q": (1, 2, 3, 2, 8)}
    feed = {name: normal(rng, *shape) for name, shape in shapes.items()}
    feed |= {"k": normal(rng, 1, 2, 9, 8), "at": np.int64([4])}
    engine = burnish.build(model, device=distant_device, shapes=shapes)
    cache = feed["k"].copy()
    cache[:, :, 4:6] = feed["new"]
    assert_outputs_match(engine.run(feed), {"k2": cache, "y": 2 * feed["q"]})
    assert [layer.name for layer in engine.layers if layer.name != "copy"] == ["k2 + y"]
