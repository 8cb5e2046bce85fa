"""Work and memory follow the sizes of a run, and grow no faster than the model."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import burnish
from graphs import Graph
from support import assert_outputs_match, check_against_onnxruntime, model_from_text

SCORES = """g (float[b,n,32] q, float[b,t,32] k) => (y) {
    turned = Transpose <perm = [0, 2, 1]> (k)
    y = MatMul(q, turned) }"""


@pytest.fixture
def fused_program(tmp_path, monkeypatch):
    """Gives the text of the program that a model becomes on the CPU."""

    def build(model):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        monkeypatch.setenv("BURNISH_DUMP_IR", str(folder))
        burnish.build(model, device="cpu")
        (path,) = folder.glob("*fused*")
        return path.read_text()

    return build


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize("hint", [None, 1, 40])
def test_a_product_takes_the_kernel_for_the_rows_of_each_run(hint, rng):
    # The two kernels add in different orders, so the bits tell which has run.
    model = model_from_text(SCORES)
    keys = normal(rng, 2, 50, 32)
    shapes = {"q": ((2, 1, 32), (2, hint, 32), (2, 64, 32))} if hint else {}
    engine = burnish.build(model, device="cpu", shapes=shapes)
    results = []
    for rows in 1, 40:
        feed = {"q": normal(np.random.default_rng(1), 1, rows, 32).repeat(2, 0), "k": keys}
        fixed = burnish.build(model, device="cpu", shapes={k: v.shape for k, v in feed.items()})
        results.append(engine.run(feed)["y"])
        np.testing.assert_array_equal(results[-1], fixed.run(feed)["y"])
    assert not np.array_equal(results[0][:, 0], results[1][:, 0])


@pytest.mark.parametrize("device_name", ["cpu", "simulated"])
def test_two_profiles_take_the_arena_of_the_larger(device_name, request):
    if device_name == "simulated":
        request.getfixturevalue("simulated_gpu")
    model, profiles = attention_with_profiles(256, 512)
    alone = [burnish.build(model, device="cpu", shapes=each).arena_bytes for each in profiles]
    both = burnish.build(model, device="cpu", shapes=profiles[0], more_profiles=profiles[1:])
    assert 0 < both.arena_bytes <= 1.1 * max(alone)


def attention_with_profiles(most_rows, longest):
    model = model_from_text("""g (float[b,s,8] x) => (y) {
        k = Transpose <perm = [0, 2, 1]> (x)
        scores = MatMul(x, k)
        p = Softmax(scores)
        mixed = MatMul(p, x)
        again = MatMul(scores, mixed)
        y = Add(again, mixed) }""")
    many = {"x": ((1, 1, 8), (most_rows // 2, 4, 8), (most_rows, 8, 8))}
    long = {"x": ((1, 1, 8), (1, longest // 2, 8), (1, longest, 8))}
    return model, [many, long]


def test_runs_may_alternate_between_the_layouts_of_profiles(flow_device, rng):
    model, (many, long) = attention_with_profiles(32, 64)
    feeds = [{"x": normal(rng, *shape)} for shape in [(32, 8, 8), (1, 64, 8), (1, 3, 8)] * 3]
    check_against_onnxruntime(
        model, flow_device, *feeds, rel_l2=1e-5, shapes=many, more_profiles=[long]
    )


PINNING = """
import sys, numpy as np, burnish
engine = burnish.build(sys.stdin.buffer.read(), device="cpu")
large = np.ones(4 << 20, np.float32)
pages = lambda: int(open("/proc/self/statm").read().split()[0])
engine.run({"x": large})
before, kept = pages(), []
for _ in range(16):
    engine.run({"x": large})
    kept.append(engine.run({"x": large[:1]}))
