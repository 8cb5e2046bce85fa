"""burnish.tensorrt, on the GPU if there is one, and otherwise on the host-memory runtime."""

import ctypes
import gc
import io
import json
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import burnish
import burnish.tensorrt as trt
import lookup_model
from burnish import _as_tensorrt, _native
from support import assert_outputs_match, model_from_text, run_onnxruntime

HAS_GPU = isinstance(_native.current_device(), int)
CUDART = ctypes.CDLL(_as_tensorrt._runtime_links(HAS_GPU)["lib/libcudart.so"])
EITHER_WAY = 4


def copy(to, source, size):
    pointers = ctypes.c_void_p(to), ctypes.c_void_p(source)
    assert CUDART.cudaMemcpy(*pointers, ctypes.c_size_t(size), EITHER_WAY) == 0


class Buffer:
    def __init__(self, contents):
        array = np.ascontiguousarray(contents)
        pointer = ctypes.c_void_p()
        assert CUDART.cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(array.nbytes + 1)) == 0
        self.address = pointer.value
        copy(self.address, array.ctypes.data, array.nbytes)

    def read(self, shape, dtype):
        array = np.empty(shape, dtype)
        copy(array.ctypes.data, self.address, array.nbytes)
        return array

    def __del__(self):
        CUDART.cudaFree(ctypes.c_void_p(self.address))


class Log(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)
        self.text = ""

    def log(self, severity, msg):
        assert msg.startswith("[burnish] ")
        self.text += f"{severity.name} {msg}\n"


class Allocator(trt.IOutputAllocator):
    def __init__(self):
        self.buffers, self.shapes = {}, {}

    def reallocate_output(self, tensor_name, memory, size, alignment):
        self.buffers[tensor_name] = Buffer(np.zeros(size, np.uint8))
        return self.buffers[tensor_name].address

    def notify_shape(self, tensor_name, shape):
        self.shapes[tensor_name] = shape


class Job:
    """A parsed model, and a config for it."""

    def __init__(self, model, flags=0):
        self.log = Log()
        self.builder = trt.Builder(self.log)
        self.network = self.builder.create_network(flags)
        self.config = self.builder.create_builder_config()
        self.config.clear_flag(trt.BuilderFlag.TF32)
        assert trt.OnnxParser(self.network, self.log).parse(model.SerializeToString())

    def add_profile(self, name, *shapes):
        profile = self.builder.create_optimization_profile()
        profile.set_shape(name, *shapes)
        return self.config.add_optimization_profile(profile)

    def serialize(self):
        return self.builder.build_serialized_network(self.network, self.config)

    def build(self):
        with self.serialize() as plan, trt.Runtime(self.log) as runtime:
            return runtime.deserialize_cuda_engine(plan)


def run(context, feed):
    engine, allocator = context.engine, Allocator()
    held = {name: Buffer(value) for name, value in feed.items()}
    for name, value in feed.items():
        address = value.ctypes.data if engine.is_shape_inference_io(name) else held[name].address
        assert context.set_input_shape(name, value.shape)
        assert context.set_tensor_address(name, address)
    outputs = [name for name in engine if name not in feed]
    assert all(context.set_output_allocator(name, allocator) for name in outputs)
    assert context.execute_async_v3(stream_handle=0)
    types = {name: trt.nptype(engine.get_tensor_dtype(name)) for name in outputs}
    return {n: allocator.buffers[n].read(allocator.shapes[n], types[n]) for n in outputs}


def test_shapes_and_enums_act_as_clients_expect():
    shape = trt.Dims([-1, 3, 4])
    assert shape == (-1, 3, 4) == shape
    assert (shape[1:], (2,) + shape, str(shape)) == ((3, 4), (2, -1, 3, 4), "(-1, 3, 4)")  # noqa: RUF005
    shape[0] = 2
    assert (
        trt.volume(shape) * trt.float16.itemsize == np.empty(shape, trt.nptype(trt.float16)).nbytes
    )
    assert (int(trt.BuilderFlag.BF16), str(trt.int64)) == (17, "DataType.INT64")
    assert {trt.float16: "ours"}.get(1) is None
    assert trt.Logger.Severity.ERROR < trt.Logger.INFO


