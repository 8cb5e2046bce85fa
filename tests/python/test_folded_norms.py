"""Norms that are folded into the products before and after them."""

import numpy as np
import pytest

import burnish
from graphs import Graph
from support import assert_outputs_match, gpu_family, run_onnxruntime

TOLERANCES = {"fp16": 3e-3, "bf16": 2e-2}


@pytest.fixture
def folding_device(distant_device):
    family = 90 if distant_device == "cpu" else gpu_family(distant_device)
    if family < 80 or 100 <= family < 120:
        pytest.skip("this GPU's norms keep their kernels")
    return distant_device


class Layers(Graph):
    def __init__(self, rng, width, dtype=np.float32):
        super().__init__()
        self.rng = rng
        self.width = width
        self.dtype = dtype

    def normal(self, *shape, scale=1.0):
        return (self.rng.standard_normal(shape) * scale).astype(self.dtype)

    def dense(self, x, source, target, gain=1.0, offset=0.0):
        product = self.add("MatMul", x, self.normal(source, target, scale=gain * source**-0.5))
        return self.add("Add", product, self.normal(target, scale=gain) + self.dtype(offset))

    def norm(self, x, kind="layer", gain=1.0):
        scale = (1 + self.normal(self.width, scale=0.3)) * self.dtype(gain)
        if kind == "layer":
            shift = self.normal(self.width, scale=gain)
            return self.add("LayerNormalization", x, scale, shift, epsilon=1e-12)
        last = np.array([-1])
        if kind == "spelled":
            x = self.add("Sub", x, self.add("ReduceMean", x, last))
        square = self.add("ReduceMean", self.add("Pow", x, self.dtype(2)), last)
        root = self.add("Sqrt", self.add("Add", square, self.dtype(1e-5)))
        return self.add("Mul", scale, self.add("Div", x, root))

    def mlp(self, x, hidden=72):
        inner = self.add("Gelu", self.dense(x, self.width, hidden))
        return self.dense(inner, hidden, self.width)

    def blocks(self, kind="layer", before=True):
        """Two residual blocks and a head, with a norm `before` each or after each sum."""
        x = self.dense("x", 24, self.width)
        for _ in range(2):
            y = self.norm(x, kind)
            x = self.add("Add", self.mlp(y), x if before else y)
        return self.dense(self.norm(x, kind), self.width, 40)

    def check(self, output, device, rows=(3, 23), precision="fp16", tolerance=None, **options):
        feed = {"x": self.normal(*rows, 24)}
        model = self.model(feed, output)
        if self.dtype == np.float32:
            options[precision] = True
        engine = burnish.build(model, device=device, **{"optimization_level": 1} | options)
        want = run_onnxruntime(model, feed)
        assert_outputs_match(engine.run(feed), want, rel_l2=tolerance or TOLERANCES[precision])
        return engine


def norm_kernels(engine):
    """The layers that are nothing but a norm."""
    names = [layer.name for layer in engine.layers if "MatMul" not in layer.name]
    return [name for name in names if "Normalization" in name or "ReduceMean" in name]


@pytest.mark.parametrize("before", [True, False])
@pytest.mark.parametrize(
    ("kind", "width", "precision"),
    [("layer", 64, "fp16"), ("spelled", 96, "fp16"), ("rms", 160, "fp16"), ("layer", 96, "bf16")],
)
def test_norms_between_products_have_no_kernel(folding_device, rng, kind, width, precision, before):
    g = Layers(rng, width)
    assert not norm_kernels(g.check(g.blocks(kind, before), folding_device, precision=precision))


def test_two_norms_of_one_input_keep_their_own_gains(folding_device, rng):
    g = Layers(rng, 64)
    x = g.dense("x", 24, 64)
    both = g.add("Add", g.mlp(g.norm(x)), g.mlp(g.norm(x)))
    assert not norm_kernels(g.check(both, folding_device))


def test_a_16_bit_model(folding_device, rng):
    g = Layers(rng, 64, np.float16)
    assert not norm_kernels(g.check(g.blocks(before=False), folding_device, tolerance=5e-3))


def test_one_engine_serves_any_number_of_rows(folding_device, rng):
    g = Layers(rng, 64)
    output = g.blocks(before=False)
    model = g.model({"x": (np.float32, ["batch", "tokens", 24])}, output)
    shapes = {"x": ((1, 1, 24), (2, 20, 24), (5, 60, 24))}
    engine = burnish.build(model, device=folding_device, fp16=True, shapes=shapes)
    assert not norm_kernels(engine)
    for rows in [(1, 1), (2, 20), (5, 59)]:
        feed = {"x": g.normal(*rows, 24)}
        assert_outputs_match(engine.run(feed), run_onnxruntime(model, feed), rel_l2=3e-3)


@pytest.mark.parametrize(
    ("gain", "offset", "tolerance"),
    [(1e5, 0, 3e-3), (1e8, 0, 3e-3), (0.05, 0, 3e-3), (1, 20, 1e-2), (0, 0, 1e-3), (0, 4, 1e-3)],
    ids=["large", "overflowing", "small", "off_centre", "zeros", "constant"],
)
def test_rows_of_any_size(folding_device, rng, gain, offset, tolerance):
    g = Layers(rng, 64)
    x = g.add("MatMul", "x", g.normal(24, 64, scale=min(gain, 1e3) / 5))
    x = g.add("Add", x, g.normal(64, scale=gain) + np.float32(offset))
    g.check(g.dense(g.norm(x), 64, 40), folding_device, tolerance=tolerance)


@pytest.mark.parametrize(("norm_gain", "weight_gain"), [(1e-3, 1e-2), (1e3, 1e3)])
def test_weights_that_the_gain_would_spoil_keep_their_norm(
    folding_device, rng, norm_gain, weight_gain
):
    g = Layers(rng, 64)
    y = g.norm(g.dense("x", 24, 64), gain=norm_gain)
    y = g.add("MatMul", y, g.normal(64, 40, scale=weight_gain))
    assert norm_kernels(g.check(y, folding_device))


def test_a_nan_stays_in_its_row(folding_device, rng):
    g = Layers(rng, 64)
    feed = {"x": g.normal(40, 24)}
    feed["x"][7, 3] = np.nan
    engine = burnish.build(g.model(feed, g.blocks()), device=folding_device, fp16=True)
    (got,) = engine.run(feed).values()
    assert np.array_equal(np.isnan(got), np.broadcast_to(np.arange(40)[:, None] == 7, got.shape))


@pytest.mark.parametrize(
    ("rows", "width", "hidden", "level"),
    [((1, 17), 64, 520, 2), ((1, 130), 256, 1024, 4), ((37, 341), 768, 1024, 4)],
)
def test_every_tiling(gpu, rng, rows, width, hidden, level):
    g = Layers(rng, width)
    y = g.norm(g.dense("x", 24, width))
    x = g.add("Add", g.mlp(y, hidden), y)
    g.check(g.dense(g.norm(x), width, 40), gpu, rows, optimization_level=level)