print((pages() - before) * 4096 / large.nbytes)
"""


def test_a_small_output_does_not_hold_a_large_buffer():
    model = model_from_text("g (float[n] x) => (y) { y = Relu(x) }").SerializeToString()
    # A thread that is late to its first task would map a heap of its own, of 64 MiB.
    one_heap = os.environ | {"MALLOC_ARENA_MAX": "1"}
    command = [sys.executable, "-c", PINNING]
    large_buffers = subprocess.check_output(command, input=model, env=one_heap)
    assert float(large_buffers) < 2


def wide_concat(rng, lengths, axis=1, declared=lambda shape: shape):
    graph, feed, parts = Graph(), {}, []
    for i, length in enumerate(lengths):
        shape = [3, 4]
        shape[axis] = length
        feed[f"x{i}"] = normal(rng, *shape)
        parts.append(graph.add("Neg", f"x{i}") if i % 3 == 0 else f"x{i}")
    joined = graph.add("Concat", *parts, axis=axis)
    inputs = {name: (x.dtype, declared(x.shape)) for name, x in feed.items()}
    return graph, joined, inputs, feed


@pytest.mark.parametrize("reader", ["Identity", "Transpose", "Softmax"])
def test_a_wide_concat_is_right(reader, flow_device, rng):
    lengths = [4, 4, 1, 4, 0] * 10
    graph, joined, inputs, feed = wide_concat(rng, lengths, declared=lambda shape: ["b", shape[1]])
    check_against_onnxruntime(graph.model(inputs, graph.add(reader, joined)), flow_device, feed)


def test_a_wide_concat_of_unrelated_lengths_is_right(flow_device, rng):
    lengths = rng.integers(0, 4, 35)
    graph, joined, inputs, feed = wide_concat(rng, lengths, 0, lambda shape: [None, 4])
    check_against_onnxruntime(graph.model(inputs, joined), flow_device, feed)


def test_a_wide_concat_of_weights_is_right(flow_device, rng):
    graph = Graph()
    weight = graph.add("Concat", *(normal(rng, 16, 4) for _ in range(40)), axis=1)
    feed = {"x": normal(rng, 3, 16)}
    check_against_onnxruntime(
        graph.model(feed, graph.add("MatMul", "x", weight)), flow_device, feed
    )


def test_a_wide_concat_may_be_held_in_16_bits(rounding_device, rng):
    graph, joined, inputs, feed = wide_concat(rng, [4] * 40)
    model = graph.model(inputs, graph.add("MatMul", joined, normal(rng, 160, 16)))
    check_against_onnxruntime(model, rounding_device, feed, rel_l2=2e-3, fp16=True)


def test_a_wide_concat_tests_no_element_against_its_parts(fused_program, rng):
    graph, joined, inputs, _ = wide_concat(rng, [4] * 160)
    program = fused_program(graph.model(inputs, joined))
    assert (program.count(" load "), program.count(" if "), program.count("\nfor ")) == (160, 0, 10)


def unrelated_lengths(count):
    graph, joined, inputs, _ = wide_concat(
        np.random.default_rng(0), [1] * count, 0, lambda shape: [None, 4]
    )
    return graph.model(inputs, joined)


def unnamed_batches(count):
    graph, total = Graph(), "x0"
    for i in range(1, count):
        total = graph.add("Add", total, f"x{i}")
    return graph.model({f"x{i}": (np.float32, [None, 4]) for i in range(count)}, total)


@pytest.mark.parametrize("make", [unrelated_lengths, unnamed_batches])
def test_a_program_grows_in_step_with_its_inputs(make, fused_program):
    def symbols_named(count):
        return len(re.findall(r"\bs\d+", fused_program(make(count))))

    assert symbols_named(192) < 5 * symbols_named(48)


def test_any_of_many_unnamed_batches_may_broadcast(flow_device, rng):
    # The product of the larger batches is beyond 64 bits.
    batches = [[1] * 9, [1] * 8 + [3], [3] + [1] * 8, [1, 0] + [1] * 7, [200] * 9]
    feeds = [{f"x{i}": normal(rng, n, 4) for i, n in enumerate(each)} for each in batches]
    engine = check_against_onnxruntime(unnamed_batches(9), flow_device, *feeds)
    with pytest.raises(burnish.Error, match="cannot broadcast"):
        engine.run(feeds[2] | {"x7": normal(rng, 2, 4)})


# Each makes k and other from the state h and old, with put(x) for x with row i replaced.
FILLS = {
    "plain": "k = put(h) other = Identity(old)",
    "read_later": "k = put(h) other = Add(h, k)",
    "kept_as_state": "k = put(h) other = Identity(h)",
    "shared_by_two_states": "k = put(h) other = Identity(k)",
    "shared_and_read": "first = put(h) k = Add(first, old) other = Identity(k)",
    "from_outside": "other = put(start) k = put(h)",
    "in_a_branch": """rest = Mod(i, two) odd = Cast <to = 9> (rest) other = Identity(old)
        k = If(odd) <then_branch = t () => (a) { a = put(h) },
                     else_branch = e () => (b) { b = Identity(h) }>""",
    "read_after_a_branch": """rest = Mod(i, two) odd = Cast <to = 9> (rest)
        k = If(odd) <then_branch = t () => (a) { a = put(h) },
                     else_branch = e () => (b) { b = Identity(h) }>
        other = Sub(k, h)""",
}


@pytest.mark.parametrize("fill", FILLS)
def test_filling_a_buffer_changes_no_other_value(fill, flow_device, rng):
    body = re.sub(r"put\((\w+)\)", r"ScatterND(\1, at, row)", FILLS[fill])
    model = model_from_text(f"""g (int64 n, float[6,4] x, float[1,4] row) => (y, z, after) {{
        start = Neg(x)
        y, z = Loop(n, "", start, start) <body = turn
            (int64 i, bool c, float[6,4] h, float[6,4] old)
            => (bool d, k, other) <int64[2] ones = {{1, 1}}, int64 two = {{2}}> {{
            d = Identity(c)
            at = Reshape(i, ones)
            {body} }}>
        after = Add(start, y) }}""")
    tensors = {"x": normal(rng, 6, 4), "row": normal(rng, 1, 4)}
    check_against_onnxruntime(
        model, flow_device, *({"n": np.array(n)} | tensors for n in (6, 1, 4))
    )


def test_finding_an_element_of_a_ragged_list_reads_one_row(fused_program, rng):
    model = model_from_text("""g (float[m] x, int64[n] lengths) => (y) {
        pieces = SplitToSequence(x, lengths)
        y = ConcatFromSequence <axis = 0> (pieces) }""")
    reductions = re.findall(r"reduce \[(.+)\]", fused_program(model))
    assert all(re.fullmatch(r"min\(.+,1\)", extent) for extent in reductions)
    feed = {"x": normal(rng, 9), "lengths": np.array([2, 0, 4, 3])}
    assert_outputs_match(burnish.build(model, device="cpu").run(feed), {"y": feed["x"]})
