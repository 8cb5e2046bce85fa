"""A decoder as exporters write it: a cache in a sequence, and scalar bookkeeping round it."""

import gc
import logging
import re

import numpy as np
import pytest

import burnish
from support import check_against_onnxruntime, model_from_text

WIDTH, WORDS = 32, 300

# Each turn attends to the cache, picks a word for each row, notes the even ones in an inner loop,
# and reorders the rows of the cache.
DECODER = """g (int64[rows] start, int64 length) => (words, evens) {
    none = SequenceEmpty()
    rows = Size(start)
    last, cache, noted, words = Loop(length, yes, start, none, one_zero) <body = turn (
            int64 i, bool go, int64[?] word, seq(float[]) past, int64[?] notes) => (
            bool more, int64[?] next, seq(float[]) reordered, int64[?] next_notes, int64[?] out) {
        embedded = Gather(table, word)
        x = Unsqueeze(embedded, one_one)
        count = SequenceLength(past)
        fresh = Equal(count, zero)
        present = If(fresh) <
            then_branch = a () => (seq(float[]) p) { n = Neg(x) p = SequenceConstruct(x, n) },
            else_branch = b () => (seq(float[]) q) {
                k = SequenceAt(past, zero)
                v = SequenceAt(past, one)
                n = Neg(x)
                all_k = Concat <axis = 1> (k, x)
                all_v = Concat <axis = 1> (v, n)
                q = SequenceConstruct(all_k, all_v)
            }>
        keys = SequenceAt(present, zero)
        values = SequenceAt(present, one)
        turned = Transpose <perm = [0, 2, 1]> (keys)
        query = MatMul(x, mix)
        scores = MatMul(query, turned)
        weights = Softmax(scores)
        mixed = MatMul(weights, values)
        hidden = Squeeze(mixed, one_one)
        logits = MatMul(hidden, head)
        next = ArgMax <axis = 1, keepdims = 0> (logits)
        out = Identity(next)
        next_notes = Loop(rows, "", notes) <body = note (int64 r, bool on, int64[?] m) => (
                bool again, int64[?] next_m) {
            again = Identity(on)
            w = Gather(next, r)
            parity = Mod(w, two)
            even = Equal(parity, zero)
            next_m = If(even) <
                then_branch = c () => (int64[?] s) {
                    u = Unsqueeze(w, one_zero)
                    s = Concat <axis = 0> (m, u)
                },
                else_branch = d () => (int64[?] t) { t = Identity(m) }>
        }>
        parents = Mod(next, rows)
        held = SequenceLength(present)
        reordered = Loop(held, "", none) <body = pick (int64 j, bool run, seq(float[]) so_far) => (
                bool further, seq(float[]) longer) {
            further = Identity(run)
            old = SequenceAt(present, j)
            picked = Gather(old, parents)
            longer = SequenceInsert(so_far, picked)
        }>
        more = Identity(go)
    }>
    evens = Identity(noted)
}"""


@pytest.fixture
def decoder(rng):
    shapes = {"table": (WORDS, WIDTH), "mix": (WIDTH, WIDTH), "head": (WIDTH, WORDS)}
    weights = {name: rng.standard_normal(s).astype(np.float32) / 4 for name, s in shapes.items()}
    weights |= {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "yes": np.bool_(True)}
    return model_from_text(DECODER, weights | {"one_zero": np.array([0]), "one_one": np.array([1])})


def feed(rows, length):
    return {"start": np.arange(rows) * 7, "length": length}


def test_the_words_are_onnxruntimes(flow_device, decoder):
    feeds = [feed(3, 12), feed(1, 1), feed(5, 2), feed(3, 12), feed(3, 12)]
    engine = check_against_onnxruntime(decoder, flow_device, *feeds)
    outputs = engine.run(feed(2, 0))
    assert (outputs["words"].shape, outputs["evens"].tolist()) == ((0, 2), [0])


def simulated_work(model, feeds, caplog):
    gc.collect()
    with caplog.at_level(logging.DEBUG, "burnish"):
        engine = burnish.build(model, device="cpu", optimization_level=0)
        for inputs in feeds:
            engine.run(inputs)
        del engine
        gc.collect()
    report = re.findall("simulated GPU: .*", caplog.text)[-1]
    return {what: int(count) for count, what in re.findall(r"(\d+) (\w+)", report)}


@pytest.mark.usefixtures("simulated_gpu")
def test_a_step_waits_for_the_gpu_once(decoder, caplog):
    short, long = (simulated_work(decoder, [feed(4, length)], caplog) for length in (10, 30))
    assert long["waits"] - short["waits"] == 20


@pytest.mark.usefixtures("simulated_gpu")
def test_later_runs_need_no_new_memory_and_no_new_graphs(decoder, caplog):
    feeds = [feed(rows, length) for rows in (4, 1, 3) for length in (25, 2, 9)]
    warm, often = (simulated_work(decoder, feeds * times, caplog) for times in (2, 6))
    assert (often["allocations"], often["graphs"]) == (warm["allocations"], warm["graphs"])
    assert often["replays"] == 3 * warm["replays"]


@pytest.mark.parametrize("rows", [(3, 3), (1, 4), (4, 1), (1, 1)])
def test_sizes_with_one_name_may_still_broadcast(flow_device, rng, rows):
    model = model_from_text("g (float[n,4] x, float[n,4] y) => (z) { z = Sub(x, y) }")
    engine = burnish.build(model, device=flow_device)
    for counts in (rows, (2, 2), rows):
        x, y = (rng.standard_normal((count, 4)).astype(np.float32) for count in counts)
        np.testing.assert_array_equal(engine.run({"x": x, "y": y})["z"], x - y)
        assert len(engine.profile({"x": x, "y": y})) == len(engine.layers)
    with pytest.raises(burnish.Error, match=r"(?s)'z' \(Sub\).*(2 and 3|3 and 2)"):
        engine.run({"x": np.ones((2, 4), np.float32), "y": np.ones((3, 4), np.float32)})
