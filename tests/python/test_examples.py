import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import burnish
import exported_decoders
from support import REPOSITORY, run_onnxruntime

EXAMPLES = REPOSITORY / "examples"


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("example") / "model.onnx"
    subprocess.run([sys.executable, EXAMPLES / "make_model.py", path], check=True)
    return path


def check_example(command, model_path, tmp_path):
    arguments = [model_path, tmp_path / "model.engine"]
    printed = subprocess.run([*command, *arguments], stdout=subprocess.PIPE, text=True, check=True)
    images = np.stack([np.full((3, 64, 64), shade, np.float32) for shade in (-1, 1)])
    want = run_onnxruntime(onnx.load(model_path), {"image": images})["probabilities"]
    for line, row in zip(printed.stdout.splitlines(), want, strict=True):
        assert f"class {row.argmax()}," in line
        assert float(line.split()[-1]) == pytest.approx(row.max(), abs=0.01)


def test_python_example(model_path, tmp_path):
    check_example([sys.executable, EXAMPLES / "run_engine.py"], model_path, tmp_path)


def compiled_example(name, tmp_path):
    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    package = Path(burnish.__file__).parent
    build = tmp_path / "build"
    if (package / "cmake").is_dir():
        configure = ["cmake", "-GNinja", f"-S{EXAMPLES}", f"-B{build}"]
        subprocess.run([*configure, f"-DCMAKE_PREFIX_PATH={package}"], check=True)
        subprocess.run(["cmake", "--build", build, "--target", name], check=True)
    else:
        # The package of a build tree has the library, but is not installed for CMake.
        build.mkdir()
        compile_ = ["c++", "-std=c++20", f"-I{REPOSITORY / 'include'}", EXAMPLES / f"{name}.cpp"]
        link = [f"-L{package}", "-lburnish", f"-Wl,-rpath,{package}", "-o", build / name]
        subprocess.run([*compile_, *link], check=True)
    return build / name


def test_cpp_example(model_path, tmp_path):
    check_example([compiled_example("run_engine", tmp_path)], model_path, tmp_path)


def test_cpp_example_of_generating(tmp_path):
    model = exported_decoders.decoder(exported_decoders.GROWN)
    onnx.save(model, tmp_path / "model.onnx")
    command = [
        compiled_example("generate_tokens", tmp_path),
        tmp_path / "model.onnx",
        "9",
        "4",
        "7",
    ]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert list(map(int, printed.split())) == exported_decoders.greedy(model, [4, 7], 9)
