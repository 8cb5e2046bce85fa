"""Quantizing float models, and setting precision by layer."""

import json
import logging

import numpy as np
import onnx
import pytest

import burnish
from graphs import Graph
from support import REPOSITORY, assert_outputs_match, multiplies_bytes, run_onnxruntime, run_tool


@pytest.fixture
def model(rng):
    """Its activations are x, Relu1 and Flatten5."""
    g = Graph()
    x = g.add("Relu", g.add("Conv", "x", rng.standard_normal((32, 16, 1, 1), np.float32) / 4))
    y = g.add("Conv", x, rng.standard_normal((32, 32, 3, 3), np.float32) / 16, pads=[1] * 4)
    y = g.add("Flatten", g.add("GlobalAveragePool", g.add("Add", y, x)))
    g.add("Gemm", y, rng.standard_normal((24, 32), np.float32), transB=1)
    return g.model({"x": (np.float32, ["n", 16, 8, 8])}, "Gemm6")


@pytest.fixture
def feeds(rng):
    return [{"x": rng.standard_normal((n, 16, 8, 8), np.float32) * 20} for n in (8, 3, 8)]


def bits(scale):
    return f"{np.float32(scale).view(np.uint32):x}"


def read_scales(path):
    pairs = [line.rsplit(": ", 1) for line in path.read_text().splitlines()[1:]]
    return {name: np.uint32(int(value, 16)).view(np.float32) for name, value in pairs}


@pytest.mark.parametrize("method", ["minmax", "entropy", "percentile"])
def test_calibration_keeps_the_results(device, model, feeds, method, caplog):
    with caplog.at_level(logging.INFO, "burnish"):
        engine = burnish.build(
            model, device=device, int8=True, calibration=iter(feeds[:2]), calibration_method=method
        )
    assert f"{3 * multiplies_bytes(device)} of 3 matrix layers run in 8 bits" in caplog.messages
    got, want = engine.run(feeds[2]), run_onnxruntime(model, feeds[2])
    assert_outputs_match(got, want, rel_l2=0.05)
    assert not np.allclose(got["Gemm6"], want["Gemm6"], rtol=1e-3)


def test_only_minmax_keeps_an_outlier(model, rng, tmp_path):
    feed = {"x": rng.standard_normal((64, 16, 8, 8), np.float32)}
    feed["x"][0, 0, 0, 0] = -30
    limits = {}
    for method in ("minmax", "entropy", "percentile"):
        path = tmp_path / method / "cache"
        options = {"calibration_method": method, "calibration_cache": path}
        burnish.build(model, device="cpu", int8=True, calibration=[feed], **options)
        limits[method] = read_scales(path)["x"] * 127
    assert limits["minmax"] == pytest.approx(30)
    assert limits["percentile"] == pytest.approx(np.percentile(np.abs(feed["x"]), 99.99), abs=0.1)
    assert 2.5 < limits["entropy"] < 15


def test_the_cache_and_the_engine_keep_the_scales(model, feeds, tmp_path):
    cache, saved = tmp_path / "scales.cache", tmp_path / "m.engine"
    options = {"device": "cpu", "int8": True, "calibration_cache": cache}
    want = burnish.build(model, calibration=feeds, **options).run(feeds[0])
    assert cache.read_text().startswith("TRT-")
    assert set(read_scales(cache)) == {"x", "Relu1", "Flatten5"}
    assert_outputs_match(burnish.build(model, **options).run(feeds[0]), want)

    onnx.save(model, tmp_path / "m.onnx")
    flags = ["--int8", f"--calib={cache}", f"--saveEngine={saved}", "--skipInference"]
    run_tool(f"--onnx={tmp_path / 'm.onnx'}", "--device=cpu", *flags)
    cache.unlink()
    assert_outputs_match(burnish.load(saved, device="cpu").run(feeds[0]), want)


