"""Times whole calls from Python: the first at each new shape, and those on changing buffers.

Prints JSON. PyTorch only holds the inputs on the engine's device.
"""

import argparse
import itertools
import json
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

import burnish

Feed = dict[str, torch.Tensor]

_SETS = 8
_TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16, "i64": torch.int64}
# For the first and second axis that varies: round, odd and extreme sizes, in no order.
_NEW_SIZES = ((1, 8, 3, 2, 4, 32, 17, 128, 77), (128, 1, 45, 512))


def _place(engine: burnish.Engine) -> str:
    return f"cuda:{engine.device}" if isinstance(engine.device, int) else "cpu"


def _read_feed(engine: burnish.Engine, folder: Path) -> Feed:
    feed = {}
    with np.load(folder / "expected.npz") as saved:
        for info in engine.inputs:
            raw = torch.from_numpy(np.fromfile(folder / f"{info.name}.bin", np.uint8))
            shape = saved[f"shape:{info.name}"].tolist()
            feed[info.name] = raw.view(_TYPES[info.type]).view(shape).to(_place(engine))
    return feed


def _resized(feed: Feed, sizes: tuple[int, ...]) -> Feed:
    """Repeats or cuts the leading axes."""
    for axis, size in enumerate(sizes):
        feed = {
            name: x.index_select(axis, torch.arange(size, device=x.device) % x.shape[axis])
            for name, x in feed.items()
        }
    return feed


def _settle(engine: burnish.Engine) -> None:
    if isinstance(engine.device, int):
        torch.cuda.synchronize(engine.device)


def _call_ms(engine: burnish.Engine, feed: Feed) -> float:
    start = time.perf_counter()
    engine.run_dlpack(feed)
    return 1000 * (time.perf_counter() - start)


def time_new_shapes(engine: burnish.Engine, sample: Feed) -> list[dict[str, Any]]:
    info = engine.inputs[0]
    limits = [high for low, high in zip(info.min_shape, info.max_shape, strict=True) if low < high]
    choices = [
        [n for n in sizes if n <= high] for sizes, high in zip(_NEW_SIZES, limits, strict=False)
    ]
    results = []
    for sizes in itertools.product(*choices):
        feed = _resized(sample, sizes)
        _settle(engine)
        first, second, *later = (_call_ms(engine, feed) for _ in range(5))
        results.append(
            {
                "sizes": "x".join(map(str, sizes)),
                "first_ms": first,
                "second_ms": second,
                "later_ms": statistics.median(later),
                "extra_ms": first - second,
            }
        )
    # The very first run also makes the context and its arena, whatever its shape.
    return results[1:]


def _rotation_ms(engine: burnish.Engine, feeds: list[Feed], turns: int) -> list[float]:
    """Each set's outputs are held until its next turn, so the engine must write elsewhere."""
    held: list[Any] = [None] * len(feeds)
    times = []
    for turn in range(turns):
        which = turn % len(feeds)
        start = time.perf_counter()
        held[which] = None
        held[which] = engine.run_dlpack(feeds[which])
        times.append(1000 * (time.perf_counter() - start))
    return times


def time_rotation(engine: burnish.Engine, feed: Feed, seconds: float) -> dict[str, float]:
    """Means, since a cost that falls on only some of the sets would hide from a median."""
    feeds = [{name: x.clone() for name, x in feed.items()} for _ in range(_SETS)]
    _settle(engine)
    warm_up = 3 * _SETS
    usual_ms = min(_rotation_ms(engine, feeds[:1], 4))
    turns = warm_up + _SETS * max(1, round(1000 * seconds / 4 / usual_ms / _SETS))
    means: dict[int, list[float]] = {1: [], _SETS: []}
    # In this order, a clock that drifts slows both alike.
    for sets in (1, _SETS, _SETS, 1):
        means[sets].append(statistics.mean(_rotation_ms(engine, feeds[:sets], turns)[warm_up:]))
    return {
        "sets": _SETS,
        "one_set_ms": statistics.mean(means[1]),
        "rotating_ms": statistics.mean(means[_SETS]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", type=Path, help="built for a range of shapes")
    parser.add_argument("rows", nargs="+", type=Path, help="the benchmark's folders of inputs")
    parser.add_argument("--device", required=True)
    parser.add_argument("--duration", type=float, default=3)
    args = parser.parse_args()

    device = int(args.device) if args.device.isdigit() else args.device
    engine = burnish.load(args.engine, device=device)
    feeds = [_read_feed(engine, folder) for folder in args.rows]
    new_shapes = time_new_shapes(engine, feeds[0])
    rotations = [time_rotation(engine, feed, args.duration) for feed in feeds]
    print(json.dumps({"new_shapes": new_shapes, "rotations": rotations}))


if __name__ == "__main__":
    main()
