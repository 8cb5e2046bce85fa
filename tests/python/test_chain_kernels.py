"""The kernels for chains, at odd and tiny sizes. A build checks each candidate too."""

from functools import partial

import numpy as np
import pytest

from chained_nets import Net, assert_shares_the_gpu, bottleneck, chained_layers
from support import run_onnxruntime

pytestmark = pytest.mark.usefixtures("chains_win")


@pytest.mark.parametrize(
    ("precision", "image", "widths", "window", "stride"),
    [
        ("fp16", (1, 9, 7), (64, 256, 64), 3, 1),
        ("int8", (2, 5, 13), (64, 256, 128), 3, 1),
        ("bf16", (1, 1, 1), (24, 72, 40), 3, 1),
        ("int8", (3, 11, 6), (48, 208, 16), 3, 2),
        ("fp16", (2, 13, 14), (128, 512, 128), 1, 2),
    ],
)
def test_bottleneck(chaining_gpu, rng, precision, image, widths, window, stride):
    net = Net(rng, precision)
    outputs = bottleneck(net, image, *widths, window, stride)
    net.check(chaining_gpu, *outputs, chains=[3])


@pytest.mark.parametrize(
    ("precision", "image", "widths"),
    [("fp16", (21, 55, 57), (32, 160, 32)), ("int8", (75, 27, 29), (128, 512, 128))],
)
def test_bottleneck_with_more_tiles_than_the_gpu_holds(chaining_gpu, rng, precision, image, widths):
    net = Net(rng, precision)
    net.check(chaining_gpu, *bottleneck(net, image, *widths), chains=[3], optimization_level=2)


@pytest.mark.parametrize(
    ("precision", "widths", "stride"),
    [("bf16", (72, 264, 48), 2), ("int8", (80, 320, 64), 1), ("fp16", (40, 56, 328), 1)],
)
def test_a_wide_filter_and_the_pointwise_one_after_it(chaining_gpu, rng, precision, widths, stride):
    net = Net(rng, precision)
    activation = "Relu" if precision == "int8" else "Gelu"
    x = net.conv(net.image(2, 13, 10, widths[0]), *widths[:2], 3, stride, activation)
    y = net.conv(x, *widths[1:], activation=None)
    net.check(chaining_gpu, y, chains=[2])


@pytest.mark.parametrize(
    ("precision", "rows", "width", "hidden"),
    [
        ("fp16", 333, 96, 384),
        ("bf16", 17, 8, 16),
        ("int8", 65, 256, 1024),
        ("fp16", 30011, 64, 136),
    ],
)
def test_mlp(chaining_gpu, rng, precision, rows, width, hidden):
    net = Net(rng, precision)
    x = net.held(net.input(rows, width))
    y = net.dense(net.dense(x, width, hidden), hidden, width, None, residual=x)
    net.check(chaining_gpu, y, chains=[2])


def stem(net, image, channels, window, stride, pooling):
    x = net.conv(net.held(net.input(*image)), image[1], channels, window, stride, activation=None)
    if not pooling:
        return net.pixels(x)
    size, step, pad, ceil = pooling
    geometry = {"kernel_shape": [size] * 2, "strides": [step] * 2, "pads": [pad] * 4}
    return net.conv(net.held(net.add("MaxPool", x, ceil_mode=ceil, **geometry)), channels, 16, 3)


@pytest.mark.parametrize(
    ("precision", "image", "channels", "window", "stride", "pooling"),
    [
        ("fp16", (2, 3, 37, 141), 64, 7, 2, (3, 2, 1, 0)),
        ("int8", (3, 3, 45, 150), 64, 7, 2, (3, 2, 1, 0)),
        ("bf16", (1, 3, 9, 8), 24, 3, 2, (3, 2, 0, 1)),
        ("int8", (1, 1, 30, 34), 48, 7, 2, (2, 2, 0, 0)),
        ("bf16", (2, 3, 21, 135), 32, 3, 2, None),
        ("fp16", (40, 3, 131, 135), 64, 7, 2, (3, 2, 1, 0)),
    ],
)
def test_stem(chaining_gpu, rng, precision, image, channels, window, stride, pooling):
    net = Net(rng, precision)
    y = stem(net, image, channels, window, stride, pooling)
    model = net.model(net.feed, y)
    engine = net.build(model, chaining_gpu)
    assert engine.layers[0].tactic.startswith("chained_stem")
    assert len(engine.layers) == (2 if pooling else 1)
    net.compare(engine, model)


def test_a_stem_and_a_bottleneck_take_any_batch(chaining_gpu, rng):
    net = Net(rng, "fp16")
    x = stem(net, (1, 3, 20, 22), 32, 7, 2, (3, 2, 1, 0))
    model = net.model(net.feed, net.conv(net.conv(x, 16, 64), 64, 32))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    engine = net.build(model, chaining_gpu)
    assert chained_layers(engine) == list(engine.layers)
    for batch in (1, 7):
        net.compare(engine, model, {"x0": rng.standard_normal((batch, 3, 20, 22), np.float32)})


def test_a_stem_spreads_a_nan_no_further_than_its_windows(chaining_gpu, rng):
    net = Net(rng, "fp16")
    y = stem(net, (1, 3, 30, 40), 32, 7, 2, None)
    net.feed["x0"][0, 1, 14, 21] = net.feed["x0"][0, 2, 3, 4] = np.nan
    model = net.model(net.feed, y)
    engine = net.build(model, chaining_gpu)
    assert chained_layers(engine)
    got, want = engine.run(net.feed)[y], run_onnxruntime(model, net.feed)[y]
    np.testing.assert_allclose(got, want, atol=0.01)


def test_four_contexts_at_once(hopper, rng):
    net = Net(rng, "fp16")
    x = net.conv(net.input(24, 3, 160, 160), 3, 64, 7, 2)
    x = net.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = net.conv(net.conv(net.conv(x, 64, 128, 3), 128, 512), 512, 128)
    y = net.add("GlobalAveragePool", x)
    build = partial(net.check, hopper, y, chains=[1, 3], optimization_level=2)
    assert_shares_the_gpu(build(), net.feed, build)
