"""burnish bench."""

import json

import pytest

from support import run_tool

BRIEFLY = ["--warmUp=0", "--duration=0"]
MODEL = {"onnx": "lookup.onnx", "shapes": "x:{batch}x4,ids:{batch}"}


@pytest.fixture
def suite(lookup_path):
    def write(**contents):
        path = lookup_path.with_name("suite.json")
        # As an editor on Windows saves it.
        text = json.dumps({"flags": BRIEFLY, **contents}, indent=1)
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
        return path

    return write


def test_one_failure_does_not_stop_the_rest(suite, planned_device):
    absent = {**MODEL, "onnx": "absent.onnx", "precisions": ["tf32"], "batches": [2]}
    path = suite(models=[absent, MODEL], precisions=["fp32", "fp16"], batches=[1, 8])
    done = run_tool("bench", path, f"--device={planned_device}", status=1)
    report = json.loads(path.with_name("suite.results.json").read_text())
    failed, *rows = report["results"]
    assert "No such file" in failed["failure"]
    assert [(row["model"], row["precision"], row["batch"]) for row in rows] == [
        ("lookup", precision, batch) for precision in ("fp32", "fp16") for batch in (1, 8)
    ]
    assert all(row["median_ms"] > 0 for row in rows)
    assert "for x with dimensions 8x4" in done.stdout
    assert done.stdout.splitlines()[-5].split() == ["absent", "tf32", "2", "FAILED"]
    assert report["toolchain"] == json.loads(path.with_name("suite.json.lock").read_text())
    assert ("NVRTC" in report["toolchain"]) == (planned_device != "cpu")


def test_a_changed_toolchain_is_named(suite, planned_device):
    path = suite(models=[{"onnx": "lookup.onnx"}])
    command = ["bench", path, f"--device={planned_device}"]
    assert "cannot read the lock file" in run_tool(*command, "--locked", status=1).stderr
    run_tool(*command)
    run_tool(*command, "--locked")

    lock = path.with_name("suite.json.lock")
    changed = json.dumps(json.loads(lock.read_text()) | {"NVRTC": "9.1"})
    lock.write_text(changed)
    assert "NVRTC was 9.1, and is now " in run_tool(*command, "--locked", status=1).stderr
    assert lock.read_text() == changed


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({}, "key 'models' not found"),
        ({"models": []}, "nothing to measure"),
        ({"models": ["lookup.onnx"]}, "where an object belongs"),
        ({"models": [MODEL], "batch": [1]}, "unknown key 'batch'"),
        ({"models": [MODEL], "batches": [1.5]}, "1.5 is not a batch size"),
        ({"models": [MODEL], "precisions": "fp16"}, "must be array"),
        ({"models": [MODEL], "precisions": ["half"]}, "no precision 'half'"),
        ({"models": [{"onnx": "lookup.onnx"}], "batches": [8]}, "have no {batch}"),
        ({"models": [MODEL], "flags": ["--dumpProfile"]}, "may only say how to build"),
    ],
)
def test_bad_suites(suite, contents, message):
    assert message in run_tool("bench", suite(**contents), "--device=cpu", status=1).stderr
