"""burnish reduce."""

import re
import shlex
import signal
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from burnish._tools.worker import StoppedError, Worker
from faulty_models import residual_blocks, with_fault_in
from python_commands import run_command
from support import model_from_text


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reduce(model, *flags, **options):
    """The report, and the names of the nodes that are left."""
    onnx.save(model, "m.onnx")
    report = run_command("reduce", "m.onnx", *flags, **options).stdout
    return report, [node.name for node in onnx.load("m.reduced.onnx").graph.node]


def printed_command(report):
    return shlex.split(re.search(r"To see it fail:\n  burnish (.*)", report)[1])


def test_500_nodes_shrink_to_the_one_with_a_planted_fault(planned_device):
    env = with_fault_in("down_61")
    flags = [f"--device={planned_device}", "--shapes=x:8x32", "--precisionConstraints=obey"]
    report, left = reduce(residual_blocks(100), *flags, "--layerPrecisions=up_3:fp32", env=env)
    assert "of 500 nodes, fails at verify" in report
    assert left == ["down_61"]
    onnx.checker.check_model("m.reduced.onnx", full_check=True)
    again = run_command(*printed_command(report), env=env, status=1)
    assert "First wrong node: 'down_61'" in again.stdout
    run_command(*printed_command(report))


def test_a_failure_to_build():
    model = residual_blocks(6)
    model.graph.node[11].op_type = "Mystery"
    model.graph.node[23].op_type = "Enigma"
    report, left = reduce(model, "--device=cpu")
    assert "fails at build" in report
    assert left == ["relu_2"]
    assert "Mystery" in run_command(*printed_command(report), status=1).stderr


def test_a_failure_to_run_keeps_the_values_that_cause_it():
    graph = """g (int64[2] ids) => (y) {
        doubled = Add(ids, ids)
        [fine] first = Gather(table, ids)
        [beyond] second = Gather(table, doubled)
        y = Add(first, second)
    }"""
    np.save("ids.npy", [1, 3])
    model = model_from_text(graph, {"table": np.ones(4, np.float32)})
    report, left = reduce(model, "--device=cpu", "--inputs=ids.npy", "--fails=run")
    assert left == ["beyond"]
    assert np.load("m.reduced.inputs.npz")["doubled"].tolist() == [2, 6]
    assert "out of range" in run_command(*printed_command(report), status=1).stderr


def test_it_does_not_slip_to_another_failure():
    model = residual_blocks(2)
    model.graph.node[1].attribute.append(helper.make_attribute("stray", 1))
    model.graph.node[8].op_type = "Mystery"
    assert reduce(model, "--device=cpu")[1] == ["squash_1"]


def holding(*nodes):
    """A shell's test that the model has these nodes. Only there does an operator follow a name."""
    return " && ".join(['test -s "$1"', *(f'grep -qa \'{node}"\' "$0"' for node in nodes)])


@pytest.mark.parametrize(("flags", "ending"), [([], "exit 3"), (["--match=fou+nd"], "echo found")])
def test_a_command_of_the_users(flags, ending):
    script = f"if {holding('up_0', 'down_1')}; then {ending}; else exit 4; fi"
    left = reduce(residual_blocks(2), *flags, "--", "sh", "-c", script, "{}", "{inputs}")[1]
    assert left == ["up_0", "down_1"]


def test_a_command_that_hangs():
    model = model_from_text("g (float[2] x) => (y) { [slow] t = Abs(x) [fast] y = Neg(t) }")
    script = f"if {holding('slow')}; then sleep 600; fi"
    report, left = reduce(model, "--timeout=1", "--", "sh", "-c", script, "{}", "{inputs}")
    assert "did not end within 1 s" in report
    assert left == ["slow"]


def test_a_crash_or_a_hang_of_the_library_is_survived():
    worker = Worker(timeout=1)
    with pytest.raises(StoppedError, match="it crashed: Killed"):
        worker.call(signal.raise_signal, signal.SIGKILL)
    with pytest.raises(StoppedError, match="did not end within 1 s"):
        worker.call(time.sleep, 600)
    assert worker.call(abs, -2) == 2
    worker.stop()


def test_an_interrupt_keeps_the_smallest_model_so_far():
    # The third trial is the first after a half of the model has been dropped.
    script = (
        'echo >> trials; [ "$(wc -l < trials)" -lt 3 ] || { kill -TERM $PPID; sleep 600; }; exit 3'
    )
    assert len(reduce(residual_blocks(2), "--", "sh", "-c", script, status=1)[1]) == 5


def test_nothing_is_written_for_a_model_that_passes(lookup_path, tmp_path):
    assert "does not fail" in run_command("reduce", lookup_path, "--device=cpu", status=1).stderr
    assert list(tmp_path.iterdir()) == [lookup_path]


def test_the_model_is_never_overwritten(lookup_path):
    before = lookup_path.read_bytes()
    Path("link.onnx").symlink_to(lookup_path)
    done = run_command("reduce", lookup_path, "--output=link.onnx", "--", "false", status=1)
    assert "would overwrite" in done.stderr
    assert lookup_path.read_bytes() == before
