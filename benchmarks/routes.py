"""Times whole Python calls through PyTorch's routes and onnxruntime's provider, on a GPU.

    python -m benchmarks.routes [--rows resnet50:1,bert_base:8]

Each row is compiled in three new processes: by burnish with empty caches, by burnish again, and by
`torch.compile(mode="reduce-overhead")` with an empty cache. A call is timed until the GPU is done.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import burnish
from benchmarks.gpu import gpu_name
from benchmarks.rows import GPU_ROWS, SEQUENCE_LENGTH, Row
from benchmarks.torch_peer import first, gpu_turn
from burnish import _native
from workloads import models, to_onnx

ROWS = {row.name: row for row in GPU_ROWS}
_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
_SECONDS = 0.3


def median_us(call: Callable[[], object]) -> float:
    with gpu_turn():
        times: list[float] = []
        while len(times) < 40 or sum(times[20:]) < _SECONDS:
            began = time.perf_counter()
            call()
            torch.cuda.synchronize()
            times.append(time.perf_counter() - began)
    return round(statistics.median(times[20:]) * 1e6, 1)


def engine_us(engine: burnish.Engine, inputs: list[Any]) -> float:
    """The least that Python can do: one native call, with every tensor bound beforehand."""
    context = engine._native.create_context(True)
    for info, tensor in zip(engine.inputs, inputs, strict=True):
        bound = _native.InputTensor(tensor.data_ptr(), info.type, tensor.shape, False)
        context.set_input(info.name, bound)
    return median_us(lambda: context.enqueue(0))


def time_module(row: Row, route: str) -> dict[str, float]:
    model, make_inputs = models.build(row.model)
    dtype = _TYPES[row.precision]
    inputs = [x.cuda() for x in make_inputs(row.batch, SEQUENCE_LENGTH)]
    reference = first(model.cuda()(*inputs))
    inputs = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
    model = model.to(dtype)
    began = time.monotonic()
    if route == "module":
        compiled = burnish.compile(model, fallback=False)
    elif route == "dynamo":
        from burnish.torch import backend

        compiled = torch.compile(model, backend=backend, options={"fallback": False})
    else:
        model = model.to(memory_format=torch.channels_last)
        compiled = torch.compile(model, mode="reduce-overhead")
    result = first(compiled(*inputs))
    figures = {"first_call_s": round(time.monotonic() - began, 1)}
    figures["error"] = round(float((result - reference).norm() / reference.norm()), 4)
    figures["call_us"] = median_us(lambda: compiled(*inputs))
    if route == "module":
        figures["engine_us"] = engine_us(compiled.engines[0], inputs)
    return figures


def time_provider(row: Row) -> dict[str, float]:
    import onnxruntime

    from burnish.onnxruntime import register

    model, make_inputs = models.build(row.model)
    inputs = make_inputs(row.batch, SEQUENCE_LENGTH)
    names = {f"input{i}": () for i in range(len(inputs))}
    contents = to_onnx.with_torchscript(model, inputs, names, {"output": ()})
    session = onnxruntime.InferenceSession(
        contents, providers=[(register(), {row.precision: True, "whole_graph": True})]
    )
    engine = burnish.build(contents, fp16=row.precision == "fp16", bf16=row.precision == "bf16")
    feed = {name: tensor.numpy() for name, tensor in zip(names, inputs, strict=True)}
    on_gpu = [tensor.cuda() for tensor in inputs]
    binding = session.io_binding()
    for (name, array), tensor in zip(feed.items(), on_gpu, strict=True):
        binding.bind_input(name, "cuda", 0, array.dtype, array.shape, tensor.data_ptr())
    for output in session.get_outputs():
        binding.bind_output(output.name, "cuda")
    got, want = session.run(None, feed)[0], engine.run(feed)["output"]
    return {
        "error": round(float(np.linalg.norm(got - want) / np.linalg.norm(want)), 4),
        "bound_us": median_us(lambda: session.run_with_iobinding(binding)),
        "engine_us": engine_us(engine, on_gpu),
        "numpy_us": median_us(lambda: session.run(None, feed)),
        "engine_numpy_us": median_us(lambda: engine.run(feed)),
    }


def _in_a_process(row: Row, route: str, caches: str) -> Any:
    folders = {"BURNISH_CACHE_DIR": caches, "TORCHINDUCTOR_CACHE_DIR": caches}
    command = [sys.executable, "-m", "benchmarks.routes", f"--rows={row.name}", f"--only={route}"]
    printed = subprocess.check_output(command, env=os.environ | folders, text=True)
    return json.loads(printed.splitlines()[-1])


def _report(rows: list[Row]) -> bool:
    print(gpu_name("0"))
    print("| Row | Call, µs | Engine, µs | Peer, µs | Speed-up | First, s | Again, s | Peer's, s |")
    print("|---" * 8 + "|")
    gains, is_right = [], True
    for row in rows:
        with tempfile.TemporaryDirectory() as caches:
            cold, warm, peer = (_in_a_process(row, x, caches) for x in ("module", "module", "peer"))
        gains.append(peer["call_us"] / warm["call_us"])
        is_right &= warm["error"] <= row.tolerance
        cells = [row.name, warm["call_us"], warm["engine_us"], peer["call_us"], f"{gains[-1]:.2f}"]
        cells += [each["first_call_s"] for each in (cold, warm, peer)]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    print(f"Geometric mean: {statistics.geometric_mean(gains):.2f}")
    with tempfile.TemporaryDirectory() as caches:
        print("The provider, bert_base:8:", _in_a_process(ROWS["bert_base:8"], "provider", caches))
    if not is_right:
        print("An output was not within its row's tolerance of PyTorch's in fp32.")
    return is_right


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default=",".join(ROWS))
    parser.add_argument(
        "--only",
        choices=("module", "dynamo", "peer", "provider"),
        help="time just this, in this process, with the caches as they are",
    )
    args = parser.parse_args()
    rows = [ROWS[name] for name in args.rows.split(",")]
    if args.only is None:
        return int(not _report(rows))
    for row in rows:
        figures = time_provider(row) if args.only == "provider" else time_module(row, args.only)
        print(json.dumps({"row": row.name, "route": args.only, **figures}), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
