"""Arrays in and out, DLPack, threads, progress and logging."""

import gc
import logging
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest

import burnish
import lookup_model
from support import assert_outputs_match, model_from_nodes, model_from_text


@pytest.fixture
def engine(device):
    return burnish.build(lookup_model.model(), device=device, shapes=lookup_model.SHAPES)


class Foreign:
    """A tensor of some other framework: it offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def test_description(engine, device):
    assert engine.device == device
    assert engine.inputs[0] == burnish.TensorInfo("x", "f32", (-1, 4), (1, 4), (2, 4), (8, 4))
    assert engine.inputs[1].dtype == np.int64
    assert [(info.name, info.shape) for info in engine.outputs] == [
        ("y", (-1, 3)),
        ("rows", (-1, 3)),
    ]
    assert "x: f32[-1, 4]" in repr(engine)


def test_every_form_of_model(lookup_path):
    feed = lookup_model.inputs()
    for model in (lookup_path, str(lookup_path), lookup_path.read_bytes(), lookup_model.model()):
        outputs = burnish.build(model, device="cpu").run(feed)
        assert_outputs_match(outputs, lookup_model.expected(feed))


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda array: np.repeat(array, 2, axis=0)[::2],
        lambda array: array[::-1].copy()[::-1],
        lambda array: array.astype(array.dtype.newbyteorder(">")),
        misaligned,
        np.ndarray.tolist,
        Foreign,
        lambda array: Foreign(np.asfortranarray(array[::-1])[::-1]),
    ],
    ids=[
        "fortran",
        "strided",
        "reversed",
        "swapped",
        "misaligned",
        "list",
        "dlpack",
        "dlpack-view",
    ],
)
def test_inputs_in_any_layout(engine, disguise):
    feed = lookup_model.inputs(5)
    outputs = engine.run({name: disguise(values) for name, values in feed.items()})
    assert_outputs_match(outputs, lookup_model.expected(feed))


def test_scalars_and_empty_tensors(device):
    model = model_from_text("g (float[n] x, float s) => (y, t) { y = Mul(x, s) t = Neg(s) }")
    engine = burnish.build(model, device=device)
    for scale in (2, 2.0, np.float32(2), np.array(2, np.float32)):
        outputs = engine.run({"x": np.zeros(0, np.float32), "s": scale})
        assert_outputs_match(outputs, {"y": np.zeros(0, np.float32), "t": np.array(-2, np.float32)})


@pytest.mark.parametrize(
    "dtype",
    [np.float16, np.float64, np.int8, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4],
)
def test_element_types(device, dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [
        onnx.helper.make_node("Cast", ["x"], ["wide"], to=onnx.TensorProto.FLOAT),
        onnx.helper.make_node("Neg", ["wide"], ["negated"]),
        onnx.helper.make_node("Cast", ["negated"], ["y"], to=code),
    ]
    values = np.float32([-7, -1, 2, 5])
    model = model_from_nodes(nodes, {"x": (dtype, [4])}, ["wide", "y"])
    outputs = burnish.build(model, device=device).run({"x": values.astype(dtype)})
    assert_outputs_match(outputs, {"wide": values, "y": (-values).astype(dtype)})


def test_outputs_belong_to_the_caller(device):
    engine = burnish.build(lookup_model.model(), device=device)
    feeds = [lookup_model.inputs(count, seed=count) for count in (2, 2, 7, 1, 2, 2, 9)]
    results = [engine.run(feed) for feed in feeds]
    engine.run(feeds[0])["rows"][:] = -1
    results.append(engine.run(feeds[0]))
    del engine
    gc.collect()
    for feed, outputs in zip([*feeds, feeds[0]], results, strict=True):
        assert_outputs_match(outputs, lookup_model.expected(feed))


def test_dlpack_outputs_feed_another_run(device):
    model = model_from_text("g (float[3] x) => (float[3] y) { y = Add(x, x) }")
    engine = burnish.build(model, device=device)
    chain = [np.float32([1, 2, 3])]
    for _ in range(5):
        chain.append(engine.run_dlpack({"x": chain[-1]})["y"])
    assert chain[-1].__dlpack_device__() == ((2, device) if isinstance(device, int) else (1, 0))
    for step, tensor in enumerate(chain):
        assert engine.run({"x": tensor})["y"].tolist() == [2 ** (step + 1) * k for k in (1, 2, 3)]


def test_dlpack_outputs_are_not_copied_and_their_memory_is_reused():
    engine = burnish.build(lookup_model.model(), device="cpu")
    tensor = engine.run_dlpack(lookup_model.inputs())["y"]
    address = np.from_dlpack(tensor).ctypes.data
    assert np.from_dlpack(tensor).ctypes.data == address
    del tensor
    assert engine.run(lookup_model.inputs())["y"].ctypes.data == address


def test_dlpack_tensors_may_be_read_only_or_from_an_old_producer(engine):
    feed = lookup_model.inputs()
    old = Foreign(feed["ids"])
    old.__dlpack__ = lambda stream=None: feed["ids"].__dlpack__()
    feed["x"].flags.writeable = False
    outputs = engine.run({"x": Foreign(feed["x"]), "ids": old})
    assert outputs["y"].tolist() == lookup_model.expected(feed)["y"].tolist()


def test_managed_memory_belongs_to_any_gpu():
    tensor = Foreign(x := lookup_model.inputs()["x"])
    tensor.__dlpack__ = lambda **_: x.__dlpack__()
    tensor.__dlpack_device__ = lambda: (13, 0)
    assert burnish._tensors.to_input(tensor, "f32", 3, 1).shape() == [2, 4]


def test_gpu_tensor_is_refused_by_a_cpu_engine():
    tensor = Foreign(lookup_model.inputs()["x"])
    tensor.__dlpack_device__ = lambda: (2, 1)
    engine = burnish.build(lookup_model.model(), device="cpu")
    with pytest.raises(burnish.Error, match="on GPU 1, but the engine's device is 'cpu'"):
        engine.run({"x": tensor, "ids": [0, 1]})


def test_torch_tensors_still_being_computed(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    engine = burnish.build(lookup_model.model(), device=gpu)
    for seed, stream in enumerate([torch.cuda.default_stream(gpu), torch.cuda.Stream(gpu)] * 3):
        feed = lookup_model.inputs(4, seed)
        with torch.cuda.stream(stream):
            tensors = {name: torch.from_numpy(values).to(gpu) for name, values in feed.items()}
            late = torch.zeros_like(tensors["x"])
            torch.cuda._sleep(20_000_000)
            late += tensors["x"]
            y = torch.from_dlpack(engine.run_dlpack(tensors | {"x": late})["y"])
            assert y.is_cuda
            assert y.tolist() == lookup_model.expected(feed)["y"].tolist()
    with pytest.raises(burnish.Error, match="not contiguous"):
        engine.run(tensors | {"x": late.T})


def test_eight_threads_share_an_engine(engine):
    def work(seed):
        for turn in range(20):
            feed = lookup_model.inputs(1 + (seed + turn) % 8, seed)
            assert_outputs_match(engine.run(feed), lookup_model.expected(feed))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_threads_build_side_by_side(device, tmp_path):
    def work(seed):
        engine = burnish.build(lookup_model.model(), device=device, timing_cache=tmp_path / "cache")
        feed = lookup_model.inputs(3, seed)
        assert_outputs_match(engine.run(feed), lookup_model.expected(feed))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_other_threads_run_while_an_engine_does():
    weights = {"w": np.ones((64, 64), np.float32)}
    model = model_from_text("g (float[64,64] x) => (y) { y = MatMul(x, w) }", weights)
    engine = burnish.build(model, device="reference")
    may_run, has_run = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: may_run.wait() and has_run.set())
    other.start()
    interval = sys.getswitchinterval()
    # From here on, this thread loses the GIL only by giving it up.
    sys.setswitchinterval(1000)
    try:
        engine.run({"x": weights["w"]})
        may_run.set()
        assert any(engine.run({"x": weights["w"]}) and has_run.is_set() for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_profile_has_a_time_for_each_layer(engine):
    times = engine.profile(lookup_model.inputs())
    assert len(times) == len(engine.layers)
    assert min(times) > 0


def test_progress_is_reported_and_can_stop_a_build(planned_device):
    reports = []
    burnish.build(
        lookup_model.model(), device=planned_device, progress=lambda *r: reports.append(r)
    )
    assert reports[0] == ("Importing", 0, 1)
    assert reports[-1][1] == reports[-1][2]

    for phase in ("Importing", "Timing tactics"):

        def stop(now, *_, phase=phase):
            if now == phase:
                raise LookupError(now)

        with pytest.raises(LookupError, match=phase):
            burnish.build(lookup_model.model(), device=planned_device, progress=stop)


def test_a_signal_stops_an_endless_loop(device):
    graph = """
        g (float[2] x, bool go) => (y) {
            y = Loop("", go, x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
                d = Identity(c)
                w = Neg(v)
            }>
        }"""
    engine = burnish.build(model_from_text(graph), device=device)

    def stop(*_):
        raise TimeoutError

    previous = signal.signal(signal.SIGALRM, stop)
    try:
        with pytest.raises(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            engine.run({"x": [1, 2], "go": True})
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert engine.run({"x": [1, 2], "go": False})["y"].tolist() == [1, 2]


def test_messages_follow_the_loggers_level(caplog):
    burnish.build(lookup_model.model(), device="cpu", fp16=True)
    assert not caplog.records
    with caplog.at_level(logging.INFO, "burnish"):
        burnish.build(lookup_model.model(), device="cpu", fp16=True)
    assert ("burnish", logging.INFO, "the CPU back end computes in fp32") in caplog.record_tuples


def test_an_engines_logger_gets_its_messages_also_as_it_runs(caplog):
    graph = "g (float[2,3] x, int64[1] axes) => (float[n] y) { y = ReduceSum<keepdims=0>(x, axes) }"
    caplog.set_level(logging.INFO)
    built = burnish.build(
        model_from_text(graph), device="cpu", fp16=True, logger=logging.getLogger("a")
    )
    loaded = burnish.load(built.serialize(), device="cpu", logger=logging.getLogger("b"))
    assert {record.name for record in caplog.records} == {"a", "b"}
    for engine, name in ((built, "a"), (loaded, "b")):
        caplog.clear()
        engine.run({"x": np.ones((2, 3), np.float32), "axes": [1]})
        assert caplog.record_tuples == [(name, logging.INFO, "the CPU back end computes in fp32")]


def test_every_option_of_the_library_is_a_keyword_with_the_same_default():
    keywords = burnish.build.__kwdefaults__
    names = set(burnish._native.BuildOptions.names) - {"scales", "calibrating", "labels"}
    assert names <= keywords.keys()
    defaults = {name: keywords[name] for name in names if keywords[name] is not None}
    assert burnish._native.BuildOptions(**defaults).flags() == []
    with pytest.raises(TypeError, match="optimization_level has the wrong type"):
        burnish.build(lookup_model.model(), optimization_level="3")


def test_errors_cross_processes():
    error = pickle.loads(pickle.dumps(burnish.Error("cause", "remedy", "subject")))
    assert str(error) == "subject\n  cause:  cause\n  remedy: remedy"
