"""Unchanged programs under `burnish as-tensorrt`. They use the GPU if there is one."""

import ctypes
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import burnish
import lookup_model
from burnish import _as_tensorrt
from support import REPOSITORY, TOOL, model_from_text, run_tool

POLYGRAPHY = [sys.executable, "-c", "import sys, polygraphy.tools as t; sys.exit(t.main())"]


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BURNISH_PYTHON", sys.executable)
    monkeypatch.setenv("BURNISH_CACHE_DIR", str(tmp_path / "cache"))
    # Relative folders would mean others after the change of directory.
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(os.path.isabs, sys.path)))


def as_tensorrt(*command, status=0, flags=()):
    done = run_tool("as-tensorrt", *flags, "--", *command, status=status)
    return done.stdout + done.stderr


def test_installing_shadows_nothing():
    package = Path(burnish.__file__).parent
    found = importlib.util.find_spec("tensorrt")
    assert found is None or package not in Path(found.origin).parents
    assert not (TOOL.parent / "trtexec").exists()
    assert not [*package.glob("libnv*"), *package.glob("libcudart*"), *package.glob("include/Nv*")]


def test_a_program_finds_the_module_and_the_tool():
    script = """if True:
        import importlib.metadata, subprocess, sys, tensorrt
        print(tensorrt.__name__, importlib.metadata.version("tensorrt"), sys.argv[1:], flush=True)
        assert importlib.metadata.version("tensorrt-cu12") == tensorrt.__version__
        subprocess.run(["trtexec", "--version"], check=True)
        sys.exit(7)"""
    printed = as_tensorrt(sys.executable, "-c", script, "--help", "a b", status=7)
    assert "burnish.tensorrt 10.16.0 ['--help', 'a b']" in printed
    assert f"burnish {burnish.__version__} at" in printed
    assert "stands in for TensorRT" in printed


@pytest.mark.parametrize("cache", ["", "/proc/none"])
def test_it_needs_no_cache_folder(cache, monkeypatch, tmp_path):
    monkeypatch.setenv("BURNISH_CACHE_DIR", cache)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    as_tensorrt("sh", "-c", "trtexec --version && kill -PIPE $$", status=-signal.SIGPIPE)


def test_bad_commands_are_explained():
    assert "usage:" in as_tensorrt(status=1)
    assert "choose 8 or 10" in as_tensorrt("true", flags=["--api=9"], status=1)
    assert "'no-such-program' cannot be run" in as_tensorrt("no-such-program", status=127)


def test_polygraphy_runs_converts_and_inspects():
    graph = """g (float[4, 4, 4] data, float[3, 4, 4] updates) => (float[4, 4, 4] y) {
        y = ScatterND<reduction = "add">(data, indices, updates) }"""
    onnx.save(model_from_text(graph, {"indices": [[0], [2], [0]]}), "ScatterND.onnx")
    command = "run ScatterND.onnx --onnxrt --trt --workspace 256M --save-engine test.plan --fp16"
    printed = as_tensorrt(*POLYGRAPHY, *command.split(), "--verbose")
    assert "Pass Rate: 100.0" in printed
    assert "WORKSPACE: 256.00 MiB" in printed
    assert "[burnish]" in printed
    assert burnish.load("test.plan", device="cpu").outputs[0].shape == (4, 4, 4)

    onnx.save(lookup_model.model(), "lookup.onnx")
    profiles = "--trt-min-shapes x:[1,4] ids:[1] --trt-opt-shapes x:[2,4] ids:[2]"
    profiles += " --trt-max-shapes x:[8,4] ids:[8]"
    as_tensorrt(*POLYGRAPHY, "convert", "lookup.onnx", "-o", "lookup.engine", *profiles.split())
    printed = as_tensorrt(*POLYGRAPHY, "inspect", "model", "lookup.engine", "--show", "layers")
    assert "min=(1, 4), opt=(2, 4), max=(8, 4)" in printed
    assert "project" in printed


def test_polygraphy_has_a_burnish_runner(lookup_path):
    flags = "--onnxrt --burnish --workspace 1M --input-shapes x:[3,4] ids:[3] --val-range ids:[0,4]"
    flags += " --trt-outputs mark all --onnx-outputs mark all --save-engine m.engine"
    done = subprocess.run(
        [*POLYGRAPHY, "run", lookup_path, *flags.split()], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Pass Rate: 100.0" in done.stdout
    outputs = burnish.load("m.engine", device="cpu").outputs
    assert (outputs[0].name, outputs[0].shape) == ("projected", (3, 3))


def cuda_headers():
    toolkits = [os.environ.get("CUDA_HOME", ""), "/usr/local/cuda", "/usr"]
    folders = [Path(toolkit, "include") for toolkit in toolkits if toolkit]
    folders += [wheel for path in sys.path for wheel in Path(path).glob("nvidia/*/include")]
    # The wheel that PyTorch installs has only the first.
    needed = ["cuda_runtime_api.h", "crt/host_config.h"]
    return next(folder for folder in folders if all((folder / name).exists() for name in needed))


def compile_program(name, standard, flags=()):
    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    options = [f"-std={standard}", "-pthread", "-Wall", "-Wextra", "-Werror", "-o", "program"]
    source = ["-isystem", cuda_headers(), REPOSITORY / "tests/compat" / name]
    libraries = ["-lnvinfer", "-lnvonnxparser", "-lnvinfer_plugin", "-lcudart"]
    as_tensorrt("c++", *options, *source, *libraries, flags=flags)


def test_a_cpp_program_compiles_and_is_right():
    graph = """g (float[n, 4] x) => (float[n, 3] y, int64[2, k] found) {
        product = MatMul(x, w)
        y = Relu(product)
        found = NonZero(y) }"""
    onnx.save(model_from_text(graph, {"w": np.float32(lookup_model.WEIGHT)}), "m.onnx")
    compile_program("nvinfer_program.cpp", "c++14")
    printed = as_tensorrt("./program", "m.onnx")
    assert "[burnish] burnish" in printed
    assert "all checks hold" in printed


def test_a_cpp_program_for_tensorrt_8():
    compile_program("nvinfer8_program.cpp", "c++11", ["--api=8"])
    assert "all checks hold" in as_tensorrt("./program")


def test_a_python_program_for_tensorrt_8(monkeypatch):
    monkeypatch.setenv("PATH", f"{TOOL.parent}:{os.environ['PATH']}")
    program = REPOSITORY / "tests/compat/tensorrt8_program.py"
    assert "all checks hold" in as_tensorrt(sys.executable, program, flags=["--api", "8"])


def test_freeing_host_memory_twice_is_only_an_error():
    cudart = ctypes.CDLL(_as_tensorrt._runtime_links(False)["lib/libcudart.so"])
    pointer = ctypes.c_void_p()
    assert cudart.cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(4096)) == 0
    assert [cudart.cudaFree(each) for each in (pointer, pointer, None)] == [0, 1, 0]
    assert cudart.cudaGetLastError() == 1
