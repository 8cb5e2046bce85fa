"""A library of C++ plugins that is written for TensorRT."""

import ctypes
import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import burnish
import burnish.tensorrt as trt
from support import REPOSITORY, model_from_nodes, model_from_text, run_tool
from tensorrt_plugin_support import (
    DEVICE,
    built,
    cuda_runtime,
    deserialized,
    fields,
    fresh_and_loaded,
    mark_outputs,
    new_network,
)
from test_as_tensorrt import as_tensorrt, cuda_headers

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")
QUICKLY = ["--duration=0", "--warmUp=0", "--iterations=1"]


def own_runtime(folder):
    """The host's runtime under a version of its own, since PyTorch has made NVIDIA's global."""
    made = folder / "libhost_runtime.so"
    flags = ["-std=c++20", "-shared", "-fPIC", "-Wl,--default-symver"]
    subprocess.run(["c++", *flags, REPOSITORY / "compat/host_cudart.cpp", "-o", made], check=True)
    return made


@pytest.fixture(scope="module", autouse=True)
def path(tmp_path_factory):
    """The library. Beside it is libplugins8.so, the same for TensorRT 8."""
    folder = tmp_path_factory.mktemp("plugins")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BURNISH_PYTHON", sys.executable)
        patch.setenv("BURNISH_CACHE_DIR", str(folder))
        patch.setenv("PYTHONPATH", os.pathsep.join(filter(os.path.isabs, sys.path)))
        flags = ["-std=c++11", "-Wall", "-Wextra", "-Werror", "-fno-rtti", "-shared", "-fPIC"]
        source = REPOSITORY / "tests/compat/plugin_library.cpp"
        linked = ["-lnvinfer", own_runtime(folder) if DEVICE == "cpu" else "-lcudart"]
        cuda_runtime()
        for api, name in ("10", "libplugins.so"), ("8", "libplugins8.so"):
            command = ["c++", *flags, "-isystem", cuda_headers(), source, *linked]
            as_tensorrt(*command, "-o", folder / name, flags=["--api", api])
            burnish.load_plugins(folder / name)
        yield folder / "libplugins.so"


def one_node(op, inputs, outputs=("y",), **attributes):
    node = helper.make_node(op, list(inputs), list(outputs), "plugin", **attributes)
    return model_from_nodes([node], inputs, list(outputs))


def stretch_model(dtype=np.float32, **attributes):
    return one_node("Stretch", {"x": (dtype, ["n", 3])}, **attributes)


def above_model(shape=(6,), **attributes):
    names = {"plugin_version": "2", "plugin_namespace": "tests"}
    return one_node("Above", {"x": (np.float32, list(shape))}, **names, **attributes)


ROWS = {"x": ((1, 3), (2, 3), (5, 3))}
either_api = pytest.mark.parametrize("version", ["1", "8"], ids=["api10", "api8"])


@pytest.mark.parametrize("op", ["OldestSum", "ExtSum", "IoSum"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@either_api
def test_fixed_plugins_take_the_first_axis_for_a_batch(op, dtype, version, rng):
    inputs = {"one": (dtype, [1, 3]), "x": (dtype, ["n", 3])}
    model = one_node(op, inputs, factor=0.5, plugin_version=version)
    for engine in fresh_and_loaded(model, shapes=ROWS):
        for rows in 5, 1, 2:
            one, x = (rng.integers(9, size=(n, 3)).astype(dtype) for n in (1, rows))
            y = engine.run({"one": one, "x": x})["y"]
            np.testing.assert_array_equal(y, (one + x) / 2, strict=True)


def test_a_fixed_plugin_refuses_other_dynamic_sizes():
    model = one_node("IoSum", {"x": (np.float32, [2, "n"]), "z": (np.float32, [2, 3])})
    with pytest.raises(burnish.Error, match="takes a batch, and then only fixed sizes"):
        burnish.build(model, device=DEVICE)


@either_api
def test_a_field_may_be_a_shape(version):
    x = np.float32([[1, 2, 3]])
    engine = burnish.build(
        stretch_model(tile=[2, 3], plugin_version=version), device=DEVICE, shapes=ROWS
    )
    np.testing.assert_array_equal(engine.run({"x": x})["y"], x.repeat(6, 1))


@either_api
def test_integers_have_the_width_that_the_plugin_knows(version):
    x = np.int64([3, -4, 5, 6])
    engine = burnish.build(one_node("Trusting", {"x": x}, plugin_version=version), device=DEVICE)
    np.testing.assert_array_equal(engine.run({"x": x})["y"], x, strict=True)


def test_tensorrt_8_has_neither_wide_sizes_nor_v3(path):
    shapes = {"x": ((1, 3), (1, 3), (2**31, 3))}
    with pytest.raises(burnish.Error, match="2147483648, but TensorRT 8's have 32 bits"):
        burnish.build(stretch_model(plugin_version="8"), device=DEVICE, shapes=shapes)
    assert not ctypes.CDLL(path.with_name("libplugins8.so")).register_above() & 1


@either_api
def test_shapes_outlast_what_a_plugin_serializes(version, rng):
    model = stretch_model(factor=2.0, repeats=3, plugin_version=version)
    for engine in fresh_and_loaded(model, shapes=ROWS):
        for rows in 2, 2, 2, 5, 2:
            x = rng.standard_normal((rows, 3), np.float32)
            np.testing.assert_array_equal(engine.run({"x": x})["y"], 2 * x.repeat(3, 1))


def test_every_plugin_is_terminated_and_destroyed(path):
    library = ctypes.CDLL(path)

    def counts():
        gc.collect()
        return np.array([library.count_live_plugins(), library.count_initialized_plugins()])

    before = counts()
    engine = deserialized(stretch_model(), shapes=ROWS)
    loaded = counts()
    contexts = [engine.create_execution_context() for _ in range(3)]
    assert list(counts() - loaded) == [3, 3]
    del engine, contexts
    assert list(counts()) == list(before)


def test_a_size_may_come_from_the_data():
    for engine in fresh_and_loaded(above_model(threshold=2.5)):
        for x in np.float32([[1, 9, 2, 8, 3, 0], [0] * 6, [5] * 6]):
            np.testing.assert_array_equal(engine.run({"x": x})["y"], x[x > 2.5])


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (stretch_model(), "a size has no bound"),
        (stretch_model(np.int8), r"takes no types and formats that its inputs \(INT8\)"),
        (stretch_model(factor=2), "'factor' is integers, but the plugin's field is floats"),
        (stretch_model(repeats=2**40), "does not fit"),
        (above_model(), "gave nothing from createPlugin"),
        (above_model((2, 3), threshold=0.0), "failed in getOutputShapes, with status 3"),
        (one_node("Stretch", {"x": (np.float32, [3])}, ["y", "z"]), "its plugin gives 1"),
    ],
)
def test_what_cannot_be_built_is_explained(model, cause):
    with pytest.raises(burnish.Error, match=cause):
        burnish.build(model, device=DEVICE)


