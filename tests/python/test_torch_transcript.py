"""A call that was traced before is known again by a rehearsal, and only if it does the same."""

import contextlib
import dataclasses
import functools
import subprocess
import sys

import numpy as np
import pytest

import burnish
from torch_support import assert_same, torch, where, work  # noqa: F401

nn = torch.nn
# The fixtures are imported.
# ruff: noqa: F811


class Stepping(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.a, self.b = (nn.Parameter(torch.randn(4, 4)) for _ in range(2))

    def forward(self, x, y):
        return self.step(self, x, y)


@pytest.fixture
def traces(monkeypatch):
    calls, export = [], torch.export.export
    monkeypatch.setattr(torch.export, "export", lambda *a, **k: calls.append(0) or export(*a, **k))
    return calls


def many_kinds(module, x, y):
    with torch.no_grad():
        scaled = x.mul_(np.float64(2)) @ module.a + torch.tensor([1, 2, 3, 4], device=y.device)
    largest = scaled[..., 1:].max(dim=x.ndim - 1)
    return {"largest": largest.values, "rest": (y[0], *scaled.chunk(2), y.shape, None)}


def test_a_known_call_is_not_traced_and_has_the_new_weights(where, traces):
    for _ in range(2):
        module, (x, y) = Stepping(many_kinds).to(where).eval(), torch.randn(2, 4, 4, device=where)
        compiled, ours = burnish.compile(module, fallback=False), x.clone()
        assert_same([compiled(ours, y.clone()), ours], [module(x, y), x])
    assert len(traces) == 1


def negated_out_of_sight(x):
    with torch._C.DisableTorchFunction():
        x.neg_()
    return x


def under_autocast(module, x, y):
    with torch.autocast("cpu"):
        return x @ module.a


def swallowing(module, x, y):
    with contextlib.suppress(Exception):
        x.neg_()
    return x @ module.a


OUTSIDE = torch.full((4,), 3.0)
KNOWN = {
    "first": lambda m, x, y: (x @ m.a + 1, y * 2),
    "another number": lambda m, x, y: (x @ m.a + 2, y * 2),
    "another kind of number": lambda m, x, y: (x @ m.a + 1.0, y * 2),
    "another weight": lambda m, x, y: (x @ m.b + 1, y * 2),
    "other arguments": lambda m, x, y: (y @ m.a + 1, x * 2),
    "another operator": lambda m, x, y: (x @ m.a - 1, y * 2),
    "another order": lambda m, x, y: (x @ m.a + 1, y * 2)[::-1],
    "another container": lambda m, x, y: [x @ m.a + 1, y * 2],
    "less": lambda m, x, y: x @ m.a,
    "a caught failure": swallowing,
}
NEVER_KNOWN = {
    "a write out of sight": lambda m, x, y: negated_out_of_sight(x @ m.a),
    "autocast": under_autocast,
    "a tensor from outside": lambda m, x, y: x @ m.a + OUTSIDE,
    "an array": lambda m, x, y: x @ m.a + torch.tensor(np.ones(4)),
}


def test_only_the_same_call_passes_a_rehearsal():
    from burnish.torch import _trace, _transcript
    from burnish.torch._signature import leaf_of

    leaves, callees = [leaf_of(torch.ones(4, 4))] * 2, {}
    for name, step in (KNOWN | NEVER_KNOWN).items():
        module = Stepping(step)
        callees[name] = _trace.Callee(module, lambda given, m=module: m(*given), ["x", "y"])
    for name, callee in callees.items():
        scribe = _transcript.Scribe(callee)
        trace = _trace.Trace(dataclasses.replace(callee, call=scribe.call), leaves, set(), True)
        transcript = scribe.transcript(trace.graph)
        assert (transcript is not None) == (name in KNOWN), name
        if transcript:
            assert [n for n, each in callees.items() if transcript.rehearse(each, leaves)] == [name]


def test_the_setting_has_what_no_request_shows(monkeypatch):
    from burnish.torch import _trace, _transcript

    module = Stepping(None)
    setting = functools.partial(_transcript.setting_of, _trace.Callee(module, module, []))
    seen = [setting()]
    module.b = module.a
    seen.append(setting())
    module.a.data = module.a.data.T
    seen.append(setting())
    module.half()
    seen.append(setting())
    monkeypatch.setattr(torch, "relu", torch.tanh)
    seen.append(setting())
    assert len(set(filter(None, seen))) == len(seen)
    with torch.device("meta"):
        assert setting() is None
    monkeypatch.setattr(torch, "relu", functools.wraps(torch.tanh)(lambda x: x + 1))
    assert setting() is None


def test_a_rehearsal_shows_what_to_watch(traces):
    factors = [2]
    module, x = Stepping(lambda m, x, y: x * factors[0]).eval(), torch.ones(4)
    burnish.compile(module, (x, x))
    compiled = burnish.compile(module, (x, x))
    assert len(traces) == 1
    factors[0] = 3
    assert_same(compiled(x, x), x * 3)


def test_a_second_process_imports_no_tracer():
    burnish.compile(nn.Linear(4, 2).eval(), torch.ones(4))
    program = """
import sys, torch, burnish
module, x = torch.nn.Linear(4, 2).eval(), torch.ones(4)
with torch.no_grad():
    assert torch.allclose(burnish.compile(module, fallback=False)(x), module(x), atol=1e-5)
assert not {"sympy", "torch._dynamo", "onnxscript"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