def test_a_shape_with_a_long_formula_is_known_before_the_run():
    nodes = " ".join(f"x{i + 1} = Slice(x{i}, start, end)" for i in range(20))
    bounds = {"start": np.array([-90]), "end": np.array([-1])}
    job = Job(model_from_text(f"g (float[n] x0) => (x20) {{ {nodes} }}", bounds))
    job.add_profile("x0", (1,), (50,), (200,))
    context = job.build().create_execution_context()
    for given, left in [(200, 70), (50, 30), (7, 0)]:
        assert context.set_input_shape("x0", (given,))
        assert context.get_tensor_shape("x20") == (left,)


def test_profiles_addresses_and_shapes():
    job = Job(lookup_model.model())
    assert job.add_profile("x", (1, 4), (2, 4), (4, 4)) == 0
    with pytest.raises(RuntimeError, match="min <= opt <= max"):
        job.add_profile("x", (9, 4), (8, 4), (8, 4))
    assert job.add_profile("x", (8, 4), (8, 4), (16, 4)) == 1
    engine = job.build()
    assert not hasattr(engine, "num_bindings")
    assert list(engine) == ["x", "ids", "y", "rows"]
    assert engine.get_tensor_profile_shape("ids", 1) == [(8,), (8,), (16,)]

    context, feed = engine.create_execution_context(), lookup_model.inputs(9)
    assert context.infer_shapes() == ["x", "ids"]
    assert context.get_tensor_shape("y") == (-1, 3)
    assert not context.set_input_shape("x", (9, 4))
    assert "outside profile 0" in job.log.text
    assert context.set_optimization_profile_async(1, 0)
    assert all(context.set_input_shape(name, value.shape) for name, value in feed.items())
    assert context.get_tensor_shape("y") == (9, 3)
    assert not context.execute_async_v3(0)
    assert "input 'x' has no address" in job.log.text

    buffers = [Buffer(array) for array in (*feed.values(), *np.zeros((2, 9, 3), np.float32))]
    assert context.execute_v2([buffer.address for buffer in buffers])
    np.testing.assert_array_equal(buffers[2].read((9, 3), "f"), lookup_model.expected(feed)["y"])
    bad_ids = Buffer(np.full(9, 99))
    assert not context.execute_v2([b.address for b in (buffers[0], bad_ids, *buffers[2:])])
    assert "'pick'" in job.log.text


def test_sizes_from_shape_tensors_and_from_data():
    model = model_from_text("""g (float[6] x, int64[2] size) => (float[a, b] y, int64[2, k] at) {
        y = Reshape(x, size)
        at = NonZero(y) }""")
    job = Job(model)
    assert [job.network.get_input(i).is_shape_tensor for i in range(2)] == [False, True]
    job.add_profile("size", (1, 1), (2, 3), (6, 6))
    context = job.build().create_execution_context()
    assert context.engine.get_tensor_profile_values(0, "size") == [[1, 1], [2, 3], [6, 6]]
    assert context.get_tensor_shape("y") == (-1, -1)
    for size, x in ((3, 2), [0, 1, 0, 2, 3, 0]), ((1, 6), [0] * 6):
        feed = {"x": np.array(x, np.float32), "size": np.array(size)}
        context.set_tensor_address("size", feed["size"].ctypes.data)
        assert context.get_tensor_shape("y") == size
        assert_outputs_match(run(context, feed), run_onnxruntime(model, feed))
        assert context.get_tensor_shape("at") == (2, np.count_nonzero(x))


