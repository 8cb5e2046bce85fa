"""Times generation on the CPU, beside onnxruntime-genai, on folders that its model builder wrote.

Each figure is the least time of several turns, in ms. All take turns, so that they meet the same
load. A GGUF file is timed with llama.cpp's llama-bench. OMP_NUM_THREADS, by default 1, sets the
threads of each. With one, the time is the processor's, except for llama.cpp.
"""

import argparse
import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

NEW_TOKENS = 32
THREADS = int(os.environ.setdefault("OMP_NUM_THREADS", "1"))
# For a prompt: the time until its first new token, and that of each later one.
Timer = Callable[[list[int]], tuple[float, float]]


def _ms(work: Callable[[], object]) -> float:
    clock = time.process_time if THREADS == 1 else time.perf_counter
    start = clock()
    work()
    return 1000 * (clock() - start)


def _after_a_rest(timer: Timer, prompt: list[int]) -> tuple[float, float]:
    # The threads of the one before spin for a while, and would take this one's cores.
    time.sleep(0.3)
    return timer(prompt)


def burnish_timer(folder: Path, quantize: int | None) -> Timer:
    import burnish

    generator = burnish.Generator(folder, device="cpu", quantize=quantize)

    def timer(prompt: list[int]) -> tuple[float, float]:
        def generate(count: int) -> None:
            generator.generate_tokens([prompt], max_tokens=count, temperature=0, end_tokens=[])

        generator.forget()
        # The second call finds all of the prompt in the cache but its last token.
        return _ms(lambda: generate(1)), _ms(lambda: generate(NEW_TOKENS)) / NEW_TOKENS

    return timer


def genai_timer(folder: Path) -> Timer:
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    session = {"session_options": {"intra_op_num_threads": THREADS}}
    config.overlay(json.dumps({"model": {"decoder": session}}))
    model = genai.Model(config)

    def timer(prompt: list[int]) -> tuple[float, float]:
        length = len(prompt) + NEW_TOKENS + 2
        settings = genai.GeneratorParams(model)
        settings.set_search_options(min_length=length, max_length=length, do_sample=False)
        generator = genai.Generator(model, settings)
        first = _ms(lambda: generator.append_tokens(np.array(prompt, np.int32)))
        first += _ms(generator.generate_next_token)
        return first, sum(
            _ms(generator.generate_next_token) for _ in range(NEW_TOKENS)
        ) / NEW_TOKENS

    return timer


def llama_timer(file: Path) -> Timer:
    def least(*flags: object) -> float:
        command = ["llama-bench", "-m", file, "-t", THREADS, "-r", 1, "-o", "json", *flags]
        done = subprocess.run(list(map(str, command)), capture_output=True, check=True)
        return float(min(json.loads(done.stdout)[0]["samples_ns"])) / 1e6

    return lambda prompt: (
        least("-p", len(prompt), "-n", 0),
        least("-p", 0, "-n", NEW_TOKENS, "-d", len(prompt)) / NEW_TOKENS,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gguf", type=Path)
    parser.add_argument("--quantize", type=int, help="for burnish alone")
    parser.add_argument("--prompts", type=int, nargs="+", default=[32, 512])
    parser.add_argument("--turns", type=int, default=5)
    arguments = parser.parse_args()
    timers = {
        "burnish": burnish_timer(arguments.folder, arguments.quantize),
        "onnxruntime-genai": genai_timer(arguments.folder),
    }
    if arguments.gguf:
        timers["llama.cpp"] = llama_timer(arguments.gguf)
    for length in arguments.prompts:
        prompt = list(range(100, 100 + length))
        turns = [
            [_after_a_rest(timer, prompt) for timer in timers.values()]
            for _ in range(arguments.turns)
        ]
        for name, (first, each) in zip(timers, np.min(turns, 0), strict=True):
            print(f"{name:18} prompt of {length:4}: {first:7.1f}; each token after it: {each:5.2f}")


if __name__ == "__main__":
    main()
