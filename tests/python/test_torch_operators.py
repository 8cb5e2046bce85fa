"""Operators for which PyTorch's ONNX exporter, left to itself, gives other values."""

import pytest

import burnish
from torch_support import torch, where, work  # noqa: F401

nn = torch.nn
functional = nn.functional
# The fixtures are imported.
# ruff: noqa: F811

NAN, INF = float("nan"), float("inf")
EDGES = [NAN, -INF, -200, -1, -0.4, -1e-7, -0.0, 0, 1e-9, 0.7, 3, 200, INF]


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def translated(x):
    rows, half = x[:, None], x.half()
    factors = x[None, 2:-1, None]
    return {
        "sign": x.sign(),
        "log1p": x.log1p(),
        "log1p_": x.clone().log1p_(),
        "expm1": x.expm1(),
        "logsigmoid": functional.logsigmoid(x),
        "logaddexp": torch.logaddexp(rows, x),
        "atan2": torch.atan2(rows, x),
        "baddbmm": torch.baddbmm(x[:10], factors, factors.mT, beta=0, alpha=0.5),
        "half log1p": half.log1p(),
        "half times a large number": half * -1e9,
        "half over a large number": half.clone().div_(70000),
    }


def test_they_have_translations_of_ours(where):
    x = torch.tensor(EDGES, device=where)
    got = burnish.compile(Calling(translated).eval(), fallback=False)(x)
    for name, want in translated(x).items():
        tolerance = 1e-3 if "half" in name else 1e-5
        close = torch.isclose(got[name], want, rtol=tolerance, atol=1e-30, equal_nan=True)
        assert close.all(), (name, got[name][~close], want[~close])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.avg_pool2d(x, 2, divisor_override=3),
        lambda x: x.scatter_reduce(3, x.long(), x, "mean"),
        lambda x: functional.interpolate(x, scale_factor=0.6, mode="bilinear", antialias=True),
        lambda x: functional.cross_entropy(x[0, 0], x[0, 0, 0].long(), label_smoothing=0.1),
    ],
)
def test_or_are_refused(function):
    with pytest.raises(burnish.Error, match="would give other values"):
        burnish.compile(Calling(function).eval(), torch.ones(1, 1, 4, 4), fallback=False)
