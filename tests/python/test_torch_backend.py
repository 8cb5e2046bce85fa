"""What only the back end of torch.compile has, and standing in for Torch-TensorRT."""

import os
import sys
from pathlib import Path

import pytest

import burnish
from support import run_tool
from torch_support import assert_same, by_dynamo, torch, where, work  # noqa: F401

nn = torch.nn
# The fixtures are imported.
# ruff: noqa: F811


@torch.library.custom_op("burnish_tests::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


cube.register_fake(torch.empty_like)


class Broken(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        hidden = self.first(x)
        hidden += cube(hidden.tanh())
        mixed = self.second(hidden).view(x.shape[0], 2, 2)
        torch._dynamo.graph_break()
        return mixed.softmax(-1)


def test_a_graph_break_and_a_custom_operator(where, work):
    module = Broken().to(where).eval()
    compiled = by_dynamo(module)
    for rows in 2, 3, 7:
        x = torch.randn(rows, 4, device=where)
        assert_same(compiled(x), module(x))
    assert len(work.builds) == 6
    # On a GPU, a run is repeated if eager PyTorch might have written a weight meanwhile.
    assert len(work.runs) == 9 or (where != "cpu" and len(work.runs) > 9)
    assert len(work.messages) == 1
    assert "burnish_tests.cube.default: it is a custom operator" in work.messages[0]
    with pytest.raises(burnish.Error, match="custom operator"):
        by_dynamo(module, fallback=False)(x)


def test_a_write_through_a_view_crosses_a_cut(work):
    def function(x):
        whole = x + 1
        left, right = whole.chunk(2, dim=1)
        right.add_(cube(left))
        return whole * 2

    x = torch.randn(3, 4)
    assert_same(by_dynamo(function)(x), function(x))
    assert len(work.runs) == 1
    assert "shares its memory" in work.messages[1]


def test_an_operator_with_no_translation_is_found_and_left(work):
    def function(x):
        return torch.linalg.eigvalsh(x @ x.T).exp() + 1

    x = torch.rand(3, 3)
    assert_same(by_dynamo(function)(x), function(x))
    (message,) = work.messages
    assert "linalg_eigvalsh: it cannot be exported" in message
    assert len(work.runs) == 2


def test_numbers_that_vary(where, work):
    def function(x, start, scale):
        return x[start : start + 2] * start + scale * x[:2]

    compiled, x = by_dynamo(function, fallback=False), torch.randn(9, device=where)
    for start in 2, 3, 5, 7:
        assert_same(compiled(x, start, start / 4), function(x, start, start / 4))
    assert len(work.builds) == 2


def test_the_fused_layers_of_torch_nn():
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True, norm_first=True)
    layer.eval()

    def function(x, padding):
        y = layer(x, src_key_padding_mask=padding)
        return layer.self_attn(y, y, y, key_padding_mask=padding)

    x, padding = torch.randn(2, 3, 8), torch.eye(2, 3).bool()
    assert_same(by_dynamo(function, fallback=False)(x, padding), function(x, padding))


def test_modes_that_a_graph_sets(work):
    layer = nn.Linear(4, 4)

    def function(x):
        with torch.no_grad(), torch.autocast(x.device.type, torch.bfloat16):
            y = layer(x)
            torch._dynamo.graph_break()
            return layer(y), x.float() + 1

    x = torch.randn(2, 4)
    with torch.enable_grad():
        assert_same(by_dynamo(function, fallback=False)(x), function(x), 3e-2)
        assert torch.is_grad_enabled()
    assert len(work.runs) == 2


def test_the_entry_point(work):
    if (Path(burnish.__file__).parents[2] / "CMakeCache.txt").exists():
        pytest.skip("a package in its build tree has no entry points")
    x = torch.randn(3)
    assert_same(torch.compile(lambda x: x.sin() + 1, backend="burnish")(x), x.sin() + 1)
    assert len(work.runs) == 1


UNCHANGED_PROGRAM = """if True:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU()).to(device).eval()
    x = torch.randn(3, 4, device=device)
    options = {"enabled_precisions": {torch.half}, "require_full_compilation": True}

    with torch.no_grad():
        compiled = torch.compile(model, backend="tensorrt", options=options)
        torch.testing.assert_close(compiled(x), model(x), atol=5e-3, rtol=0)

    import torch_tensorrt

    shapes = torch_tensorrt.Input(min_shape=(1, 4), opt_shape=(2, 4), max_shape=(8, 4))
    compiled = torch_tensorrt.compile(model, inputs=[shapes], min_block_size=1, **options)
    program = torch.export.export(model, (x,))
    for each in compiled, torch_tensorrt.dynamo.compile(program, [x], **options):
        torch.testing.assert_close(each(x), model(x), atol=5e-3, rtol=0)
        print([engine.inputs[0].max_shape for engine in each.engines])
    try:
        torch_tensorrt.compile(model, inputs=[x], torch_executed_ops={"aten.gelu"})
    except RuntimeError as error:
        print(error)
"""


def test_a_program_that_uses_torch_tensorrt(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(os.path.isabs, sys.path)))
    monkeypatch.setenv("BURNISH_PYTHON", sys.executable)
    lines = run_tool(
        "as-tensorrt", "--", sys.executable, "-c", UNCHANGED_PROGRAM
    ).stdout.splitlines()
    assert lines[:2] == ["[(8, 4)]", "[(3, 4)]"]
    assert "torch_executed_ops" in lines[2]
