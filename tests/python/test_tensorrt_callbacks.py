"""What a program gives burnish.tensorrt to call, and how long objects live."""

import ctypes
import gc
import io
import os
import signal
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

import burnish
import burnish.tensorrt as trt
import lookup_model
from support import assert_outputs_match, model_from_text
from test_tensorrt_module import CUDART, HAS_GPU, Allocator, Buffer, Job, Log, run

PRODUCTS = "g (float[8, 8] x) => (y) { a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w) }"
EYE = {"w": np.eye(8, dtype="f")}


class Monitor(trt.IProgressMonitor):
    def __init__(self, last_step=None):
        self.open, self.seen, self.last_step = {}, [], last_step

    def phase_start(self, phase_name, parent_phase, num_steps):
        assert phase_name not in self.open
        assert parent_phase in self.open if self.open else parent_phase is None
        self.open[phase_name] = num_steps

    def step_complete(self, phase_name, step):
        assert 0 <= step < self.open[phase_name]
        self.seen.append(phase_name)
        return len(self.seen) != self.last_step

    def phase_finish(self, phase_name):
        assert list(self.open)[-1] == phase_name
        del self.open[phase_name]


def test_a_monitor_sees_phases_that_nest_and_can_stop_the_build():
    job = Job(lookup_model.model())
    job.config.progress_monitor = monitor = Monitor()
    assert job.serialize()
    assert (monitor.seen[0], monitor.seen[-1], monitor.open) == ("Importing", "Building engine", {})
    for last_step in 1, 2, len(monitor.seen):
        job.config.progress_monitor = stopping = Monitor(last_step)
        assert job.serialize() is None
        assert (len(stopping.seen), stopping.open) == (last_step, {})
    assert "the progress monitor stopped the build" in job.log.text


def test_an_exception_in_a_calibrator_is_raised_and_writes_no_cache():
    class Calibrator(trt.IInt8MinMaxCalibrator):
        buffer, calls, cache = Buffer(np.ones((8, 8), "f")), 0, None

        def get_batch(self, names):
            self.calls += 1
            return [self.buffer.address] if self.calls == 1 else self.then()

        def write_calibration_cache(self, cache):
            self.cache = bytes(cache)

    job = Job(model_from_text(PRODUCTS, EYE))
    job.config.set_flag(trt.BuilderFlag.INT8)
    for then, failure in (
        (lambda: {}["next image"], KeyError),
        (lambda: [1, 2], burnish.Error),
        (lambda: "address", TypeError),
    ):
        job.config.int8_calibrator = calibrator = Calibrator()
        calibrator.then = then
        with pytest.raises(failure):
            job.serialize()
        assert calibrator.cache is None
    job.config.clear_flag(trt.BuilderFlag.INT8)
    assert job.serialize()


def test_an_exception_in_an_allocator_is_raised_and_the_context_lives_on():
    class Failing(Allocator):
        def reallocate_output(self, *arguments):
            raise MemoryError("the pool is empty")

    context = Job(model_from_text(PRODUCTS, EYE)).build().create_execution_context()
    x = Buffer(np.zeros((8, 8), "f"))
    context.set_tensor_address("x", x.address)
    context.set_output_allocator("y", Failing())
    assert isinstance(context.get_output_allocator("y"), Failing)
    with pytest.raises(MemoryError, match="the pool is empty"):
        context.execute_async_v3(0)
    assert not run(context, {"x": np.zeros((8, 8), "f")})["y"].any()


def test_a_recorder_hears_of_the_failures_of_what_is_made_later():
    class Recorder(trt.IErrorRecorder):
        def __init__(self):
            self.errors = []

        def report_error(self, val, desc):
            self.errors.append((val, desc))

    job = Job(lookup_model.model())
    runtime = trt.Runtime(job.log)
    runtime.error_recorder = Recorder()
    context = runtime.deserialize_cuda_engine(job.serialize()).create_execution_context()
    runtime.error_recorder = Recorder()
    assert not context.execute_async_v3(0)
    failure = trt.ErrorCodeTRT.FAILED_EXECUTION, "input 'x' has no shape"
    assert (context.error_recorder.errors, runtime.error_recorder.errors) == ([failure], [])
    assert failure[1] in job.log.text


