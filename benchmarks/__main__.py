"""Prints burnish's time beside its peer's: PyTorch on a GPU, onnxruntime on the CPU."""

import argparse
import json
import math
import os
import shutil
import statistics
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from benchmarks import deployment, live_peer, recorded_peer
from benchmarks.exports import prepare_all
from benchmarks.gpu import gpu_name
from benchmarks.measure import RowFailed, Setup, measure_burnish, time_onnxruntime
from benchmarks.rows import (
    CPU_ROWS,
    GENERAL_ROWS,
    GPU_ROWS,
    QUANTIZED_ROWS,
    ZOO_SUITES,
    Row,
    ZooRow,
)

SUITES = ("main", "general", "quantized", *ZOO_SUITES, "operators")
HEADER = (
    f"{'row':<25}{'type':<6}{'ours ms':>9}{'peer ms':>9}{'speed-up':>10}{'error':>9}"
    f"{'build s':>9}{'load s':>8}{'peak MiB':>10}{'model MiB':>11}"
)
MEMORY_HEADER = f"{'GPU MiB':>9}{'peer MiB':>10}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    installed = shutil.which("burnish", path=Path(sys.executable).parent) or shutil.which("burnish")
    add("--tool", type=Path, default=installed, required=not installed, help="the burnish tool")
    add("--device", help="a GPU's number or cpu (default: GPU 0 if there is one)")
    add("--suite", choices=SUITES, default="main", help="see docs/workloads.md")
    add("--rows", help="a subset, such as resnet50:1,bert_base")
    add(
        "--duration", type=float, help="seconds of timing for each row (default: 3; operators: 0.1)"
    )
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--live-peer", action="store_true", help="time PyTorch here, which takes minutes")
    add("--deployment", help=f"further measurements: all, or some of {','.join(deployment.PARTS)}")
    add("--reuse", action="store_true", help="keep the rows' results that LOGS already holds")
    add("--profile", action="store_true", help="add each layer's time and tactic to the logs")
    add("--flag", action="append", default=[], help="a further build flag: --flag=--noTF32")
    add("--timeout", type=float, default=600, help="seconds for each build and each run")
    add("--tiny", action="store_true", help="narrow models, to try the benchmark itself")
    add("--prepare-only", action="store_true", help="export, and measure nothing")
    add("--work", type=Path, default=Path("build/benchmarks"), help="exports, which are reused")
    add("--logs", type=Path, help="a log for each row, and results.json (default: WORK/logs)")
    args = parser.parse_args()
    if args.duration is None:
        args.duration = 0.1 if args.suite == "operators" else 3
    if args.suite == "operators":
        for name in ("deployment", "reuse", "profile", "flag", "tiny", "prepare_only"):
            if getattr(args, name):
                parser.error(f"--suite=operators does not take --{name.replace('_', '-')}")
    if args.suite in ZOO_SUITES and args.deployment:
        parser.error(f"--suite={args.suite} does not take --deployment: its shapes are fixed")
    parts = args.deployment.split(",") if args.deployment else []
    args.deployment = list(deployment.PARTS) if parts == ["all"] else parts
    if unknown := set(args.deployment) - set(deployment.PARTS):
        parser.error(f"--deployment has no part named {', '.join(sorted(unknown))}")
    return args


def suite_rows(suite: str, on_gpu: bool) -> Sequence[Row]:
    if suite == "main":
        return GPU_ROWS if on_gpu else CPU_ROWS
    if suite == "quantized":
        return QUANTIZED_ROWS if on_gpu else sys.exit("only a GPU multiplies in 8 bits")
    if suite in ZOO_SUITES:
        return [ZooRow(model, "fp16" if on_gpu else "fp32") for model in ZOO_SUITES[suite]]
    # The smaller batch of each model is enough for a CPU.
    return (
        GENERAL_ROWS if on_gpu else [Row(r.model, r.batch, "fp32", 1e-4) for r in GENERAL_ROWS[::2]]
    )


def choose_rows(rows: Sequence[Row], wanted: str | None) -> list[Row]:
    names = wanted.split(",") if wanted else [row.name for row in rows]
    for name in names:
        if not any(name in (row.name, row.model) for row in rows):
            sys.exit(f"no row is named {name}; choose from {', '.join(row.name for row in rows)}")
    return [row for row in rows if row.name in names or row.model in names]


def measure(
    row: Row,
    setup: Setup,
    peer: Future[live_peer.Figures] | None,
    card: str,
    earlier: Mapping[str, dict[str, Any]],
) -> dict[str, Any]:
    result: dict[str, Any] = dict(measure_burnish(row, setup))
    if not setup.device.isdigit():
        result["peer_ms"] = time_onnxruntime(row, setup)
    elif row.network != row.model:
        result["peer_ms"] = earlier.get(f"{row.network}:{row.batch}", {}).get("ms", math.nan)
    elif not peer:
        result |= recorded_peer.figures(row, card)
    elif error := peer.exception():
        return result | {"peer_ms": math.nan, "speed_up": math.nan, "failure": f"FAILED: {error}"}
    else:
        result |= peer.result()
    result["speed_up"] = result["peer_ms"] / result["ms"]
    if not result["error"] <= row.tolerance:
        result["failure"] = f"WRONG: the error is above {row.tolerance:g}"
    return result