def test_a_failed_enqueue_fails_the_run():
    engine = burnish.build(stretch_model(factor=-1.0), device=DEVICE, shapes=ROWS)
    with pytest.raises(burnish.Error, match="of layer 'plugin' failed in enqueue, with status 7"):
        engine.run({"x": np.zeros((2, 3), np.float32)})


def test_a_plugin_that_no_output_needs_is_saved_too():
    nodes = [
        helper.make_node("Stretch", ["x"], ["wide"], repeats=4),
        helper.make_node("Shape", ["wide"], ["y"]),
    ]
    model = model_from_nodes(nodes, {"x": (np.float32, ["n", 3])}, ["y"])
    for engine in fresh_and_loaded(model, shapes=ROWS):
        assert list(engine.run({"x": np.zeros((2, 3), np.float32)})["y"]) == [2, 12]


def test_a_plugin_serves_functions_loops_and_profiles(rng):
    graph = """g (float[n, 3] x, int64 turns) => (y) {
        wide = local.Twice(x)
        wider = local.Twice(wide)
        y = Loop(turns, , wider) <body = b (i, go, z) => (go, doubled) {
            doubled = Stretch<factor = 2.0>(z) }> }
        <domain: "local", opset_import: ["" : 17]>
        Twice (a) => (b) { b = Stretch<repeats = 2>(a) }"""
    header = '<ir_version: 8, opset_import: ["" : 17, "local" : 1]>'
    profiles = {
        "shapes": {"x": ((1, 3), (2, 3), (2, 3))},
        "more_profiles": [{"x": ((4, 3), (5, 3), (6, 3))}],
    }
    for engine in fresh_and_loaded(onnx.parser.parse_model(header + graph), **profiles):
        for rows, turns in (1, 3), (6, 0), (5, 2):
            x = rng.standard_normal((rows, 3), np.float32)
            y = engine.run({"x": x, "turns": np.array(turns)})["y"]
            np.testing.assert_array_equal(y, x.repeat(4, 1) * 2**turns)


def test_a_plugin_outlasts_a_refit():
    graph = "g (float[1, 2] x) => (y) { t = Mul(x, w) y = Stretch<repeats = 2>(t) }"
    for engine in fresh_and_loaded(model_from_text(graph, {"w": np.float32([1, 2])})):
        engine.refit({"w": np.float32([3, 4])})
        assert engine.run({"x": np.float32([[1, 1]])})["y"].tolist() == [[3, 3, 4, 4]]


@pytest.mark.skipif(DEVICE != "cpu", reason="the host runs plugins only where there is no GPU")
def test_every_kind_of_back_end_calls_plugins(flow_device):
    engine = burnish.build(above_model(threshold=2.5), device=flow_device)
    assert engine.run({"x": np.float32([1, 9, 2, 8, 3, 0])})["y"].tolist() == [9, 8, 3]
    engine = burnish.build(stretch_model(repeats=2), device=flow_device, shapes=ROWS)
    assert engine.run({"x": np.float32([[1, 2, 3]])})["y"].tolist() == [[1, 1, 2, 2, 3, 3]]


