"""Times PyTorch on this machine's GPU, with a process of torch_peer.py for each row."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from benchmarks.measure import RowFailed, Setup
from benchmarks.rows import Row

Figures = dict[str, float]


def _time_torch(row: Row, setup: Setup, modes: str, threads: int) -> Figures:
    """The least time and the least memory of any mode."""
    dtype = {"fp16": "float16", "bf16": "bfloat16"}[row.precision]
    command = [sys.executable, "-m", "benchmarks.torch_peer", row.model, str(row.batch)]
    command += [f"--dtype={dtype}", f"--modes={modes}", f"--device=cuda:{setup.device}"]
    limits = dict.fromkeys(("OMP_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"), str(threads))
    path = setup.log(row).with_suffix(".peer.log")
    with path.open("w") as log:
        try:
            subprocess.run(
                command, env=os.environ | limits, stdout=log, stderr=log, timeout=setup.timeout_s
            )
        except subprocess.TimeoutExpired:
            print(f"stopped after {setup.timeout_s:g} s", file=log)
    lines = path.read_text(errors="replace").splitlines()
    results = [json.loads(line) for line in lines if line.startswith('{"name"')]
    timed = [result for result in results if "ms" in result]
    # The last mode is the fastest as a rule, so a time without it would flatter us.
    if not timed or timed[-1]["mode"] != modes.split(",")[-1]:
        raise RowFailed(f"PyTorch could not be timed: see {path}")
    figures = {f"peer_{key}": min(result[key] for result in timed) for key in ("ms", "peak_mib")}
    print("PyTorch, {}: {peer_ms:.3f} ms, {peer_peak_mib:.0f} MiB".format(row.name, **figures))
    return figures


def start(rows: Sequence[Row], setup: Setup, modes: str) -> dict[Row, Future[Figures]]:
    """The processes compile side by side, and take turns on the GPU when they measure."""
    workers = max(1, min(len(rows), setup.threads))
    threads = max(1, 2 * setup.threads // workers)
    pool = ThreadPoolExecutor(workers)
    peers = {row: pool.submit(_time_torch, row, setup, modes, threads) for row in rows}
    pool.shutdown(wait=False)
    return peers
