"""A pass that is run on a dump prints what the build printed."""

import itertools
import os
import shutil
import subprocess

import numpy as np
import onnx
import pytest

from support import REPOSITORY, TOOL, compile_library, model_from_text, run_tool

OPT = shutil.which("burnish-opt", path=f"{TOOL.parent}:{REPOSITORY / 'build/install/bin'}")
pytestmark = pytest.mark.skipif(not OPT, reason="burnish-opt is built only with the C++ tests")

PRODUCTS = """g (float[n,16] x, float[n,16] z) => (y) {
    a = MatMul(x, w)
    b = Relu(a)
    c = MatMul(b, w)
    d = Add(c, z)
    e = MatMul(d, w)
    f = Softmax(e)
    y = MatMul(f, w)
}"""
FLOW = """g (float[n,16] x, int64 turns, bool go) => (y, found) {
    last, all = Loop(turns, go, x) <body = b (int64 i, bool c, float[n,16] s) => (more, t, u) {
        p = MatMul(s, w)
        total = ReduceSum<keepdims = 0>(p)
        more = Less(total, limit)
        t = If(more) <then_branch = l () => (v) { v = MatMul(p, w) },
                      else_branch = r () => (v) { v = RandomUniformLike(p) }>
        u = Neg(t)
    }>
    y = Add(all, last)
    found = NonZero(last)
}"""
PLUGIN = """g (float[n,16] x) => (y, picked) {
    a = MatMul(x, w)
    b, largest = RepeatColumns<times = 1>(a)
    y = MatMul(b, w)
    picked = Gather(w, largest)
}"""


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("graph", [PRODUCTS, FLOW, PLUGIN], ids=["products", "flow", "plugin"])
def test_each_pass_repeats_on_a_dump(graph, device, rng, tmp_path):
    weights = {"w": rng.standard_normal((16, 16), np.float32), "limit": np.float32(3)}
    model = model_from_text(graph, weights)
    for node in model.graph.node:
        node.name = f'{node.output[0]} "é" \\ # node 0\n%1'
    onnx.save(model, tmp_path / "m")
    flags = ["--onnx=m", f"--device={device}", "--fp16", "--skipInference"]
    if graph == PRODUCTS:
        flags += ["--layerPrecisions=c *:fp32", "--layerOutputTypes=a *:fp32"]
    if graph == PLUGIN:
        source = (REPOSITORY / "examples/repeat_plugin.c").read_text()
        flags.append(f"--plugins={compile_library(tmp_path / 'librepeat.so', source)}")
    variables = {"BURNISH_DUMP_IR": "dumps", "BURNISH_SIMULATE_GPU": "1"}
    run_tool(*flags, cwd=tmp_path, env=os.environ | variables)

    dumps = sorted((tmp_path / "dumps").glob("*.ir"))
    names = [dump.stem.partition("-")[2] for dump in dumps]
    assert ("storage" if device == "reference" else "place_on_host") in names
    assert ("wide_operands" in dumps[0].read_text()) == (graph == PRODUCTS)
    for dump in dumps:
        assert subprocess.check_output([OPT, dump]) == dump.read_bytes(), dump.name
    kernels = ["--composites=compact"] if device == "cpu" else []
    for (before, after), name in zip(itertools.pairwise(dumps), names[1:], strict=True):
        replayed = subprocess.check_output([OPT, f"--passes={name}", *kernels, before])
        assert replayed == after.read_bytes(), name


def test_the_passes_are_listed_with_their_needs():
    listed = dict(
        line.split(maxsplit=1)
        for line in subprocess.check_output([OPT, "--list"], text=True).splitlines()
    )
    assert listed["merge"].endswith("Needs tensor cores.")
    assert listed["widen"].endswith("Needs a device that computes in f32.")
