"""burnish as an execution provider of onnxruntime."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import burnish
import lookup_model
from provider_support import open_session, profiling, run_session, what_ran
from support import assert_outputs_match, model_from_text, run_onnxruntime, run_tool

PROFILE = {"min_shapes": "x:1x4,ids:1", "opt_shapes": "x:2x4,ids:2", "max_shapes": "x:8x4,ids:8"}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BURNISH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/engines"


def check_lookup(session, *counts):
    for count in counts:
        feed = lookup_model.inputs(count, seed=count)
        assert_outputs_match(run_session(session, feed), lookup_model.expected(feed))


def check(model, device, folder, feeds, **options):
    """Compares with onnxruntime's own provider, and returns what ran for the first feed."""
    session = open_session(model, device, profiling(folder), **options)
    ran = None
    for feed in feeds:
        assert_outputs_match(run_session(session, feed), run_onnxruntime(model, feed))
        ran = ran or what_ran(session)
    return ran


def with_microsoft(model):
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def test_one_engine_serves_every_size(planned_device, tmp_path, capfd):
    session = open_session(lookup_model.model(), planned_device, profiling(tmp_path))
    assert session.get_providers()[0] == "BurnishExecutionProvider"
    check_lookup(session, 3)
    assert what_ran(session) == ["burnish"]
    check_lookup(session, 1, 700, 0, 3)
    assert capfd.readouterr().err == ""


def test_an_operator_that_only_onnxruntime_has_is_left_to_it(planned_device, tmp_path, rng, capfd):
    graph = """g (int32[n, 3] x) => (double[n, 3] y) {
        squared = Mul(x, x)
        [hash] hashed = com.microsoft.MurmurHash3<positive = 0>(squared)
        mixed = BitwiseXor(hashed, squared)
        y = Cast<to = 11>(mixed)
    }"""
    model = with_microsoft(model_from_text(graph))
    feeds = [{"x": rng.integers(0, 99, (n, 3), np.int32)} for n in (2, 5)]
    assert check(model, planned_device, tmp_path, feeds) == ["burnish", "MurmurHash3", "burnish"]
    assert capfd.readouterr().err.count("MurmurHash3 'hash': burnish has no MurmurHash3") == 1
    with pytest.raises(Exception, match=r"(?s)MurmurHash3 'hash'.*whole_graph"):
        run_session(open_session(model, planned_device, whole_graph=True), feeds[0])


def test_work_on_weights_stays_with_its_reader(planned_device, tmp_path):
    graph = """g (float[2] x) => (float[2] y) {
        weight = DequantizeLinear(codes, step)
        same = com.microsoft.SampleOp(x)
        y = Mul(same, weight)
    }"""
    weights = {"codes": np.int8([2, 6]), "step": np.float32(0.5)}
    model = with_microsoft(model_from_text(graph, weights))
    feeds = [{"x": np.float32([1, 2])}]
    assert check(model, planned_device, tmp_path, feeds) == ["SampleOp", "burnish"]


def test_a_node_that_cannot_be_imported_is_left(planned_device, tmp_path, capfd):
    graph = """g (float[n] x) => (float[n] y) {
        a = Floor(x)
        [spell] words = Cast<to = 8>(a)
        [read] numbers = Cast<to = 1>(words)
        y = Neg(numbers)
    }"""
    feeds = [{"x": np.float32([1.5, -2.5])}]
    ran = check(model_from_text(graph), planned_device, tmp_path, feeds)
    assert ran == ["burnish", "Cast", "Cast", "burnish"]
    assert "Cast 'spell' and 1 more: the element type string" in capfd.readouterr().err


def test_sequences_are_used_inside_but_not_exchanged(planned_device, tmp_path):
    graph = """g (float[2] x) => (float[4] y, seq(float[2]) kept) {
        a = Exp(x)
        pair = SequenceConstruct(x, a)
        y = ConcatFromSequence<axis = 0>(pair)
        kept = SequenceConstruct(a)
    }"""
    session = open_session(model_from_text(graph), planned_device, profiling(tmp_path))
    x = np.float32([1, 2])
    y, (kept,) = session.run(None, {"x": x})
    np.testing.assert_allclose(y, [*x, *np.exp(x)], 1e-6)
    np.testing.assert_allclose(kept, np.exp(x), 1e-6)
    assert what_ran(session) == ["burnish", "SequenceConstruct"]


LOOP = """g (float[n, 3, 3] x, int64 turns) => (float[n, 3, 3] y) {
    start = Tanh(x)
    y = Loop(turns, , start) <body = body (int64 i, bool go, float[n, 3, 3] state)
            => (bool again, float[n, 3, 3] next) <float[3] inner = {1, 2, 3}> {
        again = Identity(go)
        product = Mul(state, inner)
        sum = Add(product, outer)
        made = OPERATOR(sum)
        next = Add(made, x)
    }>
}"""