def describe(row: Row, result: dict[str, Any]) -> str:
    line = f"{row.name:<25}{row.precision:<6}"
    if "ms" in result:
        line += (
            "{ms:>9.3f}{peer_ms:>9.3f}{speed_up:>10.2f}{error:>9.1e}"
            "{build_s:>9.1f}{load_s:>8.2f}{peak_mib:>10.0f}{model_mib:>11.0f}"
        ).format(**result)
    if "peer_peak_mib" in result:
        for mib, width in ((result["device_mib"], 9), (result["peer_peak_mib"], 10)):
            line += (f"{mib:.0f}" if mib else "-").rjust(width)
    return f"{line}  {result.get('failure', '')}".rstrip()


def sweep_operators(setup: Setup, wanted: str | None) -> int:
    # OpenMP reads this as burnish is imported.
    os.environ["OMP_NUM_THREADS"] = str(setup.threads)
    from benchmarks import operators

    sweep = operators.Sweep(setup.device, setup.threads, setup.duration_s)
    return operators.run(sweep, wanted, setup.logs)


def main() -> int:
    args = parse_arguments()
    work = args.work.resolve() / ("tiny" if args.tiny else "full")
    setup = Setup(
        tool=args.tool.resolve(),
        device=args.device or ("0" if gpu_name("0") else "cpu"),
        work=work,
        logs=(args.logs or args.work / "logs").resolve(),
        threads=args.threads,
        duration_s=args.duration,
        timeout_s=args.timeout,
        build_flags=args.flag,
        profile=args.profile,
    )
    if args.suite == "operators":
        return sweep_operators(setup, args.rows)
    on_gpu = setup.device.isdigit()
    rows = choose_rows(suite_rows(args.suite, on_gpu), args.rows)
    setup.logs.mkdir(parents=True, exist_ok=True)
    saved = setup.logs / "results.json"
    earlier = json.loads(saved.read_text()) if args.reuse and saved.exists() else {}
    results: dict[str, dict[str, Any]] = {k: v for k, v in earlier.items() if "failure" not in v}
    float_rows = [row for row in rows if row.network == row.model]
    new_rows = [row for row in rows if row.name not in results]
    gpu = gpu_name(setup.device) if on_gpu else ""
    card = recorded_peer.choose_card(float_rows, gpu)
    args.live_peer |= not card
    modes = "graph,frozen,compile" if args.suite == "main" else "graph,compile"
    is_live = on_gpu and args.live_peer and not args.prepare_only
    peers = live_peer.start([r for r in float_rows if is_live and r in new_rows], setup, modes)
    exports = prepare_all(rows, setup, args.tiny)
    if args.prepare_only:
        for export in exports.values():
            export.result()
        return 0

    wait(peers.values())
    if on_gpu:
        source = "timed here" if args.live_peer else f"as recorded on an {card}"
        print(f"GPU: {gpu or 'unknown'}; peer: PyTorch, {source}")
        if len(float_rows) < len(rows):
            print("the peer of an 8-bit row is burnish's 16-bit engine for the same batch")
        if not args.live_peer and card not in gpu:
            print("that is another card: use --live-peer for a fair comparison")
    else:
        print(f"peer: onnxruntime, timed here; {setup.threads} threads each")
    print(HEADER + MEMORY_HEADER * on_gpu, flush=True)
    for row in rows:
        try:
            if row.model in exports and (error := exports[row.model].exception()):
                raise RowFailed(f"the export failed: {error!r}")
            if row in new_rows:
                results[row.name] = measure(row, setup, peers.get(row), card, results)
        except (RowFailed, OSError, ValueError) as failure:
            results[row.name] = {"failure": f"FAILED: {failure}"}
        print(describe(row, results[row.name]), flush=True)
        saved.write_text(json.dumps(results, indent=2) + "\n")

    passed = {row: results[row.name] for row in rows if "failure" not in results[row.name]}
    speed_ups = [each["speed_up"] for each in passed.values() if each["speed_up"] > 0]
    if speed_ups and len(float_rows) == len(rows):
        print(
            f"speed-up over {len(speed_ups)} of {len(rows)} rows: geometric mean "
            f"{statistics.geometric_mean(speed_ups):.2f}, lowest {min(speed_ups):.2f}"
        )
    static_ms = {row: result["ms"] for row, result in passed.items()}
    failures = deployment.measure(args.deployment, static_ms, setup) if args.deployment else 0
    print(f"logs: {setup.logs}")
    return int(len(passed) < len(rows) or failures > 0)


if __name__ == "__main__":
    sys.exit(main())
