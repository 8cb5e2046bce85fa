"""Attention over short sequences, in one kernel with the product that makes its inputs."""

import numpy as np
import pytest

from chained_nets import Net, assert_shares_the_gpu
from support import assert_outputs_match, run_onnxruntime


@pytest.fixture(autouse=True)
def chained_attention_wins(monkeypatch):
    monkeypatch.setenv("BURNISH_UNTIMED", "1")
    monkeypatch.setenv("BURNISH_TACTICS", "chained_attention")


def attention(net, sequences, tokens, heads, source=72, masked=True, normed=False, ceiling=None):
    x = net.input(sequences, tokens, source)
    if normed:
        gain = 1 + net.bias(source)
        x = net.add(
            "LayerNormalization", net.dense(x, source, source, None), gain, net.bias(source)
        )
    x = net.held(x)

    def part(perm):
        y = net.add(
            "Add", net.add("MatMul", x, net.matrix((source, 64 * heads), 1)), net.bias(64 * heads)
        )
        split = net.add("Reshape", y, np.array([0, 0, heads, 64]))
        return net.held(net.add("Transpose", split, perm=perm))

    scores = net.add("MatMul", part([0, 2, 1, 3]), part([0, 2, 3, 1]))
    scores = net.add("Mul", scores, np.float32(1 / 8))
    if masked:
        mask = net.input(sequences, 1, 1, tokens)
        net.feed[mask] = np.where(net.feed[mask] > 1, np.finfo(np.float32).min, np.float32(0))
        scores = net.add("Add", scores, mask)
    weights = net.add("Softmax", scores)
    weights = net.pair(weights, ceiling / 127) if ceiling else weights
    mixed = net.add("Transpose", net.add("MatMul", weights, part([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    return net.model(net.feed, net.add("Reshape", mixed, np.array([0, 0, -1])))


def build(net, model, device, **options):
    engine = net.build(model, device, **options)
    assert any(layer.tactic.startswith("chained_attention") for layer in engine.layers)
    return engine


@pytest.mark.parametrize(
    ("sizes", "options", "precision"),
    [
        ((1, 9, 1), {"source": 8}, "fp16"),
        ((3, 50, 2), {"masked": False}, "bf16"),
        ((3, 77, 3), {}, "fp16"),
        ((2, 128, 2), {"source": 64, "normed": True}, "fp16"),
        ((91, 33, 5), {"source": 448}, "fp16"),
        ((67, 101, 6), {"source": 448, "normed": True}, "fp16"),
        ((64, 128, 12), {"source": 448}, "fp16"),
    ],
)
def test_odd_and_tiny_sizes(hopper, rng, sizes, options, precision):
    net = Net(rng, precision)
    model = attention(net, *sizes, **options)
    net.compare(build(net, model, hopper, optimization_level=4), model)


def test_int8_with_a_ceiling(hopper, rng):
    net = Net(rng, "int8")
    model = attention(net, 3, 70, 2, source=64, ceiling=1 / 32)
    got = build(net, model, hopper).run(net.feed)
    assert_outputs_match(got, run_onnxruntime(model, net.feed), rel_l2=0.02)


def test_any_number_of_tokens_up_to_the_tile(hopper, rng):
    net = Net(rng, "fp16")
    model = attention(net, 2, 100, 2, masked=False)
    batch, tokens, _ = model.graph.input[0].type.tensor_type.shape.dim
    batch.dim_param, tokens.dim_param = "batch", "tokens"
    engine = build(net, model, hopper, shapes={"x0": ((1, 1, 72), (2, 100, 72), (5, 128, 72))})
    for rows in [(1, 1), (3, 64), (5, 65), (4, 128)]:
        net.compare(engine, model, {"x0": rng.standard_normal((*rows, 72), np.float32)})


def test_a_nan_stays_in_its_sequence(hopper, rng):
    net = Net(rng, "fp16")
    model = attention(net, 3, 70, 1, masked=False)
    net.feed["x0"][1, 0, 0] = np.nan
    (got,) = build(net, model, hopper).run(net.feed).values()
    assert np.isnan(got).any(axis=(1, 2)).tolist() == [False, True, False]


def test_four_contexts_at_once(hopper, rng):
    net = Net(rng, "fp16")
    model = attention(net, 67, 101, 6, source=448, normed=True)
    engine = build(net, model, hopper, optimization_level=4)
    assert_shares_the_gpu(engine, net.feed, lambda: build(net, model, hopper, optimization_level=4))
