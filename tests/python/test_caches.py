"""Decoders' caches: updated in place, with lengths that stay on the device."""

import gc
import logging
import mmap
import os
import re
import resource

import numpy as np
import onnx
import pytest
from onnx import helper

import burnish
from burnish import _native
from burnish._caches import fix_caches
from support import assert_outputs_match, fuses_attention, model_from_text, run_onnxruntime

CACHES = {"k2": "k", "v2": "v"}
STEP = """
    g (float[{b},2,c,{depth}] k, float[{b},2,c,{depth}] v, float[{b},2,{s},{depth}] new,
       float[{b},{heads},{s},{depth}] q, int64[{b}] at, int64[{b}] used) => (y, k2, v2) {{
        k2 = TensorScatter(k, new, at) twice = Add(new, new) v2 = TensorScatter(v, twice, at)
        y = Attention<is_causal=1>(q, k2, v2, "", "", "", used)
    }}"""


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def step_model(heads=8, depth=16, batch="b", tokens="s"):
    return model_from_text(STEP.format(heads=heads, depth=depth, b=batch, s=tokens), opset=24)


def step_feed(rng, starts, tokens, capacity, heads=8, depth=16):
    batch, at = len(starts), np.array(starts)
    return {
        "k": normal(rng, batch, 2, capacity, depth),
        "v": normal(rng, batch, 2, capacity, depth),
        "new": normal(rng, batch, 2, tokens, depth),
        "q": normal(rng, batch, heads, tokens, depth),
        "at": at,
        "used": at + tokens,
    }


def expected_step(feed):
    k, v, tokens = feed["k"].copy(), feed["v"].copy(), feed["q"].shape[2]
    y = np.empty_like(feed["q"])
    group = y.shape[1] // 2
    for row, at in enumerate(feed["at"]):
        k[row, :, at : at + tokens], v[row, :, at : at + tokens] = (
            feed["new"][row],
            2 * feed["new"][row],
        )
        keys, values = (x[row, :, : at + tokens].repeat(group, 0) for x in (k, v))
        scores = feed["q"][row] @ keys.swapaxes(1, 2) / np.sqrt(np.float32(y.shape[3]))
        scores[:, np.arange(at + tokens) > at + np.arange(tokens)[:, None]] = -np.inf
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        y[row] = weights / weights.sum(-1, keepdims=True) @ values
    return {"y": y, "k2": k, "v2": v}


def bound_to_simulated_memory(engine, feed, caches):
    """To a simulated GPU, arrays are the host's and are copied, unless it is told otherwise."""
    context = engine._native.create_context(True)
    for info in engine.inputs:
        x = feed[info.name]
        context.set_input(info.name, _native.InputTensor(x.ctypes.data, info.type, x.shape, False))
    for output, name in caches.items():
        context.set_output(output, feed[name].ctypes.data, feed[name].nbytes)
    return context


def run_in_place(engine, feed, caches):
    """All of the outputs. The caches are first copied to the engine's device."""
    held = {name: feed[name].copy() for name in caches.values()}
    if isinstance(engine.device, int):
        torch = pytest.importorskip("torch")
        held = {name: torch.tensor(cache, device=engine.device) for name, cache in held.items()}
        outputs = engine.run(feed | held, in_place=caches)
        held = {name: cache.cpu().numpy() for name, cache in held.items()}
    elif os.environ.get("BURNISH_SIMULATE_GPU") == "1":
        context = bound_to_simulated_memory(engine, feed | held, caches)
        outputs = engine._run_to_host(context, None, caches)
    else:
        outputs = engine.run(feed | held, in_place=caches)
    outputs |= {output: held[name] for output, name in caches.items()}
    return {info.name: outputs[info.name] for info in engine.outputs}


def simulated_work(caplog, use_an_engine):
    with caplog.at_level(logging.DEBUG, "burnish"):
        gc.collect()
        use_an_engine()
        gc.collect()
    report = re.findall("simulated GPU: .*", caplog.text)[-1]
    return {what: int(count) for count, what in re.findall(r"(\d+) (\w+)", report)}