def test_a_shape_tensor_may_be_in_either_memory_if_no_profile_names_it():
    model = model_from_text("""g (float[6] x, int32[2] size) => (float[a, b] y) {
        wide = Cast<to = 7>(size)
        y = Reshape(x, wide) }""")
    context = Job(model).build().create_execution_context()
    x, y, size = Buffer(np.arange(6, dtype="f")), Buffer(np.zeros(6, "f")), np.int32([3, 2])
    on_device = Buffer(size[::-1])
    for address, shape in (size.ctypes.data, (3, 2)), (on_device.address, (2, 3)):
        assert context.execute_v2([x.address, address, y.address])
        assert context.get_tensor_shape("y") == shape


def test_a_network_can_be_looked_into_and_altered():
    job = Job(lookup_model.model())
    network = job.network
    assert [layer.type.name for layer in network] == [
        *("MATRIX_MULTIPLY", "ACTIVATION", "GATHER", "ELEMENTWISE")
    ]
    rectified = network[1].get_output(0)
    assert (rectified.name, rectified.shape, rectified.dtype) == ("rectified", (-1, 3), trt.float32)
    network.unmark_output(network.get_output(0))
    network.mark_output(rectified)
    rectified.dtype = trt.float16
    network.get_input(0).shape = (2, 4)

    engine, feed = job.build(), lookup_model.inputs()
    assert engine.get_tensor_shape("x") == (2, 4)
    want = np.maximum(feed["x"] @ lookup_model.WEIGHT, 0).astype(np.float16)
    got = run(engine.create_execution_context(), feed)
    assert_outputs_match(got, {"rows": lookup_model.expected(feed)["rows"], "rectified": want})


def test_a_layers_output_type_applies_only_under_a_constraint():
    job = Job(model_from_text("g (float[1] x) => (float[1] y) { a = Abs(x) y = Neg(a) }"))
    job.network[0].set_output_type(0, trt.float16)
    feed = {"x": np.float32([2049])}
    assert run(job.build().create_execution_context(), feed)["y"] == -2049
    job.config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)
    assert run(job.build().create_execution_context(), feed)["y"] == -2048


def test_contexts_share_the_callers_memory(rng):
    weights = {name: rng.standard_normal((32, 32), np.float32) for name in "uv"}
    graph = "g (float[8, 32] x) => (y) { a = MatMul(x, u) b = Tanh(a) y = MatMul(b, v) }"
    model = model_from_text(graph, weights)
    job = Job(model)
    engine, feed = job.build(), {"x": rng.standard_normal((8, 32), np.float32)}
    poison = np.full(engine.device_memory_size, 255, np.uint8)
    context = engine.create_execution_context_without_device_memory()
    context.set_device_memory(Buffer(poison).address, 1)
    assert "but the engine needs" in job.log.text
    arenas = [Buffer(poison), Buffer(poison)]
    for used in 0, 0, 0, 1:
        copy(arenas[0].address, poison.ctypes.data, poison.size)
        context.device_memory = arenas[used].address
        assert_outputs_match(run(context, feed), run_onnxruntime(model, feed), rel_l2=1e-5)
        written = [(arena.read(poison.size, np.uint8) != 255).any() for arena in arenas]
        assert written == [used == 0, used == 1]


@pytest.mark.parametrize("has_stream", [False, True])
def test_a_run_keeps_its_place_in_a_stream_of_another_cuda_context(gpu, has_stream):
    """PyCUDA makes such a context. Long fills keep the stream busy, so that disorder would show."""
    driver, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_size_t
    own, stream, memory = (ctypes.c_void_p() for _ in range(3))
    count = 1 << 26
    assert driver.cuCtxCreate_v2(ctypes.byref(own), 0, gpu) == 0
    try:
        assert not has_stream or driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
        assert driver.cuMemAlloc_v2(ctypes.byref(memory), size(count * 8)) == 0
        x, y = memory.value, memory.value + count * 4
        model = model_from_text(f"g (int32[{count}] x) => (y) {{ y = Neg(x) }}")
        context = Job(model).build().create_execution_context()
        assert context.set_tensor_address("x", x) and context.set_tensor_address("y", y)
        last = ctypes.c_int32()
        for value in 100, 200, 300:
            for filling in range(value - 50, value + 1):
                assert driver.cuMemsetD32Async(memory, filling, size(count), stream) == 0
            assert context.execute_async_v3(stream.value or 0)
            end = ctypes.c_void_p(y + count * 4 - 4)
            assert driver.cuMemcpyDtoHAsync_v2(ctypes.byref(last), end, size(4), stream) == 0
            assert driver.cuStreamSynchronize(stream) == 0
            assert last.value == -value
    finally:
        driver.cuCtxDestroy_v2(own)


