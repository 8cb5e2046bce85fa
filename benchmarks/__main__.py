"""Prints burnish's time beside its peer's: PyTorch on a GPU, onnxruntime on the CPU."""

import argparse
import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.measure import RowFailed, Setup, measure_burnish, time_onnxruntime, time_torch
from benchmarks.rows import CPU_ROWS, GPU_ROWS, Row

HEADER = (
    f"{'row':<20}{'type':<6}{'ours ms':>9}{'peer ms':>9}{'speed-up':>10}{'error':>9}"
    f"{'build s':>9}{'load s':>8}{'peak MiB':>10}{'model MiB':>11}"
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    installed = shutil.which("burnish", path=Path(sys.executable).parent) or shutil.which("burnish")
    add("--tool", type=Path, default=installed, required=not installed, help="the burnish tool")
    add("--device", help="a GPU's number or cpu (default: GPU 0 if there is one)")
    add("--rows", help="a subset, such as resnet50:1,bert_base")
    add("--duration", type=float, default=3, help="seconds of timing for each row")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--live-peer", action="store_true", help="time PyTorch here, for minutes a row")
    add("--profile", action="store_true", help="add each layer's time and tactic to the logs")
    add("--flag", action="append", default=[], help="a further build flag: --flag=--noTF32")
    add("--timeout", type=float, default=600, help="seconds for each build and each run")
    add("--tiny", action="store_true", help="narrow models, to try the benchmark itself")
    add("--prepare-only", action="store_true", help="export, and measure nothing")
    add("--work", type=Path, default=Path("build/benchmarks"), help="exports, which are reused")
    add("--logs", type=Path, help="a log for each row, and results.json (default: WORK/logs)")
    return parser.parse_args()


def has_gpu() -> bool:
    tool = shutil.which("nvidia-smi")
    return bool(tool and subprocess.run([tool, "-L"], capture_output=True).returncode == 0)


def choose_rows(rows: Sequence[Row], wanted: str | None) -> list[Row]:
    names = wanted.split(",") if wanted else [row.name for row in rows]
    for name in names:
        if not any(name in (row.name, row.model) for row in rows):
            sys.exit(f"no row is named {name}; choose from {', '.join(row.name for row in rows)}")
    return [row for row in rows if row.name in names or row.model in names]


def prepare_model(rows: list[Row], work: Path, tiny: bool, threads: int) -> None:
    from benchmarks.prepare import prepare  # Only a worker pays for importing PyTorch.

    prepare(rows, work, tiny, threads)


def prepare_all(rows: list[Row], setup: Setup, tiny: bool) -> dict[str, Future[None]]:
    """Prepares the models side by side, and waits for all, so that none disturbs a measurement."""
    missing: dict[str, list[Row]] = {}
    for row in rows:
        if not (row.folder(setup.work) / "expected.npz").exists():
            missing.setdefault(row.model, []).append(row)
    if not missing:
        return {}
    print(f"exporting {', '.join(missing)} to {setup.work}", flush=True)
    workers = min(len(missing), setup.threads)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
        return {
            model: pool.submit(prepare_model, its, setup.work, tiny, setup.threads // workers)
            for model, its in missing.items()
        }


def measure(row: Row, setup: Setup, live_peer: bool) -> dict[str, Any]:
    result: dict[str, Any] = dict(measure_burnish(row, setup))
    if row.recorded_peer_ms is None:
        result["peer_ms"] = time_onnxruntime(row, setup)
    else:
        result["peer_ms"] = time_torch(row) if live_peer else row.recorded_peer_ms
    result["speed_up"] = result["peer_ms"] / result["ms"]
    if not result["error"] <= row.tolerance:
        result["failure"] = f"WRONG: the error is above {row.tolerance:g}"
    return result


def describe(row: Row, result: dict[str, Any]) -> str:
    line = f"{row.name:<20}{row.precision:<6}"
    if "ms" in result:
        line += (
            "{ms:>9.3f}{peer_ms:>9.3f}{speed_up:>10.2f}{error:>9.1e}"
            "{build_s:>9.1f}{load_s:>8.2f}{peak_mib:>10.0f}{model_mib:>11.0f}"
        ).format(**result)
    return f"{line}  {result.get('failure', '')}".rstrip()


def main() -> int:
    args = parse_arguments()
    work = args.work.resolve() / ("tiny" if args.tiny else "full")
    setup = Setup(
        tool=args.tool.resolve(),
        device=args.device or ("0" if has_gpu() else "cpu"),
        work=work,
        logs=(args.logs or args.work / "logs").resolve(),
        threads=args.threads,
        duration_s=args.duration,
        timeout_s=args.timeout,
        build_flags=args.flag,
        profile=args.profile,
    )
    on_gpu = setup.device.isdigit()
    rows = choose_rows(GPU_ROWS if on_gpu else CPU_ROWS, args.rows)
    setup.logs.mkdir(parents=True, exist_ok=True)
    exports = prepare_all(rows, setup, args.tiny)
    if args.prepare_only:
        for export in exports.values():
            export.result()
        return 0

    if on_gpu:
        print("peer: PyTorch,", "timed here" if args.live_peer else "as recorded on an H100")
    else:
        print(f"peer: onnxruntime, timed here; {setup.threads} threads each")
    print(HEADER, flush=True)
    results: dict[str, dict[str, Any]] = {}
    for row in rows:
        try:
            if row.model in exports and (error := exports[row.model].exception()):
                raise RowFailed(f"the export failed: {error!r}")
            results[row.name] = measure(row, setup, args.live_peer)
        except (RowFailed, OSError, ValueError) as failure:
            results[row.name] = {"failure": f"FAILED: {failure}"}
        print(describe(row, results[row.name]), flush=True)
        (setup.logs / "results.json").write_text(json.dumps(results, indent=2) + "\n")

    speed_ups = [result["speed_up"] for result in results.values() if "failure" not in result]
    if speed_ups:
        print(
            f"speed-up over {len(speed_ups)} of {len(rows)} rows: geometric mean "
            f"{statistics.geometric_mean(speed_ups):.2f}, lowest {min(speed_ups):.2f}"
        )
    print(f"logs: {setup.logs}")
    return int(len(speed_ups) < len(rows))


if __name__ == "__main__":
    sys.exit(main())
