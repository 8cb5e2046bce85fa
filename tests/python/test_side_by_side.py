"""Independent branches, which a GPU runs side by side."""

import logging
import re

import numpy as np
import pytest

import burnish
from graphs import Graph
from support import check_against_onnxruntime

WIDTH = 64


def branching_model(rng):
    """Chains of products that start from, and add in, any earlier value of x's or z's rows."""
    g = Graph()
    sides = [["x"], ["z"]]
    for _ in range(16):
        values = sides[rng.integers(2)]
        weights = rng.standard_normal((WIDTH, WIDTH), np.float32) / 8
        product = g.add("MatMul", g.add("Softmax", rng.choice(values[-3:]).item()), weights)
        values.append(g.add("Add", product, rng.choice(values).item()))
    inputs = {name: (np.float32, [f"{name}_rows", WIDTH]) for name in "xz"}
    return g.model(inputs, *(g.add("Concat", *values[-3:], axis=0) for values in sides))


def feed(rng, *rows):
    return {k: rng.standard_normal((n, WIDTH), np.float32) for k, n in zip("xz", rows, strict=True)}


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_branches_keep_their_order_and_their_memory(flow_device, seed, bounded):
    rng = np.random.default_rng(seed)
    shapes = dict.fromkeys("xz", ((0, WIDTH), (40, WIDTH), (9000, WIDTH))) if bounded else None
    # One side may be far slower than the other, or have nothing to launch.
    large = 9000 if isinstance(flow_device, int) else 90
    sizes = [(40, 40), (large, 1), (1, large), (0, 7), (7, 0)]
    feeds = [feed(rng, *rows) for rows in sizes for _ in range(3)]
    check_against_onnxruntime(branching_model(rng), flow_device, *feeds, shapes=shapes)


@pytest.mark.usefixtures("simulated_gpu")
@pytest.mark.parametrize("skipped", ["", "waves"])
def test_branches_overlap(rng, caplog, monkeypatch, skipped):
    monkeypatch.setenv("BURNISH_SKIP_PASSES", skipped)
    with caplog.at_level(logging.DEBUG, "burnish"):
        burnish.build(branching_model(rng), device="cpu").run(feed(rng, 4, 4))
    overlaps = int(re.findall(r"(\d+) overlaps", caplog.text)[-1])
    assert (overlaps == 0) == bool(skipped)
