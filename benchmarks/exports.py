"""Makes whatever exports and expected outputs are missing, with a process for each model."""

import multiprocessing
from concurrent.futures import Future, ProcessPoolExecutor

from benchmarks.measure import Setup
from benchmarks.rows import Row


def _prepare_model(rows: list[Row], setup: Setup, tiny: bool, threads: int) -> None:
    from benchmarks.prepare import prepare  # Only a worker pays for importing PyTorch.

    prepare(rows, setup, tiny, threads)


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
    with ProcessPoolExecutor(workers, multiprocessing.get_context("forkserver")) as pool:
        return {
            model: pool.submit(_prepare_model, its, setup, tiny, setup.threads // workers)
            for model, its in missing.items()
        }
