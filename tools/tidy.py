"""Runs clang-tidy on the sources of a build, except those unchanged since their last clean run.

    python tools/tidy.py BUILD_FOLDER [PATH...]

Clean runs are remembered by content, in the user's cache folder, so checkouts share them.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parents[1]
CLEAN_RUNS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "burnish-tidy"


@cache
def quoted_includes(file: Path) -> list[str]:
    return re.findall(r'^#\s*include\s+"(.+?)"', file.read_text(), re.MULTILINE)


def own_files(source: Path, include_folders: list[Path]) -> list[Path]:
    """`source`, and every header of this project that it reaches."""
    files = [source]
    for file in files:
        for name in quoted_includes(file):
            candidates = (folder / name for folder in [file.parent, *include_folders])
            header = next((path.resolve() for path in candidates if path.is_file()), None)
            if header and header not in files:
                files.append(header)
    return files


def fingerprint(files: list[Path], words: list[str], version: bytes) -> str:
    digest = hashlib.sha256(version + (ROOT / ".clang-tidy").read_bytes())
    # No source tests NDEBUG, so leaving it out lets the presets share their clean runs.
    settings = [word for word in words if word.startswith(("-D", "-std")) and word != "-DNDEBUG"]
    digest.update(" ".join(settings).encode())
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()


def check(source: Path, build: Path, stamp: Path) -> bool:
    command = [TIDY, "--quiet", f"--config-file={ROOT}/.clang-tidy", "-p", str(build), str(source)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        print(done.stdout or done.stderr, end="", flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    build, *chosen = (Path(argument).resolve() for argument in sys.argv[1:])
    version = subprocess.run([TIDY, "--version"], capture_output=True, check=True).stdout
    CLEAN_RUNS.mkdir(parents=True, exist_ok=True)
    stamps = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        words = shlex.split(entry["command"])
        files = own_files(source, [Path(word[2:]) for word in words if word.startswith("-I")])
        # What the build writes names this checkout's paths, or repeats a source.
        files = [f for f in files if not any(map(f.is_relative_to, (build, ROOT / ".venv")))]
        sources = [file for file in files if file.suffix == ".cpp"]
        if any(file.is_relative_to(path) for file in sources for path in chosen or [ROOT]):
            stamps[source] = CLEAN_RUNS / fingerprint(files, words, version)
    stale = [source for source, stamp in stamps.items() if not stamp.exists()]
    print(f"clang-tidy: {len(stale)} of {len(stamps)} files to check", flush=True)
    jobs = int(os.environ.get("BURNISH_JOBS") or len(os.sched_getaffinity(0)))
    with ThreadPoolExecutor(jobs) as pool:
        verdicts = list(pool.map(lambda source: check(source, build, stamps[source]), stale))
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
