"""Times refits of an fp16 engine with other weights, and compares its answers with a new build's.

Prints a line of JSON for each source of weights. The model is a workload's, such as bert_base.
"""

import argparse
import json
import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper
from onnx.helper import tensor_dtype_to_np_dtype

import burnish

_REPEATS = 3
# For an input's first and second axis, where they vary.
_SIZES = (8, 128)


class _TimedLayers(logging.Handler):
    """Counts the layers that the tuner times."""

    count = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.count += record.getMessage().startswith("timed")


def _seconds(work: Callable[[], object]) -> list[float]:
    times = []
    for _ in range(_REPEATS):
        start = time.perf_counter()
        work()
        times.append(round(time.perf_counter() - start, 3))
    return times


def _write_other_checkpoint(model_path: Path, path: Path) -> None:
    rng = np.random.default_rng(0)
    model = onnx.load(model_path)
    for tensor in model.graph.initializer:
        if tensor.data_type != onnx.TensorProto.FLOAT:
            continue
        values = numpy_helper.to_array(tensor)
        changed = values * (0.75 + rng.random(values.shape, np.float32) / 2)
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(changed), tensor.name))
    onnx.save(model, path)


def prepare(name: str, tiny: bool, work: Path) -> None:
    if not (work / "other.onnx").exists():
        from workloads import cases, export  # They take seconds to import.

        cases.write(export.make_case(name, tiny), work, with_data=False)
        _write_other_checkpoint(work / "model.onnx", work / "other.onnx")


def _random_feed(model_path: Path) -> dict[str, NDArray[Any]]:
    rng, feed = np.random.default_rng(0), {}
    for declared in onnx.load(model_path).graph.input:
        kind = declared.type.tensor_type
        shape = [size.dim_value or _SIZES[axis] for axis, size in enumerate(kind.shape.dim)]
        feed[declared.name] = rng.uniform(0, 2, shape).astype(
            tensor_dtype_to_np_dtype(kind.elem_type)
        )
    return feed


def measure(work: Path, from_gpu: bool) -> Iterator[dict[str, Any]]:
    tuner, logger = _TimedLayers(), logging.Logger("refit")
    logger.addHandler(tuner)
    feed = _random_feed(work / "model.onnx")
    shapes = {key: value.shape for key, value in feed.items()}

    def build(file: str) -> burnish.Engine:
        cache = work / "timing.cache"
        return burnish.build(
            work / file, fp16=True, shapes=shapes, timing_cache=cache, logger=logger
        )

    engine, fresh = build("model.onnx"), build("other.onnx")
    tuner.count = 0
    wanted = fresh.run(feed)
    own = [key for key, info in fresh.weights.items() if info.kind == "initializer"]
    arrays = {key: fresh.read_weight(key) for key in own}
    sources: dict[str, Any] = {"arrays": arrays, "onnx_file": work / "other.onnx"}
    if from_gpu:
        import torch

        sources["gpu_tensors"] = {
            k: torch.as_tensor(v).to(engine.device) for k, v in arrays.items()
        }
    for source, weights in sources.items():
        engine.refit(work / "model.onnx")
        seconds = _seconds(partial(engine.refit, weights))
        got = engine.run(feed)
        difference = max(float(np.abs(got[key] - wanted[key]).max()) for key in wanted)
        yield {
            "source": source,
            "seconds": seconds,
            "largest_difference": difference,
            "layers_timed": tuner.count,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="bert_base")
    parser.add_argument("--tiny", action="store_true", help="the same layers at a small size")
    parser.add_argument("--work", type=Path, help="a folder that keeps the exported models")
    parser.add_argument("--from-gpu", action="store_true", help="also give PyTorch's GPU tensors")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        work = args.work or Path(temporary)
        prepare(args.model, args.tiny, work)
        for result in measure(work, args.from_gpu):
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
