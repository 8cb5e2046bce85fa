"""A program that knows only TensorRT 8.6's Python calls. test_as_tensorrt.py runs it."""

import importlib.metadata
import subprocess
from pathlib import Path

import numpy as np
import onnx
import tensorrt as trt

import lookup_model
from support import model_from_text
from test_tensorrt_module import Buffer, Job, Log


def bindings_of_two_profiles():
    job = Job(lookup_model.model(), 1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
    job.config.max_workspace_size = 1 << 20
    job.config.set_flag(trt.BuilderFlag.STRICT_TYPES)
    job.add_profile("x", (1, 4), (2, 4), (4, 4))
    job.add_profile("x", (8, 4), (8, 4), (16, 4))
    engine = job.builder.build_engine(job.network, job.config)
    assert (engine.num_bindings, engine.max_batch_size) == (8, 1)
    assert list(engine)[3:5] == ["rows", "x [profile 1]"]
    assert (engine["ids [profile 1]"], engine.get_binding_index("z")) == (5, -1)
    assert [engine.binding_is_input(key) for key in (5, 6, "x")] == [True, False, True]
    assert engine.get_binding_dtype("ids") == trt.int32
    assert engine.get_profile_shape(1, 4) == [(8, 4), (8, 4), (16, 4)]

    context, feed = engine.create_execution_context(), lookup_model.inputs(9)
    context.active_optimization_profile = 1
    assert context.set_binding_shape(4, (9, 4)) and context.set_binding_shape(5, (9,))
    assert context.all_binding_shapes_specified and context.get_binding_shape(6) == (9, 3)
    arrays = feed["x"], np.int32(feed["ids"]), *np.zeros((2, 9, 3), "f")
    buffers = list(map(Buffer, arrays))
    assert context.execute_async_v2([0] * 4 + [each.address for each in buffers], 0)
    np.testing.assert_array_equal(buffers[2].read((9, 3), "f"), lookup_model.expected(feed)["y"])


def values_of_a_shape_binding():
    job = Job(model_from_text("g (float[6] x, int64[2] size) => (y) { y = Reshape(x, size) }"), 1)
    profile = job.builder.create_optimization_profile()
    profile.set_shape_input("size", (1, 1), (2, 3), (6, 6))
    job.config.add_optimization_profile(profile)
    engine = job.build()
    assert engine.is_shape_binding(1) and engine.get_profile_shape_input(0, 1)[1] == [2, 3]
    context = engine.create_execution_context()
    assert context.set_shape_input(1, (3, 2)) and context.get_shape(1) == [3, 2]
    assert context.get_binding_shape(2) == (3, 2)
    x, y = Buffer(np.arange(6, dtype="f")), Buffer(np.zeros(6, "f"))
    assert context.execute_v2([x.address, 0, y.address])
    assert y.read(6, "f").tolist() == list(range(6))


def an_implicit_batch():
    class Calibrator(trt.IInt8MinMaxCalibrator):
        buffer = Buffer(np.float32([1] * 11 + [127 / 16]))
        batches = iter([[buffer.address]])

        def get_batch_size(self):
            return 6

        def get_batch(self, names):
            return next(self.batches, None)

        def write_calibration_cache(self, cache):
            self.cache = bytes(cache)

    log = Log()
    builder = trt.Builder(log)
    builder.max_batch_size = 4
    network, config = builder.create_network(), builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    x = network.add_input("x", trt.float32, (2, 1, 1))
    kernel = np.float32([[1, 0], [0, 1], [1, 1]])
    y = network.add_convolution_nd(x, 3, (1, 1), kernel, trt.Weights()).get_output(0)
    network.mark_output(y)
    plan = builder.build_serialized_network(network, config)
    engine = trt.Runtime(log).deserialize_cuda_engine(plan)
    assert engine.has_implicit_batch_dimension and engine.max_batch_size == 4
    assert [engine.get_binding_shape(name) for name in engine] == [(2, 1, 1), (3, 1, 1)]

    context, rows = engine.create_execution_context(), np.arange(8, dtype="f").reshape(4, 2)
    for batch in 4, 1, 3:
        given, got = Buffer(rows), Buffer(np.full((4, 3), -1, "f"))
        assert context.execute_async(batch, [given.address, got.address], 0)
        want = np.where(np.arange(4)[:, None] < batch, rows @ kernel.T, -1)
        np.testing.assert_array_equal(got.read((4, 3), "f"), want)
    assert context.get_binding_shape(1) == (3, 1, 1)
    assert not context.execute(5, [given.address, got.address])
    assert "the engine takes from 1 to 4" in log.text
    assert not context.execute_v2([given.address, got.address])

    config.set_flag(trt.BuilderFlag.INT8)
    config.int8_calibrator = Calibrator()
    assert builder.build_engine(network, config).max_batch_size == 4
    assert b"x: 3d800000" in config.int8_calibrator.cache


def engines_of_the_tool():
    onnx.save(lookup_model.model(), "lookup.onnx")
    build = "trtexec --onnx=lookup.onnx --saveEngine=lookup.engine --skipInference"
    log = Log()
    subprocess.run(build.split(), check=True)
    engine = trt.Runtime(log).deserialize_cuda_engine(Path("lookup.engine").read_bytes())
    assert [engine.get_binding_dtype(name) for name in ("x", "ids")] == [trt.float32, trt.int32]
    subprocess.run(f"burnish as-tensorrt -- {build}".split(), check=True)
    assert trt.Runtime(log).deserialize_cuda_engine(Path("lookup.engine").read_bytes()) is None
    assert "'ids' is int64, which TensorRT 8 lacks" in log.text


assert trt.__version__ == importlib.metadata.version("tensorrt") == "8.6.1"
bindings_of_two_profiles()
values_of_a_shape_binding()
an_implicit_batch()
engines_of_the_tool()
print("all checks hold")