def test_python_adds_a_cpp_plugin_to_a_network(rng):
    creator = trt.get_plugin_registry().get_plugin_creator("Stretch", "1")
    assert isinstance(creator, trt.IPluginCreator)
    assert [field.name for field in creator.field_names] == ["factor", "repeats", "tile"]
    builder, network, config = new_network()
    x = network.add_input("x", trt.float32, (-1, 3))
    for repeats in 2, 3:
        plugin = creator.create_plugin("p", fields(factor=np.float32(3), repeats=np.int32(repeats)))
        layer = network.add_plugin_v2([x], plugin)
        x = layer.get_output(0)
    assert (layer.type, layer.plugin.plugin_type) == (trt.LayerType.PLUGIN_V2, "Stretch")
    assert x.shape == (-1, 18)
    mark_outputs(network, layer)
    saved = built(builder, network, config, **ROWS).serialize()
    del builder, network, config, layer, plugin, x
    gc.collect()
    x = rng.integers(9, size=(4, 3)).astype(np.float32)
    y = burnish.load(saved, device=DEVICE).run({"x": x})["y0"]
    np.testing.assert_array_equal(y, 9 * x.repeat(6, 1))


def test_the_tool_builds_and_loads_with_the_library(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(above_model(threshold=2.5), "m.onnx")
    np.float32([1, 9, 2, 8, 3, 0]).tofile("x")
    as_tensorrt("trtexec", "--onnx=m.onnx", f"--staticPlugins={path}", "--saveEngine=e", *QUICKLY)
    flags = ["--loadEngine=e", "--loadInputs=x:x", "--dumpRawBindingsToFile", *QUICKLY]
    as_tensorrt("trtexec", *flags, f"--dynamicPlugins={path}")
    (output,) = tmp_path.glob("y.*.raw")
    assert list(np.fromfile(output, np.float32)) == [9, 8, 3]
    assert "tests::Above (version 2), which is not loaded" in run_tool(*flags, status=1).stderr


def test_linking_does_not_make_up_for_nvidias_headers(tmp_path):
    (tmp_path / "p.c").write_text("void* getCreators(int* count) { *count = 1; return 0; }")
    linked = ["-Wl,--no-as-needed", "-lnvinfer", "-o", tmp_path / "p.so"]
    as_tensorrt("cc", "-shared", "-fPIC", tmp_path / "p.c", *linked)
    with pytest.raises(burnish.Error, match="with NVIDIA's headers"):
        burnish.load_plugins(tmp_path / "p.so")


def test_a_library_that_ctypes_opens_registers_itself(path):
    script = f"""if True:
        import ctypes
        standard = ctypes.CDLL("libnvinfer_plugin.so", mode=ctypes.RTLD_GLOBAL)
        assert standard.initLibNvInferPlugins(None, b"mine") & 1
        ctypes.CDLL({str(path)!r})
        import tensorrt as trt, tensorrt.plugin as trtp
        assert trtp.size_tensor(1, 2).dtype == trt.int32
        registry = trt.get_plugin_registry()
        assert registry.get_plugin_creator("IoSum", "1").name == "IoSum"
        assert registry.get_plugin_creator("EfficientNMS_TRT", "1", "mine")
        assert registry.get_creator("Above", "2", "tests") is None
        handle = registry.load_library({str(path)!r})
        assert isinstance(registry.get_creator("Above", "2", "tests"), trt.IPluginCreatorV3One)
        assert registry.get_plugin_creator("Above", "2", "tests") is None
        registry.deregister_library(handle)
        assert not {{"IoSum", "Above"}} & {{creator.name for creator in registry.all_creators}}"""
    as_tensorrt(sys.executable, "-c", script)


@pytest.mark.parametrize("has_kernels", [False, True])
def test_host_memory_is_given_only_where_it_was_asked_for(has_kernels, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(stretch_model(), "m.onnx")
    # A runtime of its own, as a library has that is linked statically.
    extra = ['extern "C" {', "int cudaMemcpyAsync() { return 0; }"]
    extra += ["int cudaStreamSynchronize() { return 0; }", "}"]
    extra += ['__attribute__((section(".nv_fatbin"))) char kernels[8] = "code";'] * has_kernels
    (tmp_path / "extra.cpp").write_text("\n".join(extra))
    compat = Path(burnish.__file__).parent / "compat"
    sources = [REPOSITORY / "tests/compat/plugin_library.cpp", "extra.cpp"]
    includes = [f"-I{compat}/include", f"-I{cuda_headers()}"]
    subprocess.run(["c++", "-shared", "-fPIC", *includes, *sources, "-o", "p.so"], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{compat}/host" if has_kernels else "")
    done = run_tool("--onnx=m.onnx", "--shapes=x:2x3", "--plugins=p.so", "--device=cpu", status=1)
    assert ("has CUDA kernels" if has_kernels else "is written for a GPU's memory") in done.stderr
