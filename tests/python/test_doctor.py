"""The choice of CUDA libraries, on mock installations and a mock driver."""

import itertools
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import burnish
from support import REPOSITORY, TOOL, compile_library, compile_mock_driver, run_tool

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="mocks need a C compiler")

MOCK_DRIVER = """
#include <stdlib.h>
#include <string.h>
int cuDriverGetVersion(int* version) { *version = atoi(getenv("MOCK_DRIVER")); return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGetName(char* name) { strcpy(name, "Mock GPU"); return 0; }
/* Attributes 75 and 76 are the compute capability. */
int cuDeviceGetAttribute(int* value, int which) { *value = which == 76 ? 6 : 8; return 0; }
"""
MOCK_LIBRARY = """
int nvrtcVersion(int* major, int* minor) { *major = MAJOR; *minor = 99; return 0; }
long cublasLtGetVersion(void) { return MAJOR * 10000 + 102; }
long cudnnGetVersion(void) { return 91000; }
long cudnnGetCudartVersion(void) { return MAJOR * 1000; }
"""


@pytest.fixture(scope="module")
def mocks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mocks")
    compile_mock_driver(folder, MOCK_DRIVER)
    for major in (12, 13):
        compile_library(folder / f"mock{major}", MOCK_LIBRARY.replace("MAJOR", str(major)), "-w")
    return folder


@pytest.fixture
def install(mocks, tmp_path):
    """Makes a folder of mock libraries. Its minor version is above that of any real one."""

    def into(name, major, minor=99, cublas=True, cudnn_for=None):
        folder = tmp_path / name
        folder.mkdir(parents=True, exist_ok=True)
        files = {f"libnvrtc.so.{major}": major, f"libnvrtc-builtins.so.{major}.{minor}": major}
        files[f"libcublasLt.so.{major if cublas else 25 - major}"] = major
        files["libcudnn.so.9"] = cudnn_for or major
        for file, version in files.items():
            shutil.copy(mocks / f"mock{version}", folder / file)
        return folder

    return into


@pytest.fixture
def machine(mocks):
    def environment(*folders, driver=13000, **variables):
        plain = {k: v for k, v in os.environ.items() if not k.endswith("CUDA_HOME")}
        search = ":".join(map(str, [mocks, *folders]))
        given = {"LD_LIBRARY_PATH": search, "MOCK_DRIVER": driver, "PATH": "", **variables}
        return plain | {name: str(value) for name, value in given.items()}

    return environment


@pytest.fixture
def lone_tool(tmp_path):
    """A copy of the tool, with no NVIDIA wheels beside it."""
    (tmp_path / "prefix/bin").mkdir(parents=True)
    return shutil.copy(TOOL, tmp_path / "prefix/bin")


