"""A refitted engine must be what a build with the same weights would give."""

import json
import logging
import struct
import threading

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import burnish
from support import assert_outputs_match, model_from_text, run_onnxruntime, run_tool

ONCE = ["--warmUp=0", "--duration=0", "--iterations=1"]
NETWORK = """g (float[n,3,6,6] x) => (float[n,24] y) {
    c = Conv(x, kernel)
    b = BatchNormalization(c, gain, shift, mean, variance)
    r = Relu(b)
    f = Reshape(r, rows)
    m = MatMul(f, dense)
    y = Mul(m, factor)
}"""
X = {"x": np.random.default_rng(9).standard_normal((2, 3, 6, 6)).astype("f")}


def weights(seed):
    rng = np.random.default_rng(seed)
    shapes = {"kernel": (8, 3, 3, 3), "gain": 8, "shift": 8, "mean": 8, "dense": (128, 24)}
    drawn = {name: rng.standard_normal(shape).astype("f") / 4 for name, shape in shapes.items()}
    positive = {"variance": rng.uniform(1, 2, 8), "factor": np.array(rng.uniform(1, 2))}
    return drawn | {k: v.astype("f") for k, v in positive.items()} | {"rows": np.int64([0, 128])}


def network(values):
    return model_from_text(NETWORK, values)


def build(device, values=None, **options):
    shapes = {"x": ((1, 3, 6, 6), (2, 3, 6, 6), (4, 3, 6, 6))}
    model = network(values or weights(0))
    return burnish.build(model, device=device, shapes=shapes, tf32=False, **options)


def assert_computes(engine, values):
    assert_outputs_match(engine.run(X), run_onnxruntime(network(values), X), atol=1e-4)


def save_safetensors(path, values):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, value in values.items():
        kind = {"float32": "F32", "int64": "I64"}[value.dtype.name]
        offsets = [len(data), len(data) + value.nbytes]
        header[name] = {"dtype": kind, "shape": value.shape, "data_offsets": offsets}
        data += value.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def test_a_refit_gives_the_answers_of_a_build_and_times_nothing(flow_device, caplog):
    logger = logging.getLogger("refit")
    with caplog.at_level(logging.DEBUG, "refit"):
        engine = build(flow_device, logger=logger)
        layers = engine.layers
        assert_computes(engine, weights(0))
        caplog.clear()
        engine.refit(weights(1))
    assert "timed" not in caplog.text
    assert engine.layers == layers
    assert_computes(engine, weights(1))
    assert_outputs_match(engine.run(X), build(flow_device, weights(1)).run(X))


def test_weights_that_are_left_out_stay_and_those_given_are_copied(device):
    engine = build(device)
    engine.refit({"mean": weights(1)["mean"]})
    dense = engine.read_weight("dense") + 1
    engine.refit({"dense": dense})
    expected = weights(0) | {"mean": weights(1)["mean"], "dense": dense.copy()}
    dense[...] = 0
    assert_computes(engine, expected)
    assert_computes(burnish.load(engine.serialize(), device=device), expected)


def test_a_refitted_engine_is_saved_whole_and_no_larger(planned_device, tmp_path):
    engine = build(planned_device)
    size = len(engine.serialize())
    for seed in (1, 2, 3):
        engine.refit(weights(seed))
    engine.save(tmp_path / "e")
    assert (tmp_path / "e").stat().st_size < size + 4000
    assert weights(0)["dense"].tobytes() not in (tmp_path / "e").read_bytes()
    loaded = burnish.load(tmp_path / "e", device=planned_device, allow_replan=False)
    assert_computes(loaded, weights(3))
    assert_computes(burnish.load(tmp_path / "e", device="reference"), weights(3))
    loaded.refit({"dense": weights(4)["dense"]})
    assert_computes(loaded, weights(3) | {"dense": weights(4)["dense"]})


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"densE": np.zeros((128, 24), "f")}, "no weight named 'densE'"),
        ({"dense": np.zeros((24, 128), "f")}, "shape 24x128, but the engine's has 128x24"),
        ({"dense": np.zeros((128, 24), "e")}, "given as f16, but the engine's is f32"),
        ({"dense": "text"}, "the weight 'dense' cannot be used"),
        ({"rows": np.int64([-1, 64])}, "cannot be imported"),
        ({"rows": np.int64([1, 128])}, "'y' .f32 1x24. in place of"),
    ],
)
def test_an_error_leaves_the_engine_as_it_was(device, wrong, message):
    engine = build(device)
    before = engine.serialize()
    with pytest.raises(burnish.Error, match=message):
        engine.refit(weights(1) | wrong)
    assert engine.serialize() == before
    assert_computes(engine, weights(0))


