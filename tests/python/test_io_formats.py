"""Inputs and outputs that are int8, channels-last or vectorized."""

import numpy as np
import onnx
import pytest

import burnish
from io_formats import FORMATS, laid_out
from support import model_from_text, run_onnxruntime, run_tool

ONCE = ["--warmUp=0", "--duration=0", "--iterations=1"]


def convolution(rng, spatial=2):
    sizes = ",".join("dhw"[-spatial:])
    graph = f"g (float[n,3,{sizes}] x) => (y) {{ c = Conv(x, k)  y = Tanh(c) }}"
    return model_from_text(graph, {"k": rng.standard_normal((5, 3, *[2] * spatial), "f") / 4})


@pytest.mark.parametrize("name", FORMATS)
def test_each_format(flow_device, rng, name):
    spatial = FORMATS[name][0]
    model, x = convolution(rng, spatial), rng.standard_normal((2, 3, *(3, 4, 5)[-spatial:]), "f")
    engine = burnish.build(
        model,
        device=flow_device,
        tf32=False,
        optimization_level=0,
        input_formats=name,
        output_formats=name,
    )
    engine = burnish.load(engine.serialize(), device=flow_device)
    assert (engine.inputs[0].format, engine.outputs[0].format) == (name, name)
    got = engine.run({"x": laid_out(x, name, padding=np.nan)})["y"]
    want = laid_out(run_onnxruntime(model, {"x": x})["y"], name)
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_profiles_give_the_models_shapes(device, rng):
    model, x = convolution(rng), rng.standard_normal((2, 3, 6, 4), "f")
    engine = burnish.build(
        model,
        device=device,
        fp16=True,
        input_types="f16",
        input_formats="hwc8",
        shapes={"x": (1, 3, 4, 5)},
        more_profiles=[{"x": ((1, 3, 5, 4), (2, 3, 6, 4), (2, 3, 7, 4))}],
    )
    assert [each[0].max_shape for each in engine.profiles] == [(1, 4, 5, 8), (2, 7, 4, 8)]
    got = engine.run({"x": laid_out(x.astype("e"), "hwc8", padding=np.inf)})["y"]
    np.testing.assert_allclose(got, run_onnxruntime(model, {"x": x})["y"], atol=1e-2)


def test_one_format_skips_tensors_with_too_few_axes():
    model = model_from_text("g (float[1,c,2,2] x, float[2] b) => (y) { y = Add(x, b) }")
    engine = burnish.build(model, device="cpu", input_formats="hwc")
    assert [(each.format, each.shape) for each in engine.inputs] == [
        ("hwc", (1, 2, 2, -1)),
        ("chw", (2,)),
    ]
    for options, message in [
        ({"input_formats": ["hwc", "hwc"]}, "'b' has 1 axes, and the format hwc needs 3"),
        ({"input_formats": ["hwc"] * 3}, "3 input formats were given"),
        ({"input_formats": "chw4"}, "whose number is not fixed"),
        ({"output_formats": "nhwc"}, "'nhwc' is not a format"),
        ({"output_types": "i8"}, "turn int8 on"),
        ({"output_types": "i8", "int8": True}, "'y' is to be int8, but has no scale"),
    ]:
        with pytest.raises(burnish.Error, match=message):
            burnish.build(model, device="cpu", **options)


@pytest.mark.parametrize("name", ["hwc", "chw32"])
def test_int8_takes_its_scales_from_calibration(flow_device, rng, name):
    model, x = convolution(rng), rng.standard_normal((2, 3, 4, 5), "f")
    engine = burnish.build(
        model,
        device=flow_device,
        shapes={"x": x.shape},
        int8=True,
        calibration=[{"x": x}],
        calibration_method="minmax",
        input_types="i8",
        output_types="i8",
        input_formats=name,
        output_formats=name,
    )
    given, taken = engine.inputs[0], engine.outputs[0]
    want = run_onnxruntime(model, {"x": x})["y"]
    assert given.scale == pytest.approx(abs(x).max() / 127)
    assert taken.scale == pytest.approx(abs(want).max() / 127, rel=1e-2)
    got = engine.run({"x": laid_out(np.round(x / given.scale).astype("b"), name, padding=99)})["y"]
    assert got.dtype == np.int8
    np.testing.assert_allclose(got * taken.scale, laid_out(want, name), atol=0.04)


def test_the_tool_reads_and_writes_formats(planned_device, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, x = convolution(rng), rng.standard_normal((2, 3, 4, 5), "f")
    onnx.save(model, "m.onnx")
    laid_out(x.astype("e"), "chw16").tofile("x.bin")
    laid_out(run_onnxruntime(model, {"x": x})["y"], "hwc").tofile("y.bin")
    flags = [f"--device={planned_device}", "--shapes=x:2x3x4x5", *ONCE]
    formats = ["--inputIOFormats=fp16:chw16+hwc8", "--outputIOFormats=hwc"]
    built = run_tool("--onnx=m.onnx", "--fp16", *formats, "--saveEngine=e", *flags)
    assert "f16 2x1x4x5x16, which is 2x3x4x5 in the format chw16" in built.stdout
    files = ["--loadInputs=x:x.bin", "--loadRefOutputs=y:y.bin", "--atol=0.01"]
    run_tool("--loadEngine=e", *formats, *files, *flags)
    assert "--inputIOFormats=fp16:chw16 --outputIOFormats=hwc" in run_tool("inspect", "e").stdout

    int8 = ["--onnx=m.onnx", "--int8", "--inputIOFormats=int8:chw32", *flags]
    assert "placeholder scales" in run_tool(*int8).stderr
    assert "has no scale" in run_tool(*int8, "--saveEngine=e", status=1).stderr
