"""What a process that serves for months needs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import burnish
import lookup_model
from support import assert_outputs_match, compile_library, run_tool


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="ASan holds freed memory")
def test_nothing_leaks_over_100000_runs(planned_device):
    engine = burnish.build(lookup_model.model(), device=planned_device, shapes=lookup_model.SHAPES)
    feeds = [lookup_model.inputs(count) for count in range(1, 9)]

    def run(count):
        for turn in range(count):
            outputs = engine.run(feeds[turn % 8])
        assert_outputs_match(outputs, lookup_model.expected(feeds[7]))
        return resident_bytes()

    warm = run(2000)
    # The smallest allocation, if each run lost one, would come to three times as much.
    assert run(100_000) - warm < 1 << 20


KILLED_IN_WRITING = """
#include <signal.h>
int fsync(int file) { return raise(SIGKILL); }
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_kill_9_during_a_save_leaves_the_old_engine(lookup_path, tmp_path):
    compile_library(tmp_path / "kill.so", KILLED_IN_WRITING)
    (tmp_path / "m.engine").write_bytes(b"the old engine")
    flags = [f"--onnx={lookup_path}", "--device=cpu", f"--saveEngine={tmp_path / 'm.engine'}"]
    run_tool(*flags, status=-9, env=os.environ | {"LD_PRELOAD": str(tmp_path / "kill.so")})
    assert (tmp_path / "m.engine").read_bytes() == b"the old engine"


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_another_releases_library_on_the_path_is_not_taken(tmp_path):
    compile_library(tmp_path / "libburnish.so", "")
    printed = subprocess.check_output(
        [sys.executable, "-c", "import burnish; print(burnish.__version__)"],
        env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)},
        text=True,
    )
    assert printed.strip() == burnish.__version__
