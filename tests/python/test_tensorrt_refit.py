"""TensorRT's refitters, and stripped plans."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest

import burnish
import burnish.tensorrt as trt
from support import assert_outputs_match, model_from_text, run_onnxruntime
from test_refit import X, network, weights
from test_tensorrt_module import HAS_GPU, Buffer, Job, Log, run

Flag, Role = trt.BuilderFlag, trt.WeightsRole
FLOATS = [name for name in weights(0) if name != "rows"]


def job_for(*flags, model=None):
    model = model or network(weights(0))
    model.graph.node[0].name = "first"
    job = Job(model)
    for flag in flags:
        job.config.set_flag(flag)
    if model.graph.input[0].type.tensor_type.shape.dim[0].dim_param:
        job.add_profile("x", (1, 3, 6, 6), (2, 3, 6, 6), (4, 3, 6, 6))
    return job


def assert_runs(context, values):
    assert_outputs_match(run(context, X), run_onnxruntime(network(values), X), atol=1e-4)


def test_named_weights_reach_a_context_that_has_run():
    job = job_for(Flag.REFIT)
    engine = job.build()
    context, refitter = engine.create_execution_context(), trt.Refitter(engine, job.log)
    assert_runs(context, weights(0))
    assert engine.refittable
    assert refitter.get_all_weights() == FLOATS
    prototype = refitter.get_weights_prototype("dense")
    assert (prototype.dtype, prototype.size) == (trt.float32, 128 * 24)

    on_device = Buffer(weights(1)["dense"])
    pointed = trt.Weights(trt.float32, on_device.address, prototype.size)
    assert refitter.set_named_weights("dense", pointed, trt.TensorLocation.DEVICE)
    assert refitter.set_named_weights("mean", trt.Weights(weights(1)["mean"]))
    assert refitter.set_named_weights("gain", weights(1)["gain"])
    assert refitter.unset_named_weights("gain")
    assert not refitter.unset_named_weights("gain")
    assert refitter.get_weights_location("dense") == trt.TensorLocation.DEVICE
    assert refitter.get_missing_weights() == []
    assert refitter.refit_cuda_engine_async(0)
    expected = weights(0) | {name: weights(1)[name] for name in ("dense", "mean")}
    assert_runs(context, expected)

    assert refitter.get_named_weights("mean").numpy().tolist() == expected["mean"].tolist()
    assert refitter.set_named_weights("shift", np.full(8, 7, "f"))
    earlier = refitter.get_named_weights("shift")
    assert refitter.set_named_weights("shift", np.zeros(8, "f"))
    assert np.ones(8, "f").sum() == 8  # NumPy hands out again what was freed last.
    assert earlier.numpy().tolist() == [7] * 8
    changing = np.zeros(8, "f")
    assert refitter.set_named_weights("shift", changing)
    changing[:] = 3
    assert refitter.refit_cuda_engine()
    loaded = trt.Runtime(job.log).deserialize_cuda_engine(engine.serialize())
    assert loaded.refittable
    assert_runs(loaded.create_execution_context(), expected | {"shift": changing})


def test_wrong_weights_are_turned_away():
    job = job_for(Flag.REFIT)
    engine = job.build()
    refitter = trt.Refitter(engine, job.log)
    assert not refitter.set_named_weights("nothing", np.zeros(8, "f"))
    assert not refitter.set_named_weights("gain", np.zeros(9, "f"))
    assert not refitter.set_named_weights("gain", np.zeros(8, "e"))
    assert not refitter.set_weights("first", Role.BIAS, np.zeros(8, "f"))
    assert "given as 8 of HALF, but the engine has 8 of FLOAT" in job.log.text
    assert refitter.set_named_weights("gain", np.zeros(8, "f"))
    assert refitter.set_named_weights("rows", np.int64([-1, 64]))
    assert not refitter.refit_cuda_engine()
    assert_runs(engine.create_execution_context(), weights(0))


def test_an_engine_without_the_flag_is_not_refittable():
    job = job_for()
    engine = job.build()
    assert not engine.refittable
    with pytest.raises(burnish.Error, match="flag REFIT"):
        trt.Refitter(engine, job.log)


def test_a_parsed_model_by_layer_and_role():
    job = job_for(Flag.REFIT)
    engine = job.build()
    refitter = trt.Refitter(engine, job.log)
    listed = list(zip(*refitter.get_all(), strict=True))
    assert listed == [("first", Role.KERNEL), *[(name, Role.CONSTANT) for name in FLOATS[1:]]]
    for (layer, role), name in zip(listed, FLOATS, strict=True):
        assert refitter.set_weights(layer, role, weights(1)[name])
    assert refitter.get_missing() == ([], [])
    assert refitter.refit_cuda_engine()
    assert_runs(engine.create_execution_context(), weights(1))


@pytest.mark.parametrize("flag", [Flag.REFIT, Flag.REFIT_INDIVIDUAL])
def test_a_network_made_by_hand(rng, flag):
    log = Log()
    builder = trt.Builder(log)
    net, config = builder.create_network(), builder.create_builder_config()
    kernel, bias, ones = np.zeros((2, 3), "f"), np.zeros(2, "f"), np.ones(2, "f")
    conv = net.add_convolution_nd(
        net.add_input("x", trt.float32, (1, 3, 1, 1)), 2, (1, 1), kernel, bias
    )
    scale = net.add_scale(conv.get_output(0), trt.ScaleMode.CHANNEL, scale=ones)
    conv.name, scale.name, scale.get_output(0).name = "conv", "scale", "y"
    net.mark_output(scale.get_output(0))
    assert net.set_weights_name(kernel, "taps")
    assert net.mark_weights_refittable("taps")
    config.clear_flag(Flag.TF32)
    config.set_flag(flag)
    engine = trt.Runtime(log).deserialize_cuda_engine(builder.build_serialized_network(net, config))

    refitter = trt.Refitter(engine, log)
    new, x = rng.standard_normal((2, 3), "f"), rng.standard_normal(3, "f")
    assert refitter.set_named_weights("taps", new)
    want = new @ x
    if flag == Flag.REFIT:
        assert set(refitter.get_all_weights()) == {"taps", "conv BIAS", "scale SCALE"}
        assert refitter.set_weights("conv", Role.BIAS, np.float32([1, 2]))
        assert refitter.set_weights("scale", Role.SCALE, np.float32([3, 4]))
        want = (want + np.float32([1, 2])) * [3, 4]
    else:
        assert refitter.get_all() == (["conv"], [Role.KERNEL])
        assert not refitter.set_named_weights("conv BIAS", bias)
    assert refitter.refit_cuda_engine()
    got = run(engine.create_execution_context(), {"x": x.reshape(1, 3, 1, 1)})["y"]
    np.testing.assert_allclose(got.ravel(), want, rtol=1e-5)


@pytest.mark.parametrize("way", ["file", "bytes", "proto"])
def test_a_stripped_plan_is_refitted_from_a_model(tmp_path, way):
    job = job_for(Flag.STRIP_PLAN)
    assert job.serialize().nbytes < job_for(Flag.REFIT).serialize().nbytes - 12000
    engine = job.build()
    context, refitter = engine.create_execution_context(), trt.Refitter(engine, job.log)
    assert refitter.get_missing_weights() == ["kernel", "dense"]
    assert engine.get_engine_stat(trt.EngineStat.STRIPPED_WEIGHTS_SIZE) == 4 * (216 + 3072)
    assert not refitter.refit_cuda_engine()

    parser, model, values = (
        trt.OnnxParserRefitter(refitter, job.log),
        network(weights(1)),
        weights(1),
    )
    if way == "file":
        onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
        assert parser.refit_from_file(str(tmp_path / "m.onnx"))
    elif way == "bytes":
        assert parser.refit_from_bytes(model.SerializeToString())
    else:
        onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
        assert parser.load_model_proto((tmp_path / "m.onnx").read_bytes())
        assert not parser.load_initializer("dense", values["dense"].ctypes.data, 4)
        assert parser.load_initializer("dense", values["dense"].ctypes.data, values["dense"].nbytes)
        assert parser.refit_model_proto()
    assert refitter.get_missing_weights() == []
    assert refitter.refit_cuda_engine()
    assert_runs(context, values)

    config = engine.create_serialization_config()
    config.set_flag(trt.SerializationFlag.EXCLUDE_WEIGHTS)
    assert engine.serialize_with_config(config).nbytes < engine.serialize().nbytes - 12000


def test_a_model_of_other_weights_sets_none():
    job = job_for(Flag.REFIT)
    engine = job.build()
    refitter = trt.Refitter(engine, job.log)
    parser = trt.OnnxParserRefitter(refitter, job.log)
    lacking = {name: value for name, value in weights(1).items() if name != "mean"}
    for values, message in [
        (weights(1) | {"other": np.zeros(3, "f")}, "'other', which the engine lacks"),
        (weights(1) | {"dense": weights(1)["dense"].T}, "'dense' differ"),
        (lacking, "lacks the engine's weights 'mean'"),
    ]:
        parser.clear_errors()
        assert not parser.refit_from_bytes(network(values).SerializeToString())
        assert parser.get_error(0).code() == trt.ErrorCode.REFIT_FAILED
        assert message in parser.get_error(0).desc()
    assert refitter.refit_cuda_engine()
    assert_runs(engine.create_execution_context(), weights(0))


def test_weights_that_an_exporter_merged_come_apart_and_together_again():
    merged = "g (float[2] x) => (float[2] y) { b = Identity(a)  s = Add(x, a)  y = Mul(s, b) }"
    apart = merged.replace("b = Identity(a)", "")
    job = job_for(Flag.REFIT, model=model_from_text(merged, {"a": np.float32([1, 1])}))
    engine = job.build()
    refitter = trt.Refitter(engine, job.log)
    parser = trt.OnnxParserRefitter(refitter, job.log)
    for graph, values, want in [
        (merged, {"a": [2, 2]}, 4),
        (apart, {"a": [3, 3], "b": [5, 5]}, 15),
        (merged, {"a": [7, 7]}, 49),
    ]:
        model = model_from_text(graph, {name: np.float32(each) for name, each in values.items()})
        assert parser.refit_from_bytes(model.SerializeToString())
        assert refitter.refit_cuda_engine()
        y = run(engine.create_execution_context(), {"x": np.zeros(2, "f")})["y"]
        assert y.tolist() == [want, want]


def test_int4_weights_are_packed():
    graph = "g (float[4] x) => (float[4] y) { d = DequantizeLinear(q, s)  y = Add(x, d) }"
    model = model_from_text(graph, {"q": np.zeros(4, ml_dtypes.int4), "s": np.float32(1)})
    job = job_for(Flag.REFIT, model=model)
    engine = job.build()
    refitter, packed = trt.Refitter(engine, job.log), np.uint8([0xF1, 0x78])
    assert refitter.set_named_weights("q", trt.Weights(trt.int4, packed.ctypes.data, 4))
    assert refitter.refit_cuda_engine()
    y = run(engine.create_execution_context(), {"x": np.zeros(4, "f")})["y"]
    assert y.tolist() == [1, -1, -8, 7]


def test_dynamic_ranges():
    model = model_from_text(
        "g (float[1,2] x) => (y) { y = MatMul(x, w) }", {"w": np.eye(2, dtype="f")}
    )
    job = job_for(Flag.REFIT, Flag.INT8, model=model)
    job.network.get_input(0).dynamic_range = (-1, 1)
    engine = job.build()
    context, refitter = engine.create_execution_context(), trt.Refitter(engine, job.log)
    feed = {"x": np.float32([[4, -4]])}
    np.testing.assert_allclose(run(context, feed)["y"], [[1, -1]], atol=0.01)
    assert refitter.get_tensors_with_dynamic_range() == ["x"]
    assert refitter.get_dynamic_range("x") == pytest.approx((-1, 1))
    assert not refitter.set_dynamic_range("w", (-1, 1))
    assert refitter.set_dynamic_range("x", (-4, 4))
    assert refitter.refit_cuda_engine()
    np.testing.assert_allclose(run(context, feed)["y"], [[4, -4]], atol=0.04)


@pytest.mark.skipif(not HAS_GPU, reason="a graph is captured on a GPU")
def test_a_captured_graph_gets_the_new_weights():
    torch = pytest.importorskip("torch")
    job = job_for(Flag.REFIT)
    engine = job.build()
    context, refitter = engine.create_execution_context(), trt.Refitter(engine, job.log)
    x, y = torch.as_tensor(X["x"]).cuda(), torch.zeros(2, 24).cuda()
    assert context.set_input_shape("x", x.shape)
    assert context.execute_v2([x.data_ptr(), y.data_ptr()])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assert context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
    for seed in (1, 2):
        values = weights(seed) | {"factor": weights(0)["factor"]}
        assert all(refitter.set_named_weights(name, values[name]) for name in FLOATS)
        assert refitter.refit_cuda_engine()
        graph.replay()
        want = run_onnxruntime(network(values), X)["y"]
        np.testing.assert_allclose(y.cpu(), want, atol=1e-4, rtol=1e-4)
        assert context.execute_v2([x.data_ptr(), y.data_ptr()])
        y.zero_()
    # A scalar is part of a kernel's code.
    assert refitter.set_named_weights("factor", weights(1)["factor"])
    assert not refitter.refit_cuda_engine()
    assert "other kernels than a CUDA graph" in job.log.text


def test_tensorrt_8_gives_int64_weights_as_int32_and_frees_them_after_the_refit():
    script = """
import numpy as np, burnish, burnish.tensorrt as trt
from support import model_from_text
from test_tensorrt_module import Log, run
model = model_from_text("g (float[3] x) => (y) { y = Gather(x, i) }", {"i": np.zeros(20, "q")})
log = Log()
engine = trt.Runtime(log).deserialize_cuda_engine(burnish.build(model).serialize())
refitter, order = trt.Refitter(engine, log), np.arange(20, dtype="i") % 3
assert refitter.set_weights("i", trt.WeightsRole.CONSTANT, order) and refitter.refit_cuda_engine()
want = order.tolist()
order[:] = 0
assert refitter.refit_cuda_engine()
assert run(engine.create_execution_context(), {"x": np.float32([0, 1, 2])})["y"].tolist() == want
"""
    surroundings = {"BURNISH_TENSORRT_API": "8", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | surroundings, check=True)
