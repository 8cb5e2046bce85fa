"""Measures one row: burnish through its tool, and the peers."""

import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.rows import Row


class RowFailed(Exception):
    pass


@dataclass(frozen=True)
class Setup:
    tool: Path
    device: str
    work: Path
    logs: Path
    threads: int
    duration_s: float
    timeout_s: float
    build_flags: list[str]
    profile: bool

    def model(self, row: Row) -> Path:
        return row.onnx(self.work)

    def log(self, row: Row) -> Path:
        return self.logs / f"{row.model}-{row.batch}.log"

    def timing_cache(self, row: Row) -> Path:
        return self.log(row).with_suffix(".timings")


def expected(row: Row, setup: Setup, kind: str) -> dict[str, NDArray[Any]]:
    with np.load(row.folder(setup.work) / "expected.npz") as saved:
        return {key.partition(":")[2]: saved[key] for key in saved if key.startswith(f"{kind}:")}


def _run_tool(flags: list[str], row: Row, setup: Setup, scratch: Path) -> str:
    """Adds the tool's output to the row's log, and returns it. Every run has empty caches."""
    caches = tempfile.mkdtemp(dir=scratch)
    environment = os.environ | {
        "BURNISH_CACHE_DIR": caches,
        "CUDA_CACHE_PATH": caches,
        "OMP_NUM_THREADS": str(setup.threads),
    }
    command = [str(setup.tool), *flags, f"--device={setup.device}", "--verbose"]
    with setup.log(row).open("a+", errors="replace") as log:
        start = log.tell()
        try:
            done = subprocess.run(
                command,
                cwd=scratch,
                env=environment,
                stdout=log,
                stderr=log,
                timeout=setup.timeout_s,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise RowFailed(f"the tool took over {setup.timeout_s:g} s") from None
        log.seek(start)
        output = log.read()
    if done.returncode:
        errors = " ".join(re.findall(r"\[E\] +(.*)", output))
        raise RowFailed(f"the tool exited with {done.returncode}: {errors[:300]}")
    return output


def _figure(pattern: str, output: str) -> float:
    found = re.search(pattern.replace("#", r"([\d.e+-]+)"), output)
    if not found:
        raise RowFailed(f"the log has no line like {pattern!r}")
    return float(found[1])


def _device_mib(output: str) -> float | None:
    found = re.search(r"Device memory: ([\d.e+-]+) MiB of weights, ([\d.e+-]+) MiB", output)
    return sum(map(float, found.groups())) if found else None


def _as_float(raw: NDArray[np.uint8], precision: str) -> NDArray[Any]:
    if precision == "bf16":
        return (raw.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return raw.view(np.float16 if precision == "fp16" else np.float32)


def _largest_error(row: Row, setup: Setup, scratch: Path) -> float:
    """Compares the first and last row of the outputs that the timed run left behind."""
    errors = []
    for name, want in expected(row, setup, "ends").items():
        (path,) = scratch.glob(f"{name}.output.*.raw")
        rows = np.fromfile(path, np.uint8).reshape(row.batch, -1)[sorted({0, row.batch - 1})]
        got = _as_float(rows, row.precision).astype(np.float64).reshape(want.shape)
        errors.append(np.linalg.norm(got - want) / np.linalg.norm(want))
    return float(np.max(errors))


def shapes_flag(flag: str, shapes: Mapping[str, Iterable[int]]) -> str:
    return f"--{flag}=" + ",".join(f"{k}:{'x'.join(map(str, v))}" for k, v in shapes.items())


def build_engine(row: Row, setup: Setup, engine: Path, flags: list[str]) -> dict[str, Any]:
    """Builds the row's model in the row's precision. `flags` give the shapes."""
    flags = [f"--onnx={setup.model(row)}", f"--saveEngine={engine}", "--skipInference", *flags]
    if row.precision != "fp32":
        formats = [f"--{role}IOFormats={row.precision}:chw" for role in ("input", "output")]
        flags += [f"--{row.precision}", *formats]
    built = _run_tool([*flags, *setup.build_flags], row, setup, engine.parent)
    return {
        "build_s": _figure("Engine built in # sec", built),
        "peak_mib": _figure("Peak host memory so far: # MiB", built),
        "model_mib": setup.model(row).stat().st_size / 2**20,
        "device_mib": _device_mib(built),
    }


def time_engine(row: Row, setup: Setup, engine: Path, *more_flags: str) -> dict[str, Any]:
    shapes = expected(row, setup, "shape")
    flags = [
        f"--loadEngine={engine}",
        shapes_flag("shapes", shapes),
        "--loadInputs=" + ",".join(f"{name}:{name}.bin" for name in shapes),
        "--noDataTransfers",
        f"--duration={setup.duration_s}",
        "--dumpRawBindingsToFile",
        *more_flags,
    ]
    if setup.profile:
        flags += ["--dumpProfile", "--dumpLayerInfo", "--profilingVerbosity=detailed"]
    with tempfile.TemporaryDirectory(dir=setup.work) as folder:
        scratch = Path(folder)
        for name in shapes:
            (scratch / f"{name}.bin").symlink_to(row.folder(setup.work) / f"{name}.bin")
        ran = _run_tool(flags, row, setup, scratch)
        return {
            "ms": _figure(r"\] GPU Compute Time: .*median = # ms", ran),
            "runs_per_s": _figure("Throughput: # qps", ran),
            "error": _largest_error(row, setup, scratch),
            "load_s": _figure("Engine deserialized in # sec", ran),
        }


def static_flags(row: Row, setup: Setup, timing_cache: Path) -> list[str]:
    shapes = shapes_flag("shapes", expected(row, setup, "shape"))
    return [shapes, f"--timingCacheFile={timing_cache}"]


def measure_burnish(row: Row, setup: Setup) -> dict[str, Any]:
    """Builds for the row's shape with empty caches, and leaves a timing cache beside the log."""
    setup.log(row).write_text("")
    setup.timing_cache(row).unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(dir=setup.work) as folder:
        engine = Path(folder) / "model.engine"
        built = build_engine(row, setup, engine, static_flags(row, setup, setup.timing_cache(row)))
        return built | time_engine(row, setup, engine)


def time_onnxruntime(row: Row, setup: Setup) -> float:
    """The median in milliseconds, with all of its optimisations, timed as the tool times."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setup.threads
    session = onnxruntime.InferenceSession(
        setup.model(row), options, providers=["CPUExecutionProvider"]
    )
    shapes = expected(row, setup, "shape")
    feed = {}
    for each in session.get_inputs():
        dtype = np.int64 if "int64" in each.type else np.float32
        values = np.fromfile(row.folder(setup.work) / f"{each.name}.bin", dtype)
        feed[each.name] = values.reshape(shapes[each.name])

    def times(seconds: float, at_least: int) -> list[float]:
        taken: list[float] = []
        while len(taken) < at_least or sum(taken) < seconds:
            start = time.perf_counter()
            session.run(None, feed)
            taken.append(time.perf_counter() - start)
        return taken

    times(0.2, 2)
    return 1000 * statistics.median(times(setup.duration_s, 10))
