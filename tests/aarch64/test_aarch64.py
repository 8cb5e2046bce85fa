"""The cross build, under qemu. `./dev aarch64` runs it."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import burnish
from support import REPOSITORY, assert_outputs_match, run_tool
from workloads import skeletons

BUILD = REPOSITORY / "build/aarch64"
SYSTEM = Path("/usr/aarch64-linux-gnu")


def emulate(program, *arguments, root=SYSTEM, **options):
    """The program sees the files under `root` in place of the host's."""
    # The nearest to a Jetson Orin's processor.
    command = ["qemu-aarch64", "-cpu", "cortex-a76", "-L", root, BUILD / program, *arguments]
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"}
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_cpp_tests():
    # These would need an NVRTC for Arm.
    others = "--gtest_filter=-Compiling.*:Families/CudaTargets.*:Installations.NvrtcIsAsked*"
    assert "[  PASSED  ]" in emulate("tests/cpp/burnish_tests", "--gtest_brief=1", others)


@pytest.mark.parametrize("name", [*skeletons.TINY, *skeletons.IN_CI])
def test_an_engine_of_x86_opens_and_is_right(name, tmp_path):
    model, feed, case = skeletons.refill(name)
    onnx.save(model, tmp_path / "model.onnx")
    flags = [*case.get("flags", []), "--device=cpu", "--saveEngine=engine", "--skipInference"]
    run_tool("--onnx=model.onnx", *flags, cwd=tmp_path)

    for number, values in enumerate(feed.values()):
        values.tofile(tmp_path / str(number))
    files = ",".join(f"'{each}':{number}" for number, each in enumerate(feed))
    shapes = ",".join(
        f"'{each}':{'x'.join(map(str, feed[each].shape)) or 'scalar'}" for each in feed
    )
    flags = [f"--loadInputs={files}", f"--shapes={shapes}", "--exportOutput=outputs.json"]
    once = ["--duration=0", "--warmUp=0", "--iterations=1"]
    emulate("bin/burnish", "--loadEngine=engine", *flags, *once, cwd=tmp_path)

    want = burnish.build(model, device="reference").run(feed)
    got = {}
    for output in json.loads((tmp_path / "outputs.json").read_text()):
        like = want[output["name"]]
        got[output["name"]] = np.array(output["values"], like.dtype).reshape(like.shape)
    # A value that is quantized may be one step away.
    is_quantized = any(node.op_type.endswith("QuantizeLinear") for node in model.graph.node)
    assert_outputs_match(got, want, rel_l2=case["rel_l2"] if is_quantized else 1e-4)


@pytest.fixture
def jetson(tmp_path):
    """Makes a board with these files, and returns doctor's report on it."""

    def report(release, *files):
        (tmp_path / "lib").symlink_to(SYSTEM / "lib")
        for file in "etc/nv_tegra_release", *files:
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file).write_text(f"# R{release} (release), REVISION: 4.3, GCID: 1\n")
        return json.loads(emulate("bin/burnish", "doctor", "--json", root=tmp_path))

    return report


@pytest.mark.parametrize(
    ("release", "driver", "remedy"),
    [
        (35, "usr/lib/aarch64-linux-gnu/tegra", "install JetPack 6"),
        (36, "usr/lib/aarch64-linux-gnu/nvidia", "/aarch64-linux-gnu/nvidia to LD_LIBRARY_PATH"),
        (39, "opt/nvidia/l4t-gpu-libs/openrm", "/l4t-gpu-libs/openrm to LD_LIBRARY_PATH"),
        (36, "elsewhere", "nvidia-l4t-cuda"),
    ],
)
def test_doctor_says_where_jetpacks_driver_is(jetson, release, driver, remedy):
    report = jetson(release, f"{driver}/libcuda.so.1")
    assert report["jetson_linux"] == f"{release}.4.3"
    assert remedy in report["remedies"][0]


def test_doctor_finds_jetpacks_toolkit(jetson):
    folder = "usr/local/cuda-12.6/targets/aarch64-linux/lib"
    report = jetson(36, f"{folder}/libnvrtc.so.12", f"{folder}/libnvrtc-builtins.so.12.6")
    found = {each["nvrtc"]: each["cuda"] for each in report["installations"]}
    assert found[f"/{folder}/libnvrtc.so.12"] == "12.6"