def test_steps_and_prompts_at_each_rows_own_position(flow_device, rng):
    engine = burnish.build(step_model(), device=flow_device, tf32=False)
    for starts, tokens in [([0], 1), ([299], 1), ([0], 20), ([7, 250, 130], 1), ([40, 0], 3)]:
        feed = step_feed(rng, starts, tokens, 300)
        want = expected_step(feed)
        assert_outputs_match(engine.run(feed), want)
        assert_outputs_match(run_in_place(engine, feed, CACHES), want)


@pytest.mark.parametrize(
    ("heads", "depth", "precision"),
    [
        (8, 64, "fp16"),
        (14, 128, "bf16"),
        (2, 80, "fp16"),
        (16, 256, "fp32"),
        (6, 8, "fp16"),
        (4, 256, "bf16"),
        (18, 40, "fp16"),
    ],
)
def test_keys_are_split_among_blocks(gpu, rng, monkeypatch, heads, depth, precision):
    monkeypatch.setenv("BURNISH_TACTICS", "split_attention")
    feed = step_feed(rng, [0], 1, 5000, heads, depth)
    types = [{"fp32": "f32", "fp16": "f16"}.get(precision, precision)] * 2
    engine = burnish.build(
        step_model(heads, depth),
        device=gpu,
        shapes={name: (x.shape, x.shape, (3, *x.shape[1:])) for name, x in feed.items()},
        input_types=[*types, "f32", "f32", "i64", "i64"],
        output_types=["f32", *types],
        **({"tf32": False} if precision == "fp32" else {precision: True}),
    )
    is_split = any(layer.tactic.startswith("split_attention") for layer in engine.layers)
    assert is_split == fuses_attention(gpu)
    for starts in [[0], [1], [1024], [4999], [17, 3000, 255]]:
        feed = step_feed(rng, starts, 1, 5000, heads, depth)
        held = {name: feed[name].astype(engine.inputs[0].dtype) for name in "kv"}
        want = expected_step(feed | {name: x.astype(np.float32) for name, x in held.items()})["y"]
        tolerance = {"fp32": 1e-5, "fp16": 2e-3, "bf16": 2e-2}[precision]
        assert_outputs_match({"y": engine.run(feed | held)["y"]}, {"y": want}, rel_l2=tolerance)


@pytest.mark.parametrize("sizes", [{}, {"batch": 1, "tokens": 1}], ids=["open", "fixed"])
def test_a_step_touches_only_the_tokens_in_use(rng, sizes):
    capacity = 1 << 20
    engine = burnish.build(step_model(**sizes), device="cpu")
    feed = step_feed(rng, [40], 1, 41)
    want = expected_step(feed)["y"]
    for name in "kv":
        memory = mmap.mmap(-1, 2 * capacity * 16 * 4)
        cache = np.frombuffer(memory, np.float32).reshape(1, 2, capacity, 16)
        cache[:, :, :41] = feed[name]
        feed[name] = cache
    engine.run(step_feed(rng, [40], 1, 300))
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    assert_outputs_match(engine.run(feed, in_place=CACHES), {"y": want})
    # The caches have 65,536 pages.
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 1000


@pytest.mark.parametrize(
    "body",
    [
        "k2 = TensorScatter(k, new, at) y = Add(k, k2)",
        "y = Neg(k) k2 = TensorScatter(k, new, at)",
        "y = TensorScatter(k, new, at) n = Neg(new) k2 = TensorScatter(k, n, at)",
        "a = Neg(k) y = Abs(a) b = TensorScatter(a, new, at) k2 = TensorScatter(b, new)",
        "a = Neg(k) k2 = TensorScatter(a, new, at) y = Sub(a, k2)",
        "old = Slice(k, first, end, axis) k2 = TensorScatter(k, old, at) y = Neg(new)",
        'k2 = TensorScatter<mode="circular">(k, new, last) y = Neg(k2)',
    ],
)
def test_other_readers_see_the_cache_as_it_was(flow_device, rng, body):
    inputs = "float[1,2,9,8] k, float[1,2,3,8] new, int64[1] at, int64[1] last"
    model = model_from_text(
        f"g ({inputs}) => (y, k2) {{ {body} }}",
        {"first": [0], "end": [3], "axis": [2]},
        opset=24,
    )
    feed = {"k": normal(rng, 1, 2, 9, 8), "new": normal(rng, 1, 2, 3, 8)}
    feed |= {"at": np.array([1]), "last": np.array([8])}
    want = burnish.build(model, device="reference").run(feed)
    engine = burnish.build(model, device=flow_device)
    assert_outputs_match(run_in_place(engine, feed, {"k2": "k"}), want)