def test_a_cache_as_an_editor_saves_it(model, feeds, tmp_path):
    cache = tmp_path / "échelles du modèle.cache"
    options = {"device": "cpu", "int8": True, "calibration_cache": cache}
    want = burnish.build(model, calibration=feeds, **options).run(feeds[0])
    cache.write_text("\n" + cache.read_text().replace("\n", " \t\n\n"), "utf-8-sig", newline="\r\n")
    assert_outputs_match(burnish.build(model, **options).run(feeds[0]), want, rtol=0, atol=0)


@pytest.mark.parametrize("line", ["Relu1: 0", f"Relu1: {bits(np.inf)}", ""])
def test_a_tensor_without_a_usable_scale_stays_in_float(model, tmp_path, caplog, line):
    lines = [
        "TRT-8401-EntropyCalibration2",
        f"x: {bits(0.5)}",
        line,
        f"Flatten5: {bits(0.1)}",
    ]
    lines.append(f"(Unnamed Layer* 4) [Shuffle]_output:0: {bits(1)}")
    (tmp_path / "c").write_bytes("\r\n".join(lines).encode())
    with caplog.at_level(logging.DEBUG, "burnish"):
        burnish.build(model, device="reference", int8=True, calibration_cache=tmp_path / "c")
    assert ("since they have no scale: Relu1" in caplog.text) == (not line)
    assert "2 of 3 matrix layers run in 8 bits" in caplog.messages
    assert "'Conv2' (Conv) does not run in 8 bits: its operands are not quantized" in caplog.text


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "does not start with"),
        ("x: 3c010a14\n", "does not start with"),
        ("TRT-8401-EntropyCalibration2\n", "has no scales"),
        ("TRT-8401-EntropyCalibration2\nx 3c010a14\n", "line 2 is not"),
        ("TRT-8401-EntropyCalibration2\nx: 3c010a14\nRelu1: 3c01xa14\n", "line 3 is not"),
        ("TRT-8401-EntropyCalibration2\nx: 3c01", "cut short"),
        ("TRT-8401-EntropyCalibration2\nx: 7fc00000\n", "gives the scale nan"),
        ("TRT-8401-EntropyCalibration2\nx: ff800000\n", "gives the scale -inf"),
        ("TRT-8401-EntropyCalibration2\nimages: 3c010a14\n", "for another model"),
    ],
)
def test_a_bad_cache_is_refused(model, tmp_path, contents, message):
    (tmp_path / "c").write_text(contents)
    with pytest.raises(burnish.Error, match=message):
        burnish.build(model, device="cpu", int8=True, calibration_cache=tmp_path / "c")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calibration": []}, "without int8"),
        ({"int8": True, "calibration": []}, "no inputs to calibrate on"),
        ({"int8": True, "calibration": [{}], "calibration_method": "best"}, "not a way to"),
        ({"int8": True, "calibration": [{"x": np.full((1, 16, 8, 8), np.inf, "f")}]}, "reach"),
        ({"int8": True, "calibration": [{}], "calibration_tolerance": 0}, "tolerance is 0"),
        ({"int8": True, "calibration_tolerance": 0.1}, "no effect without samples"),
        ({"layer_precisions": {"Conv9": "float32"}}, "no node has that name"),
        ({"layer_precisions": {"Conv0": "int8"}}, "cannot be made i8"),
        ({"layer_output_types": {"Conv0": "int32"}}, "cannot be made i32"),
    ],
)
def test_bad_options_are_refused(model, options, message):
    with pytest.raises(burnish.Error, match=message):
        burnish.build(model, device="cpu", **options)


