"""Checks both of PyTorch's routes against eager PyTorch, on tiny models, at two sizes each.

    python -m workloads.torch_routes [NAME...] [--device cuda] [--routes module,dynamo] [--jobs N]

Nothing may be left to PyTorch, and `torch.compile` may not break the graph.
"""

import argparse
import multiprocessing
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

import burnish
import burnish.torch
from workloads.matrix.architectures import BUILDERS, SIZES

TOLERANCE = 1e-4
MODELS = (
    # torchvision
    *("shufflenet", "densenet"),
    # timm
    *("resnet", "mobilenet_v3", "efficientnet", "convnext"),
    # Hugging Face
    *("bert", "distilbert", "roberta", "modernbert", "gpt2", "llama", "qwen3", "t5", "bart"),
    *("clip_text", "vit", "swin", "segformer", "whisper"),
)
ROUTES: dict[str, Callable[..., Any]] = {
    "module": burnish.compile,
    "dynamo": lambda module, **options: torch.compile(
        module, backend=burnish.torch.backend, fullgraph=True, options=options
    ),
}


def error_of(got: Any, want: Any) -> float:
    """The largest among the results, each relative to its norm."""
    (ours, our_form), (theirs, their_form) = pytree.tree_flatten(got), pytree.tree_flatten(want)
    forms = [[(each.dtype, each.shape, each.device) for each in side] for side in (ours, theirs)]
    if our_form != their_form or forms[0] != forms[1]:
        raise ValueError(f"the results are {forms[0]}, not {forms[1]}")
    pairs = zip(ours, theirs)
    errors = [(a.double() - b.double()).norm() / b.double().norm() for a, b in pairs]
    return float(torch.stack(errors).max())


@torch.no_grad()
def check(task: tuple[str, str, str, int]) -> bool:
    name, route, device, level = task
    began = time.monotonic()
    try:
        torch.compiler.reset()
        torch.backends.cudnn.allow_tf32 = False
        architecture = BUILDERS[name]()
        module = architecture.module.to(device)
        compiled = ROUTES[route](module, fallback=False, optimization_level=level)
        feeds = [[x.to(device) for x in architecture.example(i)] for i in range(len(SIZES))]
        errors = [error_of(compiled(*feed), module(*feed)) for feed in feeds]
        passed = all(error <= TOLERANCE for error in errors)
        outcome = "errors " + ", ".join(f"{error:.1e}" for error in errors)
    except Exception:
        passed, outcome = False, traceback.format_exc(limit=-3)[-1500:]
    seconds = time.monotonic() - began
    verdict = "ok    " if passed else "FAILED"
    print(f"{verdict} {name:14} {route} {seconds:4.0f} s  {outcome}", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BUILDERS))
    parser.add_argument("--device", default="cuda" if torch.cuda.device_count() else "cpu")
    parser.add_argument("--routes", default=",".join(ROUTES))
    parser.add_argument("--optimization-level", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    routes = args.routes.split(",")
    names, level = args.names or MODELS, args.optimization_level
    tasks = [(name, route, args.device, level) for name in names for route in routes]
    if args.jobs == 1:
        verdicts = list(map(check, tasks))
    else:
        # Forking spares each worker the imports. Nothing has started CUDA yet.
        with multiprocessing.get_context("fork").Pool(args.jobs) as pool:
            verdicts = pool.map(check, tasks, chunksize=1)
    print(f"{sum(verdicts)} passed, {len(verdicts) - sum(verdicts)} failed")
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
