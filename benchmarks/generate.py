"""Times burnish.Generator on a Llama's shape with random weights, and checks its tokens.

Prints a line of JSON. `token_ms` is the whole loop's time for each new token after a prompt of
`--cached`, and `prompt_ms` is the time to the first token after one of `--prompt`. `regret` says
how far below its own best PyTorch scores the chosen tokens, in standard deviations of the logits.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

import burnish
from benchmarks import llama
from benchmarks.gpu import gpu_name

_WARM_UPS = 2
_REPEATS = 5
# A random token has a regret of 3 to 4.5.
_MOST_MEAN_REGRET = 0.005


def _regret(model: llama.TorchLlama, prompt: list[int], new: list[int], device: str) -> float:
    logits = model.logits(torch.tensor(prompt + new[:-1], device=device), len(new))
    chosen = logits.gather(1, torch.tensor(new, device=device)[:, None])[:, 0]
    return float(((logits.amax(1) - chosen) / logits.std(1)).mean())


def compiled_prompt_ms(model: llama.TorchLlama, prompt: list[int]) -> float:
    """With one layer compiled for all of them, and the whole prompt as one CUDA graph."""
    ids, layer = torch.tensor(prompt, device="cuda"), torch.compile(llama.torch_layer)
    model.logits(ids, 1, layer)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        token = model.logits(ids, 1, layer).argmax()
    times = []
    for _ in range(_REPEATS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        graph.replay()
        token.item()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def time_texts(
    generator: burnish.Generator,
    shape: llama.Shape,
    rng: np.random.Generator,
    length: int,
    count: int,
) -> tuple[list[int], list[int], float, float]:
    """The last prompt and its new tokens, and the milliseconds to the first and for each other."""
    to_first, for_each = [], []
    for first_token in range(_WARM_UPS + _REPEATS):
        # None starts as the one before it does, so nothing is found in the cache.
        prompt = [first_token, *rng.integers(shape.vocabulary, size=length - 1).tolist()]
        [new] = generator.generate_tokens([prompt], max_tokens=count, temperature=0, end_tokens=[])
        to_first.append(1000 * generator.report.prompt_seconds)
        for_each.append(1000 * generator.report.step_seconds / max(count - 1, 1))
    first_ms, each_ms = (statistics.median(times[_WARM_UPS:]) for times in (to_first, for_each))
    return prompt, new, first_ms, each_ms


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    shape, folder = llama.SHAPES[arguments.shape], arguments.work / arguments.shape
    if not (folder / "model.onnx").exists():
        llama.write(shape, folder)
    on_gpu = arguments.device != "cpu"
    generator = burnish.Generator(
        folder,
        device=int(arguments.device) if on_gpu else "cpu",
        precision="fp16",
        quantize=arguments.weight_bits or None,
    )

    rng = np.random.default_rng(0)
    cached, new, _, token_ms = time_texts(generator, shape, rng, arguments.cached, arguments.tokens)
    prompt, _, prompt_ms, _ = time_texts(generator, shape, rng, arguments.prompt, 1)
    device = f"cuda:{arguments.device}" if on_gpu else "cpu"
    dtype = torch.float16 if on_gpu else torch.float32
    model = llama.TorchLlama(shape, folder, device, dtype, arguments.weight_bits)
    result = {
        "shape": arguments.shape,
        "device": gpu_name(arguments.device) if on_gpu else "cpu",
        "weight_bits": arguments.weight_bits or 16,
        "token_ms": round(token_ms, 3),
        "prompt_ms": round(prompt_ms, 2),
        "regret": round(_regret(model, cached, new, device), 4),
    }
    if arguments.torch_compile:
        with torch.cuda.device(device):
            result["torch_compile_prompt_ms"] = round(compiled_prompt_ms(model, prompt), 2)
    return result


def main(words: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=llama.SHAPES, default="1b")
    parser.add_argument("--device", default="0", help="a GPU's number, or cpu")
    parser.add_argument("--weight-bits", type=int, choices=(8, 4), default=0)
    parser.add_argument("--cached", type=int, default=1024)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--prompt", type=int, default=2048)
    parser.add_argument("--torch-compile", action="store_true", help="time its prompt too")
    parser.add_argument("--work", type=Path, default=Path("build/generate"))
    arguments = parser.parse_args(words)
    result = measure(arguments)
    print(json.dumps(result), flush=True)
    if result["regret"] <= _MOST_MEAN_REGRET:
        return 0
    print("the tokens are not those that PyTorch would choose", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