@pytest.mark.parametrize("operator", ["Sin", "com.microsoft.SampleOp"])
def test_a_loop_is_taken_whole_or_else_in_parts(planned_device, tmp_path, rng, operator):
    outer = {"outer": 30 * np.eye(3, dtype=np.float32)}
    model = with_microsoft(model_from_text(LOOP.replace("OPERATOR", operator), outer))
    feeds = [
        {"x": rng.standard_normal((n, 3, 3), np.float32), "turns": np.array(n)} for n in (1, 3)
    ]
    ran = check(model, planned_device, tmp_path, feeds)
    parts = ["burnish", "burnish", "SampleOp", "burnish", "Loop"]
    if onnxruntime.__version__.startswith("1.23."):
        parts = ["burnish", "Identity", "Mul", "Add", "SampleOp", "Add", "Loop"]
    assert sorted(ran) == sorted(["burnish"] if operator == "Sin" else parts)


def test_sizes_from_data_and_ranks_from_the_run(planned_device, tmp_path):
    model = model_from_text("g (float[] x) => (y, z) { y = NonZero(x) z = Neg(x) }")
    feeds = [{"x": np.float32(x)} for x in ([[1, 0], [2, 3]], [0, 0, 0], [[0, 4, 5]], [6])]
    assert check(model, planned_device, tmp_path, feeds) == ["burnish"]


def test_an_initializer_can_be_overridden(planned_device):
    graph = "g (float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }"
    session = open_session(model_from_text(graph, {"w": np.float32([2, 3])}), planned_device)
    x = np.float32([1, 10])
    assert session.run(None, {"x": x})[0].tolist() == [2, 30]
    assert session.run(None, {"x": x, "w": x})[0].tolist() == [1, 100]


def test_external_weights(planned_device, tmp_path, rng):
    weight = rng.standard_normal((64, 64), np.float32)
    model = model_from_text("g (float[n, 64] x) => (y) { y = MatMul(x, w) }", {"w": weight})
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    session = open_session(tmp_path / "m.onnx", planned_device, whole_graph=True)
    x = rng.standard_normal((3, 64), np.float32)
    np.testing.assert_allclose(session.run(None, {"x": x})[0], x @ weight, atol=1e-4)


def test_an_error_is_raised_and_the_session_goes_on(planned_device):
    session = open_session(lookup_model.model(), planned_device)
    with pytest.raises(Exception, match=r"(?s)pick.*out of range"):
        session.run(None, lookup_model.inputs() | {"ids": np.int64([0, 99])})
    check_lookup(session, 2)
    assert session.get_providers()[0] == "BurnishExecutionProvider"


def test_profiles_bound_the_shapes(planned_device):
    second = {"min_shapes": "20", "opt_shapes": "20", "max_shapes": "30"}
    both = {key: f"{PROFILE[key]},x:{size}x4,ids:{size}" for key, size in second.items()}
    session = open_session(lookup_model.model(), planned_device, **both)
    check_lookup(session, 1, 25, 8)
    with pytest.raises(Exception, match="outside the engine's profile"):
        check_lookup(session, 9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fp61": 1}, "no option 'fp61'"),
        ({"fp16": "yes"}, "neither true nor false"),
        ({"optimization_level": 6}, "from 0 to 5"),
        ({"min_shapes": "x:1x4"}, "shapes of 'x' do not match"),
        (PROFILE | {"max_shapes": "x:8x5,ids:8"}, "fixes axis 1"),
        ({"device_id": 99}, "no device '99'"),
    ],
)
def test_a_bad_option_is_an_error(options, message):
    with pytest.raises(Exception, match=message):
        open_session(lookup_model.model(), "cpu", **options)


def test_excluded_operators(planned_device, tmp_path):
    feeds = [lookup_model.inputs()]
    ran = check(lookup_model.model(), planned_device, tmp_path, feeds, exclude="Relu, Tanh")
    assert ran == ["burnish", "Relu", "burnish"]


def test_threads_share_a_session_and_sessions_their_options(planned_device):
    shared = onnxruntime.SessionOptions()
    sessions = [open_session(lookup_model.model(), planned_device, shared) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: check_lookup(sessions[n % 2], n, n + 1), range(1, 40)))


