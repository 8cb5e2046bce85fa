"""Writes the source archive to dist/, and from it a manylinux wheel for each interpreter.

usage: make_wheels.py [PYTHON...]
"""

import os
import platform
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from scikit_build_core.build import build_sdist

ROOT = Path(__file__).resolve().parent.parent
DIST = ROOT / "dist"
# Always the same folder, so that ccache has the library's objects for a second interpreter.
WORK = ROOT / "build/wheel"
# That of Ubuntu 22.04. auditwheel refuses a wheel that needs more, and tags it lower if it can.
PLATFORM = f"manylinux_2_35_{platform.machine()}"
SETTINGS = [
    "build-dir=build/install",
    "cmake.define.BURNISH_NOTICES_REQUIRED=ON",
    # nanobind allows the stable ABI from this Python on. An older one ignores it.
    "wheel.py-api=cp312",
]


def run_module(*words: str | Path) -> None:
    # auditwheel looks for patchelf, which is installed beside it.
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run([sys.executable, "-m", *words], env={**os.environ, "PATH": path}, check=True)


def make_wheel(archive: Path, python: str) -> None:
    shutil.rmtree(WORK, ignore_errors=True)
    with tarfile.open(archive) as files:
        files.extractall(WORK)
    (source,) = WORK.iterdir()
    flags = [f"--config-settings={setting}" for setting in SETTINGS]
    pip = ["pip", "--disable-pip-version-check", f"--python={shutil.which(python) or python}"]
    run_module(*pip, "wheel", "--no-deps", f"--wheel-dir={WORK}", *flags, source)
    (wheel,) = WORK.glob("*.whl")
    # The tool finds the wheel's own libgomp only once it is installed.
    check = [f"--plat={PLATFORM}", "--exclude=libburnish_gomp.so.*"]
    run_module("auditwheel", "repair", *check, f"--wheel-dir={DIST}", wheel)


def main(*pythons: str) -> None:
    os.chdir(ROOT)
    archive = DIST / build_sdist(str(DIST))
    for python in pythons or [sys.executable]:
        make_wheel(archive, python)
    for file in sorted(DIST.iterdir()):
        print(f"{file.relative_to(ROOT)}: {file.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