@pytest.fixture
def doctor(lone_tool):
    def report(environment, *flags, status=0):
        done = subprocess.run(
            [lone_tool, "doctor", "--json", *flags], env=environment, capture_output=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    return report


def folders_in_use(report):
    return {str(Path(library["path"]).parent) for library in report["libraries"].values()}


def test_the_choice_does_not_depend_on_the_order(install, machine, doctor):
    folders = [install("a [12]", 12), install("b", 13), install("c", 13, minor=98)]
    for order in itertools.permutations(folders):
        assert folders_in_use(doctor(machine(*order))) == {str(folders[1])}
        assert folders_in_use(doctor(machine(*order, driver=12020))) == {str(folders[0])}


def test_report(install, machine, doctor):
    old, new = install("old", 12), install("new", 13)
    report = doctor(machine(old, new), "--device=0")
    assert (report["ok"], report["device"], report["driver"]) == (True, 0, {"cuda": "13.0"})
    assert report["gpus"][0]["sm"] == 86
    assert "bf16" in report["gpus"][0]["precisions"]
    versions = {name: library["version"] for name, library in report["libraries"].items()}
    assert versions == {"NVRTC": "13.99", "cuBLASLt": "13.1.2", "cuDNN": "9.10.0"}
    objections = {each["nvrtc"]: each["objection"] for each in report["installations"]}
    assert objections[str(old / "libnvrtc.so.12")] == "it is older"
    assert "GPU 0: Mock GPU (sm_86)" in run_tool("doctor", env=machine(new)).stdout
    assert "no GPU 1" in doctor(machine(new), "--device=1", status=1)["remedies"][0]


def test_mixed_sets_are_refused(install, machine, doctor):
    mixed = install("mixed", 13, cublas=False, cudnn_for=12)
    libraries = doctor(machine(install("whole", 13), BURNISH_CUDA_HOME=mixed))["libraries"]
    assert libraries["NVRTC"]["path"].startswith(str(mixed))
    assert "has no cuBLASLt" in libraries["cuBLASLt"]["fault"]
    assert "for CUDA 12, and cannot be mixed with CUDA 13" in libraries["cuDNN"]["fault"]


def test_wheels_beside_the_tool_then_loaded_libraries_come_first(install, machine, doctor):
    packages = "prefix/lib/python3.12/site-packages"
    nvrtc = install(f"{packages}/nvidia/cuda_nvrtc/lib", 12)
    for wheel, file in (("cublas", "libcublasLt.so.12"), ("cudnn", "libcudnn.so.9")):
        (nvrtc.parents[1] / wheel / "lib").mkdir(parents=True)
        (nvrtc / file).rename(nvrtc.parents[1] / wheel / "lib" / file)
    (nvrtc.parents[2] / "nvidia_cudnn_cu12-9.10.dist-info").mkdir()
    newer, other = install("newer", 13), install("other", 12, minor=1)
    wheels = {str(nvrtc.parents[1] / wheel / "lib") for wheel in ("cuda_nvrtc", "cublas", "cudnn")}
    assert folders_in_use(doctor(machine(newer))) == wheels
    loaded = machine(newer, LD_PRELOAD=other / "libcublasLt.so.12")
    assert folders_in_use(doctor(loaded)) == {str(other)}


def test_a_pin_wins_and_a_bad_one_is_an_error(install, machine, doctor, lookup_path, tmp_path):
    old, new = install("old/lib64", 12), install("new", 13)
    assert folders_in_use(doctor(machine(new, BURNISH_CUDA_HOME=old.parent))) == {str(old)}
    for pin, driver, cause in ((tmp_path / "absent", 13000, "no libnvrtc"), (new, 12020, "580")):
        environment = machine(old, driver=driver, BURNISH_CUDA_HOME=pin)
        assert cause in doctor(environment, status=1)["remedies"][0]
        errors = run_tool(f"--onnx={lookup_path}", env=environment, status=1).stderr
        assert f"BURNISH_CUDA_HOME, '{pin}', cannot be used" in errors
        assert cause in errors


def test_a_driver_too_old_for_every_installation(install, machine, doctor, lookup_path):
    environment = machine(install("a", 12), install("b", 13), driver=11080)
    warnings = run_tool(f"--onnx={lookup_path}", "--skipInference", env=environment).stderr
    assert re.search("using the CPU.*needs driver 525 or later", warnings)
    assert doctor(environment)["device"] == "cpu"
    assert not doctor(environment, "--device=0", status=1)["ok"]


def test_a_stale_tool_is_reported_with_both_versions(machine, doctor, lone_tool, tmp_path):
    stale = tmp_path / "stale"
    stale.mkdir()
    for name in ("burnish", "trtexec"):
        (stale / name).write_text("#!/bin/sh\necho burnish 0.0.1 at somewhere\n")
        (stale / name).chmod(0o755)
    report = doctor(machine(PATH=f"{stale}:{Path(lone_tool).parent}"))
    assert report["other_tools"] == [
        {"path": str(stale / "burnish"), "burnish": "0.0.1", "first": True},
        {"path": str(stale / "trtexec"), "burnish": None, "first": True},
    ]
    both = f"{stale}/burnish, which is burnish 0.0.1, and this is burnish {burnish.__version__} at"
    assert any(f"{both} {lone_tool}" in remedy for remedy in report["remedies"])


def test_a_plugins_cuda_runtime_decides_the_major_version(
    install, machine, mocks, lone_tool, lookup_path, tmp_path
):
    old, new = install("old", 12), install("new", 13)
    runtime = shutil.copy(mocks / "mock12", tmp_path / "libcudart.so.12")
    source = (REPOSITORY / "examples/repeat_plugin.c").read_text()
    compile_library(tmp_path / "plugin.so", source, "-xnone", "-Wl,--no-as-needed", runtime)
    for flags, chosen in (([], new), ([f"--plugins={tmp_path / 'plugin.so'}"], old)):
        command = [lone_tool, f"--onnx={lookup_path}", "--verbose", "--skipInference", *flags]
        # The mocks can be chosen, but not used, so what follows the choice does not matter.
        done = subprocess.run(command, env=machine(old, new), capture_output=True, text=True)
        assert re.findall("using CUDA .* in (.*)", done.stdout)[0] == str(chosen)