def test_int8_without_scales_gives_no_engine():
    graph = "g (float[2, 4] x) => (y) { y = MatMul(x, w) }"
    job = Job(model_from_text(graph, {"w": np.eye(4, dtype=np.float32)}))
    job.config.set_flag(trt.BuilderFlag.INT8)
    assert job.serialize() is None
    assert "INT8 has no scales" in job.log.text
    job.network.get_input(0).set_dynamic_range(-127, 127)
    got = run(job.build().create_execution_context(), {"x": np.full((2, 4), 1.25, "f")})
    np.testing.assert_allclose(got["y"], 1, rtol=1e-6)


def test_a_calibrator_keeps_in_float_what_int8_would_ruin():
    x = np.array([[1000, 1, 2, 3], [-1000, 3, 2, 1]], "f")

    class Calibrator(trt.IInt8EntropyCalibrator2):
        buffer = Buffer(x)
        batches = iter([[buffer.address]])

        def get_batch(self, names):
            return next(self.batches, None)

    weights = np.diag([1e-3, 1, 1, 1]).astype("f")
    job = Job(model_from_text("g (float[2, 4] x) => (y) { y = MatMul(x, w) }", {"w": weights}))
    job.config.set_flag(trt.BuilderFlag.INT8)
    job.config.int8_calibrator = Calibrator()
    got = run(job.build().create_execution_context(), {"x": x})
    np.testing.assert_allclose(got["y"], x @ weights, rtol=1e-6)
    assert "1 of 1 tensors stay in float: x" in job.log.text


def test_a_calibrator_is_fed_from_one_buffer_and_then_from_its_cache():
    class Calibrator(trt.IInt8MinMaxCalibrator):
        buffer, limits, cache = Buffer(np.zeros((2, 4), "f")), [1, 127 / 16, 2], None

        def get_batch(self, names):
            if not self.limits:
                return None
            batch = np.full((2, 4), self.limits.pop(), "f")
            copy(self.buffer.address, batch.ctypes.data, batch.nbytes)
            return [self.buffer.address]

        def read_calibration_cache(self):
            return self.cache

        def write_calibration_cache(self, cache):
            self.cache = cache.tobytes()

    graph = "g (float[2, 4] x) => (y) { y = MatMul(x, w) }"
    job = Job(model_from_text(graph, {"w": np.eye(4, dtype=np.float32)}))
    job.config.set_flag(trt.BuilderFlag.INT8)
    job.config.int8_calibrator = Calibrator()
    for _ in range(2):
        got = run(job.build().create_execution_context(), {"x": np.full((2, 4), 1.01, "f")})
        np.testing.assert_allclose(got["y"], 1, rtol=1e-6)
    assert job.config.int8_calibrator.cache == b"TRT-101600-MinMaxCalibration\nx: 3d800000\n"


def test_timing_caches_fill_and_combine():
    job = Job(lookup_model.model())
    cache = job.config.create_timing_cache(b"a cache of TensorRT's")
    assert "WARNING [burnish] the timing cache is damaged, or is not burnish's" in job.log.text
    empty = cache.serialize()
    assert job.config.set_timing_cache(cache, ignore_mismatch=False)
    job.serialize()
    full = job.config.get_timing_cache().serialize()
    assert len(full) > len(empty)
    other = job.config.create_timing_cache(b"")
    assert other.combine(job.config.create_timing_cache(full), ignore_mismatch=True)
    assert other.serialize() == full


