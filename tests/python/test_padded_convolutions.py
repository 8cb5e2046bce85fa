"""A Pad before a Conv, as TensorFlow's models and causal ones have it."""

import numpy as np
import pytest

import burnish
from support import check_against_onnxruntime, model_from_text

# The image, the filter, the Pad's amounts on the spatial axes, and the Conv's attributes.
LAYERS = {
    "stem": ((2, 3, 18, 21), (16, 3, 3, 3), [0, 0, 1, 1], "strides = [2, 2]"),
    "wide stem": ((1, 3, 32, 32), (32, 3, 7, 7), [3, 3, 3, 3], "strides = [2, 2]"),
    "dense": ((2, 32, 13, 14), (32, 32, 3, 3), [2, 0, 0, 1], "pads = [0, 1, 1, 1]"),
    "depthwise": ((2, 32, 12, 9), (32, 1, 5, 5), [1, 2, 2, 2], "group = 32, strides = [2, 2]"),
    "causal": ((3, 16, 70), (24, 16, 3), [16, 0], "dilations = [8]"),
    "causal depthwise": ((2, 40, 33), (40, 1, 4), [3, 0], "group = 40"),
    "video": ((1, 8, 5, 7, 6), (16, 8, 3, 3, 3), [2, 1, 1, 0, 1, 1], "group = 1"),
}


def layer(rng, image, window, amounts, attributes):
    before, after = np.reshape(amounts, (2, -1))
    weights = {
        "w": rng.standard_normal(window, np.float32),
        "pads": np.array([0, 0, *before, 0, 0, *after]),
    }
    sizes = ",".join(map(str, image))
    graph = f"g (float[{sizes}] x) => (y) {{ p = Pad(x, pads) y = Conv <{attributes}> (p, w) }}"
    return model_from_text(graph, weights)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(("fp16", "rel_l2"), [(False, 1e-5), (True, 2e-3)])
def test_results(flow_device, rng, name, fp16, rel_l2):
    feed = {"x": rng.standard_normal(LAYERS[name][0], np.float32)}
    model = layer(rng, *LAYERS[name])
    check_against_onnxruntime(model, flow_device, feed, rel_l2=rel_l2, fp16=fp16)


def test_it_costs_no_more_than_the_convolution_s_own_padding(rng):
    image, window = (1, 8, 100, 100), (8, 8, 3, 3)
    apart = burnish.build(layer(rng, image, window, [1] * 4, "group = 1"), device="cpu")
    graph = "g (float[1,8,100,100] x) => (y) { y = Conv <pads = [1, 1, 1, 1]> (x, w) }"
    own = model_from_text(graph, {"w": rng.standard_normal(window, np.float32)})
    assert apart.arena_bytes == burnish.build(own, device="cpu").arena_bytes
