"""RNN, GRU and LSTM."""

import numpy as np
import pytest
from onnx import helper

import burnish
from support import (
    assert_outputs_match,
    check_against_onnxruntime,
    model_from_nodes,
    run_onnxruntime,
)

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FEATURES, HIDDEN = 3, 5


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def make_layer(kind, rng, hidden=HIDDEN, **attributes):
    """A model with every input, and a function that makes its feeds."""
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    width = GATES[kind] * hidden
    weights = {
        "w": floats(rng, directions, width, FEATURES) / 2,
        "r": floats(rng, directions, width, hidden) / hidden**0.5,
        "b": floats(rng, directions, 2 * width) / 2,
    }
    states = ["h0", "c0"] if kind == "LSTM" else ["h0"]
    inputs = ["x", "w", "r", "b", "lengths", *states]
    if kind == "LSTM":
        weights["p"] = floats(rng, directions, 3 * hidden)
        inputs.append("p")
    outputs = ["y", "h", "c"][: 1 + len(states)]
    node = helper.make_node(kind, inputs, outputs, hidden_size=hidden, **attributes)
    declared = {"x": (np.float32, ("a", "b", FEATURES)), "lengths": (np.int32, ("n",))}
    declared |= dict.fromkeys(states, (np.float32, ("c", "d", hidden)))

    def feed(lengths):
        batch = len(lengths)
        given = {"x": floats(rng, max(lengths), batch, FEATURES), "lengths": np.int32(lengths)}
        return given | {state: floats(rng, directions, batch, hidden) for state in states}

    return model_from_nodes([node], declared, outputs, weights), feed


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("RNN", {}),
        ("RNN", {"direction": "bidirectional", "activations": ["Relu", "Softsign"], "clip": 1.5}),
        ("GRU", {"direction": "reverse"}),
        ("GRU", {"direction": "bidirectional", "linear_before_reset": 1, "clip": 0.7}),
        ("GRU", {"activations": ["Sigmoid", "Softplus"]}),
        ("GRU", {"activations": ["Sigmoid", "Elu"], "activation_alpha": [0.4]}),
        ("LSTM", {"direction": "bidirectional"}),
        ("LSTM", {"direction": "reverse", "input_forget": 1, "clip": 0.6}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "LeakyRelu", "ScaledTanh"],
                "activation_alpha": [0.3, 0.1, 1.5],
                "activation_beta": [0.4, 0.8],
            },
        ),
    ],
)
def test_layers_match_onnxruntime(flow_device, rng, kind, attributes):
    model, feed = make_layer(kind, rng, **attributes)
    check_against_onnxruntime(model, flow_device, feed([6, 2, 4]), feed([1]), atol=1e-4)


def test_the_batch_may_come_first(flow_device):
    time_first, feed = make_layer("LSTM", np.random.default_rng(1), direction="bidirectional")
    model, _ = make_layer("LSTM", np.random.default_rng(1), direction="bidirectional", layout=1)
    inputs = feed([4, 3, 1])
    expected = {
        name: np.moveaxis(v, -2, 0) for name, v in run_onnxruntime(time_first, inputs).items()
    }
    swapped = {name: v.swapaxes(0, 1) if v.ndim == 3 else v for name, v in inputs.items()}
    engine = burnish.build(model, device=flow_device, tf32=False)
    assert_outputs_match(engine.run(swapped), expected, atol=1e-4)


def test_an_unknown_activation_is_refused(rng):
    model, _ = make_layer("RNN", rng, activations=["Swoosh"])
    with pytest.raises(burnish.Error, match="unknown activation, 'swoosh'"):
        burnish.build(model, device="cpu")


@pytest.mark.parametrize("kind", GATES)
def test_a_length_out_of_range_fails_the_run(flow_device, rng, kind):
    model, make_feed = make_layer(kind, rng)
    engine, feed = burnish.build(model, device=flow_device, tf32=False), make_feed([4, 2])
    for length in (5, -1):
        with pytest.raises(burnish.Error, match=rf"(?s){kind}.*range"):
            engine.run(feed | {"lengths": np.int32([4, length])})
    assert_outputs_match(engine.run(feed), run_onnxruntime(model, feed))


@pytest.mark.parametrize(
    ("kind", "hidden", "options", "attributes"),
    [
        ("LSTM", 21, {"fp16": True}, {"direction": "bidirectional", "clip": 2.0}),
        ("LSTM", 128, {}, {"direction": "reverse"}),
        ("LSTM", 200, {"bf16": True}, {}),
        ("LSTM", 1100, {}, {}),
        ("GRU", 50, {}, {"direction": "bidirectional"}),
        ("GRU", 256, {"fp16": True}, {"linear_before_reset": 1}),
        ("RNN", 3, {"fp16": True}, {}),
        ("RNN", 300, {"fp16": True}, {"activations": ["Relu"]}),
    ],
)
def test_layers_on_tensor_cores(gpu, rng, kind, hidden, options, attributes):
    """The tuner checks every tiling, and this the one that it picks."""
    model, feed = make_layer(kind, rng, hidden, **attributes)
    feeds = feed([7]), feed(rng.integers(1, 4, 37))
    error = 1e-2 if "bf16" in options else 2e-3
    check_against_onnxruntime(model, gpu, *feeds, rel_l2=error, tf32=True, **options)


@pytest.mark.parametrize("steps", [0, 1, 3, None])
def test_the_last_state_after_no_steps_or_few(flow_device, rng, steps):
    model, make_feed = make_layer("LSTM", rng, direction="bidirectional")
    if steps is not None:
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = steps
    feed = make_feed([steps or 0, 0])
    got = burnish.build(model, device=flow_device, tf32=False).run(feed)
    assert got["y"].shape == (steps or 0, 2, 2, HIDDEN)
    assert not got["y"][:, :, 1].any()
    for last, first in (("h", "h0"), ("c", "c0")):
        np.testing.assert_array_equal(got[last][:, 1], feed[first][:, 1])
    if steps:
        for name, want in run_onnxruntime(model, feed).items():
            np.testing.assert_allclose(got[name][..., 0, :], want[..., 0, :], atol=1e-5)


@pytest.mark.parametrize("activation", ["Tanh", "Relu"])
def test_a_state_beyond_fp16_is_not_lost(rounding_device, rng, activation):
    model, make_feed = make_layer("RNN", rng, activations=[activation])
    feed = make_feed([3, 3])
    feed["x" if activation == "Relu" else "h0"] *= 1e6
    check_against_onnxruntime(model, rounding_device, feed, rel_l2=5e-3, fp16=True)