def test_the_inspector_and_the_profiler_name_the_same_layers():
    class Profiler(trt.IProfiler):
        times = {}  # noqa: RUF012

        def report_layer_time(self, layer_name, ms):
            self.times[layer_name] = ms

    engine = Job(lookup_model.model()).build()
    inspector, as_json = engine.create_engine_inspector(), trt.LayerInformationFormat.JSON
    layers = [
        json.loads(inspector.get_layer_information(i, as_json)) for i in range(engine.num_layers)
    ]
    assert json.loads(inspector.get_engine_information(as_json))["Layers"] == layers
    context = engine.create_execution_context()
    context.profiler = Profiler()
    run(context, lookup_model.inputs())
    assert set(context.profiler.times) == {layer["Name"] for layer in layers}
    assert any("project" in name for name in context.profiler.times)


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (lambda job: job.config.set_flag(trt.BuilderFlag.WEIGHT_STREAMING), "weight streaming"),
        (lambda job: setattr(job.config, "default_device_type", trt.DeviceType.DLA), "DLA"),
        (lambda job: job.config.set_flag(trt.BuilderFlag.FP16), "strongly typed"),
        (lambda job: setattr(job.network.get_input(0), "allowed_formats", 512), "DLA"),
        (lambda job: job.add_profile("x", *[(1, 5)] * 3), "fixes axis 1"),
    ],
)
def test_a_build_that_cannot_be_done_gives_none_and_the_reason(alter, message):
    job = Job(lookup_model.model(), 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    alter(job)
    assert job.serialize() is None
    assert message in job.log.text.partition("ERROR")[2]


def test_parsing_reports_faults_and_keeps_external_data(tmp_path):
    log = Log()
    builder = trt.Builder(log)
    network = builder.create_network()
    parser = trt.OnnxParser(network, log)
    unknown = model_from_text("g (float[1] x) => (float[1] y) { y = Frobnicate(x) }")
    assert not parser.parse(unknown.SerializeToString())
    assert not parser.parse_from_file(tmp_path / "m.onnx")
    assert parser.num_errors == 2
    assert "Frobnicate" in str(parser.get_error(0))

    onnx.save(
        lookup_model.model(), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0
    )
    assert parser.parse_from_file(str(tmp_path / "m.onnx"))
    for file in tmp_path.iterdir():
        file.unlink()
    plan = builder.build_serialized_network(network, builder.create_builder_config())
    feed = lookup_model.inputs()
    assert_outputs_match(burnish.load(plan, device="cpu").run(feed), lookup_model.expected(feed))


def test_loading_from_a_reader_and_refusing_a_foreign_plan():
    class Reader(trt.IStreamReader):
        def __init__(self, contents):
            self.read = io.BytesIO(contents).read

    job = Job(lookup_model.model())
    runtime = trt.Runtime(job.log)
    assert runtime.deserialize_cuda_engine(Reader(job.serialize())).num_io_tensors == 4
    assert runtime.deserialize_cuda_engine(b"ftrt" + bytes(64)) is None
    assert "TensorRT plan" in job.log.text
    assert runtime.deserialize_cuda_engine(b"") is None


def test_two_builds_at_once_each_speak_to_their_own_logger():
    both = threading.Barrier(2, timeout=60)

    def build(_):
        job = Job(model_from_text("g (float[4] x) => (y) { y = Relu(x) }"))
        job.config.set_flag(trt.BuilderFlag.INT8)
        job.network.get_input(0).dynamic_range = (-1, 1)
        record = job.log.log

        def log(severity, msg):
            record(severity, msg)
            if "finds no Conv" in msg:
                both.wait()

        job.log.log = log
        assert job.serialize()
        return job.log.text

    with ThreadPoolExecutor(2) as pool:
        texts = list(pool.map(build, range(2)))
    assert not both.broken
    for text in texts:
        assert text.count("finds no Conv") == text.count("the arena takes") == 1


def test_a_logger_that_holds_its_engine_is_collected():
    job = Job(lookup_model.model())
    job.log.engine = job.build()
    engine = weakref.ref(job.log.engine)
    del job
    gc.collect()
    assert engine() is None