def test_a_write_past_the_capacity_fails_and_loses_nothing(flow_device, rng):
    engine = burnish.build(step_model(), device=flow_device)
    for at in (10, -1):
        feed = step_feed(rng, [at], 1, 10)
        before = feed["k"].copy()
        with pytest.raises(burnish.Error, match="TensorScatter"):
            if os.environ.get("BURNISH_SIMULATE_GPU") == "1":
                bound_to_simulated_memory(engine, feed, CACHES).run(None, False)
            else:
                engine.run(feed, in_place=CACHES)
        np.testing.assert_array_equal(feed["k"], before)


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_a_run_that_overflows_updates_its_cache_once(rounding_device, reduction):
    model = model_from_text(
        f"""g (float[4,8] k, float[1,8] x, int64[1,1] at) => (y, k2) {{
            k2 = ScatterND<reduction="{reduction}">(k, at, x) p = MatMul(x, w) y = MatMul(p, w)
        }}""",
        {"w": np.eye(8, dtype=np.float32) * 8},
    )
    feed = {"k": np.ones((4, 8), np.float32), "x": np.full((1, 8), 3e4, np.float32)}
    feed["at"] = np.array([[2]])
    engine = burnish.build(model, device=rounding_device, fp16=True)
    got = run_in_place(engine, feed, {"k2": "k"})
    assert_outputs_match(got, run_onnxruntime(model, feed), rtol=1e-3, atol=0)


def test_in_place_refuses_what_it_cannot_write(rng):
    engine = burnish.build(step_model(), device="cpu")
    feed = step_feed(rng, [3], 1, 10)
    frozen = feed["k"].copy()
    frozen.flags.writeable = False
    for changed, caches, cause in [
        ({"k": frozen}, CACHES, "cannot be written"),
        ({"k": np.asfortranarray(feed["k"])}, CACHES, "cannot be written"),
        ({"k": feed["k"].tolist()}, CACHES, "cannot be written"),
        ({}, {"y": "k"}, "differ in shape or type"),
        ({}, {"k2": "nothing"}, "no such input"),
        ({}, {"nothing": "k"}, "no output"),
    ]:
        with pytest.raises(burnish.Error, match=cause):
            engine.run(feed | changed, in_place=caches)
    assert_outputs_match(engine.run(feed), expected_step(feed))