def test_a_cache_cannot_replace_the_model(model, feeds, tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(model, path)
    with pytest.raises(burnish.Error, match="would overwrite the model"):
        burnish.build(path, device="cpu", int8=True, calibration=feeds, calibration_cache=path)
    assert onnx.load(path) == model


def test_int8_without_scales_stays_in_float(model, feeds, caplog):
    engine = burnish.build(model, device="cpu", int8=True)
    assert "every layer stays in float" in caplog.text
    assert_outputs_match(engine.run(feeds[0]), run_onnxruntime(model, feeds[0]), rel_l2=1e-5)


@pytest.mark.parametrize("flag", ["--int8", "--best"])
def test_the_tool_uses_placeholder_scales_only_for_timing(model, feeds, tmp_path, flag):
    onnx.save(model, tmp_path / "m.onnx")
    feeds[0]["x"].tofile(tmp_path / "x")
    want = run_onnxruntime(model, feeds[0])

    def run(*flags):
        brief = ["--duration=0", "--warmUp=0", "--iterations=1", "--shapes=x:8x16x8x8"]
        return run_tool("--onnx=m.onnx", flag, *brief, *flags, cwd=tmp_path)

    timed = run("--device=reference")
    assert "timed with placeholder scales" in timed.stderr
    assert "3 of 3 matrix layers run in 8 bits" in timed.stdout

    assert "every layer stays in float" in run("--device=cpu", "--saveEngine=e").stderr
    saved = burnish.load(tmp_path / "e", device="cpu", allow_replan=False)
    assert_outputs_match(saved.run(feeds[0]), want, rel_l2=1e-5)

    run("--device=cpu", "--loadInputs=x:x", "--exportOutput=y.json")
    exported = json.loads((tmp_path / "y.json").read_text())[0]["values"]
    np.testing.assert_allclose(exported, want["Gemm6"].ravel(), atol=1e-3)


def test_an_engine_saved_with_placeholder_scales_runs_in_float(device):
    """It multiplies by the numbers from 0 to 255, in 16 rows."""
    engine = burnish.load(REPOSITORY / "tests/data/format1-placeholders.engine", device=device)
    x = np.arange(32, dtype=np.float32).reshape(2, 16)
    np.testing.assert_array_equal(engine.run({"x": x})["y"], x @ np.arange(256).reshape(16, 16))


def test_a_layer_can_be_left_out_of_int8(model, feeds, caplog):
    options = {"calibration": feeds, "layer_precisions": {"*": "int8", "Gemm*": "float16"}}
    with caplog.at_level(logging.INFO, "burnish"):
        burnish.build(model, device="reference", int8=True, **options)
    assert "2 of 3 matrix layers run in 8 bits" in caplog.messages


def test_layers_set_to_fp32_escape_an_overflow(device, rng, tmp_path):
    g = Graph()
    first, second, third = rng.standard_normal((3, 32, 32), np.float32)
    y = g.add("MatMul", g.add("Tanh", g.add("MatMul", g.add("MatMul", "x", first), second)), third)
    feed = {"x": rng.standard_normal((8, 32), np.float32) * 1e5}
    model = g.model(feed, y)
    precisions = {"MatMul0": np.float32, "MatMul1": np.float32}
    built = burnish.build(model, device=device, fp16=True, tf32=False, layer_precisions=precisions)
    built.save(tmp_path / "e")
    engine = burnish.load(tmp_path / "e", device=device)
    assert_outputs_match(engine.run(feed), run_onnxruntime(model, feed), rel_l2=0.002)
    assert engine.overflowed_nodes == ()
    unpinned = burnish.build(model, device=device, fp16=True)
    unpinned.run(feed)
    assert bool(unpinned.overflowed_nodes) == (device != "cpu")


def test_an_output_type_rounds_the_output(device, rng):
    g = Graph()
    y = g.add("Neg", g.add("Abs", "x"))
    feed = {"x": rng.standard_normal(100, np.float32)}
    engine = burnish.build(g.model(feed, y), device=device, layer_output_types={"Abs0": np.float16})
    want = -np.abs(feed["x"]).astype(np.float16).astype(np.float32)
    np.testing.assert_array_equal(engine.run(feed)[y], want)


def test_a_pattern_that_matches_no_layer_is_skipped(model, feeds, caplog):
    options = {"device": "cpu", "layer_output_types": {"Conv0": "float16"}}
    want = burnish.build(model, **options).run(feeds[0])
    engine = burnish.build(model, layer_precisions={"Pow_*": "float16"}, **options)
    assert "'Pow_*', but no node has that name, so it is skipped" in caplog.text
    np.testing.assert_equal(engine.run(feeds[0]), want)
