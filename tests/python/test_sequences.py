"""Sequences and optionals within a model."""

import numpy as np
import pytest

import burnish
from support import check_against_onnxruntime, model_from_text


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


PREFIXES = """g (float[n,2] x, int64 trips, int64 put, int64 drop, int64 take) => (y, all, count) {
    empty = SequenceEmpty()
    built = Loop(trips, "", empty) <body = turn (int64 i, bool go, seq(float[]) s) => (
            bool more, seq(float[]) t) {
        more = Identity(go)
        end = Unsqueeze(i, zero)
        prefix = Slice(x, zero, end)
        t = SequenceInsert(s, prefix)
    }>
    negated = Neg(x)
    longer = SequenceInsert(built, negated, put)
    shorter = SequenceErase(longer, drop)
    y = SequenceAt(shorter, take)
    all = ConcatFromSequence <axis = 0> (shorter)
    count = SequenceLength(shorter)
}"""


def prefixes_feed(rng, *steering):
    return {"x": floats(rng, 4, 2)} | dict(
        zip(("trips", "put", "drop", "take"), steering, strict=True)
    )


def test_elements_of_different_sizes_at_positions_known_only_at_run_time(flow_device, rng):
    model = model_from_text(PREFIXES, {"zero": np.array([0])})
    choices = [(4, 0, 2, 0), (4, 4, 0, -1), (6, -2, -1, 3), (1, 1, 0, 0), (3, 1, 1, 0)]
    check_against_onnxruntime(model, flow_device, *(prefixes_feed(rng, *c) for c in choices))


@pytest.mark.parametrize(
    ("steering", "node", "cause"),
    [
        ((2, 3, 0, 0), "longer", "position 3 is out of range for a sequence of length 2"),
        ((2, 0, -4, 0), "shorter", "position -4 is out of range for a sequence of length 3"),
        ((2, 0, 0, 2), "y", "position 2 is out of range for a sequence of length 2"),
        ((0, 0, 0, 0), "(y|all)", "position 0 is out of range for a sequence of length 0"),
    ],
)
def test_a_position_out_of_range_names_its_node(flow_device, rng, steering, node, cause):
    engine = burnish.build(model_from_text(PREFIXES, {"zero": np.array([0])}), device=flow_device)
    with pytest.raises(burnish.Error, match=f"(?s)node '{node}'.*{cause}"):
        engine.run(prefixes_feed(rng, *steering))
    assert engine.run(prefixes_feed(rng, 2, 0, 0, 0))["count"] == 2


def test_a_branch_may_read_a_sequence_that_starts_empty(flow_device, rng):
    model = model_from_text(
        """g (float[3] x, int64 trips) => (y) {
        empty = SequenceEmpty()
        built = Loop(trips, "", empty) <body = turn (int64 i, bool go, seq(float[]) s) => (
                bool more, seq(float[]) t) {
            more = Identity(go)
            first = Equal(i, zero)
            v = If(first) <
                then_branch = a () => (float[3] p) { p = Identity(x) },
                else_branch = b () => (float[3] q) { r = SequenceAt(s, last) q = Add(r, x) }>
            t = SequenceInsert(s, v)
        }>
        y = ConcatFromSequence <axis = -1, new_axis = 1> (built)
    }""",
        {"zero": np.int64(0), "last": np.int64(-1)},
    )
    feeds = [{"x": floats(rng, 3), "trips": trips} for trips in (1, 50)]
    engine = check_against_onnxruntime(model, flow_device, *feeds)
    assert engine.run({"x": floats(rng, 3), "trips": 0})["y"].shape == (3, 0)


@pytest.mark.parametrize(
    ("declared", "splits"),
    [
        ("int64", [2, 7, 9]),
        ("int64[3]", [[1, 0, 6], [3, 3, 1]]),
        ("int64[k]", [[7], [2, 2, 2, 1]]),
    ],
)
def test_split_map_and_join(flow_device, rng, declared, splits):
    model = model_from_text(
        f"""g (float[2,7,3] x, {declared} split) => (y, first) {{
        pieces = SplitToSequence <axis = 1> (x, split)
        mapped = SequenceMap(pieces, w) <body = each (float[2,?,3] p, float[3,3] m) => (
                float[2,?,3] q) {{
            sums = CumSum(p, one)
            q = MatMul(sums, m)
        }}>
        y = ConcatFromSequence <axis = 1> (mapped)
        first = SequenceAt(mapped, zero)
    }}""",
        {"w": floats(rng, 3, 3), "one": np.int64(1), "zero": np.int64(0)},
    )
    feeds = [{"x": floats(rng, 2, 7, 3), "split": np.array(split)} for split in splits]
    check_against_onnxruntime(model, flow_device, *feeds)


@pytest.mark.parametrize("split", [[3, 3], [5, 5]])
def test_pieces_must_add_up(flow_device, rng, split):
    model = model_from_text("""g (float[7] x, int64[k] split) => (y) {
        pieces = SplitToSequence(x, split)
        y = ConcatFromSequence <axis = 0> (pieces)
    }""")
    with pytest.raises(burnish.Error, match=r"(?s)'pieces'.*do not add up to 7"):
        burnish.build(model, device=flow_device).run({"x": floats(rng, 7), "split": split})


def test_a_list_of_known_length_may_mix_ranks(flow_device, rng):
    model = model_from_text(
        """g (float[n] x, float[2,n] m) => (y) {
        list = SequenceConstruct(x, m)
        a = SequenceAt(list, zero)
        b = SequenceAt(list, last)
        y = Add(a, b)
    }""",
        {"zero": np.int64(0), "last": np.int64(-1)},
    )
    check_against_onnxruntime(model, flow_device, {"x": floats(rng, 3), "m": floats(rng, 2, 3)})


def test_an_optional_that_a_loop_fills(flow_device, rng):
    model = model_from_text("""g (float[n] x, int64 trips) => (y) {
        none = Optional <type = float[?]> ()
        filled = Loop(trips, "", none) <body = turn (int64 i, bool go, optional(float[?]) o) => (
                bool more, optional(float[?]) p) {
            more = Identity(go)
            has = OptionalHasElement(o)
            v = If(has) <
                then_branch = a () => (float[?] s) { r = OptionalGetElement(o) s = Mul(r, x) },
                else_branch = b () => (float[?] t) { t = Identity(x) }>
            p = Optional(v)
        }>
        y = OptionalGetElement(filled)
    }""")
    engine = burnish.build(model, device=flow_device)
    x = floats(rng, 5)
    for trips in (1, 3):
        np.testing.assert_allclose(engine.run({"x": x, "trips": trips})["y"], x**trips, rtol=1e-5)
    with pytest.raises(burnish.Error, match=r"(?s)'y' \(OptionalGetElement\).*is empty"):
        engine.run({"x": x, "trips": 0})


@pytest.mark.parametrize(
    ("last_line", "message"),
    [("y = Relu(s)", r"'y' \(Relu.*is a sequence"), ("y = Identity(s)", "'y' is a sequence")],
)
def test_a_sequence_in_place_of_a_tensor_is_refused(last_line, message):
    model = model_from_text(f"g (float[2] x) => (y) {{ s = SequenceConstruct(x) {last_line} }}")
    with pytest.raises(burnish.Error, match=f"(?s){message}"):
        burnish.build(model, device="cpu")
