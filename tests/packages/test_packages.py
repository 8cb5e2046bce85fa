"""Installs the last commit in each way, outside the checkout, and uses it. `./dev package` runs it.

It downloads NVIDIA's wheels for CUDA 12 and 13, which are some gigabytes. BURNISH_WHEEL names a
wheel to test, in place of a new one.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support import REPOSITORY
from test_examples import EXAMPLES, check_example, model_path  # noqa: F401 - a fixture

# With the flags and the relative paths of ./dev's own build, ccache has all the objects.
WERROR = f"BURNISH_WERROR={os.environ.get('BURNISH_WERROR', 'OFF')}"
BUILD = "build/install"
SETTINGS = [
    f"--config-settings={each}" for each in (f"build-dir={BUILD}", f"cmake.define.{WERROR}")
]


def run(*command, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module", autouse=True)
def outside(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name in ("PYTHONPATH", "BURNISH_PYTHON"):
            patch.delenv(name, raising=False)
        for name in ("TMPDIR", "CCACHE_BASEDIR"):
            patch.setenv(name, str(folder))
        yield folder


@pytest.fixture(scope="module")
def wheel(outside):
    if given := os.environ.get("BURNISH_WHEEL"):
        return REPOSITORY / given
    run("git", "clone", REPOSITORY, outside / "source")
    run(sys.executable, outside / "source/tools/make_wheels.py")
    made = shutil.move(next(outside.glob("source/dist/*.whl")), outside)
    shutil.rmtree(outside / "source")
    return Path(made)


@pytest.fixture
def environment(tmp_path):
    folder = tmp_path / "my environment é"

    def with_packages(*arguments):
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin/python", "-m", "pip", "install", "--no-compile", *arguments)
        return folder

    yield with_packages
    shutil.rmtree(folder, ignore_errors=True)


def check_cmake_project(prefix, model, tmp_path):
    run("cmake", "-GNinja", f"-S{EXAMPLES}", f"-B{tmp_path}/app", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "app")
    check_example([tmp_path / "app/run_engine"], model, tmp_path)


def check_environment(folder, model, tmp_path):
    python, tool = folder / "bin/python", folder / "bin/burnish"
    check_example([python, shutil.copy(EXAMPLES / "run_engine.py", tmp_path)], model, tmp_path)
    assert "PASSED" in run(tool, f"--loadEngine={tmp_path / 'model.engine'}", "--duration=0")
    load = "trt.Runtime(trt.Logger()).deserialize_cuda_engine(open(sys.argv[1], 'rb').read())"
    script = f"import sys, tensorrt as trt; print(trt.__version__, {load}.num_bindings)"
    command = [python, "-c", script, tmp_path / "model.engine"]
    assert "8.6.1 2" in run(tool, "as-tensorrt", "--api=8", "--", *command)

    # At this level oneDNN is timed. The loader says which file it takes for each library.
    script = f"import burnish; burnish.build({str(model)!r}, device='cpu', optimization_level=4)"
    flags = [f"--onnx={model}", "--device=cpu", "--builderOptimizationLevel=4", "--duration=0"]
    for command in ([python, "-c", script], [tool, *flags]):
        loaded = re.findall("calling init: (.*)", run(*command, LD_DEBUG="libs"))
        own = {Path(path).name.split(".")[0] for path in loaded if path.startswith(str(folder))}
        assert {"libburnish_dnnl", "libburnish_gomp"} <= own
        assert not any("/libgomp" in path or "/libOpenCL" in path for path in loaded)


def test_wheel(wheel, environment, model_path, tmp_path):  # noqa: F811
    print(f"{wheel.name} is {wheel.stat().st_size / 1e6:.1f} MB")
    assert wheel.stat().st_size < 50e6
    assert re.search(r"-manylinux_2_([12]\d|3[0-5])_", wheel.name)
    files = zipfile.ZipFile(wheel).namelist()
    assert "burnish/include/burnish/burnish.h" in files
    notices = {Path(file).name for file in files if "/licenses/third-party/" in file}
    assert {"nanobind", "robin-map", "fmt", "highway", "nlohmann-json", "protozero"} < notices
    assert {"xxhash", "oneDNN", "libgomp", "GPL-3", "Apache-2.0"} < notices
    folder = environment(wheel)
    check_environment(folder, model_path, tmp_path)
    check_cmake_project(next(folder.glob("lib/*/site-packages/burnish")), model_path, tmp_path)


ROUTES = """if True:
    import sys
    for module in sys.argv[2:]:
        __import__(module)
    import onnxruntime, torch
    import burnish, burnish.onnxruntime

    name = burnish.onnxruntime.register(whole_graph=True)
    session = onnxruntime.InferenceSession(sys.argv[1], providers=[name])
    session.run(None, {"image": torch.rand(2, 3, 64, 64).numpy()})

    layer, x = torch.nn.Linear(4, 4).eval().requires_grad_(False), torch.randn(2, 4)
    strict = {"fallback": False}
    torch.testing.assert_close(burnish.compile(layer, **strict)(x), layer(x))
    torch.testing.assert_close(torch.compile(layer, backend="burnish", options=strict)(x), layer(x))
"""


def test_pytorch_and_onnxruntime(wheel, environment, model_path):  # noqa: F811
    python = environment(f"{wheel}[torch,tools]") / "bin/python"
    for order in ["burnish", "torch", "onnxruntime"], ["onnxruntime", "torch", "burnish"]:
        run(python, "-c", ROUTES, model_path, *order)


def test_pip_install_from_git(environment, model_path, tmp_path):  # noqa: F811
    folder = environment("--no-cache-dir", f"git+{REPOSITORY.as_uri()}", *SETTINGS)
    check_environment(folder, model_path, tmp_path)


def test_cmake_install(outside, model_path, tmp_path):  # noqa: F811
    source = outside / "cmake-source"
    run("git", "clone", REPOSITORY, source)
    options = ["-GNinja", "-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_CXX_COMPILER=g++", f"-D{WERROR}"]
    run(
        "cmake",
        "-S",
        source,
        "-B",
        source / BUILD,
        f"-DPython_EXECUTABLE={sys.executable}",
        *options,
    )
    run("cmake", "--build", source / BUILD)
    run("cmake", "--install", source / BUILD, "--prefix", tmp_path / "prefix")
    shutil.rmtree(source)
    check_cmake_project(tmp_path / "prefix", model_path, tmp_path)
    assert "PASSED" in run(tmp_path / "prefix/bin/burnish", f"--onnx={model_path}", "--duration=0")


def test_cuda_12_beside_13(wheel, environment):
    older = ["nvidia-cuda-nvrtc-cu12", "nvidia-cublas-cu12"]
    folder = environment(f"{wheel}[cuda]", *older)

    def libraries(**variables):
        report = json.loads(run(folder / "bin/burnish", "doctor", "--json", **variables))
        print(report["libraries"])
        return {
            name: each.get("version", "").split(".")[0]
            for name, each in report["libraries"].items()
        }

    assert libraries() == {"NVRTC": "13", "cuBLASLt": "13", "cuDNN": "9"}
    pin = next(folder.glob("lib/*/site-packages/nvidia/cuda_nvrtc"))
    # This cuDNN is for CUDA 13.
    assert libraries(BURNISH_CUDA_HOME=pin) == {"NVRTC": "12", "cuBLASLt": "12", "cuDNN": ""}
    tests = REPOSITORY / BUILD / "tests/cpp/burnish_tests"
    print(run(tests, "--gtest_filter=*CudaTargets*:Compiling*", BURNISH_CUDA_HOME=pin))
