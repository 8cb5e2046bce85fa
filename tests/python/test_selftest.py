"""`burnish selftest` must tell a device whose kernels are right from one whose kernels are not."""

import re

from support import run_tool
from workloads.accept import with_fault


def test_every_model_builds_and_runs():
    report = run_tool("selftest", "--device=cpu").stdout
    assert re.search(r"^(\d\d+) of \1 passed", report, re.MULTILINE), report


def test_a_wrong_candidate_is_named_though_the_engine_does_without_it(planned_device):
    flags = ["selftest", "few-rows", f"--device={planned_device}"]
    assert "1 of 1 passed" in run_tool(*flags).stdout
    wrong = "few_rows" if isinstance(planned_device, int) else "onednn"
    environment = with_fault(f"wrong:{wrong}") | {"BURNISH_STRICT": "0"}
    report = run_tool(*flags, env=environment, status=1).stdout
    assert re.search(rf"FAILED .*\n +{wrong}.* is passed over", report), report
    assert "the error is above" not in report


def test_an_unknown_model_is_refused():
    assert "few-rows, convolution" in run_tool("selftest", "resnet", status=1).stderr