def test_group_query_attention_leaves_a_shared_buffer_alone(flow_device, rng):
    model = model_from_text(
        """g (float[2,s,64] q, float[2,s,32] new, float[2,2,c,16] k, float[2,2,c,16] v,
              int32[2] last) => (float[2,s,64] y, float[2,2,t,16] k2, float[2,2,t,16] v2) {
            y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(
                q, new, new, k, v, last, total)
        }""",
        {"total": np.int32(300)},
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    feed = {"q": normal(rng, 2, 1, 64), "new": normal(rng, 2, 1, 32)}
    feed |= {name: normal(rng, 2, 2, 300, 16) for name in "kv"} | {"last": np.int32([5, 280])}
    want = run_onnxruntime(model, feed)
    engine = burnish.build(model, device=flow_device, tf32=False)
    assert_outputs_match(engine.run(feed), want)
    if flow_device != "reference":
        for output, name in CACHES.items():
            for row, last in enumerate(feed["last"]):
                want[output][row, :, last + 1 :] = feed[name][row, :, last + 1 :]
    assert_outputs_match(run_in_place(engine, feed, CACHES), want)


GROWING = """
    g (float[b,s,16] x, int64[b,t] mask, float[b,1,p,16] k, float[b,1,p,16] v)
      => (float[b,s,16] y, float[b,1,t,16] k2, float[b,1,t,16] v2) {{
        ps = Shape<start=2, end=3>(k) ss = Shape<start=1, end=2>(x) ts = Add(ps, ss)
        p = Squeeze(ps) t = Squeeze(ts) keys = Range(zero, t, one) places = Range(p, t, one)
        queries = Unsqueeze(places, second) causal = LessOrEqual(keys, queries)
        real = Cast<to=9>(mask) wide = Unsqueeze(real, middle)
        {style}
        h = Unsqueeze(placed, second) k2 = Concat<axis=2>(k, h) n = Neg(h) v2 = Concat<axis=2>(v, n)
        kt = Transpose<perm=[0,1,3,2]>(k2) products = MatMul(h, kt) scores = {cap}(products)
        biased = Add(scores, bias) w = Softmax(biased) o = MatMul(w, v2) y = Squeeze(o, second)
    }}"""
PLAIN_PLACES = "e = Gather(table, places) placed = Add(x, e)"
PLAIN_BIAS = "seen = And(causal, wide) bias = Where(seen, nothing, lowest)"
# As the exports of various models and years spell their positions and masks.
STYLES = {
    "ranges": f"{PLAIN_PLACES} {PLAIN_BIAS}",
    "counted_positions": f"""
        counts = CumSum(mask, one) own = Slice(counts, ps, ts, second) e = Gather(table, own)
        placed = Add(x, e) {PLAIN_BIAS}""",
    "summed_mask": f"""
        count = ReduceSum(mask, second) e = Gather(table, count) placed = Add(x, e) {PLAIN_BIAS}""",
    "sliced_tables": """
        e = Slice(table, ps, ts) placed = Add(x, e) rows = Slice(triangle, ps, ts)
        cut = Slice(rows, first, ts, second) seen = And(cut, wide)
        bias = Where(seen, nothing, lowest)""",
    "slow_positions": f"""
        slow = Div(ps, four) next = Add(slow, second) e = Slice(table, slow, next)
        placed = Add(x, e) {PLAIN_BIAS}""",
    "joined_triangle": f"""{PLAIN_PLACES}
        square = Concat<axis=0>(ss, ss) full = Expand(lowest, square) above = Trilu(full, one)
        oblong = Concat<axis=0>(ss, ps) zeros = Expand(nothing, oblong)
        both = Concat<axis=1>(zeros, above) bias = Where(wide, both, lowest)""",
    "flat_gather": f"""{PLAIN_PLACES}
        bs = Shape<end=1>(x) b = Squeeze(bs) row = Range(zero, b, one) start = Mul(row, t)
        starts = Unsqueeze(start, inner) at = Add(starts, keys) flat = Reshape(real, whole)
        picked = Gather(flat, at) seen = And(causal, picked) bias = Where(seen, nothing, lowest)""",
    "assigned": f"""{PLAIN_PLACES}
        seen = And(causal, wide) filled = Where(seen, nothing, lowest) size = Shape(filled)
        blank = Expand(nothing, size) at = Expand(keys, size)
        bias = ScatterElements<axis=3>(blank, at, filled)""",
    "relative": """
        placed = Identity(x) apart = Sub(queries, keys) far = Abs(apart) near = Gather(slopes, far)
        seen = And(causal, wide) bias = Where(seen, near, lowest)""",
}


def growing_model(rng, style, cap="Identity", positions=400):
    weights = {"zero": 0, "one": 1, "first": [0], "second": [1], "middle": [1, 2], "whole": [-1]}
    weights |= {"inner": [1, 2, 3], "nothing": np.float32(0), "lowest": np.float32(-1e30)}
    weights |= {"table": normal(rng, positions, 16) / 4, "slopes": normal(rng, positions)}
    weights |= {"triangle": np.tri(positions, dtype=bool), "four": [4]}
    return model_from_text(GROWING.format(style=STYLES[style], cap=cap), weights)


def with_fixed_caches(model):
    fixed = onnx.ModelProto.FromString(model.SerializeToString())
    fix_caches(fixed, {"k": "k2", "v": "v2"}, ["mask"])
    return fixed


def shapes_up_to(capacity):
    shapes = {"x": (2, None, 16), "mask": (2, None), "k": (2, 1, None, 16), "v": (2, 1, None, 16)}
    return {
        name: [
            [size or length for size in shape] for length in (1, 1 if name == "x" else 64, capacity)
        ]
        for name, shape in shapes.items()
    }


def growing_feeds(rng, past, tokens, capacity):
    """For the model as it was, and with fixed caches, whose free slots hold anything finite."""
    fixed = {"x": normal(rng, 2, tokens, 16) / 2, "mask": np.ones((2, capacity), np.int64)}
    fixed["mask"][1, : past // 2] = 0
    fixed |= {name: normal(rng, 2, 1, capacity, 16) for name in "kv"}
    growing = {name: fixed[name][:, :, :past] for name in "kv"}
    growing |= {"x": fixed["x"], "mask": fixed["mask"][:, : past + tokens]}
    return growing, fixed | {"cache_length": np.array([past])}


@pytest.mark.parametrize(
    ("style", "cap"), [*((each, "Identity") for each in STYLES), ("ranges", "Tanh")]
)
def test_a_growing_cache_becomes_a_fixed_one(flow_device, rng, style, cap):
    model = growing_model(rng, style, cap)
    # The model has 400 positions. More is known of its slices if the capacity cannot pass that.
    most = 300 if style in ("sliced_tables", "slow_positions") else 500
    engine = burnish.build(
        with_fixed_caches(model), device=flow_device, tf32=False, shapes=shapes_up_to(most)
    )
    for past, tokens, capacity in [(0, 5, 5), (0, 1, 30), (299, 1, 300), (40, 3, most)]:
        growing, fixed = growing_feeds(rng, past, tokens, capacity)
        want = run_onnxruntime(model, growing)
        for output, name in CACHES.items():
            want[output] = np.concatenate([want[output], fixed[name][:, :, past + tokens :]], 2)
        assert_outputs_match(run_in_place(engine, fixed, CACHES), want)


@pytest.mark.parametrize("style", ["ranges", "sliced_tables"])
def test_lengths_that_the_growing_model_refuses_still_fail(flow_device, rng, style):
    model = with_fixed_caches(growing_model(rng, style, positions=20))
    engine = burnish.build(model, device=flow_device)
    for length, capacity in [(25, 30), (10, 10), (-1, 10)]:
        feed = growing_feeds(rng, 5, 2, capacity)[1] | {"cache_length": np.array([length])}
        with pytest.raises(burnish.Error):
            engine.run(feed)


@pytest.mark.usefixtures("simulated_gpu")
@pytest.mark.parametrize("style", STYLES)
def test_one_graph_serves_every_step(rng, caplog, style):
    model = with_fixed_caches(growing_model(rng, style))

    def take_steps(count, in_place):
        feed = growing_feeds(rng, 0, 1, 300)[1]
        engine = burnish.build(model, device="cpu", shapes=shapes_up_to(300), optimization_level=0)
        context = bound_to_simulated_memory(engine, feed, in_place)
        for _ in range(count):
            context.run(None, False)
            feed["cache_length"] += 1

    work = simulated_work(caplog, lambda: take_steps(4, CACHES))
    assert (work["replays"], work["graphs"]) == (4, 1)
    if style == "ranges":
        copying = simulated_work(caplog, lambda: take_steps(4, {}))
        assert copying["launches"] - work["launches"] == 4 * len(CACHES)


def test_a_model_that_drops_old_tokens_is_refused(device, rng):
    model = model_from_text(
        """g (float[1,s,8] x, float[1,p,8] k) => (float[1,t,8] k2) {
            all = Concat<axis=1>(k, x) k2 = Slice(all, start, end, axis)
        }""",
        {"start": [-4], "end": [2**62], "axis": [1]},
    )
    fix_caches(model, {"k": "k2"})
    engine = burnish.build(model, device=device)
    feed = {"x": normal(rng, 1, 1, 8), "k": normal(rng, 1, 9, 8)}
    np.testing.assert_array_equal(engine.run(feed | {"cache_length": [3]})["k2"][:, 3:4], feed["x"])
    with pytest.raises(burnish.Error, match="grown_by_the_new_tokens"):
        engine.run(feed | {"cache_length": [4]})
