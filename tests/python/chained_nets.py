"""Small networks whose layers can be chained, in 16 bits or with Q/DQ nodes."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import burnish
from graphs import Graph
from support import assert_outputs_match, has_bf16, run_onnxruntime

# In INT8 every scale is a power of two, so that all arithmetic is exact.
TOLERANCES = {"fp16": 3e-3, "bf16": 2e-2, "int8": 1e-6}


class Net(Graph):
    """Its layers keep values near 1. Images come and go with their channels last."""

    def __init__(self, rng, precision):
        super().__init__()
        self.rng = rng
        self.precision = precision
        self.feed = {}

    def input(self, *shape):
        name = f"x{len(self.feed)}"
        self.feed[name] = self.rng.standard_normal(shape, np.float32)
        return name

    def image(self, *shape):
        return self.held(self.add("Transpose", self.input(*shape), perm=[0, 3, 1, 2]))

    def pixels(self, x):
        return self.add("Transpose", x, perm=[0, 2, 3, 1])

    def held(self, x):
        return self.pair(x, 1 / 32) if self.precision == "int8" else x

    def matrix(self, shape, axis):
        depth = np.prod(shape) // shape[axis]
        if self.precision != "int8":
            return self.rng.standard_normal(shape, np.float32) / np.float32(depth**0.5)
        exponents = np.round(np.log2(74 * depth**0.5)) + self.rng.integers(0, 2, shape[axis])
        steps = self.rng.integers(-127, 128, shape, np.int8)
        return self.dequantize(steps, 2.0**-exponents, axis=axis)

    def bias(self, count):
        return (self.rng.integers(-32, 32, count) / 64).astype(np.float32)

    def finish(self, y, activation, residual):
        y = self.add("Add", y, residual) if residual else y
        return self.held(self.add(activation, y) if activation else y)

    def conv(self, x, source, target, window=1, stride=1, activation="Relu", residual=None):
        filters = self.matrix((target, source, window, window), 0)
        geometry = {"strides": [stride] * 2, "pads": [window // 2] * 4}
        y = self.add("Conv", x, filters, self.bias(target), **geometry)
        return self.finish(y, activation, residual)

    def dense(self, x, source, target, activation="Relu", residual=None):
        y = self.add("MatMul", x, self.matrix((source, target), 1))
        return self.finish(self.add("Add", y, self.bias(target)), activation, residual)

    def build(self, model, device, **options):
        if self.precision == "bf16" and not has_bf16(device):
            pytest.skip("this GPU has no bf16")
        narrow = {"bf16" if self.precision == "bf16" else "fp16": True}
        return burnish.build(model, device=device, **narrow, **{"optimization_level": 1} | options)

    def compare(self, engine, model, feed=None):
        feed = feed or self.feed
        want = run_onnxruntime(model, feed)
        assert_outputs_match(engine.run(feed), want, rel_l2=TOLERANCES[self.precision])

    def check(self, device, *outputs, chains, **options):
        """`chains` has the number of products in each chain that the engine must have."""
        model = self.model(self.feed, *outputs)
        engine = self.build(model, device, **options)
        names = [layer.name for layer in chained_layers(engine)]
        assert [name.count("Conv") + name.count("MatMul") for name in names] == chains
        self.compare(engine, model)
        return engine


def chained_layers(engine):
    return [layer for layer in engine.layers if layer.tactic.startswith("chained")]


def assert_shares_the_gpu(engine, feed, meanwhile=lambda: None):
    """Four contexts run at once, and must give the bits of one alone.

    A build `meanwhile` has its candidate kernels launched and checked on the busy GPU.
    """
    alone = engine.run(feed)
    done = threading.Event()

    def run_often():
        for run in range(200):
            assert_outputs_match(engine.run(feed), alone, rtol=0, atol=0)
            if run >= 25 and done.is_set():
                break

    with ThreadPoolExecutor(4) as threads:
        running = [threads.submit(run_often) for _ in range(4)]
        try:
            meanwhile()
        finally:
            done.set()
        for each in running:
            each.result()


def bottleneck(net, image, narrow, wide, after, window=3, stride=1):
    """A block's last two convolutions and the next one's first. Returns both results."""
    batch, height, width = image
    shortcut = net.image(batch, -(-height // stride), -(-width // stride), wide)
    x = net.conv(net.image(*image, narrow), narrow, narrow, window, stride)
    stream = net.conv(x, narrow, wide, residual=shortcut)
    return net.pixels(stream), net.pixels(net.conv(stream, wide, after))