def test_a_gpu_allocator_provides_a_contexts_memory():
    class Pool(trt.IGpuAllocator):
        def __init__(self):
            self.buffers = {}

        def allocate(self, size, alignment, flags):
            buffer = Buffer(np.full(size, 255, np.uint8))
            self.buffers[buffer.address] = buffer
            return buffer.address

        def deallocate(self, memory):
            return bool(self.buffers.pop(memory))

    job = Job(model_from_text(PRODUCTS, EYE))
    runtime = trt.Runtime(job.log)
    runtime.gpu_allocator = pool = Pool()
    engine = runtime.deserialize_cuda_engine(job.serialize())
    context = engine.create_execution_context()
    x = np.full((8, 8), 0.5, "f")
    np.testing.assert_allclose(run(context, {"x": x})["y"], np.tanh(x), rtol=1e-5)
    (arena,) = pool.buffers.values()
    assert (arena.read(engine.device_memory_size, np.uint8) != 255).any()
    del context
    assert pool.buffers == {}


def test_a_profiled_run_happens_once_even_where_its_output_is_its_input():
    class Profiler(trt.IProfiler):
        count = 0

        def report_layer_time(self, layer_name, ms):
            self.count += 1

    model = model_from_text("g (float[4] x) => (y) { y = Add(x, x) }")
    context = Job(model).build().create_execution_context()
    context.profiler = Profiler()
    both = Buffer(np.ones(4, "f"))
    assert context.execute_v2([both.address] * 2)
    assert (both.read(4, "f").tolist(), context.profiler.count) == ([2] * 4, 1)
    context.enqueue_emits_profile = False
    assert context.execute_async_v3(0)
    assert context.profiler.count == 1
    assert context.report_to_profiler()
    assert (both.read(4, "f").tolist(), context.profiler.count) == ([4] * 4, 2)


def test_an_engine_passes_through_streams_in_pieces():
    file = io.BytesIO()

    class Writer(trt.IStreamWriter):
        def write(self, data):
            return file.write(data[:100])

    class Reader(trt.IStreamReaderV2):
        def read(self, num_bytes, stream):
            return file.read(min(num_bytes, 77))

    job = Job(lookup_model.model())
    job.network.name = "lookup"
    assert job.builder.build_serialized_network_to_stream(job.network, job.config, Writer())
    plan = file.getvalue()
    file.write(b"what follows")
    file.seek(0)
    engine = trt.Runtime(job.log).deserialize_cuda_engine(Reader())
    assert file.read() == b"what follows"
    for damaged in (plan[:30], plan[:-1], plan[:50] + b"?" + plan[51:], b"?" + plan):
        file = io.BytesIO(damaged)
        assert trt.Runtime(job.log).deserialize_cuda_engine(Reader()) is None
    assert engine.name == "lookup"
    feed = lookup_model.inputs()
    assert_outputs_match(run(engine.create_execution_context(), feed), lookup_model.expected(feed))


def test_the_input_consumed_event_comes_after_the_run(gpu):
    """Fills keep the stream busy, so an event that was not recorded would be passed too soon."""
    count, size = 1 << 26, ctypes.c_size_t
    model = model_from_text(f"g (uint8[{count}] x) => (y) {{ y = Cast<to = 6>(x) }}")
    context = Job(model).build().create_execution_context()
    x, y = Buffer(np.zeros(count, np.uint8)), Buffer(np.zeros(count, np.int32))
    stream, event = ctypes.c_void_p(), ctypes.c_void_p()
    assert CUDART.cudaStreamCreateWithFlags(ctypes.byref(stream), 1) == 0
    assert CUDART.cudaEventCreate(ctypes.byref(event)) == 0
    assert context.set_tensor_address("x", x.address) and context.set_tensor_address("y", y.address)
    assert context.set_input_consumed_event(event.value)
    assert context.get_input_consumed_event() == event.value
    for value in 5, 6, 7:
        for _ in range(500):
            CUDART.cudaMemsetAsync(ctypes.c_void_p(x.address), value, size(count), stream)
        assert context.execute_async_v3(stream.value)
        assert CUDART.cudaEventSynchronize(event) == 0
        assert CUDART.cudaMemset(ctypes.c_void_p(x.address), 0, size(count)) == 0
        assert CUDART.cudaDeviceSynchronize() == 0
        assert (y.read(count, np.int32) == value).all()


