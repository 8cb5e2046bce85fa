"""Times whole Python calls through PyTorch's routes and onnxruntime's provider, on a GPU.

    python -m benchmarks.routes [--rows resnet50:1,bert_base:8]

Each row is compiled in three new processes: by burnish with empty caches, by burnish again, and by
`torch.compile(mode="reduce-overhead")` with an empty cache. A call is timed until the GPU is done.
`--only=numpy` times `Engine.run` on NumPy's arrays instead, and `--only=unchecked` calls with
`check_weights=False`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import burnish
from benchmarks.gpu import gpu_name
from benchmarks.rows import GPU_ROWS, SEQUENCE_LENGTH, Row
from benchmarks.torch_peer import first, gpu_turn
from burnish import _native
from workloads import models, to_onnx

ROWS = {row.name: row for row in GPU_ROWS}
_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
_SECONDS = 0.3
_WARMING_CALLS = 10
_LEAST_CALLS = 40
_CALLS_IN_A_TURN = 5

Call = Callable[[], object]


def medians_us(**calls: Call) -> dict[str, float]:
    """Each must wait for the GPU. They take turns, since its clock drifts as it warms."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    with gpu_turn():
        for call in calls.values():
            for _ in range(_WARMING_CALLS):
                call()
        while any(len(each) < _LEAST_CALLS or sum(each) < _SECONDS for each in times.values()):
            for name, call in calls.items():
                # It brings this one's code and data back into the caches.
                call()
                for _ in range(_CALLS_IN_A_TURN):
                    began = time.perf_counter()
                    call()
                    times[name].append(time.perf_counter() - began)
    return {name: round(statistics.median(each) * 1e6, 1) for name, each in times.items()}


def median_us(call: Call) -> float:
    return medians_us(only=call)["only"]


def finished(call: Callable[..., object], *args: Any) -> Call:
    return lambda: (call(*args), torch.cuda.synchronize())


def engine_alone(engine: burnish.Engine, inputs: list[Any]) -> Call:
    """The least that Python can do: one native call, with every tensor bound beforehand."""
    context = engine._native.create_context(True)
    for info, tensor in zip(engine.inputs, inputs, strict=True):
        bound = _native.InputTensor(tensor.data_ptr(), info.type, tensor.shape, False)
        context.set_input(info.name, bound)
    return finished(context.enqueue, 0)


def on_gpu(row: Row) -> tuple[torch.nn.Module, list[Tensor], Tensor]:
    """The row's module and inputs in its precision, and its first result in fp32."""
    model, make_inputs = models.build(row.model)
    inputs = [x.cuda() for x in make_inputs(row.batch, SEQUENCE_LENGTH)]
    reference = first(model.cuda()(*inputs))
    dtype = _TYPES[row.precision]
    return model.to(dtype), [x.to(dtype) if x.is_floating_point() else x for x in inputs], reference


def compile_by(route: str, model: torch.nn.Module) -> Any:
    if route == "module":
        return burnish.compile(model, fallback=False)
    if route == "unchecked":
        return burnish.compile(model, fallback=False, check_weights=False)
    if route == "dynamo":
        from burnish.torch import backend

        return torch.compile(model, backend=backend, options={"fallback": False})
    return torch.compile(model.to(memory_format=torch.channels_last), mode="reduce-overhead")


def error_of(result: Any, reference: Tensor) -> float:
    return round(float((first(result) - reference).norm() / reference.norm()), 4)


def time_module(row: Row, route: str) -> dict[str, float]:
    model, inputs, reference = on_gpu(row)
    began = time.monotonic()
    compiled = compile_by(route, model)
    figures = {"error": error_of(compiled(*inputs), reference)}
    figures["first_call_s"] = round(time.monotonic() - began, 1)
    calls = {"call_us": finished(compiled, *inputs)}
    if route in ("module", "unchecked"):
        calls["engine_us"] = engine_of(compiled, inputs)
    return figures | medians_us(**calls)


def engine_of(compiled: Any, inputs: list[Tensor]) -> Call:
    engine = compiled.engines[0]
    names = [each.name.removeprefix("root.") for each in engine.inputs[len(inputs) :]]
    return engine_alone(engine, [*inputs, *map(compiled.get_parameter, names)])


def exported(row: Row) -> tuple[bytes, dict[str, NDArray[Any]]]:
    """The row's model as ONNX in fp32, and its inputs."""
    model, make_inputs = models.build(row.model)
    inputs = make_inputs(row.batch, SEQUENCE_LENGTH)
    feed = {f"input{i}": tensor.numpy() for i, tensor in enumerate(inputs)}
    return to_onnx.with_torchscript(model, inputs, dict.fromkeys(feed, ()), {"output": ()}), feed


