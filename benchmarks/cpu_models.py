"""Times whole models on the CPU beside onnxruntime, with no shapes and no flags."""

import argparse
import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from workloads.cases import Feed

NAMES = [
    "minilm",
    "dinov2",
    "detr",
    "whisper",
    "wav2vec2",
    "piper",
    "kokoro",
    "mask_rcnn_small",
    "mask_rcnn",
    "resnet50_qdq",
    "resnet50_qlinear",
    "bert_int8",
    "minilm_int8",
]
# As a share of an output's norm.
_TOLERANCE = 1e-3
# A quantized model may be this much further from its float model than onnxruntime is.
_QUANTIZED_RATIO = 1.5
_LEAST_TURNS = 2
_TURN_S = 0.1
# Idle threads spin for less than this, and must not do so in the other side's turn.
_SPIN_S = 0.15

Outputs = Sequence[np.ndarray]


def _session(model: Path | bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def prepare(name: str, folder: Path) -> None:
    """Writes the model, each feed, and for a quantized model the float one's outputs."""
    if (folder / "model.onnx").exists():
        return
    from benchmarks.cpu_exports import EXPORTS

    export = EXPORTS[name]()
    folder.mkdir(parents=True, exist_ok=True)
    truth = _session(export.float_model, 1) if export.float_model else None
    for index, (label, feed) in enumerate(export.feeds.items()):
        np.savez(folder / f"feed{index} {label}.npz", allow_pickle=False, **feed)
        if truth:
            np.savez(folder / f"truth{index}.npz", *truth.run(None, dict(feed)))
    (folder / "model.onnx").write_bytes(export.model)


def _distance(got: Outputs, want: Outputs) -> float:
    if [y.shape for y in got] != [y.shape for y in want]:
        return math.inf
    pairs = [(a.astype(np.float64), b.astype(np.float64)) for a, b in zip(got, want, strict=True)]
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))


def _error_and_limit(name: str, ours: Outputs, theirs: Outputs, truth: Path) -> tuple[float, float]:
    if truth.exists():
        exact = list(np.load(truth).values())
        return _distance(ours, exact), _QUANTIZED_RATIO * _distance(theirs, exact)
    # Kokoro's further outputs are the tensors that are pinned because rounding decides them.
    checked = 1 if name == "kokoro" else len(theirs)
    return _distance(ours[:checked], theirs[:checked]), _TOLERANCE


def _race(
    calls: Sequence[Callable[[Feed], Outputs]], feed: Feed, threads: int, duration_s: float
) -> list[tuple[float, Outputs]]:
    """Each call's best time in ms, and its last outputs. They take turns."""
    # Other work on the machine does not count towards one thread's processor time.
    clock = time.thread_time if threads == 1 else time.perf_counter
    results: list[tuple[float, Outputs]] = [(math.inf, [])] * len(calls)
    begin, turns = clock(), 0
    while turns < _LEAST_TURNS or clock() - begin < duration_s:
        for side, call in enumerate(calls):
            time.sleep(_SPIN_S if threads > 1 else 0)
            end, runs = clock() + _TURN_S, 0
            while runs < 2 or clock() < end:
                start = clock()
                outputs = call(feed)
                results[side] = (min(results[side][0], 1000 * (clock() - start)), outputs)
                runs += 1
        turns += 1
    return results


def measure(name: str, folder: Path, threads: int, duration_s: float) -> bool:
    import burnish

    engine = burnish.build(folder / "model.onnx", device="cpu")
    session = _session(folder / "model.onnx", threads)
    calls = (lambda feed: list(engine.run(feed).values()), lambda feed: session.run(None, feed))
    right = True
    for index, path in enumerate(sorted(folder.glob("feed*.npz"))):
        (ms, ours), (peer_ms, theirs) = _race(calls, dict(np.load(path)), threads, duration_s)
        error, limit = _error_and_limit(name, ours, theirs, folder / f"truth{index}.npz")
        right &= error <= limit
        print(
            f"{name:<18}{path.stem.partition(' ')[2]:<25}{ms:>10.2f}{peer_ms:>10.2f}"
            f"{ms / peer_ms:>7.2f}{error:>9.1e}{limit:>9.1e}{'' if error <= limit else '  WRONG'}",
            flush=True,
        )
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=", ".join(NAMES))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--duration", type=float, default=3, help="seconds for each input")
    parser.add_argument("--work", type=Path, default=Path("build/cpu_models"), help="exports")
    args = parser.parse_args()
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    # OpenMP reads this as it is loaded.
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    for name in args.names:
        prepare(name, args.work / name)
    print(f"peer: onnxruntime {onnxruntime.__version__}; {args.threads} threads each")
    print(f"{'model':<18}{'input':<25}{'ours ms':>10}{'peer ms':>10}  ratio    error    limit")
    results = [measure(name, args.work / name, args.threads, args.duration) for name in args.names]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
