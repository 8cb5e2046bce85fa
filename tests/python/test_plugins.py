"""Users' plugin libraries."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import helper

import burnish
from graphs import Graph
from support import (
    REPOSITORY,
    assert_outputs_match,
    compile_library,
    model_from_nodes,
    model_from_text,
    run_tool,
)

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    source = (REPOSITORY / "examples/repeat_plugin.c").read_text()
    path = compile_library(tmp_path_factory.mktemp("plugin") / "librepeat.so", source)
    burnish.load_plugins(path)
    return path


def repeating_model(dtype=np.float32, **attributes):
    nodes = [
        helper.make_node("Transpose", ["x"], ["t"]),
        helper.make_node("RepeatColumns", ["t"], ["wide", "largest"], "repeat", **attributes),
        helper.make_node("Neg", ["wide"], ["y"]),
    ]
    return model_from_nodes(nodes, {"x": (dtype, ["columns", "rows"])}, ["y", "largest"])


@needs_compiler
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_example_takes_any_shape_and_type(device, example, rng, dtype):
    engine = burnish.build(repeating_model(dtype, times=3), device=device, fp16=True)
    for shape in [(5, 3), (1, 1), (70, 301), (5, 3)]:
        x = rng.standard_normal(shape).astype(dtype)
        want = {"y": -x.T.repeat(3, 1), "largest": x.argmax(0)}
        assert_outputs_match(engine.run({"x": x}), want, rtol=0, atol=0)
    with pytest.raises(burnish.Error, match="failed: its rows are empty"):
        engine.run({"x": np.zeros((0, 2), dtype)})


@needs_compiler
def test_each_of_several_outputs_stands_alone(flow_device, example, rng):
    w = rng.standard_normal((300, 2), np.float32)
    graph = """g (float[n,3] x, int64 turns) => (twice, flat, top, of_weights, grown) {
        twice, unused = RepeatColumns<times = 2>(x)
        flat = Flatten<axis = 0>(twice)
        idle, top = RepeatColumns<times = 3>(x)
        copy, of_weights = RepeatColumns<times = 1>(w)
        grown = Loop(turns, "", x) <body = b (int64 i, bool c, float[n,?] s) => (more, t) {
            more = Identity(c)
            t, ignored = RepeatColumns<times = 2>(s)
        }>
    }"""
    engine = burnish.build(model_from_text(graph, {"w": w}), device=flow_device)
    for rows, turns in [(4, 2), (0, 1), (90, 3)]:
        x = rng.standard_normal((rows, 3), np.float32)
        want = {
            "twice": x.repeat(2, 1),
            "flat": x.repeat(2, 1).reshape(1, -1),
            "top": x.argmax(1),
            "of_weights": w.argmax(1),
            "grown": x.repeat(2**turns, 1),
        }
        assert_outputs_match(engine.run({"x": x, "turns": np.array(turns)}), want, rtol=0, atol=0)


@needs_compiler
def test_an_engine_of_an_earlier_release_finds_its_plugin(device, example):
    engine = burnish.load(REPOSITORY / "tests/data/format1-plugin.engine", device=device)
    x = np.float32([[1, 2, 3], [4, 5, 6]])
    np.testing.assert_array_equal(engine.run({"x": x})["y"], -x.T.repeat(2, 1))


@needs_compiler
def test_a_plugin_can_refuse_a_node(example):
    with pytest.raises(burnish.Error, match=r"(?s)'repeat'.*refuses it: it takes one attribute"):
        burnish.build(repeating_model(times=1.5), device="cpu")
    with pytest.raises(burnish.Error, match=r"not supported:\s+RepeatColumns \(version 2\)"):
        burnish.build(repeating_model(times=2, plugin_version="2"), device="cpu")


@needs_compiler
def test_a_missing_plugin_is_named_at_build_and_at_load(example, tmp_path):
    onnx.save(repeating_model(times=2), tmp_path / "m.onnx")
    common = ["--device=cpu", "--skipInference"]
    building = [f"--onnx={tmp_path / 'm.onnx'}", f"--saveEngine={tmp_path / 'e'}", *common]
    assert "RepeatColumns" in run_tool(*building, status=1).stderr
    run_tool(*building, f"--plugins={example.name}", cwd=example.parent)
    loading = [f"--loadEngine={tmp_path / 'e'}", *common]
    assert "plugin RepeatColumns (version 1), which" in run_tool(*loading, status=1).stderr
    run_tool(*loading, f"--staticPlugins={example}")


# It copies an input to each output. Its CUDA function borrows the driver that burnish has loaded.
COPY_PLUGIN = """
#include <burnish/plugin.h>
#include <dlfcn.h>
#include <string.h>
static const char* describe(struct BurnishNode* node) {
  node->inputs[0].type = BURNISH_F64;
  for (size_t i = 0; i < node->output_count; ++i) node->set_output(node, i, node->inputs[i]);
  return 0;
}
static size_t bytes(const struct BurnishTensor* x) {
  size_t count = x->type == BURNISH_F64 ? 8 : 4;
  for (int i = 0; i < x->rank; ++i) count *= x->shape[i];
  return count;
}
static const char* cpu(const struct BurnishCall* c) {
  for (size_t i = 0; i < c->output_count; ++i)
    if (bytes(c->inputs + i)) memcpy(c->outputs[i].data, c->inputs[i].data, bytes(c->inputs + i));
  return 0;
}
static const char* cuda(const struct BurnishCall* c, void* stream) {
  int (*copy)(void*, void*, size_t, void*) =
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemcpyDtoDAsync_v2");
  if (!copy) return "the driver cannot copy";
  for (size_t i = 0; i < c->output_count; ++i) {
    const size_t count = bytes(c->inputs + i);
    if (count && copy(c->outputs[i].data, c->inputs[i].data, count, stream)) return "no copy";
  }
  return 0;
}
static const struct BurnishPlugin plugin = {NAME, 0, 0, describe, CPU, cuda};
static const struct BurnishPluginList list = {ABI, 1, &plugin};
const struct BurnishPluginList* burnish_plugins(void) { return &list; }
"""


def copy_plugin(path, name, *flags, cpu="cpu", abi="BURNISH_PLUGIN_ABI"):
    definitions = [f'-DNAME="{name}"', f"-DCPU={cpu}", f"-DABI={abi}"]
    return compile_library(path, COPY_PLUGIN, *definitions, "-ldl", *flags)


@needs_compiler
def test_a_cuda_plugin_runs_only_on_a_gpu(planned_device, rng, tmp_path):
    name = f"CopyOn{planned_device}"
    burnish.load_plugins(copy_plugin(tmp_path / "libcopy.so", name, cpu="0"))
    g = Graph()
    model = g.model({"x": (np.float32, [300, 7])}, g.add("Abs", g.add(name, g.add("Neg", "x"))))
    if planned_device == "cpu":
        with pytest.raises(burnish.Error, match="has no CPU function"):
            burnish.build(model, device="cpu")
        return
    engine = burnish.build(model, device=planned_device)
    for x in rng.standard_normal((4, 300, 7), np.float32):
        np.testing.assert_array_equal(engine.run({"x": x})["Abs2"], np.abs(x))


@needs_compiler
def test_a_plugin_is_called_while_any_output_has_elements(device, rng, tmp_path):
    name = f"CopyBothOn{device}"
    burnish.load_plugins(copy_plugin(tmp_path / "libcopy.so", name))
    graph = f"g (float[m] a, float[n,2] b) => (x, y) {{ x, y = {name}(a, b) }}"
    engine = burnish.build(model_from_text(graph), device=device)
    for m, n in [(3, 5), (0, 5), (3, 0), (0, 0)]:
        a, b = rng.standard_normal(m, np.float32), rng.standard_normal((n, 2), np.float32)
        assert_outputs_match(engine.run({"a": a, "b": b}), {"x": a, "y": b}, rtol=0, atol=0)


@needs_compiler
def test_a_users_plugin_overrides_a_built_in_one(tmp_path):
    g = Graph()
    x, gain = np.float32([[1, 2, 6]]), np.ones(3, np.float32)
    onnx.save(
        g.model({"x": x}, g.add("NvLayerNormPlugin", "x", gain, gain, np.float32(0))),
        tmp_path / "m",
    )
    x.tofile(tmp_path / "x")
    library = copy_plugin(tmp_path / "libnorm.so", "NvLayerNormPlugin")
    flags = ["--onnx=m", "--device=cpu", "--loadInputs=x:x", "--duration=0", "--warmUp=0"]
    run_tool(*flags, f"--plugins={library}", "--dumpRawBindingsToFile", cwd=tmp_path)
    (output,) = tmp_path.glob("NvLayerNormPlugin0.*.raw")
    np.testing.assert_array_equal(np.fromfile(output, np.float32), x[0])


@needs_compiler
def test_unusable_libraries_are_refused_with_the_cause(tmp_path):
    runtime = compile_library(tmp_path / "libcudart_absent.so", "int version;")
    linked = [f"-L{tmp_path}", "-Wl,--no-as-needed", "-lcudart_absent"]
    causes = {
        tmp_path / "absent.so": "No such file",
        compile_library(tmp_path / "empty.so", "int x;"): "has no function burnish_plugins",
        copy_plugin(tmp_path / "new.so", "New", abi="99"): "version 99 of the plugin ABI",
        compile_library(tmp_path / "trt.so", "void getCreators(void) {}"): "built for TensorRT",
        copy_plugin(tmp_path / "cuda.so", "Cuda", *linked): "a CUDA library that it needs",
    }
    runtime.unlink()
    for path, cause in causes.items():
        with pytest.raises(burnish.Error, match=cause):
            burnish.load_plugins(path)