def _build(contents: bytes, precision: str, choices: Path | None = None) -> burnish.Engine:
    return burnish.build(
        contents, fp16=precision == "fp16", bf16=precision == "bf16", timing_cache=choices
    )


def time_provider(contents: bytes, feed: Mapping[str, Any], precision: str) -> dict[str, float]:
    """Beside an engine from the same timing cache, so that luck in tuning counts for little."""
    import onnxruntime

    from burnish.onnxruntime import register

    with tempfile.TemporaryDirectory() as folder:
        options = {precision: True, "whole_graph": True, "cache_folder": folder}
        session = onnxruntime.InferenceSession(contents, providers=[(register(), options)])
        (choices,) = Path(folder).glob("*.burnish-cache")
        engine = _build(contents, precision, choices)
    tensors = [torch.from_numpy(array).cuda() for array in feed.values()]
    binding = session.io_binding()
    for (name, array), tensor in zip(feed.items(), tensors, strict=True):
        binding.bind_input(name, "cuda", 0, array.dtype, array.shape, tensor.data_ptr())
    for output in session.get_outputs():
        binding.bind_output(output.name, "cuda")
    got, want = session.run(None, feed)[0], engine.run(feed)["output"]
    return {
        "error": round(float(np.linalg.norm(got - want) / np.linalg.norm(want)), 4),
        **medians_us(
            provider_us=lambda: session.run_with_iobinding(binding),
            engine_us=engine_alone(engine, tensors),
        ),
        **medians_us(
            provider_numpy_us=lambda: session.run(None, feed), numpy_us=lambda: engine.run(feed)
        ),
    }


def time_numpy(engine: burnish.Engine, feed: Mapping[str, NDArray[Any]]) -> dict[str, float]:
    """Beside the GPU's own time, and that of copying the same bytes from and to pinned memory."""
    inputs, outputs = ([*map(torch.from_numpy, x.values())] for x in (feed, engine.run(feed)))
    pairs = [(x.cuda(), x.pin_memory()) for x in inputs]
    pairs += [(x.pin_memory(), x.cuda()) for x in outputs]
    figures = {
        "numpy_us": median_us(lambda: engine.run(feed)),
        "engine_us": median_us(engine_alone(engine, [to for to, _ in pairs[: len(inputs)]])),
        "copies_us": median_us(finished(lambda: [to.copy_(x, True) for to, x in pairs])),
    }
    ratio = figures["numpy_us"] / (figures["engine_us"] + figures["copies_us"])
    return figures | {"ratio": round(ratio, 2)}


def time_least_call(count: int) -> dict[str, float]:
    """Of a model that only adds up so many inputs of four numbers."""
    from onnx import parser

    feed = {f"x{i}": torch.ones(4, device="cuda") for i in range(count)}
    inputs = ", ".join(f"float[4] {name}" for name in feed)
    text = f"g ({inputs}) => (float[4] y) {{ y = Sum(x0, {', '.join(feed)}) }}"
    engine = burnish.build(parser.parse_model('<ir_version: 9, opset_import: ["": 20]>' + text))
    arrays = {name: tensor.cpu().numpy() for name, tensor in feed.items()}
    return {
        "dlpack_us": median_us(lambda: engine.run_dlpack(feed)),
        "numpy_us": median_us(lambda: engine.run(arrays)),
        "engine_us": median_us(engine_alone(engine, list(feed.values()))),
    }


def _time(row: Row, route: str) -> dict[str, float]:
    if route == "provider":
        return time_provider(*exported(row), row.precision)
    if route == "numpy":
        contents, feed = exported(row)
        return time_numpy(_build(contents, row.precision), feed)
    return time_module(row, route)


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
    for count in 1, 3:
        print(f"Next to no work, with {count} of PyTorch's tensors:", time_least_call(count))
    if not is_right:
        print("An output was not within its row's tolerance of PyTorch's in fp32.")
    return is_right


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default=",".join(ROWS))
    parser.add_argument(
        "--only",
        choices=("module", "unchecked", "dynamo", "peer", "provider", "numpy"),
        help="time just this, in this process, with the caches as they are",
    )
    args = parser.parse_args()
    rows = [ROWS[name] for name in args.rows.split(",")]
    if args.only is None:
        return int(not _report(rows))
    for row in rows:
        figures = _time(row, args.only)
        print(json.dumps({"row": row.name, "route": args.only, **figures}), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
