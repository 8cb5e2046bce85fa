"""`burnish selftest` must tell a device whose kernels are right from one whose kernels are not."""

import re

from support import run_tool
from workloads.accept import with_fault


def test_every_model_passes(planned_device):
    report = run_tool("selftest", f"--device={planned_device}").stdout
    assert re.search(r"^(\d\d+) of \1 passed", report, re.MULTILINE), report


def test_a_wrong_candidate_is_named_though_the_engine_does_without_it(planned_device):
    wrong = "mma" if isinstance(planned_device, int) else "onednn"
    environment = with_fault(f"wrong:{wrong}") | {"BURNISH_STRICT": "0"}
    flags = ["convolution", f"--device={planned_device}"]
    report = run_tool("selftest", *flags, env=environment, status=1).stdout
    assert re.search(rf"FAILED +\d\.\de-0[4-9].*\n +{wrong}.* is passed over", report), report
    assert "0 of 2 passed" in report


def test_an_unknown_model_is_refused():
    assert "few-rows, convolution" in run_tool("selftest", "resnet", status=1).stderr
