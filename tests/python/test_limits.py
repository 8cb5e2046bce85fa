"""Models at the stated limits run, and those past them are refused by name."""

import numpy as np
import pytest

import burnish
import oversized_models as oversized
from support import model_from_text


@pytest.mark.parametrize("case", oversized.CASES)
def test_past_a_limit(case):
    with pytest.raises(burnish.Error, match=oversized.CASES[case][1]) as caught:
        burnish.build(oversized.contents_of(case), device="cpu")
    assert caught.value.remedy


X = np.float32([-1, 2])


def test_at_the_limit_of_nesting():
    # The first call is one level, and each of the nine after it is seven.
    model = oversized.functions(10, lambda callee: oversized.branching(6, f"{callee}(x, c)"))
    engine = burnish.build(model, device="cpu")
    assert engine.run({"x": X, "c": True})["y"].tolist() == [0, 2]
    assert engine.run({"x": X, "c": False})["y"].tolist() == [1, -2]


def test_at_the_limit_of_loops():
    engine = burnish.build(oversized.loops(10), device="cpu")
    assert engine.run({"v0": X, "n": 1})["r0"].tolist() == [1, -2]


def test_at_the_limit_of_rank(device):
    graph = "g (float[2] x) => (y) { a = Reshape(x, s) b = Transpose(a) c = Neg(b) y = Squeeze(c) }"
    engine = burnish.build(model_from_text(graph, {"s": np.int64([2] + [1] * 63)}), device=device)
    assert engine.run({"x": X})["y"].tolist() == [1, -2]


def test_a_split_may_have_more_parts_than_a_tensor_has_axes():
    parts = ", ".join(f"p{i}" for i in range(300))
    graph = f"g (float[300] x) => (p299) {{ {parts} = Split(x, lengths) }}"
    engine = burnish.build(
        model_from_text(graph, {"lengths": np.ones(300, np.int64)}), device="cpu"
    )
    assert engine.run({"x": np.arange(300, dtype=np.float32)})["p299"].tolist() == [299]
