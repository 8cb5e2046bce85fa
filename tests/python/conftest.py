"""Fixtures that choose devices.

BURNISH_TEST_DEVICES lists the devices to test, such as "0" or "cpu,reference"; a GPU that it names
must be usable. Without it, tests run on the CPU, on the reference evaluator, and on GPU 0 if there
is one.
"""

import os
import sys
from functools import cache

import numpy as np
import onnx
import pytest

import burnish
import language_models
import lookup_model
from support import TOOL, gpu_family, model_from_text

# Otherwise the tuner would pass over a wrong kernel, and its test would pass.
os.environ.setdefault("BURNISH_STRICT", "1")
os.environ.setdefault("BURNISH_VERIFY", "1")
if not TOOL.with_name("python3").exists():  # As in a build tree.
    os.environ.setdefault("BURNISH_PYTHON", sys.executable)

CHOSEN = os.environ.get("BURNISH_TEST_DEVICES", "")
NAMES = (CHOSEN or "cpu,reference,0").replace(" ", "").split(",")
DEVICES = [int(name) if name.isdigit() else name for name in NAMES]
SIMULATED = ["simulated"] if "cpu" in DEVICES else []


@cache
def why_unusable(gpu):
    try:
        burnish.build(model_from_text("g (float[1] x) => (float[1] y) { y = Relu(x) }"), device=gpu)
    except burnish.Error as error:
        return error.cause
    return None


def usable(device):
    if isinstance(device, int) and (reason := why_unusable(device)):
        (pytest.fail if CHOSEN else pytest.skip)(f"GPU {device} is not usable: {reason}")
    return device


def device_id(device):
    return f"gpu{device}" if isinstance(device, int) else device


@pytest.fixture(params=DEVICES, ids=device_id)
def device(request):
    """Each device in turn, as burnish.build takes it: "cpu", "reference" or a GPU's number."""
    return usable(request.param)


@pytest.fixture(params=[each for each in DEVICES if each != "reference"], ids=device_id)
def planned_device(request):
    """Each device that has tactics and plans: all but the reference evaluator."""
    return usable(request.param)


@pytest.fixture(params=[each for each in DEVICES if isinstance(each, int)], ids=device_id)
def gpu(request):
    """A GPU's number, for tests that mean nothing elsewhere."""
    return usable(request.param)


@pytest.fixture
def simulated_gpu(monkeypatch):
    """Has "cpu" planned for and driven as an sm_90 GPU is."""
    monkeypatch.setenv("BURNISH_SIMULATE_GPU", "1")


def usable_or_simulated(request):
    if request.param != "simulated":
        return usable(request.param)
    request.getfixturevalue("simulated_gpu")
    return "cpu"


@pytest.fixture(params=DEVICES + SIMULATED, ids=device_id)
def flow_device(request):
    """Each device, and a simulated GPU, for tests of what only a GPU's program does."""
    return usable_or_simulated(request)


@pytest.fixture(params=[each for each in DEVICES if each != "cpu"] + SIMULATED, ids=device_id)
def rounding_device(request):
    """Each device that has 16-bit types: all but the CPU, and a simulated GPU."""
    return usable_or_simulated(request)


@pytest.fixture(
    params=[each for each in DEVICES if isinstance(each, int)] + SIMULATED, ids=device_id
)
def distant_device(request):
    """Each device that has memory of its own: the GPUs, and a simulated one."""
    return usable_or_simulated(request)


@pytest.fixture
def hopper(gpu):
    if gpu_family(gpu) != 90:
        pytest.skip("only Hopper has this kernel")
    return gpu


@pytest.fixture
def hopper_device(distant_device):
    """Hopper, and a simulated GPU, which gets the same passes."""
    if distant_device != "cpu" and gpu_family(distant_device) != 90:
        pytest.skip("only Hopper has this kernel")
    return distant_device


def with_chains(gpu):
    if gpu_family(gpu) < 75:
        pytest.skip("chains need tensor cores")
    return gpu


@pytest.fixture(params=["own", "mma"])
def chaining_gpu(request, gpu, monkeypatch):
    """A GPU that chains products. Hopper does so a second time, as sm_86."""
    if request.param == "mma":
        if gpu_family(gpu) != 90:
            pytest.skip("its own kernels use mma.sync")
        monkeypatch.setenv("BURNISH_GPU_FAMILY", "86")
    return with_chains(gpu)


@pytest.fixture
def chaining_device(distant_device):
    """Each device that has a tactic for chains: a GPU with tensor cores, and a simulated one."""
    return distant_device if distant_device == "cpu" else with_chains(distant_device)


@pytest.fixture
def chains_win(monkeypatch):
    """Has a chain's first kernel win if it agrees with the generic tactic's separate steps."""
    monkeypatch.setenv("BURNISH_UNTIMED", "1")
    monkeypatch.setenv("BURNISH_TACTICS", "chained")


@pytest.fixture
def checkpoint(monkeypatch):
    """Gives the folder of a family's tiny language model, whose export is kept between runs."""
    language_models.transformers()
    monkeypatch.setenv("BURNISH_CACHE_DIR", str(language_models.cache_folder()))
    return language_models.checkpoint


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def lookup_path(tmp_path):
    """The path of a file that holds lookup_model.model()."""
    path = tmp_path / "lookup.onnx"
    onnx.save(lookup_model.model(), path)
    return path