def test_each_object_keeps_what_it_needs_alive():
    heard = []

    class Listener(trt.ILogger):
        def log(self, severity, msg):
            heard.append(msg)

    def context_alone():
        job = Job(lookup_model.model())
        job.add_profile("x", (1, 4), (2, 4), (4, 4))
        job.config.set_timing_cache(job.config.create_timing_cache(b""), False)
        engine = trt.Runtime(Listener()).deserialize_cuda_engine(job.serialize())
        return engine.create_execution_context()

    context = context_alone()
    gc.collect()
    strangers = [trt.Runtime(Log()) for _ in range(20)]
    assert not context.set_input_shape("x", (5, 4))
    assert "outside profile 0" in heard[-1]
    assert not any(runtime.logger.text for runtime in strangers)
    feed = lookup_model.inputs()
    assert_outputs_match(run(context, feed), lookup_model.expected(feed))


def test_an_allocator_that_holds_its_context_is_collected():
    allocator = Allocator()
    allocator.context = Job(lookup_model.model()).build().create_execution_context()
    allocator.context.set_output_allocator("y", allocator)
    engine = weakref.ref(allocator.context.engine)
    del allocator
    gc.collect()
    assert engine() is None


ENDLESS = """g (int64 trips, float[1] x) => (y) {
    y = Loop(trips, , x) <body = b (int64 i, bool go, float[1] a) => (bool on, float[1] c) {
        on = Identity(go)
        c = Sin(a) }> }"""


@pytest.mark.skipif(HAS_GPU, reason="it passes host addresses")
def test_a_signal_stops_a_run_while_other_threads_run_python():
    context = Job(model_from_text(ENDLESS)).build().create_execution_context()
    trips, x, y = np.array(2**60), np.ones(1, "f"), np.ones(1, "f")
    # Not SIGINT, which a shell's background jobs ignore.
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGALRM)).start()
            context.execute_v2([array.ctypes.data for array in (trips, x, y)])
    finally:
        signal.signal(signal.SIGALRM, previous)
    trips[...] = 1
    assert context.execute_v2([array.ctypes.data for array in (trips, x, y)])
    np.testing.assert_allclose(y, np.sin(x), rtol=1e-6)


def test_python_may_end_while_a_thread_builds_and_objects_live(lookup_path):
    script = """if True:
        import sys, threading, time
        import burnish.tensorrt as trt
        class Monitor(trt.IProgressMonitor):
            def step_complete(self, phase_name, step):
                started.set()
                time.sleep(0.001)
                return True
        log, started = trt.Logger(trt.Logger.ERROR), threading.Event()
        builder = trt.Builder(log)
        network, config = builder.create_network(), builder.create_builder_config()
        assert trt.OnnxParser(network, log).parse_from_file(sys.argv[1])
        context = builder.build_engine_with_config(network, config).create_execution_context()
        config.progress_monitor = Monitor()
        def work():
            while True:
                builder.build_serialized_network(network, config)
        threading.Thread(target=work, daemon=True).start()
        started.wait()"""
    command = [sys.executable, "-c", script, lookup_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(HAS_GPU, reason="it passes host addresses")
def test_a_run_that_python_ends_under_is_given_up_quietly(tmp_path):
    path = tmp_path / "endless.engine"
    path.write_bytes(Job(model_from_text(ENDLESS)).serialize())
    script = """if True:
        import sys, threading, time, numpy as np
        import burnish.tensorrt as trt
        runtime = trt.Runtime(trt.Logger(trt.Logger.ERROR))
        engine = runtime.deserialize_cuda_engine(open(sys.argv[1], "rb").read())
        arrays = np.array(2**60), np.ones(1, "f"), np.ones(1, "f")
        context = engine.create_execution_context()
        def work(context=context, arrays=arrays):
            context.execute_v2([array.ctypes.data for array in arrays])
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05)"""
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
