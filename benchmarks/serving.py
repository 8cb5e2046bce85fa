"""Times `burnish serve` on the CPU: what it adds to a run, and what batching gains.

The model is a perceptron with random weights. One server holds it under two names, and batches one.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import gevent
import numpy as np
import onnx
import tritonclient.http as triton
from numpy.typing import NDArray

import burnish

_FEATURES, _WIDTH, _LAYERS = 256, 4096, 4
_CLIENTS = 32
_TOLERANCE = 1e-5

Array = NDArray[np.float32]


def _build(rng: np.random.Generator) -> burnish.Engine:
    sizes = [_FEATURES, *[_WIDTH] * _LAYERS, _FEATURES]
    names = ["x", *(f"h{i}" for i in range(_LAYERS)), "y"]
    steps = (
        f"p{i} = MatMul({names[i]}, w{i}) {names[i + 1]} = Relu(p{i})" for i in range(_LAYERS + 1)
    )
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> '
        f"g (float[n,{_FEATURES}] x) => (float[n,{_FEATURES}] y) {{ {' '.join(steps)} }}"
    )
    for i in range(_LAYERS + 1):
        weight = rng.standard_normal(sizes[i : i + 2], np.float32) * (2 / sizes[i]) ** 0.5
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{i}"))
    shapes = {"x": ((1, _FEATURES), (8, _FEATURES), (_CLIENTS, _FEATURES))}
    return burnish.build(model, device="cpu", shapes=shapes)


@contextmanager
def _server(engine: burnish.Engine) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        plain, batched = Path(folder, "plain.engine"), Path(folder, "batched.engine")
        engine.save(plain)
        batched.symlink_to(plain)
        command = [sys.executable, "-m", "burnish.serve", str(plain), str(batched)]
        command += ["--port=0", "--device=cpu", "--batch-model=batched"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                lines = (
                    re.match("Serving .* at http://(.*)", line) for line in server.stdout or ()
                )
                found = next(filter(None, lines), None)
                if not found:
                    sys.exit("the server did not start")
                yield found[1]
            finally:
                server.terminate()


def _infer(client: Any, model: str, x: Array, binary: bool = True) -> Array:
    inputs = [triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x, binary)]
    outputs = [triton.InferRequestedOutput("y", binary)]
    return np.asarray(client.infer(model, inputs, outputs=outputs).as_numpy("y"))


def _median_ms(calls: dict[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    """In turns, so that a change in the machine's speed affects all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for name, call in calls.items():
            for _ in range(20):
                start = time.perf_counter()
                call()
                times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(each) for name, each in times.items()}


def _throughput(
    url: str, model: str, rows: list[Array], expected: list[Array], seconds: float
) -> tuple[float, float, float]:
    """Requests a second, their median time in ms, and the largest relative error of any answer."""
    times: list[float] = []
    errors: list[float] = []

    def keep_asking(x: Array, y: Array) -> None:
        with triton.InferenceServerClient(url) as client:
            while (sent := time.perf_counter()) < start + seconds:
                answer = _infer(client, model, x)
                times.append(1000 * (time.perf_counter() - sent))
                errors.append(float(np.linalg.norm(answer - y) / np.linalg.norm(y)))

    start = time.perf_counter()
    clients = [gevent.spawn(keep_asking, x, y) for x, y in zip(rows, expected, strict=True)]
    gevent.joinall(clients, raise_error=True)
    rate = len(times) / (time.perf_counter() - start)
    return rate, statistics.median(times), float(np.max(errors))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", type=float, default=10, help="seconds for each measurement")
    seconds = parser.parse_args().duration

    rng = np.random.default_rng(0)
    engine = _build(rng)
    rows = [rng.standard_normal((1, _FEATURES), np.float32) for _ in range(_CLIENTS)]
    with _server(engine) as url, triton.InferenceServerClient(url) as client:
        unbatched = [_infer(client, "plain", x) for x in rows]
        right = all(map(np.array_equal, unbatched, (engine.run({"x": x})["y"] for x in rows)))

        calls: dict[str, Callable[[], object]] = {
            "`engine.run`": partial(engine.run, {"x": rows[0]}),
            "Served, binary": partial(_infer, client, "plain", rows[0]),
            "Served, JSON": partial(_infer, client, "plain", rows[0], binary=False),
        }
        medians = _median_ms(calls, seconds)
        print("| One client | Median, ms | Added, ms |\n|---|---|---|")
        for name, median in medians.items():
            print(f"| {name} | {median:.2f} | {median - medians['`engine.run`']:.2f} |")

        print(
            f"\n| {_CLIENTS} clients | Requests a second | Median, ms | Error |\n|---|---|---|---|"
        )
        for name, model in (("Without batching", "plain"), ("With batching", "batched")):
            _throughput(url, model, rows, unbatched, seconds / 10)
            rate, median, error = _throughput(url, model, rows, unbatched, seconds)
            print(f"| {name} | {rate:.0f} | {median:.1f} | {error:.1g} |")
            right &= error <= _TOLERANCE
    if not right:
        print("error: the answers differ", file=sys.stderr)
    return int(not right)


if __name__ == "__main__":
    sys.exit(main())