def test_a_refit_can_be_stopped(planned_device):
    def stop(*_):
        raise KeyboardInterrupt

    engine = build(planned_device)
    with pytest.raises(KeyboardInterrupt):
        engine.refit(weights(1), progress=stop)
    assert_computes(engine, weights(0))


def test_each_run_of_another_thread_has_one_set_of_weights(flow_device):
    engine = build(flow_device, optimization_level=0)
    answers = [run_onnxruntime(network(weights(seed)), X)["y"] for seed in (0, 1)]
    done, matches = threading.Event(), []

    def run():
        while not done.is_set():
            y = engine.run(X)["y"]
            matches.append(any(np.allclose(y, answer, atol=1e-3) for answer in answers))

    threads = [threading.Thread(target=run) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        for turn in range(1, 6):
            engine.refit(weights(turn % 2))
            assert_computes(engine, weights(turn % 2))
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert matches
    assert all(matches)


def test_precision_follows_the_new_weights(rounding_device):
    engine = build(rounding_device, fp16=True)
    huge = weights(0) | {"dense": weights(0)["dense"] * 1e7}
    engine.refit(huge)
    assert_outputs_match(engine.run(X), run_onnxruntime(network(huge), X), rel_l2=0.01)


def test_weights_that_were_equal_can_differ(device):
    graph = """g (float[4] x) => (float[4] y) {
        c = Identity(b)
        k = Constant <value = float[4] {1, 1, 1, 1}> ()
        s = Add(x, a)
        t = Mul(s, b)
        u = Sub(t, c)
        y = Div(u, k)
    }"""
    ones, x = np.ones(4, "f"), np.float32([1, 2, 3, 4])
    engine = burnish.build(model_from_text(graph, {"a": ones, "b": ones}), device=device)
    kinds = {name: info.kind for name, info in engine.weights.items()}
    assert kinds == {"a": "initializer", "b": "initializer", "c": "copy", "k": "constant"}
    engine.refit({"b": 3 * ones, "k": 2 * ones})
    assert engine.run({"x": x})["y"].tolist() == (((x + 1) * 3 - 3) / 2).tolist()
    engine.refit({"c": 5 * ones})
    engine.refit({"b": 4 * ones})
    assert engine.run({"x": x})["y"].tolist() == (((x + 1) * 4 - 5) / 2).tolist()


def test_weights_of_subgraphs_and_of_plans_built_on_first_use(flow_device):
    graph = """g (float[2,2] x, bool flag, int64[1] axes) => (float[k] y) {
        z = If(flag) <
            then_branch = a () => (float[2,2] p) <float[2] w = {1, 2}> { p = Mul(x, w) },
            else_branch = b () => (float[2,2] q) <float[2] w = {3, 4}> { q = Add(x, w) }>
        y = ReduceSum <keepdims = 0> (z, axes)
    }"""
    engine = burnish.build(model_from_text(graph), device=flow_device)

    def run(flag):
        return engine.run({"x": np.ones((2, 2), "f"), "flag": flag, "axes": [0]})["y"].tolist()

    assert (run(True), run(False)) == ([2, 4], [8, 10])
    engine.refit({"w#2": [5, 6]})
    assert (run(True), run(False)) == ([2, 4], [12, 14])


@pytest.mark.parametrize("kind", [ml_dtypes.int4, ml_dtypes.uint4, np.int8])
def test_quantized_weights_and_their_scales(device, kind):
    graph = "g (float[15] x) => (float[15] y) { d = DequantizeLinear(q, s)  y = Add(x, d) }"
    values = {"q": np.zeros(15, kind), "s": np.float32(1)}
    engine = burnish.build(model_from_text(graph, values), device=device)
    steps = np.arange(15) - (0 if kind is ml_dtypes.uint4 else 8)
    engine.refit({"q": steps.astype(kind), "s": np.float32(0.5)})
    assert engine.read_weight("q").astype(int).tolist() == steps.tolist()
    assert engine.run({"x": np.zeros(15, "f")})["y"].tolist() == (steps / 2).tolist()


def test_calibrated_scales_are_not_kept_unasked(device, tmp_path):
    def calibrated(values, cache):
        return build(device, values, int8=True, calibration=[X], calibration_cache=tmp_path / cache)

    larger = weights(1) | {"gain": weights(1)["gain"] * 50}
    engine, fresh = calibrated(weights(0), "old"), calibrated(larger, "new")
    with pytest.raises(burnish.Error, match="scales were found for the weights that it has now"):
        engine.refit(larger)
    engine.refit(larger, calibration_cache=tmp_path / "new")
    assert_outputs_match(engine.run(X), fresh.run(X), rel_l2=1e-3)


@pytest.mark.parametrize("name", ["w.onnx", "external.onnx", "w.safetensors", "w.npz"])
def test_files_of_weights(device, tmp_path, name):
    path = tmp_path / name
    if name.endswith("onnx"):
        external = name.startswith("external")
        onnx.save(network(weights(1)), path, save_as_external_data=external, location="data")
    elif name.endswith("npz"):
        np.savez(path, **weights(1))
    else:
        save_safetensors(path, weights(1))
    engine = build(device)
    engine.refit(path)
    with pytest.raises(burnish.Error, match="would overwrite"):
        engine.save(path)
    contents = path.read_bytes()
    path.write_bytes(contents[: len(contents) // 2])
    with pytest.raises(burnish.Error, match=name):
        engine.refit(path)
    assert_computes(engine, weights(1))
    assert_computes(burnish.load(engine.serialize(), device=device), weights(1))


def test_a_model_must_have_the_same_layers_and_weights():
    engine = build("cpu")
    other_layer, other_name = network(weights(1)), network(weights(1))
    other_layer.graph.node[2].op_type = "Tanh"
    other_name.graph.initializer.append(numpy_helper.from_array(np.zeros(3, "f"), "extra"))
    other_shape = network(weights(1) | {"factor": np.ones(24, "f")})
    for model, message in [
        (other_layer, "layer 2 is Tanh, where the engine's model has Relu"),
        (other_name, "no weight named 'extra'"),
        (other_shape, "'factor' is given with the shape 24"),
    ]:
        with pytest.raises(burnish.Error, match=message):
            engine.refit(model)
    assert_computes(engine, weights(0))
    engine.refit(network(weights(1)).SerializeToString())
    assert_computes(engine, weights(1))


def test_a_stripped_engine_runs_only_after_a_whole_refit(device, tmp_path):
    whole = build(device)
    whole.save(tmp_path / "e", strip_weights=True)
    assert (tmp_path / "e").stat().st_size < len(whole.serialize()) - 12000
    engine = burnish.load(tmp_path / "e", device=device, allow_replan=False)
    assert (engine.inputs, engine.outputs) == (whole.inputs, whole.outputs)
    assert [name for name, info in engine.weights.items() if info.missing] == ["kernel", "dense"]
    with pytest.raises(burnish.Error, match="stripped of the weights 'kernel', 'dense'"):
        engine.run(X)
    with pytest.raises(burnish.Error, match="stripped of 'kernel'"):
        engine.refit({"dense": weights(1)["dense"]})
    given = {name: weights(1)[name] for name in ("kernel", "dense")}
    engine.refit(given)
    assert engine.arena_bytes == whole.arena_bytes
    assert_computes(engine, weights(0) | given)


def test_the_tool_strips_and_refits(planned_device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(network(weights(0)), "old.onnx")
    onnx.save(network(weights(1)), "new.onnx")
    save_safetensors(tmp_path / "w.safetensors", weights(2))
    flags = [f"--device={planned_device}", *ONCE]
    run_tool("--onnx=old.onnx", "--noTF32", "--stripWeights", "--saveEngine=small", *flags)
    refused = run_tool("--loadEngine=small", "--dumpRefit", *flags, status=1)
    assert "Weight dense: f32 128x24 (missing)" in refused.stdout
    assert "refit it first" in refused.stderr
    run_tool("--loadEngine=small", "--onnx=new.onnx", "--refit", "--saveEngine=e", *flags)
    assert_computes(burnish.load("e", device=planned_device), weights(1))
    again = ["--loadEngine=e", "--refitFrom=w.safetensors", *flags]
    assert "its own 8 weights" in run_tool(*again, "--timeRefit", "--saveEngine=e").stdout
    assert_computes(burnish.load("e", device=planned_device), weights(2))
    assert "would overwrite" in run_tool(*again, "--saveEngine=w.safetensors", status=1).stderr


def test_weights_on_the_gpu(gpu):
    torch = pytest.importorskip("torch")
    engine = build(gpu)
    engine.refit({name: torch.as_tensor(value, device=gpu) for name, value in weights(1).items()})
    assert_computes(engine, weights(1))
