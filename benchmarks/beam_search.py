"""Times BART's whole beam search, and checks its tokens against onnxruntime's."""

import argparse
import os
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

import burnish
from benchmarks.gpu import used_memory
from workloads import rewrites

Feed = dict[str, NDArray[np.int64]]

END_ID = 2
FIRST_WORD_ID = 3
SMALLEST_VOCABULARY = 1000
LONGEST = 64


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.beam_search", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="model.onnx of the workload bart_beam_search")
    add("--device", help="a GPU's number or cpu (default: GPU 0 if there is one)")
    add("--tokens", type=int, default=32)
    add("--beams", type=int, default=4)
    add("--max-length", type=int, default=LONGEST)
    add("--sentences", type=int, default=6, help="each is a run of its own")
    add("--repeats", type=int, default=5)
    add("--tune-for-beams", action="store_true", help="give the build the usual number of beams")
    add("--varied-runs", type=int, default=0, help="watch memory over so many random runs, twice")
    add("--profile", action="store_true", help="list the slowest layers")
    return parser.parse_args()


def make_feed(tokens: int, beams: int, max_length: int, seed: int = 0) -> Feed:
    ids = np.random.default_rng(seed).integers(FIRST_WORD_ID, SMALLEST_VOCABULARY, (1, tokens))
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "num_beams": np.array(beams),
        "max_length": np.array(max_length),
        "decoder_start_token_id": np.array(END_ID),
    }


def peer_session(path: Path) -> Any:
    """onnxruntime, with a last output that has an element for each step of the search."""
    model = onnx.load_from_string(rewrites.separate_repeated_outputs(path.read_bytes()))
    search = next(node for node in model.graph.node if node.op_type == "Loop")
    body = search.attribute[0].g
    body.node.append(onnx.helper.make_node("Identity", [body.input[0].name], ["step"]))
    body.output.append(onnx.helper.make_tensor_value_info("step", onnx.TensorProto.INT64, []))
    search.output.append("steps")
    model.graph.output.append(onnx.ValueInfoProto(name="steps"))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "0"))
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def milliseconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1000


def resident_mebibytes() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def watch_memory(engine: burnish.Engine, runs: int, max_length: int) -> None:
    """Goes through the same runs twice, to tell pools that are filling from a leak."""
    rng = np.random.default_rng(0)
    sizes = rng.integers((1, 1, 2), (LONGEST, 4, max_length), (runs, 3), endpoint=True)
    for run in range(1, 2 * runs + 1):
        tokens, beams, length = sizes[run % runs]
        engine.run(make_feed(tokens, beams, length, seed=run % runs))
        if run % max(runs // 4, 1) == 0:
            line = f"after {run} varied runs: {resident_mebibytes():.1f} MiB resident"
            if isinstance(engine.device, int):
                line += f", and {used_memory(engine.device)} in use on the GPU"
            print(line)


def print_profile(engine: burnish.Engine, feed: Feed, steps: int, details: bool) -> None:
    times = list(zip(engine.layers, engine.profile(feed), strict=True))
    host = sum(spent for layer, spent in times if layer.tactic.startswith("host "))
    print(f"layers on the host: {host / steps:.3f} ms a step")
    if not details:
        return
    totals: Counter[str] = Counter()
    for layer, spent in times:
        totals[layer.tactic] += round(spent * 1e6 / steps)
    for tactic, nanoseconds in totals.most_common(15):
        print(f"{nanoseconds / 1000:9.1f} us a step  {tactic}")
    print("the slowest layers, each timed alone:")
    for layer, spent in sorted(times, key=lambda pair: -pair[1])[:25]:
        print(f"{spent * 1000 / steps:9.1f} us a step  {layer.tactic:<40} {layer.name[-70:]}")


def main() -> None:
    arguments = parse_arguments()
    device = arguments.device
    shapes: dict[str, Any] = {"input_ids": ((1, 1), (1, 32), (1, LONGEST))}
    if arguments.tune_for_beams:
        shapes["num_beams"] = ((1,), (arguments.beams,), (max(arguments.beams, 4),))
    start = time.perf_counter()
    engine = burnish.build(
        arguments.model,
        device=int(device) if device and device.isdigit() else device,
        tf32=False,
        shapes=shapes,
        workspace=64 << 20,
    )
    print(f"built {len(engine.layers)} layers in {time.perf_counter() - start:.1f} s")

    feeds = [
        make_feed(arguments.tokens, arguments.beams, arguments.max_length, seed)
        for seed in range(arguments.sentences)
    ]
    peer = peer_session(arguments.model)
    expected = [peer.run(None, feed) for feed in feeds]
    steps = [len(turns) for _, turns in expected]
    print(f"steps for each sentence: {steps}")

    def time_all(run: Callable[[Feed], object]) -> float:
        return sum(milliseconds(partial(run, feed)) for feed in feeds) / sum(steps)

    print(f"first passes: {time_all(engine.run):.3f} and {time_all(engine.run):.3f} ms a step")
    ours, theirs = [], []
    for _ in range(arguments.repeats):
        ours.append(time_all(engine.run))
        if engine.device == "cpu":
            theirs.append(time_all(partial(peer.run, None)))
    print(f"burnish on device {engine.device}: {statistics.median(ours):.3f} ms a step")
    if theirs:
        ratio = statistics.median(ours) / statistics.median(theirs)
        print(f"onnxruntime: {statistics.median(theirs):.3f} ms a step; ours is {ratio:.2f} of it")
    print_profile(engine, feeds[steps.index(max(steps))], max(steps), arguments.profile)
    for feed, (tokens, _) in zip(feeds, expected, strict=True):
        if not np.array_equal(engine.run(feed)["output_ids"], tokens):
            sys.exit("the tokens differ from onnxruntime's")
    print("the tokens are onnxruntime's")
    watch_memory(engine, arguments.varied_runs, arguments.max_length)


if __name__ == "__main__":
    main()