def test_the_cache_knows_graphs_and_not_weights(planned_device, cache, monkeypatch):
    def run(weight):
        model = model_from_text("g (float[1, 2] x) => (y) { y = MatMul(x, w) }", {"w": weight})
        x = np.float32([[1, 2]])
        assert (open_session(model, planned_device).run(None, {"x": x})[0] == x @ weight).all()

    run(np.ones((2, 3), np.float32))
    run(np.full((2, 3), 2, np.float32))
    (first,) = cache.iterdir()
    (cache / "notes.txt").write_text("not ours")
    monkeypatch.setenv("BURNISH_ENGINE_CACHE_BYTES", str(first.stat().st_size * 3 // 2))
    run(np.ones((2, 4), np.float32))
    assert not first.exists()
    assert sorted(path.suffix for path in cache.iterdir()) == [".burnish-cache", ".txt"]


def test_io_binding(planned_device):
    session = open_session(lookup_model.model(), planned_device)
    place = ("cpu", 0) if planned_device == "cpu" else ("cuda", planned_device)
    feed = lookup_model.inputs(3)
    binding = session.io_binding()
    binding.bind_cpu_input("ids", feed["ids"])
    binding.bind_cpu_input("x", feed["x"])
    binding.bind_output("y", *place)
    binding.bind_output("rows")
    session.run_with_iobinding(binding)
    y, rows = binding.get_outputs()
    assert y.device_name() == place[0]
    np.testing.assert_array_equal(rows.numpy(), lookup_model.expected(feed)["rows"])

    # What stayed on the device is read there, and written over, by its address alone.
    negation = model_from_text("g (float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }")
    second = open_session(negation, planned_device)
    again = second.io_binding()
    again.bind_input("x", *place, np.float32, y.shape(), y.data_ptr())
    again.bind_output("y", *place, np.float32, y.shape(), y.data_ptr())
    second.run_with_iobinding(again)
    expected = lookup_model.expected(feed)["y"]
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], -expected)


def test_synchronize_inputs_waits_for_every_stream(gpu):
    torch = pytest.importorskip("torch")
    session = open_session(model_from_text("g (float[3] x) => (float[3] y) { y = Neg(x) }"), gpu)
    binding, x = session.io_binding(), torch.zeros(3, device=gpu)
    binding.bind_input("x", "cuda", gpu, np.float32, [3], x.data_ptr())
    binding.bind_output("y")
    x.add_(0).cpu()
    session.run_with_iobinding(binding)
    with torch.cuda.stream(torch.cuda.Stream(gpu)):
        torch.cuda._sleep(10**8)
        x.add_(2)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == [-2] * 3


UNCHANGED_PROGRAM = """if True:
    import sys
    import numpy as np
    import onnxruntime as ort

    TENSORRT = "TensorrtExecutionProvider"
    assert ort.get_available_providers()[0] == TENSORRT
    options = {
        "device_id": 0,
        "trt_fp16_enable": True,
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": "trt",
        "trt_timing_cache_enable": True,
        "trt_builder_optimization_level": 2,
        "trt_profile_min_shapes": "x:1x4,ids:1",
        "trt_profile_opt_shapes": "x:2x4,ids:2",
        "trt_profile_max_shapes": "x:8x4,ids:8",
    }
    providers = [(TENSORRT, options), "CUDAExecutionProvider", "CPUExecutionProvider"]
    session = ort.InferenceSession(sys.argv[1], providers=providers)
    assert session.get_providers()[0] == TENSORRT
    assert session.get_provider_options()[TENSORRT]["trt_fp16_enable"] == "True"

    def attempt(work):
        try:
            print(work())
        except Exception as error:
            print("refused:", str(error).replace("\\n", " "))

    def rows(count):
        return session.run(["rows"], {"x": np.ones((count, 4), "f"), "ids": np.arange(count) % 5})

    attempt(lambda: rows(2)[0].tolist())
    attempt(lambda: rows(9))
    for bad in {"trt_dla_enable": True}, {"trt_fp61_enable": True}:
        attempt(lambda: ort.InferenceSession(sys.argv[1], None, [TENSORRT], [bad]))
    session.set_providers(["CPUExecutionProvider"])
    attempt(lambda: (session.get_providers(), len(rows(9)[0])))
    print("hidden:", sys.modules["sitecustomize"].MARK)
"""


def test_a_program_that_asks_for_tensorrt(lookup_path, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("MARK = 'still runs'")
    paths = [str(tmp_path), *filter(os.path.isabs, sys.path)]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
    monkeypatch.setenv("BURNISH_PYTHON", sys.executable)
    command = sys.executable, "-c", UNCHANGED_PROGRAM, lookup_path
    lines = run_tool("as-tensorrt", "--", *command, cwd=tmp_path).stdout.splitlines()
    expected = ["[[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]]", "outside the engine's profile", "DLA"]
    expected += ["trt_fp61_enable", "(['CPUExecutionProvider'], 9)", "hidden: still runs"]
    assert len(lines) == len(expected), lines
    assert all(want in line for want, line in zip(expected, lines, strict=True)), lines
    assert len(list((tmp_path / "trt").iterdir())) == 1


def test_a_program_that_chooses_its_own_providers(lookup_path, tmp_path):
    name = burnish.onnxruntime.register(always=True, whole_graph=True)
    try:
        session = onnxruntime.InferenceSession(
            lookup_path, profiling(tmp_path), ["CPUExecutionProvider"]
        )
    finally:
        burnish.onnxruntime.register()
    check_lookup(session, 2)
    assert what_ran(session) == ["burnish"]
    assert name not in onnxruntime.InferenceSession(lookup_path).get_providers()
